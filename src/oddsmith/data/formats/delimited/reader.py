"""Read CSV and its relatives. Every row is accounted for: it is in the table, in a note, or in an error."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from oddsmith.data.cells.numbers import as_floats
from oddsmith.data.formats.delimited.dialect import Dialect, sniff
from oddsmith.data.formats.delimited.quoting import REFUSALS, Records, records, split_cells
from oddsmith.data.formats.non_data_rows import (
    blank_rows,
    is_blank,
    note_empty_rows,
    note_titles,
    without_blank_rows,
    without_footer,
    without_repeated_headers,
)
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream, as_block, decode
from oddsmith.data.limits import MAX_COLUMNS
from oddsmith.data.table import Provenance, Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import counted
from oddsmith.support.threads import pipelined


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


def _widest_row(block: Records, dialect: Dialect, name: str) -> int:
    """Its number of cells, unless that is more than trailing separators would explain."""
    widths = block.widths(dialect.separator)
    if (excessive := widths > 2 * len(dialect.names) + 8).any():
        raise _ragged(block, int(excessive.argmax()), dialect, name) from None
    return int(widths.max())


def _as_text(block: Records, dialect: Dialect, name: str, every_row: bool) -> Table:
    width = len(dialect.names)
    if block.ends[0] > MAX_COLUMNS:  # Polars makes a column of each cell of the first row, before it counts them
        _widest_row(block, dialect, name)
    try:
        cells = split_cells(block.data, dialect.separator, dialect.padded_width, block.quoted)
    except REFUSALS:
        decode(as_block(block.data, int(block.lines[0])), name)
        cells = split_cells(block.data, dialect.separator, _widest_row(block, dialect, name), block.quoted)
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
    cells.columns = dialect.names
    table = Table(cells, [Provenance(name, block.lines)], headerless=not dialect.header)
    if every_row and width > 1 and blank.any():
        has_separators = block.widths(dialect.separator) >= width
        note_empty_rows(table.notes, blank & has_separators, dialect.is_padded)
        blank &= ~has_separators
    return without_repeated_headers(without_blank_rows(table, blank))


def _parse(block: Records, dialect: Dialect, name: str, request: Request) -> Table:
    """The scanner is tried if any columns may be floats. It leaves a block with anything odd in it to Polars."""
    table = None
    if request.floats:
        from oddsmith.data.formats.delimited.scanner import scan_table  # not at the top, since it needs Numba

        table = scan_table(block, dialect, name, set(request.floats), request.reading.missing)
    table = table or _as_text(block, dialect, name, request.every_row)
    return replace(table, semicolons=dialect.separator == ";", parsed=bool(request.floats))


def _with_floats(table: Table, numbers: Collection[str], missing: Collection[str]) -> Table:
    """Make floats of an odd block's columns too, where its cells allow, so that the blocks can be joined."""
    written = (cells for name, cells in table.columns.items() if name in numbers and cells.dtype == pl.String)
    floats = [pl.Series(cells.name, values) for cells in written if (values := as_floats(cells, missing)) is not None]
    return replace(table, cells=table.cells.with_columns(floats)) if floats else table


def read_delimited(stream: ByteStream, request: Request) -> Iterator[Table]:
    name, floats = stream.name, set(request.floats)
    if (dialect := sniff(stream.opening(), request, name)) is None:
        return
    text = chain(iter([next(stream.blocks).after(dialect.skipped)]), stream.blocks)
    blocks = records(text, dialect.separator, len(dialect.names), name, may_be_unquoted=dialect.may_be_unquoted)
    own = (block if request.share.mine() else None for block in blocks)
    tables = pipelined(lambda block: block and _parse(block, dialect, name, request), own)
    for table in without_footer(tables, request, padded=dialect.is_padded):
        note_titles(table.notes, dialect.titles)
        yield _with_floats(table, floats, request.reading.missing) if floats else table
