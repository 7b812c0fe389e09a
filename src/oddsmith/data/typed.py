"""Read the formats whose cells carry their own types: Parquet, JSON Lines and Excel workbooks."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oddsmith.core.errors import DataError, OptionError
from oddsmith.data.dialect import SAMPLE_ROWS
from oddsmith.data.frames import from_records, tidy_frame
from oddsmith.data.furniture import blank_rows, is_blank, note_titles, without_repeated_headers, without_totals
from oddsmith.data.header import Expected, find_start
from oddsmith.data.names import match_names, tidy_names
from oddsmith.data.options import Reading
from oddsmith.data.streams import Lines, Stream, Turns, decode
from oddsmith.data.table import Origin, Table, numbered_rows
from oddsmith.data.terminal import listed, printable, quoted


@contextmanager
def _explaining_damage(name: str, kind: str, *errors: type[BaseException]) -> Iterator[None]:
    errors += (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
    try:
        yield
    except errors as error:
        cause = printable(str(error).partition("\n")[0][:200])
        raise DataError(f"{name} cannot be read as {kind} ({cause}). Export it again, or pass --format.") from None


def read_parquet(stream: Stream, size: int, turns: Turns) -> Iterator[Table]:
    source = stream.path.absolute() if stream.path.is_file() and not stream.zipped else io.BytesIO(stream.read())
    with _explaining_damage(stream.name, "Parquet"):
        scan = pl.scan_parquet(source, glob=False, hive_partitioning=False)
        stored_index = [name for name in scan.collect_schema() if name.startswith("__index_level_")]  # from pandas
        scan, first = scan.drop(stored_index), 1
        for frame in scan.collect_batches(chunk_size=max(size // (8 * len(scan.collect_schema()) + 64), 1)):
            if turns.mine():
                yield tidy_frame(frame, numbered_rows(stream.name, frame.height, first))
            first += frame.height


def _parse_objects(lines: list[str], numbers: list[int], name: str) -> list[dict[str, Any]]:
    objects = []
    for line, number in zip(lines, numbers, strict=True):
        try:
            objects.append(json.loads(line, object_pairs_hook=_flattened))
            if not isinstance(objects[-1], dict):
                raise ValueError(f"found {quoted(line.strip())}")
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{name}, line {number}: expected a JSON object ({cause}).\n"
                'Write each row whole on a line of its own, as in {"age": 30, "label": "yes"}.'
            ) from None
    return objects


def _flattened(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    flat = {}
    for key, value in pairs:
        for name, cell in ((f"{key}.{k}", v) for k, v in value.items()) if isinstance(value, dict) else [(key, value)]:
            if name in flat:
                raise ValueError(f"the key {quoted(name)} occurs twice")
            flat[name] = cell
    return flat


def _parse_json(block: Lines, name: str) -> Table:
    """Polars is much the faster; Python names the line at fault, and copes with a key whose type varies."""
    text = np.frombuffer(block.data, np.uint8)
    starts = np.append(0, block.ends[:-1] + 1)
    if (text[starts] == ord("{")).all():
        try:
            frame = pl.read_ndjson(block.data, infer_schema_length=None)
            if frame.height == len(starts):
                return tidy_frame(frame, [Origin(name, block.first + np.arange(len(starts)))])
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            pass
    filled = {block.first + n: line for n, line in enumerate(decode(block, name).split("\n")) if line.strip()}
    frame = from_records(_parse_objects(list(filled.values()), list(filled), name))
    return Table(frame, [Origin(name, np.array(list(filled), int))])


def read_json_lines(blocks: Iterator[Lines], name: str, turns: Turns) -> Iterator[Table]:
    """A key that a row lacks is a missing value."""
    keys: list[str] = []
    for block in blocks:
        if turns.mine() and (table := _parse_json(block, name)).n_rows:
            found = match_names(keys, table.columns)
            absent = [pl.Series(key, [None] * table.n_rows) for key in keys if key not in found]
            table = replace(table, cells=table.cells.hstack(absent))
            keys = list(table.columns)
            yield table


def _with_all_digits(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """fastexcel rounds to nine decimal places when it gives a number as text."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)


def _first_sheet(stream: Stream) -> tuple[pl.DataFrame, str, list[str]]:
    """The cells, as text, of the first visible sheet that has any; its name; and the names of the sheets after it."""
    try:
        import fastexcel
    except ImportError:
        raise OptionError(f"Reading {stream.name} needs the Excel extra: pip install 'oddsmith[excel]'") from None
    with _explaining_damage(stream.name, "an Excel workbook", fastexcel.FastExcelError):
        book = fastexcel.read_excel(stream.read())
        for position, title in enumerate(book.sheet_names):
            sheet = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="string")
            if sheet.visible == "visible" and sheet.height:
                exact = book.load_sheet(title, header_row=None, skip_rows=0, dtypes="float")
                cells = map(_with_all_digits, pl.DataFrame(sheet), pl.DataFrame(exact))
                return pl.DataFrame(list(cells)), title, book.sheet_names[position + 1 :]
    return pl.DataFrame(), "", []


def read_excel(stream: Stream, reading: Reading, expected: Expected, turns: Turns) -> Iterator[Table]:
    cells, title, others = _first_sheet(stream)
    cells = pl.DataFrame([column for column in cells if not is_blank(column).all()])
    if cells.is_empty() or not turns.mine():
        return
    blank = blank_rows(cells)
    top = int(blank.argmin())
    rows = [[(cell or "").strip() for cell in row] for row in cells.slice(top, SAMPLE_ROWS).iter_rows()]
    start = find_start(rows, reading.header, expected)
    names = rows[start.row] if start.header else [""] * cells.width
    cells.columns = tidy_names(names, f"{stream.name}, row {top + start.row + 1}")
    table = Table(cells, numbered_rows(stream.name, cells.height), headerless=not start.header)
    table = table.where(~blank & (np.arange(cells.height) >= top + start.row + start.header))
    note_titles(table.notes, [" ".join(filter(None, row)) for row in rows[: start.row] if any(row)])
    if others:
        table.notes.add(f"Read the sheet {quoted(title)}, and not {listed(others, 5)}")
    yield from without_totals([without_repeated_headers(table)])
