"""Least squares, ridge, standard errors, and accuracy on NIST's certified problems."""

import warnings
from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import polars as pl
import statsmodels.api as sm
from scipy import sparse
from sklearn import datasets, linear_model
from sklearn.preprocessing import OneHotEncoder

from benchmarks.datasets import adult, gaussian, imdb_tfidf, public
from benchmarks.harness import Figure, Race
from benchmarks.nist import NAMES, correct_digits, read_certified
from oddsmith import LinearRegression, LogisticRegression, train
from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.analysis.uncertainty.inference import Profiles, tabulate
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.firth import Firth
from oddsmith.support.threads import serial_blas


@cache
def measurements(rows: int = 1_000_000, columns: int = 50) -> tuple[np.ndarray, np.ndarray]:
    X, random = gaussian(rows, columns)[0], np.random.default_rng(1)
    return X, X @ random.standard_normal(columns) + 5 * random.standard_normal(rows)


def _fit(model, X, y):
    with warnings.catch_warnings(action="ignore"):  # that one-hot columns are collinear
        return model.fit(X, y)


def _race(work: str, X, y, C: float | str, peers: dict, **settings) -> Race:
    ours = LinearRegression(C=C)
    racers = {name: partial(_fit, model, X, y) for name, model in peers.items()}
    return Race(work, partial(_fit, ours, X, y), racers, note=lambda: f"gap {ours.gap_:.0e}", **settings)


def _accelerated(name: str, **settings) -> dict:
    try:
        from sklearnex import linear_model as accelerated
    except ImportError:
        return {}
    return {"sklearnex": getattr(accelerated, name)(**settings)}


def tall() -> Iterator[Race]:
    """The quickest way to least squares in scikit-learn is Ridge's Cholesky with no penalty."""
    X, y = measurements()
    cholesky = partial(linear_model.Ridge, solver="cholesky")
    peers = {
        "scikit-learn Cholesky": cholesky(alpha=0),
        "scikit-learn LinearRegression": linear_model.LinearRegression(),
    }
    yield _race("Least squares, 1M × 50", X, y, np.inf, peers, target=2)
    yield _race("Ridge, 1M × 50", X, y, 1.0, {"scikit-learn Cholesky": cholesky(alpha=1)}, target=2)
    if peers := _accelerated("LinearRegression"):
        yield _race("Least squares, 1M × 50, against Intel's extension", X, y, np.inf, peers)


def tuned() -> Iterator[Race]:
    peers = {"scikit-learn RidgeCV": linear_model.RidgeCV(np.geomspace(1e-3, 1e5, 17))}
    yield _race("Ridge by leave-one-out, 1M × 50 (48 strengths against 17)", *measurements(), "auto", peers)


def shapes() -> Iterator[Race]:
    plain = {"scikit-learn": linear_model.LinearRegression()}
    ridge = {"scikit-learn": linear_model.Ridge()}
    yield _race("Least squares, 442 × 10", *datasets.load_diabetes(return_X_y=True), np.inf, plain, calls=100)
    yield _race("Least squares, raw one-hot Adult (collinear)", *adult(scaled=False), np.inf, plain)
    yield _race("Ridge, 20,000 × 1,000", *measurements(20_000, 1000), 1.0, ridge)
    yield _race("Ridge, 3,000 × 2,000", *measurements(3000, 2000), 1.0, ridge)
    X, y = measurements(200_000, 50)
    yield _race("Ridge, 200,000 × 50, float32, Fortran order", np.asfortranarray(X, np.float32), y, 1.0, ridge)
    yield _race("Ridge, 500 × 3,000", *measurements(500, 3000), 1.0, ridge)
    yield _race("Ridge, IMDb tf-idf", *imdb_tfidf(), 1.0, {"scikit-learn": linear_model.Ridge(tol=1e-3)})


def _one_hot(n_rows: int, n_categories: int, n_levels: int, skew: float = 0.0) -> sparse.csr_array:
    """A level's share of the rows goes as its rank to the power of −`skew`."""
    shares = np.arange(1.0, n_levels + 1) ** -skew
    levels = np.random.default_rng(0).choice(n_levels, (n_rows, n_categories), p=shares / shares.sum())
    return OneHotEncoder().fit_transform(levels)


def unpenalised_sparse() -> Iterator[Race]:
    even = sparse.random_array((20_000, 5000), density=0.01, format="csr", rng=0)
    for name, X in {
        "20,000 × 5,000": even,
        "20,000 × 5,000, CSC": even.tocsc(),
        "20,000 × 5,000, one-hot with equally common levels (collinear)": _one_hot(20_000, 50, 100),
        "20,000 × 5,000, one-hot with levels by Zipf's law (collinear)": _one_hot(20_000, 50, 100, skew=1),
        "50,000 × 1,000, one-hot with equally common levels (collinear)": _one_hot(50_000, 10, 100),
    }.items():
        random = np.random.default_rng(1)
        y = X @ random.standard_normal(X.shape[1]) + 5 * random.standard_normal(X.shape[0])
        yield _race(f"Least squares, sparse {name}", X, y, np.inf, {"scikit-learn": linear_model.LinearRegression()})


@serial_blas()
def _firth_alone(X, y) -> Estimates:
    """The part of `train` that a peer's fit on arrays matches. No public call does only this."""
    objective = Firth(Matrix.of(X), y.astype(np.float64), np.ones(len(y)), n_outputs=1, intercept=True)
    profiles = Profiles(objective, objective.solve().state.point)
    names = [f"x{column}" for column in range(X.shape[1])]
    return tabulate(profiles.posterior(intercept=True), names, ["0", "1"], intercept=True, profiles=profiles)


def firth() -> Iterator[Race]:
    """`train` also reads a frame, validates the model on folds and summarises the columns."""
    from firthmodels import FirthLogisticRegression

    def theirs(X, y, profiled: bool) -> None:
        model = FirthLogisticRegression().fit(X, y)
        if profiled:
            model.lrt().conf_int(method="pl")

    for rows, columns, profiled in ((100, 5, True), (2000, 20, True), (50_000, 30, False)):
        X, y = gaussian(rows, columns)
        theirs(X[:100], y[:100], profiled)  # it compiles kernels too
        ours = partial(train, pl.DataFrame(X).with_columns(label=y > 0), "label", firth=True)
        size = f"{rows:,} × {columns}, {'profile' if profiled else 'Wald'} intervals"
        peers = {"firthmodels": partial(theirs, X, y, profiled)}
        yield Race(f"`train --firth`, {size}", ours, peers)
        yield Race(f"Firth's fit alone (internal), {size}", partial(_firth_alone, X, y > 0), peers)


def standard_errors() -> Iterator[Race]:
    X, y = gaussian()
    with_constant, found = sm.add_constant(X), {}

    def ours() -> None:
        found["ours"] = LogisticRegression(C=np.inf).fit(X, y).summary().std_errors

    def theirs() -> None:
        found["theirs"] = sm.Logit(y, with_constant).fit(disp=0).bse

    def agreement() -> str:
        return f"standard errors agree to {np.abs(found['ours'] / found['theirs'] - 1).max():.0e}"

    yield Race("Logistic fit with standard errors, 1M × 50", ours, {"statsmodels": theirs}, 10, note=agreement)


def nist() -> Iterator[Figure]:
    for name in NAMES:
        X, y, intercept, estimates, std_errors = read_certified(public(f"nist-strd/{name}.dat"))
        ours = LinearRegression(fit_intercept=intercept).fit(X, y).summary()
        A = np.c_[np.ones((len(y), int(intercept))), X]
        with warnings.catch_warnings(action="ignore"):  # that Filip seems singular
            peers = {
                "NumPy": np.linalg.lstsq(A, y)[0],
                "statsmodels": sm.OLS(y, A).fit().params,
                "statsmodels QR": sm.OLS(y, A).fit(method="qr").params,
            }
        theirs = ", ".join(f"{peer} {max(correct_digits(found, estimates), 0):.1f}" for peer, found in peers.items())
        digits = correct_digits(ours.weights, estimates), correct_digits(ours.std_errors, std_errors)
        yield Figure(f"NIST {name}, correct digits", f"{digits[0]:.1f} ({theirs}); standard errors {digits[1]:.1f}")


CASES = [tall, tuned, shapes, unpenalised_sparse, firth, standard_errors, nist]
