import mpmath
import numpy as np
import pytest

from oddsmith.core.curvature import apply_hessian, curvatures, summed_fenchel_gaps
from oddsmith.core.families import Logistic, Softmax
from oddsmith.core.losses import compiled_probabilities, evaluate
from oddsmith.core.probabilities import probabilities as numpy_probabilities
from oddsmith.native.elementary import exp_negative, log1p


def test_exp_and_log1p_are_good_to_the_last_digits():
    for x in -np.geomspace(1e-20, 700, 500):
        assert exp_negative(x) == pytest.approx(float(mpmath.exp(x)), rel=5e-16, abs=0)
    for x in np.r_[np.geomspace(1e-300, 1, 300), np.linspace(0, 9, 300), 1e6]:
        assert log1p(x) == pytest.approx(float(mpmath.log1p(x)), rel=5e-16, abs=0)
    assert exp_negative(-np.inf) == 0
    assert np.isnan(exp_negative(np.nan))


@pytest.mark.parametrize("score", [-1e300, -700, -40, -1e-9, 0, 2, 40, 700, 1e300])
def test_cross_entropy_keeps_its_precision_at_any_score(score):
    value, slope = float(mpmath.log1p(mpmath.exp(-score))), float(-1 / (1 + mpmath.exp(score)))
    for loss, scores in (Logistic(), [[score]]), (Softmax(), [[0, score]]):
        scores = np.array(scores, dtype=float)
        slopes = np.empty_like(scores)
        assert evaluate(loss, scores, np.ones(1), np.ones(1), slopes) == pytest.approx(value, rel=1e-15, abs=0)
        assert slopes[0, -1] == pytest.approx(slope, rel=1e-15, abs=0)


@pytest.mark.parametrize(("loss", "n_outputs"), [(Logistic(), 1), (Softmax(), 4)])
def test_curvature_and_conjugate_match_their_definitions(loss, n_outputs):
    random = np.random.default_rng(0)
    scores, changes = random.standard_normal((2, 50, n_outputs)) * [[[3]], [[0.1]]]
    targets, weights = random.integers(max(n_outputs, 2), size=50).astype(float), random.random(50)
    above, below, shifts = np.empty_like(scores), np.empty_like(scores), changes.copy()
    evaluate(loss, scores + 1e-5 * changes, targets, weights, above)
    evaluate(loss, scores - 1e-5 * changes, targets, weights, below)
    apply_hessian(curvatures(loss, scores, targets), weights, shifts)
    np.testing.assert_allclose(shifts, (above - below) / 2e-5, atol=1e-10)

    p = compiled_probabilities(scores)
    np.testing.assert_allclose(p, numpy_probabilities(scores), rtol=1e-14)
    q = p + (np.c_[-shifts, shifts] if n_outputs == 1 else shifts) / weights[:, None]
    divergence = weights @ (q * np.log(q / p)).sum(axis=1)
    assert divergence <= summed_fenchel_gaps(loss, scores, targets, weights, shifts) <= 1.001 * divergence
    assert summed_fenchel_gaps(loss, scores, targets, weights, 100 * shifts) == np.inf


@pytest.mark.parametrize("n_rows", [8, 15, 40])
def test_the_sum_does_not_depend_on_where_the_arrays_lie(n_rows):
    random = np.random.default_rng(0)
    for _ in range(50):
        given, sums = (random.normal(size=n_rows), random.integers(2, size=n_rows), random.random(n_rows)), set()
        for gap in (0, 1, 8, 500):
            scores, targets, weights, slopes = (row[:n_rows] for row in np.zeros((4, n_rows + gap)))
            scores[:], targets[:], weights[:] = given
            sums.add(evaluate(Logistic(), scores[:, None], targets, weights, slopes[:, None]))
        assert len(sums) == 1
