"""The rows of a sheet that are not data: blank ones, titles and repeats of the header."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table
from oddsmith.support.types import Array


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
        table.notes.add("Skipped blank rows", int(blank.sum()) - count_trailing(blank))
    return table.where(~blank)


def count_trailing(blank: Array) -> int:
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
