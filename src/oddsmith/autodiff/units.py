"""What a hidden layer does to its weighted sums: the activation, and dropout."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith.autodiff.compiled import FIRST_ORDER_ONLY, compiled
from oddsmith.autodiff.graph import Function, Value
from oddsmith.autodiff.program import Job, Task, blocks
from oddsmith.core.elementary import sigmoids
from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.core.vectors import aligned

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
    return sums if ACTIVATIONS[name] == LINEAR else _activate(sums, ACTIVATIONS[name])


def _like_first(x: Array, *_: Any) -> Array:
    return aligned(x.shape, x.dtype)


def _elementwise(function: Callable[[Any, int], None], arrays: tuple[Array, ...], *settings: Any) -> list[Job]:
    """Tasks that take a block, the arrays as matrices, and the settings."""
    assert all(array.flags.c_contiguous and array.shape == arrays[0].shape for array in arrays)
    tables = [array.reshape(-1, array.shape[-1]) for array in arrays]
    return [[Task(function, (block, *tables, *settings)) for block in blocks(tables[0])]]


@kernel(borrow=True)
def _fire(task: Any, turn: int) -> None:
    (top, bottom, left, right), out, sums, kind = task[0]
    zero, units = out.dtype.type(0), range(np.uint64(left), np.uint64(right))
    stretch, lowering = (2.0, 1.0) if kind == TANH else (1.0, 0.0)  # tanh(z) = 2 sigmoid(2z) − 1
    for i in range(top, bottom):
        if kind == RELU:
            for j in units:
                out[i, j] = zero if sums[i, j] < zero else sums[i, j]
        elif kind == THRESHOLD:
            for j in units:
                out[i, j] = sums[i, j] >= zero
        else:
            for j in units:
                z = stretch * sums[i, j]
                out[i, j] = (0.0 if z < -SATURATED else stretch * sigmoids(z)[0]) - lowering


@kernel(borrow=True)
def _pass_back(task: Any, turn: int) -> None:
    (top, bottom, left, right), out, g, fired, kind = task[0]
    zero, one, units = out.dtype.type(0), out.dtype.type(1), range(np.uint64(left), np.uint64(right))
    for i in range(top, bottom):
        if kind == RELU:
            for j in units:
                slope = g[i, j]
                out[i, j] = slope if fired[i, j] > zero else zero
        elif kind == TANH:
            for j in units:
                out[i, j] = g[i, j] * (one - fired[i, j] * fired[i, j])
        else:  # a threshold unit gives 0 or 1, so this is its slope too
            for j in units:
                out[i, j] = g[i, j] * fired[i, j] * (one - fired[i, j])


_activation_slope = compiled(
    "activation",
    _like_first,
    lambda out, g, fired, kind: _elementwise(_pass_back, (out, g, fired), kind),
    FIRST_ORDER_ONLY,
    FIRST_ORDER_ONLY,
)
_activate = compiled(
    "activation",
    _like_first,
    lambda out, sums, kind: _elementwise(_fire, (out, sums), kind),
    lambda g, out, sums, kind: _activation_slope(g, out, kind),
)


@kernel(borrow=True)
def _drop(task: Any, turn: int) -> None:
    """Each unit's fate is a hash of its position and the key, so the backward pass needs no stored mask."""
    (top, bottom, left, right), out, x, keys, layer, share = task[0]
    cut, scale, zero = np.uint32(share * (2**32 - 1)), out.dtype.type(1 / (1 - share)), out.dtype.type(0)
    for i in range(top, bottom):
        start = np.uint32(keys[layer] + i * out.shape[1])
        for j in range(np.uint64(left), np.uint64(right)):
            bits = np.uint32(np.uint32(start + np.uint32(j)) * np.uint32(0x9E3779B1))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(16))) * np.uint32(0x85EBCA6B))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
            out[i, j] = x[i, j] * (zero if bits < cut else scale)


# dropout(x, keys, layer, share) zeroes that share of x, as the random keys[layer] decides, and scales up the rest.
dropout: Function = compiled(
    "dropout",
    _like_first,
    lambda out, x, *settings: _elementwise(_drop, (out, x), *settings),
    lambda g, out, x, *settings: dropout(g, *settings),
)
