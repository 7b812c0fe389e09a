"""A column's different cells, so that the work on a cell is done once, however often it occurs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.support.types import Array


@dataclass(frozen=True)
class Distinct:
    column: pl.Series
    cells: pl.Series
    tally: Array | None = None  # how often each cell occurs,
    codes: Array | None = None  # or else each row's place among the cells

    @staticmethod
    def of(column: pl.Series) -> "Distinct":
        cells, counts = column.alias("cell").value_counts().get_columns()
        return Distinct(column, cells, tally=counts.to_numpy())

    @staticmethod
    def coded(cells: pl.Series, codes: Array) -> "Distinct":
        return Distinct(cells.gather(pl.Series(codes.astype(np.uint32, copy=False))), cells, codes=codes)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.places()) if self.tally is None else self.tally

    def items(self, most: int | None = None) -> list[tuple[str, int]]:
        """Cells with their counts. A null is an empty cell."""
        cells = self.cells[:most].to_list()
        return [(cell or "", count) for cell, count in zip(cells, self.counts[:most].tolist(), strict=True)]

    def places(self) -> Array:
        """Each row's place among the cells."""
        if self.codes is not None:
            return self.codes
        numbers = pl.Series(np.arange(len(self.cells), dtype=np.uint32))
        return self.column.replace_strict(self.cells, numbers, return_dtype=pl.UInt32).to_numpy()
