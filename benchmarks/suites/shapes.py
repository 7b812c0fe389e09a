"""LogisticRegression.fit on synthetic inputs of many shapes, each to within 1e-6 of the optimum."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

import oddsmith
from benchmarks import datasets
from benchmarks.harness import Figure, Race, measure
from benchmarks.suites.logistic import NEWTON_CG, NEWTON_CHOLESKY, liblinear, race, scikit_learn
from oddsmith.core.families import family_for
from oddsmith.core.matrix.dense import Dense
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.probabilities import outputs_for
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.support.threads import even_ranges, parallel_map

LBFGS = {"lbfgs": scikit_learn("lbfgs")}
BINARY = NEWTON_CHOLESKY | LBFGS | NEWTON_CG
SPARSE = {"LIBLINEAR": liblinear} | LBFGS | NEWTON_CG


def labelled(X, classes: int = 2, signal: float = 2.0, lead: float = 0.0):
    random = np.random.default_rng(1)
    scores = X @ random.standard_normal((X.shape[1], classes))
    scores *= signal / scores.std()
    scores[:, 0] += lead
    return X, np.unique((scores + random.gumbel(size=scores.shape)).argmax(axis=1), return_inverse=True)[1]


def categories(rows: int, levels: list[int]) -> sparse.csr_array:
    random = np.random.default_rng(2)
    codes = np.column_stack([(size * random.random(rows) ** 3).astype(np.int32) for size in levels])
    codes += np.cumsum([0, *levels[:-1]], dtype=np.int32)
    starts = np.arange(0, codes.size + 1, len(levels), dtype=np.int32)
    return sparse.csr_array((np.ones(codes.size), codes.ravel(), starts), shape=(rows, sum(levels)))


def small() -> Iterator[Race]:
    # scikit-learn's liblinear penalises the intercept, and reaches the same optimum only when that is scaled up.
    in_scikit_learn = BINARY | {"liblinear": scikit_learn("liblinear", intercept_scaling=100.0)}
    for rows, columns in ((100, 5), (2000, 30)):
        work, problem = f"{rows:,} × {columns}", (*datasets.gaussian(rows, columns), 1.0)
        yield race(f"{work}, beside scikit-learn", *problem, in_scikit_learn, 1, loosest=0.1)
        converting = {"LIBLINEAR": partial(liblinear, converting=True)}
        yield race(f"{work}, beside LIBLINEAR from the array", *problem, converting, 1, loosest=0.1)
        yield race(f"{work}, beside LIBLINEAR's bare call", *problem, {"LIBLINEAR": liblinear}, 1, loosest=0.1)
    yield race("100 × 5, 3 classes", *datasets.gaussian(100, 5, 3), 1.0, BINARY, 1, loosest=0.1)


def storage() -> Iterator[Race]:
    X, y = datasets.gaussian(200_000, 80)
    yield race("200,000 × 80, float32", X.astype(np.float32), y, 1.0, BINARY, 2, loosest=0.01)
    yield race("200,000 × 80, Fortran order", np.asfortranarray(X), y, 1.0, BINARY, 2, loosest=0.01)
    X, y = labelled(categories(200_000, [30] * 20).tocsc())
    yield race("200,000 rows of 20 categories, CSC", X, y, 1.0, SPARSE | NEWTON_CHOLESKY, 2, loosest=0.01)


def classes() -> Iterator[Race]:
    yield race("30,000 × 40, 100 classes", *datasets.gaussian(30_000, 40, 100), 1.0, LBFGS | NEWTON_CG, 2, loosest=1e-4)
    X = np.random.default_rng(0).standard_normal((10_000, 20))
    yield race("10,000 × 20, 1,000 classes", *labelled(X, 1000), 1.0, LBFGS | NEWTON_CG, 2, loosest=1e-4)
    X, y = labelled(categories(100_000, [200] * 15), 5)
    yield race("100,000 rows of 15 categories, 5 classes", X, y, 1.0, LBFGS | NEWTON_CG, 2, loosest=1e-4)


def wide() -> Iterator[Race]:
    X = np.random.default_rng(0).standard_normal((300, 20_000))
    yield race("300 × 20,000", *labelled(X), 1.0, NEWTON_CG | SPARSE, 2, loosest=1e-4)
    X, y = labelled(categories(500_000, [100_000, 50, 50, 10, 10]))
    yield race("500,000 rows, a category of 100,000 levels", X, y, 1.0, SPARSE, 2)


def extremes() -> Iterator[Race]:
    X, y = datasets.gaussian(200_000, 80)
    yield race("200,000 × 80, 1 positive in 1,000", *labelled(X, signal=1.0, lead=8.0), 1.0, BINARY, 2)
    yield race("200,000 × 80, C=1e6", X, y, 1e6, BINARY, 2, loosest=0.01)
    yield race("200,000 × 80, C=1e-6", X, y, 1e-6, BINARY, 2, loosest=0.01)
    X, y = labelled(categories(100_000, [20_000, 30]))
    yield race("100,000 rows, a category of 20,000 levels, C=100", X, y, 100.0, SPARSE, 2)


def _seconds(work: Callable[[], object]) -> float:
    work()
    return min(measure(work, calls=3).seconds for _ in range(3))


def _one_pass(matrix: Matrix, n_classes: int = 2) -> float:
    """The seconds that the loss and its gradient take."""
    y, n_outputs = np.arange(matrix.n_rows, dtype=float) % n_classes, outputs_for(n_classes)
    objective = Objective(GLM.of(matrix, y, np.ones(len(y)), family_for(n_classes), n_outputs), np.ones(matrix.n_terms))
    return _seconds(lambda: objective.at(np.zeros((matrix.n_terms + 1, n_outputs))))


def memory() -> Iterator[Figure]:
    X, y = datasets.gaussian()
    pieces = np.array_split(X.ravel(), 16)
    bare = X.nbytes / _seconds(lambda: parallel_map(lambda piece: piece.dot(piece), pieces))
    yield Figure("Only reading 400 MB", f"{bare / 1e9:.0f} GB/s")
    narrow, levels = X[:, :36].astype(np.float32), categories(len(X), [1000] * 20)
    few = categories(len(narrow), [30] * 4)
    for work, blocks, n_bytes in (
        ("1M × 50", [Dense(X)], X.nbytes),
        ("1M × 50, Fortran order", [Dense(np.asfortranarray(X))], X.nbytes),
        ("1M × 36 in float32, and 4 categories", [Dense(narrow), Sparse(few)], narrow.nbytes + 12 * few.nnz),
        ("1M rows of 20 categories", [Sparse(levels)], 12 * levels.nnz),
    ):
        rate = n_bytes / _one_pass(Matrix(blocks))
        yield Figure(f"One pass for loss and gradient, {work}", f"{rate / 1e9:.0f} GB/s, {rate / bare:.0%} of that")
    threaded = _seconds(lambda: oddsmith.LogisticRegression().fit(X, y))
    oddsmith.set_threads(1)
    alone = _seconds(lambda: oddsmith.LogisticRegression().fit(X, y))
    oddsmith.set_threads(None)
    yield Figure("A fit of 1M × 50, all threads against one", f"{alone / threaded:.1f}× faster")


def arithmetic() -> Iterator[Figure]:
    random = np.random.default_rng(0)
    square = random.random((1500, 1500))
    peak = 2 * len(square) ** 3 / _seconds(lambda: parallel_map(lambda rows: rows @ square, np.split(square, 4)))
    yield Figure("BLAS's product of 1,500 × 1,500, in float64", f"{peak / 1e9:.0f} GFLOP/s")

    def against_peak(work: str, rate: float) -> Figure:
        return Figure(work, f"{rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of that")

    for rows, columns, n_classes in ((30_000, 784, 10), (30_000, 200, 100)):
        seconds = _one_pass(Matrix.of(random.random((rows, columns))), n_classes)
        yield against_peak(
            f"One pass, {rows:,} × {columns}, {n_classes} classes", 4 * rows * columns * n_classes / seconds
        )
    for rows, columns in ((500_000, 50), (30_000, 784)):
        matrix = Matrix.of(random.random((rows, columns)))
        chosen = [np.arange(*span) for span in even_ranges(rows, 4)]
        seconds = _seconds(partial(parallel_map, lambda own, of=matrix: of.gram(own, np.ones(len(own))), chosen))
        yield against_peak(
            f"The Gram matrix of {rows:,} × {columns}, counting one triangle", rows * columns**2 / seconds
        )


CASES = [small, storage, classes, wide, extremes, memory, arithmetic]
