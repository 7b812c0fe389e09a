"""The encoder that adds a sentence encoder's vector for each text column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Effects, Encoder, InputRows
from oddsmith.features.text.sentences import SentenceEncoder
from oddsmith.support.types import Array

_LEAST_SPREAD = 1e-3  # of unit vectors; less is rounding


@dataclass(frozen=True, eq=False)
class Meanings(Encoder):
    """The embeddings of all the text columns, in one encoder so that a model stores its sentence encoder once.

    Some encoders put every text in one narrow cone. So vectors are measured from their mean, in units of their spread.
    """

    columns: tuple[str, ...]
    encoder: SentenceEncoder
    centres: Array  # a row for each column
    scales: Array
    has_readable_weights = False

    def __post_init__(self) -> None:
        if self.centres.shape != (len(self.columns), self.encoder.width) or self.scales.shape != (len(self.columns),):
            raise ValueError("the centres and scales do not match the sentence encoder")

    @classmethod
    def learn(cls, encoder: SentenceEncoder, rows: InputRows, columns: Sequence[str], weights: Array) -> Self:
        """The encoder remembers these rows' texts from now on."""
        encoder.reserve(len(rows) * len(columns))
        centres, scales = np.zeros((len(columns), encoder.width), np.float32), np.ones(len(columns), np.float32)
        for place, column in enumerate(columns):
            vectors = encoder.embed(rows.get_column(column).to_list())
            if (shares := weights * vectors.any(axis=1)).any():
                centre = np.einsum("r,rw->w", shares / shares.sum(), vectors)
                spread = np.sqrt(max(1 - centre @ centre, 0.0))  # the vectors have unit length
                centres[place], scales[place] = centre, spread if spread > _LEAST_SPREAD else 1.0
        return cls(tuple(columns), encoder, centres, scales)

    @property
    def name(self) -> str:
        return f"meaning of {', '.join(self.columns)}"

    def groups(self) -> list[tuple[str, int]]:
        return [("meaning", self.centres.size)]

    def names(self) -> list[str]:
        return [f"{column}: (meaning {axis + 1})" for column in self.columns for axis in range(self.encoder.width)]

    def encode(self, rows: InputRows, notes: Notes) -> Array:
        return np.hstack([self._terms(rows, place) for place in range(len(self.columns))])

    def shares(self, rows: InputRows, weights: Array, effects: Effects) -> dict[str, Array]:
        by_column = zip(self.columns, np.split(weights, len(self.columns)), strict=True)
        return {column: self._terms(rows, place) @ own for place, (column, own) in enumerate(by_column)}

    def _terms(self, rows: InputRows, place: int) -> Array:
        """A blank text counts as the average one. In float64, a product is the same for any number of rows."""
        vectors = self.encoder.embed(rows.get_column(self.columns[place]).to_list())
        is_blank = ~vectors.any(axis=1)
        vectors -= self.centres[place]
        vectors /= self.scales[place]
        vectors[is_blank] = 0.0
        return vectors.astype(np.float64)
