"""Record a function once, then run its graph again and again into the same buffers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.graph import (
    Function,
    Node,
    Operation,
    Tape,
    Value,
    current_tape,
    define,
    missing,
    recording,
    value_of,
)
from oddsmith.native.program import Job, Program, Task
from oddsmith.support.errors import DataError, OddsmithError
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

LARGE = 100_000  # elements from which an operation is worth handing to another thread
FIRST_ORDER_ONLY = missing("Losses and network layers have no second derivative. Compose them from exp, log and @.")


def compiled(
    name: str, allocate: Callable[..., Array], jobs: Callable[..., Sequence[Job]], *derivatives: Function | None
) -> Function:
    """A primitive made of kernels. A graph that has only these is replayed without Python.

    `allocate(*arguments)` makes the result, and `jobs(out, *arguments)` fill it, one after another.
    """

    def forward(*arguments: Any) -> Array:
        out = allocate(*arguments)
        for job in jobs(out, *arguments):
            parallel_map(Task.run_alone, job)
        return out

    return define(forward, *derivatives, name=name, into=jobs)


class Level(NamedTuple):
    """Operations that need only earlier levels, by how they are run."""

    small: list[Callable[[], object]]
    large: list[Callable[[], object]]
    compiled: list[Job]


class Replay:
    """`function`'s graph, on the arrays `inputs`. Write into those and `run`, and `outputs` hold the new results."""

    def __init__(self, function: Function, inputs: Sequence[Array]) -> None:
        self.inputs = inputs
        with recording(Tape()) as tape:
            tape.replayed = True
            results = function(*map(Node, inputs))
        self.levels = _schedule(_needed(tape, results))
        self.outputs = _map_leaves(value_of, results)
        self._steps = list(_steps(self.levels))

    def run(self) -> None:
        for step in self._steps:
            step()

    def __call__(self, *arguments: Any) -> Any:
        """The function's results for new arguments, as copies that the next call leaves alone."""
        if current_tape.get() is not None:
            raise OddsmithError("A replay cannot be differentiated or traced. Write trace(grad(f), x) instead.")
        arrays = list(map(np.asarray, arguments))
        if len(arrays) != len(self.inputs) or not all(map(_fits, arrays, self.inputs)):
            raise DataError(
                f"This graph was traced for {_describe(self.inputs)}, but is given {_describe(arrays)}. "
                "Trace it again with examples of that kind."
            )
        for buffer, array in zip(self.inputs, arrays, strict=True):
            buffer[...] = array
        self.run()
        return _map_leaves(lambda output: np.array(output)[()], self.outputs)


def trace(function: Function, *examples: Any) -> Replay:
    """Record `function` on arguments of these shapes and dtypes. The result is called like it, and is far quicker."""
    inputs = [np.array(example) for example in examples]
    if any(array.dtype.kind not in "biuf" for array in inputs):
        raise DataError("trace takes arrays of real numbers. Let the function close over anything else.")
    return Replay(function, inputs)


def _fits(array: Array, buffer: Array) -> bool:
    return array.shape == buffer.shape and (array.dtype == buffer.dtype or np.can_cast(array.dtype, buffer.dtype))


def _describe(arrays: Sequence[Array]) -> str:
    return ", ".join(f"{array.dtype} of shape {array.shape}" for array in arrays) or "nothing"


def _map_leaves(function: Function, results: Any) -> Any:
    if isinstance(results, dict):
        return {key: _map_leaves(function, each) for key, each in results.items()}
    if isinstance(results, tuple | list):
        return tuple(_map_leaves(function, each) for each in results)
    return function(results)


def _needed(tape: Tape, results: Any) -> list[Node]:
    """The nodes that the results depend on."""
    needed: set[int] = set()
    _map_leaves(lambda result: needed.add(id(result)), results)
    for node in reversed(tape):
        if id(node) in needed:
            needed.update(map(id, node.arguments))
    return [node for node in tape if id(node) in needed]


def _schedule(nodes: list[Node]) -> list[Level]:
    """Each node's traced value becomes its buffer, and the step that refills it joins the earliest level it can."""
    levels: defaultdict[int, Level] = defaultdict(lambda: Level([], [], []))
    ready: dict[int, int] = {}
    for node in nodes:
        node.value = out = np.asarray(node.value)
        ready[id(node)] = level = max((ready.get(id(argument), 0) for argument in node.arguments), default=0)
        arguments = list(map(value_of, node.arguments))
        if node.operation is None or _is_view(out, arguments[0]):
            continue
        into = node.operation.into
        refill = into(out, *arguments) if into else partial(_refill, out, node.operation, arguments)
        if callable(refill):
            is_large = max(getattr(array, "size", 0) for array in (out, *arguments)) >= LARGE
            (levels[level].large if is_large else levels[level].small).append(refill)
        else:
            for delay, job in enumerate(refill):
                levels[level + delay].compiled.append(job)
        ready[id(node)] += 1 if callable(refill) else len(refill)
    return [levels[level] for level in sorted(levels)]


def _is_view(out: Array, source: Value) -> bool:
    """A view follows its source, and needs no step."""
    return isinstance(source, np.ndarray) and np.may_share_memory(out, source)


def _refill(out: Array, operation: Operation, arguments: list[Any]) -> None:
    result = operation.forward(*arguments)
    if result.shape != out.shape:
        raise DataError(
            f"{operation.name} gave shape {out.shape} when it was traced, and now {result.shape}. "
            "A replay's shapes cannot depend on its values: multiply by a mask rather than index by it."
        )
    out[...] = result


def _steps(levels: list[Level]) -> Iterator[Callable[[], object]]:
    for only_compiled, run in groupby(levels, lambda level: not level.small and not level.large):
        if only_compiled:
            yield Program([level.compiled for level in run])
            continue
        for small, large, compiled in run:
            yield from small
            if large:
                yield partial(parallel_map, lambda step: step(), large)
            if compiled:
                yield Program([compiled])
