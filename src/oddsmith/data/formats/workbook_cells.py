"""A workbook's typed cells, written as the parsers of text will read them rightly."""

import re
from collections.abc import Collection, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

import polars as pl

from oddsmith.data.cells.words import is_missing, mixed_as_strings
from oddsmith.data.formats.xlsx import UNCOMPUTED
from oddsmith.data.notes import Notes
from oddsmith.support.terminal import quoted

_NUMBERS = (float, int)
_DAY_ZERO = datetime(1899, 12, 31)
_FIRST_REAL_DATE = datetime(1900, 3, 1)
_TEXT_DATE = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}\b")


class SheetColumn(NamedTuple):
    numbers: pl.Series  # the cells that are numbers
    others: pl.Series  # the rest, as text

    @staticmethod
    def of(name: str, cells: Sequence[Any], notes: Notes) -> "SheetColumn":
        types = set(map(type, cells)) - {type(None)}
        nothing = pl.Series(name, dtype=pl.String).clear(len(cells))
        if types <= set(_NUMBERS):
            return SheetColumn(pl.Series(name, cells, pl.Float64), nothing)
        if types in ({str}, {date}):
            return SheetColumn(nothing.cast(pl.Float64), pl.Series(name, cells).cast(pl.String).replace("", None))
        if str in types and types & {date, datetime}:
            cells = _with_dates_restored(name, cells, notes)
        if time in types and types & {date, datetime}:
            cells = list(map(_as_duration, cells))
        numbers = [cell if type(cell) in _NUMBERS else None for cell in cells]
        others = [None if cell is None or type(cell) in _NUMBERS else as_text(cell) or None for cell in cells]
        return SheetColumn(pl.Series(name, numbers, pl.Float64), pl.Series(name, others, pl.String))

    def take(self, rows: Any) -> "SheetColumn":
        return SheetColumn(self.numbers[rows], self.others[rows])

    def text(self) -> pl.Series:
        """Every cell as a CSV file would hold it."""
        if not self.numbers.count():
            return self.others.replace(UNCOMPUTED, "0")
        whole = self.numbers.cast(pl.Int64, strict=False)
        written = whole.cast(pl.String).zip_with((whole == self.numbers).fill_null(False), self.numbers.cast(pl.String))
        return written.fill_null(self.others.replace(UNCOMPUTED, "0"))

    def values(self, text: pl.Series, missing: Collection[str]) -> pl.Series:
        """The cells, given their `text`, in a form in which no decimal mark can change a number."""
        if (self.numbers == self.numbers.round()).all():
            return text
        if all(is_missing(word, missing) for word in self.others.unique()):
            return self.numbers
        pairs = zip(self.numbers, text, strict=True)
        return pl.Series(text.name, mixed_as_strings([own if (own or 0) % 1 else word for own, word in pairs]))


def as_text(cell: Any) -> str:
    """An empty cell, and an error such as #DIV/0!, give no text."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell < timedelta())}{hours:02}:{str(rest).removeprefix('0:')}"
    if isinstance(cell, _NUMBERS):
        return str(cell).removesuffix(".0")
    return str(cell) if isinstance(cell, date | time) else ""


def _as_datetime(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time())


def _as_duration(cell: Any) -> Any:
    """Among times, one of 24 hours or more comes as a date early in 1900."""
    is_early = isinstance(cell, date) and _as_datetime(cell) < _FIRST_REAL_DATE
    return _as_datetime(cell) - _DAY_ZERO if is_early else cell


def _with_dates_restored(name: str, cells: Sequence[Any], notes: Notes) -> Sequence[Any]:
    """Undo a spreadsheet's reading of dates in the wrong order, such as 03/02/2024 as the 2nd of March.

    It then converts exactly those whose day could be a month, and leaves the others as text.
    """
    written = [found for cell in cells if isinstance(cell, str) and (found := _TEXT_DATE.match(cell))]
    if not written:
        return cells
    none_convertible = all(max(int(found[1]), int(found[2])) > 12 for found in written)
    if not (none_convertible and all(cell.day <= 12 for cell in cells if isinstance(cell, date))):
        notes.add(f"{quoted(name)} mixes date cells with dates typed as text. Check their order of day and month")
        return cells
    notes.add(f"Swapped day and month in the date cells of {quoted(name)}, as its dates left as text show is needed")
    return [cell.replace(month=cell.day, day=cell.month) if isinstance(cell, date) else cell for cell in cells]
