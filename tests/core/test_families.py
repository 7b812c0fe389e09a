"""Each family against its definition in 90-digit arithmetic, in NumPy and compiled."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest
from sklearn.metrics import mean_tweedie_deviance

from oddsmith import OptionError
from oddsmith.core.curvature import curvatures, summed_fenchel_gaps
from oddsmith.core.families import FAMILIES, Binomial, Gamma, Poisson, Squared, Tweedie, family_named, tweedie
from oddsmith.core.losses import Hinge, evaluate
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.glm import GLM
from tests.exact import exact_loss

LABELS = {
    Squared(): [-3.0, 0.0, 0.4],
    Poisson(): [0.0, 0.3, 7.0, 1e9],
    Gamma(): [1e-9, 0.3, 1e9],
    Tweedie(1.1): [0.0, 0.3, 1e9],
    Tweedie(1.9): [0.0, 1e-9, 7.0],
    Binomial(): [0.0, 1e-9, 0.3, 1.0],
}
families = pytest.mark.parametrize("family", LABELS, ids=repr)


@families
def test_value_slope_and_curvature_keep_their_digits_near_and_far(family):
    for label in LABELS[family]:
        best = np.clip(family.link(label), -25, 25)
        for score in best + np.array([-30, -2, -0.12, -1e-4, 1e-4, 0.13, 2, 30]):
            truth = [float(mpmath.diff(lambda at, y=label: exact_loss(family, at, y), score, n)) for n in range(3)]
            scores, targets, slopes = np.array([[score]]), np.array([label]), np.empty((1, 1))
            value = evaluate(family, scores, targets, np.ones(1), slopes)
            compiled = value, slopes.item(), curvatures(family, scores, targets).item()
            assert compiled == pytest.approx(truth, rel=1e-9, abs=0)
            assert family.value_and_derivatives(score, label) == pytest.approx(truth, rel=1e-9, abs=0)


@families
def test_a_row_s_gap_bounds_the_true_one_and_is_tight_for_small_shifts(family):
    """The conjugate's supremum is at the score whose slope the dual point is."""
    for label in LABELS[family]:
        score = np.clip(family.link(label), -3, 20) + 0.7
        for move in (-0.6, -0.02, -1e-3, 1e-3, 0.02, 0.6):

            def loss(at, y=label):
                return exact_loss(family, at, y)

            other = mpmath.mpf(score + move)
            dual = mpmath.diff(loss, other)
            truth, shift = float(loss(score) - loss(other) + dual * (other - score)), dual - mpmath.diff(loss, score)
            rows = np.array([[score]]), np.array([label]), np.array([2.0]), np.array([[2 * float(shift)]])
            gap = summed_fenchel_gaps(family, *rows) / 2
            assert truth * (1 - 1e-10) <= gap <= truth * (1 + abs(move))


@pytest.mark.parametrize("power", [0, 1, 1.3, 2])
def test_deviance_matches_scikit_learn(power):
    random, family = np.random.default_rng(0), tweedie(power)
    labels, means = random.gamma(1, size=(2, 50))
    labels[:9] *= power == 2
    ours = family.deviance(family.link(means)[:, None], labels).mean()
    assert ours == pytest.approx(mean_tweedie_deviance(labels, means, power=power), rel=1e-12)


@families
def test_the_best_constant_leaves_no_slope(family):
    random = np.random.default_rng(0)
    labels, weights, offsets = random.random((3, 30))
    offsets *= family.link_name != "logit"
    slopes = family.value_and_derivatives(family.best_constant(labels, weights, offsets) + offsets, labels)[1]
    assert weights @ slopes == pytest.approx(0, abs=1e-12)


@families
def test_a_row_of_no_weight_adds_nothing_whatever_its_score(family):
    scores, slopes = np.array([[1e100], [-1e100]]), np.empty((2, 1))
    assert evaluate(family, scores, np.full(2, 0.5), np.zeros(2), slopes) == 0
    assert not slopes.any()


def test_a_family_is_found_by_its_name_and_equals_no_other():
    every = {*LABELS, *(kind() for kind in FAMILIES.values())}
    assert len(every) == len(FAMILIES) + 2
    assert all(family and family_named(family.name, **family.settings) == family for family in every)


@pytest.mark.parametrize("power", [-1, 0.5, 3])
def test_a_power_with_no_convex_loss_is_refused(power):
    with pytest.raises(OptionError, match=f"power={power}"):
        tweedie(power)


def test_the_certified_solvers_refuse_another_loss_by_name():
    with pytest.raises(OptionError, match="Hinge"):
        GLM.of(Matrix.of(np.eye(2)), np.arange(2.0), np.ones(2), Hinge())


def test_using_a_family_imports_no_numba():
    script = (
        "import sys, numpy as np; from oddsmith.core.families import family_named as named;"
        "assert named('tweedie').deviance(np.zeros(1), np.ones(1)) == 0 and 'numba' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
