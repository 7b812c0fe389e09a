"""Gradient descent, the perceptron and L1, against scikit-learn and LIBLINEAR."""

import warnings
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import pandas as pd
from liblinear import liblinearutil
from sklearn import linear_model
from sklearn.feature_extraction.text import TfidfVectorizer

import oddsmith
from benchmarks import datasets, synthetic, verb_peers
from benchmarks.harness import Race
from benchmarks.suites.verbs import Job

ALPHA = 1e-4
PEER_EPOCHS = 5

warnings.filterwarnings("ignore", module="sklearn")


def _log_loss(X, y, weights, intercept):
    return np.logaddexp(0, (1 - 2 * y) * (X @ np.ravel(weights) + intercept)).mean()


def _sgd_race(name, X, y):
    """The peer's objective varies with its seed, so the mark is the median of five."""

    def peer(seed=0):
        return linear_model.SGDClassifier("log_loss", max_iter=PEER_EPOCHS, tol=None, random_state=seed).fit(X, y)

    def ours(epochs):
        return oddsmith.SGDClassifier(max_iter=epochs, tol=None).fit(X, y)

    def objective(model):
        return _log_loss(X, y, model.coef_, model.intercept_) + ALPHA / 2 * np.sum(model.coef_**2)

    mark = np.median([objective(peer(seed)) for seed in range(5)])
    epochs, reached = next((n, value) for n in range(1, 50) if (value := objective(ours(n))) <= mark)
    note = f"{epochs} epoch{'s' * (epochs > 1)}, objective {reached:.5f} against {mark:.5f}"
    return Race(f"SGD, {name}", partial(ours, epochs), {"scikit-learn": peer}, target=2, note=lambda: note)


def _perceptron_race(name, X, y, target):
    settings = {"max_iter": PEER_EPOCHS, "tol": None}
    ours, peer = oddsmith.Perceptron(**settings), linear_model.Perceptron(**settings, n_jobs=-1)
    return _fit_race(f"Perceptron, {name}", ours, peer, X, y, target)


def _fit_race(work, ours, peer, X, y, target):
    def note():
        return f"{ours.n_iter_} epochs, training accuracy {ours.score(X, y):.3f} against {peer.score(X, y):.3f}"

    return Race(work, partial(ours.fit, X, y), {"scikit-learn": partial(peer.fit, X, y)}, target, note=note)


def adult():
    X, y = datasets.adult(scaled=True)
    yield _sgd_race("Adult", X, y)
    yield _perceptron_race("Adult", X, y, target=2)


def tall():
    X, y = datasets.gaussian()
    yield _sgd_race("1M × 50", X, y)
    yield _perceptron_race("1M × 50", X, y, target=2)


def digits():
    yield _perceptron_race("MNIST, 10 classes", *datasets.images("mnist"), target=2)


def text():
    X, y = datasets.imdb_tfidf()
    yield _sgd_race("IMDb tf-idf", X, y)
    yield _perceptron_race("IMDb tf-idf", X, y, target=1)


def many_classes():
    """The peer sets each class against the rest, which is another objective. So both take the same epochs."""
    texts, labels = datasets.texts("20news")
    X, settings = TfidfVectorizer().fit_transform(texts).sorted_indices(), {"max_iter": PEER_EPOCHS, "tol": None}
    ours, peer = oddsmith.SGDClassifier(**settings), linear_model.SGDClassifier("log_loss", n_jobs=-1, **settings)
    yield _fit_race("SGD, 20 Newsgroups tf-idf, 20 classes", ours, peer, X, labels, target=2)
    yield _perceptron_race("20 Newsgroups tf-idf, 20 classes", X, labels, target=2)


def small():
    X, y = datasets.gaussian(100, 10)
    ours, peer = oddsmith.SGDClassifier(), linear_model.SGDClassifier("log_loss", random_state=0)
    yield _fit_race("SGD, 100 rows, at each one's defaults", ours, peer, X, y, target=1)
    yield replace(_sgd_race("100 rows", X, y), target=1)
    yield _perceptron_race("100 rows", X, y, target=1)
    chunks = cycle(zip(np.split(X, 4), np.split(y, 4), strict=True))
    peers = {"scikit-learn": lambda: peer.partial_fit(*next(chunks))}
    yield Race("SGD, `partial_fit` on 25 rows", lambda: ours.partial_fit(*next(chunks)), peers, target=1, calls=200)


def _l1_race(X, y, C, intercept):
    """LIBLINEAR gets the loosest tolerance that comes within 1e-6, and its copy of the data is made untimed."""
    ours = oddsmith.LogisticRegression(C=C, l1_ratio=1.0, fit_intercept=intercept)
    copied = liblinearutil.problem(y.astype(float), X)

    def liblinear(tolerance):
        return liblinearutil.train(copied, f"-s 6 -c {C} -e {tolerance} -q" + " -B 1 -R" * intercept)

    def objective(weights, bias):
        return len(y) * _log_loss(X, y, weights, bias) + np.abs(weights).sum() / C

    def excess(tolerance):
        model = liblinear(tolerance)
        sign = 1 if model.get_labels()[0] == 1 else -1
        return objective(*(sign * np.array(part) for part in model.get_decfun())) / best - 1

    best = objective(ours.fit(X, y).coef_, ours.intercept_)
    tolerance = next(tolerance for tolerance in (1e-4, 3e-5, 1e-5, 3e-6, 1e-6) if excess(tolerance) <= 1e-6)
    return Race(
        f"L1 logistic, IMDb tf-idf, C={C}" + ", no intercept" * (not intercept),
        partial(ours.fit, X, y),
        {"LIBLINEAR": partial(liblinear, tolerance)},
        target=3,
        note=lambda: f"gap {ours.gap_:.0e}, {np.count_nonzero(ours.coef_):,} weights; LIBLINEAR at -e {tolerance:g}",
    )


def text_l1():
    for intercept in (False, True):
        yield _l1_race(*datasets.imdb_tfidf(), 10, intercept)


def whole_commands():
    """Oddsmith also tunes its penalty or its length, and calibrates. The peer makes one fit at its defaults."""
    job = Job(synthetic.table(105_000))
    for options, learner in (
        ("--solver sgd", {"learner": "linear_model.SGDClassifier", "loss": "log_loss"}),
        ("--solver adam", {"learner": "linear_model.SGDClassifier", "loss": "log_loss"}),
        ("--model perceptron", {"learner": "linear_model.Perceptron"}),
        (
            "--model mlp",
            {"learner": "neural_network.MLPClassifier", "hidden_layer_sizes": (256, 128), "early_stopping": True},
        ),
    ):
        race = job.train(f"100,000 rows, `{options}`", *options.split(), **learner)
        yield replace(race, note=partial(_accuracies, job), warm_up=True)


def _accuracies(job):
    rows = pd.read_csv(job.tested)
    ours, theirs = oddsmith.load(job.ours).test(rows).accuracy, verb_peers.load(job.theirs).score(rows, rows.label)
    return f"accuracy {ours:.3f} against {theirs:.3f}"


CASES = [adult, tall, digits, text, many_classes, small, text_l1, whole_commands]
