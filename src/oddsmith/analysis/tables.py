"""Results as tables: the same ones on the command line, in `print` and in a notebook."""

import html
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from oddsmith.support.terminal import printable

if TYPE_CHECKING:
    import polars as pl

WIDEST_CELL = 60
_SIDES = {"<": "left", ">": "right"}


class Section(NamedTuple):
    """A heading, a table and some lines below it. Its text is raw, and is made safe as it is laid out."""

    title: str
    detail: str
    header: Sequence[str] = ()
    align: str = ""  # a < or > for each column
    rows: Sequence[Sequence[str]] = ()
    footer: Sequence[str] = ()

    def lines(self) -> list[str]:
        """All that stands below the heading, starting with any header."""
        table = aligned([list(map(printable, row)) for row in (self.header, *self.rows) if row], self.align)
        return [*table, *(f"  {printable(line)}" for line in self.footer)]

    def to_html(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            sides = zip(cells, map(_SIDES.get, self.align), strict=True)
            tagged = (f'<{tag} style="text-align:{side}">{_markup(cell)}</{tag}>' for cell, side in sides)
            return f"<tr>{''.join(tagged)}</tr>"

        head = f"<thead>{line('th', self.header)}</thead>" if self.header else ""
        body = "".join(line("td", row) for row in self.rows)
        table = f'<table style="margin-left:0">{head}<tbody>{body}</tbody></table>' if body else ""
        heading = f"<p><strong>{_markup(self.title)}</strong> {_markup(self.detail)}</p>"
        return heading + table + _paragraphs(self.footer)


class Tabular:
    """A result that prints as its `sections`, and that Jupyter displays as HTML. As a dataclass it needs repr=False."""

    def sections(self) -> list[Section]:
        raise NotImplementedError

    def to_frame(self) -> "pl.DataFrame":
        raise NotImplementedError

    def _note_lines(self) -> list[str]:
        return [f"Note: {note}" for note in getattr(self, "notes", ())]

    def __repr__(self) -> str:
        tables = ("\n".join([printable(f"{own.title} {own.detail}".strip()), *own.lines()]) for own in self.sections())
        return "\n\n".join(filter(None, [*tables, "\n".join(map(printable, self._note_lines()))]))

    def _repr_html_(self) -> str:
        body = "\n".join(section.to_html() for section in self.sections()) + _paragraphs(self._note_lines())
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'  # or text between two $ would become TeX


def _markup(text: str) -> str:
    return html.escape(printable(text))


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{_markup(line)}</p>" for line in lines)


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
