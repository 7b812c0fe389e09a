"""Read the table in a workbook."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from oddsmith.core.errors import OptionError
from oddsmith.data.dialect import SAMPLE_ROWS
from oddsmith.data.frames import explaining_damage
from oddsmith.data.furniture import blank_rows, is_blank, note_titles, without_repeated_headers, without_totals
from oddsmith.data.header import Expected, Row, find_start, named_row
from oddsmith.data.names import tidy_names
from oddsmith.data.options import Reading
from oddsmith.data.streams import Stream, Turns
from oddsmith.data.table import Table, numbered_rows
from oddsmith.data.terminal import listed, quoted


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds to nine decimal places when it gives a number as text."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)


def _first_rows(cells: pl.DataFrame) -> list[Row]:
    return [[(cell or "").strip() for cell in row] for row in cells.head(SAMPLE_ROWS).iter_rows()]


def _main_sheet(stream: Stream, expected: Expected) -> tuple[pl.DataFrame, str, list[str]]:
    """The cells and name of the first visible sheet with the expected header, else of the largest; the other names."""
    try:
        import fastexcel
    except ImportError:
        raise OptionError(f"Reading {stream.name} needs the Excel extra: pip install 'oddsmith[excel]'") from None
    with explaining_damage(stream.name, "an Excel workbook", fastexcel.FastExcelError):
        book = fastexcel.read_excel(stream.read())
        load = partial(book.load_sheet, header_row=None, skip_rows=0)
        cells, title = pl.DataFrame(), ""
        for sheet in (load(name, dtypes="string") for name in book.sheet_names):
            if sheet.visible == "visible" and sheet.height:
                candidate = pl.DataFrame(sheet)
                named = (candidate.width > 1 or expected.text) and named_row(
                    _first_rows(candidate), expected
                ) is not None
                if named or math.prod(candidate.shape) > math.prod(cells.shape):
                    cells, title = candidate, sheet.name
                if named:
                    break
        if title:
            cells = pl.DataFrame(list(map(_with_all_digits, cells, pl.DataFrame(load(title, dtypes="float")))))
        return cells, title, [name for name in book.sheet_names if name != title]


def read_excel(stream: Stream, reading: Reading, expected: Expected, turns: Turns) -> Iterator[Table]:
    cells, title, others = _main_sheet(stream, expected)
    cells = pl.DataFrame([column for column in cells if not is_blank(column).all()])
    if cells.is_empty() or not turns.mine():
        return
    blank = blank_rows(cells)
    top = int(blank.argmin())
    rows = _first_rows(cells.slice(top))
    start = find_start(rows, reading.header, expected)
    names = rows[start.row] if start.header else [""] * cells.width
    cells.columns = tidy_names(names, f"{stream.name}, row {top + start.row + 1}")
    table = Table(cells, numbered_rows(stream.name, cells.height), headerless=not start.header)
    table = table.where(~blank & (np.arange(cells.height) >= top + start.row + start.header))
    note_titles(table.notes, [" ".join(filter(None, row)) for row in rows[: start.row] if any(row)])
    if others:
        table.notes.add(f"Read the sheet {quoted(title)}, and not {listed(others, 5)}")
    yield from without_totals([without_repeated_headers(table)])
