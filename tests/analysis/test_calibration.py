import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from oddsmith.analysis.calibration import Reliability, fit_temperature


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
