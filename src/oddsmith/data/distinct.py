"""A column's different cells, so that the work on a cell is done once, however often it occurs."""

from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.types import Array


class Distinct(NamedTuple):
    column: pl.Series
    cells: pl.Series
    counts: Array
    codes: Array | None = None  # each row's place among the cells, where a reader knows it

    @staticmethod
    def of(column: pl.Series) -> "Distinct":
        cells, counts = column.alias("cell").value_counts().get_columns()
        return Distinct(column, cells, counts.to_numpy())

    @staticmethod
    def coded(cells: pl.Series, codes: Array) -> "Distinct":
        return Distinct(cells.gather(pl.Series(codes.astype(np.uint32, copy=False))), cells, np.bincount(codes), codes)

    def items(self, most: int | None = None) -> list[tuple[str, int]]:
        """Cells with their counts. A null is an empty cell."""
        return list(zip(self.cells[:most].fill_null("").to_list(), self.counts[:most].tolist(), strict=True))

    def places(self) -> Array:
        """Each row's place among the cells."""
        if self.codes is not None:
            return self.codes
        numbers = pl.Series(np.arange(len(self.cells), dtype=np.uint32))
        return self.column.replace_strict(self.cells, numbers, return_dtype=pl.UInt32).to_numpy()
