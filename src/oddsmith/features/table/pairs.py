"""The encoder of two columns' joint effect, on a whole grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, product

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Effect, Effects, Encoder, Entries, InputRows, Joint
from oddsmith.features.formulas import Formula, Gap, clipped
from oddsmith.features.table.categories import LevelIndex, level_name, shown_level
from oddsmith.features.table.numbers import Line, hats, hats_of, require_ascending
from oddsmith.features.table.sources import Source
from oddsmith.support.types import Array


@dataclass(frozen=True)
class KnotAxis:
    """A number's side of a pair. A missing value adds nothing."""

    source: Source
    knots: Array
    n_entries = 2

    def __post_init__(self) -> None:
        require_ascending(self.knots, 2)

    @property
    def size(self) -> int:
        return len(self.knots)

    def names(self) -> list[str]:
        return [f"{self.source.name}~{self.source.show(knot)}" for knot in self.knots]

    def entries(self, rows: InputRows) -> Entries:
        return self._entries_at(self.source.numbers(rows))

    def at_points(self, effect: Effect) -> Array:
        """(the effect's points, the axis's size)."""
        return self._entries_at(np.asarray(effect.points)) @ np.eye(self.size)

    def _entries_at(self, numbers: Array) -> Entries:
        known = ~np.isnan(numbers)
        columns, shares = hats(self.knots, np.where(known, numbers, self.knots[0]))
        return Entries(columns, shares * known)

    def formulas(self) -> list[Formula]:
        number, fill = self.source.number, self.knots[0]
        first, *rest = hats_of(
            [clipped(number, fill, low, high, low, high - low) for low, high in pairwise(self.knots)]
        )
        return [first - Formula.of(Gap(number)), *rest]


@dataclass(frozen=True)
class LevelAxis:
    """A category's side of a pair: its commonest levels. Any other adds nothing."""

    source: Source
    levels: tuple[str, ...]
    n_entries = 1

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

    def entries(self, rows: InputRows) -> Entries:
        return Entries.one_hot(self._index(self.source.levels(rows)))

    def formulas(self) -> list[Formula]:
        return self._index.flags(self.source)

    def at_points(self, effect: Effect) -> Array:
        """(the effect's points, the axis's size)."""
        levels = [shown_level(level) for level in self.levels]
        return np.equal.outer(np.array(effect.points, object), np.array(levels, object)).astype(np.float64)


@dataclass(frozen=True)
class LineAxis:
    """A number's side of a plain product: its value, scaled but not centred."""

    line: Line
    size = n_entries = 1

    @property
    def source(self) -> Source:
        return self.line.source

    def names(self) -> list[str]:
        return self.line.names()

    def entries(self, rows: InputRows) -> Entries:
        return Entries(np.zeros((1, len(rows)), np.int32), self._scaled(self.source.numbers(rows))[None])

    def at_points(self, effect: Effect) -> Array:
        """(the effect's points, 1)."""
        return self._scaled(np.asarray(effect.points))[:, None]

    def _scaled(self, numbers: Array) -> Array:
        return self.line.usable(numbers, Notes()) / self.line.scale

    def formulas(self) -> list[Formula]:
        return [self.line.scaled_from(0.0)]


Axis = KnotAxis | LevelAxis | LineAxis


@dataclass(frozen=True)
class Pair(Encoder):
    """A term for each cell of the grid of two axes, row by row.

    Its terms take over much of what its two columns do alone, so reading a column's own terms would mislead. To explain
    a model, a pair is shared out between its columns, as Shapley values would against independent columns.
    """

    first: Axis
    second: Axis

    @property
    def name(self) -> str:
        return f"{self.first.source.name} × {self.second.source.name}"

    @property
    def n_entries(self) -> int:
        """Plain products are dense, which keeps them in float64."""
        return 0 if self._lines else self.first.n_entries * self.second.n_entries

    @property
    def _lines(self) -> list[Line]:
        return [axis.line for axis in (self.first, self.second) if isinstance(axis, LineAxis)]

    def own_units(self) -> tuple[Array, Array]:
        return np.zeros(self.n_terms), np.full(self.n_terms, np.prod([line.scale for line in self._lines]))

    def pairs(self) -> set[tuple[Source, Source]]:
        return {(self.first.source, self.second.source)}

    def names(self) -> list[str]:
        return [f"{first} × {second}" for first in self.first.names() for second in self.second.names()]

    def groups(self) -> list[tuple[str, int]]:
        return [("grid", self.first.size * self.second.size)]

    def encode(self, rows: InputRows, notes: Notes) -> Entries | Array:
        first, second = self.first.entries(rows), self.second.entries(rows)
        columns = first.columns[:, None] * np.int32(self.second.size) + second.columns
        cells = Entries(np.concatenate(columns), np.concatenate(first.values[:, None] * second.values))
        return cells if self.n_entries else cells @ np.eye(self.n_terms)

    def formulas(self) -> list[Formula]:
        return [first * second for first, second in product(self.first.formulas(), self.second.formulas())]

    def additions(self, effects: Effects) -> Iterator[tuple[Source, Array, Array]]:
        """Averaged over the other column: each column's partial dependence."""
        first, second, terms = self.first, self.second, np.arange(self.n_terms)
        yield first.source, terms, np.kron(first.at_points(effects[first.source]), _mean(second, effects))
        yield second.source, terms, np.kron(_mean(first, effects), second.at_points(effects[second.source]))

    def joints(self, effects: Effects) -> Iterator[Joint]:
        first, second = (axis.at_points(effects[axis.source]) for axis in (self.first, self.second))
        parts = first.repeat(self.second.size, axis=1), np.tile(second, self.first.size)
        yield Joint(self.first.source, self.second.source, np.arange(self.n_terms), *parts)

    def shares(self, rows: InputRows, weights: Array, effects: Effects) -> dict[str, Array]:
        first, second, part = self.first, self.second, self.encode(rows, Notes()) @ weights
        grid = weights.reshape(first.size, second.size, -1)
        lead = first.entries(rows) @ np.einsum("ijo,j->io", grid, _mean(second, effects))
        lead -= second.entries(rows) @ np.einsum("ijo,i->jo", grid, _mean(first, effects))
        if first.source.column == second.source.column:  # two aspects of one date
            return {first.source.column: part}
        return {first.source.column: (part + lead) / 2, second.source.column: (part - lead) / 2}


def _mean(axis: Axis, effects: Effects) -> Array:
    """The mean of each of the axis's columns over the training rows."""
    effect = effects[axis.source]
    return effect.counts @ axis.at_points(effect) / effect.counts.sum()
