import numpy as np
import pytest
from scipy import sparse

from oddsmith.core.matrix.moments import column_moments


@pytest.mark.parametrize("storage", [np.asarray, np.asfortranarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_parts", [1, 3])
def test_moments_are_numpys_whatever_the_storage_and_the_parts(storage, n_parts):
    random = np.random.default_rng(0)
    X = np.float32(random.standard_normal((90_001, 8)) * (random.random((90_001, 8)) < 0.6)).astype(float)
    weights = random.integers(0, 4, len(X)).astype(float)
    found = column_moments((storage(X[part::n_parts].copy()), weights[part::n_parts]) for part in range(n_parts))
    written_out = X.repeat(weights.astype(int), axis=0)
    np.testing.assert_allclose([found.mean, found.variance], [written_out.mean(0), written_out.var(0)], atol=1e-11)
    stored = X != 0 if storage is sparse.csr_array else np.ones_like(X)
    np.testing.assert_array_equal(found.stored_weight, weights @ stored)


def test_neither_an_offset_nor_a_row_of_weight_zero_costs_digits():
    X = np.array([[np.inf], [1e15], [1e15 + 1], [1e15 + 2]])
    found = column_moments([(X, np.array([0.0, 1, 1, 1]))])
    assert (found.mean[0], found.variance[0]) == (1e15 + 1, pytest.approx(2 / 3))
