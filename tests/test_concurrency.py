"""Every estimator, and `train`, gives the same bits from any thread or process."""

import csv
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith.support import forks

EXAMPLES = Path(__file__).parent.parent / "examples"
PATIENCE = 120  # seconds, after which a child is taken to be deadlocked


def predictions(estimator, rows=60_000, **settings):
    """There are enough rows for the work to be shared between threads."""
    X = np.random.default_rng(0).standard_normal((rows, 40))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
    model = getattr(oddsmith, estimator)(**settings)
    if hasattr(model, "predict_proba"):
        return model.fit(X, y > 0).predict_proba(X)
    if hasattr(model, "decision_function"):
        return model.fit(X, y > 0).decision_function(X)
    return model.fit(X, np.exp(y / 4)).predict(X)


def bag_of_words():
    with (EXAMPLES / "reviews.csv").open(encoding="utf-8") as file:
        reviews = [row["review"] for row in csv.DictReader(file)] * 20
    counts = oddsmith.BagOfWords(ngram_range=(1, 2), use_idf=True).fit_transform(reviews)
    return np.concatenate([counts.data, counts.indices, counts.indptr])


def trained():
    return oddsmith.train(EXAMPLES / "customers.csv", "churned").predict_proba(EXAMPLES / "new-customers.csv")


BRIEF = {"max_iter": 2, "tol": None}
NETWORK = {"hidden_layer_sizes": 32, "batch_size": 5000, "max_iter": 2}
SETTINGS = {
    "LogisticRegression": {},
    "LinearRegression": {},
    "PoissonRegressor": {},
    "GammaRegressor": {},
    "TweedieRegressor": {"power": 1.5},
    "SGDClassifier": BRIEF | {"batch_size": None},
    "SGDRegressor": BRIEF,
    "Perceptron": BRIEF,
    "MLPClassifier": NETWORK,
    "MLPRegressor": NETWORK,
    "KNeighborsClassifier": {"rows": 3000},
    "KNeighborsRegressor": {"rows": 3000},
}
JOBS = {name: partial(predictions, name, **settings) for name, settings in SETTINGS.items()}
JOBS["BagOfWords"] = bag_of_words
RECIPES = ("Classifier", "Regressor")  # like train, they need Polars, and so cannot run after a fork


def in_threads(job):
    with ThreadPoolExecutor(3) as threads:
        return list(threads.map(lambda _: job(), range(3)))


def under_joblib(job):
    return joblib.Parallel(n_jobs=2, timeout=PATIENCE)(joblib.delayed(job)() for _ in range(2))


def after_a_fork(job):
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("this system cannot fork")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return [pool.apply_async(job).get(PATIENCE)]


def with_other_thread_counts(job):
    try:
        return [oddsmith.set_threads(count) or job() for count in (1, 5)]
    finally:
        oddsmith.set_threads(None)


def test_no_estimator_is_left_out():
    assert {name for name in oddsmith.__all__ if hasattr(getattr(oddsmith, name), "fit")} <= {*JOBS, *RECIPES}


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:After 2 epochs")
@pytest.mark.parametrize("run", [in_threads, under_joblib, after_a_fork, with_other_thread_counts])
@pytest.mark.parametrize("name", JOBS)
def test_where_it_runs_does_not_change_a_bit(name, run):
    expected = JOBS[name]()
    for found in run(JOBS[name]):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("run", [in_threads, under_joblib, with_other_thread_counts])
@pytest.mark.parametrize("job", [trained, *(partial(predictions, name, rows=300, plain=True, C=1) for name in RECIPES)])
def test_nor_does_it_for_train(run, job):
    expected = job()
    for found in run(job):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_few_rows_are_explained_after_a_fork():
    model = oddsmith.train(EXAMPLES / "customers.csv", "churned", C=1)
    row = dict.fromkeys(["age", "seats", "support_calls", "bill", "region"]) | {
        "plan": "yearly",
        "joined": "2024-03-01",
    }
    (forked,) = after_a_fork(partial(first_explanation, model, row))
    assert forked == first_explanation(model, row)


def first_explanation(model, rows):
    return model.explain(rows)[0]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_that_breaks_polars_is_an_error_rather_than_a_hang(monkeypatch):
    monkeypatch.setattr(forks, "_PATIENCE_SECONDS", 0.5)
    model = oddsmith.train(EXAMPLES / "reviews.csv", "sentiment", ngrams=1, C=10)
    assert after_a_fork(partial(model.predict, ["I loved it"])) == ["positive"]
    with pytest.raises(oddsmith.OddsmithError, match="spawn"):
        after_a_fork(trained)
    frame = pl.DataFrame({"a": [1, 2, 3, 4], "b": [0.5, 0.1, 0.2, 0.9]})
    with pytest.raises(oddsmith.OddsmithError, match="spawn"):
        after_a_fork(partial(oddsmith.LogisticRegression().fit, frame, [0, 1, 0, 1]))
