"""The backward pass."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import wraps
from typing import Any

import numpy as np

from oddsmith.autodiff import graph
from oddsmith.autodiff.graph import Function, Node, Tape, Value, cast, current_tape, recording, reshape, value_of
from oddsmith.support.errors import DataError, OptionError


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """A function that returns `function`'s one number, and its gradient for the argument or arguments at `argnums`."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @wraps(function)
    def differentiated(*given: Value, **options: Any) -> tuple[Value, Any]:
        if not all(-len(given) <= position < len(given) for position in positions):
            raise OptionError(f"argnums is {argnums}, but the call has {len(given)} positional argument(s).")
        outer = current_tape.get()  # inside `trace` or another `grad`, the backward pass is recorded too
        with recording(Tape()) if outer is None else nullcontext(outer) as tape:
            start, arguments = len(tape), list(given)
            for position in positions:
                arguments[position] = _variable(given[position])
            variables = [arguments[position] for position in positions]
            result = function(*arguments, **options)
        gradients = _backward(tape[start:], variables, result, recorded=outer is not None)
        return value_of(result) if outer is None else result, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def grad(function: Function, argnums: int | Sequence[int] = 0) -> Function:
    """Like `value_and_grad`, for the gradient alone."""
    both = value_and_grad(function, argnums)

    @wraps(function)
    def gradient(*arguments: Value, **options: Any) -> Any:
        return both(*arguments, **options)[1]

    return gradient


def _variable(x: Value) -> Node:
    """A new node for `x`, in floating point, so that each level of a nested `grad` has its own."""
    if type(x) is Node:
        return x[...] if x.dtype.kind == "f" else cast(x, np.float64)
    array = np.asarray(x)
    if array.dtype.kind not in "biuf":
        raise DataError(f"A gradient needs real numbers, not {array.dtype}. Pass each array as its own argument.")
    return Node(array if array.dtype.kind == "f" else array.astype(np.float64))


def _backward(nodes: list[Node], variables: list[Node], result: Value, *, recorded: bool) -> tuple[Value, ...]:
    """Visit each node once, last first: by then every node that uses it has added to its gradient."""
    number = np.asarray(value_of(result))
    if number.size != 1 or number.dtype.kind not in "biuf":
        raise DataError(
            f"A gradient needs a function that returns one number, but this gave {number.dtype} of shape "
            f"{number.shape}. Reduce it with autodiff.sum or autodiff.mean."
        )
    varying = _dependants(nodes, variables)
    gradients: dict[int, Value] = {id(result): np.ones(number.shape, np.result_type(number, 1.0))}
    for node in reversed(nodes[len(variables) :]):
        if node.operation is None or (g := gradients.pop(id(node), None)) is None:
            continue
        inputs = (node, *node.arguments) if recorded else (node.value, *map(value_of, node.arguments))
        for argument, derivative in zip(node.arguments, node.operation.derivatives, strict=False):
            if derivative is not None and (key := id(argument)) in varying:
                part = derivative(g, *inputs)
                if part.shape != argument.value.shape:
                    part = _unbroadcast(part, argument.shape, node.operation.name)
                gradients[key] = gradients[key] + part if key in gradients else part
    return tuple(_finished(gradients.get(id(variable)), variable) for variable in variables)


def _dependants(nodes: list[Node], variables: list[Node]) -> set[int]:
    """The nodes that depend on the variables. No gradient is computed for any other."""
    found = set(map(id, variables))
    for node in nodes:
        if not found.isdisjoint(map(id, node.arguments)):
            found.add(id(node))
    return found


def _unbroadcast(g: Value, shape: tuple[int, ...], name: str) -> Value:
    """Sum over the axes along which an argument was repeated."""
    padded = (1,) * (g.ndim - len(shape)) + shape
    if len(padded) != g.ndim or any(own not in (1, length) for own, length in zip(padded, g.shape, strict=True)):
        raise DataError(f"The derivative of {name} has shape {g.shape}, but its argument has shape {shape}.")
    return reshape(graph.sum(g, tuple(axis for axis, length in enumerate(padded) if length == 1)), shape)


def _finished(g: Value | None, variable: Node) -> Value:
    """The gradient in its variable's dtype, and in memory of its own."""
    if g is None:
        return np.zeros_like(variable.value)
    return g if type(g) is Node and g.dtype == variable.dtype else cast(g, variable.dtype)
