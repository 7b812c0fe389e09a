import numpy as np
import pytest

from oddsmith.core.matrix.gram import narrow_gram, suits_narrow_gram


@pytest.mark.skipif(not suits_narrow_gram(10), reason="this processor's Gram matrices go to BLAS")
@pytest.mark.parametrize("layout", [np.asarray, np.float32, lambda X: np.asfortranarray(X)[1:]])
@pytest.mark.parametrize("n_columns", [1, 7, 8, 15, 16, 17, 50, 256])
def test_equals_the_plain_product(layout, n_columns):
    random = np.random.default_rng(n_columns)
    X, centre = layout(random.random((5000, n_columns))), random.random(n_columns)
    rows, weights = random.permutation(len(X))[:4901], random.random(4901)
    chosen = np.c_[X[rows] - centre, np.ones(len(rows))]
    np.testing.assert_allclose(narrow_gram(X, centre, rows, weights), chosen.T * weights @ chosen, atol=1e-10)
