"""Read the table in a workbook."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.formats.delimited.dialect import SAMPLE_ROWS
from oddsmith.data.formats.frames import explaining_damage
from oddsmith.data.formats.non_data_rows import (
    Row,
    blank_rows,
    find_start,
    is_blank,
    named_row,
    note_titles,
    without_blank_rows,
    without_footer,
    without_repeated_headers,
)
from oddsmith.data.formats.request import Expected, RoundRobin
from oddsmith.data.formats.streams import Stream
from oddsmith.data.names import tidy_names
from oddsmith.data.notes import Notes
from oddsmith.data.options import Reading
from oddsmith.data.table import Table, numbered_rows
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import listed, quoted


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds to nine decimal places when it gives a number as text."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)


def _first_rows(cells: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]


def _cells_of(sheet: Any, numbers: Any, notes: Notes) -> pl.DataFrame:
    """From one sheet, loaded as text and as numbers."""
    text, failures = sheet.to_arrow_with_errors()
    if failures:
        rows = sorted({error.position[0] + 1 for error in failures.errors})
        notes.add("Took error cells such as #DIV/0! to be missing", len(rows), (f"row {row}" for row in rows))
    return pl.DataFrame(list(map(_with_all_digits, pl.DataFrame(text), pl.DataFrame(numbers))))


def _main_sheet(stream: Stream, expected: Expected, notes: Notes) -> pl.DataFrame:
    """The cells of the first visible sheet with the expected header, else of the largest."""
    try:
        import fastexcel
        import pyarrow  # noqa: F401 (fastexcel needs it to report error cells)
    except ImportError:
        raise OptionError(
            f"Reading {stream.name} needs the Excel extra. In a clone of Oddsmith, run: pip install '.[excel]'"
        ) from None
    with explaining_damage(stream.name, "an Excel workbook", fastexcel.FastExcelError):
        book = fastexcel.read_excel(stream.read())
        load = partial(book.load_sheet, header_row=None, skip_rows=0)
        main, size = None, 0
        for sheet in (load(name, dtypes="string") for name in book.sheet_names):
            if sheet.visible == "visible" and sheet.height:
                if (sheet.width > 1 or expected.text) and named_row(
                    _first_rows(pl.DataFrame(sheet)), expected
                ) is not None:
                    main = sheet
                    break
                if sheet.height * sheet.width > size:
                    main, size = sheet, sheet.height * sheet.width
        if main is None:
            return pl.DataFrame()
        if others := [name for name in book.sheet_names if name != main.name]:
            notes.add(f"Read the sheet {quoted(main.name)}, and not {listed(others, 5)}")
        return _cells_of(main, load(main.name, dtypes="float"), notes)


def read_excel(stream: Stream, reading: Reading, expected: Expected, turns: RoundRobin) -> Iterator[Table]:
    cells = _main_sheet(stream, expected, notes := Notes())
    cells = pl.DataFrame([column for column in cells if not is_blank(column).all()])
    if cells.is_empty() or not turns.mine():
        return
    blank = blank_rows(cells)
    top = int(blank.argmin())
    rows = _first_rows(cells.slice(top))
    start = find_start(rows, reading.header, expected)
    names = rows[start.row] if start.header else [""] * cells.width
    cells.columns = tidy_names(names, f"{stream.name}, row {top + start.row + 1}")
    table = Table(cells, numbered_rows(stream.name, cells.height), headerless=not start.header, notes=notes)
    below = np.arange(cells.height) >= top + start.row + start.header
    table = without_blank_rows(table.where(below), blank[below])
    note_titles(table.notes, [" ".join(filter(None, row)) for row in rows[: start.row] if any(row)])
    yield from without_footer([without_repeated_headers(table)])
