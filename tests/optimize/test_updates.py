import numpy as np
import pytest

from oddsmith import OptionError
from oddsmith.core.inputs import draw_seed
from oddsmith.optimize.descent.curves import diagnose, has_stalled
from oddsmith.optimize.descent.schedules import Schedule, epoch_order, rate_at
from oddsmith.optimize.descent.updates import RULES, Rule, blend, update


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", RULES)
def test_rules_follow_their_formulas(name, dtype):
    random = np.random.default_rng(0)
    rule, weights = Rule.of(name), random.standard_normal(37).astype(dtype)
    moments, w, m, v = rule.moments(weights), weights.astype(float), 0.0, 0.0
    for step in range(20):
        gradient = random.standard_normal(37).astype(dtype)
        update(rule, weights, gradient, *moments, 0.1, step, 0.02, 0.3)
        g = gradient + 0.02 * w
        if name == "adam":
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
            move = -0.1 * m / (1 - 0.9 ** (step + 1)) / (np.sqrt(v / (1 - 0.999 ** (step + 1))) + 1e-8)
        else:
            m = 0.9 * m - 0.1 * g
            move = {"plain": -0.1 * g, "momentum": m, "nesterov": 0.9 * m - 0.1 * g}[name]
        w = (1 - 0.1 * 0.3) * w + move
        np.testing.assert_allclose(weights, w, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", RULES)
def test_fading_values_never_turn_denormal(name):
    rule, weights = Rule.of(name, momentum=0.5, beta_2=0.5), np.ones(3, np.float32)
    moments = rule.moments(weights)
    for step in range(400):
        update(rule, weights, np.full(3, step == 0, np.float32), *moments, 0.1, step, 0.0, 5.0)
        state = np.abs(np.concatenate([weights, *moments]))
        assert ((state == 0) | (state >= np.finfo(np.float32).tiny)).all()
    assert not state.any()


def test_blending_by_one_over_the_count_gives_the_mean():
    rows, average = np.random.default_rng(0).standard_normal((9, 4)), np.zeros(4)
    for count, row in enumerate(rows, 1):
        blend(average, row, 1 / count)
    np.testing.assert_allclose(average, rows.mean(axis=0))


@pytest.mark.parametrize(
    ("name", "rates"),
    [
        ("constant", [2, 2, 2, 2]),
        ("step", [2, 2, 1, 0.25]),
        ("inverse_time", [2, 4 / 3, 1, 0.5]),
        ("cosine", [2, 1.01, 0.02, 0.02]),
    ],
)
def test_schedules(name, rates):
    assert [rate_at(Schedule.of(name, 2, 10), step) for step in (0, 5, 10, 30)] == pytest.approx(rates)


def test_each_epoch_has_its_own_repeatable_order():
    first, again, second = (epoch_order(1000, 7, epoch) for epoch in (0, 0, 1))
    assert (first == again).all() and (first != second).any()
    assert (np.sort(first) == epoch_order(1000, 7, 0, "sequential")).all()
    assert len(set(epoch_order(1000, 7, 0, "replace"))) == pytest.approx(1000 * (1 - 1 / np.e), abs=40)


def test_seeds():
    assert draw_seed(None) == 0
    assert draw_seed(np.random.RandomState(1)) == draw_seed(np.random.RandomState(1)) != 0
    with pytest.raises(OptionError, match="random_state"):
        draw_seed(-1)


EPOCHS = np.arange(30)


@pytest.mark.parametrize(
    ("curve", "diagnosis"),
    [
        (0.3 + 0.4 * 0.5**EPOCHS, "converged"),
        (0.7 * 0.3**EPOCHS, "converged"),
        (np.zeros(5), "converged"),
        (0.3 + 0.4 * 0.97**EPOCHS, "too slow"),
        (0.7 - 1e-9 * EPOCHS, "too slow"),
        (0.003 + 2.3 / (1 + np.arange(500)), "too slow"),
        (0.4 + 0.3 * 0.5**EPOCHS + 0.05 * (EPOCHS % 2), "oscillating"),
        (np.r_[0.7, np.tile([5.0, 3.0], 9)], "oscillating"),
        (0.7 * 1.1**EPOCHS, "diverging"),
        ([0.7, np.nan], "diverging"),
    ],
)
def test_diagnosis(curve, diagnosis):
    assert diagnose(list(curve)) == diagnosis


def test_a_stall_needs_a_whole_patience_without_gain():
    curve = [9, 5, 4, 4.1, 3.9999, 4.2]
    assert has_stalled(curve, 1e-3, 3)
    assert not has_stalled(curve, 1e-3, 4) and not has_stalled(curve, 1e-6, 3)
