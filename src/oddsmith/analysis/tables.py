"""Results laid out as text, for the command line and for printing in Python."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

WIDEST_CELL = 60


class Section(NamedTuple):
    title: str
    detail: str
    header: Sequence[str]
    align: str  # a < or > for each column
    rows: Sequence[Sequence[str]]
    footer: Sequence[str] = ()


def figure(value: float | None, digits: int = 4) -> str:
    """To at least `digits` significant digits. Thousands and millions are written out."""
    if value is None:
        return ""
    return f"{value:,.0f}" if 10**digits <= round(abs(value), 0) < 1e10 else f"{value:z.{digits}g}"


def aligned(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """A line for each row. Cells are cut to a readable width, except in the last column."""
    lines = [[*map(shortened, row[:-1]), row[-1]] for row in rows]
    widths = [max(map(width_of, column)) for column in zip(*lines, strict=True)]
    return ["  " + "  ".join(map(padded, line, widths, align)).rstrip() for line in lines]


def as_text(sections: Iterable[Section], notes: Iterable[str] = ()) -> str:
    paragraphs = []
    for title, detail, header, align, rows, footer in sections:
        table = aligned([list(map(_escaped, row)) for row in (header, *rows) if row], align)
        heading = _escaped(f"{title} {detail}".strip())
        paragraphs.append("\n".join([heading, *table, *(f"  {_escaped(line)}" for line in footer)]))
    return "\n\n".join([*paragraphs, *(f"Note: {_escaped(note)}" for note in notes)])


def _escaped(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]


def _letter_width(letter: str) -> int:
    if unicodedata.east_asian_width(letter) in "WF":
        return 2
    return 0 if unicodedata.combining(letter) else 1


def width_of(text: str) -> int:
    """In Latin letters."""
    return len(text) if text.isascii() else sum(map(_letter_width, text))


def shortened(text: str, width: int = WIDEST_CELL, mark: str = "...") -> str:
    """Cut, and ended with `mark`, if it is wider than `width`."""
    if width_of(text) <= width:
        return text
    return text[: sum(used <= width - len(mark) for used in accumulate(map(_letter_width, text)))] + mark


def padded(text: str, width: int, side: str) -> str:
    padding = " " * (width - width_of(text))
    return text + padding if side == "<" else padding + text
