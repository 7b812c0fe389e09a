"""The files that a name stands for, and the columns that the names of their folders hold."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from oddsmith.data.files import matching
from oddsmith.data.formats.detection import named_format
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.texts import visible
from oddsmith.data.names import match_names, tidy_name
from oddsmith.data.options import Reading
from oddsmith.data.table import Table
from oddsmith.support.errors import DataError

Partition = dict[str, str | None]  # for a file under year=2024/city=Oslo, those two values

_PARTITION = re.compile(r"([^=]+)=(.*)")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PART = re.compile(r"(?:part-\d{5}[^.]*|\d+\.part|\d{6}_\d+)(?:\.gz)?")  # as Spark, Dask and Hive name them
_MARKER = re.compile(r"_(?:SUCCESS|(?:common_)?metadata|temporary|(?:started|committed)_.*)")


def expand(pattern: str, reading: Reading) -> list[Path]:
    """The files, or the folders of texts, that a name or a pattern stands for."""
    if not (paths := [path for path in matching(pattern) if not _MARKER.fullmatch(path.name)]):
        kind = "No file matches" if glob.has_magic(pattern) else "There is no file or folder called"
        sentence = " " in pattern and not Path(pattern).suffix[1:]
        hint = " To classify it as a text in Python, put it in a list." * sentence
        raise DataError(f"{kind} {pattern[:500]}. Check the spelling, and the folder that you are in.{hint}")
    if reading.format == "folder":
        return paths
    files = (file for path in paths for file in (path.is_dir() and _parts_of_table(path, reading)) or [path])
    return list(dict.fromkeys(files))  # ** matches a folder and its files too


def _parts_of_table(folder: Path, reading: Reading) -> list[Path] | None:
    """The files of a folder and of its partitions, in order, or None if it is not one table."""
    if (folder / "_delta_log").is_dir():
        raise DataError(
            f"{folder} is a Delta table, whose files may hold deleted rows. "
            "Load it with polars.read_delta and pass the frame, or export it as Parquet."
        )
    entries = list(_entries(folder))
    parts = [path for path in entries if path.is_file() and (reading.format or _is_part(path))]
    others = sorted(set(entries) - set(parts))
    if 0 < len(others) <= len(parts) and all(path.is_file() for path in others):
        raise DataError(
            f"{folder} holds the parts of a table, but also {others[0].name}. Move that away, or name the parts by "
            f"a pattern, such as '{folder}/**/*{parts[0].suffix}'."
        )
    return None if others else parts


def _entries(folder: Path) -> Iterator[Path]:
    """What a folder holds, with its partitions opened."""
    for entry in sorted(visible(folder), key=_natural_order):
        if _PARTITION.fullmatch(entry.name) and entry.is_dir():
            yield from _entries(entry)
        elif not _MARKER.fullmatch(entry.name):
            yield entry


def _is_part(path: Path) -> bool:
    return bool(named_format(path) or _PART.fullmatch(path.name))


def _natural_order(path: Path) -> list[str | int]:
    """So that part.9 comes before part.10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split("([0-9]+)", path.name))]


def _partition_of(path: Path) -> Partition:
    folders = Path(os.path.normpath(path.absolute())).parent.parts
    pairs = [pair.groups() for pair in takewhile(bool, map(_PARTITION.fullmatch, reversed(folders))) if pair]
    return {tidy_name(unquote(key)): None if value == _NO_VALUE else unquote(value) for key, value in reversed(pairs)}


def partitions(paths: Sequence[Path], request: Request) -> list[Partition]:
    """Each file's values of the keys that differ between the files, or that are asked for."""
    found = [_partition_of(path) for path in paths]
    keys = dict.fromkeys(key for partition in found for key in partition)
    wanted = [key for key in keys if request.admits(key) or len({partition.get(key) for partition in found}) > 1]
    return [{key: partition.get(key) for key in wanted} for partition in found]


def with_partition(table: Table, partition: Partition) -> Table:
    """The table with a column for each key that it has no values for."""
    if not partition or table.texts or table.layout != "table":
        return table
    present = match_names(partition, table.columns)
    columns = [
        pl.repeat(value, table.n_rows, dtype=pl.String, eager=True).alias(present.get(key, key))
        for key, value in partition.items()
        if key not in present or table.columns[present[key]].dtype == pl.Null
    ]
    return replace(table, cells=table.cells.with_columns(columns))
