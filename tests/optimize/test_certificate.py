"""`gap_` never understates the true gap, whichever method fits and wherever it is stopped."""

import warnings

import numpy as np
import pytest
from scipy import sparse

from oddsmith import ConvergenceWarning, LogisticRegression, SeparationError
from oddsmith.optimize import cost_model as costs
from tests.exact import ExactProblem


def random_problem(seed, n_classes, badly_scaled, n_rows=60, n_columns=3):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns))
    scores = X @ random.standard_normal((n_columns, n_classes)) * random.choice([0.3, 1, 5])
    y = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    y[:n_classes] = np.arange(n_classes)
    if badly_scaled:
        X = (X + random.choice([0, 1e3], n_columns)) * 10.0 ** random.integers(-4, 7, n_columns)
    return X, y, random.choice([0.0, 0.5, 1.0, 3.0], n_rows) + (np.arange(n_rows) < n_classes)


@pytest.fixture(params=["exact Newton", "quasi-Newton", "conjugate gradients"])
def method(request, monkeypatch):
    """Small problems would all go to the first, so make the others look cheaper."""
    if request.param != "exact Newton":
        monkeypatch.setattr(costs, "NEGLIGIBLE", -3e5)
    if request.param == "conjugate gradients":
        monkeypatch.setattr(costs, "of_sampled_hessian", lambda *_: np.inf)


@pytest.mark.parametrize("C", [1e-4, 1.0, 1e6])
@pytest.mark.parametrize("badly_scaled", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gap_bounds_the_true_gap(method, n_classes, badly_scaled, C):
    for seed, tol in enumerate([1e-2, 1e-6, 1e-10]):
        X, y, weights = random_problem([seed, n_classes, int(C)], n_classes, badly_scaled)
        intercept, stored = seed != 1, sparse.csr_array(X) if seed == 2 else X
        model = LogisticRegression(C=C, tol=tol, fit_intercept=intercept).fit(stored, y, weights)
        assert ExactProblem(X, y, C, weights, intercept).true_gap(model) <= model.gap_ <= tol


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("max_iter", [0, 1, 2])
def test_a_fit_cut_short_warns_and_still_bounds_its_gap(n_classes, max_iter):
    X, y, weights = random_problem(max_iter, n_classes, badly_scaled=True)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = LogisticRegression(max_iter=max_iter, tol=1e-14).fit(X, y, weights)
    assert not model.converged_
    assert ExactProblem(X, y, 1.0, weights).true_gap(model) <= model.gap_ <= 1


@pytest.mark.parametrize("C", [1.0, np.inf])
@pytest.mark.parametrize("label", [0, 1])
def test_one_huge_value_does_not_fool_it(method, label, C):
    """The Newton decrement looks tiny here long before the optimum."""
    random = np.random.default_rng(0)
    X = random.standard_normal((1000, 1))
    y = (3 * X[:, 0] + random.logistic(size=1000) > 0).astype(int)
    X[0], y[0] = 999999999, label
    model = LogisticRegression(C=C).fit(X, y)
    assert ExactProblem(X, y, C).true_gap(model) <= model.gap_ <= 1e-6


@pytest.mark.parametrize("n_classes", [2, 3])
def test_nanosecond_timestamps_are_certified(n_classes):
    X, y, weights = random_problem(0, n_classes, badly_scaled=False, n_rows=200)
    X[:, 0] = 1.7e18 + 1e16 * X[:, 0]
    model = LogisticRegression().fit(X, y, weights)
    assert ExactProblem(X, y, 1.0, weights).true_gap(model) <= model.gap_ <= 1e-6


@pytest.mark.parametrize("seed", range(12))
def test_wide_separable_softmax_is_certified_under_a_weak_penalty(seed):
    X = np.random.default_rng(seed).standard_normal((8, 400))
    assert LogisticRegression(C=1e6).fit(X, [0, 1, 2, 3, 0, 0, 0, 0]).converged_


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("C", [1e-4, 1.0, 1e6, np.inf])
@pytest.mark.parametrize("n_columns", [12, 150])
def test_sampled_dual_points_bound_the_gap_on_many_rows(n_classes, C, n_columns):
    X, y, weights = random_problem(n_columns, n_classes, True, 600_000 // n_columns, n_columns)
    y[::10] = np.arange(len(y[::10])) % n_classes
    with warnings.catch_warnings(action="error"):
        best = LogisticRegression(C=C, tol=1e-12).fit(X, y, weights).objective_
        for tol in (1e-3, 1e-6):
            model = LogisticRegression(C=C, tol=tol).fit(X, y, weights)
            assert 1 - best / model.objective_ <= model.gap_ <= tol


@pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")
@pytest.mark.parametrize("offset", [1e9, 1e12, 1e15])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_gap_allows_for_the_rounding_of_a_huge_intercept(offset, n_classes):
    X, y, weights = random_problem(1, n_classes, badly_scaled=False)
    X[:, 0] += offset
    model = LogisticRegression().fit(X, y, weights)
    assert ExactProblem(X, y, 1.0, weights).true_gap(model) <= model.gap_
    assert model.converged_ == (model.gap_ <= 1e-6)
    assert model.converged_ or offset > 1e9


def test_a_warm_start_whose_loss_underflows_is_no_optimum():
    X, y = np.array([[-2.0], [-1.0], [1.0], [2.0]]), [0, 0, 1, 1]
    model = LogisticRegression(warm_start=True).fit(X, y).set_params(C=np.inf)
    with pytest.raises(SeparationError):
        model.fit(1e4 * X, y)


def test_rows_without_weight_do_not_choose_the_centre():
    X, y, _ = random_problem(2, 2, badly_scaled=False, n_rows=3000)
    present = np.arange(3000) % 50 == 1
    expected = LogisticRegression(tol=1e-12).fit(X[present], y[present]).coef_
    X[~present] = 1e18
    assert LogisticRegression(tol=1e-12).fit(X, y, present).coef_ == pytest.approx(expected, rel=1e-6)
