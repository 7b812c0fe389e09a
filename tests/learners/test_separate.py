import numpy as np
import pytest
from scipy.sparse import csr_array

from oddsmith import DataError, separate

SQUARE = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


def assert_proved(found, X, y):
    second = np.asarray(y) == found.classes[1]
    if found.separable:
        assert ((X @ found.weights + found.intercept) * np.where(second, 1, -1)).min() > 1 - 1e-6
        return
    assert (found.shares >= 0).all()
    for rows in (second, ~second):
        assert found.shares[rows].sum() == pytest.approx(1)
        assert (np.abs(found.shares[rows] @ X[rows] - found.point) <= 1e-8 * np.ptp(X, axis=0)).all()


@pytest.mark.parametrize(
    ("X", "y", "separable"),
    [
        (np.array([[0], [1]]), [1, 0], True),
        (SQUARE, [-1, -1, -1, 1], True),
        (SQUARE, ["no", "yes", "yes", "no"], False),
        (np.array([[0], [1], [1], [2]]), [0, 0, 1, 1], False),
        (np.zeros((2, 1)), [0, 1], False),
        (1.7e9 + np.arange(12.0)[:, None], np.arange(12) > 4, True),
    ],
    ids=["not", "and", "xor", "touching", "identical", "timestamps"],
)
def test_small_cases(X, y, separable):
    found = separate(X, y)
    assert found.separable is bool(found) is separable
    assert_proved(found, X, y)


def test_the_diagonals_of_xor_cross_in_the_middle():
    assert separate(SQUARE, [0, 1, 1, 0]).point == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("layout", [np.asarray, csr_array])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_every_answer_carries_its_proof(layout, noise):
    random = np.random.default_rng(0)
    X = random.standard_normal((5000, 6))
    y = X.sum(axis=1) + noise * random.standard_normal(5000) > 1
    X = X * [1e-6, 1, 1e6, 1, 1, 1e4] + [0, 0, 0, 0, 5, 1e9]
    found = separate(layout(X), y)
    assert found.separable == (noise == 0)
    assert_proved(found, X, y)


@pytest.mark.parametrize("y", [[0, 0, 0, 0], [0, 1, 2, 0]])
def test_needs_two_classes(y):
    with pytest.raises(DataError, match="two classes"):
        separate(SQUARE, y)


@pytest.mark.parametrize("clash", [False, True])
def test_more_columns_than_rows(clash):
    X, y = np.random.default_rng(1).standard_normal((30, 80)), np.arange(30) % 2
    X[1] = X[0] if clash else X[1]
    found = separate(X, y)
    assert found.separable != clash
    assert_proved(found, X, y)
