"""What a hidden layer does to its weighted sums: the activation, and dropout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith.autodiff.graph import Function, Value
from oddsmith.autodiff.replay import FIRST_ORDER_ONLY, compiled
from oddsmith.core.matrix.vectors import aligned
from oddsmith.native.elementary import sigmoids
from oddsmith.native.jit import kernel
from oddsmith.native.program import SPEED, Job, Task, pieces
from oddsmith.support.types import Array

RELU, TANH, SIGMOID, THRESHOLD, LINEAR = range(5)
ACTIVATIONS = {
    "relu": RELU,
    "tanh": TANH,
    "sigmoid": SIGMOID,
    "logistic": SIGMOID,
    "linear": LINEAR,
    "identity": LINEAR,
    "threshold": THRESHOLD,
}
SATURATED = 40.0  # beyond this a sigmoid is flat to float64's precision, and soon denormal in float32


def activate(sums: Value, name: str) -> Value:
    """Apply the activation function of this name."""
    return sums if ACTIVATIONS[name] == LINEAR else _activate(sums, ACTIVATIONS[name])


def _like_first(x: Array, *_: Any) -> Array:
    return aligned(x.shape, x.dtype)


def _elementwise(function: Callable[[Any, int], None], arrays: tuple[Array, ...], *settings: Any) -> list[Job]:
    """Tasks that take a piece of each array, flat, then the piece's position and the settings."""
    assert all(array.flags.c_contiguous and array.shape == arrays[0].shape for array in arrays)
    flats, cuts = [array.reshape(-1) for array in arrays], pieces(arrays[0].size, arrays[0].size / SPEED)
    return [[Task(function, (*(flat[cut] for flat in flats), cut.start, *settings)) for cut in cuts]]


@kernel(borrow=True)
def _forward(task: Any, turn: int) -> None:
    out, sums, _, kind = task[0]
    zero = out.dtype.type(0)
    if kind == RELU:
        for i in range(len(out)):
            out[i] = zero if sums[i] < zero else sums[i]
    elif kind == THRESHOLD:
        for i in range(len(out)):
            out[i] = sums[i] >= zero
    else:
        scale, shift = (2.0, 1.0) if kind == TANH else (1.0, 0.0)  # tanh(z) = 2 sigmoid(2z) − 1
        for i in range(len(out)):
            z = scale * sums[i]
            out[i] = (0.0 if z < -SATURATED else scale * sigmoids(z)[0]) - shift


@kernel(borrow=True)
def _backward(task: Any, turn: int) -> None:
    out, g, units, _, kind = task[0]
    zero, one = out.dtype.type(0), out.dtype.type(1)
    if kind == RELU:
        for i in range(len(out)):
            slope = g[i]
            out[i] = slope if units[i] > zero else zero
    elif kind == TANH:
        for i in range(len(out)):
            out[i] = g[i] * (one - units[i] * units[i])
    else:  # a threshold unit gives 0 or 1, so this is its slope too
        for i in range(len(out)):
            out[i] = g[i] * units[i] * (one - units[i])


_activation_slope = compiled(
    "activation",
    _like_first,
    lambda out, g, units, kind: _elementwise(_backward, (out, g, units), kind),
    FIRST_ORDER_ONLY,
    FIRST_ORDER_ONLY,
)
_activate = compiled(
    "activation",
    _like_first,
    lambda out, sums, kind: _elementwise(_forward, (out, sums), kind),
    lambda g, out, sums, kind: _activation_slope(g, out, kind),
)


@kernel(borrow=True)
def _drop(task: Any, turn: int) -> None:
    """Whether a unit is dropped is a hash of its position and the key, so the backward pass needs no stored mask."""
    out, x, position, keys, layer, share = task[0]
    cut, scale, zero = np.uint32(share * (2**32 - 1)), out.dtype.type(1 / (1 - share)), out.dtype.type(0)
    start = np.uint32(keys[layer] + position)
    for i in range(len(out)):
        bits = np.uint32(np.uint32(start + np.uint32(i)) * np.uint32(0x9E3779B1))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
        bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
        out[i] = x[i] * (zero if bits < cut else scale)


# dropout(x, keys, layer, share) zeroes that share of x, as the random keys[layer] decides, and scales up the rest.
dropout: Function = compiled(
    "dropout",
    _like_first,
    lambda out, x, *settings: _elementwise(_drop, (out, x), *settings),
    lambda g, out, x, *settings: dropout(g, *settings),
)
