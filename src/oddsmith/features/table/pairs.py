"""The encoder of two columns' joint effect."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Encoder, Entries, Rows
from oddsmith.features.table.categories import LevelIndex, level_name
from oddsmith.features.table.numbers import hats, require_ascending
from oddsmith.features.table.sources import Source
from oddsmith.support.types import Array


@dataclass(frozen=True)
class KnotAxis:
    """A number's side of a pair. A missing value adds nothing."""

    source: Source
    knots: Array

    def __post_init__(self) -> None:
        require_ascending(self.knots, 2)

    @property
    def size(self) -> int:
        return len(self.knots)

    def names(self) -> list[str]:
        return [f"{self.source.name}~{self.source.show(knot)}" for knot in self.knots]

    def entries(self, rows: Rows) -> Entries:
        numbers = self.source.numbers(rows)
        known = ~np.isnan(numbers)
        columns, shares = hats(self.knots, np.where(known, numbers, self.knots[0]))
        return Entries(columns, shares * known)


@dataclass(frozen=True)
class LevelAxis:
    """A category's side of a pair: its commonest levels. Any other adds nothing."""

    source: Source
    levels: tuple[str, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.levels) == len(set(self.levels)):
            raise ValueError("expected distinct levels")

    @property
    def size(self) -> int:
        return len(self.levels)

    def names(self) -> list[str]:
        return [level_name(self.source, level) for level in self.levels]

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def entries(self, rows: Rows) -> Entries:
        return Entries.one_hot(self._index(self.source.levels(rows)))


Axis = KnotAxis | LevelAxis


@dataclass(frozen=True)
class Pair(Encoder):
    """A term for each cell of the grid of two axes, row by row."""

    first: Axis
    second: Axis

    @property
    def name(self) -> str:
        return f"{self.first.source.name} × {self.second.source.name}"

    @property
    def n_entries(self) -> int:
        return 2 ** sum(isinstance(axis, KnotAxis) for axis in (self.first, self.second))

    def names(self) -> list[str]:
        return [f"{first} × {second}" for first in self.first.names() for second in self.second.names()]

    def groups(self) -> list[tuple[str, int]]:
        return [("pair", self.first.size * self.second.size)]

    def encode(self, rows: Rows, notes: Notes) -> Entries:
        return crossed(self.first.entries(rows), self.second.entries(rows), self.second.size)


def crossed(first: Entries, second: Entries, second_size: int) -> Entries:
    """The product of each of a row's first entries with each of its second."""
    columns = first.columns[:, None] * np.int32(second_size) + second.columns
    return Entries(np.concatenate(columns), np.concatenate(first.values[:, None] * second.values))
