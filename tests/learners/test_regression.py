import warnings

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.sparse import csr_array, random_array
from scipy.sparse.linalg import lsqr
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.utils.estimator_checks import check_estimator

from benchmarks.nist import NAMES, correct_digits, read_certified
from oddsmith import DataError, LinearRegression, OptionError, set_threads
from oddsmith.core.families import Squared
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.least_squares.probed import probe
from oddsmith.optimize.objective import Objective
from oddsmith.support.errors import CollinearityWarning

layouts = pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, csr_array])
intercepts = pytest.mark.parametrize("intercept", [True, False])


def sample(n_rows, n_columns, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns))
    y = X @ random.standard_normal(n_columns) + 3 * random.standard_normal(n_rows) + 7
    return X, y, random.integers(0, 4, n_rows).astype(float)


def exact(X, y, weights=None, l2=0.0, intercept=True):
    """The weights and then the intercept, in 80-digit arithmetic."""
    with mpmath.workdps(80):
        A = mpmath.matrix(np.c_[X, np.ones((len(y), int(intercept)))].tolist())
        weighted = A.T if weights is None else A.T * mpmath.diag(weights.tolist())
        hessian = weighted * A + mpmath.diag([l2] * X.shape[1] + [0] * intercept)
        return np.array(mpmath.lu_solve(hessian, weighted * mpmath.matrix(y.tolist())).tolist(), dtype=float)[:, 0]


def coefficients(model):
    return np.append(model.coef_, [model.intercept_] * model.fit_intercept)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("name", NAMES)
def test_nist_certified_values(public_data, name):
    X, y, intercept, estimates, std_errors = read_certified(public_data / "nist-strd" / f"{name}.dat")
    model = LinearRegression(fit_intercept=intercept).fit(X, y)
    summary = model.summary()
    A = np.c_[np.ones((len(y), int(intercept))), X]
    peers = np.linalg.lstsq(A, y)[0], sm.OLS(y, A).fit().params
    assert correct_digits(summary.weights, estimates) >= max(7, *(correct_digits(p, estimates) for p in peers))
    assert correct_digits(summary.std_errors, std_errors) >= 7
    # What is left is the rounding of the data themselves.
    assert coefficients(model) == pytest.approx(exact(X, y, intercept=intercept), rel=1e-12)


@layouts
@intercepts
@pytest.mark.parametrize("C", [np.inf, 0.1])
def test_badly_scaled_weighted_columns(layout, intercept, C):
    X, y, weights = sample(40, 4)
    X = X * [86400, 1e-7, 1, 1e5] + [1.7e9, 0, 2000, 0]
    model = LinearRegression(C=C, fit_intercept=intercept, tol=1e-12).fit(layout(X), y, weights)
    assert coefficients(model) == pytest.approx(exact(X, y, weights, 1 / C, intercept), rel=1e-9)
    assert model.converged_ and model.gap_ <= 1e-12


@layouts
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("closeness", [1, 1e-3, 1e-6], ids=["one pass", "refined", "qr"])
def test_many_rows(layout, dtype, closeness):
    X, y, weights = sample(60_000, 14)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    X = X.astype(dtype)
    model = LinearRegression().fit(layout(X), y, weights)
    roots = np.sqrt(weights)
    truth, (squares,), *_ = np.linalg.lstsq(np.c_[X, np.ones(len(y))] * roots[:, None], y * roots)
    assert coefficients(model) == pytest.approx(truth, rel=1e-6)
    assert model.objective_ == pytest.approx(squares / 2, rel=1e-9)


@pytest.mark.parametrize(("n_rows", "n_columns", "C"), [(60, 4, np.inf), (60, 4, 1.0), (20, 101, 1e3)])
def test_the_gap_allows_for_the_rounding_of_a_far_intercept(n_rows, n_columns, C):
    X, noise, _ = sample(n_rows, n_columns)
    X[:, :3] += 1.7e9
    y = (X - X.mean(axis=0)).sum(axis=1) + 1e-2 * noise
    model = LinearRegression(C=C).fit(X, y)
    with mpmath.workdps(60):
        scores = mpmath.matrix(X.tolist()) * mpmath.matrix(model.coef_.tolist()) + model.intercept_
        mean_miss = float(sum(scores - mpmath.matrix(y.tolist())) / n_rows)
    assert 0 < n_rows * mean_miss**2 / 2 / model.objective_ <= model.gap_  # what a better intercept alone would gain


def test_threads_do_not_change_the_answer():
    X, y, _ = sample(100_000, 20)
    several = LinearRegression().fit(X, y).coef_
    set_threads(1)
    try:
        assert np.array_equal(LinearRegression().fit(X, y).coef_, several)
    finally:
        set_threads(None)


@layouts
@pytest.mark.parametrize("n_rows", [30, 20_000])
def test_collinear_columns_are_named_and_get_the_shortest_weights(layout, n_rows):
    X, y, _ = sample(n_rows, 2)
    X = np.c_[X, np.eye(3)[np.arange(n_rows) % 3], np.full(n_rows, 5.0), np.zeros(n_rows), 0.1 * X[:, 1]]
    with pytest.warns(CollinearityWarning, match="of 'x1', 'x2', 'x3', 'x4', 'x5', 'x6', 'x7' are"):
        model = LinearRegression().fit(layout(X), y)
    assert model.coef_ == pytest.approx(np.linalg.lstsq(X - X.mean(axis=0), y, rcond=1e-10)[0], abs=1e-9)
    reduced, summary = sm.OLS(y, X[:, :5]).fit(), model.summary()
    assert summary["x0"].std_error == pytest.approx(reduced.bse[0])
    assert [term.term for term in summary if term.std_error is not None] == ["x0"]


def test_a_sum_of_far_columns_is_collinear_despite_its_rounding():
    X, y, _ = sample(50, 2)
    X += 1e7
    with pytest.warns(CollinearityWarning):
        model = LinearRegression().fit(np.c_[X, X.sum(axis=1)], y)
    assert np.abs(model.coef_).max() < 10


@layouts
@intercepts
@pytest.mark.parametrize("C", [np.inf, 0.5])
@pytest.mark.parametrize("repeated", [False, True])
def test_more_columns_than_rows(layout, intercept, C, repeated):
    X, y, weights = sample(30, 150)
    X[:, 0] += 100
    X[1], weights[:2] = X[int(not repeated)], 1
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LinearRegression(C=C, fit_intercept=intercept).fit(layout(X), y, weights)
    assert len(caught) == np.isinf(C)
    X_mean, y_mean = (np.average(values, axis=0, weights=weights) * intercept for values in (X, y))
    rows = np.r_[(X - X_mean) * np.sqrt(weights)[:, None], np.eye(150) / np.sqrt(C)]
    truth = np.linalg.lstsq(rows, np.r_[(y - y_mean) * np.sqrt(weights), np.zeros(150)], rcond=1e-12)[0]
    assert model.coef_ == pytest.approx(truth, abs=1e-8)
    assert model.intercept_ == pytest.approx(y_mean - X_mean @ truth, abs=1e-7)


def test_large_sparse_ridge_is_within_its_gap():
    X, y = random_array((3000, 4000), density=0.002, format="csr", rng=0), sample(3000, 1)[1]
    model, peer = LinearRegression(C=2).fit(X, y), Ridge(0.5, tol=1e-12).fit(X, y)
    optimum = (np.sum((peer.predict(X) - y) ** 2) + 0.5 * peer.coef_ @ peer.coef_) / 2
    assert -1e-12 <= 1 - optimum / model.objective_ <= model.gap_ <= 1e-6


@intercepts
@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("n_columns", [6, 24, 120])
@pytest.mark.parametrize("unit", [1.0, 0.7], ids=["counts", "shares"])
def test_leave_one_out_equals_refitting(intercept, layout, n_columns, unit):
    """Of a count, one copy is left out. Any other weight is left out whole."""
    X, y, weights = sample(16, n_columns)
    weights *= unit
    left_out = np.diag(np.minimum(weights, 1) if unit == 1 else weights)
    X[:, 0], X[:, 1] = X[:, 0] + 50, X[:, 2]
    model = LinearRegression(C="auto", fit_intercept=intercept).fit(layout(X), y, weights)
    strengths, errors = model.leave_one_out_
    for at in (5, errors.argmin(), -5):
        peer = Ridge(strengths[at], fit_intercept=intercept)
        misses = [peer.fit(X, y, weights - left_out[row]).predict(X)[row] - y[row] for row in range(16)]
        assert errors[at] == pytest.approx(np.average(np.square(misses), weights=weights), rel=1e-6)
    peer = Ridge(strengths[errors.argmin()], fit_intercept=intercept).fit(X, y, weights)
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-8)


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
def test_lasso_and_elastic_net_match_scikit_learn(layout, l1_ratio):
    X, y, _ = sample(100, 20)
    model = LinearRegression(C=1 / (0.6 * 100), l1_ratio=l1_ratio, tol=1e-12).fit(layout(X), y)
    peer = ElasticNet(0.6, l1_ratio=l1_ratio, tol=1e-12).fit(X, y)
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-5)
    assert np.array_equal(model.coef_ == 0, peer.coef_ == 0) and (peer.coef_ == 0).any()
    with pytest.raises(OptionError, match="L1"):
        model.summary()


def test_tuned_lasso_finds_the_few_columns_that_matter():
    X, *_ = sample(200, 40)
    y = 3 * X[:, 0] - 2 * X[:, 1] + np.random.default_rng(1).standard_normal(200)
    model = LinearRegression(C="auto", l1_ratio=1).fit(X, y)
    assert model.coef_[:2] == pytest.approx([3, -2], abs=0.4)
    assert np.count_nonzero(model.coef_) < 25


@intercepts
def test_summary_matches_statsmodels_on_repeated_rows(intercept):
    X, y, weights = sample(40, 3)
    X[:, 0] += 2000
    summary = LinearRegression(fit_intercept=intercept).fit(pd.DataFrame(X, columns=[*"abc"]), y, weights).summary()
    rows = np.repeat(np.arange(40), weights.astype(int))
    peer = sm.OLS(y[rows], np.c_[np.ones((40, int(intercept))), X][rows]).fit()
    assert summary.terms == ("intercept",) * intercept + tuple("abc")
    found = [summary.weights, summary.std_errors, summary.statistics, summary.p_values, summary.lows, summary.highs]
    assert np.array(found) == pytest.approx(
        np.r_[[peer.params, peer.bse, peer.tvalues, peer.pvalues], peer.conf_int().T]
    )
    names = "aic", "bic", "r2", "deviance", "log_likelihood"
    assert [summary.fit[name] for name in names] == pytest.approx(
        [peer.aic, peer.bic, peer.rsquared, peer.ssr, peer.llf]
    )


def test_ridge_has_posterior_intervals_and_no_p_values():
    X, y, _ = sample(30, 3)
    model = LinearRegression(C=0.2).fit(X, y)
    A = np.c_[np.ones(30), X]
    inverse = np.linalg.inv(A.T @ A + np.diag([0, 5, 5, 5]))
    variance = np.sum((model.predict(X) - y) ** 2) / (30 - np.trace(A @ inverse @ A.T))
    summary = model.summary()
    assert summary.std_errors == pytest.approx(np.sqrt(variance * inverse.diagonal()))
    assert summary.p_values is None and "Laplace" in str(summary)


@pytest.mark.parametrize("C", [np.inf, "auto"])
@pytest.mark.parametrize(("X", "y"), [([[1], [2]], [3, 5]), ([[1], [2], [4]], [7, 7, 7]), ([[1], [2], [4]], [0, 0, 0])])
def test_exact_fits_converge(X, y, C):
    model = LinearRegression(C=C).fit(X, y)
    assert model.converged_ and np.isfinite(model.C_) == (C == "auto")
    assert C == "auto" or model.predict(X) == pytest.approx(y)


@pytest.mark.parametrize("shape", [(20, 3), (5, 200), (600, 500)])
@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 2, column 1"), (1e200, "too large")])
def test_unusable_values(shape, value, message):
    X, y, _ = sample(*shape)
    X[2, 1] = value
    with pytest.raises(DataError, match=message):
        LinearRegression().fit(X, y)


def test_l1_ratio_without_a_penalty_names_both():
    with pytest.raises(OptionError, match=r"l1_ratio.*C=inf"):
        LinearRegression(l1_ratio=0.5).fit([[0], [1]], [0, 1])


@pytest.mark.filterwarnings("ignore::oddsmith.support.errors.CollinearityWarning", "ignore:Skipping check")
@pytest.mark.parametrize("C", [np.inf, 1.0])
def test_scikit_learn_protocol(C):
    assert "passed" in {result["status"] for result in check_estimator(LinearRegression(C=C))}


def test_a_large_sparse_ridge_is_tuned_on_folds():
    X, random = random_array((3000, 1500), density=0.004, format="csr", rng=0), np.random.default_rng(0)
    y = X @ random.standard_normal(1500) + 2 * random.standard_normal(3000)
    model = LinearRegression(C="auto").fit(X, y)
    assert model.leave_one_out_ is None
    assert 1 / 12 < model.C_ < 3 / 4  # the weights' variance over the noise's is 1 / 4


@pytest.mark.filterwarnings("ignore::oddsmith.support.errors.CollinearityWarning")
def test_a_small_column_still_tells_two_wide_rows_apart():
    X, y, _ = sample(20, 150)
    X[1] = X[0]
    X[:, 0] = 1e-8 * (np.arange(20) == 1)
    assert LinearRegression().fit(X, y).predict(X) == pytest.approx(y)


@pytest.mark.parametrize("repeats", [0, 5])
def test_a_very_large_underdetermined_fit_has_the_shortest_weights(repeats):
    X = random_array((6500, 20_000), density=0.001, format="csr", rng=0)[np.r_[:6500, :repeats]]
    y = sample(X.shape[0], 1)[1]
    with pytest.warns(CollinearityWarning):
        model = LinearRegression(fit_intercept=False).fit(X, y)
    assert model.coef_ == pytest.approx(lsqr(X, y, atol=1e-12, btol=1e-12)[0], abs=1e-6)


@intercepts
def test_large_sparse_least_squares_is_within_its_gap_and_has_standard_errors(intercept):
    X, (_, y, weights) = random_array((4000, 800), density=0.007, format="csr", rng=0), sample(4000, 1)
    model = LinearRegression(fit_intercept=intercept).fit(X, y, weights + 1)
    truth = sm.WLS(y, np.c_[np.ones((4000, int(intercept))), X.toarray()], weights + 1).fit(method="qr")
    assert model.n_iter_ > 1
    assert -1e-12 <= 1 - truth.ssr / 2 / model.objective_ <= model.gap_ <= 1e-6
    variance = truth.ssr / ((weights + 1).sum() - len(truth.params))
    assert model.summary(X, y, weights + 1).std_errors == pytest.approx(truth.bse * np.sqrt(variance / truth.scale))
    with pytest.raises(DataError, match="not the rows"):
        model.summary(X, y)


def one_hot(n_rows, *counts):
    """Full sets of levels, the later ones ever rarer."""
    random = np.random.default_rng(1)
    return np.hstack([np.eye(count)[(count * random.random(n_rows) ** 2).astype(int)] for count in counts])


@intercepts
@pytest.mark.parametrize("noise", [1, 1e-7, 0])
def test_large_sparse_collinear_columns_are_named_and_get_the_shortest_weights(intercept, noise):
    free, y, weights = sample(5000, 2)
    levels = one_hot(5000, 500, 300, 3)
    X = np.c_[free + np.array([2000, 0]), levels, 1000 * levels[:, 0], np.zeros(5000), np.full(5000, 7.0)]
    y = X[:, :805] @ np.linspace(0, 1, 805) + noise * y
    with pytest.warns(CollinearityWarning, match="of 'x2', 'x3',.* and 786 more are"):
        model = LinearRegression(fit_intercept=intercept, tol=1e-9).fit(csr_array(X), y, weights)
    assert model.n_iter_ > 1 or (noise < 1 and not intercept)  # where rounding leaves it to the direct method
    X_mean, y_mean = (np.average(values, axis=0, weights=weights) * intercept for values in (X, y))
    rows, targets = (X - X_mean) * np.sqrt(weights)[:, None], (y - y_mean) * np.sqrt(weights)
    truth = np.linalg.lstsq(rows, targets, rcond=1e-11)[0]
    assert model.coef_ == pytest.approx(truth, abs=1e-4)
    if noise == 1:
        assert -1e-11 <= 1 - np.square(rows @ truth - targets).sum() / 2 / model.objective_ <= model.gap_ <= 1e-9


@pytest.mark.parametrize("closeness", [1, 1e-2, 1e-4, 1e-6, 1e-9])
def test_the_probe_never_overstates_the_least_eigenvalue(closeness):
    X, y, _ = sample(300, 30)
    X[:, 1], X[:, 3] = X[:, 0] + closeness * X[:, 1], X[:, 2]
    X /= np.linalg.norm(X, axis=0)
    objective = Objective(GLM.of(Matrix.of(X), y, np.ones(300), Squared(), intercept=False), np.zeros(30))
    spectrum = probe(objective, objective.at(np.zeros((30, 1))), np.copy, np.zeros(30, bool))
    assert spectrum or closeness < 1e-2
    if spectrum:
        least = np.linalg.svd(X, compute_uv=False)[-2] ** 2
        assert least / 1000 < spectrum.least <= least
        assert np.flatnonzero(spectrum.collinear).tolist() == [2, 3]


@pytest.mark.parametrize("n_rows", [600, 8000])
def test_a_broad_ridge_is_exact_and_has_standard_errors(n_rows):
    X, y, _ = sample(n_rows, 500)
    X = np.cumsum(X, axis=1)
    model, peer = LinearRegression(C=2).fit(X, y), Ridge(0.5).fit(X, y)
    assert model.gap_ <= 1e-12
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-5)
    assert model.summary().weights[1:] == pytest.approx(peer.coef_, abs=1e-7)


@pytest.mark.parametrize("difference", [0, 1e-9])
def test_large_sparse_twin_columns_are_not_iterated_past(difference):
    X, y = random_array((4000, 800), density=0.007, format="csr", rng=0).toarray(), sample(4000, 1)[1]
    X[:, 0] = X[:, 1] * (1 + difference * np.sign(y - 7))
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = LinearRegression().fit(csr_array(X), y)
    assert ["'x0', 'x1' are" in str(warning.message) for warning in caught] == [True] * (not difference)
    X[:, 0] = X[:, 1] * np.sign(y - 7) * bool(difference)
    misses = np.c_[X, np.ones(4000)] @ lsqr(csr_array(np.c_[X, np.ones(4000)]), y, atol=1e-13, btol=1e-13)[0] - y
    assert model.objective_ == pytest.approx(misses @ misses / 2, rel=1e-6)
