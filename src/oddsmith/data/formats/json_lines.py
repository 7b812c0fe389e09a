"""Read JSON Lines: an object on each line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.cells.words import LIKE_THOUSANDS
from oddsmith.data.formats.frames import from_records, require_shared_keys, tidy_frame
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream, TextBlock, decode
from oddsmith.data.names import require_few_columns
from oddsmith.data.table import Provenance, Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import quoted
from oddsmith.support.threads import pipelined

_KEY = r'"(?:[^"\\]|\\.)*"\s*:'
_FRACTION = r"-?[0-9]+\.[0-9]+"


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


def _count_keys(block: TextBlock, name: str) -> dict[str, int]:
    """How often each key occurs, at any depth, in order of first appearance. This takes linear time on any input."""
    written = pl.Series("key", [decode(block, name)]).str.extract_all(_KEY)[0].alias("key")
    distinct = written.to_frame().group_by("key", maintain_order=True).len()
    require_few_columns(distinct.height, name)
    counts: Counter[str] = Counter()
    for key, count in distinct.iter_rows():
        with suppress(ValueError):  # a fault is for the parser to name
            counts[json.loads(key[:-1])] += count
    return counts


def _in_order(frame: pl.DataFrame, ranks: dict[str, int]) -> pl.DataFrame:
    """The columns, and nested fields, sorted by `ranks`. With many keys, Polars' order changes from run to run."""
    columns = sorted(frame, key=lambda cells: (ranks.get(cells.name, len(ranks)), cells.name))
    for place, cells in enumerate(columns):
        if isinstance(cells.dtype, pl.Struct) and cells.dtype.fields:
            columns[place] = _in_order(cells.struct.unnest(), ranks).to_struct(cells.name)
    return pl.DataFrame(columns)


def _has_fractions_as_text(table: Table, data: bytes) -> bool:
    """Whether Polars may have made text of numbers that a decimal comma could change, as it does beside strings."""
    texts = (cells for cells in table.columns.values() if cells.dtype == pl.String)
    doubtful = [cells for cells in texts if cells.str.contains(rf"{LIKE_THOUSANDS}|^\W*[0-9.]+,[0-9]").any()]
    found = sum(cells.str.contains(f"^{_FRACTION}$").sum() for cells in doubtful)
    return bool(found) and found != len(re.findall(rf':\s*"{_FRACTION}"'.encode(), data))


def _parse_json(block: TextBlock, ranks: dict[str, int], name: str) -> Table:
    """Parse with Polars, for speed, or else with Python, which names a faulty line and allows mixed types."""
    text = np.frombuffer(block.data, np.uint8)
    starts = np.append(0, block.ends[:-1] + 1)
    if (text[starts] == ord("{")).all():
        try:
            frame = pl.read_ndjson(block.data, infer_schema_length=None)
            if frame.height == len(starts):
                table = tidy_frame(_in_order(frame, ranks), [Provenance(name, block.first + np.arange(len(starts)))])
                if not _has_fractions_as_text(table, block.data):
                    return table
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            pass
    filled = {block.first + n: line for n, line in enumerate(decode(block, name).split("\n")) if line.strip()}
    frame = from_records(_parse_objects(list(filled.values()), list(filled), name))
    return Table(frame, [Provenance(name, np.array(list(filled), int))])


def _checked_blocks(stream: ByteStream, request: Request) -> Iterator[tuple[TextBlock, dict[str, int]]]:
    """This worker's blocks, each with the rank of every key so far."""
    counts: Counter[str] = Counter()
    n_rows = 0
    for block in stream.blocks:
        if request.share.mine():
            counts.update(_count_keys(block, stream.name))
            n_rows += len(block.ends)
            require_shared_keys(counts, n_rows, request.expected, stream.name)
            yield block, {key: rank for rank, key in enumerate(counts)}


def read_json_lines(stream: ByteStream, request: Request) -> Iterator[Table]:
    """A key that a row lacks is a missing value. A key that a model needs must occur, however late in the file."""
    keys: list[str] = []
    held = None
    for table in pipelined(lambda checked: _parse_json(*checked, stream.name), _checked_blocks(stream, request)):
        if table.n_rows:
            if held:
                yield held.filled_out(request.expected.needed)
            held = table.filled_out(keys)
            keys = list(held.columns)
    if held:
        yield held
