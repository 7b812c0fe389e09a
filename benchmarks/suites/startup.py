"""Small jobs, where imports and overheads are all that there is to time."""

import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import fasttext
import joblib
import pandas as pd

import oddsmith
from benchmarks import verb_peers
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Figure, Race, measure
from benchmarks.synthetic import documents

# One untuned fit, where `oddsmith train` also tunes, validates and certifies.
TRAIN = """
import sys, joblib, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pd.read_csv(sys.argv[1]).drop(columns="alive")
y = X.pop("survived")
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
joblib.dump(make_pipeline(columns, LogisticRegression()).fit(X, y), sys.argv[2])
"""
PREDICT = """
import sys, joblib, pandas as pd
pd.DataFrame(joblib.load(sys.argv[1]).predict_proba(pd.read_csv(sys.argv[2]))).to_csv(sys.stdout, index=False)
"""


def show_help() -> Iterator[Race]:
    peer = [sys.executable, "-c", "import sklearn.linear_model"]
    yield Race("`oddsmith --help`", [*ODDSMITH, "--help"], {"`import sklearn.linear_model`": peer}, target=5)


def first_train() -> Iterator[Figure]:
    """The demo, with an empty folder for compiled kernels, and then again."""
    reviews = Path(__file__).parents[2] / "examples/reviews.csv"
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        train = [*ODDSMITH, "train", reviews, "--label", "sentiment", "-o", Path(folder, "reviews.odds")]
        yield Figure("The demo's first `train`, which compiles", str(measure(train)))
        yield Figure("The demo's second `train`", str(measure(train)))


def titanic() -> Iterator[Race]:
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        data, ten_rows = public("titanic/titanic.csv"), Path(folder, "ten.csv")
        ours, theirs = Path(folder, "titanic.odds"), Path(folder, "titanic.joblib")
        pd.read_csv(data, nrows=10).to_csv(ten_rows, index=False)

        train = [*ODDSMITH, "train", data, "--label", "survived", "--drop", "alive", "-o", ours]
        script = [sys.executable, "-c", TRAIN, data, theirs]
        yield Race("`train` on titanic", train, {"scikit-learn script, untuned": script}, target=1)

        script = [sys.executable, "-c", PREDICT, theirs, ten_rows]
        yield Race("`predict` on ten rows", [*ODDSMITH, "predict", ours, ten_rows], {"scikit-learn script": script}, 2)

        model, pipeline, frame = oddsmith.load(ours), joblib.load(theirs), pd.read_csv(ten_rows)[1:2]
        row = frame.to_dict("records")[0]
        peers = {"scikit-learn pipeline": lambda: pipeline.predict(frame)}
        yield Race("`Model.predict` on one row", lambda: model.predict(row), peers, calls=50)

        peers = {"joblib and the pipeline": lambda: joblib.load(theirs).predict(frame)}
        yield Race("`oddsmith.load`, then one row", lambda: oddsmith.load(ours).predict(row), peers, calls=50)
        yield Race(
            "`oddsmith.load` alone", lambda: oddsmith.load(ours), {"joblib": lambda: joblib.load(theirs)}, calls=50
        )


def text_model() -> Iterator[Race]:
    """The peers' models are of words and pairs. Ours has triples and character sequences too."""
    rows = documents(20_000, 40).to_pandas()
    with tempfile.TemporaryDirectory() as folder:
        ours, pickled, dumped, binary, lines = (Path(folder, name) for name in ("m.odds", "p", "j", "f", "lines"))
        lines.write_text("\n".join("__label__" + rows.label.str.replace(" ", "") + " " + rows.text))
        model, pipeline = oddsmith.train(rows), verb_peers.fit(rows, {"C": 10, "solver": "liblinear"})
        fast = fasttext.train_supervised(str(lines), wordNgrams=2, dim=10, verbose=0)

        def sizes() -> str:
            found = zip(("Ours", "pickle", "fastText"), (ours, pickled, binary), strict=True)
            return ", ".join(f"{name} {path.stat().st_size / 1e6:.0f} MB" for name, path in found)

        peers = {
            "pickle": lambda: pickled.write_bytes(pickle.dumps(pipeline)),
            "joblib": lambda: joblib.dump(pipeline, dumped),
            "fastText": lambda: fast.save_model(str(binary)),
        }
        yield Race("`Model.save`, a model of 20,000 texts", lambda: model.save(ours), peers, note=sizes)
        peers = {
            "pickle": lambda: verb_peers.load(pickled),
            "joblib": lambda: joblib.load(dumped),
            "fastText": lambda: fasttext.load_model(str(binary)),
        }
        yield Race("`oddsmith.load`, that model", lambda: oddsmith.load(ours), peers)


CASES = [show_help, first_train, titanic, text_model]
