"""All that the encoders learn from: each column's distinct values and their total row weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.core.types import Array
from oddsmith.data.words import are_codes, level_key
from oddsmith.features.encoder import Rows
from oddsmith.features.table.sources import CALENDAR, Source


@dataclass(frozen=True)
class NumberSummary:
    source: Source
    values: Array  # distinct, ascending and never empty
    counts: Array
    missing: float  # the weight of the rows without a value

    @classmethod
    def of(cls, source: Source, rows: Rows, weights: Array) -> "NumberSummary":
        numbers = source.numbers(rows)
        if not (counted := weights > 0).all():
            numbers, weights = numbers[counted], weights[counted]
        if weights.min() == weights.max():  # a plain sort is several times quicker than one that tracks rows
            values, repeats = np.unique(numbers, return_counts=True)
            counts = repeats * weights[0]
        else:
            values, places = np.unique(numbers, return_inverse=True)
            counts = np.bincount(places, weights)
        known = ~np.isnan(values)
        if not known.any():
            return cls(source, np.zeros(1), np.ones(1), float(counts.sum()))
        return cls(source, values[known] + 0.0, counts[known], float(counts[~known].sum()))  # −0 becomes 0

    @property
    def span(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    @cached_property
    def median(self) -> float:
        running = np.cumsum(self.counts)
        lower, upper = (self.values[np.searchsorted(running, running[-1] / 2, side)] for side in ("left", "right"))
        return float(lower / 2 + upper / 2)

    @cached_property
    def mean(self) -> float:
        return float(np.clip(np.sum(self.values * (self.counts / self.counts.sum())), *self.span))

    def spread(self, centre: float) -> float:
        """The root mean square distance from `centre`, or 1 if there is none."""
        distances = self.values - centre
        if (farthest := np.abs(distances).max()) == 0:
            return 1.0
        return float(farthest * np.sqrt(np.average((distances / farthest) ** 2, weights=self.counts)))

    def knots(self, intervals: int) -> Array:
        """Values, from the least to the greatest, that cut the rows into this many similar shares.

        No value counts for more than one share, or a column that is mostly zeros would get no knots elsewhere.
        """
        if len(self.values) <= intervals + 1:
            return self.values
        heaviest = np.sort(np.partition(self.counts, -intervals)[-intervals:])[::-1]
        shares = (self.counts.sum() - np.cumsum(heaviest) + heaviest) / np.arange(intervals, 0, -1)
        running = np.cumsum(np.minimum(self.counts, shares.min()))
        cuts = running[-1] * (np.arange(1, intervals) / intervals - 1e-9)  # a tie must not hang on rounding
        return np.unique(self.values[np.r_[0, np.searchsorted(running, cuts), -1]])

    def landmarks(self, knots: Array, flagged: Array) -> tuple[Array, Array]:
        """The knots and flagged values, ascending, and NaN for any gaps; and the count of rows at or near each."""
        points, counts = np.union1d(knots, flagged), self.counts.copy()
        exact, at_points = np.searchsorted(self.values, flagged), np.zeros(len(points))
        at_points[np.searchsorted(points, flagged)] = counts[exact]
        counts[exact] = 0.0
        edges = np.searchsorted(self.values, knots[:-1] / 2 + knots[1:] / 2, "right")
        at_points[np.searchsorted(points, knots)] += np.add.reduceat(counts, np.r_[0, edges.clip(max=len(counts) - 1)])
        return (np.r_[points, np.nan], np.r_[at_points, self.missing]) if self.missing else (points, at_points)

    def commonest(self, limit: int, least_count: float) -> Array:
        """Up to `limit` values with the most rows, ascending."""
        common = np.flatnonzero(self.counts >= least_count)
        return self.values[np.sort(common[np.argsort(-self.counts[common], kind="stable")[:limit]])]


@dataclass(frozen=True)
class LevelSummary:
    source: Source
    levels: pl.Series  # distinct, in sort order, with the missing level last
    counts: Array

    @classmethod
    def of(cls, source: Source, rows: Rows, weights: Array) -> "LevelSummary":
        table = pl.DataFrame({"level": source.levels(rows), "count": weights})
        return cls.of_totals(source, table.group_by("level").sum().filter(pl.col("count") > 0))

    @classmethod
    def of_totals(cls, source: Source, totals: pl.DataFrame) -> "LevelSummary":
        """From each distinct `level` and its `count`."""
        level, totals = pl.col("level"), _with_one_spelling(totals)
        if source.aspect:
            rank = level.cast(pl.Enum(CALENDAR[source.aspect]), strict=False)
        else:
            number = level.cast(pl.Float64, strict=False)
            rank = pl.when((number.is_not_null() | (level == "")).all()).then(number)
        ordered = totals.sort(level == "", rank, level)
        return cls(source, ordered["level"], ordered["count"].to_numpy())


def _with_one_spelling(totals: pl.DataFrame) -> pl.DataFrame:
    """Levels that differ only in letter case become their commonest spelling."""
    if totals["level"].str.to_lowercase().n_unique() == totals.height or are_codes(totals["level"]):
        return totals
    totals = totals.sort(-pl.col("count"), "level")
    keys = pl.Series("key", map(level_key, totals["level"]))
    return totals.group_by(keys).agg(pl.col("level").first(), pl.col("count").sum()).drop("key")
