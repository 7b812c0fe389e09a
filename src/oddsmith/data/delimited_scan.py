"""The byte scanner that takes a delimited file's numbers straight from its text.

It goes down one column of a few rows at a time. Those cells do not wait on each other, and are mostly alike.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from oddsmith.core.jit import kernel
from oddsmith.core.threads import even_ranges, parallel_map
from oddsmith.core.types import Array
from oddsmith.data.decimals import TILE, WORD, as_text, place_of, read_tile, scratch, word_at
from oddsmith.data.furniture import blank_rows
from oddsmith.data.numbers import as_floats
from oddsmith.data.quoting import REFUSALS, Records, split_cells

_LF, _CR, _QUOTE = b'\n\r"'
_PIECE_BYTES = 1 << 20


def split_with_numbers(
    block: Records, separator: str, names: list[str], wanted: Array, missing: Collection[str]
) -> pl.DataFrame | None:
    """The cells, with `wanted` columns as floats. None if a row is ragged, blank or a header, or a number is none."""
    if wanted.all() or not wanted.any() or separator in "-.0123456789":
        return None
    text, mark, n_rows = as_text(block.data), ord(separator), len(block.ends)
    edges, numbers = np.empty((len(names) + 1, n_rows), np.int32), np.empty((np.count_nonzero(wanted), n_rows))
    edges[0, 0], edges[0, 1:] = 0, block.ends[:-1] + 1
    slots, pieces = np.where(wanted, np.cumsum(wanted) - 1, -1), even_ranges(n_rows, len(text) // _PIECE_BYTES)
    if not all(parallel_map(lambda rows: _scan(text, mark, block.quoted, slots, edges, numbers, *rows), pieces)):
        return None

    def written(starts: Array, stops: Array) -> pl.DataFrame:
        return split_cells(_copy_cells(text, starts, stops, mark).tobytes(), separator, len(starts), block.quoted)

    others, unread = np.flatnonzero(~wanted), np.flatnonzero(np.isnan(numbers))
    places = np.flatnonzero(wanted)[unread // n_rows] * n_rows + unread % n_rows
    try:
        cells = written(edges[others], edges[others + 1])
        if len(unread):  # these go to Polars' slower parser
            values = as_floats(written(edges.take(places)[None], edges.take(places + n_rows)[None])[:, 0], missing)
            if values is None or blank_rows(cells)[np.isnan(numbers).all(axis=0)].any():
                return None
            numbers.put(unread, values)
    except REFUSALS:
        return None
    if (cells.to_series() == names[others[0]]).any():
        return None
    floats, strings = iter(numbers), iter(cells)
    return pl.DataFrame({name: next(floats if number else strings) for name, number in zip(names, wanted, strict=True)})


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


@kernel
def _copy_cells(text: Array, starts: Array, stops: Array, separator: int) -> Array:
    """Records of some cells alone. `starts` and `stops` are (columns, rows), and a stop is the next cell's start."""
    out, size = np.empty((stops - starts).sum(), np.uint8), 0
    for row in range(starts.shape[1]):
        for column in range(starts.shape[0]):
            for at in range(starts[column, row], stops[column, row] - 1):
                out[np.uint64(size)] = text[np.uint64(at)]
                size += 1
            out[np.uint64(size)] = _LF if column == starts.shape[0] - 1 else separator
            size += 1
    return out
