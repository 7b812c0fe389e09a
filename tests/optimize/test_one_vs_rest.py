import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.one_vs_rest import OneVsRest


@pytest.mark.parametrize(("shared", "method"), [(0.0, "dual ascent"), (30.0, "Newton|L-BFGS")])
def test_each_gap_bounds_the_distance_to_that_tags_optimum(shared, method):
    """A column that every row shares stalls the sweeps, and the general solver must finish."""
    random = np.random.default_rng(0)
    X = (random.random((250, 600)) < 0.03) * random.random((250, 600)) / 2
    X[:, 0] = shared * random.normal(size=250)
    truth = X[:, 1:] @ random.normal(size=(599, 17)) + random.logistic(size=(250, 17)) > 1
    weights, variances = random.integers(0, 3, 250) / 1.0, random.uniform(0.2, 3, (600, 17)).astype(np.float32)
    fits = OneVsRest(Matrix.of(sparse.csr_array(X)), truth, weights, variances).fit(np.full(600, 0.5), 1e-5)
    assert all(fit.converged for fit in fits)

    for tag in (0, 16):
        fit, roots = fits[tag], np.sqrt(2.0 * variances[:, tag].astype(float))
        exact = LogisticRegression(solver="newton-cg", tol=1e-12).fit(X * roots, truth[:, tag], weights)
        values = [
            weights @ np.logaddexp(0, (1 - 2 * truth[:, tag]) * (X @ own + intercept)) + np.sum((own / roots) ** 2) / 2
            for own, intercept in ((fit.weights[:, 0], fit.intercept), (exact.coef_[0] * roots, exact.intercept_))
        ]
        assert fit.method in method.split("|")
        assert fit.objective == pytest.approx(values[0], rel=1e-12)
        assert 1 - values[1] / values[0] <= fit.gap <= 1e-5
