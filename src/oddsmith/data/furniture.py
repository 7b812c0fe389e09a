"""The rows of a sheet that are not data: blank ones, repeats of the header, and totals."""

import math
import re
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from oddsmith.core.types import Array
from oddsmith.data.header import is_figure
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)


def is_blank(cells: pl.Series) -> Array:
    return (cells.str.strip_chars().fill_null("") == "").to_numpy()


def blank_rows(cells: pl.DataFrame) -> Array:
    """Which rows hold nothing. Each column is looked at only in the rows that the others left in doubt."""
    if cells.width == 1:  # here `""` is the only way to write a row whose value is missing
        return is_blank(cells.to_series()) & (cells.to_series() != "").fill_null(True).to_numpy()
    blank = (cells.to_series() < "!").fill_null(True).to_numpy(writable=True)  # quick, and true of all blank cells
    rows = np.flatnonzero(blank)
    for position in range(cells.width):
        if len(rows) == 0:
            break
        blank[rows] = is_blank(cells.to_series(position).gather(rows))
        rows = rows[blank[rows]]
    return blank


def without_blank_lines(table: Table, blank: Array) -> Table:
    """In a single column a blank line might have been meant as a row, so there the user is told."""
    if table.cells.width == 1 and not blank.all():
        table.notes.add("Skipped blank lines", int(blank[: len(blank) - blank[::-1].argmin()].sum()))
    return table.where(~blank)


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


def _sums_what_is_above(column: pl.Series) -> bool:
    values = column.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
    above = values[:-1][np.isfinite(values[:-1])]
    with np.errstate(over="ignore"):
        return int(np.count_nonzero(above)) >= 5 and math.isclose(above.sum(), values[-1], rel_tol=1e-5)


def _ends_in_totals(table: Table) -> bool:
    """Whether the last row is numbers, and at most one word that is found nowhere above it.

    Either that word is like "Total", or each number is the sum of its column.
    """
    filled = {position: cell.strip() for position, cell in enumerate(table.cells.row(-1)) if cell and cell.strip()}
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


def without_totals(tables: Iterable[Table | None]) -> Iterator[Table]:
    """The batches of one file, less a last row of totals. None stands for a batch that another worker reads."""
    held = None
    for table in tables:
        if table is None or table.n_rows:
            if held:
                yield held
            held = table
    if held and _ends_in_totals(held):
        held.notes.add("Skipped the row of totals at the end")
        held = held.where(np.arange(held.n_rows) < held.n_rows - 1)
    if held:
        yield held
