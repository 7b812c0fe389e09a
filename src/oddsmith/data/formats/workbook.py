"""Find the table in a workbook, and read it."""

import io
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import dropwhile, islice
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import polars as pl

from oddsmith.data.formats import ods
from oddsmith.data.formats.frames import explaining_damage
from oddsmith.data.formats.non_data_rows import (
    SAMPLE_ROWS,
    Row,
    blank_rows,
    find_start,
    named_row,
    note_empty_rows,
    note_titles,
    without_blank_rows,
    without_footer,
    without_repeated_headers,
)
from oddsmith.data.formats.request import Expected, Request
from oddsmith.data.formats.streams import ByteStream
from oddsmith.data.formats.workbook_cells import SheetColumn, as_text
from oddsmith.data.formats.xlsx import FEW_STRAYS, STRAYS_NOTE, UNCOMPUTED, WIDE_GAP, prepared
from oddsmith.data.names import match_names, tidy_names
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table, numbered_rows
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import listed, quoted

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError, ParseError)


class _Grid(NamedTuple):
    rows: list[list[Any]]  # None is an empty cell
    first: int  # the number that the sheet gives the first of them
    percentages: Collection[float] = ()  # the numbers that the workbook shows with a percent sign


def read_workbook(stream: ByteStream, request: Request) -> Iterator[Table]:
    if not request.share.mine():
        return
    grid = _load(stream, request.expected, notes := Notes())
    rows = _without_stray_rows(grid, notes)
    top = next((position for position, row in enumerate(rows) if any(_as_row(row))), None)
    if top is None:
        return
    head = [_as_row(row) for row in rows[top : top + SAMPLE_ROWS]]
    start = find_start(_without_empty_columns(head), request)
    note_titles(notes, [" ".join(filter(None, row)) for row in head[: start.row] if any(row)])
    below = top + start.row + start.header
    if below == len(rows):
        return
    titles = head[start.row] if start.header else [""] * len(head[0])
    kept = _table_columns(titles, list(zip(*rows[below:], strict=True)), notes)
    names = tidy_names([title for title, _ in kept], f"{stream.name}, row {grid.first + top + start.row}")
    columns = [SheetColumn.of(name, cells, notes) for name, (_, cells) in zip(names, kept, strict=True)]
    cells = pl.DataFrame([column.text() for column in columns])
    if cells.is_empty():
        return
    provenance = numbered_rows(stream.name, cells.height, grid.first + below)
    for table in _data_rows(Table(cells, provenance, headerless=not start.header, notes=notes), request):
        own = [column.take(table.provenance[0].numbers - grid.first - below) for column in columns]
        _require_computed(table, own, request.expected)
        values = [column.values(text, request.reading.missing) for column, text in zip(own, table.cells, strict=True)]
        percentages = frozenset(column.numbers.name for column in own if _are_among(column.numbers, grid.percentages))
        yield replace(table, cells=pl.DataFrame(values), numbers={}, percentages=percentages)


def _are_among(numbers: pl.Series, percentages: Collection[float]) -> bool:
    """Whether a column is shown as percentages: it has fractions, and all but its zeros are `percentages`."""
    return bool(percentages and numbers.is_in([0.0, *percentages]).all() and (numbers % 1 != 0).any())


def _load(stream: ByteStream, expected: Expected, notes: Notes) -> _Grid:
    try:
        import python_calamine as calamine
    except ImportError:
        raise OptionError(
            f"Reading {stream.name} needs the Excel extra. In a clone of Oddsmith, run: pip install '.[excel]'"
        ) from None
    with stream.as_file() as path, explaining_damage(stream.name, "a workbook", calamine.CalamineError, *_ZIP_ERRORS):
        is_zipped = stream.head.startswith(b"PK")
        file, percentages = prepared(path, stream.name, notes) if is_zipped else (io.BytesIO(path.read_bytes()), set())
        book = calamine.CalamineWorkbook.from_filelike(file)
        tells_merges = b"opendocument" not in stream.head
        sheets = (
            book.get_sheet_by_name(about.name, load_merged_cells=tells_merges)
            for about in book.sheets_metadata
            if about.visible == calamine.SheetVisibleEnum.Visible and about.typ == calamine.SheetTypeEnum.WorkSheet
        )
        if (sheet := _main_sheet(sheets, expected)) is None:
            return _Grid([], 1)
        grid = _Grid(sheet.to_python(preserve_errors=True, empty_as_none=True), sheet.start[0] + 1, percentages)
        merged = sheet.merged_cell_ranges if tells_merges else list(ods.merged_ranges(path, sheet.name))
    if others := [name for name in book.sheet_names if name != sheet.name]:
        notes.add(f"Read the sheet {quoted(sheet.name)}, and not {listed(others, 5)}")
    _fill_merged(sheet, merged, grid.rows, notes)
    failed = [number for number, row in enumerate(grid.rows, grid.first) if calamine.CellError in map(type, row)]
    notes.add("Took error cells such as #DIV/0! to be missing", len(failed), (f"row {number}" for number in failed))
    return grid


def _main_sheet(sheets: Iterator[Any], expected: Expected) -> Any:
    """The first sheet with the expected header, else the largest, or None if all are empty."""
    largest = None
    for sheet in (sheet for sheet in sheets if sheet.height):
        rows = dropwhile(lambda row: not any(row), map(_as_row, sheet.to_python(nrows=2 * SAMPLE_ROWS)))
        if (sheet.width > 1 or expected.text) and named_row(list(islice(rows, SAMPLE_ROWS)), expected) is not None:
            return sheet
        if largest is None or sheet.height * sheet.width > largest.height * largest.width:
            largest = sheet
    return largest


def _as_row(cells: list[Any]) -> Row:
    return [as_text(cell).strip() for cell in cells]


def _without_empty_columns(rows: list[Row]) -> list[Row]:
    filled = [position for position, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    return [[row[position] for position in filled] for row in rows]


def _fill_merged(sheet: Any, merged: list[ods.Range], rows: list[list[Any]], notes: Notes) -> None:
    """A merged cell's value belongs to each of its rows. It stays in one column, or a title would look like data."""
    first_row, first_column = sheet.start
    for (top, left), (bottom, _) in merged:
        covered, column = rows[max(top - first_row, 0) : max(bottom - first_row + 1, 0)], left - first_column
        if len(covered) > 1 and top >= first_row and 0 <= column < sheet.width:
            for row in covered[1:]:
                row[column] = covered[0][column]
            notes.add("Gave the value of each merged cell to all of its rows")


def _without_stray_rows(grid: _Grid, notes: Notes) -> list[list[Any]]:
    """The grid's rows, without a few lone cells far below the table."""
    counts = np.array([len(row) - row.count(None) for row in grid.rows], int)
    filled = np.flatnonzero(counts)
    for gap in np.flatnonzero(np.diff(filled) > WIDE_GAP):
        beyond = filled[gap + 1 :]
        if len(beyond) <= min(FEW_STRAYS, int(gap)) and (counts[beyond] == 1).all():
            notes.add(STRAYS_NOTE, examples=(f"row {grid.first + row}" for row in beyond))
            return grid.rows[: filled[gap] + 1]
    return grid.rows


def _table_columns(titles: Row, columns: list[tuple[Any, ...]], notes: Notes) -> list[tuple[str, tuple[Any, ...]]]:
    """Each title with its cells. One with no title is left out if it is empty, or has a few cells and stands apart."""
    counts = [len(cells) - cells.count(None) for cells in columns]
    few = min(FEW_STRAYS, max(counts) // 4)
    solid = [bool(title) or count > few for title, count in zip(titles, counts, strict=True)]
    kept = []
    for position, (title, cells) in enumerate(zip(titles, columns, strict=True)):
        if title or (counts[position] and any(solid[max(position - 1, 0) : position + 2])):
            kept.append((title, cells))
        elif counts[position]:
            notes.add(STRAYS_NOTE, examples=filter(None, map(as_text, cells)))
    return kept


def _data_rows(table: Table, request: Request) -> Iterator[Table]:
    if request.every_row:
        note_empty_rows(table.notes, blank_rows(table.cells), padded=True)
    else:
        table = without_blank_rows(table, blank_rows(table.cells))
    return without_footer([without_repeated_headers(table)], request, padded=True)


def _require_computed(table: Table, columns: list[SheetColumn], expected: Expected) -> None:
    used = match_names((*expected.needed, *expected.names[-1:]), table.columns).values()
    for cells in (column.others for column in columns):
        if len(rows := (cells == UNCOMPUTED).arg_true()) and (cells.name in used or not expected.needed):
            message = (
                "this formula has no stored value, since the program that wrote it did not compute it.\n"
                "Open the workbook in Excel or LibreOffice and save it again, or write values in place of formulas."
            )
            raise table.fault(rows[0], cells.name, message)
