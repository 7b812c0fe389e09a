"""`oddsmith.train` on a frame against gradient boosting, on 22 public tables: the test loss, and the time to train.

Every fourth row is for testing. Each model is trained once on each table, whatever `--rounds` says.
"""

import logging
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import Cost, Figure, Race, measure

WARM_UP_ROWS = 200
CATBOOST_SECONDS = 60  # for one table; it is then scored on the trees that it has


class Table(NamedTuple):
    name: str
    training: pd.DataFrame
    test: pd.DataFrame
    n_classes: int  # 0 for a regression


class Result(NamedTuple):
    loss: float  # log loss or RMSE
    cost: Cost


Predict = Callable[[pd.DataFrame], np.ndarray]  # each class's probability, or the estimate
Fit = Callable[[Table], Predict]

RESULTS: dict[str, dict[str, Result]] = {}  # by model and table


@cache
def tables() -> list[Table]:
    index = pd.read_csv(public("tables/INDEX.csv"))
    return [_read(name, task) for name, task in zip(index["name"], index["task"], strict=True)]


def _read(name: str, task: str) -> Table:
    """Classes are numbered, and columns of words are categories."""
    rows, n_classes = pd.read_csv(public(f"tables/{name}.csv.gz")), 0
    if task != "regression":
        rows["label"], classes = pd.factorize(rows["label"], sort=True)
        n_classes = len(classes)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude=["number", "bool"]), "category"))
    tested = np.arange(len(rows)) % 4 == 3
    return Table(name, rows[~tested], rows[tested], n_classes)


def fit_oddsmith(model: str, table: Table) -> Predict:
    trained = oddsmith.train(table.training, "label", task="classify" if table.n_classes else "regress", model=model)
    return trained.predict_proba if table.n_classes else trained.predict


def fit_lightgbm(table: Table) -> Predict:
    """The mean of five folds' models, which stop early together."""
    import lightgbm

    X, y = table.training.drop(columns="label"), table.training["label"]
    settings = {"learning_rate": 0.04, "bagging_fraction": 0.8, "bagging_freq": 1, "feature_fraction": 0.8}
    objectives = {0: {"objective": "regression"}, 2: {"objective": "binary"}}
    settings |= objectives.get(table.n_classes, {"objective": "multiclass", "num_class": table.n_classes})
    folds = (StratifiedKFold if table.n_classes else KFold)(5, shuffle=True, random_state=0)
    boosters = lightgbm.cv(
        settings | {"verbose": -1},
        lightgbm.Dataset(X.set_axis(range(X.shape[1]), axis=1).add_prefix("x"), y),  # it refuses some names
        num_boost_round=5000,
        folds=folds.split(X, y),
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
        return_cvbooster=True,
    )["cvbooster"]
    return lambda rows: np.mean(boosters.predict(rows, num_iteration=boosters.best_iteration), axis=0)


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.perf_counter() + seconds

    def after_iteration(self, _: object) -> bool:
        return time.perf_counter() < self._end


def fit_catboost(table: Table) -> Predict:
    from catboost import CatBoostClassifier, CatBoostRegressor

    X, y = table.training.drop(columns="label"), table.training["label"]
    categories = list(X.select_dtypes("category"))

    def coded(rows: pd.DataFrame) -> pd.DataFrame:
        """CatBoost refuses a missing category."""
        return rows.assign(**{name: rows[name].cat.codes for name in categories})

    model = (CatBoostClassifier if table.n_classes else CatBoostRegressor)(verbose=False, allow_writing_files=False)
    model.fit(coded(X), y, cat_features=categories, callbacks=[_Deadline(CATBOOST_SECONDS)])
    return lambda rows: (model.predict_proba if table.n_classes else model.predict)(coded(rows))


def _result(model: str, fit: Fit, table: Table) -> Result:
    known = RESULTS.setdefault(model, {})
    if table.name not in known:
        fitted: list[Predict] = []
        cost = measure(lambda: fitted.append(fit(table)))
        truth, predicted = table.test["label"], fitted[0](table.test.drop(columns="label"))
        loss = partial(log_loss, labels=range(table.n_classes)) if table.n_classes else root_mean_squared_error
        known[table.name] = Result(loss(truth, predicted), cost)
    return known[table.name]


def _against_lightgbm(model: str, fit: Fit, target: str) -> Iterator[Race | Figure]:
    losses, speeds = [], []
    for table in tables():
        ours, theirs = _result(model, fit, table), _result("LightGBM", fit_lightgbm, table)
        losses.append(ours.loss / theirs.loss)
        speeds.append(theirs.cost.seconds / ours.cost.seconds)
        note = f"loss {ours.loss:.5g}, {losses[-1]:.3f} of LightGBM's"
        yield Race(f"{model}, {table.name}", ours.cost, {"LightGBM": theirs.cost}, note=note.format, warm_up=False)
    yield Figure(
        f"{model}: loss ÷ LightGBM's{target}",
        f"geometric mean {geometric_mean(losses):.3f}, median {median(losses):.3f}; "
        f"lower on {sum(ratio < 1 for ratio in losses)} of {len(losses)}",
    )
    yield Figure(
        f"{model}: speed against LightGBM",
        f"geometric mean {geometric_mean(speeds):.2f}×, median {median(speeds):.2f}×; "
        f"{_total_seconds(model):.1f} s in all, against {_total_seconds('LightGBM'):.1f} s",
    )


def _total_seconds(model: str) -> float:
    return sum(result.cost.seconds for result in RESULTS[model].values())


def _ours(model: str, target: float) -> Iterator[Race | Figure]:
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    fit = partial(fit_oddsmith, model)
    for table in tables():  # so that no timing includes compiling
        fit(table._replace(training=table.training[:WARM_UP_ROWS]))
    yield from _against_lightgbm(f"--model {model}", fit, f" (target: {target})")


def oddsmith_linear() -> Iterator[Race | Figure]:
    yield from _ours("linear", 1.07)


def oddsmith_mlp() -> Iterator[Race | Figure]:
    yield from _ours("mlp", 0.95)


def oddsmith_best() -> Iterator[Race | Figure]:
    yield from _ours("best", 0.92)


def catboost() -> Iterator[Race | Figure]:
    yield from _against_lightgbm("CatBoost", fit_catboost, "")
    if "--model best" in RESULTS:
        share = _total_seconds("--model best") / _total_seconds("CatBoost")
        yield Figure("--model best: time ÷ CatBoost's, in all (target: 0.5)", f"{share:.2f}")


CASES = [oddsmith_linear, oddsmith_mlp, oddsmith_best, catboost]
