"""Run compiled kernels in a fixed order, on several threads, without returning to Python.

A training step is some dozens of kernels of a few microseconds each. Handing each to the pool would cost more than
running it, so the pool is entered once. Its threads then claim tasks from a table, and meet after each stage by
watching a counter. Any thread can do any task: one that is late delays nobody, and no result depends on their number.
"""

import ctypes
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.core.jit import kernel
from oddsmith.core.threads import even_ranges, parallel_map, thread_count
from oddsmith.core.types import Array

LINE = 16  # words between counters, which keeps each on a cache line of its own
SPINS = 2000  # looks at a counter before a waiting thread offers its core to others
SPEED = 3000  # elements per microsecond in a simple pass, roughly
WORTH_SHARING = 4.0  # microseconds of work from which two threads beat one
GRAIN = 100.0  # microseconds of work that a task should hold, once there are two

_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
_YIELD: Any = ctypes.cast(
    _system["SwitchToThread" if sys.platform == "win32" else "sched_yield"], ctypes.c_void_p
).value


class Task(NamedTuple):
    """A call of `kernel(task, turn)`, in which `task[0]` is `arguments` and `turn` counts the program's repetitions."""

    kernel: Callable[[Any, int], None]
    arguments: tuple[Any, ...]  # C-ordered arrays, ints, floats and tuples of these


Job = list[Task]  # the pieces of one operation


def pieces(length: int, microseconds: float, multiple: int = 16, least: int = 1) -> list[slice]:
    """Cut `range(length)`, at multiples, into as many pieces as work of about that duration repays.

    More than two are made only if each is at least `least` long.
    """
    count = 1 if microseconds < WORTH_SHARING else 2
    while microseconds >= 2 * count * GRAIN and length >= 2 * count * least:
        count *= 2
    ranges = even_ranges(-(-length // multiple), count)
    return [slice(start * multiple, min(stop * multiple, length)) for start, stop in ranges]


class Program:
    """Stages that run one after another. The jobs of a stage must be independent."""

    def __init__(self, stages: Sequence[Sequence[Job]]) -> None:
        jobs = [job for stage in stages for job in stage]
        self._tasks = [task for job in jobs for task in job]
        self._packed = [np.frombuffer(_pack(task.arguments), np.int64) for task in self._tasks]
        self._width = max(map(len, jobs))
        self._ends = np.cumsum([sum(map(len, stage)) for stage in stages], dtype=np.int64)
        entries = [_entry(task.kernel, _kind(task.arguments)) for task in self._tasks]
        self._calls = np.array([(e, p.ctypes.data) for e, p in zip(entries, self._packed, strict=True)], np.int64)
        self._places = np.array([(piece + 0.5) / len(job) for job in jobs for piece in range(len(job))])

    def __call__(self, start: int = 0, stop: int = 1) -> None:
        """Run once for each turn from `start` to `stop`."""
        threads = min(thread_count(), self._width)
        owners = (self._places * threads).astype(np.int64)  # a thread keeps to its share of each array, and its cache
        counters = np.zeros((len(self._tasks) + 2, LINE), np.int64)
        parallel_map(partial(_work, self._calls, self._ends, owners, counters, start, stop, _YIELD), range(threads))
        if counters[-2, 0]:
            raise RuntimeError("A compiled kernel failed.")


def _kind(value: Any) -> Any:
    """What the compiled code depends on: like `numba.typeof`, but quick."""
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return value.dtype, value.ndim
    if isinstance(value, tuple):
        return type(value), tuple(map(_kind, value))
    return float if isinstance(value, float) else int


def _numba_type(kind: Any) -> Any:
    if kind is float or kind is int:
        return types.float64 if kind is float else types.int64
    head, rest = kind
    if isinstance(head, np.dtype):
        return types.Array(from_dtype(head), rest, "C")
    return types.BaseTuple.from_types([_numba_type(part) for part in rest], head)


@cache
def _entry(function: Any, kind: Any) -> int:
    """The address of the kernel's machine code for arguments of this kind."""
    compiled = function.get_compile_result(types.void(types.CPointer(_numba_type(kind)), types.int64))
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


def _pack(value: Any) -> bytes:
    """`value` as Numba lays it out in memory. An array has no owner there: the program keeps it alive."""
    if isinstance(value, np.ndarray):
        words = 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(words)}q", *words)
    if isinstance(value, tuple):
        return b"".join(map(_pack, value))
    return struct.pack("d" if isinstance(value, float) else "q", value)


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)

    return types.int32(address, words), emit


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to `counters[row, 0]`, indivisibly, and returns what was there."""

    def typed(_: Any, counters: Any, row: Any, operand: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            data = context.make_array(counters)(context, builder, values[0]).data
            place = builder.gep(data, [builder.mul(values[1], values[1].type(LINE))])
            if operation == "read":
                return builder.load_atomic(place, "acquire", 8)
            return builder.atomic_rmw(operation, place, values[2], "acq_rel")

        return types.int64(counters, types.int64, types.int64), emit

    return intrinsic(typed)


_read, _add, _raise_to = map(_atomic, ("read", "add", "max"))


@kernel
def _work(
    calls: Array, ends: Array, owners: Array, counters: Array, start: int, stop: int, give_way: int, thread: int
) -> None:
    """One thread's part. `counters` holds the times that each task was claimed, the failures, and the tasks done."""
    failed, done = len(calls), len(calls) + 1
    scratch = np.int64(counters[failed, 1:].ctypes.data)  # where Numba's kernels put their result and exception
    for lap in range(stop - start):
        first = 0
        for end in ends:
            for stealing in range(2):
                for task in range(first, end):
                    mine = stealing or owners[task] == thread
                    if mine and _read(counters, task, 0) <= lap and _raise_to(counters, task, lap + 1) <= lap:
                        if _call(calls[task, 0], (scratch, scratch + 8, calls[task, 1], start + lap)) > 0:
                            _add(counters, failed, 1)
                        _add(counters, done, 1)
            spins = 0
            while _read(counters, done, 0) < lap * len(calls) + end:
                spins += 1
                if spins > SPINS:
                    _call(give_way, ())
            first = end
