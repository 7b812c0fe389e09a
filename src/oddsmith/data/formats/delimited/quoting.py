"""Cut delimited text into records that are quoted as RFC 4180 says.

Polars merges rows around stray quotes without a word, so it is only ever given text that has been checked here.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.formats.streams import CR, LF, TextBlock, as_block, positions, row_too_long
from oddsmith.data.limits import MAX_ROW_BYTES
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

QUOTE, SPACE, TAB = b'" \t'
NO_SEPARATOR = "\x1f"  # stands in for the separator of a file that has one column

_MISLEADING_STARTS = (b"x", b"(", b"\x1f", b"\xef")  # to Polars, compressed data or a byte-order mark
_FILL_SHORT_ROWS: dict[str, Any] = {} if pl.__version__.startswith("1.") else {"missing_columns": "insert"}
REFUSALS = (pl.exceptions.ComputeError, pl.exceptions.SchemaError)


class Records(NamedTuple):
    data: bytes
    ends: Array  # the position of the LF that ends each record
    lines: Array  # the line on which each starts
    quotes: Array  # the positions of the quotes; none if they are ordinary characters

    @property
    def quoted(self) -> bool:
        return len(self.quotes) > 0

    def widths(self, separator: str) -> Array:
        """How many cells each record has."""
        marks = _outside(self.quotes, positions(self.data, ord(separator)))
        return np.diff(np.searchsorted(marks, self.ends), prepend=0) + 1


def split_cells(data: bytes, separator: str, width: int, quoted: bool) -> pl.DataFrame:
    """`width` cells of each record. Polars refuses a longer record, and fills a shorter one with nulls."""
    disguise = data.startswith(_MISLEADING_STARTS)
    return pl.read_csv(
        b"\n" + data if disguise else data,
        has_header=False,
        skip_lines=int(disguise),
        separator=separator,
        quote_char='"' if quoted else None,
        schema=dict.fromkeys(map(str, range(width)), pl.String),
        **_FILL_SHORT_ROWS,
    )


@cache
def cell_patterns(separator: str) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
    """Patterns for a properly quoted cell, with any spaces around it, and for a bare one."""
    mark, spaces = re.escape(separator), "" if separator == " " else " *+"
    quoted = rf'{spaces}("(?:[^"]++|"")*+"){spaces}(?=[{mark}\r\n])'
    return re.compile(quoted.encode()), re.compile(rf"[^{mark}\r\n]*+".encode())


_UNCLOSED = re.compile(rb'"(?:[^"]++|"")*+\Z')


def _outside(quotes: Array, marks: Array) -> Array:
    return marks[np.searchsorted(quotes, marks) & 1 == 0] if len(quotes) else marks


def _follows_rfc_4180(data: bytes, quotes: Array, separator: str) -> bool:
    """Whether quotes only open cells, close them or stand doubled inside them."""
    borders = np.zeros(256, bool)
    borders[[ord(separator), QUOTE, LF, CR]] = True
    text = np.frombuffer(data, np.uint8)  # it ends in LF, which is also what precedes position 0
    return bool(borders.take(text.take(quotes[::2] - 1)).all() and borders.take(text[1:].take(quotes[1::2])).all())


def _requote(lines: TextBlock, separator: str, name: str) -> TextBlock:
    """Quote the cells that hold bare quotes, and drop spaces around quoted ones. An unclosed cell is left open."""
    data, (quoted, bare) = lines.data, cell_patterns(separator)
    pieces, done = [], 0
    while (quote := data.find(b'"', done)) >= 0:
        start = max(data.rfind(separator.encode(), done, quote), data.rfind(b"\n", done, quote)) + 1
        pieces.append(data[done:start])
        opens = not data[start:quote].strip(b" ")
        if cell := quoted.match(data, start):
            pieces.append(cell[1])
        elif opens and _UNCLOSED.match(data, quote):
            done = quote
            break
        elif opens and separator not in ("\t", NO_SEPARATOR):
            raise DataError(
                f"{name}, line {lines.line_at(quote)}: a quoted cell starts here, but its closing quote is missing or "
                'is followed by more text. Close it, and write each quote inside it twice ("").'
            )
        else:
            cell = bare.match(data, start)
            assert cell is not None  # the pattern matches the empty string
            pieces.append(b'"' + cell[0].replace(b'"', b'""') + b'"')
        done = cell.end()
    return as_block(b"".join((*pieces, data[done:])), lines.first)


def squeeze_spaces(lines: TextBlock) -> TextBlock:
    """Outside quotes, leave one space between cells and none at either end of a line."""
    text = np.frombuffer(lines.data, np.uint8).copy()
    gap = (text == SPACE) | (text == TAB) | (text == CR)
    if QUOTE in lines.data:
        gap &= ~np.logical_xor.accumulate(text == QUOTE)
    text[gap] = SPACE
    keep = ~(gap & np.roll(gap | (text == LF), -1))
    text, gap = text[keep], gap[keep]
    return as_block(text[~(gap & np.roll(text == LF, 1))].tobytes(), lines.first)


def quotes_are_text(lines: TextBlock, width: int) -> bool:
    """Whether tab-separated lines are each a whole row as they stand, and would not be if their quotes were obeyed."""
    tabs, quotes = positions(lines.data, TAB), positions(lines.data, QUOTE)
    counts = np.diff(np.searchsorted(tabs, lines.ends), prepend=0)
    filled = np.diff(lines.ends, prepend=-1) > counts + 2
    if not np.isin(counts[filled], (width - 1, width)).all():
        return False
    merges = len(_outside(quotes, lines.ends)) < len(lines.ends)
    return not _follows_rfc_4180(lines.data, quotes, "\t") or (merges and len(np.unique(counts[filled])) == 1)


def records(
    blocks: Iterable[TextBlock], separator: str, width: int, name: str, *, may_be_unquoted: bool
) -> Iterator[Records]:
    """Blocks of whole records. Tab-separated text `may_be_unquoted`: its quotes may be ordinary characters."""
    pending = as_block(b"", 0)
    for lines in blocks:
        if pending.data:
            lines = as_block(pending.data + lines.data, pending.first)
        if separator == " ":
            lines = squeeze_spaces(lines)
        quotes = positions(lines.data, QUOTE)
        if len(quotes) and may_be_unquoted and quotes_are_text(lines, width):
            quotes = quotes[:0]
        elif not _follows_rfc_4180(lines.data, quotes, separator):
            lines = _requote(lines, separator, name)
            quotes = positions(lines.data, QUOTE)
        if len(quotes) == 0:
            pending = as_block(b"", 0)
            if lines.data:
                yield Records(lines.data, lines.ends, np.arange(lines.first, lines.first + len(lines.ends)), quotes)
            continue
        last_lines = np.flatnonzero(np.searchsorted(quotes, lines.ends) & 1 == 0)
        pending = lines.after(last_lines[-1] + 1 if len(last_lines) else 0)
        if len(pending.data) > MAX_ROW_BYTES:
            raise row_too_long(f"{name}, line {pending.first}")
        if len(last_lines):
            ends, starts = lines.ends[last_lines], np.append(0, last_lines[:-1] + 1)
            yield Records(lines.data[: ends[-1] + 1], ends, lines.first + starts, quotes)
    if pending.data:
        raise DataError(
            f"{name}, line {pending.first}: a quote opens in this row and is never closed. "
            'Close it, and write each quote inside a quoted cell twice ("").'
        )
