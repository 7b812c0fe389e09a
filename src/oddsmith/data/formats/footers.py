"""What ends a sheet and is not data: blank lines, or a row of totals."""

import math
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl

from oddsmith.data.cells.numbers import read_plain
from oddsmith.data.cells.words import as_strings
from oddsmith.data.formats.header import is_figure
from oddsmith.data.formats.non_data_rows import blank_rows, count_trailing
from oddsmith.data.names import USUAL_LABELS, name_key
from oddsmith.data.table import Table
from oddsmith.support.types import Array

_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_SUMMED = 2  # columns of numbers, beside the label, by which the totals of several batches are known


def _sum(values: Array) -> float:
    with np.errstate(all="ignore"):
        return float(total if np.isfinite(total := values.sum()) else values[np.isfinite(values)].sum())


class _Sums:
    """Of a few columns of a file's earlier batches, by position. NaN is a sum that is not known."""

    def __init__(self, labels: Collection[str]) -> None:
        self._labels = set(map(name_key, labels))
        self.n_rows, self.totals, self.is_complete = 0, dict[int, float](), True

    def add(self, table: Table) -> None:
        if not self.n_rows:
            figures = [place for place, cell in enumerate(table.cells.row(0)) if is_figure(str(cell).strip())]
            labels = [place for place, name in enumerate(table.cells.columns) if name_key(name) in self._labels]
            self.totals = dict.fromkeys([*figures[:_SUMMED], *labels], 0.0)
        self.n_rows += table.n_rows
        for position, total in self.totals.items():
            if not math.isnan(total):
                values = read_plain(table, table.cells.to_series(position), ())
                self.totals[position] = np.nan if values is None else total + _sum(values)

    def end_in_total(self, cells: pl.DataFrame, position: int) -> bool | None:
        """Whether a column's last cell is the sum of all above it, if that is known."""
        earlier = self.totals.get(position, np.nan) if self.n_rows else 0.0
        if math.isnan(earlier) or not self.is_complete:
            return None
        values = as_strings(cells.to_series(position)).str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
        enough = bool(earlier) or np.count_nonzero(np.nan_to_num(values[:-1])) >= 5
        return bool(enough) and math.isclose(earlier + _sum(values[:-1]), values[-1], rel_tol=1e-5)


def _ends_in_totals(table: Table, sums: _Sums) -> bool:
    """Whether the last row is numbers, and at most one word that is found nowhere above it.

    Either that word is like "Total", or each number is the sum of its column.
    """
    last = table.cells.tail(1).fill_nan(None).cast(pl.String).row(0)
    filled = {position: cell.strip() for position, cell in enumerate(last) if cell and cell.strip()}
    words = [position for position, cell in filled.items() if not is_figure(cell)]
    if len(words) > 1 or len(words) == len(filled) or sums.n_rows + table.n_rows < 3:
        return False
    for position in words:
        column = table.cells.to_series(position)
        if (column == column[-1]).sum() > 1:
            return False
        if _TOTAL.fullmatch(filled.pop(position)) and position < min(filled):
            return True
    n_totals = 0
    for position in filled:
        if (is_total := sums.end_in_total(table.cells, position)) is False:
            return False
        n_totals += bool(is_total)
    return n_totals > (len(words) + len(filled) == table.cells.width)  # in a full row, one could be chance


def _trimmed(last: Table, sums: _Sums) -> Table:
    if last.cells.width == 1:
        count = count_trailing(blank_rows(last.cells))
        last.notes.add("Skipped the blank lines at the end", count)
    elif count := int(_ends_in_totals(last, sums)):
        last.notes.add("Skipped the row of totals at the end")
    return last.where(np.arange(last.n_rows) < last.n_rows - count)


def without_footer(tables: Iterable[Table | None], labels: Collection[str] = ()) -> Iterator[Table]:
    """The batches of one file, less any blank lines or totals at its end. None is another worker's batch."""
    held, sums = None, _Sums(labels or USUAL_LABELS)
    for table in tables:
        if table is None:
            sums.is_complete = False
        elif not table.n_rows:
            continue
        if held:
            sums.add(held)
            yield held
        held = table
    if held:
        yield _trimmed(held, sums)
