"""The encoder of rows that arrive as a matrix: LIBSVM or IDX."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Encoder, InputRows
from oddsmith.support.types import CSR, Array


@dataclass(frozen=True)
class Scaled(Encoder):
    """A term for each column, all on one scale."""

    indices: Array  # the file's own number for each column
    scale: float
    name, is_itemised = "values", True

    def groups(self) -> list[tuple[str, int]]:
        return [("linear", len(self.indices))]

    def names(self) -> list[str]:
        return self.names_of(np.arange(self.n_terms))

    def names_of(self, terms: Array) -> list[str]:
        return [str(index) for index in self.indices[terms].tolist()]

    def own_units(self) -> tuple[Array, Array]:
        return np.zeros(self.n_terms), np.full(self.n_terms, self.scale)

    def encode(self, rows: InputRows, notes: Notes) -> Array | CSR:
        return rows if self.scale == 1 else rows / self.scale
