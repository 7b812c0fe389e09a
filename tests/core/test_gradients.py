"""Every loss and penalty, against finite differences."""

import numpy as np
import pytest

from oddsmith import check_gradient
from oddsmith.core.losses import Hinge, Logistic, Softmax, Squared, SquaredSigmoid, evaluate, terms
from oddsmith.core.penalty import Penalty

SMOOTH = [Logistic(), Squared(), SquaredSigmoid()]


@pytest.mark.parametrize("loss", [*SMOOTH, Hinge(), Hinge(0.0), Softmax()], ids=repr)
def test_slopes(loss):
    random, outputs = np.random.default_rng(0), 3 if isinstance(loss, Softmax) else 1
    scores = np.r_[4 * random.standard_normal((8, outputs)), np.zeros((1, outputs)), np.ones((1, outputs))]
    targets, weights = np.arange(10.0) % max(outputs, 2), random.uniform(0.5, 2, 10)
    slopes = np.empty_like(scores)
    evaluate(loss, scores, targets, weights, slopes)
    check = check_gradient(lambda at: evaluate(loss, at, targets, weights, np.empty_like(at)), slopes, scores)
    assert check.ok, str(check)
    assert len(check.kinks) == isinstance(loss, Hinge)


@pytest.mark.parametrize("score", [-20.0, -1.5, 0.0, 0.3, 9.0])
@pytest.mark.parametrize("loss", SMOOTH, ids=repr)
def test_curvatures(loss, score):
    assert check_gradient(lambda at: terms(loss, float(at), 1.0)[1], terms(loss, score, 1.0)[2], score).ok


@pytest.mark.parametrize("l1_ratio", [0.0, 0.4, 1.0])
def test_penalties(l1_ratio):
    penalty = Penalty.uniform(3, 0.5, l1_ratio)
    check = check_gradient(penalty.value, penalty.gradient, [[1.0, -2.0], [0.0, 0.3], [-1e-3, 5.0]])
    assert check.ok and check.kinks == (((1, 0),) if l1_ratio else ())
