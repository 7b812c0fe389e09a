import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from oddsmith import DataError, LogisticRegression, OptionError, SeparationError
from oddsmith.support.errors import CollinearityWarning

STEPS = np.arange(12)
LABELS = np.array([0, 0, 1, 0, 0, 1, 0, 1, 1, 0, 1, 1])


def fit(X, y, sample_weight=None, **settings):
    return LogisticRegression(tol=1e-12, **settings).fit(X, y, sample_weight)


def close(expected):
    return pytest.approx(expected, rel=1e-6, abs=1e-6)


def blobs(n_rows=300, n_columns=5, n_classes=2, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns))
    scores = X @ random.standard_normal((n_columns, n_classes)) * 2 / np.sqrt(n_columns)
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


@parametrize_with_checks([LogisticRegression()])
def test_follows_scikit_learns_protocol(estimator, check):
    check(estimator)


def test_timestamps_need_no_scaling():
    X = (1.7e9 + 86400.0 * STEPS)[:, None]
    model = fit(X, LABELS)
    assert model.coef_[0, 0] == pytest.approx(3.818373e-6, rel=1e-6)
    assert (model.intercept_[0], model.objective_) == close((-6493.0484, 6.804682))
    assert model.predict_proba(X)[[0, -1], 1] == close([0.140096, 0.859904])


def test_quasi_separation_names_the_column():
    X, y = pd.DataFrame({"noise": [1, 2, 3] * 3, "flag": [0] * 6 + [1] * 3}), [0, 0, 0, 0, 1, 1, 1, 1, 1]
    with pytest.raises(SeparationError, match="by column 'flag',"):
        fit(X, y, C=np.inf)
    model = fit(X[["flag"]], y)
    assert (model.coef_[0, 0], model.intercept_[0]) == close((0.904301, -0.063821))


@pytest.mark.parametrize("n_rows", [40, 30_000])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kind", ["complete", "along a diagonal", "one row"])
@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-12])
def test_separation_is_never_certified(kind, n_classes, n_rows, tol):
    X, y = blobs(n_rows, 4, n_classes)
    if kind == "complete":
        y = np.digitize(X[:, 0] + X[:, 1], [-0.5, 0.5][: n_classes - 1])
    else:
        lifted = (y == 1) & (X[:, 2] > 0) if kind == "along a diagonal" else np.arange(n_rows) == 7
        X[:, 1] = X[:, 0] = np.round(X[:, 0] * 8)
        X[lifted, 1] += 1
    with pytest.raises(SeparationError) as raised:
        LogisticRegression(C=np.inf, tol=tol).fit(X, y)
    assert {0, 1} <= set(raised.value.columns)


def test_collinear_columns_are_reported():
    X, y = np.c_[np.eye(3)[STEPS // 4], np.full(12, 5.0)], [1, 0, 0, 0, 1, 1, 0, 0, 1, 1, 1, 0]
    with pytest.warns(CollinearityWarning, match="not unique"):
        model = fit(X, y, C=np.inf)
    assert model.predict_proba(X)[::4, 1] == close([0.25, 0.5, 0.75])
    assert model.objective_ == close(7.271270)
    model = fit(X, y)
    assert [*model.coef_[0], *model.intercept_] == close([-0.505240, 0, 0.505240, 0, 0])


STORAGES = {
    "float64": np.array,
    "float32": np.float32,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "CSR": sparse.csr_array,
    "CSC": lambda X: sparse.csc_matrix(X, dtype=np.float32),
    "COO": sparse.coo_array,
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
}


@pytest.mark.parametrize("store", STORAGES.values(), ids=STORAGES)
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("offset", "intercept"), [(2000, -685.88367), (10, -6.792627)])
def test_storage_and_row_order_change_nothing(store, order, offset, intercept):
    X = np.c_[offset + STEPS, STEPS % 3].astype(float)
    model = fit(store(X[::order]), LABELS[::order])
    assert [*model.coef_[0], *model.intercept_, model.objective_] == close([0.341252, 1.503224, intercept, 4.334769])
    assert model.predict_proba(store(X))[0, 1] == close(0.032923)


def test_weights_equal_repeated_rows():
    X, y, weights = np.array([[0.0, 1, 2, 3, 4, 500]]).T, np.array([0, 1, 0, 1, 1, 0]), [3, 1, 2, 1, 4, 0]
    for model in fit(X, y, weights), fit(X.repeat(weights, axis=0), y.repeat(weights)):
        assert (model.coef_[0, 0], model.intercept_[0]) == close((1.046396, -2.022687))


def test_balanced_classes_shift_the_log_odds():
    X, y = np.repeat([[0], [1]], 100, axis=0), [1] * 2 + [0] * 98 + [1] * 10 + [0] * 90
    model = fit(X, y, C=np.inf, class_weight="balanced")
    assert model.predict_proba([[0], [1]])[:, 1] == close([0.242268, 0.635135])


def test_very_low_scores_keep_their_probabilities():
    model = fit(*blobs(n_classes=3))
    model.intercept_ = np.array([-1000.0, -1001, -1002])
    assert model.predict_proba(np.zeros((1, 5)))[0] == close([0.665241, 0.244728, 0.090031])
    assert model.predict_log_proba(np.zeros((1, 5)))[0] == pytest.approx(np.log([0.665241, 0.244728, 0.090031]), 1e-5)


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    ("n_rows", "n_columns", "density"), [(200, 5, 1), (9000, 60, 1), (60, 900, 1), (4000, 3000, 0.01)]
)
@pytest.mark.parametrize("intercept", [True, False])
def test_agrees_with_scikit_learn(n_rows, n_columns, density, n_classes, intercept):
    X, y = blobs(n_rows, n_columns, n_classes)
    if density < 1:
        X = sparse.csr_array(
            X * (np.random.default_rng(0).random(X.shape) < density * 40 / np.sqrt(1 + np.arange(n_columns)))
        )
    settings = {"C": 0.1, "fit_intercept": intercept, "class_weight": {1: 2.0}}
    peer = linear_model.LogisticRegression(solver="newton-cg", tol=1e-10, **settings).fit(X, y)
    model = fit(X, y, **settings)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)


def test_a_warm_start_at_the_optimum_takes_no_step():
    X, y = blobs()
    model = LogisticRegression(warm_start=True).fit(X + 100, y)
    assert model.n_iter_[0] > 0
    assert model.fit(X + 100, y).n_iter_[0] == 0


@pytest.mark.parametrize("routing", [False, True])
def test_works_in_a_grid_search_over_a_pipeline(routing):
    X, y = blobs()
    with sklearn.config_context(enable_metadata_routing=routing):
        pipeline = make_pipeline(StandardScaler(), LogisticRegression())
        grid = GridSearchCV(pipeline, {"logisticregression__C": [1e-6, 1]}, scoring="neg_log_loss").fit(X, y)
    assert grid.best_params_ == {"logisticregression__C": 1}


@pytest.mark.parametrize("store", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("settings", [{}, {"C": "auto"}, {"l1_ratio": 1}, {"C": np.inf}])
def test_non_finite_values_are_located(store, value, settings):
    X, y = blobs()
    model = LogisticRegression(**settings).fit(X, y)
    X[17, 3] = value
    for use in (model.predict_proba, lambda X: model.fit(X, y)):
        with pytest.raises(DataError, match="row 17, column 3"):
            use(store(X))


def test_bad_input_names_its_cause():
    X, y = blobs()
    broken = sparse.csr_array(X)
    broken.indices[4] = 99
    for arguments, cause in [
        ((broken, y), "sparse matrix is malformed"),
        ((X, y * 0), "only one class"),
        ((X, y[1:]), "300 rows but y has 299"),
        ((X, y, -np.ones(300)), "not negative"),
        ((X * 1e200, y), "too large"),
        ((X, ["a", None] * 150), "missing"),
        (([["red"]] * 300, y), "must hold numbers"),
        ((X, ["a", "b", np.nan] * 100), "missing"),
        ((X, X[:, 0].astype(object)), "continuous"),
        (([[1], [1, 2]] * 150, y), "differ in length"),
        ((pd.DataFrame({"x": X[:, 0], "day": pd.Timestamp("2024-01-01")}), y), "dates and text"),
    ]:
        with pytest.raises(DataError, match=cause):
            LogisticRegression().fit(*arguments)


@pytest.mark.parametrize("settings", [{"C": 0}, {"C": "best"}, {"tol": -1}, {"penalty": "l2", "l1_ratio": 0.5}])
def test_bad_settings_are_named(settings):
    with pytest.raises(OptionError, match=next(iter(settings))):
        LogisticRegression(**settings).fit(*blobs())


@pytest.mark.filterwarnings("error")
def test_predicting_on_infinity_gives_the_error_alone():
    model = LogisticRegression().fit([[0.0, -1.0], [0.0, 1.0]], [0, 1])
    assert model.predict([[0.0, 1e200]]).tolist() == [1]
    with pytest.raises(DataError, match="row 0, column 0"):
        model.predict([[np.inf, 1.0]])
