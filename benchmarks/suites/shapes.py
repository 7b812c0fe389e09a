"""LogisticRegression.fit on synthetic inputs of many shapes, each to within 1e-6 of the optimum."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

import oddsmith
from benchmarks import datasets
from benchmarks.harness import Figure, Race, measure
from benchmarks.suites.logistic import NEWTON_CG, NEWTON_CHOLESKY, liblinear, race, scikit_learn
from oddsmith.core.losses import Logistic
from oddsmith.core.matrix import Matrix
from oddsmith.core.threads import even_ranges, parallel_map
from oddsmith.optimize.task import Task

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
    yield race("100 × 5", *datasets.gaussian(100, 5), 1.0, BINARY | SPARSE, 1, loosest=0.1)
    yield race("100 × 5, 3 classes", *datasets.gaussian(100, 5, 3), 1.0, BINARY, 1, loosest=0.1)
    yield race("2,000 × 30", *datasets.gaussian(2000, 30), 1.0, BINARY | SPARSE, 1, loosest=0.1)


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


def hardware() -> Iterator[Figure]:
    X, y = datasets.gaussian()
    objective = Task(Matrix.of(X), y.astype(float), np.ones(len(y)), Logistic()).objective(np.ones(50))
    flat = X.ravel()

    def best(work) -> float:
        return min(measure(work, calls=3).seconds for _ in range(3))

    def read(span: tuple[int, int]) -> float:
        return np.dot(flat[slice(*span)], flat[slice(*span)])

    reading = best(lambda: parallel_map(read, even_ranges(X.size, 16)))
    passing = best(lambda: objective.at(np.zeros((51, 1))))
    rates = f"{X.nbytes / passing / 1e9:.0f} GB/s; only reading X runs at {X.nbytes / reading / 1e9:.0f} GB/s"
    yield Figure("One pass for loss and gradient, 1M × 50", rates)
    threaded = best(lambda: oddsmith.LogisticRegression().fit(X, y))
    oddsmith.set_threads(1)
    alone = best(lambda: oddsmith.LogisticRegression().fit(X, y))
    oddsmith.set_threads(None)
    yield Figure("All threads against one, 1M × 50", f"{alone / threaded:.1f}× faster")


CASES = [small, storage, classes, wide, extremes, hardware]
