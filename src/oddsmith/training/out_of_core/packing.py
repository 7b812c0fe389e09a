"""A table in fewer bytes, with nothing lost: decimals as whole numbers, and repeated cells as codes."""

import pickle
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.matrix.vectors import read_only
from oddsmith.data.cells.distinct import Distinct
from oddsmith.data.cells.numbers import read_plain
from oddsmith.data.notes import Notes
from oddsmith.data.table import Table
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_MOST_PLACES = 7
_GLANCE = 256  # cells, on which a scale is tried before it is on all
_LIMIT = 2**31 - 1


class Numbers(NamedTuple):
    """Division rounds as parsing does, so 1234 / 100 is the very float that 12.34 was read as."""

    values: Array  # the lowest of their type marks a missing number
    scale: float = 0.0  # 0 if they are kept as they are

    @staticmethod
    def of(numbers: Array) -> "Numbers":
        whole, numbers = np.empty(len(numbers), np.int32), read_only(np.ascontiguousarray(numbers))
        for scale in (10.0**places for places in range(_MOST_PLACES + 1)):
            if _scaled(numbers[:_GLANCE], scale, whole) == _LIMIT:
                continue
            if (largest := _scaled(numbers, scale, whole)) < _LIMIT:
                narrow = np.iinfo(np.min_scalar_type(-largest - 1))
                return Numbers(whole if narrow.bits == 32 else whole.clip(narrow.min).astype(narrow.dtype), scale)
        return Numbers(numbers)

    def unpacked(self) -> Array:
        return _unscaled(self.values, self.scale, np.iinfo(self.values.dtype).min) if self.scale else self.values


@kernel
def _scaled(numbers: Array, scale: float, whole: Array) -> int:
    """Fill `whole`, and return its largest size, or the limit if any number cannot be had back from it."""
    largest = 0
    for row in range(len(numbers)):
        rounded = np.rint(numbers[row] * scale)
        exact = (rounded / scale == numbers[row]) & (abs(rounded) < _LIMIT)
        whole[row] = np.int32(rounded) if exact else -_LIMIT - 1
        largest = max(largest, int(abs(rounded)) if exact else 0 if np.isnan(numbers[row]) else _LIMIT)
    return largest


@kernel
def _unscaled(whole: Array, scale: float, missing: int) -> Array:
    numbers = np.empty(len(whole))
    for row in range(len(whole)):
        numbers[row] = np.nan if whole[row] == missing else whole[row] / scale
    return numbers


Column = Numbers | tuple[pl.Series, Array] | pl.Series  # the pair is distinct cells, and a code for each row


class Packed(NamedTuple):
    shell: Table  # without its cells
    columns: dict[str, Column]

    @staticmethod
    def of(table: Table, plain: Collection[str]) -> "Packed":
        """The columns in `plain` become floats, where their cells allow."""

        def pack(cells: pl.Series) -> Column:
            left_as_text = table.parsed and cells.dtype == pl.String  # the reader has tried
            parsed = cells.dtype == pl.Float64 or (cells.name in plain and not left_as_text)
            if parsed and (numbers := read_plain(table, cells, table.reading.missing)) is not None:
                return Numbers.of(numbers)
            distinct = table.distincts.get(cells.name) if cells.dtype == pl.String else None
            if distinct and 2 * len(distinct.cells) < len(cells):
                return distinct.cells, distinct.places().astype(np.min_scalar_type(len(distinct.cells)))
            return cells

        shell = replace(table, cells=pl.DataFrame(), numbers={}, distincts={}, notes=Notes())
        return Packed(shell, {name: pack(cells) for name, cells in table.columns.items()})

    def table(self) -> Table:
        columns, numbers, distincts = [], {}, {}
        for name, packed in self.columns.items():
            if isinstance(packed, Numbers):
                numbers[name] = packed.unpacked()
                columns.append(pl.Series(name, numbers[name]))
            elif isinstance(packed, pl.Series):
                columns.append(packed)
            else:
                distincts[name] = Distinct.coded(*packed)
                columns.append(distincts[name].column.alias(name))
        return replace(self.shell, cells=pl.DataFrame(columns), numbers=numbers, distincts=distincts)

    def take(self, rows: Array) -> Table:
        """A copy of some rows, which keeps none of the others' text in memory."""

        def take(packed: Column) -> Array | pl.Series:
            if isinstance(packed, Numbers):
                return packed._replace(values=packed.values[rows]).unpacked()
            cells, places = (packed, rows) if isinstance(packed, pl.Series) else (packed[0], packed[1][rows])
            return pickle.loads(pickle.dumps(cells.gather(places.astype(np.uint32))))

        cells = pl.DataFrame({name: take(packed) for name, packed in self.columns.items()})
        return replace(self.shell.take(rows), cells=cells)
