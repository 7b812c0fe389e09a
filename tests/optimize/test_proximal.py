import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.special import logsumexp, softmax
from sklearn.linear_model import ElasticNet

from oddsmith import LinearRegression, LogisticRegression, SeparationError
from oddsmith.core.families import Logistic, Softmax, Squared
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.l1 import columns, newton
from oddsmith.optimize.l1.active_set import best_move
from oddsmith.optimize.solve import solve

LOSSES = {"squared": (Squared(), 1), "logistic": (Logistic(), 1), "softmax": (Softmax(), 3)}


@pytest.fixture(params=["hessian", "sweeps", "sweeps, then hessians"])
def method(request, monkeypatch):
    """Small problems would all get a Hessian, so the other routes are forced."""
    if request.param != "hessian":
        monkeypatch.setattr(newton, "_MOST_PASSES_PER_HESSIAN", -np.inf)
        monkeypatch.setattr(columns, "_HESSIANS_PER_FIT", np.inf if request.param == "sweeps" else 0)


class Problem:
    """Random data, with an objective and optimality conditions that share nothing with the solver."""

    def __init__(self, kind, seed, rows=80, width=12):
        random = np.random.default_rng(seed)
        self.loss, self.outputs = LOSSES[kind]
        self.kind, self.intercept, self.is_sparse = kind, seed % 3 > 0, seed % 2 == 1
        X = (random.standard_normal((rows, width)) + random.standard_normal((rows, 1))) * (
            random.random((rows, width)) < 0.7
        )
        scores = X[:, :4] @ random.standard_normal((4, max(self.outputs, 2))) / 2
        noisy = scores + random.gumbel(size=scores.shape)
        self.y = noisy[:, 0] if kind == "squared" else noisy.argmax(axis=1).astype(float)
        X[:, 4], X[:, 5], X[:, 6] = 0.0, X[:, 0], 100 + random.standard_normal(rows)
        self.X = X * 10.0 ** random.integers(-1, 2, width)
        self.weights = random.uniform(0, 2, rows) * (random.random(rows) < 0.9)
        l1, l2 = random.uniform(0.5, 4, width), random.uniform(0, 2, width) * (seed % 4 == 0)
        l1[1:3], l2[2] = (0.0, 0.0) if seed % 5 == 0 else (1.0, 1.0), 1.0
        l2[1] = 0.0
        self.penalty = Penalty(l2, l1)

    def solve(self, **settings):
        matrix = Matrix.of(sparse.csr_array(self.X) if self.is_sparse else self.X)
        glm = GLM.of(matrix, self.y, self.weights, self.loss, self.outputs, self.intercept)
        return solve(glm, self.penalty, **settings)

    def value_and_slopes(self, fit):
        scores = self.X @ fit.weights + fit.intercept
        if self.kind == "squared":
            slopes = scores - self.y[:, None]
            losses = slopes[:, 0] ** 2 / 2
        else:
            scores = np.c_[np.zeros_like(scores), scores] if self.kind == "logistic" else scores
            truth = np.eye(scores.shape[1])[self.y.astype(int)]
            losses = logsumexp(scores, axis=1) - (scores * truth).sum(axis=1)
            slopes = (softmax(scores, axis=1) - truth)[:, -self.outputs :]
        l2, l1, _ = self.penalty
        value = self.weights @ losses + (l2 @ fit.weights**2 / 2 + l1 @ np.abs(fit.weights)).sum()
        return value, slopes * self.weights[:, None]

    def assert_optimal(self, fit):
        value, slopes = self.value_and_slopes(fit)
        l2, l1 = (strengths[:, None] for strengths in self.penalty[:2])
        gradient = self.X.T @ slopes + l2 * fit.weights
        unmet = np.where(fit.weights == 0, np.abs(gradient) - l1, np.abs(gradient + l1 * np.sign(fit.weights)))
        assert (unmet <= 1e-5 * np.linalg.norm(self.X, axis=0)[:, None]).all()
        assert np.abs(slopes.sum(axis=0)).max() < 1e-4 if self.intercept else not fit.intercept.any()
        assert fit.objective == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", LOSSES)
def test_it_reaches_the_optimum_and_the_gap_never_understates(kind, seed, method):
    problem = Problem(kind, seed)
    best = problem.solve(tol=1e-11)
    assert best.converged and (best.weights == 0).any()
    problem.assert_optimal(best)
    optimum = problem.value_and_slopes(best)[0]
    for steps in range(min(best.n_iter, 6)):
        early = problem.solve(tol=0, max_iter=steps)
        assert early.gap >= 1 - optimum / problem.value_and_slopes(early)[0] - 1e-14
    for size in (1e-2, 1e-4, 1e-6):
        noise = 1 + size * np.random.default_rng(0).standard_normal(best.weights.shape)
        near = problem.solve(max_iter=0, start=best._replace(weights=best.weights * noise))
        assert near.gap >= 1 - optimum / problem.value_and_slopes(near)[0] - 1e-14


@pytest.mark.parametrize("kind", LOSSES)
def test_more_columns_than_rows(kind, method):
    problem = Problem(kind, seed=2, rows=40, width=400)
    fit = problem.solve(tol=1e-10)
    assert fit.converged
    problem.assert_optimal(fit)


@pytest.mark.parametrize("kind", LOSSES)
def test_warm_starts_good_and_bad(kind, method):
    problem = Problem(kind, seed=1)
    best = problem.solve(tol=1e-9)
    assert problem.solve(start=best).n_iter == 0
    recovered = problem.solve(start=best._replace(weights=-300 * best.weights))
    assert recovered.converged and recovered.objective == pytest.approx(best.objective, rel=1e-6)


def test_orthogonal_columns_give_the_soft_threshold(method):
    X, y = np.eye(4), np.array([3.0, -2.0, 0.5, -1.0])
    assert LinearRegression(C=1.0, l1_ratio=1.0, fit_intercept=False).fit(X, y).coef_ == pytest.approx([2, -1, 0, 0])


def test_a_strong_penalty_leaves_only_the_intercept(method):
    problem = Problem("softmax", seed=1)
    model = LogisticRegression(C=1e-6, l1_ratio=1.0).fit(problem.X, problem.y)
    assert model.converged_ and not model.coef_.any()
    np.testing.assert_allclose(model.predict_proba(problem.X)[0], np.bincount(problem.y.astype(int)) / 80)


def test_the_elastic_net_matches_scikit_learn():
    problem = Problem("squared", seed=7)
    ours = LinearRegression(C=0.1, l1_ratio=0.7, tol=1e-13).fit(problem.X, problem.y)
    theirs = ElasticNet(alpha=1 / 8, l1_ratio=0.7, tol=1e-13, max_iter=100_000).fit(problem.X, problem.y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    assert ((ours.coef_ == 0) == (theirs.coef_ == 0)).all()


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_raw_scales_are_certified_to_the_last_digits(storage, method):
    random = np.random.default_rng(0)
    Z = random.standard_normal((2000, 4))
    X = np.c_[Z * [1e6, 1, 86400, 1e-3] + [0, 0, 1.7e9, 0], np.eye(3)[np.arange(2000) % 3]]
    y = Z.sum(axis=1) + X[:, 4] + random.logistic(size=2000) > 0
    assert LogisticRegression(l1_ratio=1.0, tol=1e-12).fit(storage(X), y).gap_ <= 1e-12


def test_an_unpenalised_term_that_separates_is_refused():
    X, y = np.c_[np.arange(6.0), np.arange(6.0) % 2], np.array([0.0, 0, 0, 1, 1, 1])
    with pytest.raises(SeparationError):
        solve(GLM.of(Matrix.of(X), y, np.ones(6), Logistic()), Penalty(np.zeros(2), np.array([0.0, 1])))


@pytest.mark.parametrize("C", [1e3, 1e6, 1e9])
def test_a_weak_penalty_on_wide_rows_gives_the_least_l1_norm_that_fits(C):
    random = np.random.default_rng(1)
    X, y = random.standard_normal((80, 170)), random.standard_normal(80)
    model = LinearRegression(C=C, l1_ratio=1, fit_intercept=False).fit(X, y)
    interpolating = linprog(np.ones(340), A_eq=np.c_[X, -X], b_eq=y).fun / C
    assert model.converged_ and np.count_nonzero(model.coef_) <= 80
    assert model.objective_ * (1 - model.gap_) <= interpolating * (1 + 1e-12) <= model.objective_ * (1 + 1 / C + 1e-9)


@pytest.mark.parametrize("kind", LOSSES)
@pytest.mark.parametrize("unit", [1e3, 1e9], ids=["milliseconds", "nanoseconds"])
def test_a_timestamp_raises_no_false_alarm(kind, unit, method):
    """Its weight is so small that the penalty does not see it, so the optimum is that with the column left free."""
    problem = Problem(kind, seed=7, rows=300)
    problem.y *= 1e5 if kind == "squared" else 1
    days = np.random.default_rng(0).standard_normal(300)
    problem.X[:, 4] = unit * (1.7e9 + 1e7 * days)
    fit = problem.solve()
    problem.X[:, 4], problem.penalty.l1[4] = days, 0.0
    optimum = problem.solve(tol=1e-11).objective
    assert 1 - optimum / fit.objective - 1e-11 <= fit.gap <= 1e-6


def test_the_active_set_method_meets_the_optimality_conditions():
    for seed in range(20):
        random = np.random.default_rng(seed)
        X = random.standard_normal((12, 20)) * 10.0 ** random.integers(-3, 4, 20)
        X[:, 1] = 2 * X[:, 0]
        start = random.standard_normal(20) * (random.random(20) < 0.8)
        gradient, l1 = X.T @ (X @ start - random.standard_normal(12)), random.random(20) * (np.arange(20) != 5)
        move = best_move(X.T @ X, gradient, l1, start, np.zeros(20), np.zeros(len(l1), bool))
        slope, weights = gradient + X.T @ (X @ move), start + move
        unmet = np.where(weights == 0, np.abs(slope) - l1, np.abs(slope + l1 * np.sign(weights)))
        assert (unmet <= 1e-9 * np.linalg.norm(X, axis=0)).all()
