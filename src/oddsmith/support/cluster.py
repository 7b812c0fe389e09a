"""Parts on the workers of a Dask cluster. Dask remembers how each was made, and so can replace a lost one."""

import asyncio
import logging
import pickle
import signal
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cached_property
from multiprocessing import resource_tracker
from pkgutil import resolve_name
from typing import Any

import numpy as np

from oddsmith import __version__
from oddsmith.support.errors import OddsmithError, OptionError
from oddsmith.support.partitions import Result
from oddsmith.support.threads import set_threads, thread_count

try:
    import dask
    import distributed
except ImportError:
    raise OptionError("A cluster needs the Dask extra. In a clone of Oddsmith, run: pip install '.[dask]'") from None

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 30  # how long a cluster may be without workers
_POLL_SECONDS = 1.0
_VERSION = "oddsmith:__version__"  # asked for by name, so that a process without Oddsmith can still answer
_MOST_LOCAL_WORKERS = 4  # each loads the libraries afresh; more cores become their threads
_LOOPBACK = "127.0.0.1"
_KEEP_FREED_MEMORY = {  # by default Dask has glibc unmap each freed array, so that the next must be faulted in
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


class _LazyPart:
    """A part, computed when first needed. It is pickled as the call that makes it, since open files cannot be."""

    def __init__(self, call: bytes, source: Any) -> None:
        self._call, self._source = call, source

    @cached_property
    def part(self) -> Any:
        return _apply(self._call, self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _LazyPart, (self._call, self._source)


def _apply(call: bytes, source: Any) -> Any:
    function, arguments = pickle.loads(call)
    return function(source.part if isinstance(source, _LazyPart) else source, *arguments)


def _apply_to_each(call: bytes, *sources: Any) -> list[Any]:
    if thread_count() != (threads := distributed.get_worker().state.nthreads):
        set_threads(threads)
    with np.errstate(all="ignore"):
        return [_apply(call, source) for source in sources]


def _packed(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bytes:
    """As bytes, arguments are serialised once, and Dask does not search them for tasks."""
    return pickle.dumps((function, arguments), 5)


def _submit(client: Any, function: Callable[..., Any], *arguments: Any, **placement: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # a wide model's weights, which do have to travel
        return client.submit(function, *arguments, pure=False, **placement)


class _Monitor:
    """Waits on a cluster. Dask alone would wait for ever if no worker were left, or one could not import a task."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._checked: set[str] = set()  # the workers that are known to have this version

    def require_same_version(self, addresses: Iterable[str]) -> None:
        if unchecked := sorted(set(addresses) - self._checked):
            answers = self.client.run(resolve_name, _VERSION, workers=unchecked, on_error="return")
            for address, answer in sorted(answers.items()):
                if not isinstance(answer, OSError):  # or else it has just been lost
                    _require_our_version(f"The worker at {address}", answer)
                    self._checked.add(address)

    def result(self, future: Any) -> Any:
        try:
            return self._wait_for(self.client.gather(future, asynchronous=True))
        except BaseException:
            future.release()  # which ends the gathering; cancelling that instead would print a traceback
            raise

    def by_worker(self, futures: Sequence[Any]) -> dict[str, list[Any]]:
        """The futures that each worker holds, once all are ready."""
        while True:
            for future in futures:
                if future.status != "finished" and (error := self._wait_for(_exception_of(future))):
                    raise error
            holders = self.client.who_has(futures)
            if all(holders.get(future.key) for future in futures):  # or else a worker has just been lost
                break
        groups: dict[str, list[Any]] = {}
        for future in futures:
            groups.setdefault(min(holders[future.key]), []).append(future)
        self.require_same_version(groups)
        return groups

    def _wait_for(self, coroutine: Any) -> Any:
        outcome = asyncio.run_coroutine_threadsafe(coroutine, self.client.loop.asyncio_loop)
        last_seen = time.monotonic()
        while not wait([outcome], _POLL_SECONDS).done:
            if workers := self.client.nthreads():
                self.require_same_version(workers)
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > _WORKER_SECONDS:
                raise _no_workers(self.client)
        return outcome.result()


async def _exception_of(future: Any) -> BaseException | None:
    return await future.exception()


def _require_our_version(who: str, answer: str | Exception) -> None:
    if answer != __version__:
        fault = f"has Oddsmith {answer}" if isinstance(answer, str) else f"cannot import Oddsmith ({answer})"
        raise OddsmithError(
            f"{who} {fault}. Install Oddsmith {__version__}, as here, on every machine of the cluster, "
            "and start the scheduler and workers again."
        )


def _no_workers(client: Any) -> OptionError:
    address = client.scheduler.address
    return OptionError(
        f"The scheduler at {address} has had no workers for {_WORKER_SECONDS} seconds. "
        f"If they died, their logs say why. Start one with: dask worker {address}"
    )


class ClusterParts:
    """`Parts`, each of which is a Dask future."""

    def __init__(self, monitor: _Monitor, futures: Sequence[Any]) -> None:
        self._monitor, self._client, self._futures = monitor, monitor.client, futures

    @staticmethod
    def placed(client: Any, sources: dict[str, Any]) -> "ClusterParts":
        """A part for each worker's address. Any futures in its source stand for their results."""
        monitor = _Monitor(client)
        with explaining_failure():
            monitor.require_same_version(client.nthreads())
            _require_our_version(f"The scheduler at {client.scheduler.address}", _scheduler_version(client))
        futures = [
            _submit(client, _same, source, workers=[address], allow_other_workers=True)
            for address, source in sources.items()
        ]
        return ClusterParts(monitor, futures)

    def map(self, function: Callable[..., Any], *arguments: Any) -> "ClusterParts":
        call = _packed(function, arguments)
        return ClusterParts(self._monitor, [_submit(self._client, _LazyPart, call, future) for future in self._futures])

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """Each worker gets one task for all its parts. An idle worker would steal a queued task, and redo its part."""
        call, places = _packed(function, arguments), dict[str, tuple[Any, int]]()
        with explaining_failure():
            for group in self._monitor.by_worker(self._futures).values():
                task = _submit(self._client, _apply_to_each, call, *group)
                places |= {future.key: (task, place) for place, future in enumerate(group)}
            for future in self._futures:
                task, place = places.pop(future.key)
                yield self._monitor.result(task)[place]


def _same(source: Any) -> Any:
    return source


def _scheduler_version(client: Any) -> str | ImportError:
    """The version of Oddsmith on the scheduler, which unpickles tasks too."""
    try:
        return client.run_on_scheduler(resolve_name, _VERSION)
    except ImportError as error:
        return error


def by_worker(client: Any, futures: Sequence[Any]) -> dict[str, list[Any]]:
    """The futures that each worker holds, once all are ready."""
    return _Monitor(client).by_worker(futures)


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise OddsmithError(
            "The same work has ended several workers, most likely by taking too much memory. "
            "Give them more, or lower --memory."
        ) from None
    except (CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
        raise OddsmithError("The scheduler was lost, or cancelled the work. Start it, and run this again.") from None


def current_client() -> Any:
    """The client that Dask's own collections would use, or None."""
    try:
        return distributed.get_client()
    except ValueError:
        return None


def workers_of(client: Any) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, by address."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise _no_workers(client) from None
    return dict(sorted(client.scheduler_info(n_workers=-1)["workers"].items()))


@contextmanager
def connect(cluster: Any) -> Iterator[Any]:
    """A client for "local", an address or a cluster object. One that is given is left open."""
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    with ExitStack() as closing:
        if cluster == "local":
            cluster = closing.enter_context(_local_cluster())
        try:
            client = distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError):
            raise OptionError(
                f"Cannot reach a Dask scheduler at {cluster!r}. Check that one is running there, and that the address "
                "reads like tcp://HOST:8786. To start workers on this machine, pass --cluster local."
            ) from None
        closing.callback(client.close)
        yield client


@contextmanager
def _local_cluster() -> Iterator[Any]:
    """Ctrl-C reaches every process of a terminal. The workers ignore it, and this process closes them."""
    with dask.config.set(_KEEP_FREED_MEMORY), ThreadPoolExecutor(1, initializer=_block_interrupts) as starter:
        starting = starter.submit(_start_local_cluster)
        try:
            yield starting.result()
        finally:
            if not starting.exception():  # which waits, since a cluster cannot be closed halfway through its start
                starting.result().close()


def _block_interrupts() -> None:
    """In this thread, and so in every thread and process that it starts."""
    if hasattr(signal, "pthread_sigmask"):
        resource_tracker.ensure_running()  # starting it later would unblock them
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _start_local_cluster() -> Any:
    """Whoever can reach a scheduler can run code through it, so every port is on the loopback interface."""
    n_workers = min(thread_count(), _MOST_LOCAL_WORKERS)
    threads = thread_count() // n_workers
    return distributed.LocalCluster(
        n_workers=n_workers,
        threads_per_worker=threads,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.CRITICAL,
        env={"POLARS_MAX_THREADS": str(threads)},
    )
