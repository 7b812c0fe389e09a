"""Rows of questions or codes under a table's header, as survey tools export them."""

import numpy as np
import polars as pl

from oddsmith.data.formats.request import Expected
from oddsmith.data.names import USUAL_LABELS, match_names
from oddsmith.data.table import Table

_MOST_ROWS = 3
_FEWEST_ROWS, _ROWS_COMPARED = 30, 1000
_IMPORT_ID = '{"ImportId"'  # Qualtrics starts each cell of its third row with this


def _stands_out(cells: pl.Series, row: int) -> bool | None:
    """Whether a cell is a word unlike all below it. None if it is blank, or if many cells are unlike the rest."""
    cell, below = (cells[row] or "").strip(), cells.slice(row + 1, _ROWS_COMPARED)
    if not cell:
        return None
    if not any(map(str.isalpha, cell)) or (below == cells[row]).any():
        return False
    data = below.slice(_MOST_ROWS).drop_nulls()
    if len(data) and not data.str.contains(r"\p{L}").any():
        return True
    return True if len(data) and data.is_unique().sum() < len(data) / 50 else None


def _is_header(cells: pl.DataFrame, row: int, label: pl.Series) -> bool:
    """Whether a row stands out in its label and elsewhere. A row of data with a rare label is otherwise ordinary."""
    if not _stands_out(label, row):
        return False
    others = (column for column in cells if column.name != label.name)
    verdicts = {_stands_out(c, row) if c.dtype == pl.String else None if c[row] is None else False for c in others}
    return False not in verdicts and (True in verdicts or label[row].rstrip().endswith("?"))


def _count_extra_headers(table: Table, expected: Expected) -> int:
    first = next((cells for cells in table.columns.values() if cells.dtype == pl.String), None)
    for row, cell in enumerate([] if first is None else first.head(_MOST_ROWS).to_list()):
        if cell and cell.startswith(_IMPORT_ID):
            return row + 1
    if table.n_rows < _FEWEST_ROWS:
        return 0
    names = match_names(expected.names[-1:] or USUAL_LABELS, table.columns).values()
    if (labels := next((table.columns[name] for name in names), None)) is None or labels.dtype != pl.String:
        return 0
    return next((row for row in range(_MOST_ROWS) if not _is_header(table.cells, row, labels)), 0)


def without_extra_headers(table: Table, expected: Expected) -> Table:
    """The first batch of a source, from its first row of data on."""
    is_named = table.layout == "table" and not (table.headerless or table.texts)
    if not (is_named and 0 < (count := _count_extra_headers(table, expected)) < table.n_rows):
        return table
    table.notes.add("Skipped the further header rows, which describe the columns", count)
    return table.where(np.arange(table.n_rows) >= count)
