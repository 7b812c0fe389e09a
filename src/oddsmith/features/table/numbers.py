"""Encoders of a number: a straight line, or a curve through knots."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Basis, Effect, Effects, Encoder, Entries, InputRows
from oddsmith.features.formulas import UNITY, Formula, Gap, Stretch, Within, clipped
from oddsmith.features.table.sources import Source, SourceEncoder, count_reached, find_values, spans_of
from oddsmith.support.types import Array

_LEFT_AND_RIGHT = np.array([[0], [1]], np.int32)


@dataclass(frozen=True)
class Line(SourceEncoder):
    """One standardised term."""

    fill: float
    centre: float
    scale: float  # negative if the scores may only fall as the column rises
    low: float  # of the training range
    high: float
    clip: bool
    landmarks: tuple[float, ...]  # values at which to draw the column's effect; the last is NaN if it had gaps
    counts: tuple[float, ...]  # of the training rows at or near each
    reach: float = math.inf  # how far beyond its range the line goes on, unless it clips
    knee: float = 0.0  # if above 0, values further than this from `fill` are put on a logarithmic scale
    is_line = is_numeric = True

    def __post_init__(self) -> None:
        if min(self.reach, self.knee) < 0 or not (
            abs(self.scale) > 0 and self.low <= self.high and len(self.landmarks) == len(self.counts) > 0
        ):
            raise ValueError("a line's scale, range or counts are wrong")

    def names(self) -> list[str]:
        return [self.name]

    def own_units(self) -> tuple[Array, Array]:
        return np.array([self.centre]), np.array([self.scale])

    def constrained(self, columns: Container[str]) -> Array:
        return np.array([self.name in columns])

    def encode(self, rows: InputRows, notes: Notes) -> Array:
        return self.standardise(self.usable(self.source.numbers(rows), notes))[:, None]

    def effect(self, terms: Array) -> Effect:
        points = np.array(self.landmarks)
        design = self.standardise(self.usable(points, Notes()))[:, None]
        return Effect(self.source, points, np.array(self.counts), terms, design)

    def standardise(self, values: Array) -> Array:
        centred = (np.arcsinh((values - self.fill) / self.knee) if self.knee else values) - self.centre
        return np.divide(centred, self.scale, out=centred)

    @property
    def limits(self) -> tuple[float, float]:
        """Values beyond these count as these."""
        reach = 0.0 if self.clip else self.reach
        return self.low - reach, self.high + reach

    def usable(self, numbers: Array, notes: Notes) -> Array:
        """The numbers with gaps filled, and brought within the line's reach."""
        gaps = np.isnan(numbers)
        values = np.where(gaps, self.fill, numbers) if gaps.any() else numbers
        low, high = self.limits
        if high < math.inf and (beyond := np.count_nonzero((values < low) | (values > high))):
            span = f"{self.source.show(self.low)} to {self.source.show(self.high)}"
            how = "clipped to" if self.clip else "held near"
            notes.add(f"Column {self.name!r} was {how} its training range, {span}", count=int(beyond))
            return values.clip(low, high)
        return values

    def formulas(self) -> list[Formula]:
        if not self.knee:
            return [self.scaled_from(self.centre)]
        compressed = Stretch(self.source.number, self.fill, *self.limits, self.knee, is_compressed=True)
        return [(Formula.of(compressed) - self.centre) * (1 / self.scale)]

    def scaled_from(self, origin: float) -> Formula:
        return clipped(self.source.number, self.fill, *self.limits, origin, self.scale)

    def ramp(self, start: float, end: float) -> Formula:
        """From 0 to 1, of the number as it is within the training range."""
        low, high = np.clip([self.low, self.high], start, end)
        return clipped(self.source.number, self.fill, low, high, start, end - start)

    def excess(self) -> Formula:
        """How far the number lies beyond the training range, in the line's units."""
        number, (least, most) = self.source.number, self.limits
        below = clipped(number, self.fill, least, self.low, self.low, self.scale)
        return below + clipped(number, self.fill, self.high, most, self.high, self.scale)


@dataclass(frozen=True)
class Missing(SourceEncoder):
    """The flag that goes with a `Line` whose column had gaps in training."""

    extra: float = 0.0  # see `extra_variances`
    n_entries, is_numeric = 1, True

    def extra_variances(self) -> float:
        return self.extra

    def names(self) -> list[str]:
        return [f"{self.name} missing"]

    def encode(self, rows: InputRows, notes: Notes) -> Entries:
        return Entries.one_hot(np.where(np.isnan(self.source.numbers(rows)), np.int32(0), np.int32(-1)))

    def formulas(self) -> list[Formula]:
        return [Formula.of(Gap(self.source.number))]

    def additions(self, effects: Effects) -> Iterator[tuple[Source, Array, Array]]:
        yield self.source, np.arange(1), np.isnan(effects[self.source].points)[:, None].astype(np.float64)


def hats(knots: Array, values: Array) -> Entries:
    """Each value as a mix of the two knots around it. Values beyond the ends count as the ends."""
    left = count_reached(knots[1:-1], values)
    rise = values - knots.take(left)
    rise /= (knots[1:] - knots[:-1]).take(left)
    shares = np.empty((2, len(values)))
    rise.clip(0, 1, out=shares[1])
    np.subtract(1, shares[1], out=shares[0])
    np.subtract(1, shares[0], out=shares[1])  # now they sum to exactly 1, so a flat stretch of a curve stays flat
    return Entries(left.astype(np.int32) + _LEFT_AND_RIGHT, shares)


def hats_of(ramps: list[Formula]) -> list[Formula]:
    """A hat for each knot, from the ramps between the knots."""
    return [rising - falling for rising, falling in pairwise([UNITY, *ramps, Formula({})])]


def require_ascending(values: Array, least: int) -> None:
    if values.ndim != 1 or not least <= len(values) < 256 or not (np.diff(values) > 0).all():
        raise ValueError(f"expected {least} to 255 ascending values")


@dataclass(frozen=True)
class Curve(Encoder):
    """A line, ramps that rise from 0 to 1 between neighbouring knots, and flags for gaps and (in format 1) values.

    Every term is linear between knots, so a row is stored as a mix of two points. A flagged or missing value is a
    point of its own. Unless the line clips, a last stored column is how far a value lies beyond the knots. There each
    term follows its own straight trend, so the slope does not depend on how the line and the ramps shared it.
    """

    line: Line
    knots: Array
    flagged: Array
    has_missing: bool
    is_numeric, has_readable_weights = True, False

    def __post_init__(self) -> None:
        require_ascending(self.knots, 2)
        require_ascending(self.flagged, 0)

    @property
    def name(self) -> str:
        return self.line.name

    @property
    def n_ramps(self) -> int:
        return len(self.knots) - 1 if len(self.knots) > 2 else 0  # a single ramp would repeat the line

    @property
    def n_stored(self) -> int:
        return len(self.knots) + len(self.flagged) + self.has_missing + (not self.line.clip)

    @property
    def n_entries(self) -> int:
        return 2 + (not self.line.clip)

    def names(self) -> list[str]:
        show = self.line.source.show
        ramps = [f"{self.name} {show(low)}..{show(high)}" for low, high in pairwise(self.knots[: self.n_ramps + 1])]
        flags = [f"{self.name}={show(value)}" for value in self.flagged]
        return [self.name, *ramps, *flags, *[f"{self.name} missing"] * self.has_missing]

    def groups(self) -> list[tuple[str, int]]:
        return [("linear", 1), ("curve", self.n_ramps), ("linear", len(self.flagged) + self.has_missing)]

    def own_units(self) -> tuple[Array, Array]:
        shift, scale = super().own_units()
        shift[0], scale[0] = self.line.centre, self.line.scale
        scale[1 : 1 + self.n_ramps] = np.sign(self.line.scale)
        return shift, scale

    def relative_penalties(self) -> Array:
        """The more ramps there are, the less each needs to rise."""
        return np.r_[1.0, np.full(self.n_ramps, self.n_ramps), np.ones(len(self.flagged) + self.has_missing)]

    def constrained(self, columns: Container[str]) -> Array:
        return np.arange(self.n_terms) < (1 + self.n_ramps) * (self.name in columns)

    @cached_property
    def terms_at_points(self) -> Array:
        """A row for each stored column: the knots, the flagged values, a gap, and then the trend."""
        values = np.concatenate([self.knots, self.flagged, [self.line.fill] * self.has_missing])
        ramps = ((values[:, None] - self.knots[:-1]) / np.diff(self.knots)).clip(0, 1) * np.sign(self.line.scale)
        flags = np.eye(len(values))[:, len(self.knots) :]
        terms = np.column_stack([self.line.standardise(values), ramps[:, : self.n_ramps], flags])
        if self.line.clip:
            return terms
        at_knots = terms[: len(self.knots)]
        run = at_knots[:, 0] - at_knots[:, 0].mean()
        return np.vstack([terms, run @ at_knots / (run @ run)])

    def basis(self) -> Basis:
        stored, terms = self.terms_at_points.nonzero()
        return Basis(stored, terms, self.terms_at_points[stored, terms])

    def encode(self, rows: InputRows, notes: Notes) -> Entries:
        return self.entries(self.line.source.numbers(rows), notes)

    def effect(self, terms: Array) -> Effect:
        entries = self.entries(np.array(self.line.landmarks), Notes())
        return self.line.effect(terms)._replace(design=entries @ self.terms_at_points)

    def entries(self, numbers: Array, notes: Notes) -> Entries:
        values = self.line.usable(numbers, notes)
        inside = values if self.line.clip else values.clip(self.line.low, self.line.high)
        columns, shares = hats(self.knots, inside)
        if len(self.flagged) or self.has_missing:
            places = self._own_points(np.isnan(numbers), inside)
            own = np.flatnonzero(places >= 0)
            columns[0, own], shares[0, own], shares[1, own] = len(self.knots) + places[own], 1.0, 0.0
        if self.line.clip:
            return Entries(columns, shares)
        last = np.full(len(values), self.n_stored - 1, np.int32)
        beyond = (values - inside) / self.line.scale
        return Entries(np.vstack([columns, last]), np.vstack([shares, beyond]))

    def _own_points(self, missing: Array, values: Array) -> Array:
        """Each row's place among the points that follow the knots, or −1."""
        flags = find_values(self.flagged, values) if len(self.flagged) else -1
        return np.where(missing & self.has_missing, len(self.flagged), flags)

    def formulas(self) -> list[Formula]:
        """A flag stands in for the hats, so it takes away the values that they have at its point."""
        line = self.line
        flags = [*map(self._flag, spans_of(self.flagged)), *[Formula.of(Gap(line.source.number))] * self.has_missing]
        points = np.r_[self.flagged, [line.fill] * self.has_missing]
        at_points = hats(self.knots, points) @ np.eye(len(self.knots))
        whole = hats_of([line.ramp(start, end) for start, end in pairwise(self.knots)])
        rest = [hat - Formula.weighted(flags, own) for hat, own in zip(whole, at_points.T, strict=True)]
        return [*rest, *flags, *([] if line.clip else [line.excess()])]

    def _flag(self, spans: list[tuple[float, float]]) -> Formula:
        """Whether the number is in one of the spans, once it is filled and brought within the training range."""
        line, flag = self.line, Formula({})
        for low, high in spans:
            if low <= line.high and line.low <= high:
                ends = -math.inf if low <= line.low else low, math.inf if high >= line.high else high
                flag += Formula.of(Within(line.source.number, *ends))
            if low <= line.fill <= high and not self.has_missing:
                flag += Formula.of(Gap(line.source.number))
        return flag
