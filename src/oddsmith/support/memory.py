"""How much memory there is, and how a limit on it is shared out."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

PROGRAM_BYTES = 350e6  # Python, the libraries and the compiler, before any row is read
_SAFE_SHARE = 0.6
_LEAST_WORK, _LARGEST_BATCH = 1e6, 400e6
_BATCHES_IN_WORK, _BLOCKS_IN_BATCH = 3, 32
_GROUP_FILES = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))  # control groups, version 2 and version 1


class Budget(NamedTuple):
    limit: float  # bytes, for the whole process

    @staticmethod
    def of(limit: float | None) -> "Budget":
        return Budget(limit or _SAFE_SHARE * available_memory())

    @property
    def work(self) -> float:
        """What is left for the data. A limit that the program alone would break still gets the least of everything."""
        return max(self.limit - PROGRAM_BYTES, self.limit / 4, _LEAST_WORK)

    @property
    def batch(self) -> float:
        """What the work on one batch of rows may take. It does not depend on the number of threads."""
        return min(self.work / _BATCHES_IN_WORK, _LARGEST_BATCH)

    @property
    def block(self) -> int:
        """The most bytes of a file to parse at once."""
        return int(self.batch / _BLOCKS_IN_BATCH)

    @property
    def batches_at_once(self) -> int:
        return round(self.work / self.batch) - 1


def return_free_memory() -> None:
    """Between stages. glibc keeps what one stage freed, in pieces too small for the next to use."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def available_memory(root: Path = Path("/")) -> float:
    """The least of what the machine has free and what any container around this process allows."""
    return min(_machine_memory(root), *_container_limits(root))


def _machine_memory(root: Path) -> float:
    with suppress(OSError, IndexError):
        return 1024 * int((root / "proc/meminfo").read_text().partition("MemAvailable:")[2].split()[0])
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 8e9


def _container_limits(root: Path) -> Iterator[float]:
    yield float("inf")
    with suppress(OSError):
        groups = dict(line.split(":", 2)[1:] for line in (root / "proc/self/cgroup").read_text().splitlines())
        for controller, name in _GROUP_FILES:
            group = PurePosixPath(groups.get(controller, "/").lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())
