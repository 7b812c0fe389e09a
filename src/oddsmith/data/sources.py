"""The way in: any source of rows, as one table or as batches of bounded size."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.data.cells.words import FEW_ROWS
from oddsmith.data.files import STANDARD_INPUT, matching
from oddsmith.data.forks import require_live_polars
from oddsmith.data.formats.columnar import read_parquet
from oddsmith.data.formats.delimited.reader import opening_lines, read_delimited
from oddsmith.data.formats.detection import binary_format, named_format, text_format
from oddsmith.data.formats.frames import as_frame, from_frame
from oddsmith.data.formats.idx import read_idx
from oddsmith.data.formats.json_lines import read_json_lines
from oddsmith.data.formats.non_data_rows import without_footer
from oddsmith.data.formats.request import Expected, RoundRobin
from oddsmith.data.formats.streams import HEAD_BYTES, Stream, TextBlock, line_blocks
from oddsmith.data.formats.texts import read_fasttext, read_folder, visible
from oddsmith.data.formats.workbook import read_excel
from oddsmith.data.names import match_names
from oddsmith.data.options import DEFAULT_READING, Reading
from oddsmith.data.schema.extra_headers import without_extra_headers
from oddsmith.data.schema.schema import Schema
from oddsmith.data.table import Table, concatenate
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import listed

BATCH_BYTES = 4 * 2**20

_BYTES_PER_COLUMN, _LARGEST_BATCH = 2**13, 2**26
_FILE_NAME = re.compile(r"\S{1,500}")


def batch_bytes(schema: Schema) -> int:
    """A batch of a wide table needs enough rows to repay the fixed cost of each column."""
    return min(max(BATCH_BYTES, _BYTES_PER_COLUMN * len(schema.columns)), _LARGEST_BATCH)


def _read_file(
    path: Path, reading: Reading, expected: Expected, label: str | None, size: int, turns: RoundRobin
) -> Iterator[Table]:
    if path.is_dir() or reading.format == "folder":
        yield from read_folder(path, reading.encoding, size, turns)
        return
    with ExitStack() as closing:
        stream = Stream(path, closing)
        kind = reading.format or binary_format(stream) or named_format(path)
        if not stream.head:
            return
        if kind == "parquet":
            yield from read_parquet(stream, size, turns)
        elif kind == "excel":
            yield from read_excel(stream, reading, expected, turns)
        elif kind == "idx":
            yield from read_idx(stream, label, size, turns)
        else:
            blocks = line_blocks(stream, reading.encoding, size)
            yield from _read_lines(blocks, stream.name, kind, reading, expected, turns)


def _read_lines(
    blocks: Iterator[TextBlock], name: str, kind: str | None, reading: Reading, expected: Expected, turns: RoundRobin
) -> Iterator[Table]:
    if kind is None:
        head = opening_lines(blocks)
        kind, blocks = text_format(head, reading, expected, name), chain([head], blocks)
        del head
    if kind == "csv":
        yield from read_delimited(blocks, name, reading, expected, turns)
    elif kind == "jsonl":
        yield from read_json_lines(blocks, name, expected, turns)
    elif kind == "libsvm":
        from oddsmith.data.formats.libsvm import read_libsvm  # the only reader that needs Numba

        yield from read_libsvm(blocks, name, turns)
    else:
        for table in without_footer(read_fasttext(blocks, name, turns)):
            if kind == "lines":
                table.notes.add("No header names the model's column, so each line was read as one text")
            yield table


def _expand(pattern: str, reading: Reading) -> list[Path]:
    """The files, or the folder of texts, that a name stands for."""
    if not (paths := matching(pattern)):
        kind = "No file matches" if glob.has_magic(pattern) else "There is no file or folder called"
        sentence = " " in pattern and not Path(pattern).suffix[1:]
        hint = " To classify it as a text in Python, put it in a list." * sentence
        raise DataError(f"{kind} {pattern[:500]}. Check the spelling, and the folder that you are in.{hint}")
    if len(paths) == 1 and paths[0].is_dir() and reading.format != "folder":  # it may hold the parts of one table
        entries = visible(paths[0])
        if entries and all(entry.is_file() and (reading.format or named_format(entry)) for entry in entries):
            return entries
    return paths


def names_of(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _are_names(source: Any) -> bool:
    return all(isinstance(name, str | os.PathLike) for name in names_of(source))


def paths_of(source: Any, reading: Reading) -> list[Path]:
    if not _are_names(source):
        raise DataError(
            f"Cannot read rows from a {type(source).__name__}. Pass a path, a list of paths, a Polars or pandas "
            "frame, a dict or a list of dicts. For arrays, use an estimator such as oddsmith.LogisticRegression."
        )
    return [path for name in names_of(source) for path in _expand(os.fspath(name), reading)]


def can_read_again(source: Any) -> bool:
    """Standard input and other pipes give their bytes only once."""
    paths = [Path(name) for name in names_of(source) if isinstance(name, str | os.PathLike)]
    return not any(path == STANDARD_INPUT or path.is_fifo() or path.is_char_device() for path in paths)


def is_stored(source: Any) -> bool:
    """Whether it is files, and neither data in memory nor a pipe."""
    return _are_names(source) and can_read_again(source)


def stored_bytes(source: Any, reading: Reading) -> int:
    return sum(path.stat().st_size for path in paths_of(source, reading)) if is_stored(source) else 0


def _names_a_file(text: str) -> bool:
    """A bare word is not enough, since a text could match a file's name by chance."""
    if _FILE_NAME.fullmatch(text) and named_format(Path(text)):
        return True
    return text == "-" or (len(text) > 2 and any(mark in text for mark in "./") and os.path.lexists(text))


def _are_texts(source: Any, expected: Expected) -> bool:
    """Whether `source` is a list of texts to classify, and not of files."""
    listing = isinstance(source, list | tuple) or (isinstance(source, np.ndarray) and source.ndim == 1)
    if not (expected.text and listing and all(isinstance(text, str | None) for text in source)):
        return False
    return not all(text and _names_a_file(text) for text in source)


def _width(table: Table) -> int:
    return 0 if table.matrix is None else table.matrix.shape[1]


def _aligned(table: Table, first: Table) -> Table:
    """A later file's table, under the first file's column names."""
    if table.layout == first.layout == "table" and table.cells.columns == first.cells.columns:
        return table
    found = match_names(first.columns, table.columns)
    matched = set(found.values())
    differing = [name for name in first.columns if name not in found]
    differing += [name for name in table.columns if name not in matched]
    if table.layout != first.layout or (table.layout == "dense" and _width(table) != _width(first)):
        raise DataError(f"{table.name} and {first.name} differ in format or size. Read only like files together.")
    if differing and table.provenance[0].name != first.provenance[0].name:
        raise DataError(
            f"{table.name} and {first.name} do not have the same columns: only one has {listed(differing, 8)}. "
            "Give them the same header, or read them one at a time."
        )
    return replace(table, cells=table.cells.rename({own: name for name, own in found.items() if own != name}))


def batches(
    source: Any,
    reading: Reading = DEFAULT_READING,
    *,
    label: str | None = None,
    schema: Schema | None = None,
    size: int = BATCH_BYTES,
    share: tuple[int, int] = (0, 1),
    numbers: tuple[str, ...] = (),
) -> Iterator[Table]:
    """The rows of `source`, from about `size` bytes of it at a time.

    `label` and `schema` tell what the header should hold; for IDX, `label` is the file of labels. With `share` (k, n),
    only the k-th of n workers' part is returned: whole files if there are enough, and otherwise every n-th block.
    The columns in `numbers` may come as floats, which is quicker than text.
    """
    expected = schema.expected if schema else Expected((label,) if label else ())
    expected = replace(expected, numbers=numbers)
    frame = as_frame({expected.text: source} if _are_texts(source, expected) else source, expected)
    if frame is None or schema is None or frame.height > FEW_ROWS:  # a few rows are scored without Polars' threads
        require_live_polars()
    if frame is not None:
        if frame.is_empty():
            raise DataError("The data has no rows. Pass at least one.")
        if share[0] == 0:
            yield replace(without_extra_headers(from_frame(frame), expected), reading=reading)
        return
    paths, turns, first = paths_of(source, reading), RoundRobin(*share), None
    if turns.workers > 1:  # all align their files with the same one
        openings = (_read_file(path, reading, expected, label, HEAD_BYTES, RoundRobin()) for path in paths)
        first = next((table for table in chain.from_iterable(openings) if table.n_rows), None)
    if len(paths) >= turns.workers:
        paths, turns = paths[turns.worker :: turns.workers], RoundRobin()
    for path in paths:
        for position, table in enumerate(_read_file(path, reading, expected, label, size, turns)):
            if (table := table if position else without_extra_headers(table, expected)).n_rows:
                first = first or table
                yield replace(_aligned(table, first), reading=reading)
    if first is None and share[1] == 1:
        name = "Standard input" if paths == [STANDARD_INPUT] else ", ".join(map(str, paths[:3]))
        raise DataError(
            f"{name} has no rows of data: it is empty, or holds only a header. Check that it was saved whole."
        )


def read(
    source: Any, reading: Reading = DEFAULT_READING, *, label: str | None = None, schema: Schema | None = None
) -> Table:
    """All the rows of `source`."""
    return concatenate(list(batches(source, reading, label=label, schema=schema)))
