import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from oddsmith.core.families import Logistic
from oddsmith.core.matrix.dense import Dense
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.shards import Shard
from oddsmith.optimize.passes import Linear, value_and_gradient


@pytest.fixture(params=["dense", "float32 Fortran", "sparse", "mixed"])
def pair(request):
    """A matrix of several tiles, and its values."""
    random = np.random.default_rng(0)
    X = random.standard_normal((9000, 40)).astype(np.float32) * (random.random((9000, 40)) < 0.1).astype(float)
    X[:, 2] += 4096
    X = X.astype(np.float32).astype(float)
    blocks = {
        "dense": [Dense(X)],
        "float32 Fortran": [Dense(np.asfortranarray(X, np.float32))],
        "sparse": [Sparse(sparse.csr_array(X))],
        "mixed": [Dense(X[:, :3].copy()), Sparse(sparse.csr_array(X[:, 3:], dtype=np.float32))],
    }
    return Matrix(blocks[request.param]), X


@pytest.mark.parametrize("n_outputs", [1, 3, 35])
def test_products_match_numpy(pair, n_outputs):
    stored, X = pair
    random = np.random.default_rng(1)
    basis = sparse.csr_array(np.triu(np.ones((40, 30))))
    weights, slopes = random.standard_normal((30, n_outputs)), random.standard_normal((len(X), n_outputs))
    matrix = Matrix(stored.blocks, basis)
    np.testing.assert_allclose(matrix.product(weights), X @ basis @ weights, atol=1e-8)
    np.testing.assert_allclose(matrix.transposed_product(slopes), (X @ basis).T @ slopes, atol=1e-6)
    np.testing.assert_allclose(stored.column_sums(slopes, squared=True), (X**2).T @ slopes, rtol=1e-9)


def test_only_far_columns_are_centred(pair):
    matrix, _ = pair
    assert matrix.far_centre().tolist() == [0, 0, 4096] + [0] * 37


def test_grams_and_forms_match_numpy(pair):
    matrix, X = pair
    centre, random = matrix.far_centre(), np.random.default_rng(2)
    matrix, X = matrix.centred(centre).rows(1000, 8000), np.c_[X - centre, np.ones(len(X))][1000:8000]
    rows, weights = np.arange(0, 7000, 3), random.random(2334)
    gram = (X[rows].T * weights) @ X[rows]
    np.testing.assert_allclose(matrix.gram(rows, weights), gram, atol=1e-9)
    chosen, projection = np.ix_([2, 7, 40], [2, 7, 40]), sparse.csr_array(np.eye(40)[:, [2, 7]])
    np.testing.assert_allclose(matrix.gram(rows, weights, np.float32, projection), gram[chosen], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(matrix.quadratic_forms(gram), ((X @ gram) * X).sum(axis=1))


def test_a_large_gram_of_interleaved_thin_and_full_blocks_matches_numpy():
    random = np.random.default_rng(3)
    thin = [sparse.random_array((9000, width), density=0.02, rng=random).tocsr() for width in (120, 70)]
    full = random.standard_normal((9000, 12))
    matrix = Matrix([Sparse(thin[0]), Dense(full), Sparse(thin[1])])
    rows, weights = random.permutation(9000)[:8500], random.random(8500)
    X = np.c_[thin[0].toarray(), full, thin[1].toarray(), np.ones(9000)][rows]
    np.testing.assert_allclose(matrix.gram(rows, weights), (X.T * weights) @ X, atol=1e-9)


@pytest.mark.parametrize("n_columns", [1, 15, 16, 17, 600])
@pytest.mark.parametrize(
    "layout", [np.asarray, np.float32, np.asfortranarray, lambda X: X[::-1], lambda X: np.tile(X, 2)[:, ::2]]
)
def test_a_pass_matches_numpy_at_any_width_and_layout(layout, n_columns):
    random = np.random.default_rng(n_columns)
    X, levels = layout(random.standard_normal((1003, n_columns)))[2:], sparse.random_array((1001, 9), rng=0).tocsr()
    y, counts, weights = random.integers(2, size=1001) * 1.0, random.random(1001), random.random((n_columns + 9, 1))
    shard = Shard(Matrix([Dense(X), Sparse(levels)]), y, counts)
    value, sums, totals = value_and_gradient(shard, Logistic(), Linear("key", weights, np.array([0.5])))
    whole = np.c_[X, levels.toarray()]
    scores = whole @ weights[:, 0] + 0.5
    assert value == pytest.approx(counts @ (np.logaddexp(0, scores) - y * scores), rel=1e-12)
    slopes = counts * (expit(scores) - y)
    np.testing.assert_allclose([*sums[:, 0], *totals], [*slopes @ whole, slopes.sum()], atol=1e-10)


def test_rows_are_taken_in_any_order(pair):
    matrix, X = pair
    taken = matrix.rows(100, 9000).take(np.array([7, 0, 7, 8899])).explicit()
    assert np.array_equal(taken if matrix.is_dense else taken.toarray(), X[[107, 100, 107, 8999]])
