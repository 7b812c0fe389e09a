import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, softmax
from sklearn import metrics

from oddsmith.analysis.evaluation.metrics import Outcomes, evaluate

EVEN = np.array([0.5, 0.5])


def measure(scores, targets, weights=None, rates=EVEN, costs=None, groups=None):
    scores = np.asarray(scores, float).reshape(len(targets), -1)
    weights = np.ones(len(targets)) if weights is None else weights
    outcomes = Outcomes.of(scores, np.asarray(targets, float), weights, rates, costs)
    return evaluate(outcomes if groups is None else outcomes._replace(groups=groups + 1), rates, costs)


@pytest.mark.parametrize("seed", range(5))
def test_two_classes_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    scores, weights = random.normal(size=300).round(1), random.uniform(0.1, 3, 300)  # rounding makes ties
    y = random.random(300) < expit(scores)
    found = measure(scores, y, weights)
    assert found.accuracy == pytest.approx(metrics.accuracy_score(y, scores >= 0, sample_weight=weights))
    assert found.log_loss == pytest.approx(metrics.log_loss(y, expit(scores), sample_weight=weights))
    assert found.auc == pytest.approx(metrics.roc_auc_score(y, scores, sample_weight=weights))
    assert found.confusion == pytest.approx(metrics.confusion_matrix(y, scores >= 0, sample_weight=weights))
    for line in found.thresholds.table(None):
        flagged = expit(scores) >= line["threshold"]
        assert line["precision"] == pytest.approx(metrics.precision_score(y, flagged, sample_weight=weights))
        assert line["recall"] == pytest.approx(metrics.recall_score(y, flagged, sample_weight=weights))
        assert line["lift"] == pytest.approx(line["precision"] / np.average(y, weights=weights))


def test_many_classes_and_their_baseline():
    random = np.random.default_rng(0)
    scores, y, rates = random.normal(size=(200, 4)), random.integers(4, size=200), np.array([0.1, 0.2, 0.4, 0.3])
    found = measure(scores, y, rates=rates)
    assert found.log_loss == pytest.approx(metrics.log_loss(y, softmax(scores, axis=1)))
    assert found.accuracy == (scores.argmax(axis=1) == y).mean()
    assert found.auc is None
    always = {"accuracy": (y == 2).mean(), "log_loss": metrics.log_loss(y, np.tile(rates, (200, 1)))}
    always |= {"top_3_accuracy": (y > 0).mean(), "macro_f1": metrics.f1_score(y, np.full(200, 2), average="macro")}
    assert found.baseline == pytest.approx(always)


def test_regression_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    y, weights = random.normal(size=100) - 5, random.uniform(0.1, 3, 100)
    estimates = y + random.normal(size=100) / 2
    found = measure(estimates, y, weights, rates=np.array([-4.0]))
    assert found.rmse == pytest.approx(metrics.root_mean_squared_error(y, estimates, sample_weight=weights))
    assert found.mae == pytest.approx(metrics.mean_absolute_error(y, estimates, sample_weight=weights))
    assert found.r2 == pytest.approx(metrics.r2_score(y, estimates, sample_weight=weights))
    assert found.baseline["r2"] == pytest.approx(metrics.r2_score(y, np.full(100, -4.0), sample_weight=weights))


def test_the_r2_interval_of_a_constant_holds_the_truth():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):  # on fresh rows, a constant c has an R² of −c²
        low, high = measure(np.zeros(50), random.normal(size=50), rates=np.array([0.0])).intervals["r2"]
        fitted = measure(np.full(50, (y := random.normal(size=50)).mean()), y, rates=np.array([0.0])).intervals["r2"]
        covered.append([low <= 0 <= high, fitted[0] <= -(y.mean() ** 2) <= fitted[1]])
    assert np.mean(covered, axis=0).min() >= 0.9


def test_extreme_scores_keep_their_loss_and_order():
    found = measure([-1000, 800, 900], [1, 0, 1])
    assert found.log_loss == pytest.approx(600)
    assert found.auc == 0.5


@pytest.mark.parametrize("right", [0, 730, 1000])
def test_the_accuracy_interval_is_wilsons(right):
    found = measure(np.ones(1000), np.arange(1000) < right)
    expected = stats.binomtest(right, 1000).proportion_ci(method="wilson")
    assert found.intervals["accuracy"] == pytest.approx(tuple(expected), abs=1e-4)


@pytest.mark.parametrize("n_groups", [3, 10, 200])
def test_a_few_groups_get_students_interval(n_groups):
    misses, groups = 10 + np.random.default_rng(0).random(n_groups), np.repeat(np.arange(n_groups), 7)
    low, high = measure(misses[groups], np.zeros(len(groups)), rates=np.zeros(1), groups=groups).intervals["mae"]
    assert high - low == pytest.approx(np.ptp(stats.ttest_1samp(misses, 0).confidence_interval()), rel=0.01)


@pytest.mark.parametrize("copies", [1, 5])
def test_intervals_cover_the_truth_95_times_in_100_even_when_rows_come_in_groups(copies):
    random = np.random.default_rng(0)

    def draw(n, copies):
        scores, noise = random.normal(size=n) * 1.5, random.logistic(size=n)
        groups = np.repeat(np.arange(n), copies)
        scores, values = scores[groups], (scores + noise)[groups]
        return measure(scores, values > 0, groups=groups), measure(scores, values, rates=np.zeros(1), groups=groups)

    classes, values = draw(400_000, 1)
    truth, covered = classes.measures | values.measures, []
    for _ in range(300):
        classes, values = draw(300, copies)
        covered.append([low <= truth[k] <= high for k, (low, high) in (classes.intervals | values.intervals).items()])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 8, abs=0.04)


def test_an_unseen_class_is_a_mistake_but_has_no_loss():
    found = measure([2, -2, 2, 2], [1, 0, -1, -1])
    assert (found.rows, found.accuracy, found.auc) == (4, 0.5, 1.0)
    assert found.log_loss == pytest.approx(np.log1p(np.exp(-2)))


def test_one_class_alone_has_no_auc():
    assert measure([1, -1], [1, 1]).to_dict()["auc"] is None


def test_each_of_many_classes_has_the_curves_of_scikit_learn():
    random = np.random.default_rng(0)
    scores, weights = 2 * random.standard_normal((3000, 4)), random.random(3000)
    classes = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
    curves = measure(scores, classes, weights, np.full(4, 0.25)).class_curves
    for own, (hits, alarms) in enumerate(curves):
        truth = classes == own, softmax(scores, axis=1)[:, own]
        false_rate, recall, _ = metrics.roc_curve(*truth, sample_weight=weights, drop_intermediate=False)
        assert [hits[-1], alarms[-1]] == pytest.approx([weights @ truth[0], weights @ ~truth[0]])
        apart = np.hypot(false_rate[:, None] - alarms / alarms[-1], recall[:, None] - hits / hits[-1])
        assert apart.min(axis=0).max() < 1e-9
        assert np.diff(hits / hits[-1]).max() < 0.02


@pytest.mark.parametrize("n_wrong", [0, 7, 40])
def test_where_every_mistake_costs_the_same_the_cost_has_the_interval_of_the_error_rate(n_wrong):
    found = measure(np.ones((40, 1)), np.arange(40) >= n_wrong, costs=np.array([[0.0, 3], [3, 0]]))
    low, high = found.intervals["accuracy"]
    assert found.intervals["cost"] == pytest.approx((3 * (1 - high), 3 * (1 - low)))
    assert high - low > 0.05
