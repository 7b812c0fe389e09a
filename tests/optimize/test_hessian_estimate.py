"""Classes may share a block of the estimate, unless a series of fits repays one for each."""

import numpy as np
import pytest

from oddsmith.core.families import Softmax
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.smooth.hessian_estimate import plans_for


@pytest.mark.parametrize(
    ("n_classes", "in_series", "pooled"), [(10, False, True), (10, True, False), (100, True, True)]
)
def test_a_series_of_fits_to_few_classes_begins_with_a_block_for_each(n_classes, in_series, pooled):
    X = np.zeros((20_000, 300), np.float32)
    glm = GLM.of(Matrix.of(X), np.arange(len(X)) % float(n_classes), np.ones(len(X)), Softmax(), n_classes)
    objective = Objective(glm, np.ones(300))
    assert plans_for(objective, in_series)[0].pooled is pooled
