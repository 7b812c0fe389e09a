"""Columns in fewer bytes, with nothing lost: decimals as whole numbers, and repeated strings as codes."""

import pickle
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.types import Array

_SCALES = 10.0 ** np.arange(8)[:, None]
_GLANCE = 256  # cells, from which a packing is guessed before it is checked on all


class Numbers(NamedTuple):
    """Division rounds as parsing does, so 1234 / 100 is the very float that 12.34 was read as."""

    values: Array
    scale: float = 1.0
    gaps: Array | None = None  # as bits

    @staticmethod
    def of(numbers: Array) -> "Numbers":
        head = numbers[:_GLANCE]
        with np.errstate(all="ignore"):
            fitting = np.flatnonzero(((np.rint(head * _SCALES) / _SCALES == head) | np.isnan(head)).all(axis=1))
            if len(fitting) == 0:
                return Numbers(numbers)
            scale, gaps = float(_SCALES[fitting[0], 0]), np.isnan(numbers)
            filled = np.where(gaps, 0.0, numbers) if (has_gaps := gaps.any()) else numbers
            whole = np.rint(filled * scale)
            largest = max(whole.max(), -whole.min())
            if largest >= 2**31 or not (whole / scale == filled).all():
                return Numbers(numbers)
        narrow = whole.astype(np.min_scalar_type(-int(largest) - 1))
        return Numbers(narrow, scale, np.packbits(gaps) if has_gaps else None)

    def cells(self, rows: Array | None) -> pl.Series:
        chosen = slice(None) if rows is None else rows
        numbers = self.values[chosen] / self.scale
        if self.gaps is not None:
            numbers[np.unpackbits(self.gaps, count=len(self.values)).view(bool)[chosen]] = np.nan
        return pl.Series(numbers)


class Coded(NamedTuple):
    distinct: pl.Series
    codes: Array | None = None  # None if the cells are kept as they are

    @staticmethod
    def of(cells: pl.Series) -> "Coded":
        if cells.dtype != pl.String or cells.head(_GLANCE).n_unique() > 0.9 * min(len(cells), _GLANCE):
            return Coded(cells)
        levels = cells.unique().drop_nulls().to_list()
        codes = cells.cast(pl.Enum(levels)).to_physical().cast(pl.UInt32).fill_null(len(levels)).to_numpy()
        return Coded(pl.Series([*levels, None], dtype=pl.String), codes.astype(np.min_scalar_type(len(levels))))

    def cells(self, rows: Array | None) -> pl.Series:
        """Some `rows` are a copy, which keeps none of the others' text in memory."""
        if self.codes is not None:
            return self.distinct.gather((self.codes if rows is None else self.codes[rows]).astype(np.uint32))
        return self.distinct if rows is None else pickle.loads(pickle.dumps(self.distinct.gather(rows)))
