"""Each estimator goes through scikit-learn's tools beside its twin, and must give the twin's answers."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn import (
    calibration,
    compose,
    config_context,
    ensemble,
    feature_selection,
    inspection,
    linear_model,
    metrics,
    model_selection,
    multiclass,
    multioutput,
    neighbors,
    neural_network,
    semi_supervised,
)
from sklearn.base import clone
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_html_repr

import oddsmith

pytestmark = [
    pytest.mark.filterwarnings("ignore::oddsmith.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:Got `batch_size` less than 1"),
]

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.standard_normal((120, 4)), columns=list("abcd"))
AMOUNT = (2 * X.a - X.b + 0.3 * RANDOM.standard_normal(120)).to_numpy()
NOISY = AMOUNT + 0.5 * RANDOM.logistic(size=120)
TWO, THREE = np.where(NOISY > 0, "yes", "no"), np.digitize(NOISY, [-1, 1])

EXACT, ROUGH = 1e-3, 0.15  # the second is for twins that take other steps
_NETWORK = {"hidden_layer_sizes": (8,), "activation": "identity", "learning_rate_init": 0.02, "max_iter": 15}
_NETWORK |= {"batch_size": 20, "random_state": 0}
_STEPS = {"alpha": 0.03, "max_iter": 40, "tol": None, "random_state": 0}
_IN_ORDER = {"max_iter": 3, "tol": None, "shuffle": False}
CLASSIFIERS = {  # ours, its twin, and how closely they agree
    "logistic": (oddsmith.LogisticRegression(tol=1e-10), linear_model.LogisticRegression(tol=1e-8), EXACT),
    "sgd": (oddsmith.SGDClassifier(**_STEPS), linear_model.SGDClassifier("log_loss", **_STEPS), ROUGH),
    "hinge": (oddsmith.SGDClassifier("hinge", **_STEPS), linear_model.SGDClassifier(**_STEPS), ROUGH),
    "perceptron": (oddsmith.Perceptron(**_IN_ORDER), linear_model.Perceptron(**_IN_ORDER), EXACT),
    "mlp": (oddsmith.MLPClassifier(**_NETWORK), neural_network.MLPClassifier(**_NETWORK), ROUGH),
    "neighbors": (oddsmith.KNeighborsClassifier(), neighbors.KNeighborsClassifier(), EXACT),
}
REGRESSORS = {
    "least squares": (oddsmith.LinearRegression(), linear_model.LinearRegression(), EXACT),
    "sgd regressor": (oddsmith.SGDRegressor(**_STEPS), linear_model.SGDRegressor(**_STEPS), ROUGH),
    "mlp regressor": (oddsmith.MLPRegressor(**_NETWORK), neural_network.MLPRegressor(**_NETWORK), ROUGH),
    "neighbors regressor": (oddsmith.KNeighborsRegressor(), neighbors.KNeighborsRegressor(), EXACT),
}
TWINS = CLASSIFIERS | REGRESSORS
POSITIVE_REGRESSORS = {
    kind: (getattr(oddsmith, kind)(tol=1e-12, **own), getattr(linear_model, kind)(tol=1e-8, **own), EXACT)
    for kind, own in {"PoissonRegressor": {}, "GammaRegressor": {}, "TweedieRegressor": {"power": 1.5}}.items()
}


class Unseeding(np.random.RandomState):
    """Draws the same rows whether or not it is first asked to seed a model, as it is for ours but not all twins."""

    def randint(self, *_):
        return 0


def scored(*names):
    return lambda model, y: [metrics.get_scorer(name)(model.fit(X, y), X, y) for name in names]


def wrapped(wrap):
    return lambda model, y: wrap(model).fit(X, y).score(X, y)


def displayed(display, read, **options):
    def draw(model, y):
        return read(display.from_estimator(model.fit(X, y), X, y, ax=Figure().subplots(), **options))

    return draw


def selected(selector, **options):
    return lambda model, y: selector(model, **options).fit(X, y).get_support()


def boundary(model, y):
    plane = X[["a", "b"]]
    display = inspection.DecisionBoundaryDisplay
    drawn = display.from_estimator(model.fit(plane, y), plane, grid_resolution=6, ax=Figure().subplots())
    return len(np.unique(drawn.response)) > 2


def streamed(model, y):
    if not hasattr(model, "partial_fit"):
        raise AttributeError("no partial_fit")
    scores = model_selection.learning_curve(model, X, y, cv=2, exploit_incremental_learning=True, error_score="raise")
    return scores[2].shape


def self_trained(model, y):
    known = np.where(np.arange(len(y)) % 4, y == "yes", -1)
    return semi_supervised.SelfTrainingClassifier(model, max_iter=2).fit(X, known).score(X, y == "yes")


def routed(model, y):
    with config_context(enable_metadata_routing=True):
        asked = model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        weights = {"sample_weight": np.resize([0.5, 1.5], len(y))}
        return model_selection.cross_val_score(asked, X, y, cv=2, params=weights, error_score="raise").mean()


def in_pipeline(model, y):
    pipeline = make_pipeline(StandardScaler(), model).set_output(transform="pandas")
    search = model_selection.GridSearchCV(pipeline, {"standardscaler__with_std": [True]}, cv=2, error_score="raise")
    assert type(model).__name__ in estimator_html_repr(search.fit(X, y))
    return search.best_score_


FOR_ALL = {
    "pipeline": in_pipeline,
    "routing": routed,
    "stream": streamed,
    "boundary": boundary,
    "frozen": lambda model, y: FrozenEstimator(model.fit(X, y)).fit(X[:9], y[:9]).score(X, y),
    "dependence": lambda model, y: np.diff(inspection.partial_dependence(model.fit(X, y), X, ["a"]).average).sum() > 0,
    "permutation": lambda model, y: inspection.permutation_importance(
        model.fit(X, y), X, y, n_repeats=2, random_state=0
    ).importances_mean.argmax(),
    "from model": selected(feature_selection.SelectFromModel, max_features=1),
    "elimination": selected(feature_selection.RFE, n_features_to_select=2),
    "sequential": selected(feature_selection.SequentialFeatureSelector, n_features_to_select=1, cv=2),
}
FOR_CLASSIFIERS = {
    "label scorers": scored("accuracy", "balanced_accuracy", "f1_macro", "matthews_corrcoef"),
    "ranking scorers": scored("roc_auc"),
    "probability scorers": scored("neg_log_loss", "roc_auc_ovr"),
    "roc": displayed(metrics.RocCurveDisplay, lambda drawn: (drawn.roc_auc, len(drawn.fpr) > 3)),
    "precision": displayed(metrics.PrecisionRecallDisplay, lambda drawn: drawn.average_precision),
    "confusion": displayed(metrics.ConfusionMatrixDisplay, lambda drawn: drawn.confusion_matrix, normalize="all"),
    "reliability": displayed(calibration.CalibrationDisplay, lambda drawn: drawn.y_prob.std()),
    "log probabilities": lambda model, y: np.exp(model.fit(X, y).predict_log_proba(X)).std(),
    "calibrated": lambda model, y: calibration.CalibratedClassifierCV(model, cv=2).fit(X, y).predict_proba(X).std(),
    "threshold": wrapped(lambda model: model_selection.TunedThresholdClassifierCV(model, cv=2, thresholds=9)),
    "fixed threshold": wrapped(model_selection.FixedThresholdClassifier),
    "bagging": wrapped(lambda model: ensemble.BaggingClassifier(model, 3, bootstrap=False, max_features=1.0)),
    "boosting": lambda model, y: ensemble.AdaBoostClassifier(model, n_estimators=2).fit(X, y).predict(X).shape,
    "voting": wrapped(lambda model: ensemble.VotingClassifier([("only", model)], voting="soft")),
    "stacking": wrapped(lambda model: ensemble.StackingClassifier([("only", model)], cv=2)),
    "self-training": self_trained,
    "against the rest": lambda model, _: multiclass.OneVsRestClassifier(model).fit(X, THREE).score(X, THREE),
    "in pairs": lambda model, _: multiclass.OneVsOneClassifier(model).fit(X, THREE).score(X, THREE),
    "chain": lambda model, y: multioutput.ClassifierChain(model).fit(X, np.c_[y == "yes", X.c > 0]).predict(X).mean(),
}
FOR_REGRESSORS = {
    "scorers": scored("r2", "neg_mean_absolute_error", "explained_variance"),
    "errors": displayed(metrics.PredictionErrorDisplay, lambda drawn: drawn.y_pred.std()),
    "bagging": wrapped(lambda model: ensemble.BaggingRegressor(model, 3, random_state=0)),
    "boosting": wrapped(lambda model: ensemble.AdaBoostRegressor(model, n_estimators=1, random_state=Unseeding(0))),
    "voting": wrapped(lambda model: ensemble.VotingRegressor([("only", model)])),
    "stacking": wrapped(lambda model: ensemble.StackingRegressor([("only", model)], cv=2)),
    "ransac": wrapped(lambda model: linear_model.RANSACRegressor(model, min_samples=60, max_trials=2, random_state=0)),
    "target": wrapped(lambda model: compose.TransformedTargetRegressor(model, transformer=StandardScaler())),
    "outputs": lambda model, y: multioutput.MultiOutputRegressor(model).fit(X, np.c_[y, -y]).score(X, np.c_[y, -y]),
}
CASES = [
    pytest.param(*twins, tool, y, id=f"{name}, {tool_name}")
    for group, tools, y in (
        (CLASSIFIERS, FOR_CLASSIFIERS, TWO),
        (REGRESSORS, FOR_REGRESSORS, AMOUNT),
        (POSITIVE_REGRESSORS, FOR_REGRESSORS, np.exp(AMOUNT / 3)),
    )
    for name, twins in group.items()
    for tool_name, tool in (FOR_ALL | tools).items()
]


@pytest.mark.parametrize(("ours", "twin", "tolerance", "tool", "y"), CASES)
def test_a_tool_gives_what_it_gives_for_the_twin(ours, twin, tolerance, tool, y):
    try:
        expected = np.asarray(tool(clone(twin), y), float)
    except (AttributeError, ValueError):  # the twin lacks what the tool needs, such as probabilities
        with pytest.raises((AttributeError, ValueError, TypeError)):
            tool(clone(ours), y)
    else:
        np.testing.assert_allclose(np.asarray(tool(clone(ours), y), float), expected, atol=tolerance)


def test_a_bag_of_words_serves_where_a_vectorizer_does():
    texts = pd.DataFrame({"text": ["fine warm film", "dull cold film", "warm and fine", "cold dull day"] * 3})
    found = []
    for words in (oddsmith.BagOfWords(use_idf=True, norm="l2"), TfidfVectorizer()):
        columns = compose.make_column_transformer((make_union(words), "text"))
        pipeline = make_pipeline(columns, feature_selection.SelectKBest(feature_selection.chi2, k=4))
        pipeline = clone(pipeline).fit(texts, [1, 0] * 6)
        found.append((pipeline.transform(texts), [name.split("__")[-1] for name in pipeline.get_feature_names_out()]))
    assert abs(found[0][0] - found[1][0]).max() < 1e-12 and found[0][1] == found[1][1]


def test_select_from_model_keeps_all_that_a_lasso_keeps():
    y = AMOUNT + 0.4 * X.c
    ours, twin = oddsmith.LinearRegression(C=1 / 12, l1_ratio=1), linear_model.Lasso(0.1)
    for model in (ours, twin):
        assert feature_selection.SelectFromModel(model).fit(X, y).get_support().tolist() == [True, True, True, False]


@pytest.mark.parametrize("name", ["logistic", "sgd", "mlp"])
def test_at_a_score_of_zero_the_likeliest_class_is_predicted(name):
    model = clone(CLASSIFIERS[name][0]).fit(X, TWO)
    for array in model.coefs_ + model.intercepts_ if name == "mlp" else (model.coef_, model.intercept_):
        array[...] = 0
    assert set(model.predict(X)) == set(model.classes_[model.predict_proba(X).argmax(axis=1)]) == {"no"}


def test_a_network_of_thresholds_fires_at_zero_by_its_probabilities_too():
    model = oddsmith.MLPClassifier.from_weights([[[1]]], [[-1]])
    assert model.predict([[0], [1]]).tolist() == model.predict_proba([[0], [1]]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize("name", [name for name in TWINS if "neighbors" not in name])
def test_routed_weights_must_be_asked_for(name):
    for model in TWINS[name][:2]:
        with config_context(enable_metadata_routing=True), pytest.raises(UnsetMetadataPassedError):
            make_pipeline(clone(model)).fit(X, THREE, sample_weight=np.ones(len(X)))


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_labels_of_another_type_are_not_scored(name):
    for model in CLASSIFIERS[name][:2]:
        for fitted_on, scored_on in ((THREE, THREE.astype(str)), (TWO, THREE)):
            with pytest.raises(ValueError, match="Mix of label input types"):
                clone(model).fit(X, fitted_on).score(X, scored_on)


@pytest.mark.parametrize("name", TWINS)
def test_column_names_of_mixed_types_must_keep_their_order(name):
    mixed = X.set_axis(["a", 1, "c", 2.5], axis=1)
    model = clone(TWINS[name][0]).fit(mixed, THREE)
    assert len(model.predict(mixed)) == len(X)
    with pytest.raises(oddsmith.DataError, match="feature names should match"):
        model.predict(mixed.iloc[:, ::-1])


def test_alpha_under_weights_is_scikit_learns_divided_by_their_mean():
    weights = np.resize([1.0, 5.0], len(X))
    ours = oddsmith.SGDRegressor(alpha=0.6 / 3, batch_size=None).fit(X, AMOUNT, weights)
    twin = linear_model.SGDRegressor(alpha=0.6, tol=None, average=True, random_state=0).fit(
        X, AMOUNT, None, None, weights
    )
    np.testing.assert_allclose(ours.coef_, twin.coef_, atol=0.01)
