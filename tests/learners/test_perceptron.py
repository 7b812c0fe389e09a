import pickle

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddsmith import Perceptron

CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])


def noisy(classes, rows=200):
    random = np.random.default_rng(0)
    return random.standard_normal((rows, 6)) * (random.random((rows, 6)) < 0.6), random.integers(classes, size=rows)


def test_two_classes_match_scikit_learn():
    X, y = noisy(2)
    settings, weights = {"max_iter": 4, "tol": None, "shuffle": False, "eta0": 0.5}, np.linspace(0.1, 2, len(y))
    ours, theirs = (kind(**settings).fit(X, y, sample_weight=weights) for kind in (Perceptron, linear_model.Perceptron))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-12)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("classes", [4, 9])
def test_many_classes_follow_the_textbook(classes, average, storage):
    X, y = noisy(classes)
    w, path, mistakes, flags = np.zeros((classes, 7)), [], 0, np.eye(classes)
    for x, label in [*zip(np.c_[X, np.ones(len(X))], y, strict=True)] * 3:
        scores = w @ x
        rival = np.where(flags[label], -np.inf, scores).argmax()
        if scores[rival] >= scores[label]:
            w, mistakes = w + np.outer(flags[label] - flags[rival], x), mistakes + 1
        path.append(w)
    model = Perceptron(average=average, max_iter=3, shuffle=False).fit(storage(X), y)
    np.testing.assert_allclose(np.c_[model.coef_, model.intercept_], np.mean(path, 0) if average else w, atol=1e-10)
    assert sum(model.mistakes_) == mistakes


@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("seed", range(4))
def test_it_stops_once_it_has_separated_the_rows(seed, classes, average):
    random = np.random.default_rng(seed)
    X = random.standard_normal((150, 4))
    y = (X @ random.standard_normal((4, classes))).argmax(axis=1)
    model = Perceptron(average=average).fit(X, y)
    assert model.separated_ and model.score(X, y) == 1
    assert model.mistakes_.index(0) == model.n_iter_ - 1


def test_and_is_learnt_but_xor_is_not():
    assert Perceptron().fit(CORNERS, list("nnny")).predict(CORNERS).tolist() == list("nnny")
    xor = Perceptron(max_iter=50).fit(CORNERS, [0, 1, 1, 0])
    assert not xor.separated_ and xor.n_iter_ == 50


def test_it_gives_up_when_the_mistakes_stop_falling():
    assert Perceptron().fit(*noisy(2, rows=100_000)).n_iter_ < 100
    assert Perceptron(n_iter_no_change=3).fit(*noisy(2)).n_iter_ < 30


def test_a_resumed_run_equals_an_uninterrupted_one():
    X, y = noisy(3)
    resumed = Perceptron(average=True)
    for _ in range(5):
        resumed = pickle.loads(pickle.dumps(resumed.partial_fit(X, y, classes=[0, 1, 2])))
    assert (resumed.coef_ == Perceptron(average=True, max_iter=5).fit(X, y).coef_).all()


def stochastic(estimator):
    return {f"check_sample_weight_equivalence_on_{kind}_data": "order matters" for kind in ("dense", "sparse")}


@parametrize_with_checks([Perceptron()], expected_failed_checks=stochastic)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)
