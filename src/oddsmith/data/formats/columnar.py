"""Read Parquet and Feather files."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from oddsmith.data.formats.frames import explaining_damage, tidy_frame
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream
from oddsmith.data.table import Table, numbered_rows

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def read_parquet(stream: ByteStream, request: Request) -> Iterator[Table]:
    with stream.as_file() as path, explaining_damage(stream.name, "Parquet"):
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        with path.open("rb") as file:
            metadata = pl.read_parquet_metadata(file).get("pandas", "")
        yield from _tables(scan, _index_columns(metadata), stream.name, request)


def read_feather(stream: ByteStream, request: Request) -> Iterator[Table]:
    with stream.as_file() as path, explaining_damage(stream.name, "Feather"):
        scan = pl.scan_ipc(path, glob=False, hive_partitioning=False)
        with path.open("rb") as file:  # Polars does not give this metadata, but it lies at the start, as plain text
            metadata = file.read(1 << 20).decode(errors="replace")
        yield from _tables(scan, _index_columns(metadata), stream.name, request)


def _index_columns(metadata: str) -> list[str]:
    """The columns that hold a frame's index, by the JSON that pandas, Dask and PyArrow store beside it."""
    if found := re.search(r'"index_columns":\s*(?=\[)', metadata):
        with suppress(ValueError):
            levels, _ = json.JSONDecoder().raw_decode(metadata, found.end())
            return [level for level in levels if isinstance(level, str)]  # a plain range is described, not stored
    return []


def _tables(scan: pl.LazyFrame, index: list[str], name: str, request: Request) -> Iterator[Table]:
    stored = scan.collect_schema().names()
    unnamed = list(filter(_UNNAMED_INDEX.fullmatch, stored))
    named = [level for level in index if level in stored and level not in unnamed and not request.admits(level)]
    scan, first = scan.drop(*unnamed, *named), 1
    size = request.block_bytes
    for frame in scan.collect_batches(chunk_size=max(size // (8 * len(stored) + 256), size >> 10, 1)):
        if request.share.mine():
            table = tidy_frame(frame, numbered_rows(name, frame.height, first))
            if named:
                table.notes.add(
                    "Left out the stored index. To use it, name it under --number, --category or --time", examples=named
                )
            yield table
        first += frame.height
    if first - 1 != scan.select(pl.len()).collect().item():
        raise pl.exceptions.ComputeError("it has fewer rows than it says")
