import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.sparse import csr_array
from scipy.special import softmax

from oddsmith import DataError, LinearRegression, LogisticRegression, OptionError
from oddsmith.support.errors import CollinearityWarning


def sample(n_rows=300, n_classes=2):
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, 3))
    y = (X @ random.standard_normal((3, n_classes)) + random.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
    return X, y, random.integers(0, 4, n_rows)


def flat(values):
    return np.asarray(values).T.ravel()


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("n_classes", "peer"), [(2, sm.Logit), (4, sm.MNLogit)])
def test_matches_statsmodels_on_repeated_rows(layout, intercept, n_classes, peer):
    X, y, weights = sample(300, n_classes)
    X = X * [1, 1e3, 1e-3] + [2000, 0, 0]
    summary = LogisticRegression(C=np.inf, fit_intercept=intercept).fit(layout(X), y, weights).summary()
    rows = np.repeat(np.arange(300), weights)
    truth = peer(y[rows], np.c_[np.ones((300, int(intercept))), X][rows]).fit(disp=0)
    assert summary.weights == pytest.approx(flat(truth.params), rel=1e-7)
    assert summary.std_errors == pytest.approx(flat(truth.bse), rel=1e-6)
    assert summary.p_values == pytest.approx(flat(truth.pvalues), rel=1e-3)
    assert np.c_[summary.lows, summary.highs] == pytest.approx(truth.conf_int().reshape(-1, 2), rel=1e-4)
    assert [summary.fit["aic"], summary.fit["bic"]] == pytest.approx([truth.aic, truth.bic])
    assert not intercept or summary.fit["null_deviance"] == pytest.approx(-2 * truth.llnull)


def test_a_loose_fit_of_many_rows_is_polished():
    X, y, _ = sample(100_000)
    model, truth = LogisticRegression(C=np.inf, tol=1e-3).fit(X, y), sm.Logit(y, sm.add_constant(X)).fit(disp=0)
    assert (np.abs(np.r_[model.intercept_, model.coef_[0]] - truth.params) < 1e-6 * truth.bse).all()
    assert model.summary().std_errors == pytest.approx(truth.bse, rel=1e-6)
    assert len(pickle.dumps(model)) < 5000


def test_timestamps_have_the_standard_error_of_days():
    days, y = np.arange(12.0)[:, None], [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1]
    summary = LogisticRegression(C=np.inf).fit(1.7e9 + 86400 * days, y).summary()
    assert 86400 * summary["x0"].std_error == pytest.approx(sm.Logit(y, sm.add_constant(days)).fit(disp=0).bse[1])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_collinear_columns_are_named_and_leave_the_others_alone(n_classes):
    X, y, _ = sample(300, n_classes)
    frame = pd.DataFrame(X, columns=[*"abc"])
    whole = LogisticRegression(C=np.inf).fit(frame, y).summary()
    with pytest.warns(CollinearityWarning):
        summary = LogisticRegression(C=np.inf).fit(frame.assign(d=frame.b - 3 * frame.c), y).summary()
    assert summary.collinear == ("b", "c", "d") and "'b', 'c', 'd'" in str(summary)
    assert summary["b", 1].std_error is None and summary["b", 1].p_value is None
    for name in ("intercept", "a"):
        assert summary[name, 1].std_error == pytest.approx(whole[name, 1].std_error)
    assert summary.fit["aic"] == pytest.approx(whole.fit["aic"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_laplace_intervals_invert_the_objectives_hessian(n_classes):
    X, y, weights = sample(60, n_classes)
    model = LogisticRegression(C=0.3).fit(X, y, weights)
    rows, scores = np.c_[np.ones(60), X], model.decision_function(X)
    chances = softmax(scores, axis=1) if n_classes > 2 else model.predict_proba(X)[:, 1:]
    parts = (
        w * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for w, p, x in zip(weights, chances, rows, strict=True)
    )
    covariance = np.linalg.pinv(sum(parts) + np.diag([0, *[1 / 0.3] * 3] * chances.shape[1]), rcond=1e-10)
    if n_classes > 2:  # reported weights sum to 0 over the classes
        centring = np.kron(np.eye(3) - 1 / 3, np.eye(4))
        covariance = centring @ covariance @ centring
    summary = model.summary(X, y, weights)
    assert summary.weights == pytest.approx(np.c_[model.intercept_, model.coef_].ravel())
    assert summary.std_errors == pytest.approx(np.sqrt(covariance.diagonal()))
    assert summary.p_values is None and "Laplace" in str(summary)


def test_a_penalised_summary_needs_the_training_rows():
    X, y, _ = sample()
    model = LogisticRegression().fit(X, y)
    with pytest.raises(OptionError, match=r"summary\(X, y\)"):
        model.summary()
    with pytest.raises(DataError, match="not the rows"):
        model.summary(X[:200], y[:200])
    with pytest.raises(OptionError, match="L1"):
        LogisticRegression(l1_ratio=1).fit(X, y).summary(X, y)


@pytest.mark.parametrize("model", [LogisticRegression(C=np.inf), LinearRegression()])
def test_a_tiny_column_is_exact_or_refused_but_never_dropped(model):
    X, y, _ = sample()
    errors = model.fit(X, y).summary().std_errors
    assert model.fit(X * [1e-150, 1, 1], y).summary().std_errors * [1, 1e-150, 1, 1] == pytest.approx(errors)
    with pytest.raises(DataError, match="too small to square"):
        model.fit(X * [1e-300, 1, 1], y)
