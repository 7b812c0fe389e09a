"""Read CSV and its relatives. Every row is accounted for: it is in the table, in a note, or in an error."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from oddsmith.core.errors import DataError
from oddsmith.core.threads import pipelined
from oddsmith.core.types import Array
from oddsmith.data.dialect import SAMPLE_ROWS, Dialect, sniff
from oddsmith.data.furniture import (
    blank_rows,
    is_blank,
    may_hold_furniture,
    note_titles,
    without_blank_rows,
    without_footer,
    without_repeated_headers,
)
from oddsmith.data.header import Expected
from oddsmith.data.numbers import as_floats
from oddsmith.data.options import Reading
from oddsmith.data.quoting import REFUSALS, Records, records, split_cells
from oddsmith.data.streams import Lines, Turns, as_lines, decode
from oddsmith.data.table import Origin, Table
from oddsmith.data.terminal import counted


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
        cells = split_cells(block.data, dialect.separator, dialect.padded_width, block.quoted)
    except REFUSALS:
        decode(as_lines(block.data, int(block.lines[0])), name)
        widths = block.widths(dialect.separator)
        if (excessive := widths > 2 * width + 8).any():
            raise _ragged(block, int(excessive.argmax()), dialect, name) from None
        cells = split_cells(block.data, dialect.separator, int(widths.max()), block.quoted)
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
    return without_repeated_headers(without_blank_rows(_table(cells, block, dialect, name), blank))


def _table(cells: pl.DataFrame, block: Records, dialect: Dialect, name: str) -> Table:
    return Table(cells, [Origin(name, block.lines)], headerless=not dialect.header, semicolons=dialect.separator == ";")


def _parse_with_numbers(block: Records, dialect: Dialect, name: str, wanted: Array, reading: Reading) -> Table:
    """The `wanted` columns come as floats, unless the block has anything odd in it, which `_parse` then deals with."""
    from oddsmith.data.delimited_scan import split_with_numbers  # not at the top, since it needs Numba

    with suppress(*REFUSALS):
        if split := split_with_numbers(block, dialect.separator, wanted, reading.missing):
            names = np.array(dialect.names, object)
            numbers, others = (
                dict(zip(names[wanted], split[0], strict=True)),
                dict(zip(names[~wanted], split[1], strict=True)),
            )
            if not may_hold_furniture(split[0], others):
                cells = [others[n].column.alias(n) if n in others else pl.Series(n, numbers[n]) for n in dialect.names]
                return replace(_table(pl.DataFrame(cells), block, dialect, name), numbers=numbers, distincts=others)
    return _parse(block, dialect, name)


def _with_floats(table: Table, numbers: Collection[str], missing: Collection[str]) -> Table:
    """Make floats of the columns of an odd block too, where its cells allow, so that the blocks can be joined."""
    written = (cells for name, cells in table.columns.items() if name in numbers and cells.dtype == pl.String)
    floats = [pl.Series(cells.name, values) for cells in written if (values := as_floats(cells, missing)) is not None]
    return replace(table, cells=table.cells.with_columns(floats) if floats else table.cells, parsed=True)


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
    parse, numbers = partial(_parse, dialect=dialect, name=name), set(expected.numbers)
    wanted = np.array([column in numbers for column in dialect.names])
    if wanted.any() and not wanted.all() and dialect.padded_width == len(wanted) and dialect.separator in "\t ,;|":
        parse = partial(_parse_with_numbers, dialect=dialect, name=name, wanted=wanted, reading=reading)
    own = (block if turns.mine() else None for block in cut)
    for table in without_footer(pipelined(lambda block: block and parse(block), own)):
        note_titles(table.notes, dialect.titles)
        yield _with_floats(table, numbers, reading.missing) if numbers else table
