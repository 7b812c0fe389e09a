"""The byte scanner that takes a delimited file's numbers straight from its text.

It goes down one column of a few rows at a time. Those cells do not wait on each other, and are mostly alike.
Reading a file into temporary storage is about 1.5 times as fast this way as with Polars' typed reader.
"""

from collections.abc import Collection
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.numbers import as_floats
from oddsmith.data.formats.decimals import TILE, WORD, as_text, place_of, read_tile, scratch, word_at
from oddsmith.data.formats.delimited.dialect import Dialect
from oddsmith.data.formats.delimited.quoting import REFUSALS, Records, split_cells
from oddsmith.data.formats.non_data_rows import may_hold_non_data
from oddsmith.data.table import Provenance, Table
from oddsmith.native.intrinsics import prefetch
from oddsmith.native.jit import kernel
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import Array

_LF, _CR, _QUOTE = b'\n\r"'
_PIECE_BYTES, _ROWS_AHEAD = 1 << 20, 32
_MIXER = 0x2545F4914F6CDD1D  # odd, with its bits spread evenly


def scan_table(
    block: Records, dialect: Dialect, name: str, numbers: Collection[str], missing: Collection[str]
) -> Table | None:
    """The block with its `numbers` as floats, or None if it may hold a fault or a row that is not data."""
    names, wanted = np.array(dialect.names, object), np.array([column in numbers for column in dialect.names])
    if wanted.all() or not wanted.any() or dialect.padded_width > len(names) or dialect.separator not in "\t ,;|":
        return None
    try:
        values, others = _split(block, dialect.separator, wanted, missing)
    except (_OddBlockError, *REFUSALS):
        return None
    floats, distincts = dict(zip(names[wanted], values, strict=True)), dict(zip(names[~wanted], others, strict=True))
    if may_hold_non_data(values, distincts):
        return None
    cells = pl.DataFrame([pl.Series(n, floats[n]) if n in floats else distincts[n].column.alias(n) for n in names])
    return Table(
        cells, [Provenance(name, block.lines)], headerless=not dialect.header, numbers=floats, distincts=distincts
    )


class _OddBlockError(Exception):
    """A row is ragged, or a number is not written as programs write them."""


def _split(block: Records, separator: str, wanted: Array, missing: Collection[str]) -> tuple[Array, list[Distinct]]:
    """The `wanted` columns as floats, and the others as text."""
    text, n_rows = as_text(block.data), len(block.ends)
    edges, numbers = np.empty((len(wanted) + 1, n_rows), np.int32), np.empty((np.count_nonzero(wanted), n_rows))
    edges[0, 0], edges[0, 1:] = 0, block.ends[:-1] + 1
    slots = np.where(wanted, np.cumsum(wanted) - 1, -1)
    scan = partial(_scan, text, ord(separator), block.quoted, slots, edges, numbers)
    if not all(parallel_map(lambda rows: scan(*rows), even_ranges(n_rows, len(text) // _PIECE_BYTES))):
        raise _OddBlockError

    def written(places: Array) -> pl.Series:
        """The cells at these places in `edges`."""
        lines = _as_lines(text, edges.take(places), edges.take(places + n_rows))
        return split_cells(lines.tobytes(), separator, 1, block.quoted).to_series()

    if len(unread := np.flatnonzero(np.isnan(numbers))):  # Polars' parser is slower, but knows every form
        places = np.flatnonzero(wanted)[unread // n_rows] * n_rows + unread % n_rows
        if (values := as_floats(written(places), missing)) is None:
            raise _OddBlockError
        numbers.put(unread, values)
    others = np.flatnonzero(~wanted)
    codes, firsts = zip(*parallel_map(lambda k: _code(text, edges[k], edges[k + 1]), others), strict=True)
    cells = written(np.concatenate([k * n_rows + rows for k, rows in zip(others, firsts, strict=True)]))
    spans = pairwise(accumulate(map(len, firsts), initial=0))
    return numbers, [Distinct.coded(cells[slice(*span)], own) for span, own in zip(spans, codes, strict=True)]


@kernel(inline=True, borrow=True)
def _find(text: Array, at: int, one: int, other: int) -> int:
    """The first place from `at` on that holds either byte. There must be one."""
    while True:
        word = word_at(text, at)
        place = min(place_of(word, one), place_of(word, other))
        if place < WORD:
            return at + place
        at += WORD


@kernel(inline=True, borrow=True)
def _cell_end(text: Array, at: int, separator: int, quoted: bool) -> int:
    while quoted and text[np.uint64(at)] == _QUOTE:  # a doubled quote ends one stretch and starts the next
        at = _find(text, at + 1, _QUOTE, _QUOTE) + 1
    return _find(text, at, separator, _LF)


@kernel
def _scan(
    text: Array, separator: int, quoted: bool, slots: Array, edges: Array, numbers: Array, first: int, last: int
) -> bool:
    """Whether records `first` to `last`, which begin at `edges[0]`, all have as many cells as there are `slots`.

    `edges[column]` gets where that column's cells begin, and `numbers[slots[column]]` their values, if it has a slot.
    A cell that is not just a simple number gives NaN.
    """
    room = scratch()
    for top in range(first, last, TILE):
        rows = slice(top, min(top + TILE, last))
        for at in range(edges[0, rows.stop - 1], edges[0, min(rows.stop + TILE, last - 1)], CACHE_LINE):
            prefetch(text, at)
        for column, slot in enumerate(slots):
            starts, stops = edges[column, rows], edges[column + 1, rows]
            closing = _LF if column == len(slots) - 1 else separator
            if slot >= 0:
                read_tile(text, starts, stops, numbers[slot, rows], room)
            for k in range(len(starts)):
                stop = stops[k] if slot >= 0 else _cell_end(text, starts[k], separator, quoted)
                if text[np.uint64(stop)] != closing and slot >= 0:
                    if text[stop] == _CR:
                        stop += 1
                    else:
                        stop, numbers[slot, top + k] = _cell_end(text, starts[k], separator, quoted), np.nan
                if text[np.uint64(stop)] != closing:
                    return False
                stops[k] = stop + 1
    return True


@kernel(inline=True, borrow=True)
def _part(text: Array, at: int, length: int) -> int:
    """A word, less any bytes beyond the first `length`."""
    return word_at(text, at) & (~(-1 << 8 * length) if length < WORD else -1)


@kernel(inline=True, borrow=True)
def _hash(text: Array, at: int, stop: int) -> int:
    mixed = 0
    while at < stop:
        mixed, at = (mixed ^ mixed >> 29 ^ _part(text, at, stop - at)) * _MIXER, at + WORD
    return mixed


@kernel(inline=True, borrow=True)
def _same(text: Array, one: int, other: int, length: int) -> bool:
    """The `length` includes what closes the one cell, so the other cannot be a longer one."""
    while length > 0 and _part(text, one, length) == _part(text, other, length):
        one, other, length = one + WORD, other + WORD, length - WORD
    return length <= 0


@kernel
def _code(text: Array, starts: Array, stops: Array) -> tuple[Array, Array]:
    """A code for each cell, numbered as they first occur, and the row in which each code does."""
    codes, firsts, count = np.empty(len(starts), np.uint32), np.empty(len(starts), np.uint32), 0
    bits = int(np.log2(len(starts))) + 2
    table = np.zeros(1 << bits, np.uint32)  # one more than a code
    for row in range(len(starts)):
        prefetch(text, starts[min(row + _ROWS_AHEAD, len(starts) - 1)])
        slot = _hash(text, starts[row], stops[row]) >> 64 - bits & len(table) - 1
        while table[slot] and not _same(text, starts[row], starts[firsts[table[slot] - 1]], stops[row] - starts[row]):
            slot = slot + 1 & len(table) - 1
        if not table[slot]:
            table[slot], firsts[count], count = count + 1, row, count + 1
        codes[row] = table[slot] - 1
    return codes, firsts[:count]


@kernel
def _as_lines(text: Array, starts: Array, stops: Array) -> Array:
    out, size = np.empty((stops - starts).sum(), np.uint8), 0
    for k in range(len(starts)):
        for at in range(starts[k], stops[k]):
            out[np.uint64(size)] = text[np.uint64(at)]
            size += 1
        out[size - 1] = _LF
    return out
