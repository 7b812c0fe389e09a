"""The primitives that are called by name, and the way to add one."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy.special import expit

from oddsmith.autodiff.graph import Axes, Function, Value, define, missing, restore_axes
from oddsmith.support.types import Array

exp = define(np.exp, lambda g, out, x: g * out)
sqrt = define(np.sqrt, lambda g, out, x: g / (2 * out))
tanh = define(np.tanh, lambda g, out, x: g * (1 - out * out))
sigmoid = define(expit, lambda g, out, x: g * out * (1 - out), name="sigmoid")
_maximum = define(np.maximum, lambda g, out, x, floor: g * (x > floor))
_heaviside = define(np.heaviside)


def relu(x: Value) -> Value:
    return _maximum(x, 0)


def step(x: Value) -> Value:
    """1 where x ≥ 0, else 0: a McCulloch-Pitts unit. Its gradient is zero."""
    return _heaviside(x, 1)


def _shifted_logsumexp(x: Array, axis: Axes, keepdims: bool) -> Array:
    peak = np.maximum.reduce(x, axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    with np.errstate(divide="ignore"):
        total = np.log(np.add.reduce(np.exp(x - peak), axis, keepdims=True)) + peak
    return total if keepdims else total.squeeze(axis)[()]


_logsumexp = define(
    _shifted_logsumexp,
    lambda g, out, x, axis, keepdims: restore_axes(g, x, axis) * exp(x - restore_axes(out, x, axis)),
    name="logsumexp",
)


def logsumexp(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    return _logsumexp(x, axis, keepdims)


def concatenate(arrays: Sequence[Value], axis: int = 0) -> Value:
    edges: list[int] = []

    def join(*parts: Array) -> Array:
        joined = np.concatenate(parts, axis)
        edges[:] = accumulate((np.shape(part)[axis] for part in parts), initial=0)
        return joined

    def cut(position: int, g: Value, *_: Value) -> Value:
        return g[(slice(None),) * (axis % g.ndim) + (slice(edges[position], edges[position + 1]),)]

    return define(join, *(partial(cut, position) for position in range(len(arrays))), name="concatenate")(*arrays)


def primitive(forward: Function, *derivatives: Function | None) -> Function:
    """Make a function of NumPy arrays differentiable, given one derivative per argument.

    `derivative(g, result, *arguments)` returns the argument's gradient, given `g`, the result's. It sees plain
    arrays, so it may use any of NumPy. None marks an argument that has no gradient, such as an axis.
    """
    name = getattr(forward, "__name__", "primitive")

    def opaque(function: Function, slopes: Sequence[Function | None], unknown: Function) -> Function:
        def copied(*arguments: Any) -> Array:  # a replay writes into the result, so its memory must be its own
            return np.array(function(*arguments))

        def apply(*arguments: Value) -> Value:
            return define(copied, *slopes, *[unknown] * (len(arguments) - len(slopes)), name=name)(*arguments)

        return apply

    first = missing(f"{name} lacks a derivative for an argument. Give one for each, or None where it is zero.")
    second = missing(f"{name} has no second derivative. To get one, compose it from the functions of autodiff.")
    return opaque(forward, [derivative and opaque(derivative, (), second) for derivative in derivatives], first)
