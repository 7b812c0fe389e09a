"""Parts on the workers of a Dask cluster. Dask remembers how each was made, and so can replace a lost one."""

import logging
import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from oddsmith.support.errors import OddsmithError, OptionError
from oddsmith.support.partitions import Result
from oddsmith.support.threads import set_threads, thread_count

try:
    import dask
    import distributed
except ImportError:
    raise OptionError("A cluster needs the Dask extra. In a clone of Oddsmith, run: pip install '.[dask]'") from None

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 30
_MOST_LOCAL_WORKERS = 4  # each loads the libraries afresh; more cores become their threads
_LOOPBACK = "127.0.0.1"
_KEEP_FREED_MEMORY = {  # by default Dask has glibc unmap each freed array, so that the next must be faulted in
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}


class _Recipe:
    """A part, made when it is first needed. It travels as its recipe, since its files cannot."""

    def __init__(self, call: bytes, source: Any) -> None:
        self._call, self._source = call, source

    @cached_property
    def part(self) -> Any:
        return _apply(self._call, self._source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recipe, (self._call, self._source)


def _apply(call: bytes, source: Any) -> Any:
    function, arguments = pickle.loads(call)
    return function(source.part if isinstance(source, _Recipe) else source, *arguments)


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


class ClusterParts:
    def __init__(self, client: Any, futures: Sequence[Any]) -> None:
        self._client, self._futures = client, futures

    @staticmethod
    def placed(client: Any, sources: dict[str, Any]) -> "ClusterParts":
        """A part for each worker's address. Any futures in its source stand for their results."""
        futures = [
            _submit(client, _same, source, workers=[address], allow_other_workers=True)
            for address, source in sources.items()
        ]
        return ClusterParts(client, futures)

    def map(self, function: Callable[..., Any], *arguments: Any) -> "ClusterParts":
        call = _packed(function, arguments)
        return ClusterParts(self._client, [_submit(self._client, _Recipe, call, future) for future in self._futures])

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """One task for each worker, so that none has a task waiting for an idle one to steal, and build again."""
        call, places = _packed(function, arguments), dict[str, tuple[Any, int]]()
        with explaining_failure():
            for group in by_worker(self._client, self._futures).values():
                task = _submit(self._client, _apply_to_each, call, *group)
                places |= {future.key: (task, place) for place, future in enumerate(group)}
            for future in self._futures:
                task, place = places.pop(future.key)
                yield task.result()[place]


def _same(source: Any) -> Any:
    return source


def by_worker(client: Any, futures: Sequence[Any]) -> dict[str, list[Any]]:
    """The futures that each worker holds, once all are ready."""
    while True:
        for future in futures:
            if future.status != "finished" and (error := future.exception()):
                raise error
        holders = client.who_has(futures)
        if all(holders.get(future.key) for future in futures):  # or else a worker has just been lost
            break
    groups: dict[str, list[Any]] = {}
    for future in futures:
        groups.setdefault(min(holders[future.key]), []).append(future)
    return groups


@contextmanager
def explaining_failure() -> Iterator[None]:
    try:
        yield
    except distributed.KilledWorker:
        raise OddsmithError(
            "The same work has ended several workers, most likely by taking too much memory. "
            "Give them more, or lower --memory."
        ) from None
    except (distributed.CancelledError, distributed.comm.CommClosedError, distributed.client.ClosedClientError):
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
        address = client.scheduler.address
        raise OptionError(f"The scheduler at {address} has no workers. Start one with: dask worker {address}") from None
    return dict(sorted(client.scheduler_info(n_workers=-1)["workers"].items()))


@contextmanager
def connect(cluster: Any) -> Iterator[Any]:
    """A client for "local", an address or a cluster object. One that is given is left open."""
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    with ExitStack() as closing:
        if cluster == "local":
            closing.enter_context(dask.config.set(_KEEP_FREED_MEMORY))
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


def _local_cluster() -> Any:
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
