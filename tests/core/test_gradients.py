"""Every loss, and the objective that the solvers see, against finite differences."""

import numpy as np
import pytest

from oddsmith import check_gradient
from oddsmith.core.families import Logistic, Softmax, Squared
from oddsmith.core.losses import Hinge, SquaredSigmoid, evaluate, value_and_derivatives
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective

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
    assert check_gradient(
        lambda at: value_and_derivatives(loss, float(at), 1.0)[1], value_and_derivatives(loss, score, 1.0)[2], score
    ).ok


@pytest.mark.parametrize("intercept", [True, False])
def test_a_penalised_objective(intercept):
    random = np.random.default_rng(0)
    X, y = random.standard_normal((40, 3)) + np.array([0, 30, 0]), np.arange(40) % 2.0
    objective = Objective(
        GLM.of(Matrix.of(X), y, random.random(40), Logistic(), 1, intercept), np.array([2.0, 0.5, 0.0])
    )
    point = random.standard_normal((3 + intercept, 1)) / 30
    assert check_gradient(lambda at: objective.at(at).value, objective.at(point).gradient, point).ok
