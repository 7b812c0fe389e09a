"""Poisson, gamma and Tweedie fits, to within 1e-6 of the optimum, beside each peer at its loosest such tolerance."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from glum import GeneralizedLinearRegressor, TweedieDistribution
from scipy import sparse
from sklearn import linear_model
from sklearn.metrics import mean_tweedie_deviance
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits

import oddsmith
from benchmarks.datasets import gaussian
from benchmarks.harness import Race
from benchmarks.suites.logistic import peers_at_optimum

NAMES = {1: "Poisson", 1.5: "Tweedie", 2: "Gamma"}


def labels(X, power: float) -> np.ndarray:
    """Synthetic, with scores whose standard deviation is 0.7."""
    random = np.random.default_rng(1)
    scores = X @ random.standard_normal(X.shape[1])
    means = np.exp(0.7 * (scores - scores.mean()) / scores.std())
    if power == 2:
        return random.gamma(2, means / 2)
    return random.poisson(means).astype(float) if power == 1 else random.gamma(random.poisson(means**0.5), means**0.5)


def race(work: str, X, power: float, alpha: float, solvers: tuple[str, ...], for_glum=None) -> Race:
    """`for_glum` is X in the form that suits glum best. Without it, glum does not run."""
    y = labels(X, power)

    def objective(coef, intercept) -> float:
        return mean_tweedie_deviance(y, np.exp(X @ coef + intercept), power=power) + alpha * coef @ coef

    def learnt(model, X) -> tuple[np.ndarray, float]:
        return model.fit(X, y).coef_, model.intercept_

    def scikit_learn(solver: str, tol: float):
        kind = {1: linear_model.PoissonRegressor, 2: linear_model.GammaRegressor}.get(power)
        kind = kind or partial(linear_model.TweedieRegressor, power=power)
        with threadpool_limits(1 if solver == "lbfgs" else None, "blas"):  # NumPy's and SciPy's threads would contend
            return learnt(kind(alpha=alpha, solver=solver, tol=tol, max_iter=1000), X)

    def glum(tol: float):
        family = {1: "poisson", 2: "gamma"}.get(power, TweedieDistribution(power))
        return learnt(GeneralizedLinearRegressor(family=family, alpha=alpha, l1_ratio=0, gradient_tol=tol), for_glum)

    ours = partial(oddsmith.TweedieRegressor, power=power, alpha=alpha)
    optimum, work = objective(*learnt(ours(tol=1e-10), X)), f"{NAMES[power]}, {work}"
    fitters = {} if for_glum is None else {"glum": glum}
    fitters |= {f"scikit-learn {solver}": partial(scikit_learn, solver) for solver in solvers}
    reached, _, note = peers_at_optimum(work, fitters.items(), lambda *found: objective(*found) / optimum - 1, 0.1)
    return Race(work, partial(learnt, ours(), X), reached, target=4, note=lambda: note)


def _dense(n_rows: int, power: float, alpha: float = 1e-4) -> Race:
    X = gaussian(n_rows, 50)[0]
    return race(f"dense {n_rows:,} × 50, alpha={alpha:g}", X, power, alpha, ("newton-cholesky", "lbfgs"), X)


def _one_hot(n_rows: int, power: float) -> Race:
    """glum is given the categories themselves, which it keeps as codes."""
    levels = (30 * np.random.default_rng(0).random((n_rows, 10)) ** 2).astype(int)
    frame = pd.DataFrame(levels).add_prefix("c").astype("category")
    X = OneHotEncoder().fit_transform(levels)
    return race(f"one-hot {n_rows:,} × 300", X, power, 1e-4, ("newton-cholesky", "lbfgs"), frame)


def _sparse(n_rows: int, power: float) -> Race:
    """20 entries a row, in columns whose use follows Zipf's law. They are too many for glum's dense Hessian."""
    random, width = np.random.default_rng(0), 20_000
    columns = (width ** random.random(20 * n_rows)).astype(np.int32) - 1
    starts = 20 * np.arange(n_rows + 1, dtype=np.int32)
    X = sparse.csr_array((random.random(len(columns)), columns, starts), shape=(n_rows, width))
    X.sum_duplicates()
    return race(f"sparse {n_rows:,} × {width:,}", X, power, 1e-4, ("lbfgs",))


def small() -> Iterator[Race]:
    yield _dense(20_000, 1)
    yield _one_hot(20_000, 2)
    yield _sparse(20_000, 1.5)


def large_dense() -> Iterator[Race]:
    yield _dense(1_000_000, 1)


def large_unpenalised() -> Iterator[Race]:
    """Ours also finds the standard errors."""
    yield _dense(1_000_000, 2, alpha=0)


def large_one_hot() -> Iterator[Race]:
    yield _one_hot(1_000_000, 1.5)


def large_sparse() -> Iterator[Race]:
    yield _sparse(1_000_000, 1)


CASES = [small, large_dense, large_unpenalised, large_one_hot, large_sparse]
