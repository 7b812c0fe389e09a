"""About how much memory rows will take, judged as they are read. The figures are measured peaks, rounded up."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.schema.schema import Schema
from oddsmith.data.table import Table

_LONGEST_VALUE, _SHORT_TEXT = 24, 800  # mean bytes in a cell; short texts get character n-grams too
_BYTES_PER_SCORE = 80


class Prices(NamedTuple):
    """In bytes of memory."""

    row: float
    cell: float
    entry: float  # of a LIBSVM or IDX file
    text_byte: float
    short_text_byte: float

    def of(self, table: Table) -> float:
        total = table.n_rows * (self.row + self.cell * table.cells.width)
        if table.matrix is not None:
            total += self.entry * table.matrix.size
        for cells in table.cells:
            if cells.dtype == pl.String and (size := cells.estimated_size()) > _LONGEST_VALUE * table.n_rows:
                total += size * (self.short_text_byte if size < _SHORT_TEXT * table.n_rows else self.text_byte)
        return total


TO_TRAIN = Prices(row=300, cell=120, entry=60, text_byte=16, short_text_byte=100)
TO_ENCODE = Prices(row=100, cell=70, entry=40, text_byte=18, short_text_byte=90)


def read_while_fitting(tables: Iterable[Table], room: float) -> tuple[list[Table], float]:
    """The tables, until they need over `room` bytes to train on, and what is left of that."""
    head: list[Table] = []
    for table in tables:
        head.append(table)
        if (room := room - TO_TRAIN.of(table)) < 0:
            break
    return head, room


def score_bytes(schema: Schema) -> int:
    """What a row's scores take, with all that a fit works out from them."""
    return _BYTES_PER_SCORE * len(schema.label.classes)


def drained(tables: list[Table]) -> Iterator[Table]:
    """Each table leaves the list as it is taken, so that its memory can be freed."""
    while tables:
        yield tables.pop(0)


def regrouped(tables: Iterable[Table], room: float) -> Iterator[list[Table]]:
    """The same rows, in runs that each take about `room` bytes to encode."""
    run: list[Table] = []
    used = 0.0
    for table in tables:
        size = TO_ENCODE.of(table)
        if run and (used + size > room or table.cells.dtypes != run[0].cells.dtypes):
            yield run
            run, used = [], 0.0
        if size <= room:
            run.append(table)
            used += size
            continue
        count = min(int(size // room) + 1, table.n_rows)
        pieces = np.arange(table.n_rows) * count // table.n_rows
        yield from ([table.where(pieces == piece)] for piece in range(count))
    if run:
        yield run
