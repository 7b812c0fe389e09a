import operator

import autograd
import autograd.numpy as anp
import numpy as np
import pandas as pd
import pytest
from autograd.scipy.special import expit, logsumexp
from scipy import sparse

from oddsmith import DataError, OddsmithError, check_gradient
from oddsmith import autodiff as ad
from oddsmith.autodiff.layers.products import SparseRows, affine
from oddsmith.autodiff.layers.units import activate, dropout

SPARSE = sparse.random_array((5, 3), density=0.6, format="csr", rng=0)
LABELS, WEIGHTS = np.array([0, 1, 1]), np.array([1.0, 0.5, 2.0])
softplus = ad.primitive(lambda x: np.logaddexp(0, x), lambda g, out, x: g / (1 + np.exp(-x)))

# Each entry is a function, then its arguments' shapes.
PRIMITIVES = {
    "add": (lambda a, b: a + b, (3, 1), (4,)),
    "subtract": (lambda a, b: a - b - (1 - a), (2, 3, 4), (3, 1)),
    "multiply": (lambda a, b: -a * b, (), (3, 4)),
    "divide": (lambda a, b: a / b + 2 / a, (1, 4), (3, 1)),
    "power": (lambda a, b: abs(a) ** b + 2**b + a**3, (3, 4), (4,)),
    "array on the left": (lambda a: WEIGHTS * a + WEIGHTS @ a, (3,)),
    "matrix @ matrix": (lambda a, b: a @ b, (3, 4), (4, 2)),
    "matrix @ vector": (lambda a, b: a @ b, (3, 4), (4,)),
    "vector @ matrix": (lambda a, b: a @ b, (3,), (3, 4)),
    "vector @ vector": (lambda a, b: a @ b, (3,), (3,)),
    "stack @ stack": (lambda a, b: a @ b, (2, 1, 3, 4), (5, 4, 2)),
    "stack @ vector": (lambda a, b: a @ b, (2, 3, 4), (4,)),
    "vector @ stack": (lambda a, b: a @ b, (3,), (2, 3, 4)),
    "sparse @ matrix": (lambda a: SPARSE @ a, (3, 2)),
    "sparse matrix @ vector": (lambda a: sparse.csc_matrix(SPARSE) @ a, (3,)),
    "matrix @ sparse": (lambda a: a @ SPARSE, (2, 5)),
    "sum": (lambda a: ad.sum(a, (0, -1)) * a.sum() + a.sum(1, keepdims=True).sum(), (2, 3, 4)),
    "mean": (lambda a: ad.mean(a, 0) * a.mean(), (3, 4)),
    "exp": (ad.exp, (3,)),
    "log": (lambda a: ad.log(a * a), (3,)),
    "sqrt": (lambda a: ad.sqrt(abs(a)), (3,)),
    "sigmoid": (ad.sigmoid, (3, 2)),
    "tanh": (ad.tanh, (3, 2)),
    "relu": (ad.relu, (8,)),
    "step": (lambda a: ad.step(a) * a, (8,)),
    "comparison": (lambda a: (a > 0) * a + (a <= 0) * a**2, (8,)),
    "logsumexp": (lambda a: ad.logsumexp(a, 1) * ad.logsumexp(a) + ad.logsumexp(a, 0, True).sum(), (3, 4)),
    "slices": (lambda a: a[1:, ::2] * a[0, 1] + a[..., None, -1].sum(), (3, 4)),
    "repeated indices": (lambda a: a[[0, 0, 2], np.array([1, 1, 3])], (3, 4)),
    "mask": (lambda a: a[LABELS == 1], (3, 4)),
    "reshape": (lambda a: a.T.reshape(2, -1) + ad.reshape(a, (2, 6)), (3, 4)),
    "transpose": (lambda a: ad.transpose(a, (1, -1, 0)), (2, 3, 4)),
    "concatenate": (lambda a, b: ad.concatenate([a, np.ones((3, 1)), b, a], -1), (3, 2), (3, 4)),
    "logistic loss": (lambda a: ad.loss(ad.Logistic(), a, LABELS, WEIGHTS), (3,)),
    "softmax loss": (lambda a: ad.loss(ad.Softmax(), a.T, LABELS + 2), (4, 3)),
    "squared loss": (lambda a: ad.loss(ad.Squared(), a, WEIGHTS), (3, 1)),
    "squared sigmoid loss": (lambda a: ad.loss(ad.SquaredSigmoid(), a, LABELS), (3,)),
    "hinge loss": (lambda a: ad.loss(ad.Hinge(), a, LABELS), (3,)),
    "user's own": (softplus, (3, 2)),
    "affine": (affine, (5, 3), (3, 2), (1, 2)),
    "sparse affine": (lambda w, b: affine(SparseRows.of(SPARSE, float), w, b), (3, 2), (1, 2)),
    **{f"{name} units": (lambda a, name=name: activate(a, name), (4, 3)) for name in ("relu", "tanh", "sigmoid")},
    "dropout": (lambda a: dropout(a, np.array([7], np.uint32), 0, 0.5), (4, 3)),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_every_primitive_passes_the_gradient_check_and_replays(name):
    function, *shapes = PRIMITIVES[name]
    random = np.random.default_rng(1)
    examples, point = ([random.normal(size=shape) for shape in shapes] for _ in range(2))
    mix = random.normal(size=np.shape(function(*point)))

    def number(*arguments):
        return ad.sum(function(*arguments) * mix)

    both = ad.value_and_grad(number, range(len(shapes)))
    value, gradients = both(*point)
    replayed_value, replayed = ad.trace(both, *examples)(*point)
    assert value == pytest.approx(number(*point)) == replayed_value
    for i, gradient in enumerate(gradients):
        assert gradient.shape == shapes[i]
        assert check_gradient(lambda x, i=i: number(*point[:i], x, *point[i + 1 :]), gradient, point[i]).ok
        np.testing.assert_allclose(replayed[i], gradient, rtol=1e-12, atol=1e-14)


def random_graph(seed, lib, sigmoid, lse):
    """Sixty operations, each on any earlier results, so that many are used more than once."""
    steps = [
        lambda a, b: a + b[0],
        lambda a, b: lib.tanh(a * b),
        lambda a, b: a / (1 + b**2),
        lambda a, b: sigmoid(a @ b.T),
        lambda a, b: a - lse(b, axis=1, keepdims=True),
        lambda a, b: lib.log(1 + lib.exp(-a * a)) - lib.mean(b, axis=0),
        lambda a, b: lib.concatenate([a[:1], b[::-1][1:]], 0),
        lambda a, b: lib.reshape(a.T, (9,)).reshape(3, 3) * sigmoid(lib.sum(b)),
    ]

    def function(x, y):
        random, values = np.random.default_rng(seed), [x, y]
        for _ in range(60):
            a, b = (values[i] for i in random.integers(len(values), size=2))
            values.append(steps[random.integers(len(steps))](a, b))
        return sum(lib.sum(value) for value in values[-10:])

    return function


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_agree_with_autograd(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 3, 3))
    expected = autograd.grad(random_graph(seed, anp, expit, logsumexp), (0, 1))(x, y)
    gradient = ad.grad(random_graph(seed, ad, ad.sigmoid, ad.logsumexp), (0, 1))
    np.testing.assert_allclose(gradient(x, y), expected, rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose(ad.trace(gradient, y, x)(x, y), expected, rtol=1e-9, atol=1e-11)


def test_a_chain_of_100_000_nodes_needs_no_recursion():
    def chain(x):
        for _ in range(100_000):
            x = x * 1.00001
        return x

    assert ad.grad(chain)(2.0) == pytest.approx(1.00001**100_000)
    assert ad.trace(chain, 2.0)(3.0) == pytest.approx(3 * 1.00001**100_000)


def test_a_shared_node_is_visited_once():
    visits = []
    counted = ad.primitive(lambda x: x, lambda g, out, x: visits.append(1) or g)

    def doubled(x):
        x = counted(x)
        for _ in range(50):
            x = x + x
        return x

    assert ad.grad(doubled)(1.0) == 2.0**50
    assert len(visits) == 1


def test_gradients_nest():
    assert ad.grad(ad.grad(ad.grad(lambda x: x**4)))(2) == 48
    assert ad.grad(lambda x: x * ad.grad(lambda y: x + y)(1.0))(1.0) == 1
    assert ad.grad(lambda x: ad.grad(lambda y: x * y * y)(x))(3.0) == 12


def test_an_unknown_derivative_is_never_taken_for_zero():
    with pytest.raises(OddsmithError, match="no second derivative"):
        ad.grad(ad.grad(softplus))(1.0)
    with pytest.raises(OddsmithError, match="no second derivative"):
        ad.grad(lambda z: ad.grad(lambda s: ad.loss(ad.Logistic(), s, LABELS))(z).sum())(WEIGHTS)
    with pytest.raises(OddsmithError, match="hypot lacks a derivative"):
        ad.grad(lambda x: ad.primitive(np.hypot, lambda g, out, a, b: g * a / out)(1.0, x))(1.0)
    with pytest.raises(OddsmithError, match="scores alone"):
        ad.grad(lambda y: ad.loss(ad.Squared(), WEIGHTS, y))(WEIGHTS)
    for leak in (np.sum, np.sin, float, lambda x: np.asarray(x, float)):
        with pytest.raises((TypeError, ValueError)):
            ad.grad(leak)(1.0)


def test_gradients_keep_their_argument_s_dtype_and_own_their_memory():
    x = np.ones(3, np.float32)
    first, second, unused = ad.grad(lambda a, b, c: ad.sum((a + b) * WEIGHTS), (0, 1, 2))(x, x, [1, 2])
    first += 1
    assert first.dtype == np.float32 and second.tolist() == WEIGHTS.tolist() and unused.tolist() == [0, 0]


def test_extremes_stay_finite():
    value, gradient = ad.value_and_grad(ad.logsumexp)(np.array([-1000.0, -1001, -1002, -np.inf]))
    assert value == pytest.approx(-999.592394)
    np.testing.assert_allclose(gradient, [0.665241, 0.244728, 0.090031, 0], atol=1e-6)
    assert ad.grad(lambda x: ad.sigmoid(x).sum())(np.array([-1e4, 1e4])).tolist() == [0, 0]
    assert ad.grad(lambda x: x**0 + x**1 + x**2)(0.0) == 1
    assert ad.step(np.array([-1e-300, 0.0, 2.0])).tolist() == [0, 1, 1]


def test_python_branches_follow_the_values():
    slope = ad.grad(lambda x: x * x if x > 0 else -x)
    assert (slope(3.0), slope(-3.0)) == (6, -1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + np.ones(4), r"add .*\(2, 3\) and \(4,\)"),
        (lambda x: x @ x, r"matmul .*\(2, 3\) and \(2, 3\)"),
        (lambda x: SPARSE @ x, r"matmul .*\(5, 3\) and \(2, 3\)"),
        (lambda x: ad.concatenate([x, x.T]), r"concatenate .*\(2, 3\) and \(3, 2\)"),
        (lambda x: ad.loss(ad.Softmax(), x, LABELS), r"Softmax loss .*\(2, 3\).*\(3,\)"),
        (lambda x: ad.loss(ad.Softmax(), x, [0, 3]), "from 0 to 2"),
        (lambda x: ad.primitive(np.sin, lambda g, out, x: g.T)(x).sum(), r"sin has shape \(3, 2\).*\(2, 3\)"),
        (lambda x: x * 2, r"one number.*\(2, 3\)"),
    ],
)
def test_a_mismatch_names_the_operation_and_the_shapes(function, message):
    with pytest.raises(DataError, match=message):
        ad.grad(function)(np.ones((2, 3)))


def test_frames_and_series_are_constants_like_any_array():
    rows, targets, at = np.arange(6.0).reshape(3, 2), np.array([1.0, 0, 2]), np.array([0.5, -1])
    frame, series = pd.DataFrame(rows, index=[7, 8, 9]), pd.Series(targets)
    gradient = ad.grad(lambda w: ad.sum((series - w @ frame.T) * (w @ frame.T - series)))(at)
    np.testing.assert_allclose(gradient, 2 * (targets - rows @ at) @ rows)


def test_an_array_on_the_left_of_an_operator():
    at, limits = np.array([1.0, 2, 3]), np.full(3, 2.0)
    for compare in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
        assert (ad.grad(lambda x, test: ad.sum(test(limits, x) * +x))(at, compare) == compare(limits, at)).all()


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (np.exp, "functions of oddsmith.autodiff"),
        (np.ones((2, 2)).dot, "Use @"),
        (lambda x: operator.iadd(np.zeros(2), x), "Write a = a"),
    ],
)
def test_what_numpy_cannot_do_with_a_node_is_explained(function, remedy):
    with pytest.raises(TypeError, match=remedy):
        ad.grad(lambda x: function(x).sum().sum())(np.ones(2))
