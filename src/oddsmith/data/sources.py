"""The way in: any source of rows, as one table or as batches of bounded size."""

import os
import pkgutil
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from oddsmith.data.cells.words import FEW_ROWS
from oddsmith.data.files import STANDARD_INPUT
from oddsmith.data.folders import Partition, expand, partitions, with_partition
from oddsmith.data.formats import FORMATS
from oddsmith.data.formats.detection import format_of, named_format
from oddsmith.data.formats.frames import as_frame, from_frame
from oddsmith.data.formats.request import Expected, Request, RoundRobin
from oddsmith.data.formats.streams import HEAD_BYTES, ByteStream
from oddsmith.data.names import match_names
from oddsmith.data.options import DEFAULT_READING, Reading
from oddsmith.data.schema.extra_headers import without_extra_headers
from oddsmith.data.schema.schema import Schema
from oddsmith.data.table import Table, concatenate
from oddsmith.support.errors import DataError
from oddsmith.support.forks import require_live_polars
from oddsmith.support.terminal import listed

BATCH_BYTES = 4 * 2**20

_BYTES_PER_COLUMN, _LARGEST_BATCH = 2**13, 2**26
_FILE_NAME = re.compile(r"\S{1,500}")


def batch_bytes(schema: Schema) -> int:
    """A batch of a wide table needs enough rows to repay the fixed cost of each column."""
    return min(max(BATCH_BYTES, _BYTES_PER_COLUMN * len(schema.columns)), _LARGEST_BATCH)


def _read_file(path: Path, partition: Partition, request: Request) -> Iterator[Table]:
    """The tables of one file, or of one folder of texts, that have any rows."""
    with ExitStack() as closing:
        stream = ByteStream(path, closing, request.reading.encoding, request.block_bytes)
        if stream.head or stream.is_folder:
            reader = pkgutil.resolve_name(f"oddsmith.data.formats.{FORMATS[format_of(stream, request)].reader}")
            for position, table in enumerate(reader(stream, request)):
                if (table := table if position else without_extra_headers(table, request.expected)).n_rows:
                    yield with_partition(table, partition)


def names_of(source: Any) -> Sequence[Any]:
    return source if isinstance(source, list | tuple) else [source]


def _are_names(source: Any) -> bool:
    return all(isinstance(name, str | os.PathLike) for name in names_of(source))


def paths_of(source: Any, reading: Reading) -> list[Path]:
    if not _are_names(source):
        raise DataError(
            f"Cannot read rows from a {type(source).__name__}. Pass a path, a list of paths, a Polars or pandas "
            "frame, a dict or a list of dicts. For arrays, use oddsmith.Classifier or oddsmith.Regressor."
        )
    return [path for name in names_of(source) for path in expand(os.fspath(name), reading)]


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
    mentioned: tuple[str, ...] = (),
    floats: tuple[str, ...] = (),
    every_row: bool = False,
) -> Iterator[Table]:
    """The rows of `source`, from about `size` bytes of it at a time.

    `label` and `schema` tell what the header should hold; for IDX, `label` is the file of labels. With `share` (k, n),
    only the k-th of n workers' part is returned: whole files if there are enough, and otherwise every n-th block.
    The other settings are those of a `Request`.
    """
    if isinstance(source, Table):  # an estimator's X, every row of which counts
        if schema is None or source.n_rows > FEW_ROWS:
            require_live_polars()
        if share[0] == 0:
            yield replace(source, reading=reading)
        return
    expected = schema.expected if schema else Expected((label,) if label else ())
    frame = as_frame({expected.text: source} if _are_texts(source, expected) else source, expected)
    if frame is None or schema is None or frame.height > FEW_ROWS:  # a few rows are scored without Polars' threads
        require_live_polars()
    if frame is not None:
        if frame.is_empty():
            raise DataError("The data has no rows. Pass at least one.")
        if share[0] == 0:
            yield replace(without_extra_headers(from_frame(frame), expected), reading=reading)
        return
    request = Request(reading, expected, size, RoundRobin(*share), label, mentioned, floats, every_row)
    yield from _read_files(paths_of(source, reading), request)


def _read_files(paths: list[Path], request: Request) -> Iterator[Table]:
    files, share, first = list(zip(paths, partitions(paths, request), strict=True)), request.share, None
    if share.workers > 1:  # all align their files with the same one
        glance = replace(request, block_bytes=HEAD_BYTES, share=RoundRobin())
        first = next(chain.from_iterable(_read_file(*file, glance) for file in files), None)
    if len(files) >= share.workers:
        files, request = files[share.worker :: share.workers], replace(request, share=RoundRobin())
    for file in files:
        for table in _read_file(*file, request):
            first = first or table
            yield replace(_aligned(table, first), reading=request.reading)
    if first is None and share.workers == 1:
        name = "Standard input" if paths == [STANDARD_INPUT] else ", ".join(map(str, paths[:3]))
        raise DataError(
            f"{name} has no rows of data: it is empty, or holds only a header. Check that it was saved whole."
        )


def read(
    source: Any, reading: Reading = DEFAULT_READING, *, label: str | None = None, schema: Schema | None = None
) -> Table:
    """All the rows of `source`."""
    return concatenate(list(batches(source, reading, label=label, schema=schema)))
