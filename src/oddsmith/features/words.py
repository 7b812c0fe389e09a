"""The encoder of a text column."""

from dataclasses import dataclass

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Encoder, InputRows
from oddsmith.features.text.encoder import TextEncoder
from oddsmith.support.types import CSR, Array


@dataclass(frozen=True)
class Words(Encoder):
    column: str
    text: TextEncoder
    is_itemised = True

    @property
    def name(self) -> str:
        return self.column

    def names(self) -> list[str]:
        return self.names_of(np.arange(self.n_terms))

    def names_of(self, terms: Array) -> list[str]:
        return [f"{self.column}: {phrase}" for phrase in self.text.names(terms)]

    def nameable(self) -> Array:
        return self.text.is_phrase

    def phrases(self, terms: Array) -> list[str]:
        return self.text.names(terms)

    def pieces(self, text: str, weights: Array) -> list[tuple[str, float]]:
        return self.text.contributions(text, weights)

    def groups(self) -> list[tuple[str, int]]:
        return [("text", self.text.n_terms)]

    def encode(self, rows: InputRows, notes: Notes) -> CSR:
        return self.text.transform(rows.get_column(self.column))
