"""LogisticRegression.fit, to within 1e-6 of the optimum, beside each peer at the loosest tolerance that gets there."""

import ctypes
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn import linear_model
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import log_loss

import oddsmith
from benchmarks import datasets
from benchmarks.harness import LONG_RUN, Race, measure

GAP = 1e-6
Fitter = Callable[[float], tuple[np.ndarray, np.ndarray]]  # a tolerance to coefficients and intercepts


def objective(X, y, C, coef, intercept) -> float:
    scores = X @ np.atleast_2d(coef).T + intercept
    scores = np.c_[np.zeros(len(y)), scores] if scores.shape[1] == 1 else scores
    return -log_softmax(scores, axis=1)[np.arange(len(y)), y].sum() + np.square(coef).sum() / 2 / C


def scikit_learn(solver: str, module=linear_model, **settings) -> Callable[..., Fitter]:
    def prepare(X, y, C) -> Fitter:
        def fit(tol):
            model = module.LogisticRegression(C=C, solver=solver, tol=tol, max_iter=1000, **settings).fit(X, y)
            return model.coef_, model.intercept_

        return fit

    return prepare


def intelex(X, y, C) -> Fitter:
    from sklearnex import linear_model

    logging.getLogger("sklearnex").setLevel(logging.ERROR)
    return scikit_learn("newton-cg", linear_model)(X, y, C)


def glum(X, y, C) -> Fitter:
    from glum import GeneralizedLinearRegressor

    def fit(tol):
        model = GeneralizedLinearRegressor(family="binomial", alpha=1 / C / len(y), l1_ratio=0, gradient_tol=tol)
        return model.fit(X, y).coef_, model.intercept_

    return fit


def liblinear(X, y, C, converting: bool = False) -> Fitter:
    """Its Newton solver with an unpenalised intercept. Only if `converting` is the copy to its own format timed."""
    from liblinear import liblinearutil

    def convert():
        return liblinearutil.problem(y.astype(float), sparse.csr_matrix(X))

    ready = convert()

    def fit(tol):
        model = liblinearutil.train(convert() if converting else ready, f"-s 0 -B 1 -R -q -c {C} -e {tol}")
        weights = np.ctypeslib.as_array(ctypes.cast(model.w, ctypes.POINTER(ctypes.c_double)), (X.shape[1] + 1,))
        weights = weights * (1 if model.get_labels()[0] == 1 else -1)
        return weights[:-1], weights[-1]

    return fit


NEWTON_CHOLESKY = {"newton-cholesky": scikit_learn("newton-cholesky")}
NEWTON_CG = {"newton-cg": scikit_learn("newton-cg"), "intelex": intelex}
DENSE = NEWTON_CHOLESKY | {"glum": glum, "intelex": intelex}


def peers_at_optimum(
    work: str, fitters: Iterable[tuple[str, Fitter]], gap_of: Callable[..., float], loosest: float = 1e-3
) -> tuple[dict, float, str]:
    """The peers that reach the optimum, the quickest one's seconds, and a note of the others.

    A peer drops out once a run that misses the optimum is slower than another peer's that reaches it.
    """
    reached, missed, quickest = {}, [], np.inf
    for name, fit in fitters:
        found = []
        for tol in loosest * 10.0 ** (-np.arange(16) / 2):

            def attempt(fit=fit, tol=tol, found=found) -> None:
                with warnings.catch_warnings(action="ignore"):
                    found[:] = fit(tol)

            cost = measure(attempt)
            if quickest < cost.seconds < LONG_RUN / 4:  # a first run may be slow for reasons that do not last
                cost = min(cost, measure(attempt))
            gap = gap_of(*found)
            print(f"{work}: {name} at tol {tol:.0e}: {cost}, gap {gap:.1e}", file=sys.stderr)
            if gap <= GAP or cost.seconds > 1.2 * quickest:
                break
        if gap <= GAP:
            reached[f"{name} (tol {tol:.0e})"] = cost if cost.seconds > LONG_RUN else attempt
            quickest = min(quickest, cost.seconds)
        else:
            missed.append(name)
    return reached, quickest, f"slower, and short of the optimum: {', '.join(missed)}" * bool(missed)


def race(work: str, X, y, C: float, peers: dict, target: float, loosest: float = 1e-3) -> Race:
    best = oddsmith.LogisticRegression(C=C, tol=1e-10).fit(X, y)
    optimum = objective(X, y, C, best.coef_, best.intercept_)
    fitters = ((name, prepare(X, y, C)) for name, prepare in peers.items())
    reached, quickest, note = peers_at_optimum(
        work, fitters, lambda *found: objective(X, y, C, *found) / optimum - 1, loosest
    )
    return Race(
        work,
        lambda: oddsmith.LogisticRegression(C=C).fit(X, y),
        reached,
        target,
        calls=50 if quickest < 0.005 else 1,
        note=lambda: note,
    )


def adult() -> Iterator[Race]:
    for scaled in (True, False):
        work = f"Adult, one-hot, 32,561 × 108, {'scaled' if scaled else 'raw'}"
        yield race(work, *datasets.adult(scaled=scaled), 1.0, DENSE | {"LIBLINEAR": liblinear}, 3, loosest=0.1)


def gaussian() -> Iterator[Race]:
    yield race("Correlated Gaussian, 1M × 50", *datasets.gaussian(), 1.0, DENSE, 4)


def mnist() -> Iterator[Race]:
    X, y = datasets.images("mnist")
    yield race("MNIST, even against odd", X, y % 2, 1.0, DENSE | {"LIBLINEAR": liblinear}, 6, loosest=1e-4)


def fashion() -> Iterator[Race]:
    yield race("Fashion-MNIST, softmax", *datasets.images("fashion-mnist"), 1.0, NEWTON_CG, 10, loosest=1e-5)


def imdb() -> Iterator[Race]:
    peers = {"LIBLINEAR": liblinear} | NEWTON_CG
    yield race("IMDb tf-idf, 1-2-grams, C=10", *datasets.imdb_tfidf(), 10.0, peers, 2, loosest=1e-2)
    yield race("IMDb word counts, C=0.1", *datasets.imdb_counts(), 0.1, peers, 2)


def short_texts() -> Iterator[Race]:
    for name, texts, y in datasets.short_texts():
        X = CountVectorizer(ngram_range=(1, 2), dtype=np.float64).fit_transform(texts).sorted_indices()
        work = f"{name}, raw 1-2-gram counts, {X.shape[0]:,} × {X.shape[1]:,}"
        yield race(work, X, y, 1.0, {"LIBLINEAR": liblinear}, 3, loosest=1e-2)


def one_row() -> Iterator[Race]:
    X, y = datasets.adult(scaled=True)
    ours, peer, row = oddsmith.LogisticRegression().fit(X, y), linear_model.LogisticRegression().fit(X, y), X[:1]
    peers = {"scikit-learn": lambda: peer.predict_proba(row)}
    yield Race("`predict_proba` on one row", lambda: ours.predict_proba(row), peers, 10, calls=2000)


def tuning(work: str, training, test, solver: str, target: float) -> Race:
    ours = oddsmith.LogisticRegression(C="auto")
    peer = linear_model.LogisticRegressionCV(
        solver=solver, scoring="neg_log_loss", l1_ratios=(0.0,), use_legacy_attributes=False
    )

    def note() -> str:
        losses = (log_loss(test[1], model.predict_proba(test[0])) for model in (ours, peer))
        return "test log loss {:.4f} against {:.4f}".format(*losses)

    peers = {f"LogisticRegressionCV ({solver})": lambda: peer.fit(*training)}
    return Race(f'{work}, `C="auto"`', lambda: ours.fit(*training), peers, target, note=note)


def auto() -> Iterator[Race]:
    parts = (datasets.adult(scaled=True, part=part) for part in ("data", "test"))
    yield tuning("Adult", *parts, "newton-cholesky", 10)
    (reviews, labels), (unseen, truth) = datasets.texts(), datasets.texts(part="test")
    words = TfidfVectorizer(ngram_range=(1, 2), min_df=2)
    training = words.fit_transform(reviews).sorted_indices(), labels
    yield tuning("IMDb tf-idf", training, (words.transform(unseen), truth), "newton-cg", 4)


CASES = [adult, gaussian, mnist, fashion, imdb, short_texts, one_row, auto]
