import math

import numpy as np
import pytest

from oddsmith import DataError, check_gradient


def softplus(z):
    return np.logaddexp(0, z)


def relu(z):
    return np.maximum(z, 0)


def kinked(b):
    return softplus(-relu(b)) + softplus(-relu(2 + b))


@pytest.mark.parametrize("slope", [-0.619202922, -0.5, -0.369202922, -0.119202922])
def test_any_slope_between_the_two_sides_of_a_kink_is_right(slope):
    check = check_gradient(kinked, slope, 0.0)
    assert check.ok and check.kinks == (0,)
    assert "kink" in str(check)


@pytest.mark.parametrize("slope", [0.369203, -0.62, -0.119, np.nan])
def test_a_kink_excuses_no_other_slope(slope):
    assert not check_gradient(kinked, slope, 0.0).ok


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize(
    ("f", "x", "slope"),
    [
        (lambda w: softplus(-1e6 * w), 1e-6, -268941.42),
        (lambda w: softplus(-1e9 * w), 0.0, -5e8),
        (lambda w: np.sin(1e4 * w), 3.0, 1e4 * np.cos(3e4)),
        (lambda w: np.sin(w), 1e6, np.cos(1e6)),
        (lambda w: 1e-12 * w**2, 1e9, 2e-3),
        (lambda w: 1e6 + w**3, 2.0, 12.0),
        (lambda w: math.log(w), 1e-8, 1e8),
        (lambda w: relu(w - 1e-5) + w, 0.0, 1.0),
        (lambda w: np.exp(-((1e4 * w) ** 2)), 1e-4, -2e4 / np.e),
    ],
)
def test_the_step_suits_the_function(f, x, slope, sides):
    right = check_gradient(f, slope, x, sides=sides)
    assert right.ok and not right.kinks
    assert not check_gradient(f, -slope, x, sides=sides).ok
    assert not check_gradient(f, slope * 1.0001, x, sides=sides).ok


def test_a_slope_of_zero_is_not_judged_by_rounding_noise():
    assert check_gradient(lambda w: np.cos(w).sum() + 5, lambda w: -np.sin(w), [0.0, np.pi, 1e-9]).ok
    assert not check_gradient(lambda w: np.cos(w).sum() + 5, [1e-6], [0.0]).ok


@pytest.mark.parametrize("seed", range(10))
def test_right_gradients_pass_and_the_faulty_coordinate_is_named(seed):
    random = np.random.default_rng(seed)
    scales = 10.0 ** random.integers(-3, 4, 3)
    X, W = random.standard_normal((50, 3)) * scales, random.standard_normal((3, 2)) / scales[:, None]

    def f(W):
        return softplus(X @ W).sum()

    gradient = X.T @ (1 / (1 + np.exp(-X @ W)))
    assert check_gradient(f, gradient, W).ok and check_gradient(f, gradient, W, directions=3).ok
    assert not check_gradient(f, gradient * 1.001, W, directions=3).ok
    gradient[1, 0] *= 1.001
    check = check_gradient(f, gradient, W)
    assert not check.ok and check.worst == (1, 0) and "(1, 0)" in str(check)
    assert check.error == pytest.approx(0.001 / 2.001, rel=0.01)


def test_one_side_never_looks_behind():
    seen = []
    assert check_gradient(lambda w: seen.append(w) or w**2 + w, 1.0, 0.0, sides=1).ok
    assert min(seen) == 0


@pytest.mark.parametrize(
    ("f", "gradient", "message"),
    [(np.sum, [1.0], "shape"), (np.sin, np.cos, "one finite number"), (lambda w: np.float32(1), np.cos, "float64")],
)
def test_misuse_is_explained(f, gradient, message):
    with pytest.raises(DataError, match=message):
        check_gradient(f, gradient, [1.0, 2.0])
