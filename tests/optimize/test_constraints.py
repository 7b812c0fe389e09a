"""Weights that may not be negative, against SciPy's bounded solver on synthetic rows."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from oddsmith import OptionError, SeparationError
from oddsmith.core.families import Logistic, Poisson, Softmax, Squared
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import solve
from oddsmith.tuning.held_out import ApproximateLeaveOneOut
from tests.optimize.test_glm import PEERS, draw, glm_of, streamed
from tests.optimize.test_proximal import method  # noqa: F401

families = pytest.mark.parametrize("family", [*PEERS, Squared(), Logistic()], ids=repr)


def problem(family, n_rows, n_columns, C, l1_ratio=0.0):
    """Of the two columns that matter, one wants a negative weight. Every third column is left free."""
    X, y, *rest = draw(family, n_rows, n_columns)
    X[:, 1:] += X[:, :-1] / 2
    X[:, 0] *= -1
    penalty = Penalty.uniform(n_columns, C, l1_ratio)._replace(nonnegative=np.arange(n_columns) % 3 < 2)
    return X, glm_of(family, X, y / max(y.mean(), y.std(), 1.0), *rest), penalty


def bounded_optimum(X, glm, penalty):
    """Each weight is a positive part less a negative part, which makes L1 smooth."""
    rows, width = glm.rows, X.shape[1]

    def value_and_gradient(parts):
        up, down = parts[:width], parts[width:-1]
        losses, slopes, _ = glm.family.value_and_derivatives(
            X @ (up - down) + parts[-1] + rows.offsets[:, 0], rows.targets
        )
        gradient = X.T @ (rows.weights * slopes) + penalty.l2 * (up - down)
        value = rows.weights @ losses + penalty.l2 @ (up - down) ** 2 / 2 + penalty.l1 @ (up + down)
        return value, np.r_[penalty.l1 + gradient, penalty.l1 - gradient, rows.weights @ slopes]

    bounds = [(0, None)] * width + [(0, 0 if signed else None) for signed in penalty.nonnegative] + [(None, None)]
    options = {"ftol": 0, "gtol": 1e-10}
    return minimize(value_and_gradient, np.zeros(2 * width + 1), jac=True, bounds=bounds, options=options).fun


def assert_certified(fit, penalty, optimum, tol=1.0):
    assert (fit.weights[penalty.nonnegative] >= 0).all()
    assert -1e-10 <= 1 - optimum / fit.objective <= fit.gap + 1e-14 and fit.gap <= tol


@families
@pytest.mark.usefixtures("method")
@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (0.1, 0), (1.0, 1), (10.0, 0.5)])
def test_the_gap_never_understates_wherever_a_fit_stops(family, C, l1_ratio):
    X, glm, penalty = problem(family, 120, 9, C, l1_ratio)
    optimum = bounded_optimum(X, glm, penalty)
    for tol in (1e-2, 1e-10):
        assert_certified(fit := solve(glm, penalty, tol=tol), penalty, optimum, tol)
    assert (fit.weights[penalty.nonnegative] == 0).any()
    for max_iter in range(3):
        assert_certified(solve(glm, penalty, tol=0, max_iter=max_iter), penalty, optimum)


@families
@pytest.mark.parametrize(("C", "l1_ratio"), [(np.inf, 0), (1.0, 0), (1.0, 0.5)])
def test_streamed_rows_and_a_start_outside_the_bounds(family, C, l1_ratio):
    X, glm, penalty = problem(family, 900, 6, C, l1_ratio)
    start = solve(glm, penalty._replace(nonnegative=None))
    assert start.weights[0] < 0
    assert_certified(solve(streamed(glm), penalty, start=start), penalty, bounded_optimum(X, glm, penalty), 1e-6)


@families
def test_many_rows_are_certified_by_projected_steps(family):
    X, glm, penalty = problem(family, 8000, 60, 0.1)
    optimum = bounded_optimum(X, glm, penalty)
    assert_certified(fit := solve(glm, penalty), penalty, optimum, 1e-6)
    assert fit.method == "projected L-BFGS"
    assert_certified(solve(glm, penalty, tol=1e-2), penalty, optimum, 1e-2)
    rough = solve(glm, penalty._replace(l2=30 * penalty.l2), tol=1e-4, certified=False)
    assert_certified(solve(glm, penalty, tol=1e-11, start=rough), penalty, optimum, 1e-11)


def test_streamed_rows_need_no_room_for_a_hessian(monkeypatch):
    X, glm, penalty = problem(Logistic(), 1500, 400, 0.1)
    X *= np.random.default_rng(0).random(X.shape) < 0.03
    glm = glm.on(glm.rows.with_matrix(Matrix.of(sparse.csr_array(X))))
    monkeypatch.setattr(costs, "of_exact_hessian", lambda *_: np.inf)
    assert_certified(solve(streamed(glm), penalty), penalty, bounded_optimum(X, glm, penalty), 1e-6)


@pytest.mark.parametrize("family", [Poisson(), Logistic()], ids=repr)
def test_units_and_repeated_columns_change_nothing(family):
    X, glm, penalty = problem(family, 300, 6, np.inf)
    X[:, 3] = np.rint(1e4 * X[:, 3]) / 1e4  # so that its offset rounds nothing away
    disguised = np.c_[X * [1e8, 1e-6, 1, 1e4, 1, 1] + [0, 0, 0, 1e9, 0, 0], X[:, :2]]
    wider = Penalty(np.zeros(8), np.zeros(8), np.r_[penalty.nonnegative, True, True])
    fit = solve(glm.on(glm.rows.with_matrix(Matrix.of(disguised))), wider)
    assert_certified(fit, wider, bounded_optimum(X, glm, penalty), 1e-6)


def test_a_constraint_may_bar_the_way_to_separation():
    X, y, penalty = np.arange(6.0)[:, None], np.arange(6.0) // 3, Penalty(np.zeros(1), np.zeros(1), np.array([True]))
    fit = solve(glm_of(Logistic(), X, 1 - y, np.ones(6)), penalty)
    assert fit.converged and fit.objective == pytest.approx(6 * np.log(2))
    with pytest.raises(SeparationError):
        solve(glm_of(Logistic(), X, y, np.ones(6)), penalty)
    with pytest.raises(OptionError, match="two classes"):
        solve(GLM.of(Matrix.of(X), np.arange(6.0) % 3, np.ones(6), Softmax(), 3), penalty)


def test_leaving_one_out_keeps_a_weight_on_its_bound():
    X, glm, penalty = problem(Logistic(), 300, 2, 1.0)
    X[:, 1] += X[:, 0] / 2
    without = glm.on(glm.rows.with_matrix(Matrix.of(X[:, 1:].copy())))
    expected = ApproximateLeaveOneOut(without, 1e-10).scores(Penalty.uniform(1, 1.0))
    assert ApproximateLeaveOneOut(glm, 1e-10).scores(penalty) == pytest.approx(expected, abs=1e-6)
