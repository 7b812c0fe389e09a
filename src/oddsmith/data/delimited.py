"""Read CSV and its relatives. Every row is accounted for: it is in the table, in a note, or in an error."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from operator import call
from typing import Any

import numpy as np
import polars as pl

from oddsmith.core.errors import DataError
from oddsmith.core.threads import parallel_map
from oddsmith.data.dialect import SAMPLE_ROWS, Dialect, sniff
from oddsmith.data.furniture import (
    blank_rows,
    is_blank,
    note_titles,
    without_blank_rows,
    without_footer,
    without_repeated_headers,
)
from oddsmith.data.header import Expected
from oddsmith.data.options import Reading
from oddsmith.data.quoting import Records, records
from oddsmith.data.streams import Lines, Turns, as_lines, decode
from oddsmith.data.table import Origin, Table
from oddsmith.data.terminal import counted

_MISTAKEN = (b"x", b"(", b"\x1f", b"\xef")  # Polars takes some such starts for compressed data, or a byte-order mark
_LARGE_BYTES = 1 << 20
_TRIES = 3
_FILL_SHORT_ROWS: dict[str, Any] = {} if pl.__version__.startswith("1.") else {"missing_columns": "insert"}


def split_cells(block: Records, separator: str, width: int, numbers: Collection[int] = ()) -> pl.DataFrame:
    """`width` cells of each record. Polars refuses a longer record, and fills a shorter one with nulls."""
    disguise = block.data.startswith(_MISTAKEN)
    return pl.read_csv(
        b"\n" + block.data if disguise else block.data,
        has_header=False,
        skip_lines=int(disguise),
        separator=separator,
        quote_char='"' if len(block.quotes) else None,
        schema={str(place): pl.Float64 if place in numbers else pl.String for place in range(width)},
        null_values=dict.fromkeys(map(str, numbers), "NA") or None,
        **_FILL_SHORT_ROWS,
    )


def _ragged(block: Records, row: int, dialect: Dialect, name: str) -> DataError:
    found, width = int(block.widths(dialect.separator)[row]), len(dialect.names)
    remedy = (
        f"Put quotes around any cell that holds {dialect.separator!r}, or add the name that the header lacks"
        if found > width
        else "Fill in the missing cells, or delete the line if it is not data"
    )
    return DataError(
        f"{name}, line {block.lines[row]}: this row has {counted(found, 'cell')}, but "
        f"{'the header names' if dialect.header else 'the others have'} {width:,}.\n"
        f"{remedy}. If the file has a title above the table, delete it; if it has another separator, pass --separator."
    )


def _parse(block: Records, dialect: Dialect, name: str) -> Table:
    width = len(dialect.names)
    try:
        cells = split_cells(block, dialect.separator, dialect.padded_width)
    except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):
        decode(as_lines(block.data, int(block.lines[0])), name)
        widths = block.widths(dialect.separator)
        if (excessive := widths > 2 * width + 8).any():
            raise _ragged(block, int(excessive.argmax()), dialect, name) from None
        cells = split_cells(block, dialect.separator, int(widths.max()))
    blank = blank_rows(cells)
    faulty = np.zeros(len(blank), bool)
    for position in range(width, cells.width):
        faulty |= ~is_blank(cells.to_series(position))
    last = cells.to_series(width - 1)
    if last.has_nulls() and (last.is_null().to_numpy() & ~blank).any():
        faulty |= (block.widths(dialect.separator) < width) & ~blank
    if faulty.any():
        raise _ragged(block, int(faulty.argmax()), dialect, name)
    cells = pl.DataFrame(cells.get_columns()[:width]) if cells.width > width else cells
    return without_repeated_headers(without_blank_rows(_table(cells, block, dialect, name), blank))


def _table(cells: pl.DataFrame, block: Records, dialect: Dialect, name: str) -> Table:
    cells.columns = dialect.names
    return Table(cells, [Origin(name, block.lines)], headerless=not dialect.header, semicolons=dialect.separator == ";")


class _Parser:
    """After a file's first block, reads the columns of `numbers` straight into floats, for as long as that works."""

    def __init__(self, dialect: Dialect, name: str, numbers: Collection[str]) -> None:
        self._dialect, self._name, self._begun = dialect, name, False
        self._numbers = {place for place, column in enumerate(dialect.names) if column in numbers}
        self._tries = _TRIES if self._numbers and dialect.padded_width == len(dialect.names) else 0

    def __call__(self, block: Records) -> Table:
        if self._begun and self._tries:
            if table := self._with_numbers(block):
                self._tries = _TRIES
                return table
            self._tries -= 1
        self._begun = True
        return _parse(block, self._dialect, self._name)

    def _with_numbers(self, block: Records) -> Table | None:
        dialect, width = self._dialect, len(self._dialect.names)
        try:
            cells = split_cells(block, dialect.separator, width, self._numbers)
        except (pl.exceptions.ComputeError, pl.exceptions.SchemaError):
            return None
        if cells.to_series(width - 1).has_nulls() and (block.widths(dialect.separator) < width).any():
            return None
        return _table(cells, block, dialect, self._name)


def _parse_all(blocks: Iterator[Records], parse: _Parser, turns: Turns) -> Iterator[Table | None]:
    """While one block is parsed, the next is read, unzipped and checked."""
    block = next(blocks, None)
    while block:
        jobs: list[Callable[[], Any]] = [partial(next, blocks, None)]
        if turns.mine():
            jobs.append(partial(parse, block))
        block, *tables = parallel_map(call, jobs) if len(block.data) > _LARGE_BYTES else [job() for job in jobs]
        yield tables[0] if tables else None


def opening_lines(blocks: Iterator[Lines]) -> Lines:
    """Enough of the first blocks to judge the file by, joined."""
    head = next(blocks, as_lines(b"", 1))
    while len(head.ends) < 4 * SAMPLE_ROWS and len(head.data) < 1 << 24 and (more := next(blocks, None)):
        head = as_lines(head.data + more.data, head.first)
    return head


def read_delimited(
    blocks: Iterator[Lines], name: str, reading: Reading, expected: Expected, turns: Turns
) -> Iterator[Table]:
    head = opening_lines(blocks)
    if not head.data or (dialect := sniff(head, reading, expected, name)) is None:
        return
    lines = chain([head.after(dialect.skipped)], blocks)
    del head
    cut = records(lines, dialect.separator, len(dialect.names), name, bare=dialect.bare)
    for table in without_footer(_parse_all(cut, _Parser(dialect, name, expected.numbers), turns)):
        note_titles(table.notes, dialect.titles)
        yield table
