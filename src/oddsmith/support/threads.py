"""The one thread pool. Work is cut into pieces that do not depend on its size, so neither do results."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain, islice, pairwise
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from oddsmith.support.errors import OptionError
from oddsmith.support.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Inside(threading.local):
    working = False  # whether this thread is already one of several at work


class _Pool:
    """The process's worker threads, and a count of the callers that have limited BLAS to one thread."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.executor = ThreadPoolExecutor(max(size - 1, 1), "oddsmith")
        self.inside = _Inside()
        self.lock = threading.Lock()
        self.blas_holders = 0
        self.blas_sizes: dict[str, int] = {}  # the thread counts to restore, by each library's path

    def hold_blas(self) -> None:
        with self.lock:
            if unheld := [blas for blas in _find_blas().lib_controllers if blas.filepath not in self.blas_sizes]:
                self.blas_sizes |= {blas.filepath: blas.num_threads for blas in unheld}
                _resize_blas(dict.fromkeys(self.blas_sizes, 1))
            self.blas_holders += 1

    def release_blas(self) -> None:
        with self.lock:
            self.blas_holders -= 1
            if self.blas_holders == 0:
                _resize_blas(self.blas_sizes)
                self.blas_sizes = {}


def _find_blas() -> Any:
    return _search_for_blas("scipy.linalg.lapack" in sys.modules)


@cache
def _search_for_blas(with_scipy: bool) -> Any:
    """The search takes milliseconds. SciPy brings a second BLAS, so it is made again once that is loaded."""
    return ThreadpoolController().select(user_api="blas")


def _resize_blas(sizes: dict[str, int]) -> None:
    """Set thread counts, from any thread. threadpoolctl reserves that to one thread until it leaves a `with` block."""
    with _find_blas().select().limit():  # a block that limits no library, which is quick
        for blas in _find_blas().lib_controllers:
            if blas.filepath in sizes:
                blas.set_num_threads(sizes[blas.filepath])


_pool = _Pool(usable_cores())


def _renew_pool() -> None:
    global _pool
    _pool = _Pool(_pool.size)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_pool)  # threads do not survive a fork


def thread_count() -> int:
    return _pool.size


def set_threads(count: int | None) -> None:
    """Use `count` threads from now on. Results are the same whatever their number.

    None gives the default: every core, within a container's CPU quota and any NUMBA_NUM_THREADS or OMP_NUM_THREADS.
    """
    if count is not None and count < 1:
        raise OptionError(f"The number of threads must be at least 1, not {count}.")
    _pool.size = count or usable_cores()
    _pool.executor = ThreadPoolExecutor(max(_pool.size - 1, 1), "oddsmith")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Wrap a whole fit in this: BLAS's idle threads spin, and would slow the pool's."""
    pool = _pool
    pool.hold_blas()
    try:
        yield
    finally:
        pool.release_blas()


def linalg() -> Any:
    """scipy.linalg, which takes longer to load than most fits take to run. Its BLAS obeys any open `serial_blas`."""
    import scipy.linalg

    if _pool.blas_holders:
        with serial_blas():
            pass
    return scipy.linalg


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`function` of each item, in order. The caller works too, and nested calls run serially."""
    pool = _pool
    waiting = deque(enumerate(items))
    if len(waiting) < 2 or pool.inside.working:
        return [function(item) for _, item in waiting]
    results: list[Any] = [None] * len(waiting)

    def work() -> None:
        pool.inside.working = True
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop at their next item
            pool.inside.working = False

    with serial_blas():
        helpers = [pool.executor.submit(work) for _ in range(min(pool.size, len(waiting)) - 1)]
        try:
            work()
        finally:
            for helper in helpers:
                if not helper.cancel():
                    helper.result()
    return results


def pipelined(function: Callable[[Item], Result], items: Iterable[Item], most: int = 1) -> Iterator[Result]:
    """Like `map`, for large items or results, on up to `most` threads of its own.

    They work while the caller makes the next item or uses the last result. One more item waits, so that none idles.
    """
    pool, remaining = _pool, iter(items)
    first = deque(islice(remaining, 2))
    alone = len(first) < 2
    remaining = chain((first.popleft() for _ in range(len(first))), remaining)  # each is freed once it is used
    if alone or pool.size == 1 or pool.inside.working:
        yield from map(function, remaining)
        return
    most = min(most, pool.size)
    mark = partial(setattr, pool.inside, "working", most == pool.size)  # any cores left over serve `parallel_map`
    stage = ThreadPoolExecutor(most, "oddsmith", mark)
    pending: deque[Future[Result]] = deque()
    try:
        with serial_blas():
            for item in remaining:
                pending.append(stage.submit(function, item))
                if len(pending) > most:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        stage.shutdown()  # so that later threads reuse these threads' malloc arenas
    finally:  # no waiting: an abandoned generator gets here in its finaliser, which would swallow a Ctrl-C
        stage.shutdown(wait=False, cancel_futures=True)


def even_ranges(length: int, count: int) -> list[tuple[int, int]]:
    """Cut `range(length)` into at most `count` (start, stop) pieces of nearly equal size."""
    count = max(min(count, length), 1)
    return list(pairwise(length * piece // count for piece in range(count + 1)))
