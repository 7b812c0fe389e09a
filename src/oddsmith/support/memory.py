"""How a limit on memory is shared out."""

import ctypes
from contextlib import suppress
from typing import NamedTuple

from oddsmith.support.machine import available_memory

PROGRAM_BYTES = 350e6  # Python, the libraries and the compiler, before any row is read
_SAFE_SHARE = 0.6  # of the free memory, where no limit is given
_LEAST_WORK, _LARGEST_BATCH = 1e6, 400e6
_BATCHES_IN_WORK, _BLOCKS_IN_BATCH = 3, 32


class Budget(NamedTuple):
    limit: float  # bytes, for the whole process

    @staticmethod
    def of(limit: float | None) -> "Budget":
        return Budget(limit or _SAFE_SHARE * available_memory())

    @property
    def work(self) -> float:
        """What is left for the data. Under a limit that the program alone would break, work still gets a quarter."""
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
    """Hand freed memory back to the system. glibc keeps what one stage freed, in pieces too small for the next."""
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
