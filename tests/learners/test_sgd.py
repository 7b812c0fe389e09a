import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

import oddsmith
from oddsmith import (
    ConvergenceWarning,
    DataError,
    DivergenceError,
    OptionError,
    SGDClassifier,
    SGDRegressor,
    set_threads,
)
from oddsmith.core.families import Logistic
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import Shard
from oddsmith.optimize.descent.objective import MeanObjective
from oddsmith.optimize.descent.schedules import epoch_order
from oddsmith.optimize.descent.sgd import SGDRun, SGDSettings
from oddsmith.optimize.descent.steps import FULL_BATCH
from oddsmith.optimize.descent.updates import Rule
from oddsmith.optimize.driver import minimise

K = np.arange(60)
WAVES = np.c_[np.sin(K), np.cos(3 * K)]
WAVE_LABELS = WAVES.sum(1) + np.sin(7 * K) > 0


def make(rows, columns, density=1.0, classes=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns)) * (random.random((rows, columns)) < density)
    scores = X @ random.standard_normal((columns, classes)) / np.sqrt(columns * density)
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def objective(model, X, y, alpha):
    own = model.predict_proba(X)[np.arange(len(y)), y]
    return -np.log(own).mean() + alpha / 2 * np.sum(model.coef_**2)


def slopes_of(loss, scores, targets):
    if loss == "log_loss":
        return (expit(scores) if scores.shape[1] == 1 else softmax(scores, axis=1)) - targets
    if loss == "squared_sigmoid":
        return (expit(scores) - targets) * expit(scores) * expit(-scores)
    signs = 2 * targets - 1
    return scores - targets if loss == "squared_error" else -signs * (signs * scores <= (loss == "hinge"))


def textbook(X, y, row_weights, model):
    """The same descent in NumPy. The last column is the intercept."""
    X, p = np.c_[X, np.ones(len(X))], model.get_params()
    targets = y[:, None] if y.max() == 1 else np.eye(y.max() + 1)[y]
    w, penalised = np.zeros((X.shape[1], targets.shape[1])), (np.arange(X.shape[1]) < X.shape[1] - 1)[:, None]
    size, m, v, path = p["batch_size"] or len(X), 0.0, 0.0, []
    l1 = p["alpha"] * p["l1_ratio"] * (p["penalty"] == "elasticnet")
    for epoch in range(p["max_iter"]):
        order = epoch_order(len(X), 0, epoch, "replace" if p["replace"] else "shuffle")
        for start in range(0, len(X), size):
            rows, t = order[start : start + size], len(path)
            done = t / ((p["horizon"] or 1) * -(-len(X) // size))
            decays = {"step": 0.5 ** int(done), "inverse_time": 1 / (1 + done)}
            decays["cosine"] = 0.01 + 0.99 * (1 + np.cos(np.pi * min(done, 1))) / 2
            rate = p["eta0"] * decays.get(p["learning_rate"], 1)
            slopes = slopes_of(p["loss"], X[rows] @ w, targets[rows]) * row_weights[rows, None] / row_weights.mean()
            g = X[rows].T @ slopes / len(rows) + (p["alpha"] - l1) * w * penalised
            if p["solver"] == "adam":
                m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
                move = -rate * m / (1 - 0.9 ** (t + 1)) / (np.sqrt(v / (1 - 0.999 ** (t + 1))) + 1e-8)
            else:
                m = 0.9 * m - rate * g
                move = {"sgd": -rate * g, "momentum": m, "nesterov": 0.9 * m - rate * g}[p["solver"]]
            w = w + move - rate * p["weight_decay"] * w * penalised
            w = np.sign(w) * np.maximum(np.abs(w) - rate * l1 * penalised, 0)
            path.append(w)
    return w if p["average"] == "auto" else np.mean(path[(p["average"] - 1) // size :], axis=0)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch_size", [None, 1, 4])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"alpha": 20.0},  # each step forgets the weights altogether
        {"replace": True},
        {"weight_decay": 0.3, "learning_rate": "step", "horizon": 1},
        {"average": True, "learning_rate": "inverse_time", "horizon": 0.5},
        {"penalty": "elasticnet", "learning_rate": "cosine", "horizon": 2},
        {"solver": "momentum", "learning_rate": "cosine", "horizon": 2},
        {"solver": "nesterov", "weight_decay": 0.3, "average": 70},
        {"solver": "adam", "weight_decay": 0.3, "average": True},
        {"classes": 3, "solver": "momentum", "average": True},
        {"classes": 3, "penalty": "elasticnet"},
        {"classes": 3, "loss": "hinge"},
        {"classes": 9},
        {"loss": "perceptron"},
        {"loss": "squared_error"},
        {"loss": "squared_sigmoid"},
    ],
    ids=str,
)
def test_a_given_rate_takes_the_textbook_steps(settings, batch_size, storage):
    settings = {"eta0": 0.05, "alpha": 0.02, "max_iter": 3, "tol": None, "batch_size": batch_size} | settings
    settings["replace"] = settings.get("replace", False) and batch_size is not None
    X, y = make(50, 200, density=0.03, classes=settings.pop("classes", 2))
    weights = np.random.default_rng(1).uniform(0.5, 3, 50)
    model = SGDClassifier(**settings).fit(storage(X), y, weights)
    expected = textbook(X, y, weights, model)
    np.testing.assert_allclose(model.coef_.T, expected[:-1], atol=1e-11)
    np.testing.assert_allclose(model.intercept_ + (model.loss == "squared_error") / 2, expected[-1], atol=1e-11)
    if model.penalty == "elasticnet":
        assert ((model.coef_.T == 0) == (expected[:-1] == 0)).all()


def test_the_mean_of_the_single_example_gradients_is_the_batch_gradient():
    X, y = make(30, 4)

    def first_step(rows):
        return SGDClassifier(eta0=1.0, batch_size=None).partial_fit(X[rows], y[rows], classes=[0, 1]).coef_

    singles = np.mean([first_step([row]) for row in range(30)], axis=0)
    np.testing.assert_allclose(singles, first_step(slice(None)), atol=1e-15)
    np.testing.assert_allclose(singles[0], X.T @ (y - 0.5) / 30)


def test_from_a_confidently_wrong_start_only_cross_entropy_recovers():
    X, y = np.array([[-1.0], [1.0]]), np.array([0, 1])
    accuracy = {}
    for loss in ("log_loss", "squared_sigmoid"):
        model = SGDClassifier(eta0=30.0, penalty=None, max_iter=1, tol=None, warm_start=True).fit(X, 1 - y)
        assert model.coef_[0, 0] == -15
        accuracy[loss] = model.set_params(loss=loss, eta0=1.0, max_iter=200).fit(X, y).score(X, y)
    assert accuracy == {"log_loss": 1.0, "squared_sigmoid": 0.0}


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("penalty", ["l2", None])
def test_raw_columns_need_no_rate(penalty, storage):
    X, y = storage(np.repeat([[1e4], [2e4]], 4, axis=0)), np.array([1, 0, 0, 0, 1, 1, 1, 0])
    model = SGDClassifier(penalty=penalty).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X)[[0, -1], 1], [0.25, 0.75], atol=1e-7)
    assert model.coef_[0, 0] == pytest.approx(np.log(9) / 1e4, rel=1e-6)
    assert model.loss_curve_[-1] == pytest.approx(0.562335, abs=1e-6)
    assert model.diagnosis_ == "converged"


@pytest.mark.parametrize(("offset", "intercept"), [(10, -6.792627), (2000, -685.88367)])
@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
def test_storage_does_not_change_the_answer(storage, offset, intercept):
    i = np.arange(12.0)
    model = SGDClassifier(alpha=1 / 12).fit(storage(np.c_[offset + i, i % 3]), [0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1])
    np.testing.assert_allclose(model.coef_[0], [0.341252, 1.503224], atol=1e-6)
    assert model.intercept_[0] == pytest.approx(intercept, rel=1e-6)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_size": None},
        {"batch_size": 1},
        {"batch_size": 7, "solver": "adam", "learning_rate": "cosine"},
        {"batch_size": 2, "solver": "nesterov", "eta0": 0.1, "average": True, "replace": True},
        {"batch_size": 2, "penalty": "l1"},
    ],
    ids=str,
)
@pytest.mark.parametrize("X", [WAVES, sparse.csr_array(np.c_[WAVES, make(60, 1500, 0.002)[0]])], ids=["dense", "wide"])
def test_a_resumed_run_equals_an_uninterrupted_one(X, settings):
    def model(epochs):
        return SGDClassifier(alpha=1 / 60, max_iter=epochs, tol=None, warm_start=True, random_state=3, **settings)

    whole = model(10).fit(X, WAVE_LABELS)
    halves = pickle.loads(pickle.dumps(model(5).fit(X, WAVE_LABELS))).fit(X, WAVE_LABELS)
    singles = model(1)
    for _ in range(10):
        singles = pickle.loads(pickle.dumps(singles.partial_fit(X, WAVE_LABELS, classes=[False, True])))
    for other in (halves, singles):
        assert (other.coef_ == whole.coef_).all() and (other.intercept_ == whole.intercept_).all()
        assert other.loss_curve_ == whole.loss_curve_


@pytest.mark.parametrize("solver", ["sgd", "momentum", "nesterov"])
def test_run_to_the_end_it_finds_the_optimum(solver):
    model = SGDClassifier(alpha=1 / 60, solver=solver).fit(WAVES, WAVE_LABELS)
    np.testing.assert_allclose([*model.coef_[0], *model.intercept_], [1.308398, 0.991504, 0.197834], atol=1e-6)


@pytest.mark.parametrize("solver", ["sgd", "momentum", "nesterov", "adam"])
@pytest.mark.parametrize("batch_size", [None, 1, 100])
@pytest.mark.parametrize("classes", [2, 4])
def test_defaults_come_close_on_badly_scaled_columns(classes, batch_size, solver):
    X, y = make(3000, 6, classes=classes)
    best = objective(LogisticRegression(C=np.inf, tol=1e-10).fit(X, y), X, y, 0)
    raw = np.c_[X * [1e-4, 1, 1e6, 1, 30, 1] + [0, 1.7e9, 0, 5, 2000, 0], np.full(3000, 7.0), np.zeros(3000)]
    model = SGDClassifier(penalty=None, solver=solver, batch_size=batch_size).fit(raw, y)
    assert objective(model, raw, y, 0) == pytest.approx(best, rel=1e-3)
    assert model.loss_curve_[-1] == pytest.approx(objective(model, raw, y, 0))


@pytest.mark.parametrize("solver", ["sgd", "momentum", "adam"])
def test_defaults_come_close_on_wide_sparse_rows(solver):
    X, y = make(2000, 3000, density=0.002)
    X[:, 0] = 2000 + np.arange(2000) % 7 + y
    X = sparse.csr_array(X)
    best = objective(LogisticRegression(C=1 / 2, solver="newton-cg", tol=1e-9).fit(X, y), X, y, 1e-3)
    model = SGDClassifier(alpha=1e-3, batch_size=20, solver=solver).fit(X, y)
    assert objective(model, X, y, 1e-3) == pytest.approx(best, rel=1e-2)


@pytest.mark.parametrize("solver", ["sgd", "momentum", "adam"])
def test_regression_survives_large_targets_and_an_extreme_row(solver):
    X, _ = make(5000, 5)
    X[7, 2] = 300
    y = 1e9 + 1e4 * (X @ np.arange(5) + np.random.default_rng(1).standard_normal(5000))
    model, best = SGDRegressor(solver=solver).fit(X, y), Ridge(alpha=0.5).fit(X, y)
    assert 1 - model.score(X, y) == pytest.approx(1 - best.score(X, y), rel=1e-2)


def test_l1_gives_the_lasso_and_its_zeros():
    X, _ = make(200, 8)
    y = X[:, 0] * 3 - X[:, 1] + np.sin(np.arange(200))
    X = X * np.arange(1, 9) + 5
    model = SGDRegressor(penalty="elasticnet", alpha=0.6, l1_ratio=0.9, batch_size=None).fit(X, y)
    best = ElasticNet(alpha=0.6, l1_ratio=0.9, tol=1e-12).fit(X, y)
    np.testing.assert_allclose(model.coef_, best.coef_, atol=1e-6)
    assert ((model.coef_ == 0) == (best.coef_ == 0)).all() and (best.coef_ == 0).any()


@pytest.mark.parametrize("chunk", [1, 3, 100, 500])
@pytest.mark.parametrize("solver", ["sgd", "momentum"])
def test_a_stream_is_learnt_whatever_its_first_chunk(solver, chunk):
    X, labels = make(max(2000, 40 * chunk), 8)
    y = X @ np.arange(8) + np.random.default_rng(1).standard_normal(len(X))
    X = X * 10.0 ** np.arange(-1, 7) + 1e3
    regressor, classifier = SGDRegressor(solver=solver), SGDClassifier(solver=solver)
    for start in range(0, len(X), chunk):
        rows = slice(start, start + chunk)
        regressor.partial_fit(X[rows], y[rows])
        classifier.partial_fit(X[rows], labels[rows], classes=[0, 1])
    assert regressor.score(X, y) > 0.98
    assert objective(classifier, X, labels, 0) < 1.03 * objective(SGDClassifier().fit(X, labels), X, labels, 0)


def test_weights_equal_repeated_rows_and_weight_zero_is_absence():
    x, y, weights = np.array([[0.0], [1], [2], [3], [4], [500]]), [0, 1, 0, 1, 1, 0], [3, 1, 2, 1, 4, 0]
    model = SGDClassifier(alpha=1 / 11).fit(x, y, weights)
    np.testing.assert_allclose([model.coef_[0, 0], model.intercept_[0]], [1.046396, -2.022687], atol=2e-6)


def wide(classes):
    """Too many columns to step them all."""
    X = sparse.random_array((3000, 60_000), density=0.0025, format="csr", rng=0)
    return X, (X @ np.random.default_rng(0).standard_normal((60_000, classes))).argmax(axis=1)


@pytest.mark.parametrize("data", [partial(make, 30_000, 30), partial(wide, 2), partial(wide, 9)])
def test_threads_do_not_change_the_result(data):
    X, y = data()
    try:
        fits = [set_threads(count) or SGDClassifier(max_iter=2, tol=None).fit(X, y).coef_ for count in (1, 3)]
    finally:
        set_threads(None)
    assert (fits[0] == fits[1]).all()


def test_fits_can_run_side_by_side():
    X, y = wide(2)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: SGDClassifier(max_iter=5, tol=None).fit(X, y).coef_, range(3)))
    assert (np.array(fits) == SGDClassifier(max_iter=5, tol=None).fit(X, y).coef_).all()


def test_the_search_is_public_and_brackets_its_rate():
    X, y = make(3000, 10)
    model = SGDClassifier()
    search = model.search_rate(X, y)
    assert not hasattr(model, "classes_")
    rates = list(search.curves)
    assert all(f"{rate:e}"[:8] in ("1.000000", "3.000000") for rate in rates) and rates[0] > search.rate > rates[-1]
    assert search.rate == min(rates, key=lambda rate: search.curves[rate][-1])
    assert model.fit(X, y).rate_search_ == search and model.eta0_ == search.rate


def test_a_diverging_run_stops_and_proposes_a_rate_that_works():
    X, _ = make(500, 3)
    X, y = 100 * X, X.sum(axis=1)
    with pytest.raises(DivergenceError, match=r"diverging at a rate of 0\.1") as caught:
        SGDRegressor(eta0=0.1).fit(X, y)
    proposal = float(str(caught.value).split("Try a rate of ")[1].split(",")[0])
    assert SGDRegressor(eta0=proposal).fit(X, y).score(X, y) > 0.999


@pytest.mark.parametrize(("eta0", "diagnosis"), [(1e-3, "too slow"), (100.0, "oscillating")])
def test_a_poor_rate_is_diagnosed(eta0, diagnosis):
    with pytest.warns(ConvergenceWarning, match=diagnosis):
        model = SGDClassifier(eta0=eta0, max_iter=50).fit(WAVES, WAVE_LABELS)
    assert model.diagnosis_ == diagnosis and len(model.loss_curve_) == model.n_iter_ + 1


@pytest.mark.parametrize("labels", [(0, 1), (-1, 1), ("no", "yes")])
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "perceptron", "squared_error", "squared_sigmoid"])
def test_every_loss_classifies(loss, labels):
    X, _ = make(600, 3)
    y = np.array(labels)[(X.sum(axis=1) > 0.3).astype(int)]
    model = SGDClassifier(loss).fit(X, y)
    assert model.score(X, y) > 0.96
    assert hasattr(model, "predict_proba") == (loss in ("log_loss", "squared_sigmoid"))


@pytest.mark.parametrize(
    "pair",
    [
        {"penalty": "l1", "solver": "adam"},
        {"penalty": "l1", "average": True},
        {"momentum": 0.5, "solver": "sgd"},
        {"horizon": 3, "learning_rate": "constant"},
        {"replace": True, "batch_size": None},
        {"replace": True, "shuffle": False},
    ],
)
def test_clashing_settings_are_both_named(pair):
    with pytest.raises(OptionError) as caught:
        SGDClassifier(**pair).fit(WAVES, WAVE_LABELS)
    assert all(f"{name}={value!r}" in str(caught.value) for name, value in pair.items())


def test_log_probabilities_stay_finite_where_probabilities_underflow():
    model, far = SGDClassifier().fit(WAVES, WAVE_LABELS), [[1e4, 1e4]]
    assert model.predict_log_proba(far)[0] == pytest.approx([-model.decision_function(far)[0], 0])
    np.testing.assert_allclose(np.exp(model.predict_log_proba(WAVES)), model.predict_proba(WAVES))


def test_a_stream_must_keep_to_its_classes():
    with pytest.raises(DataError, match="first call"):
        SGDClassifier().partial_fit(WAVES, WAVE_LABELS)
    with pytest.raises(DataError, match=r"y holds \[2\]"):
        SGDClassifier().partial_fit(WAVES, K % 3, classes=[0, 1])


def stochastic(estimator):
    return {f"check_sample_weight_equivalence_on_{kind}_data": "the steps differ" for kind in ("dense", "sparse")}


@pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")
@parametrize_with_checks([SGDClassifier(), SGDRegressor()], expected_failed_checks=stochastic)
def test_scikit_learn_protocol(estimator, check):
    check(estimator)


def test_adam_on_wide_rows_stays_near_the_textbook():
    X, y = make(400, 1500, density=0.004)
    model = SGDClassifier(solver="adam", eta0=0.01, alpha=1e-3, batch_size=10, max_iter=3, tol=None)
    expected = textbook(X, y, np.ones(400), model.fit(sparse.csr_array(X), y))[:-1, 0]
    assert np.linalg.norm(model.coef_[0] - expected) < 0.1 * np.linalg.norm(expected)


def test_an_epoch_can_run_over_many_shards():
    X, y = make(3000, 5)
    shards = [Shard(Matrix.of(X[k::7]), y[k::7].astype(float), np.ones(len(y[k::7]))) for k in range(7)]
    best = objective(LogisticRegression(C=1 / 0.3, tol=1e-10).fit(X, y), X, y, 1e-4)
    for batch_size, tolerance in ((100, 1e-3), (FULL_BATCH, 1e-9)):
        run = SGDRun(SGDSettings(MeanObjective(Logistic(), 1, 1e-4, 0.0), Rule.of("plain"), batch_size), shards)
        result = minimise(run.epochs(shards, None, 5), tol=0, max_iter=30)
        assert result.state.value == pytest.approx(best, rel=tolerance)


@pytest.mark.parametrize("solver", ["sgd", "momentum"])
def test_nearly_separable_rows_reach_the_optimum_or_say_that_they_have_not(solver):
    rows, labels = load_digits(return_X_y=True)
    least = oddsmith.LogisticRegression(C=1e4 / len(labels)).fit(rows, labels).objective_ / len(labels)  # certified
    assert SGDClassifier(solver=solver, tol=None).fit(rows, labels).loss_curve_[-1] < 1.1 * least
    with pytest.warns(ConvergenceWarning, match="too slow"):
        assert SGDClassifier(solver=solver, max_iter=100).fit(rows, labels).loss_curve_[-1] > 1.3 * least


def test_exact_steps_lengthen_as_the_loss_flattens():
    rows, labels = (part[::2] for part in load_wine(return_X_y=True))
    least = oddsmith.LogisticRegression(C=1e4 / len(labels)).fit(rows, labels).objective_ / len(labels)  # certified
    curve = SGDClassifier().fit(rows, labels).loss_curve_
    assert curve[-1] == pytest.approx(least, rel=1e-2) and np.diff(curve).max() < 1e-13


@pytest.mark.parametrize("offset", [0, 2000, 1e6, 1.7e9])
def test_a_run_that_has_reached_its_optimum_can_still_learn_other_rows(offset):
    model = SGDClassifier(alpha=1 / 60, warm_start=True).fit(WAVES + offset, WAVE_LABELS)
    assert model.eta0_ == model.rate_search_.rate
    model.fit(WAVES + offset, ~WAVE_LABELS)
    np.testing.assert_allclose(model.coef_[0], [-1.308398, -0.991504], atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_columns_that_teach_nothing_give_the_mean_and_no_warning():
    targets = np.sin(np.arange(300))
    model = SGDRegressor().fit(np.full((300, 2), 3.0), targets)
    assert model.predict([[3, 3]]) == pytest.approx(targets.mean())


def test_single_steps_on_a_few_rows_do_not_stop_at_a_chance_lull():
    rows, labels = [[1e4]] * 4 + [[2e4]] * 4, [1, 0, 0, 0, 1, 1, 1, 0]
    for seed in range(12):
        model = SGDClassifier(batch_size=1, random_state=seed).fit(rows, labels)
        assert model.loss_curve_[-1] == pytest.approx(0.562335, rel=3e-3) and model.diagnosis_ == "converged"


def test_adam_keeps_up_with_plain_steps_on_rare_columns():
    random = np.random.default_rng(0)
    words = random.zipf(1.3, (4000, 30)) % 50_000
    rows = sparse.csr_array((np.full(words.size, 0.1), words.ravel(), np.arange(0, words.size + 1, 30)))
    labels = rows @ random.standard_normal(rows.shape[1]) * 5 + random.logistic(size=4000) > 0
    plain, adam = (SGDClassifier(solver=name, max_iter=5, tol=None).fit(rows, labels) for name in ("sgd", "adam"))
    assert adam.loss_curve_[-1] < 1.02 * plain.loss_curve_[-1]


def correlated(n_rows):
    """The label follows a faint difference between two columns that are nearly the same."""
    X, _ = make(n_rows, 3)
    return np.c_[X[:, 0], X[:, 0] + 1e-3 * X[:, 1], X[:, 2]], X[:, 1] + 2 * X[:, 2]


@pytest.mark.parametrize("n_rows", [100, 3000])
@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_error", "squared_sigmoid", "regression"])
@pytest.mark.parametrize("cuts", [[0], [-1, 1]], ids=["two", "three"])
def test_a_curve_that_levels_off_above_the_optimum_has_not_converged(n_rows, loss, cuts):
    X, amount = correlated(n_rows)
    model = SGDRegressor(alpha=1e-12) if loss == "regression" else SGDClassifier(loss, alpha=1e-12)
    with pytest.warns(ConvergenceWarning, match="too slow"):
        model.set_params(max_iter=100).fit(X, amount if loss == "regression" else np.digitize(amount, cuts))
    assert model.diagnosis_ == "too slow"


def test_shards_and_repeated_partial_fits_are_compared_with_the_optimum_too():
    X, amount = correlated(3000)
    shards = [Shard(Matrix.of(X[part::3].copy()), amount[part::3].copy(), np.ones(1000)) for part in range(3)]
    with pytest.warns(ConvergenceWarning, match="other weights reach"):
        SGDRegressor(alpha=1e-12, max_iter=100).fit_shards(shards, 1)
    misled, sound = SGDRegressor(alpha=1e-12), SGDRegressor(alpha=1e-12)
    for _ in range(30):
        misled.partial_fit(X, amount)
        sound.partial_fit(X[:, 1:], amount)
    assert (misled.diagnosis_, sound.diagnosis_) == ("too slow", "converged")


@pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
@pytest.mark.parametrize("solver", ["sgd", "momentum"])
@pytest.mark.parametrize("rows", [slice(100), slice(0, 500, 5), slice(-100, None)], ids=str)
def test_converged_means_near_the_optimum_on_few_nearly_separable_rows(load, solver, rows):
    X, y = (part[rows] for part in load(return_X_y=True))
    least = oddsmith.LogisticRegression(C=1e4 / len(y)).fit(X, y).objective_ / len(y)  # certified
    model = SGDClassifier(solver=solver).fit(X, y)
    assert model.diagnosis_ != "converged" or model.loss_curve_[-1] < 1.07 * least


def test_a_descent_that_is_certified_to_be_near_its_optimum_needs_no_solver(monkeypatch):
    monkeypatch.setattr("oddsmith.optimize.descent.attainable.solve", None)
    random = np.random.default_rng(0)
    rows = random.standard_normal((3000, 5))
    assert SGDClassifier(alpha=0.01).fit(rows, rows[:, 0] + random.logistic(size=3000) > 0).diagnosis_ == "converged"
