"""Read IDX, the format of MNIST: a file of images, and another of their labels."""

import math
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from oddsmith.data.formats import FORMATS
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream
from oddsmith.data.names import require_few_columns
from oddsmith.data.table import Table, numbered_rows
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _IdxFile:
    """Sizes in the header are believed only as far as the data bears them out."""

    def __init__(self, stream: ByteStream) -> None:
        self.stream, self.name = stream, stream.name
        if not FORMATS["idx"].starts(stream.head):
            raise DataError(f"{self.name} is not an IDX file: it lacks that format's header. Check the name.")
        _, _, code, self.dimensions = stream.read(4)
        self.count, *shape = struct.unpack(f">{self.dimensions}I", self._exactly(4 * self.dimensions))
        self.width, self.dtype = math.prod(shape), np.dtype(_TYPES[code])
        require_few_columns(min(self.width, 10**18), self.name)
        if self.width == 0:
            raise DataError(f"{self.name} is damaged: its header gives the items no size. Copy or download it again.")

    def _exactly(self, size: int) -> bytes:
        if len(data := self.stream.read(size)) < size:
            raise DataError(f"{self.name} is shorter than its header says. Copy or download it again.")
        return data

    def take(self, rows: int) -> Array:
        values = np.frombuffer(self._exactly(rows * self.width * self.dtype.itemsize), self.dtype)
        return values.astype(self.dtype.newbyteorder("="), copy=False).reshape(rows, self.width)

    def finish(self) -> None:
        if self.stream.read(1):
            raise DataError(f"{self.name} is longer than its header says. Copy or download it again.")


def _open_labels(images: _IdxFile, named: str | None, closing: ExitStack) -> _IdxFile | None:
    """The labels that were named, or else those that lie beside the images under the customary name."""
    path = images.stream.path
    beside = path.with_name(re.sub(r"images([-._])idx\d", r"labels\1idx1", path.name))
    if named is None and (beside == path or not beside.exists()):
        return None
    labels = _IdxFile(ByteStream(beside if named is None else Path(named), closing))
    if labels.width != 1 or labels.count != images.count:
        raise DataError(
            f"{images.name} has {images.count:,} images, but {labels.name} does not hold one label for each: it has "
            f"{labels.count:,} items of size {labels.width:,}. Name the matching file of labels with --label."
        )
    return labels


def read_idx(stream: ByteStream, request: Request) -> Iterator[Table]:
    images = _IdxFile(stream)
    if images.dimensions == 1:
        raise DataError(f"{images.name} holds labels. Give the file of images as the data, and this one as --label.")
    with ExitStack() as closing:
        labels = _open_labels(images, request.label, closing)
        step = max(request.block_bytes // (images.width * images.dtype.itemsize), 1)
        for start in range(0, images.count, step):
            matrix = images.take(min(step, images.count - start))
            cells = pl.DataFrame({"label": labels.take(len(matrix))[:, 0]} if labels else {})
            provenance = numbered_rows(images.name, len(matrix), start + 1)
            table = Table(cells, provenance, matrix, np.arange(1, images.width + 1))
            if matrix.dtype.kind == "f" and not (finite := np.isfinite(matrix).all(axis=1)).all():
                raise DataError(f"{table.place(int(finite.argmin()))}: the image holds NaN or infinity. Fill those in.")
            if request.share.mine():
                yield table
        for file in filter(None, (images, labels)):
            file.finish()
