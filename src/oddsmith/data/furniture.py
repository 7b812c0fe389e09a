"""The rows of a sheet that are not data: blank ones, repeats of the header, and totals."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import polars as pl

from oddsmith.core.types import Array
from oddsmith.data.distinct import Distinct
from oddsmith.data.header import is_figure
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table
from oddsmith.data.words import as_strings

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


def is_blank(cells: pl.Series) -> Array:
    return (cells.str.strip_chars().fill_null("") == "").to_numpy()


def blank_rows(cells: pl.DataFrame) -> Array:
    """Which rows hold nothing. Each column is looked at only in the rows that the others left in doubt."""
    if cells.width == 1:  # `""` is a value, though an empty one
        return is_blank(cells.to_series()) & (cells.to_series() != "").fill_null(True).to_numpy()
    blank = (cells.to_series() < "!").fill_null(True).to_numpy(writable=True)  # quick, and true of all blank cells
    rows = np.flatnonzero(blank)
    for position in range(cells.width):
        if len(rows) == 0:
            break
        blank[rows] = is_blank(cells.to_series(position).gather(rows))
        rows = rows[blank[rows]]
    return blank


def without_blank_rows(table: Table, blank: Array) -> Table:
    """In a single column, a blank line is how programs write a missing value, so there it stays."""
    if table.cells.width == 1:
        return table
    if not blank.all():
        table.notes.add("Skipped blank rows", int(blank.sum()) - _count_trailing(blank))
    return table.where(~blank)


def _count_trailing(blank: Array) -> int:
    return len(blank) if blank.all() else int(blank[::-1].argmin())


def note_titles(notes: Notes, titles: list[str]) -> None:
    if titles:
        notes.add("Skipped the text above the table", examples=titles)


def without_repeated_headers(table: Table) -> Table:
    first = table.cells.to_series()
    if table.headerless or table.cells.width == 1 or not (first == first.name).any():
        return table
    same = (pl.nth(position).str.strip_chars() == name for position, name in enumerate(table.columns))
    repeats = table.cells.select(pl.all_horizontal(same).fill_null(False)).to_series().to_numpy()
    table.notes.add("Skipped repeats of the header", int(repeats.sum()))
    return table.where(~repeats)


def may_hold_furniture(numbers: Array, others: Mapping[str, Distinct]) -> bool:
    """Whether some row could be blank or a header, given its columns of floats and the others."""
    name, distinct = next(iter(others.items()))
    blank = np.isnan(numbers[0]).any() and np.isnan(numbers).all(axis=0).any()
    return bool(blank or (distinct.cells.str.strip_chars() == name).any())


def _sums_what_is_above(column: pl.Series) -> bool:
    values = as_strings(column).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    above = values[:-1][np.isfinite(values[:-1])]
    with np.errstate(over="ignore"):
        return int(np.count_nonzero(above)) >= 5 and math.isclose(above.sum(), values[-1], rel_tol=1e-5)


def _ends_in_totals(table: Table) -> bool:
    """Whether the last row is numbers, and at most one word that is found nowhere above it.

    Either that word is like "Total", or each number is the sum of its column.
    """
    last = table.cells.tail(1).fill_nan(None).cast(pl.String).row(0)
    filled = {position: cell.strip() for position, cell in enumerate(last) if cell and cell.strip()}
    words = [position for position, cell in filled.items() if not is_figure(cell)]
    if len(words) > 1 or len(words) == len(filled) or table.n_rows < 3:
        return False
    for position in words:
        column = table.cells.to_series(position)
        if (column == column[-1]).sum() > 1:
            return False
        if _TOTAL.fullmatch(filled.pop(position)) and position < min(filled):
            return True
    whole_row = len(words) + len(filled) == table.cells.width
    return (len(filled) > 1 or not whole_row) and all(_sums_what_is_above(table.cells.to_series(n)) for n in filled)


def _trimmed(last: Table) -> Table:
    if last.cells.width == 1:
        count = _count_trailing(blank_rows(last.cells))
        last.notes.add("Skipped the blank lines at the end", count)
    elif count := int(_ends_in_totals(last)):
        last.notes.add("Skipped the row of totals at the end")
    return last.where(np.arange(last.n_rows) < last.n_rows - count)


def without_footer(tables: Iterable[Table | None]) -> Iterator[Table]:
    """The batches of one file, less any blank lines or totals at its end. None is another worker's batch."""
    held = None
    for table in tables:
        if table is None or table.n_rows:
            if held:
                yield held
            held = table
    if held:
        yield _trimmed(held)
