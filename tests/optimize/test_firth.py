import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import log_softmax

from oddsmith import OptionError
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.optimize.firth import Firth, firth


def fit(X, codes, weights=None, n_outputs=1):
    weights = np.ones(len(codes)) if weights is None else weights
    return firth(Matrix.of(X), np.asarray(codes, np.float64), weights, n_outputs=n_outputs, intercept=True)


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("counts", [[[4, 2], [0, 3]], [[1, 0], [0, 1]], [[5, 0, 2], [0, 3, 40]]])
def test_a_saturated_table_gains_a_half_in_every_cell(layout, counts):
    counts = np.array(counts, dtype=float)
    groups, codes = np.indices(counts.shape).reshape(2, -1)
    n_outputs = 1 if counts.shape[1] == 2 else 3
    found = fit(layout(1.7e9 + groups[:, None]), codes, counts.ravel(), n_outputs)
    leads = np.log((counts[:, 1:] + 0.5) / (counts[:, :1] + 0.5))
    slopes = found.weights[0] if n_outputs == 1 else found.weights[0, 1:] - found.weights[0, 0]
    assert found.converged and slopes == pytest.approx(leads[1] - leads[0], abs=1e-7)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_separated_classes_reach_the_penalised_likelihoods_maximum(n_classes):
    X = np.random.default_rng(0).standard_normal((30, 2))
    codes, rows = np.argsort(np.argsort(X[:, 0])) * n_classes // 30, np.c_[X, np.ones(30)]

    def objective(flat):
        logs = log_softmax(np.c_[np.zeros(30), rows @ flat.reshape(-1, 3).T], axis=1)
        parts = (
            np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(np.exp(logs[:, 1:]), rows, strict=True)
        )
        return -logs[np.arange(30), codes].sum() - np.linalg.slogdet(sum(parts))[1] / 2

    found = fit(X, codes, n_outputs=1 if n_classes == 2 else 3)
    coefficients = np.vstack([found.weights, found.intercept]).T
    leads = coefficients if n_classes == 2 else coefficients[1:] - coefficients[0]
    assert leads.ravel() == pytest.approx(minimize(objective, np.zeros(leads.size), tol=1e-9).x, abs=1e-3)


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_many_rows_fit_as_their_counts_do_and_a_fit_restarts_where_it_ended(n_outputs):
    random = np.random.default_rng(1)
    X, codes, counts = random.standard_normal((200, 9)), random.integers(0, max(n_outputs, 2), 200), np.arange(200)
    counted, rows = fit(X, codes, counts + 0.0, n_outputs), np.repeat(np.arange(200), counts)
    assert fit(X[rows], codes[rows], n_outputs=n_outputs).weights == pytest.approx(counted.weights, abs=1e-9)
    assert Firth(Matrix.of(X), codes + 0.0, counts + 0.0, n_outputs, True).solve(counted).n_iter == 0


def test_a_repeated_column_shares_the_weight():
    x, codes = np.arange(8.0)[:, None], np.arange(8) // 4
    once, twice = fit(x, codes), fit(np.c_[x, x], codes)
    assert twice.weights[:, 0] == pytest.approx([once.weights[0, 0] / 2] * 2)
    assert once.unique and not twice.unique


def test_a_large_model_is_refused():
    with pytest.raises(OptionError, match="5,000 terms"):
        fit(csr_array((4, 5000)), [0, 1, 0, 1])
