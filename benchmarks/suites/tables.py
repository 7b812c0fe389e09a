"""`oddsmith train` with default options on tables: the whole process, and the model's log loss on test rows."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import log_loss

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Race

PEER = """
import sys, joblib, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pd.read_csv(sys.argv[1]).drop(columns=sys.argv[3:])
y = X.pop("label")
numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
columns = make_column_transformer(
    (numbers, make_column_selector(dtype_include="number")), remainder=OneHotEncoder(handle_unknown="ignore")
)
folds = StratifiedKFold(5, shuffle=True, random_state=0)
search = LogisticRegressionCV(Cs=10, cv=folds, solver="newton-cholesky", scoring="neg_log_loss")
joblib.dump(make_pipeline(columns, search).fit(X, y), sys.argv[2])
"""


def read(name: str, label: str, **reading: Any) -> pd.DataFrame:
    return pd.read_csv(public(name), skipinitialspace=True, **reading).rename(columns=lambda c: _name(c, label))


def _name(column: object, label: str) -> str:
    return "label" if str(column) == label else f"x{column}" if isinstance(column, int) else str(column)


def every_fifth(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    tested = np.arange(len(table)) % 5 == 4
    return table[~tested], table[tested]


def race(
    work: str,
    training: pd.DataFrame,
    test: pd.DataFrame,
    *options: str,
    peer_drops: tuple[str, ...] | None = (),
    target: float | None = None,
) -> Iterator[Race]:
    """`peer_drops` are the columns that scikit-learn cannot use as they are. None leaves it out of the race."""
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        data, tested, ours, theirs = (Path(folder, name) for name in ("train.csv", "test.csv", "m.odds", "m.joblib"))
        training.to_csv(data, index=False)
        test.to_csv(tested, index=False)

        def note() -> str:
            if peer_drops is None:
                return _scores(ours, tested)
            rows, peer = pd.read_csv(tested), joblib.load(theirs)
            peer_loss = log_loss(rows["label"], peer.predict_proba(rows), labels=peer.classes_)
            return f"{_scores(ours, tested)}; scikit-learn's log loss {peer_loss:.4f}"

        peers = {} if peer_drops is None else {"scikit-learn": [sys.executable, "-c", PEER, data, theirs, *peer_drops]}
        yield Race(
            work, [*ODDSMITH, "train", data, "-o", ours, *options], peers, target, note=note, warm_up=bool(target)
        )


def _scores(model: Path, data: Path) -> str:
    found = oddsmith.load(model).test(data)
    return (
        f"log loss {found.log_loss:.4f}, accuracy {found.accuracy:.2%}, calibration error {found.calibration_error:.4f}"
    )


def adult() -> Iterator[Race]:
    training, test = (read(f"adult/adult.{part}.gz", "14", header=None, comment="|") for part in ("data", "test"))
    yield from race("Adult", training, test.assign(label=test["label"].str.rstrip(".")), target=1)


def bank() -> Iterator[Race]:
    table = read("bank-marketing/bank-additional-full.csv.gz", "y", sep=";").drop(columns="duration")
    yield from race("bank-additional-full", *every_fifth(table))


def telco() -> Iterator[Race]:
    table = read("telco-churn/Telco-Customer-Churn.csv", "Churn")
    yield from race("telco-churn", *every_fifth(table), peer_drops=("customerID",))


def weather() -> Iterator[Race]:
    table = read("weather-aus/weatherAUS.csv.gz", "RainTomorrow").drop(columns="RISK_MM")
    yield from race("weather-aus", *every_fifth(table), peer_drops=("Date",))


def german() -> Iterator[Race]:
    yield from race("german-credit", *every_fifth(read("german-credit/german.data", "20", header=None, sep=" ")))


def letter() -> Iterator[Race]:
    table = read("letter/letter-recognition.data", "0", header=None)
    yield from race("letter", table[:16_000], table[16_000:])


def diabetes() -> Iterator[Race]:
    table = read("diabetes-130/diabetic_data.csv.gz", "readmitted", dtype=str, keep_default_na=False)
    tested = pd.factorize(table["patient_nbr"])[0] % 5 == 4
    work = "diabetes-130, split by patient"
    yield from race(work, table[~tested], table[tested], "--group", "patient_nbr", peer_drops=None)


def images() -> Iterator[Race]:
    for name in ("mnist", "fashion-mnist"):
        data, test = (public(f"{name}/{part}-images-idx3-ubyte.gz") for part in ("train", "t10k"))
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "m.odds")
            command = [*ODDSMITH, "train", data, "-o", model]
            yield Race(name, command, {}, note=partial(_scores, model, test), warm_up=False)


def many_levels() -> Iterator[Race]:
    """Synthetic: an effect for each of 100,000 items of unequal popularity, beside five numbers."""
    random, n_rows = np.random.default_rng(0), 1_000_000
    items, numbers = (100_000 * random.random(n_rows) ** 2).astype(int), random.normal(size=(n_rows, 5)).round(3)
    truth = expit(random.normal(size=100_000)[items] + np.sin(numbers).sum(axis=1))
    table = pd.DataFrame(numbers).add_prefix("x").assign(item=items, label=(random.random(n_rows) < truth).astype(int))
    work = "800,000 rows with a category of 100,000 levels"
    yield from race(work, *every_fifth(table), "--category", "item", peer_drops=None)


CASES = [adult, bank, telco, weather, german, letter, diabetes, images, many_levels]
