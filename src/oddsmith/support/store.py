"""Objects kept on disk. The file has no name, so however the process ends, nothing is left behind."""

import mmap
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Generic, TypeVar

import numpy as np

from oddsmith.support.errors import OddsmithError
from oddsmith.support.machine import CACHE_LINE

Item = TypeVar("Item")


def _padded(size: int, unit: int = CACHE_LINE) -> int:
    return -(-size // unit) * unit


@contextmanager
def _explaining_failure() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OddsmithError(
            f"Cannot keep the rows in the temporary folder {tempfile.gettempdir()}: {error.strerror or error}.\n"
            "They need up to three times the size of the data. Free some space, or set TMPDIR to a larger disk."
        ) from None


class Store:
    """A temporary file of pickled objects, which lasts while any `Saved` refers to it. Any thread may use it."""

    def __init__(self) -> None:
        with _explaining_failure():
            self.file = tempfile.TemporaryFile(prefix="oddsmith-", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self._end, self._lock = 0, threading.Lock()

    def save(self, item: Item) -> "Saved[Item]":
        arrays: list[pickle.PickleBuffer] = []
        pieces = [memoryview(pickle.dumps(item, 5, buffer_callback=arrays.append)), *(a.raw() for a in arrays)]
        *starts, size = accumulate((_padded(len(piece)) for piece in pieces), initial=0)
        joined = np.zeros(size, np.uint8)  # one large write lets the page cache use large pages
        for start, piece in zip(starts, pieces, strict=True):
            joined[start : start + len(piece)] = piece
        with self._lock, _explaining_failure():
            offset, self._end = self._end, self._end + _padded(size, mmap.ALLOCATIONGRANULARITY)
            self.file.seek(offset)
            while len(joined):
                joined = joined[self.file.write(joined.data) :]
        return Saved(self, offset, [slice(at, at + len(piece)) for at, piece in zip(starts, pieces, strict=True)])


@dataclass(frozen=True)
class Saved(Generic[Item]):
    store: Store
    offset: int
    spans: list[slice]  # the pickle, then its arrays

    def load(self) -> Item:
        """The object, with its arrays mapped from the file. They count as resident memory until they are dropped."""
        mapped = memoryview(self._mapped())
        pickled, *arrays = (mapped[span] for span in self.spans)
        return pickle.loads(pickled, buffers=arrays)

    def release(self) -> None:
        """Give its space back, where the system can. Neither it nor anything loaded from it may be used again."""
        if hasattr(mmap, "MADV_REMOVE"):
            with suppress(OSError):
                self._mapped().madvise(mmap.MADV_REMOVE)

    def _mapped(self) -> mmap.mmap:
        size = max(span.stop for span in self.spans if span.stop > span.start)
        return mmap.mmap(self.store.file.fileno(), size, offset=self.offset)


@dataclass(frozen=True)
class Shelf(Sequence[Item]):
    """Saved objects, each loaded when it is asked for."""

    saved: list[Saved[Item]]

    def __len__(self) -> int:
        return len(self.saved)

    def __getitem__(self, position: Any) -> Any:
        return self.saved[position].load()
