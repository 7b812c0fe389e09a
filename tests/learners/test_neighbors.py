import pickle
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn import neighbors as peer
from sklearn.utils.estimator_checks import check_estimator

from oddsmith import DataError, KNeighborsClassifier, KNeighborsRegressor, OptionError
from oddsmith.learners.neighbors.index import Index
from oddsmith.learners.neighbors.sketch import Sketch, useful_directions
from oddsmith.learners.neighbors.tree import KDTree

METRICS = [("euclidean", 2), ("manhattan", 2), ("chebyshev", 2), ("cosine", 2), ("hamming", 2)]
METRICS += [("minkowski", p) for p in (0.5, 1.5, 3)]


def true_distances(Q, X, metric, p=2):
    options = {"p": p} if metric == "minkowski" else {}
    return cdist(Q, X, {"manhattan": "cityblock"}.get(metric, metric), **options)


def assert_exact(found, truth):
    distances, rows = found
    np.testing.assert_allclose(distances, np.sort(truth)[:, : rows.shape[1]], rtol=1e-10, atol=1e-14)
    np.testing.assert_allclose(distances, np.take_along_axis(truth, rows, 1), rtol=1e-10, atol=1e-14)
    assert (np.diff(np.sort(rows)) > 0).all()


def awkward(kind, random, n_rows, n_columns):
    X = random.standard_normal((n_rows, n_columns))
    if kind == "lattice":
        return random.integers(1, 4, X.shape).astype(float)
    if kind == "heavy tails":
        return X / random.standard_normal((n_rows, 1)) ** 4
    if kind == "mixed scales":
        return X * np.logspace(-6, 6, n_columns)
    if kind == "far clusters":
        return X + 1e4 * (np.arange(n_rows) % 3)[:, None]
    return X


KINDS = ["gaussian", "lattice", "heavy tails", "mixed scales", "far clusters"]


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_metric_is_exact_for_few_and_many_queries(kind, metric, p):
    random = np.random.default_rng(0)
    X, Q = np.split(awkward(kind, random, 1100, 13), [1001])
    for queries in (Q[:1], Q):
        assert_exact(Index(X, metric, p).nearest(queries, 7), true_distances(queries, X, metric, p))


@pytest.mark.parametrize(("metric", "p"), METRICS)
def test_sparse_rows_and_queries_are_exact(metric, p):
    random = np.random.default_rng(1)
    rows = random.integers(-3, 4, (340, 90)) * (random.random((340, 90)) < 0.08) + 0.0
    rows[:, 0] = 1e6 * (np.arange(340) % 2) + 1
    X, Q = rows[:300], rows[300:]
    for kept, asked in [(sparse.csr_array(X), sparse.csr_array(Q)), (sparse.csr_array(X), Q), (X, sparse.csr_array(Q))]:
        assert_exact(Index(kept, metric, p).nearest(asked, 4), true_distances(Q, X, metric, p))


@pytest.mark.parametrize("p", [1.0, 2.0, np.inf])
@pytest.mark.parametrize("n_columns", [1, 37, 70])
def test_the_sketch_is_exact_on_rows_that_start_at_any_alignment(n_columns, p):
    Q, X = np.split(np.random.default_rng(16).standard_normal((1030, n_columns)), [30])
    Q.flags.writeable = X.flags.writeable = False
    assert_exact(Sketch(X, p).search(Q, 5, 5), cdist(Q, X, "minkowski", p=p))


@pytest.mark.parametrize("p", [0.5, 1.0, 2.0, 3.0, np.inf])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_rows", "n_columns", "k"), [(3, 2, 3), (900, 1, 1), (2000, 4, 7), (1500, 3, 300)])
def test_the_tree_is_exact(kind, p, n_rows, n_columns, k):
    Q, X = np.split(awkward(kind, np.random.default_rng(13), 40 + n_rows, n_columns), [40])
    Q.flags.writeable = False
    assert_exact(KDTree(np.sort(X, axis=0), p).search(Q, k, k), cdist(Q, np.sort(X, axis=0), "minkowski", p=p))
    assert_exact(KDTree(X, p).search(Q, k, k), cdist(Q, X, "minkowski", p=p))


@pytest.mark.parametrize("k", [1, 17, 400, 3000])
@pytest.mark.parametrize("n_queries", [1, 40, 600], ids=["scan", "sketch", "tree"])
def test_every_method_lists_tied_rows_by_their_numbers(k, n_queries):
    Q, X = np.split(np.random.default_rng(14).integers(0, 9, (n_queries + 3000, 2)) + 0.0, [n_queries])
    assert np.array_equal(Index(X).nearest(Q, k)[1], cdist(Q, X).argsort(kind="stable")[:, :k])


def test_a_row_left_out_among_its_copies_gets_the_earliest():
    rows = KNeighborsRegressor(2).fit(np.ones((6, 2)), range(6)).kneighbors()[1]
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_blank_row_left_out_is_unrelated_to_other_blank_rows_by_cosine(layout):
    X, y = np.diag([0.0, 0, 1, 2, 3, 4, 0, 5]), np.arange(8.0) ** 2
    model = KNeighborsRegressor(1, metric="cosine").fit(layout(X), y)
    assert model.kneighbors()[0] == pytest.approx(np.ones((8, 1)))
    assert model.predict(None) == pytest.approx((y.sum() - y) / 7)


def test_many_classes_are_predicted_without_their_probabilities():
    random = np.random.default_rng(15)
    X, Q = random.standard_normal((2, 4000, 5))
    model = KNeighborsClassifier(3).fit(X, np.arange(4000))
    nearest = model.kneighbors(Q, 1)[1][:, 0]
    assert np.array_equal(model.predict_proba(Q[:50]).argmax(axis=1), model.predict(Q[:50]))
    tracemalloc.start()
    predicted = model.predict(Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(predicted, nearest) and peak < 4000 * 4000


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_the_tree_gives_the_votes_of_a_scan(metric):
    random = np.random.default_rng(2)
    X, y = random.integers(0, 30, (4000, 2)) + 0.0, random.integers(0, 3, 4000)
    model = KNeighborsClassifier(4, metric=metric).fit(X, y)
    together = model.predict_proba(X + 0.5)
    assert model._index._built[0] == "tree"
    alone = KNeighborsClassifier(4, metric=metric).fit(X, y).predict_proba(X[:10] + 0.5)
    np.testing.assert_allclose(together[:10], alone, rtol=1e-14)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_a_projected_sketch_loses_no_neighbour(kind, offset):
    random = np.random.default_rng(3)
    basis = np.linalg.qr(random.standard_normal((120, 6))).Q
    X, Q = np.split(awkward(kind, random, 2100, 6) @ basis.T + offset, [2000])
    Q.flags.writeable = X.flags.writeable = False
    found = Sketch(X, 2.0, basis.astype(np.float32)).search(Q, 5, 5)  # the bound is tight, so only the slack saves it
    assert_exact(found, cdist(Q, X))


def test_directions_are_used_only_where_they_rule_rows_out():
    random = np.random.default_rng(4)
    noise = random.standard_normal((5000, 128))
    flat = random.standard_normal((5000, 8)) @ random.standard_normal((8, 128)) + 0.01 * noise
    assert 4 <= useful_directions(flat, 3).shape[1] <= 16
    assert useful_directions(noise, 3) is None
    assert useful_directions(noise + 50 * (np.arange(5000) % 4)[:, None], 3) is None


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: np.exp(-distances)])
def test_predictions_match_scikit_learn_where_nothing_ties(weights):
    random = np.random.default_rng(5)
    X, Q, y = random.standard_normal((400, 6)), random.standard_normal((90, 6)), random.integers(0, 4, 400)
    Q[0] = X[3]
    ours, theirs = (kind(6, weights=weights).fit(X, y) for kind in (KNeighborsClassifier, peer.KNeighborsClassifier))
    np.testing.assert_allclose(ours.predict_proba(Q), theirs.predict_proba(Q), atol=1e-11)
    np.testing.assert_allclose(ours.predict_proba(None), theirs.predict_proba(None), atol=1e-11)
    np.testing.assert_allclose(*(model.kneighbors_graph(mode="distance").toarray() for model in (ours, theirs)))
    ours, theirs = (kind(6, weights=weights).fit(X, y) for kind in (KNeighborsRegressor, peer.KNeighborsRegressor))
    np.testing.assert_allclose(ours.predict(Q), theirs.predict(Q), atol=1e-12)


@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
def test_tied_rows_share_the_vote(order):
    X, y = np.array([[1, 0], [0, 1], [-1, 0], [0, -1], [5, 5]]), np.array(list("abbba"))
    assert KNeighborsClassifier(1).fit(X[order], y[order]).predict_proba([[0, 0]]).tolist() == [[0.25, 0.75]]


@pytest.mark.parametrize("labels", [["a", "z"], ["z", "a"]])
def test_the_nearer_row_decides_a_drawn_vote(labels):
    model = KNeighborsClassifier(2).fit([[1], [-3]], labels)
    chances = model.predict_proba([[0]])[0]
    assert model.predict([[0]]).tolist() == [labels[0]] == [model.classes_[chances.argmax()]]
    assert np.sort(chances) - 0.5 == pytest.approx([-1e-12, 1e-12], abs=1e-15)


@pytest.mark.parametrize(("metric", "p"), METRICS)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_row_order_and_storage_change_no_vote(metric, p, weights):
    random = np.random.default_rng(6)
    X, y = (random.random((700, 12)) < 0.08) * 0.1, random.integers(0, 3, 700)
    Q, shuffled = (random.random((150, 12)) < 0.1) * 0.1, random.permutation(700)
    model = KNeighborsClassifier(4, metric=metric, p=p, weights=weights)
    expected = model.fit(X, y).predict_proba(Q)
    for rows in (X[shuffled], sparse.csr_array(X[shuffled])):
        np.testing.assert_allclose(model.fit(rows, y[shuffled]).predict_proba(Q), expected, rtol=0, atol=1e-13)


def test_parallel_rows_tie_and_blank_rows_are_unrelated_by_cosine():
    model = KNeighborsRegressor(1, metric="cosine").fit([[1, 3], [7, 21], [0, 0], [-1, 0]], [0, 1, 10, 1])
    assert model.predict([[3, 9], [0, 0]]) == pytest.approx([0.5, 3])
    assert model.kneighbors([[0, 0]], 4)[0] == pytest.approx(np.ones((1, 4)))


@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, np.float64), (1e5, np.float32)])
@pytest.mark.parametrize("copies", [1, 1200])
@pytest.mark.parametrize("n_rows", [8, 200])
def test_distances_stay_right_at_a_large_offset(offset, dtype, copies, n_rows):
    X = (offset + np.outer(np.arange(n_rows), np.ones(16))).astype(dtype)
    Q = np.tile(X[:8] + dtype(0.25), (copies, 1))
    model = KNeighborsClassifier(1).fit(X, range(n_rows))
    assert model.predict(Q).tolist() == list(range(8)) * copies
    assert (model.kneighbors(Q)[0] == 1).all()


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_auto_scores_each_k_as_refitting_without_the_row_would(kind):
    random = np.random.default_rng(7)
    X = random.integers(0, 5, (60, 2)) + 0.0
    y = (X.sum(axis=1) + random.normal(0, 2, 60) > 4).astype(int)
    model = kind("auto").fit(X, y)
    for k in (1, 2, 9, 32):
        held = [kind(k).fit(np.delete(X, i, 0), np.delete(y, i)).predict(X[i : i + 1])[0] for i in range(60)]
        assert model.loo_errors_[k - 1] == pytest.approx(np.mean((held - y) ** 2))
    assert model.loo_errors_[model.n_neighbors_ - 1] == pytest.approx(model.loo_errors_.min())


def test_memory_is_bounded_when_every_row_ties():
    model = KNeighborsRegressor(3).fit(np.ones((3000, 4)), np.arange(3000))
    Q = np.random.default_rng(8).random((3000, 4))
    model.predict(Q[:300])
    tracemalloc.start()
    predicted = model.predict(Q)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert predicted == pytest.approx(np.full(3000, 1499.5))
    assert peak < 3000 * 3000 * 16


def test_repeated_queries_each_get_their_own_answer():
    X = np.random.default_rng(10).integers(0, 2, (3000, 3)) + 0.0
    y = X @ [1, 2, 4] + np.random.default_rng(11).random(3000)
    cells = (X @ [1, 2, 4]).astype(int)
    means = np.bincount(cells, y) / np.bincount(cells)
    assert KNeighborsRegressor().fit(X, y).predict(np.asfortranarray(X)) == pytest.approx(means[cells])


def test_many_queries_in_many_columns_are_exact():
    random = np.random.default_rng(12)
    rows = random.standard_normal((30_000, 6)) @ random.standard_normal((6, 100)) + 0.02 * random.random((30_000, 100))
    X, Q = np.split(rows.astype(np.float32), [28_000])
    index = Index(X)
    distances, found = index.nearest(Q, 3)
    assert index._built[1].__self__.directions.shape[1] < 20
    assert_exact((distances[:100], found[:100]), cdist(Q[:100], X))


def test_a_pickle_leaves_the_sketch_behind():
    X = np.random.default_rng(9).random((2000, 20))
    model = KNeighborsRegressor().fit(X, X[:, 0])
    size, predicted = len(pickle.dumps(model)), model.predict(X)
    assert len(pickle.dumps(model)) == size
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predicted)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_neighbors": 0}, "n_neighbors must be a whole number"),
        ({"n_neighbors": 4}, "n_neighbors = 4 and n_samples_fit = 3"),
        ({"metric": "mahalanobis"}, "metric must be one of"),
        ({"p": 0}, "p must be a number above 0"),
        ({"weights": "rank"}, "weights must be one of"),
        ({"metric_params": {"w": [1]}}, "metric_params is not supported"),
    ],
)
def test_bad_settings_are_explained(settings, message):
    with pytest.raises(OptionError, match=message):
        KNeighborsClassifier(**settings).fit([[0], [1], [2]], [0, 1, 1]).predict([[0]])


def test_distances_that_overflow_are_an_error():
    with pytest.raises(DataError, match="too large"):
        KNeighborsClassifier(1).fit([[1e200], [2e200]], [0, 1]).predict([[-1e200]])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_scikit_learn_accepts_the_estimator(kind):
    check_estimator(kind(), on_skip=None)
