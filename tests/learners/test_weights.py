"""A weight of 0 is an absent row, and a whole number is a count of rows."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

from oddsmith import (
    DataError,
    LinearRegression,
    LogisticRegression,
    MLPClassifier,
    MLPRegressor,
    Perceptron,
    SGDClassifier,
    SGDRegressor,
)

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((90, 3))
AMOUNT = X @ [1, -1, 0] + RANDOM.standard_normal(90)
LABELS = np.digitize(AMOUNT, [-0.7, 0.7])
COUNTS = RANDOM.integers(1, 5, 90)

CLASSIFIERS = [
    LogisticRegression(),
    LogisticRegression(C="auto"),
    LogisticRegression(C=np.inf, class_weight="balanced"),
    LogisticRegression(l1_ratio=1),
    SGDClassifier(batch_size=16, max_iter=5),
    Perceptron(max_iter=5),
    MLPClassifier(4, max_iter=5, early_stopping=True),
]
REGRESSORS = [
    LinearRegression(),
    LinearRegression(C="auto"),
    LinearRegression(C="auto", l1_ratio=1),
    SGDRegressor(batch_size=16, max_iter=5),
    MLPRegressor(4, max_iter=5),
]


def scores(model):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@pytest.mark.parametrize("model", CLASSIFIERS + REGRESSORS, ids=repr)
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_row_of_weight_zero_is_absent_and_so_is_a_class_of_such_rows(model, storage):
    y, kept = LABELS if is_classifier(model) else AMOUNT, LABELS != 1
    spoilt = np.where(kept[:, None], X, 1e12)
    weighted = clone(model).fit(storage(spoilt), y, COUNTS * kept)
    without = clone(model).fit(storage(X[kept]), y[kept], COUNTS[kept])
    np.testing.assert_array_equal(scores(weighted), scores(without))
    np.testing.assert_array_equal(weighted.predict(X), without.predict(X))


@pytest.mark.parametrize("kind", [LogisticRegression, SGDClassifier, Perceptron, MLPClassifier])
def test_a_class_weight_of_zero_leaves_the_class_out_of_every_warm_start(kind):
    weighted, without = kind(max_iter=3, warm_start=True, class_weight={1: 0}), kind(max_iter=3, warm_start=True)
    for _ in range(2):
        weighted.fit(X, LABELS)
        without.fit(X[LABELS != 1], LABELS[LABELS != 1])
    assert weighted.classes_.tolist() == [0, 2]
    np.testing.assert_array_equal(scores(weighted), scores(without))


@pytest.mark.parametrize("kind", [SGDClassifier, Perceptron, MLPClassifier])
def test_a_stream_may_hold_another_label_only_at_weight_zero(kind):
    model = kind().partial_fit(X, LABELS, classes=[0, 2], sample_weight=LABELS != 1)
    with pytest.raises(DataError, match=r"y holds \[1\]"):
        model.partial_fit(X, LABELS)


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(tol=1e-12),
        LogisticRegression(C=np.inf, class_weight="balanced", tol=1e-12),
        LinearRegression(),
        LinearRegression(C=0.1),
        LogisticRegression(C="auto", class_weight={0: 1.5}, tol=1e-12),
        LinearRegression(C="auto"),
        LinearRegression(C="auto", l1_ratio=1, tol=1e-12),
        SGDClassifier(batch_size=None, alpha=0.01),
        SGDRegressor(batch_size=None, alpha=0.01),
        MLPClassifier(4, batch_size=None, max_iter=5, alpha=1),
        MLPRegressor(4, batch_size=None, max_iter=5, alpha=1),
    ],
    ids=repr,
)
def test_whole_weights_are_counts_of_rows(model):
    y = LABELS if is_classifier(model) else AMOUNT
    written_out = X.repeat(COUNTS, axis=0), y.repeat(COUNTS)
    counted, repeated = clone(model).fit(X, y, COUNTS), clone(model).fit(*written_out)
    np.testing.assert_allclose(scores(counted), scores(repeated), atol=1e-5)
    if hasattr(model, "summary") and not model.l1_ratio:
        ours, theirs = counted.summary(X, y, COUNTS), repeated.summary(*written_out)
        np.testing.assert_allclose([ours.std_errors, ours.lows], [theirs.std_errors, theirs.lows], atol=1e-6)
        assert ours.fit == pytest.approx(theirs.fit)


def test_counts_too_large_to_write_out_still_count_in_tuning():
    """So many rows leave a penalty nothing to do, so the tuned fit is the unpenalised one."""
    tuned, plain = (LinearRegression(C=C).fit(X, AMOUNT, COUNTS * 10**9) for C in ("auto", np.inf))
    np.testing.assert_allclose(tuned.coef_, plain.coef_, atol=1e-3)
