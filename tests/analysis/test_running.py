import numpy as np
import pytest

from oddsmith.analysis.evaluation.metrics import Outcomes, evaluate
from oddsmith.analysis.evaluation.running import RunningOutcomes


@pytest.mark.parametrize("n_classes", [1, 2, 3])
def test_means_stay_exact_when_rows_are_dropped(n_classes, monkeypatch):
    monkeypatch.setattr("oddsmith.analysis.evaluation.running.MOST_ROWS", 5000)
    random, n = np.random.default_rng(0), 40_000
    targets = np.sort(random.normal(size=n) if n_classes == 1 else random.integers(-1, n_classes, n).astype(float))
    scores = random.normal(size=(n, 3)) + (targets[:, None] == [0, 1, 2])
    scores = {1: scores[:, :1] + targets[:, None], 2: scores[:, 1:2], 3: scores}[n_classes]
    rates, costs = np.full(n_classes, 1 / n_classes), None if n_classes == 1 else 2 - 2 * np.eye(n_classes)
    outcomes, running = Outcomes.of(scores, targets, random.random(n), rates, costs), RunningOutcomes(rates, costs)
    for rows in np.split(np.arange(n), 40):
        running.add(outcomes.take(rows))

    ours, whole = running.evaluation(), evaluate(outcomes, rates, costs)
    assert ours.rows == n and "a random" in ours.notes[0]
    for name in whole.measures.keys() - {"auc", "calibration_error"}:
        assert ours.measures[name] == pytest.approx(whole.measures[name], rel=1e-10)
        assert np.diff(ours.intervals[name]) == pytest.approx(np.diff(whole.intervals[name]), rel=0.15)
    if n_classes == 2:
        assert ours.intervals["auc"][0] < whole.auc < ours.intervals["auc"][1]
        np.testing.assert_allclose(ours.confusion, whole.confusion)
