"""The cores and memory that this process may use, within the limits of any container around it."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

CACHE_LINE = 64  # bytes

_MEMORY_FILES = (  # the limit, the use, and the prefix of the statistics, in control groups of version 2 and 1
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the cores that the process may run on, its CPU quota, and the environment's limit on threads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = _thread_limit("NUMBA_NUM_THREADS") or _thread_limit("OMP_NUM_THREADS")  # joblib sets both in its workers
    return min([limit or cores, cores, *_cpu_quotas(root)])


def limit_polars_threads() -> None:
    """Pass joblib's limit on to Polars, which finds a CPU quota itself but reads only its own variable, on import.

    OMP_NUM_THREADS alone does not count: Dask sets it to 1 in workers that have many cores.
    """
    if _thread_limit("NUMBA_NUM_THREADS"):
        os.environ.setdefault("POLARS_MAX_THREADS", str(usable_cores()))


def _thread_limit(variable: str) -> int | None:
    count = os.environ.get(variable, "").partition(",")[0].strip()  # OpenMP allows a list, for nested loops
    return int(count) if count.isdecimal() else None


def available_memory(root: Path = Path("/")) -> float:
    """In bytes, the least of what the machine has free and what each container around this process has left."""
    return min([_machine_memory(root), *_container_memory(root)])


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """The folders of this process's control group and its ancestors, each of which may set a limit."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):  # version 2 has one tree for all
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                group = PurePosixPath(path.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))


def _cpu_quotas(root: Path) -> Iterator[int]:
    """In cores, rounded up. A group without one has no file, or says "max" or -1."""
    for group in _control_groups("cpu", root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = (int(word) for name in names for word in (group / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _machine_memory(root: Path) -> float:
    with suppress(OSError, IndexError):
        return 1024 * int((root / "proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8e9


def _container_memory(root: Path) -> Iterator[int]:
    """What is left under each limit. Cached files count as free, since the system drops them on demand."""
    for group in _control_groups("memory", root):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
                limit = int((group / limit_file).read_text())
                yield max(limit - _memory_in_use(group / usage_file, prefix), 0)


def _memory_in_use(usage_file: Path, prefix: str) -> int:
    used = 0
    with suppress(OSError):  # sandboxes leave some of these files out
        used = int(usage_file.read_text())
        statistics = dict(line.split() for line in usage_file.with_name("memory.stat").read_text().splitlines())
        used -= sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
    return max(used, 0)
