"""Nodes, the tape that records them, and the primitives behind a node's operators.

A primitive is a NumPy function with one derivative per argument. Each derivative takes the result's gradient `g`,
the result and the arguments, and returns that argument's gradient. Derivatives are themselves written in primitives,
so on arrays they compute a gradient and on nodes they record one, ready to be replayed or differentiated again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.support.errors import DataError, OddsmithError
from oddsmith.support.types import Array

Value: TypeAlias = Any  # a node, an array or a number
Function: TypeAlias = Callable[..., Value]
Axes: TypeAlias = int | tuple[int, ...] | None


class Operation(NamedTuple):
    name: str
    forward: Function
    derivatives: tuple[Function | None, ...]  # None, or no entry, where the gradient is zero
    into: Function | None  # (out, *arguments) -> a call, or a list of compiled jobs, to refill `out`


class Tape(list["Node"]):
    """Nodes in the order that they were computed, so each comes after its arguments."""

    replayed = False


current_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)


@contextmanager
def recording(tape: Tape) -> Iterator[Tape]:
    token = current_tape.set(tape)
    try:
        yield tape
    finally:
        current_tape.reset(token)


def _no_derivative(what: str) -> TypeError:
    return TypeError(
        f"{what} has no derivative here. Use @ and the functions of oddsmith.autodiff, or autodiff.primitive."
    )


class _Boxed:
    """What NumPy is given for a node. `array.dot(node)` would otherwise multiply each element by the whole node."""

    def __mul__(self, other: Any) -> Any:
        raise _no_derivative("This kind of product")

    __rmul__ = __mul__


class Node:
    """An array, with the operation and arguments that it came from."""

    __slots__ = ("arguments", "operation", "value")
    __pandas_priority__ = 10_000  # makes `series + node` come here

    def __init__(self, value: Any, operation: Operation | None = None, arguments: tuple[Value, ...] = ()) -> None:
        self.value, self.operation, self.arguments = value, operation, arguments
        if (tape := current_tape.get()) is None:
            raise OddsmithError(
                "A node was used outside the function being differentiated or traced, or in another thread. "
                "Take its .value to get the array."
            )
        tape.append(self)

    def __repr__(self) -> str:
        return f"Node({self.value!r})"

    def __bool__(self) -> bool:
        if getattr(current_tape.get(), "replayed", False):
            raise OddsmithError(
                "A traced function cannot branch on its inputs: every replay would take the same branch. "
                "Multiply by a comparison instead, as in (x > 0) * x, or call the function without trace."
            )
        return bool(self.value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        """An empty box. SciPy then hands `sparse @ node` over, and no conversion can quietly drop a gradient."""
        return np.array(_Boxed(), object)

    def __array_function__(self, function: Function, *_: Any) -> Any:
        raise _no_derivative(f"numpy.{function.__name__}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *arguments: Value, **options: Any) -> Value:
        """`array + node` comes here."""
        if "out" in options:
            raise TypeError("An array cannot take a node's value in place. Write a = a + node, not a += node.")
        if method != "__call__" or options or ufunc not in _OPERATORS:
            raise _no_derivative(f"numpy.{ufunc.__name__}")
        return _OPERATORS[ufunc](*arguments)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator[Node]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        return _index(self, *key) if isinstance(key, tuple) else _index(self, key)

    def reshape(self, *shape: Any) -> Value:
        return reshape(self, shape[0] if len(shape) == 1 else shape)

    shape = property(lambda self: self.value.shape)
    ndim = property(lambda self: self.value.ndim)
    size = property(lambda self: self.value.size)
    dtype = property(lambda self: self.value.dtype)
    T = property(lambda self: transpose(self))

    # fmt: off
    def sum(self, axis: Axes = None, keepdims: bool = False) -> Value: return sum(self, axis, keepdims)
    def mean(self, axis: Axes = None, keepdims: bool = False) -> Value: return mean(self, axis, keepdims)
    def __neg__(self) -> Value: return _negative(self)
    def __pos__(self) -> Value: return self
    def __abs__(self) -> Value: return _absolute(self)
    def __add__(self, other: Value) -> Value: return _add(self, other)
    def __radd__(self, other: Value) -> Value: return _add(other, self)
    def __sub__(self, other: Value) -> Value: return _subtract(self, other)
    def __rsub__(self, other: Value) -> Value: return _subtract(other, self)
    def __mul__(self, other: Value) -> Value: return _multiply(self, other)
    def __rmul__(self, other: Value) -> Value: return _multiply(other, self)
    def __truediv__(self, other: Value) -> Value: return _divide(self, other)
    def __rtruediv__(self, other: Value) -> Value: return _divide(other, self)
    def __pow__(self, other: Value) -> Value: return _power(self, other)
    def __rpow__(self, other: Value) -> Value: return _power(other, self)
    def __matmul__(self, other: Value) -> Value: return matmul(self, other)
    def __rmatmul__(self, other: Value) -> Value: return matmul(other, self)
    def __lt__(self, other: Value) -> Value: return _less(self, other)
    def __gt__(self, other: Value) -> Value: return _less(other, self)
    def __le__(self, other: Value) -> Value: return _less_equal(self, other)
    def __ge__(self, other: Value) -> Value: return _less_equal(other, self)
    def __eq__(self, other: Value) -> Value: return _equal(self, other)
    def __ne__(self, other: Value) -> Value: return _not_equal(self, other)
    # fmt: on


def value_of(x: Value) -> Any:
    return x.value if type(x) is Node else x


def define(forward: Function, *derivatives: Function | None, name: str = "", into: Function | None = None) -> Function:
    """A primitive: `forward` on arrays, which also records a node when an argument is one."""
    if isinstance(forward, np.ufunc):
        into = partial(_ufunc_into, forward)
    operation = Operation(name or forward.__name__, forward, derivatives, into)

    def apply(*arguments: Value) -> Value:
        values, recorded = [], False
        for argument in arguments:
            if type(argument) is Node:
                argument, recorded = argument.value, True
            elif hasattr(argument, "iloc"):  # pandas would align by label, and index differently
                return apply(*(np.asarray(each) if each is argument else each for each in arguments))
            values.append(argument)
        try:
            result = forward(*values)
        except OddsmithError:
            raise
        except ValueError as error:
            shapes = " and ".join(str(value.shape) for value in values if hasattr(value, "shape"))
            raise DataError(f"{operation.name} cannot take shapes {shapes}: {str(error).strip()}") from error
        return Node(result, operation, arguments) if recorded else result

    return apply


def missing(message: str) -> Function:
    """Stands for a derivative that is not known, which must not pass for zero."""

    def refuse(*_: Value) -> Value:
        raise OddsmithError(message)

    return refuse


def _ufunc_into(ufunc: np.ufunc, out: Array, *arguments: Any) -> Function:
    if out.dtype.kind == "f":  # converting a Python number costs as much as a small operation
        arguments = tuple(np.array(a, out.dtype) if type(a) in (int, float) else a for a in arguments)
    return partial(ufunc, *arguments, out=out)


def _operand(x: Value) -> Value:
    return np.asarray(x) if isinstance(x, list | tuple) else x


def _base_slope(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    exponent = _operand(exponent)
    return g * exponent * base ** (exponent - (exponent != 0))  # 0 ** -1 would spoil the slope of x ** 0


def _exponent_slope(g: Value, out: Value, base: Value, exponent: Value) -> Value:
    base = _operand(base)
    return g * out * log(base + (base == 0))


_sign = define(np.sign)
_negative = define(np.negative, lambda g, out, x: -g)
_absolute = define(np.absolute, lambda g, out, x: g * _sign(x))
_add = define(np.add, lambda g, out, a, b: g, lambda g, out, a, b: g)
_subtract = define(np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g)
_multiply = define(np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
_divide = define(np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b)
_power = define(np.power, _base_slope, _exponent_slope)
log = define(np.log, lambda g, out, x: g / x)
_less, _less_equal, _equal, _not_equal = map(define, (np.less, np.less_equal, np.equal, np.not_equal))


def _left_slope(g: Value, out: Value, a: Value, b: Value) -> Value:
    if b.ndim == 1:
        return g[..., None] * b
    return (b @ g[..., None])[..., 0] if a.ndim == 1 else g @ _flip(b)


def _right_slope(g: Value, out: Value, a: Value, b: Value) -> Value:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    return (g[..., None, :] @ a)[..., 0, :] if b.ndim == 1 else _flip(a) @ g


def _flip(x: Value) -> Value:
    return x.T if x.ndim == 2 else transpose(x, (*range(x.ndim - 2), -1, -2))


_dense_product = define(np.matmul, _left_slope, _right_slope)
_sparse_product: Function = define(operator.matmul, None, lambda g, out, sparse, x: _sparse_product(sparse.T, g))


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`. Either may be a constant SciPy sparse matrix."""
    if is_sparse(a):
        return _sparse_product(a, b)
    return _sparse_product(b.T, a.T).T if is_sparse(b) else _dense_product(_operand(a), _operand(b))


_OPERATORS: dict[np.ufunc, Function] = {
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.matmul: matmul,
    np.less: _less,
    np.less_equal: _less_equal,
    np.greater: lambda a, b: _less(b, a),
    np.greater_equal: lambda a, b: _less_equal(b, a),
    np.equal: _equal,
    np.not_equal: _not_equal,
}


def _scatter(g: Array, shape: tuple[int, ...], *key: Any) -> Array:
    total = np.zeros(shape, g.dtype)
    if all(part is None or part is ... or isinstance(part, int | slice) for part in key):
        total[key] = g
    else:
        np.add.at(total, key, g)  # an array of indices may repeat
    return total


_index = define(lambda x, *key: x[key], lambda g, out, x, *key: _unindex(g, x.shape, *key), name="indexing")
_unindex: Function = define(_scatter, lambda g, out, _, shape, *key: g[key])
reshape: Function = define(np.reshape, lambda g, out, x, shape: reshape(g, x.shape))
_transpose: Function = define(
    np.transpose, lambda g, out, x, axes: _transpose(g, np.argsort(np.mod(axes, x.ndim or 1)))
)
cast: Function = define(np.array, lambda g, out, x, dtype: cast(g, x.dtype), name="cast")


def transpose(x: Value, axes: tuple[int, ...] | None = None) -> Value:
    return _transpose(x, tuple(reversed(range(np.ndim(value_of(x))))) if axes is None else axes)


def restore_axes(reduced: Value, x: Value, axis: Axes) -> Value:
    """A reduction of `x`, in a shape that broadcasts against it."""
    if axis is None:
        return reduced
    gone = {each % x.ndim for each in (axis if isinstance(axis, tuple) else (axis,))}
    return reshape(reduced, tuple(1 if each in gone else length for each, length in enumerate(x.shape)))


_spread = define(
    lambda x, shape: np.full(shape, x),
    lambda g, out, x, shape: g,
    name="broadcast",
    into=lambda out, x, shape: partial(np.copyto, out, x),
)
_sum = define(
    lambda x, axis, keepdims: np.add.reduce(x, axis, keepdims=keepdims),
    lambda g, out, x, axis, keepdims: _spread(restore_axes(g, x, axis), x.shape),
    name="sum",
    into=lambda out, x, axis, keepdims: partial(np.add.reduce, x, axis, None, out, keepdims),
)


def sum(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    return _sum(x, axis, keepdims)


def mean(x: Value, axis: Axes = None, keepdims: bool = False) -> Value:
    total = _sum(x, axis, keepdims)
    return total / (math.prod(np.shape(value_of(x))) // max(total.size, 1))
