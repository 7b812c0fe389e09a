"""The encoder of terms chosen one by one: each a factor of one column, or the product of two columns' factors.

A *factor* runs from 0 to 1: a ramp, or a flag for a value, a level or a gap. A term takes a factor or its complement,
so it is never negative, and it moves only one way with each column. Monotone effects rest on that.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Effects, Encoder, InputRows, Joint
from oddsmith.features.formulas import UNITY, Formula, Gap, Within
from oddsmith.features.table.categories import LevelIndex, level_name, shown_level
from oddsmith.features.table.numbers import Line, require_ascending
from oddsmith.features.table.sources import Source, find_values, spans_of
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

ONE = -1  # the side that is 1 in every row
_TILE_ENTRIES, _LEAST_TILE_ROWS = 1 << 19, 2048


@dataclass(frozen=True)
class NumberFactors:
    """Ramps from 0 at `lows` to 1 at `highs`, flags for the `flagged` values, and then any flag for gaps."""

    line: Line  # fills the gaps, and says how far beyond its range the column's trend goes on
    lows: Array
    highs: Array
    flagged: Array
    has_missing: bool

    def __post_init__(self) -> None:
        if not (self.lows.shape == self.highs.shape == (self.lows.size,) and (self.lows < self.highs).all()):
            raise ValueError("a ramp must end above its start")
        require_ascending(self.flagged, 0)

    @property
    def source(self) -> Source:
        return self.line.source

    @property
    def n_ramps(self) -> int:
        return len(self.lows)

    @property
    def size(self) -> int:
        return self.n_ramps + len(self.flagged) + self.has_missing

    def names(self) -> list[tuple[str, str]]:
        """The names of each factor and of its complement."""
        name, show = self.source.name, self.source.show
        ends = zip(map(show, self.lows), map(show, self.highs), strict=True)
        ramps = [(f"{name} {low}..{high}", f"{name} {high}..{low}") for low, high in ends]
        flags = [(f"{name}={show(value)}", f"{name}≠{show(value)}") for value in self.flagged]
        return [*ramps, *flags, *[(f"{name} missing", f"{name} known")] * self.has_missing]

    def read(self, rows: InputRows) -> Array:
        return self.source.numbers(rows)

    def read_points(self, points: Array | tuple[str, ...]) -> Array:
        return np.asarray(points)

    def write(self, numbers: Array, out: Array) -> None:
        """Fill `out`, which is (factors, rows)."""
        gaps, n_ramps = np.isnan(numbers), self.n_ramps
        rises = np.where(gaps, self.line.fill, numbers).clip(self.line.low, self.line.high) - self.lows[:, None]
        rises /= (self.highs - self.lows)[:, None]
        rises.clip(0, 1, out=out[:n_ramps])
        if len(self.flagged):
            places = find_values(self.flagged, numbers)
            out[n_ramps : n_ramps + len(self.flagged)] = places == np.arange(len(self.flagged))[:, None]
        if self.has_missing:
            out[-1] = gaps

    def beyond(self, numbers: Array) -> Array | None:
        """How far along its trend each value lies outside the training range, in the line's units, if any does."""
        line = self.line
        if line.clip or not ((numbers < line.low) | (numbers > line.high)).any():
            return None
        values = line.usable(numbers, Notes())
        return (values - values.clip(line.low, line.high)) / line.scale

    def formulas(self) -> list[Formula]:
        """What `write` computes, for export."""
        number = self.source.number
        flags = [Formula.sum(Formula.of(Within(number, *span)) for span in own) for own in spans_of(self.flagged)]
        return [*map(self.line.ramp, self.lows, self.highs), *flags, *[Formula.of(Gap(number))] * self.has_missing]

    def excess(self) -> Formula:
        """What `beyond` computes, for export."""
        return self.line.excess()

    def means_and_trends(self) -> tuple[Array, Array]:
        """Of each factor over the training rows: its mean and, for a ramp, its least-squares slope on the line."""
        points, counts = np.array(self.line.landmarks), np.array(self.line.counts)
        self.write(points, factors := np.empty((self.size, len(points))))
        run = self.line.standardise(np.nan_to_num(points, nan=self.line.fill))
        run -= np.average(run, weights=counts)
        trends = factors @ (counts * run) / max(counts @ np.square(run), np.finfo(float).tiny)
        return factors @ counts / counts.sum(), trends * (np.arange(self.size) < self.n_ramps)


@dataclass(frozen=True)
class LevelFactors:
    """A flag for each of some levels of a category."""

    source: Source
    levels: tuple[str, ...]
    shares: Array  # of the training rows

    n_ramps = 0

    def __post_init__(self) -> None:
        if self.shares.shape != (len(self.levels),) or len(set(self.levels)) < len(self.levels):
            raise ValueError("expected distinct levels, and a share for each")

    @property
    def size(self) -> int:
        return len(self.levels)

    def names(self) -> list[tuple[str, str]]:
        name = self.source.name
        return [(level_name(self.source, own), f"{name}≠{own}" if own else f"{name} known") for own in self.levels]

    @cached_property
    def _index(self) -> LevelIndex:
        return LevelIndex(self.levels)

    def read(self, rows: InputRows) -> Array:
        return self._index(self.source.levels(rows))

    def read_points(self, points: Array | tuple[str, ...]) -> Array:
        places = {shown_level(level): place for place, level in enumerate(self.levels)}
        return np.array([places.get(point, -1) for point in points])

    def write(self, places: Array, out: Array) -> None:
        out[:] = places == np.arange(self.size)[:, None]

    def beyond(self, places: Array) -> None:
        return None

    def formulas(self) -> list[Formula]:
        return self._index.flags(self.source)

    def excess(self) -> Formula:
        return Formula({})

    def means_and_trends(self) -> tuple[Array, Array]:
        return self.shares, np.zeros(self.size)


Factors = NumberFactors | LevelFactors


@dataclass(frozen=True)
class Products(Encoder):
    """A term is its sign times its two `sides`. A side is twice a factor's number, plus 1 for its complement; or `ONE`.

    Beyond a number's training range a term goes on along its straight trend in that number, if the line does.
    """

    columns: tuple[Factors, ...]  # their factors are numbered on from one to the next
    sides: Array  # (terms, 2); only the first can be `ONE`
    signs: Array  # −1 where that lets a monotone column's weight be held at or above 0
    penalties: Array  # on each term, for a group's strength of 1
    group: str  # that shares a strength of penalty
    has_readable_weights = False

    def __post_init__(self) -> None:
        n_terms = len(self.sides)
        if not (self.sides.shape == (n_terms, 2) and self.signs.shape == self.penalties.shape == (n_terms,)):
            raise ValueError("expected two sides, a sign and a penalty for each term")
        if self.sides.dtype.kind != "i" or not ((self.sides >= (ONE, 0)) & (self.sides < 2 * self._edges[-1])).all():
            raise ValueError("a term names a factor that is not there")

    @property
    def name(self) -> str:
        return f"{self.group} terms"

    def groups(self) -> list[tuple[str, int]]:
        return [(self.group, len(self.sides))]

    def relative_penalties(self) -> Array:
        return self.penalties

    def names(self) -> list[str]:
        names = [name for column in self.columns for both in column.names() for name in both]
        return [" × ".join(names[side] for side in sides if side != ONE) for sides in self.sides.tolist()]

    def own_units(self) -> tuple[Array, Array]:
        return np.zeros(self.n_terms), self.signs.astype(np.float64)

    @cached_property
    def _edges(self) -> list[int]:
        return np.cumsum([0, *(column.size for column in self.columns)]).tolist()

    @cached_property
    def _owners(self) -> Array:
        """The place among `columns` of each term's two sides, or −1."""
        return np.searchsorted(self._edges, self.sides // 2, "right") - 1

    def pairs(self) -> set[tuple[Source, Source]]:
        found = set(map(tuple, self._owners.tolist()))
        return {(self.columns[first].source, self.columns[second].source) for first, second in found if first >= 0}

    def constrained(self, columns: Container[str]) -> Array:
        is_ramp = [(np.arange(own.size) < own.n_ramps) & (own.source.column in columns) for own in self.columns]
        return np.concatenate([*is_ramp, [False]])[self.sides // 2].any(axis=1)

    @cached_property
    def _means_and_trends(self) -> tuple[Array, Array]:
        """Both are (terms, 2). A side's trend is that of the term, with the other side at its mean."""
        means, trends = map(np.concatenate, zip(*(column.means_and_trends() for column in self.columns), strict=True))
        means = np.r_[np.c_[means, 1 - means].ravel(), 1.0][self.sides]
        return means, np.r_[np.c_[trends, -trends].ravel(), 0.0][self.sides] * means[:, ::-1]

    def _side_values(self, values: list[Array], dtype: type = np.float64) -> Array:
        """(sides, rows), with `ONE` last."""
        table: Array = np.empty((2 * self._edges[-1] + 1, len(values[0])), dtype)
        for column, own, start in zip(self.columns, values, self._edges, strict=False):
            column.write(own, table[2 * start : 2 * (start + column.size) : 2])
        np.subtract(1, table[:-1:2], out=table[1::2])
        table[-1] = 1
        return table

    def _tiles(self, rows: InputRows) -> Iterator[tuple[slice, list[Array]]]:
        values, height = [column.read(rows) for column in self.columns], _TILE_ENTRIES // max(self.n_terms, 1)
        for start in range(0, len(rows), height := max(height, _LEAST_TILE_ROWS)):
            yield (span := slice(start, start + height)), [own[span] for own in values]

    def _extensions(self, values: list[Array]) -> Iterator[tuple[int, Array, Array]]:
        """For each column that some rows lie beyond: its place, how far they do, and each term's trend in it."""
        for place, (column, own) in enumerate(zip(self.columns, values, strict=True)):
            if (beyond := column.beyond(own)) is not None:
                yield place, beyond, (self._means_and_trends[1] * (self._owners == place)).sum(axis=1)

    def _unsigned_terms(self, values: list[Array], dtype: type = np.float64) -> Array:
        """(terms, rows), as they are within the training range."""
        table = self._side_values(values, dtype)
        terms = table[self.sides[:, 1]]
        return terms if (self.sides[:, 0] == ONE).all() else np.multiply(terms, table[self.sides[:, 0]], out=terms)

    def encode(self, rows: InputRows, notes: Notes) -> Array:
        block = np.empty((len(rows), self.n_terms), np.float32)

        def fill(tile: tuple[slice, list[Array]]) -> None:
            span, values = tile
            terms = self._unsigned_terms(values, np.float32)
            for _, beyond, trends in self._extensions(values):
                terms[:, beyond != 0] += np.outer(trends, beyond[beyond != 0])
            terms[self.signs < 0] *= -1
            block[span] = terms.T

        parallel_map(fill, self._tiles(rows))
        return block

    def scores(self, rows: InputRows, notes: Notes, stored_weights: Array) -> Array:
        scores, weights = np.empty((len(rows), stored_weights.shape[1])), stored_weights * self.signs[:, None]
        for span, values in self._tiles(rows):
            scores[span] = self._unsigned_terms(values).T @ weights
            for _, beyond, trends in self._extensions(values):
                scores[span] += np.outer(beyond, trends @ weights)
        return scores

    def formulas(self) -> list[Formula]:
        factors = (factor for column in self.columns for factor in column.formulas())
        sides = [*(side for factor in factors for side in (factor, UNITY - factor)), UNITY]
        excesses = [*(column.excess() for column in self.columns), Formula({})]
        terms = zip(self.sides.tolist(), self._owners, self._means_and_trends[1], self.signs, strict=True)
        return [
            (sides[first] * sides[second] + Formula.weighted((excesses[own] for own in owners), trends)) * sign
            for (first, second), owners, trends, sign in terms
        ]

    def shares(self, rows: InputRows, weights: Array, effects: Effects) -> dict[str, Array]:
        """A pair is shared out between its columns, as Shapley values would against independent columns."""
        weights, means = weights * self.signs[:, None], self._means_and_trends[0]
        parts = np.zeros((len(self.columns), len(rows), weights.shape[1]))
        for span, values in self._tiles(rows):
            table = self._side_values(values)
            for place, part in enumerate(parts):
                terms, side = np.nonzero(self._owners == place)
                own, other = table[self.sides[terms, side]], table[self.sides[terms, 1 - side]]
                own_mean, other_mean = means[terms, side, None], means[terms, 1 - side, None]
                shared = (own * other + own * other_mean - own_mean * other) / 2
                part[span] = np.where(self.sides[terms, :1] == ONE, own, shared).T @ weights[terms]
            for place, beyond, trends in self._extensions(values):
                parts[place, span] += np.outer(beyond, trends @ weights)
        shares: dict[str, Array] = {}
        for column, part in zip(self.columns, parts, strict=True):
            shares[column.source.column] = shares.get(column.source.column, 0.0) + part
        return shares

    def _at_points(self, place: int, sides: Array, effects: Effects) -> Array:
        """(points, sides), for sides of the column at `place`."""
        column = self.columns[place]
        values = column.read_points(effects[column.source].points)
        column.write(values, factors := np.empty((column.size, len(values))))
        return np.abs(factors[sides // 2 - self._edges[place]].T - sides % 2)

    def additions(self, effects: Effects) -> Iterator[tuple[Source, Array, Array]]:
        for place, column in enumerate(self.columns):
            terms, side = np.nonzero(self._owners == place)
            others = self._means_and_trends[0][terms, 1 - side] * self.signs[terms]
            yield column.source, terms, self._at_points(place, self.sides[terms, side], effects) * others

    def joints(self, effects: Effects) -> Iterator[Joint]:
        for owners in np.unique(self._owners[self._owners[:, 0] >= 0], axis=0):
            terms = np.flatnonzero((self._owners == owners).all(axis=1))
            first, second = (self._at_points(*own, effects) for own in zip(owners, self.sides[terms].T, strict=True))
            sources = [self.columns[place].source for place in owners]
            yield Joint(sources[0], sources[1], terms, first * self.signs[terms], second)
