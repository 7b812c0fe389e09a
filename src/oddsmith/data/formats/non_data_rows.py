"""Tell a sheet's data from what surrounds it: titles, the header and its repeats, blank rows and totals."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.numbers import read_plain
from oddsmith.data.cells.words import as_strings, is_missing
from oddsmith.data.formats.request import Expected, Request
from oddsmith.data.names import USUAL_LABELS, name_key
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table
from oddsmith.support.types import Array

Row = list[str]

SAMPLE_ROWS = 50  # the first rows, among which the start of a table is sought

_FIGURE = re.compile(r"['$€£(]?[-+−]?[.,]?\d[\d.,:/ -]*(?:[eE][-+]?\d+|T[\d:.+Z-]+)?['%)]?")  # a number or a date
_LONGEST_NAME = 200
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?:?|sum:?", re.IGNORECASE)
_SUMMED_COLUMNS = 2  # beside the label, summed across batches to recognise a last row of totals


class Start(NamedTuple):
    row: int  # the first row that is not a title
    header: bool
    width: int


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _filled_width(row: Row) -> int:
    return next((position for position in range(len(row), 0, -1) if row[position - 1]), 0)


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Later rows win ties, since titles come first."""
    return Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0]


def named_row(rows: Sequence[Row], expected: Expected) -> int | None:
    """The row that holds most of the expected names, unless it looks as if a name were just one of the values."""
    keys = {name_key(name) for name in expected.names or USUAL_LABELS if not name.isdigit()}
    hits = []
    for row in rows[:30] if keys else ():
        hits.append(keys.intersection(name_key(cell) for cell in row if len(cell) <= _LONGEST_NAME))
        if len(hits) == 1 and hits[0] and _filled_width(row) > 2:
            return 0
    if not any(hits):
        return None
    best = max(range(len(hits)), key=lambda row: (len(hits[row]), _filled_width(rows[row])))
    width = _filled_width(rows[best])
    if not any(_filled_width(row) >= width and len(row) == len(rows[best]) for row in rows[:best]):
        return best
    set_apart = not any(rows[best - 1]) or (width <= 2 and bool(expected.names))
    return best if set_apart and not any(hits[best + 1 :]) else None


def _header_evidence(first: Row, rows: Sequence[Row]) -> float:
    """Positive if `first` differs from the rows below it as a header would, and negative if it is like them."""
    if len(first) >= 5 and any(first == [str(n + base) for n in range(len(first))] for base in (0, 1)):
        return 1.0
    evidence = 0.0
    for position, cell in enumerate(first):
        below = [row[position] for row in rows if position < len(row) and not is_missing(row[position])]
        if is_missing(cell):
            continue
        if is_figure(cell) or cell in below or len(cell) > _LONGEST_NAME:
            evidence -= 1
        elif below and all(map(is_figure, below[:10])):
            evidence += 1.5
    return evidence


def _skip_titles(rows: Sequence[Row], width: int) -> int:
    """The first row that is not blank, a comment, much emptier than the table, or odd and set apart from it."""
    for position, row in enumerate(rows[:-1]):
        sparse = _filled_width(row) <= min(width // 2, 2) or 2 * len(row) <= width
        apart = any(not any(later) for later in rows[position + 1 : position + 6])
        if not (sparse or (_filled_width(row) not in (width, width - 1) and apart) or _is_comment(row, width)):
            return position
    return len(rows) - 1


def _is_comment(row: Row, width: int) -> bool:
    return len(row) != width and row[0].startswith("#")


def _lists_names(row: Row, expected: Expected) -> bool:
    """Whether a row is a model's own header, which may consist of numbers."""
    return len(row) == len(set(row)) >= max(len(expected.names) - 1, 2) and set(row) <= set(expected.names)


def find_start(rows: Sequence[Row], request: Request) -> Start:
    """`rows` are the first few, with their cells trimmed. At least one is not blank."""
    header, expected = request.reading.header, request.expected
    rows = rows[: max(position for position, row in enumerate(rows) if any(row)) + 1]
    width, _ = usual_width(rows)
    filled = max(map(_filled_width, (row for row in rows if len(row) == width)))
    start = None
    if header is not False and not expected.width:
        start = 0 if _lists_names(rows[0], expected) else named_row(rows, expected)
    if start is None:
        start = _skip_titles(rows, filled)
        if header is None:
            evidence = _header_evidence(rows[start], rows[start + 1 :])
            numbered = expected.width or (expected.names and all(name.isdigit() for name in expected.names))
            header = evidence > 0 or (evidence == 0 and not numbered)
        if not header:  # without a header, a row of the usual width is data, however empty
            data = (n for n, row in enumerate(rows) if len(row) == width and (any(row) or request.every_row))
            start = min(start, next(data, start))
            trailing = filled < width and width >= expected.width
            return Start(start, False, width - trailing)
    return Start(start, True, max(_filled_width(rows[start]), min(len(rows[start]), filled)))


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


def note_empty_rows(notes: Notes, empty: Array, padded: bool) -> None:
    """Note the empty rows that are kept. Those that end a `padded` file are not, so they are not counted."""
    count = int(empty.sum()) - (_count_trailing(empty) if padded else 0)
    notes.add("Took empty rows to have all their values missing", count)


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


def may_hold_non_data(numbers: Array, others: Mapping[str, Distinct]) -> bool:
    """Whether some row could be blank or a header, given its columns of floats and the others."""
    name, distinct = next(iter(others.items()))
    blank = np.isnan(numbers[0]).any() and np.isnan(numbers).all(axis=0).any()
    return bool(blank or (distinct.cells.str.strip_chars() == name).any())


def _sum(values: Array) -> float:
    with np.errstate(all="ignore"):
        return float(total if np.isfinite(total := values.sum()) else values[np.isfinite(values)].sum())


class _Sums:
    """Running sums of a few columns over a file's earlier batches, by position. NaN is a sum that is not known."""

    def __init__(self, labels: Collection[str]) -> None:
        self._labels = set(map(name_key, labels))
        self.n_rows, self.totals, self.is_complete = 0, dict[int, float](), True

    def add(self, table: Table) -> None:
        if not self.n_rows:
            figures = [place for place, cell in enumerate(table.cells.row(0)) if is_figure(str(cell).strip())]
            labels = [place for place, name in enumerate(table.cells.columns) if name_key(name) in self._labels]
            self.totals = dict.fromkeys([*figures[:_SUMMED_COLUMNS], *labels], 0.0)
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


def _ends_in_totals(table: Table, sums: _Sums, every_row: bool) -> bool:
    """Whether the last row is numbers, and at most one word that is found nowhere above it.

    Either that word is like "Total", or each number is the sum of its column. Where `every_row` counts, "Total" may be
    a level and a sum may be chance, so it takes both a word and the sums.
    """
    last = table.cells.tail(1).fill_nan(None).cast(pl.String).row(0)
    filled = {position: cell.strip() for position, cell in enumerate(last) if cell and cell.strip()}
    words = [position for position, cell in filled.items() if not is_figure(cell)]
    if len(words) > 1 or len(words) == len(filled) or sums.n_rows + table.n_rows < 3:
        return False
    if every_row and not words:
        return False
    for position in words:
        column = table.cells.to_series(position)
        if (column == column[-1]).sum() > 1:
            return False
        if _TOTAL.fullmatch(filled.pop(position)) and position < min(filled) and not every_row:
            return True
    n_totals = 0
    for position in filled:
        if (is_total := sums.end_in_total(table.cells, position)) is False:
            return False
        n_totals += bool(is_total)
    return n_totals > (len(words) + len(filled) == table.cells.width)  # in a full row, one could be chance


def _trimmed(last: Table, sums: _Sums, every_row: bool, padded: bool) -> Table:
    """A file's last batch, without blank lines or totals at its end."""
    if last.cells.width == 1 or last.texts or (every_row and padded):
        count = _count_trailing(blank_rows(last.cells))
        last.notes.add("Skipped the blank lines at the end", count)
        last = last.where(np.arange(last.n_rows) < last.n_rows - count)
    if last.cells.width > 1 and last.n_rows and not last.texts and _ends_in_totals(last, sums, every_row):
        last.notes.add("Skipped the row of totals at the end")
        last = last.take(np.arange(last.n_rows - 1))
    return last


def without_footer(tables: Iterable[Table | None], request: Request, *, padded: bool = False) -> Iterator[Table]:
    """The batches of one file, less any blank lines or totals at its end. None is another worker's batch.

    A `padded` file was laid out in a spreadsheet, so empty rows at its end are no data, even where every row counts.
    """
    held, sums = None, _Sums(request.expected.names[-1:] or USUAL_LABELS)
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
        yield _trimmed(held, sums, request.every_row, padded)
