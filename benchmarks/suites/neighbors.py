"""Exact nearest neighbours, fit included, beside scikit-learn, its Intel extension and faiss."""

from functools import partial

import faiss
import numpy as np
import polars as pl
from sklearn import neighbors as sklearn_neighbors
from sklearn.model_selection import GridSearchCV
from sklearnex import neighbors as intel_neighbors

from benchmarks import datasets
from benchmarks.harness import Figure, Race
from oddsmith import KNeighborsClassifier, train

FAISS_METRICS = {"euclidean": faiss.METRIC_L2, "manhattan": faiss.METRIC_L1}


def _race(work, X, y, Q, *, k=5, metric="euclidean", target=2, calls=1):
    found = {}

    def search(name, kind):
        def run():
            found[name] = kind(k, metric=metric, n_jobs=-1 if calls == 1 else None).fit(X, y).kneighbors(Q)

        return run

    peers = {"scikit-learn": search("peer", sklearn_neighbors.KNeighborsClassifier)}
    if isinstance(X, np.ndarray):
        peers["scikit-learn-intelex"] = search("intel", intel_neighbors.KNeighborsClassifier)
        if X.shape[1] > 3:  # it has no tree
            rows, queries = X.astype(np.float32), Q.astype(np.float32)
            peers["faiss"] = lambda: faiss.knn(queries, rows, k, FAISS_METRICS[metric])

    def agreement():
        (distances, rows), (their_distances, their_rows) = found["ours"], found["peer"]
        same = (rows == their_rows) | np.isclose(distances, their_distances, rtol=1e-6, atol=1e-7)
        return f"{same.mean():.2%} of neighbours are scikit-learn's, or tie with them"

    return Race(work, search("ours", KNeighborsClassifier), peers, target, calls, agreement)


def _images(name):
    return *datasets.images(name, dtype=np.float32), datasets.images(name, "t10k", np.float32)[0]


def mnist():
    X, y, Q = _images("mnist")
    yield _race("3-NN, MNIST, 10,000 queries", X, y, Q, k=3, target=3)
    yield _race("3-NN, MNIST, Manhattan, 500 queries", X, y, Q[:500], k=3, metric="manhattan")


def fashion():
    X, y, Q = _images("fashion-mnist")
    yield _race("5-NN, Fashion-MNIST, 3,000 queries", X, y, Q[:3000])


def synthetic():
    random = np.random.default_rng(0)
    for rows, columns, queries in ((100_000, 128, 5000), (50_000, 16, 2000), (500_000, 3, 100_000)):
        X, Q = (random.standard_normal((count, columns), np.float32) for count in (rows, queries))
        yield _race(f"5-NN, Gaussian {rows:,} × {columns}, {queries:,} queries", X, X[:, 0] > 0, Q)


def shapes():
    random = np.random.default_rng(0)
    for rows, columns, queries, k in ((50_000, 16, 500, 1000), (100_000, 2, 10_000, 100), (200_000, 6, 10_000, 5)):
        X, Q = (random.standard_normal((count, columns), np.float32) for count in (rows, queries))
        yield _race(f"{k:,}-NN, Gaussian {rows:,} × {columns}, {queries:,} queries", X, X[:, 0] > 0, Q, k=k)
    X, Q = (random.standard_normal((count, 16), np.float32) for count in (5000, 50_000))
    y = random.integers(0, 1000, len(X))

    def predict(kind):
        return lambda: kind(n_jobs=-1).fit(X, y).predict(Q)

    kinds = {"scikit-learn": sklearn_neighbors, "scikit-learn-intelex": intel_neighbors}
    peers = {name: predict(module.KNeighborsClassifier) for name, module in kinds.items()}
    yield Race("Predict 1,000 classes, 5,000 × 16, 50,000 queries", predict(KNeighborsClassifier), peers, 2)


def tuned():
    """The peer tries three values of k. Oddsmith tries about 20 votes, and calibrates the best."""
    random = np.random.default_rng(0)
    grid = GridSearchCV(
        sklearn_neighbors.KNeighborsClassifier(), {"n_neighbors": [4, 16, 64]}, cv=3, scoring="neg_log_loss"
    )
    for n_classes in (2, 100):
        X = random.standard_normal((10_000, 20))
        y = (X @ random.normal(0, 0.5, (20, n_classes)) + random.gumbel(size=(len(X), n_classes))).argmax(axis=1)
        ours = partial(train, pl.DataFrame(X).with_columns(label=y), "label", model="knn", task="classify")
        yield Race(
            f"`train --model knn`, 10,000 × 20, {n_classes} classes", ours, {"scikit-learn": partial(grid.fit, X, y)}
        )


def text():
    X, y = datasets.imdb_tfidf()
    yield _race("5-NN, IMDb tf-idf, cosine, 2,000 queries", X[:23_000], y[:23_000], X[23_000:], metric="cosine")


def small():
    X, y = datasets.gaussian(5000, 20)
    yield _race("5-NN, 150 × 4, 50 queries", X[:150, :4].copy(), y[:150], X[150:200, :4].copy(), calls=100)
    ours, peer = KNeighborsClassifier().fit(X, y), sklearn_neighbors.KNeighborsClassifier().fit(X, y)
    rows, query = X.astype(np.float32), X[:1] + 0.1
    peers = {"scikit-learn": lambda: peer.kneighbors(query), "faiss": lambda: faiss.knn(query, rows, 5)}
    yield Race("One query, 5,000 × 20", lambda: ours.kneighbors(query), peers, 2, calls=200)


def accuracy():
    digits = [datasets.public(f"mnist/{name}-ubyte.gz") for name in ("train-images-idx3", "train-labels-idx1")]
    letters = pl.read_csv(datasets.public("letter/letter-recognition.data"), has_header=False)
    for name, training, label, testing, target in (
        ("MNIST", digits[0], str(digits[1]), datasets.public("mnist/t10k-images-idx3-ubyte.gz"), 0.97),
        ("letter", letters[:16_000], letters.columns[0], letters[16_000:], 0.95),
    ):
        result = train(training, label, model="knn").test(testing)
        figures = f"accuracy {result.accuracy:.2%} (target {target:.1%}), log loss {result.log_loss:.3f}"
        yield Figure(f"`train --model knn`, {name}", figures)


CASES = [mnist, fashion, synthetic, shapes, tuned, text, small, accuracy]
