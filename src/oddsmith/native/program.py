"""Run compiled kernels in a fixed order, on several threads, without returning to Python.

A training step is some dozens of kernels of a few microseconds each. Handing each to the pool would cost more than
running it, so the pool is entered once. Its threads then claim tasks from a table, and wait after each stage on an
atomic counter. Any thread can do any task: one that is late delays nobody, and no result depends on their number.

Kernels are called by address, so this file relies on how Numba lays out arguments and reports exceptions. Neither is
public; tests/native/test_program.py checks both.
"""

import ctypes
import struct
import sys
from array import array
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.native.emit import INT32, INT64, on_addresses
from oddsmith.native.jit import kernel
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.threads import even_ranges, parallel_map, thread_count
from oddsmith.support.types import Array

SPEED = 3000  # elements per microsecond in a simple pass, roughly
WORTH_SHARING = 5.0  # microseconds of work from which two threads beat one
GRAIN = 100.0  # microseconds of work that a task should hold, once there are two

_Kernel = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3, ctypes.c_int64)  # result, exception, task and turn
_FAILED = "A compiled kernel failed."
_STRIDE = 2 * CACHE_LINE // 8  # words from one counter to the next; processors fetch cache lines in pairs
_SPINS = 2000  # looks at a counter before a waiting thread offers its core to others

_system = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
_yield_core = _system["SwitchToThread" if sys.platform == "win32" else "sched_yield"]
_GIVE_WAY: Any = ctypes.cast(_yield_core, ctypes.c_void_p).value


class Task:
    """A call of `kernel(task, turn)`, in which `task[0]` is `arguments` and `turn` counts the program's repetitions.

    The arguments are C-ordered arrays, ints, floats and tuples of these.
    """

    def __init__(self, kernel: Callable[[Any, int], None], arguments: tuple[Any, ...]) -> None:
        self._kept_alive = arguments
        self._words = array("q")
        entry = _entry(kernel, _lay_out(arguments, self._words))
        self.addresses = entry, self._words.buffer_info()[0]

    def run_alone(self) -> None:
        entry, arguments = self.addresses
        scratch = ctypes.byref(ctypes.c_int64())
        if _Kernel(entry)(scratch, scratch, arguments, 0) > 0:  # a positive status is an exception
            raise RuntimeError(_FAILED)


Job = list[Task]  # the pieces of one operation


def pieces(length: int, microseconds: float, multiple: int = 16, least: int = 1) -> list[slice]:
    """Cut `range(length)`, at multiples, into as many pieces as work of about that duration repays.

    More than two are made only if each is at least `least` long.
    """
    if microseconds < WORTH_SHARING:
        return [slice(0, length)]
    count = 2
    while microseconds >= 2 * count * GRAIN and length >= 2 * count * least:
        count *= 2
    ranges = even_ranges(-(-length // multiple), count)
    return [slice(start * multiple, min(stop * multiple, length)) for start, stop in ranges]


class Program:
    """Stages that run one after another. The jobs of a stage must be independent."""

    def __init__(self, stages: Sequence[Sequence[Job]]) -> None:
        jobs = [job for stage in stages for job in stage]
        self._tasks = [task for job in jobs for task in job]
        self._width = max(map(len, jobs))
        self._ends = np.cumsum([sum(map(len, stage)) for stage in stages], dtype=np.int64)
        self._calls = np.array([task.addresses for task in self._tasks], np.int64)
        self._places = np.array([(piece + 0.5) / len(job) for job in jobs for piece in range(len(job))])

    def __call__(self, start: int = 0, stop: int = 1) -> None:
        """Run once for each turn from `start` to `stop`."""
        threads = min(thread_count(), self._width)
        owners = (self._places * threads).astype(np.int64)  # each keeps to one part of an array, which stays cached
        counters = _new_counters(len(self._tasks) + 2)
        parallel_map(partial(_work, self._calls, self._ends, owners, counters, start, stop, _GIVE_WAY), range(threads))
        if counters[-2, 0]:
            raise RuntimeError(_FAILED)


def _lay_out(value: Any, words: "array[int]") -> Any:
    """Append `value` as Numba holds it in memory, and return its kind: like `numba.typeof`, but quick."""
    if isinstance(value, tuple):
        return type(value), tuple([_lay_out(part, words) for part in value])
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        meminfo = parent = 0  # nothing counts its references: the task keeps it alive
        words.extend((meminfo, parent, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides))
        return value.dtype, value.ndim
    if isinstance(value, float):
        words.frombytes(struct.pack("d", value))
        return float
    words.append(value)
    return int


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


def _new_counters(count: int) -> Array:
    return np.zeros((count, _STRIDE), np.int64)


@intrinsic  # type: ignore[untyped-decorator]
def _call_address(_: Any, address: Any, words: Any) -> Any:
    """Call the C function at `address` with a tuple of integers or addresses."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        prototype = ir.FunctionType(INT32, [argument.type for argument in arguments])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), arguments)

    return types.int32(address, words), emit


def _atomic(operation: str) -> Any:
    """An intrinsic that applies `operation` to `counters[row, 0]`, indivisibly, and returns what was there."""

    def typed(_: Any, counters: Any, row: Any, operand: Any) -> Any:
        def generate(builder: Any, counters: Any, row: Any, operand: Any) -> Any:
            place = builder.gep(counters, [builder.mul(row, INT64(_STRIDE))])
            if operation == "read":
                return builder.load_atomic(place, "acquire", 8)
            return builder.atomic_rmw(operation, place, operand, "acq_rel")

        return types.int64(counters, types.int64, types.int64), on_addresses(generate)

    return intrinsic(typed)


_read, _increase, _raise_to = map(_atomic, ("read", "add", "max"))


@kernel(inline=True, borrow=True)
def _claim(counters: Array, row: int, turn: int) -> bool:
    """True for just one of the threads that ask for this turn."""
    return bool(_read(counters, row, 0) <= turn and _raise_to(counters, row, turn + 1) <= turn)


@kernel(inline=True, borrow=True)
def _wait_for(counters: Array, row: int, count: int, give_way: int) -> None:
    """Spin until a counter reaches `count`. Pass `_GIVE_WAY`: it is an address, so cached code must not hold it."""
    spins = 0
    while _read(counters, row, 0) < count:
        spins += 1
        if spins > _SPINS:
            _call_address(give_way, ())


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
                    if (stealing or owners[task] == thread) and _claim(counters, task, lap):
                        if _call_address(calls[task, 0], (scratch, scratch + 8, calls[task, 1], start + lap)) > 0:
                            _increase(counters, failed, 1)
                        _increase(counters, done, 1)
            _wait_for(counters, done, lap * len(calls) + end, give_way)
            first = end
