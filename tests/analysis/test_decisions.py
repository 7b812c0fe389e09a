from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit, logit, softmax

from oddsmith import OptionError
from oddsmith.analysis.evaluation.decisions import cost_matrix, decide, threshold_for
from oddsmith.analysis.evaluation.metrics import Outcomes, evaluate

EVEN = np.array([0.5, 0.5])


def label(*classes):
    return SimpleNamespace(classes=classes, position={name: k for k, name in enumerate(classes)}.get)


def test_class_names_may_hold_the_marks_of_a_rule():
    costs = cost_matrix(["<=50K:DESC:def=5", "DESC:def:x=0.5"], label("<=50K", "DESC:def", "x"), np.full(3, 1 / 3))
    assert costs.tolist() == [[0, 5, 1], [1, 0, 0.5], [1, 1, 0]]


@pytest.mark.parametrize("rule", ["a:z=1", "a=1", "a:b", "a:b=many", "a:b=inf", "a:b=nan", "", "balance"])
def test_a_bad_rule_is_named(rule):
    with pytest.raises(OptionError, match=f"--cost {rule!r}"):
        cost_matrix([rule], label("a", "b"), EVEN)


def test_balanced_costs_put_the_threshold_at_the_base_rate():
    costs = cost_matrix(["balanced"], label("0", "1"), np.array([188, 12]) / 200)
    assert threshold_for(costs) == pytest.approx(12 / 200)
    assert decide(logit([[0.0599], [0.0601]]), costs).tolist() == [0, 1]


def test_a_score_of_zero_is_positive():
    assert decide(np.zeros((1, 1))) == decide(np.zeros((1, 1)), 1 - np.eye(2)) == 1


def test_no_other_class_has_a_lower_expected_cost():
    random = np.random.default_rng(0)
    scores, costs = random.normal(size=(50, 4)), random.uniform(-1, 5, (4, 4))
    for row, chosen in zip(softmax(scores, axis=1), decide(scores, costs), strict=True):
        assert chosen == min(range(4), key=lambda k: sum(row[true] * costs[true, k] for true in range(4)))


def test_the_table_holds_the_threshold_in_use_and_reaches_a_rare_class():
    random = np.random.default_rng(0)
    scores, costs = random.normal(size=(20_000, 1)) - 6, np.array([[0.0, 1], [70, 0]])
    y = random.random(20_000) < expit(scores[:, 0])
    found = evaluate(Outcomes.of(scores, y, np.ones(20_000), EVEN, costs), EVEN, costs)
    table = found.thresholds.table(costs)
    assert [line["cost"] for line in table if line["threshold"] == 1 / 71] == [pytest.approx(found.cost)]
    assert any(line["flagged"] == pytest.approx(0.01, abs=0.002) for line in table)
