import pickle
from itertools import islice

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, neural_network
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import check_estimator

import oddsmith
from oddsmith import ConvergenceWarning, DataError, DivergenceError, MLPClassifier, MLPRegressor, OptionError
from oddsmith.core.families import Logistic
from oddsmith.core.inputs import WeightedRows
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.training import Descent, NetworkSettings
from oddsmith.optimize.descent.schedules import Schedule
from oddsmith.optimize.descent.updates import Rule
from tests.optimize.test_glm import PEERS, draw

pytestmark = pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning")  # most fits here are short on purpose

k = np.arange(60)
X = np.c_[np.sin(k), np.cos(3 * k)]
y = X.sum(1) + np.sin(7 * k) > 0
CORNERS, XOR = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 1, 1, 0]


def flat(model):
    return np.concatenate([array.ravel() for array in model.coefs_ + model.intercepts_])


@pytest.mark.parametrize(
    "estimator", [MLPClassifier(20, learning_rate_init=0.01), MLPRegressor(20, learning_rate_init=0.01)]
)
def test_scikit_learn_s_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("activation", ["relu", "tanh", "logistic", "identity"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_training_follows_scikit_learn_step_for_step(activation, n_classes):
    labels, weights = k % n_classes, 1.0 + k % 4
    options = {"solver": "sgd", "learning_rate_init": 0.1, "alpha": 0.3, "batch_size": 60}
    peer = neural_network.MLPClassifier((5, 4), activation, random_state=0, **options)
    peer.partial_fit(X, labels, classes=range(n_classes))
    del peer._optimizer
    ours = MLPClassifier.from_weights(peer.coefs_, peer.intercepts_, activation).set_params(**options)
    for _ in range(5):
        peer.partial_fit(X, labels, sample_weight=weights)
        ours.partial_fit(X, labels, sample_weight=weights)
    np.testing.assert_allclose(flat(ours), flat(peer), atol=1e-10)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-10)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("seed", range(3))
def test_learns_xor(activation, seed):
    assert MLPClassifier(activation=activation, random_state=seed).fit(CORNERS, XOR).predict(CORNERS).tolist() == XOR


def test_no_hidden_layer_is_logistic_regression():
    options = {
        "alpha": 1.0,
        "solver": "sgd",
        "learning_rate_init": 0.5,
        "tol": 0,
        "max_iter": 2000,
        "n_iter_no_change": 50,
    }
    np.testing.assert_allclose(flat(MLPClassifier((), **options).fit(X, y)), [1.308398, 0.991504, 0.197834], atol=1e-6)
    peer = linear_model.LogisticRegression(tol=1e-12, class_weight={0: 3.0}).fit(X, k % 3)
    ours = MLPClassifier((), class_weight={0: 3.0}, **options).fit(X, k % 3)
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_resuming_is_exact(solver, early_stopping):
    def model(epochs):
        options = {"dropout": 0.2, "batch_size": 7, "learning_rate": "cosine", "horizon": 8, "learning_rate_init": 0.1}
        return MLPClassifier(
            9, solver=solver, max_iter=epochs, warm_start=True, early_stopping=early_stopping, **options
        )

    whole = model(10).fit(X, y)
    halves = pickle.loads(pickle.dumps(model(5).fit(X, y))).fit(X, y)
    singles = model(1)
    for _ in range(10):
        singles.fit(X, y) if early_stopping else singles.partial_fit(X, y, classes=[False, True])
    assert flat(whole).tolist() == flat(halves).tolist() == flat(singles).tolist()
    assert whole.loss_curve_ == singles.loss_curve_


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_step_kept_from_earlier_chunks_equals_one_traced_afresh(form):
    kept, fresh = (MLPClassifier(9, dropout=0.1, batch_size=8, alpha=0.1) for _ in range(2))
    for number, size in enumerate([16, 16, 15, 40, 3, 16, 16]):
        rows = k[number : number + size]
        chunk = form(X[rows] * (X[rows] > number / 10)), y[rows], [False, True], 1.0 + rows * number
        fresh = pickle.loads(pickle.dumps(fresh))
        for model in (kept, fresh):
            model.set_params(learning_rate_init=0.01 if number < 6 else 0.1).partial_fit(*chunk)
    assert flat(kept).tolist() == flat(fresh).tolist() and kept.loss_curve_ == fresh.loss_curve_
    assert kept.best_loss_ == min(kept.loss_curve_) and len(kept.loss_curve_) == 7


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("names", [[False, True], ["no", "yes"]])
def test_early_stopping_does_not_quit_before_learning(seed, names):
    line, labels = np.linspace(-1, 1, 200)[:, None], np.take(names, np.arange(200) >= 190)
    model = MLPClassifier(early_stopping=True, random_state=seed).fit(line, labels)
    assert log_loss(labels, model.predict_proba(line)) < 0.198515
    model.set_params(learning_rate_init=0.02).fit(line, labels)
    assert log_loss(labels, model.predict_proba(line)) < 0.05


def test_early_stopping_restores_the_best_weights():
    random = np.random.default_rng(0)
    noise, labels = random.normal(size=(160, 10)), random.integers(2, size=160)
    model = MLPClassifier(learning_rate_init=0.01, n_iter_no_change=10).fit(
        noise[:80], labels[:80], X_val=noise[80:], y_val=labels[80:]
    )
    assert model.n_iter_ == np.argmin(model.validation_losses_) + 11
    assert log_loss(labels[80:], model.predict_proba(noise[80:])) == pytest.approx(min(model.validation_losses_))


def test_threshold_units_are_set_by_hand_and_never_trained():
    model = MLPClassifier.from_weights([[[1, 1], [1, 1]], [[1], [-1]]], [[-1, -2], [-1]])
    assert model.predict(CORNERS).tolist() == XOR
    assert model.activations(CORNERS)[0].tolist() == [[0, 0], [1, 0], [1, 0], [1, 1]]
    with pytest.raises(OptionError, match="gradient is zero"):
        model.fit(CORNERS, XOR)
    with pytest.raises(DataError, match="do not make a network"):
        MLPClassifier.from_weights([np.ones((2, 3)), np.ones((2, 1))], [np.ones(3), [0]])


def test_activations_are_the_basis_of_the_output_layer():
    model = MLPRegressor((6, 4), "tanh", max_iter=3).fit(X, k)
    first, second = model.activations(X)
    np.testing.assert_allclose(first, np.tanh(X @ model.coefs_[0] + model.intercepts_[0]), atol=1e-14)
    np.testing.assert_allclose(second @ model.coefs_[2][:, 0] + model.intercepts_[2], model.predict(X))


def test_storage_and_threads_leave_the_answer_alone():
    wide = sparse.random_array((700, 400), density=0.1, format="csr", rng=0)
    dense, labels = wide.toarray(), np.arange(700) % 3

    def fit(rows):
        return flat(MLPClassifier((150, 40), "tanh", max_iter=2, dropout=0.1, batch_size=128).fit(rows, labels))

    expected = fit(dense)
    np.testing.assert_allclose(fit(wide), expected, atol=1e-9)
    assert fit(dense.astype(np.float32)).dtype == np.float32
    assert np.abs(fit(dense.astype(np.float32)) - expected).mean() < 1e-6
    try:
        for count in (1, 3):
            oddsmith.set_threads(count)
            assert fit(np.asfortranarray(dense)).tolist() == expected.tolist()
    finally:
        oddsmith.set_threads(None)


def test_a_row_of_weight_zero_is_absent():
    with_row = MLPClassifier(5, batch_size=8, max_iter=4).fit(np.r_[[[9e9, 9e9]], X], np.r_[True, y], np.r_[0, k + 1])
    assert flat(with_row).tolist() == flat(MLPClassifier(5, batch_size=8, max_iter=4).fit(X, y, k + 1)).tolist()


def test_weight_decay_shrinks_weights_but_not_intercepts():
    model = MLPClassifier((), solver="sgd", momentum=0, alpha=0, learning_rate_init=0.1, max_iter=1, warm_start=True)
    plain = pickle.loads(pickle.dumps(model.fit(X, y)))
    before = model.coefs_[0].copy()
    change = flat(model.set_params(weight_decay=2.0).fit(X, y)) - flat(plain.fit(X, y))
    np.testing.assert_allclose(change, [*(-0.2 * before[:, 0]), 0], atol=1e-15)


def test_regression_does_not_depend_on_the_target_s_units():
    curve = np.sin(2 * X[:, 0]) * X[:, 1]
    small, large = (MLPRegressor(learning_rate_init=0.01).fit(X, t).predict(X) for t in (curve, 3e5 + 1e5 * curve))
    assert np.std(small - curve) < 0.1 * np.std(curve)
    np.testing.assert_allclose((large - 3e5) / 1e5, small, atol=1e-6)


def test_divergence_stops_with_a_message_and_leaves_no_nan():
    model = MLPRegressor(solver="sgd", batch_size=4, max_iter=2, warm_start=True).fit(X, k)
    before = flat(model)
    with pytest.raises(DivergenceError, match="Try learning_rate_init="):
        model.set_params(learning_rate_init=100.0).fit(X, k)
    assert flat(model).tolist() == before.tolist()
    assert model.set_params(learning_rate_init=1e-3).fit(X, k).loss_ < np.var(k)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_missing_value_is_named(bad, activation):
    spoilt = X.copy()
    spoilt[41, 1] = bad
    with pytest.raises(DataError, match="row 41, column 1"):
        MLPClassifier(1, activation, max_iter=1).fit(spoilt, y)


def test_an_unfinished_fit_says_so():
    with pytest.warns(ConvergenceWarning, match="too slow") as caught:
        MLPClassifier(max_iter=5).fit(X, y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "setting",
    [{"hidden_layer_sizes": (4, 0)}, {"dropout": 1}, {"batch_size": 0}, {"solver": "newton"}, {"activation": "elu"}],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(OptionError, match=next(iter(setting))):
        MLPClassifier(**setting).fit(X, y)


def test_an_epoch_runs_over_shards():
    """Equal shards, each one batch, have the whole data's optimum when each bears its share of the penalty."""
    shards = [WeightedRows(X[part], y[part].astype(float), np.ones(20)) for part in np.split(k, 3)]
    settings = NetworkSettings(Logistic(), Rule.of("momentum"), Schedule.of("cosine", 0.2, 300), 20, alpha=1 / 3)
    descent = Descent(Network.random(2, (), np.zeros(1), "relu", np.float64, 0), settings)
    list(islice(descent.epochs(shards, 1.0), 120))
    np.testing.assert_allclose(descent.network.weights[0][:, 0], [1.308398, 0.991504], atol=2e-3)


@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_array])
def test_columns_in_wild_units_are_learnt_and_the_weights_are_in_those_units(form):
    raw = X * [1e6, 300] + (0 if form is sparse.csr_array else [0, 2000])
    targets = X[:, 0] * X[:, 1]
    model = MLPRegressor(learning_rate_init=0.01).fit(form(raw), targets)
    (first, last), (early, late) = model.coefs_, model.intercepts_
    by_hand = np.maximum(raw @ first + early, 0) @ last + late
    assert np.abs(by_hand[:, 0] - targets).max() < 0.1
    model.set_params(solver="sgd", learning_rate_init=1e-9).partial_fit(form(raw), targets)  # a new run, from there
    np.testing.assert_allclose(model.predict(raw), by_hand[:, 0], atol=1e-4)


def test_a_run_on_wild_columns_resumes_exactly():
    raw, stepwise = X * 1000 + 1.7e9, MLPClassifier()
    for _ in range(5):
        stepwise.partial_fit(raw, y, classes=[False, True])
    assert (stepwise.coefs_[0] == MLPClassifier(max_iter=5).fit(raw, y).coefs_[0]).all()


def test_a_fit_far_worse_than_a_constant_is_not_called_converged():
    with pytest.warns(ConvergenceWarning, match="scale the columns"):
        model = MLPRegressor((), learning_rate_init=0.05, max_iter=1000).fit(X + 1.7e9, X[:, 0])
    assert model.score(X + 1.7e9, X[:, 0]) < -1 and model.diagnosis_ != "converged"


def test_a_stream_of_single_rows_is_not_taken_for_divergence():
    model, targets = MLPRegressor(), 20 * X[:, 0]
    for row in np.tile(k, 5):
        model.partial_fit(X[[row]], targets[[row]])
    assert model.score(X, targets) > 0.1


@pytest.mark.parametrize("family", PEERS, ids=repr)
def test_a_network_learns_every_family_as_well_as_the_true_scores(family):
    class OfFamily(MLPRegressor):
        _family = family

    X, labels, _, offsets = draw(family, 2000, 2)
    X, true_scores = np.c_[X, offsets], X.sum(axis=1) / 2 + offsets
    true_scores += family.best_constant(labels, np.ones(2000), true_scores)
    scores = OfFamily(8, learning_rate_init=0.01, batch_size=100, max_iter=30).fit(X, labels).predict(X)
    assert family.deviance(scores, labels).mean() < 1.03 * family.deviance(true_scores, labels).mean()
