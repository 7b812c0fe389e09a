"""Training rows in a form that a model file can hold, for the model that consists of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddsmith.core.inputs import as_matrix
from oddsmith.support.types import Array


@dataclass(frozen=True)
class TableExamples:
    values: dict[str, Array]  # a column's numbers, or each row's place among its distinct strings
    strings: dict[str, tuple[str, ...]]

    def __post_init__(self) -> None:
        if {column.shape for column in self.values.values()} != {(len(self),)}:
            raise ValueError("the training rows' columns differ in length")
        for name, strings in self.strings.items():
            places = self.values[name]
            if places.dtype.kind != "u" or places.max() >= len(strings):
                raise ValueError("a training row holds an unknown string")

    def __len__(self) -> int:
        return len(next(iter(self.values.values()), ()))

    def rows(self) -> pl.DataFrame:
        return pl.DataFrame(
            pl.Series(name, self.strings[name], pl.String).gather(values)
            if name in self.strings
            else pl.Series(name, values, pl.Float64)
            for name, values in self.values.items()
        )


@dataclass(frozen=True)
class DenseExamples:
    values: Array

    def __post_init__(self) -> None:
        if self.values.ndim != 2:
            raise ValueError("the training rows are not a matrix")

    def __len__(self) -> int:
        return len(self.values)

    def rows(self) -> Array:
        return as_matrix(self.values.astype(np.float32) if self.values.dtype == np.uint8 else self.values)


@dataclass(frozen=True)
class SparseExamples:
    values: Array
    columns: Array
    starts: Array
    n_columns: int

    def __post_init__(self) -> None:
        self.rows()  # checks every index

    def __len__(self) -> int:
        return len(self.starts) - 1

    def rows(self) -> Any:
        from scipy.sparse import csr_array

        return as_matrix(csr_array((self.values, self.columns, self.starts), shape=(len(self), self.n_columns)))


Examples = TableExamples | DenseExamples | SparseExamples


def keep(rows: Any) -> Examples:
    """The stored form of a frame typed by the schema, or of a matrix."""
    if isinstance(rows, np.ndarray):
        return DenseExamples(_compact(rows))
    if not isinstance(rows, pl.DataFrame):
        return SparseExamples(rows.data, rows.indices, rows.indptr, rows.shape[1])
    strings = {column.name: tuple(column.unique().sort()) for column in rows if column.dtype == pl.String}
    values = {
        column.name: (column.rank("dense") - 1).to_numpy() if column.name in strings else _compact(column.to_numpy())
        for column in rows
    }
    return TableExamples(values, strings)


def _compact(values: Array) -> Array:
    """As bytes if that loses nothing, as with pixels."""
    with np.errstate(invalid="ignore"):
        narrow = values.astype(np.uint8)
    return narrow if np.array_equal(narrow, values) else values
