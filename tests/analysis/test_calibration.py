import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from oddsmith.analysis.evaluation.calibration import Reliability, fit_temperature, fit_temperature_and_shift
from oddsmith.core.probabilities import probabilities


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("distortion", [1e-3, 1.0, 300.0])
def test_the_temperature_minimises_the_smoothed_log_loss(n_classes, distortion):
    random = np.random.default_rng(0)
    true = random.normal(size=(2000, n_classes)) * 2
    y, weights = (true + random.gumbel(size=true.shape)).argmax(axis=1), random.uniform(0.5, 2, 2000)
    doubt = 1 / (np.bincount(y)[y, None] + 2)
    smoothed = np.where(np.eye(n_classes)[y] == 1, 1 - doubt, doubt / (n_classes - 1))
    best = minimize_scalar(lambda t: -weights @ (smoothed * log_softmax(t * true, axis=1)).sum(axis=1), (0.5, 2)).x
    scores = true if n_classes > 2 else true[:, 1:] - true[:, :1]
    assert fit_temperature(scores * distortion, y, weights) * distortion == pytest.approx(best, rel=1e-5)
    assert best == pytest.approx(1, abs=0.1)


def test_perfect_scores_give_platts_probability():
    y = np.arange(400) % 2
    assert fit_temperature(2.0 * y[:, None] - 1, y, np.ones(400)) == pytest.approx(np.log(201))


def test_scores_that_mislead_are_flattened_and_never_flipped():
    y = np.arange(400) % 2
    assert 0 < fit_temperature(1 - 2.0 * y[:, None], y, np.ones(400)) < 1e-5


def test_too_few_validated_rows_leave_the_scores_alone():
    y = np.arange(400) % 2
    scores = np.where(np.arange(400) < 199, 2.0 * y - 1, np.nan)[:, None]
    assert fit_temperature(scores, y, np.ones(400)) == 1.0


def test_calibration_error_by_hand():
    predicted, happened = np.array([0.1, 0.1, 0.9, 0.9, 0.9, 1.0]), np.array([0, 1, 1, 1, 0, 1])
    error = Reliability.of_probabilities(predicted, happened, np.ones(6)).error
    assert error == pytest.approx((2 * 0.4 + 3 * (0.9 - 2 / 3)) / 6)


def drawn(n_outputs):
    random = np.random.default_rng(0)
    scores = random.standard_normal((20_000, n_outputs))
    noisy = np.log(probabilities(scores)) + random.gumbel(size=(20_000, max(n_outputs, 2)))
    return scores, noisy.argmax(axis=1).astype(float), np.ones(20_000)


@pytest.mark.parametrize("offset", [[0.7], [1.0, 0.0, -0.5]])
def test_shifted_and_shrunken_scores_are_restored(offset):
    scores, targets, weights = drawn(len(offset))
    spoilt = (scores + offset) / 4
    factor, shift = fit_temperature_and_shift(spoilt, targets, weights)
    np.testing.assert_allclose(probabilities(factor * spoilt + shift), probabilities(scores), atol=0.03)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_a_shift_that_could_be_chance_is_left_out(n_outputs):
    scores, targets, weights = drawn(n_outputs)
    factor, shift = fit_temperature_and_shift(scores / 4, targets, weights)
    assert factor == fit_temperature(scores / 4, targets, weights, by_class=False)
    assert not shift.any()


def test_many_small_classes_are_not_flattened_by_one_mistake_in_all():
    scores = 6 * np.random.default_rng(0).normal(size=(600, 30))
    classes = (scores + np.random.default_rng(1).gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_temperature(scores, classes, np.ones(600), by_class=False) == pytest.approx(1, abs=0.1)
    assert fit_temperature(scores, scores.argmax(axis=1), np.ones(600), by_class=False) < 10
