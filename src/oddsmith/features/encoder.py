"""What every encoder offers.

An encoder writes a row as a few *stored* columns, and its `Basis` turns those into the model's *terms*. A curve, for
one, has dozens of terms, yet stores two values a row.
"""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.formulas import Formula
from oddsmith.support.errors import OptionError
from oddsmith.support.types import CSR, Array

if TYPE_CHECKING:
    from oddsmith.features.table.sources import Source

InputRows: TypeAlias = Any  # a Polars frame typed by the schema, or the matrix of a LIBSVM or IDX file


def as_repeats(weights: Array) -> Array:
    """How many rows each counts as. Small weights are scaled up, or every level and word would seem rare."""
    return weights / min(weights[weights > 0].mean(), 1.0)


class Entries(NamedTuple):
    """Stored columns with equally many entries in each row. Both arrays are (entries, rows)."""

    columns: Array
    values: Array

    def __matmul__(self, weights: Array) -> Array:
        return np.einsum("er,ero->ro", self.values, weights.take(self.columns, axis=0))

    @classmethod
    def one_hot(cls, columns: Array) -> "Entries":
        """A 1 in each row's column, or nothing where that is negative."""
        return cls(np.maximum(columns, 0)[None], (columns >= 0).astype(np.float32)[None])


class Basis(NamedTuple):
    """The non-zeros of a (stored columns, terms) matrix."""

    stored: Array
    terms: Array
    values: Array


class Effect(NamedTuple):
    """At its `points`, the source adds `design @ weights[terms]` to the scores."""

    source: "Source"
    points: Array | tuple[str, ...]  # ascending numbers, then NaN for missing; or levels
    counts: Array  # of the training rows at or near each point
    terms: Array
    design: Array | CSR

    def centred(self, values: Array) -> Array:
        """Values at the points, against the average training row."""
        return values - self.counts @ values / self.counts.sum()


Effects: TypeAlias = Mapping["Source", Effect]


class Joint(NamedTuple):
    """Terms that are products of two sources. Each term's two parts are given at the points of the sources' effects."""

    first: "Source"
    second: "Source"
    terms: Array
    first_parts: Array  # (points, terms)
    second_parts: Array


class Encoder:
    """Turns some columns into terms. The defaults suit an encoder whose stored columns are its terms."""

    is_line = False  # whether it writes one dense column, which can join its neighbours' block
    is_numeric = False  # whether its terms describe a number, and so are shared by most rows
    has_readable_weights = True  # whether a term's weight means something by itself
    is_itemised = False  # whether a row's reasons name its terms one by one, and not its column

    @property
    def name(self) -> str:
        """The column, or columns, that the terms describe."""
        raise NotImplementedError

    def groups(self) -> list[tuple[str, int]]:
        """The terms, in runs that share a penalty: each run's group and length."""
        raise NotImplementedError

    def names(self) -> list[str]:
        raise NotImplementedError

    def encode(self, rows: InputRows, notes: Notes) -> Entries | Array | CSR:
        """The rows' stored columns."""
        raise NotImplementedError

    def formulas(self) -> list[Formula]:
        """What `encode` computes, for export: one for each stored column."""
        raise OptionError(f"The terms of {self.name!r} cannot be exported.")

    @cached_property
    def n_terms(self) -> int:
        return sum(length for _, length in self.groups())

    @property
    def n_stored(self) -> int:
        return self.n_terms

    @property
    def n_entries(self) -> int:
        """How many entries each row has, if `encode` gives `Entries`; otherwise 0."""
        return 0

    def basis(self) -> Basis | None:
        return None

    def relative_penalties(self) -> Array | float:
        """Each term's penalty, as a multiple of its group's."""
        return 1.0

    def extra_variances(self) -> Array | float:
        """Prior variance that the search adds to each weight's own, as a multiple of the curves' prior variance."""
        return 0.0

    def constrained(self, columns: Container[str]) -> Array:
        """The terms whose weights must be 0 or more, for the scores to be monotone in these columns."""
        return np.zeros(self.n_terms, bool)

    def scores(self, rows: InputRows, notes: Notes, stored_weights: Array) -> Array:
        return self.encode(rows, notes) @ stored_weights

    def baselines(self) -> list[tuple[str, str]]:
        """Each category whose terms are measured from one of its levels, and that level."""
        return []

    def names_of(self, terms: Array) -> list[str]:
        names = self.names()
        return [names[term] for term in terms]

    def nameable(self) -> Array:
        """Which terms mean enough to a reader to be named among a row's reasons."""
        return np.ones(self.n_terms, bool)

    def phrases(self, terms: Array) -> list[str] | None:
        """The words that these terms stand for, if the encoder reads a text."""
        return None

    def pieces(self, text: str, weights: Array) -> list[tuple[str, float]] | None:
        """A text cut into pieces, each with its part of the score, if the encoder reads a text."""
        return None

    def effect(self, terms: Array) -> Effect | None:
        """What the encoder's own source adds to the scores. `terms` are the places of its terms in the model."""
        return None

    def additions(self, effects: Effects) -> Iterator[tuple["Source", Array, Array]]:
        """Its part in other encoders' effects: a source, some of its own terms, and their values at the points."""
        return iter(())

    def joints(self, effects: Effects) -> Iterator[Joint]:
        """The pairs of sources that it has terms for."""
        return iter(())

    def pairs(self) -> set[tuple["Source", "Source"]]:
        return set()

    def shares(self, rows: InputRows, weights: Array, effects: Effects) -> dict[str, Array]:
        """Its part of the rows' scores, by column."""
        return {self.name: self.encode(rows, Notes()) @ self.stored_weights(weights)}

    def own_units(self) -> tuple[Array, Array]:
        """The shift and scale of each term: it is (the column's value − shift) / scale."""
        return np.zeros(self.n_terms), np.ones(self.n_terms)

    def stored_weights(self, weights: Array) -> Array:
        """The weights of the stored columns that give the same scores as these weights of the terms."""
        if (basis := self.basis()) is None:
            return weights
        stored = np.zeros((self.n_stored, weights.shape[1]))
        np.add.at(stored, basis.stored, basis.values[:, None] * weights[basis.terms])
        return stored
