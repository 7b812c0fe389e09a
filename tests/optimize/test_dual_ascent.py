from itertools import islice

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn.preprocessing import normalize

from oddsmith.core.families import Squared, family_for
from oddsmith.core.matrix.dense import Dense
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.penalty import Penalty
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth import dual_ascent
from oddsmith.optimize.smooth.dual_ascent import DualAscent, RescaledTerms
from oddsmith.optimize.solve import solve

ROWS, COLUMNS = 300, 900


@pytest.fixture(autouse=True)
def small_problems_suit(monkeypatch):
    monkeypatch.setattr(dual_ascent, "_LEAST_ENTRIES", 0)


def problem(n_classes):
    """Unit rows, some of them repeated under another label, and one empty. One class stands for regression."""
    random = np.random.default_rng(n_classes)
    X = random.random((ROWS, COLUMNS)) * (random.random((ROWS, COLUMNS)) < 0.02)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    X[:10], X[-1] = X[10:20], 0
    targets = 50 + random.standard_normal(ROWS) if n_classes == 1 else random.permutation(ROWS) % n_classes
    weights = random.choice([0.0, 0.5, 1.0, 3.0], ROWS)
    return sparse.csr_array(X.astype(np.float32)), targets.astype(float), weights


def objective(point, X, targets, weights, l2, n_classes, intercept):
    """The value and gradient, written without the package."""
    point = point.reshape(X.shape[1] + 1, -1)
    scores = X @ point[:-1] + intercept * point[-1]
    if n_classes == 1:
        slopes = scores - targets[:, None]
        losses = slopes[:, 0] ** 2 / 2
    else:
        scores = np.c_[np.zeros(ROWS), scores] if n_classes == 2 else scores
        truth = np.eye(n_classes)[targets.astype(int)]
        losses, slopes = -(truth * log_softmax(scores, 1)).sum(1), (softmax(scores, 1) - truth)[:, -point.shape[1] :]
    slopes, pull = weights[:, None] * slopes, l2[:, None] * point[:-1]
    gradient = np.vstack([X.T @ slopes + pull, intercept * slopes.sum(0)])
    return weights @ losses + np.vdot(pull, point[:-1]) / 2, gradient.ravel()


def optimum(n_outputs, X, *rest):
    start, options = np.zeros((X.shape[1] + 1) * n_outputs), {"ftol": 1e-16, "gtol": 1e-11, "maxiter": 5000}
    return minimize(objective, start, (X, *rest), "L-BFGS-B", jac=True, options=options).fun


def ascend(matrix, targets, weights, l2, n_classes, intercept=True):
    loss, n_outputs = Squared() if n_classes == 1 else family_for(n_classes), n_classes if n_classes > 2 else 1
    glm = GLM.of(matrix, targets, weights, loss, n_outputs, intercept)
    return DualAscent.if_suited(Objective(glm, l2), glm.rows)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [1, 2, 3, 10])
@pytest.mark.parametrize("form", ["one block", "beside a table", "under a basis"])
def test_every_gap_bounds_the_true_one_and_falls_to_the_tolerance(n_classes, intercept, form, monkeypatch):
    monkeypatch.setattr(dual_ascent, "_STALL_RATIO", np.inf)  # the repeated rows are slow to settle
    X, targets, weights = problem(n_classes)
    matrix, l2 = Matrix.of(X), np.full(COLUMNS, 1.0 if n_classes == 1 else 0.1)
    if form == "one block":
        X.data.flags.writeable = False
    else:  # three stored numbers make two terms
        numbers = np.random.default_rng(0).standard_normal((ROWS, 3))
        texts = sparse.diags_array(np.linspace(1, 1 if form == "beside a table" else 2, COLUMNS))
        basis = sparse.csr_array(sparse.block_diag([np.tril(np.ones((3, 2))), texts]))
        matrix, X = Matrix([Dense(numbers), Sparse(X)], basis), sparse.hstack([numbers, X], format="csr") @ basis
        l2 = np.r_[30.0, 50.0, l2]
    given = X.astype(np.float64), targets, weights, l2, n_classes, intercept
    best = optimum(n_classes if n_classes > 2 else 1, *given)
    ascent = ascend(matrix, targets, weights, l2, n_classes, intercept)
    for state in islice(ascent.states(tol=np.inf, certified=True), 100):  # so that each sweep is certified
        value, _ = objective(np.vstack(ascent.model()), *given)
        assert state.value == pytest.approx(value, rel=1e-12)
        assert (value - best) / value <= state.gap + 1e-12
        if state.gap <= 1e-8:
            return
    pytest.fail(f"stalled at a gap of {state.gap}")


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", ["alone", "in float32 columns", "beside a text", "beside a text and a table"])
def test_a_dense_block_in_batches_is_certified(form, intercept, monkeypatch):
    monkeypatch.setattr(dual_ascent, "_BATCHED_OUTPUTS", 3)
    monkeypatch.setattr(dual_ascent, "_BATCHED_COLUMNS", 20)
    monkeypatch.setattr(dual_ascent, "_WEIGHTS_PER_ROW", 0)
    text, targets, weights = problem(10)
    random = np.random.default_rng(0)
    vectors = (random.standard_normal((ROWS, 20)) + np.eye(20)[targets.astype(int)] + 0.5) / 5
    vectors = np.asfortranarray(vectors, np.float32) if form == "in float32 columns" else vectors
    matrix, l2 = Matrix.of(vectors), np.full(20, 2.0)
    if "text" in form:
        matrix, l2 = Matrix([Sparse(text), Dense(vectors)]), np.r_[np.full(COLUMNS, 0.5), l2]
    if "table" in form:
        basis = sparse.csr_array(sparse.block_diag([np.tril(np.ones((3, 2))), sparse.eye_array(len(l2))]))
        matrix, l2 = Matrix([Dense(random.standard_normal((ROWS, 3))), *matrix.blocks], basis), np.r_[30.0, 50.0, l2]
    fit = solve(GLM.of(matrix, targets, weights, family_for(10), 10, intercept), Penalty(l2, 0 * l2), tol=1e-7)
    given = matrix.explicit().astype(np.float64), targets, weights, l2, 10, intercept
    assert (fit.method, fit.converged) == ("dual ascent", True)
    assert objective(np.vstack([fit.weights, fit.intercept]), *given)[0] == pytest.approx(fit.objective, rel=1e-12)
    assert fit.objective * (1 - fit.gap) <= optimum(10, *given) * (1 + 1e-12)


@pytest.mark.parametrize(("C", "tol"), [(1e-3, 1e-6), (10, 1e-14), (1e5, 1e-6)])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_solve_is_certified_whether_or_not_the_ascent_stalls(n_classes, C, tol):
    X, targets, weights = problem(n_classes)
    n_outputs, l2 = n_classes if n_classes > 2 else 1, np.full(COLUMNS, 1 / C)
    glm = GLM.of(Matrix.of(X), targets, weights, family_for(n_classes), n_outputs)
    fit = solve(glm, Penalty(l2, 0 * l2), tol=tol)
    given = X.astype(np.float64), targets, weights, l2, n_classes, True
    assert fit.converged
    assert objective(np.vstack([fit.weights, fit.intercept]), *given)[0] == pytest.approx(fit.objective, rel=1e-12)
    assert fit.objective * (1 - fit.gap) <= optimum(n_outputs, *given) * (1 + 1e-12)


def near_duplicates(seed, n_classes, n_repeated):
    """Texts of 30 words, 8 of which give the class away. Some recur under another label, with one word changed."""
    random, n = np.random.default_rng(seed), 2000
    targets = random.permutation(n) % n_classes
    words = (8 * n * random.random((n, 30)) ** 3).astype(int)
    words[:, :8] = n + 20 * targets[:, None] + random.integers(20, size=(n, 8))
    words[:n_repeated, :-1] = words[n_repeated : 2 * n_repeated, :-1]
    targets[:n_repeated] = (targets[n_repeated : 2 * n_repeated] + 1) % n_classes
    X = sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(30), words.ravel())), shape=(n, 8 * n))
    return sparse.csr_array(normalize(X), dtype=np.float32), targets.astype(float), np.ones(n)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("n_classes", "n_repeated"), [(3, 12), (20, 30)])
def test_a_few_hard_rows_do_not_pass_for_a_stall(n_classes, n_repeated, seed):
    X, targets, weights = near_duplicates(seed, n_classes, n_repeated)
    ascent = ascend(Matrix.of(X), targets, weights, np.full(X.shape[1], 1 / 400), n_classes)
    assert any(state.gap <= 1e-6 for state in islice(ascent.states(1e-6, certified=True), 60))


@pytest.mark.parametrize("n_repeated", [0, 4, 12])
def test_an_estimated_gap_stops_near_the_optimum(n_repeated):
    X, targets, weights = near_duplicates(0, 3, n_repeated)
    l2 = np.full(X.shape[1], 1 / 30)
    values = []
    for tol, certified in (1e-3, False), (1e-7, True):
        ascent = ascend(Matrix.of(X), targets, weights, l2, 3)
        assert any(state.gap <= tol for state in ascent.states(tol, certified))
        values.append(objective(np.vstack(ascent.model()), X, targets, weights, l2, 3, True)[0])
    assert values[0] == pytest.approx(values[1], rel=3e-3)


def raw_counts(n_classes):
    """Words by Zipf's law, in texts of very uneven lengths. One repeats a common word 200 times."""
    random = np.random.default_rng(n_classes)
    lengths = random.lognormal(3, 0.8, ROWS).astype(int)
    words = (COLUMNS ** random.random(lengths.sum())).astype(int) - 1
    X = sparse.coo_array((np.ones(len(words)), (np.arange(ROWS).repeat(lengths), words)), (ROWS, COLUMNS)).tolil()
    X[0, 3] = 200
    scores = X @ random.standard_normal((COLUMNS, max(n_classes, 2))) / 4 + random.gumbel(size=(ROWS, 1))
    return X.tocsr(), scores[:, 0] if n_classes == 1 else scores.argmax(axis=1).astype(float), np.ones(ROWS)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_raw_counts_are_certified_in_few_sweeps(n_classes, intercept):
    X, targets, weights = raw_counts(n_classes)
    l2 = np.full(COLUMNS, 10.0 if n_classes == 1 else 1.0)
    given = X, targets, weights, l2, n_classes, intercept
    best, ascent = optimum(n_classes if n_classes > 2 else 1, *given), ascend(Matrix.of(X), *given[1:])
    for state in islice(ascent.states(tol=np.inf, certified=True), 25):
        value, _ = objective(np.vstack(ascent.model()), *given)
        assert state.value == pytest.approx(value, rel=1e-12)
        assert (value - best) / value <= state.gap + 1e-12
    assert state.gap <= 1e-6


def test_a_text_beside_a_table_is_not_copied():
    X, targets, weights = problem(2)
    glm = GLM.of(Matrix([Dense(np.ones((ROWS, 1))), Sparse(X)]), targets, weights, family_for(2))
    text, _ = RescaledTerms(glm.rows, Objective(glm, np.r_[9.0, np.ones(COLUMNS)])).parts
    assert np.shares_memory(text.rows.values, X.data)
    assert np.shares_memory(text.rows.columns, X.indices)


def test_declines_what_it_would_be_slow_or_wrong_on():
    X, targets, weights = problem(3)
    l2, one_long_row = np.ones(COLUMNS), sparse.diags_array(np.where(np.arange(ROWS) == weights.argmax(), 100.0, 1.0))
    assert ascend(Matrix.of(X), targets, weights, l2, 3)
    assert not ascend(Matrix.of(X[:, :200]), targets, weights, l2[:200], 3)
    assert not ascend(Matrix.of(X), targets, weights, np.r_[0.0, l2[1:]], 3)
    assert not ascend(Matrix.of(X), targets, weights * (targets != 1), l2, 3)
    uneven_table = Dense(one_long_row @ np.ones((ROWS, 1)))
    assert not ascend(Matrix([uneven_table, Sparse(X)]), targets, weights, np.r_[1.0, l2], 3)
