"""Read JSON Lines: an object on each line."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.formats.frames import from_records, tidy_frame
from oddsmith.data.formats.request import Expected, RoundRobin
from oddsmith.data.formats.streams import TextBlock, decode
from oddsmith.data.table import Provenance, Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import quoted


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


def _parse_json(block: TextBlock, name: str) -> Table:
    """Polars is much the faster; Python names the line at fault, and copes with a key whose type varies."""
    text = np.frombuffer(block.data, np.uint8)
    starts = np.append(0, block.ends[:-1] + 1)
    if (text[starts] == ord("{")).all():
        try:
            frame = pl.read_ndjson(block.data, infer_schema_length=None)
            if frame.height == len(starts):
                return tidy_frame(frame, [Provenance(name, block.first + np.arange(len(starts)))])
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            pass
    filled = {block.first + n: line for n, line in enumerate(decode(block, name).split("\n")) if line.strip()}
    frame = from_records(_parse_objects(list(filled.values()), list(filled), name))
    return Table(frame, [Provenance(name, np.array(list(filled), int))])


def read_json_lines(blocks: Iterator[TextBlock], name: str, expected: Expected, turns: RoundRobin) -> Iterator[Table]:
    """A key that a row lacks is a missing value. One that a model needs may first occur late, but occur it must."""
    keys: list[str] = []
    held = None
    for block in blocks:
        if turns.mine() and (table := _parse_json(block, name)).n_rows:
            if held:
                yield held.filled_out(expected.needed)
            held = table.filled_out(keys)
            keys = list(held.columns)
    if held:
        yield held
