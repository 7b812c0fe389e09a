"""All that the encoders learn from: each column's distinct values and their total row weights."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.data.cells.words import are_codes, level_key
from oddsmith.features.encoder import InputRows
from oddsmith.features.table.far_values import find_far_values
from oddsmith.features.table.sources import CALENDAR, Source
from oddsmith.support.types import Array

_MOST_FAR_VALUES = 32


@dataclass(frozen=True)
class NumberSummary:
    source: Source
    values: Array  # distinct, ascending and never empty
    counts: Array
    missing: float  # the weight of the rows without a value

    @classmethod
    def of(cls, source: Source, rows: InputRows, weights: Array) -> "NumberSummary":
        return cls.of_numbers(source, source.numbers(rows), weights)

    @classmethod
    def of_numbers(cls, source: Source, numbers: Array, weights: Array) -> "NumberSummary":
        if weights.min() == weights.max():  # a plain sort is several times quicker than one that tracks rows
            numbers = np.sort(numbers)
        else:
            order = numbers.argsort()
            numbers, weights = numbers[order], weights[order]
        n_known = numbers.searchsorted(np.nan)
        missing = float(weights[n_known:].sum())
        if not n_known:
            return cls(source, np.zeros(1), np.ones(1), missing)
        firsts = np.concatenate([[True], numbers[1:n_known] != numbers[: n_known - 1]]).nonzero()[0]
        return cls(source, numbers[firsts] + 0.0, np.add.reduceat(weights[:n_known], firsts), missing)  # −0 becomes 0

    @property
    def span(self) -> tuple[float, float]:
        return float(self.values[0]), float(self.values[-1])

    @cached_property
    def is_constant(self) -> bool:
        """Whether the values differ by no more than the rounding of float64 or, where they are few, of float32."""
        low, high = self.span
        of_float32 = len(self.values) <= 3 and bool((self.values % 1).all())
        return high - low <= (2e-7 if of_float32 else 4e-15) * max(-low, high)

    @cached_property
    def far(self) -> Array:
        """Whether each value lies far from all the others."""
        return find_far_values(self.values, self.counts, is_date=self.source.aspect == "day")

    def without_far_values(self) -> "NumberSummary":
        """The summary of a source that reads them as missing."""
        if not (far := self.far).any():
            return self
        commonest = self.values[far][np.argsort(-self.counts[far], kind="stable")[:_MOST_FAR_VALUES]]  # others clip
        source = replace(self.source, far_values=tuple(np.sort(commonest).tolist()))
        return NumberSummary(source, self.values[~far], self.counts[~far], self.missing + float(self.counts[far].sum()))

    def quantile(self, share: float) -> float:
        running = self._running_counts
        lower, upper = (self.values[running.searchsorted(running[-1] * share, side)] for side in ("left", "right"))
        return float(lower / 2 + upper / 2)

    @cached_property
    def _running_counts(self) -> Array:
        return self.counts.cumsum()

    @cached_property
    def median(self) -> float:
        return self.quantile(0.5)

    @property
    def mean(self) -> float:
        low, high = self.span
        return min(max(float((self.values * (self.counts / self.counts.sum())).sum()), low), high)

    def spread(self, centre: float) -> float:
        """The root mean square distance from `centre`, or 1 if there is none."""
        if (farthest := max(abs(end - centre) for end in self.span)) == 0:
            return 1.0
        squares = np.square((self.values - centre) / farthest)
        return farthest * math.sqrt((squares * self.counts).sum() / self.counts.sum())

    def knots(self, intervals: int) -> Array:
        """Values, from the least to the greatest, that cut the rows into this many similar shares.

        No value counts for more than one share, or a column that is mostly zeros would get no knots elsewhere.
        """
        if len(self.values) <= intervals + 1:
            return self.values
        heaviest = np.sort(self.counts)[: -intervals - 1 : -1]
        shares = (self.counts.sum() - heaviest.cumsum() + heaviest) / np.arange(intervals, 0, -1)
        running = np.minimum(self.counts, shares.min()).cumsum()
        places = running.searchsorted(running[-1] * (np.arange(intervals) / intervals - 1e-9))  # ties must not round
        return self.values[sorted({*places.tolist(), len(running) - 1})]

    def landmarks(self, knots: Array, flagged: Array) -> dict[float, float]:
        """The knots and flagged values, ascending, and NaN for any gaps; each with the count of rows at or near it."""
        others, exact = self.counts.copy(), self.values.searchsorted(flagged)
        others[exact] = 0.0
        edges = self.values.searchsorted(knots[:-1] / 2 + knots[1:] / 2, "right")
        near = np.add.reduceat(others, np.minimum([0, *edges], len(others) - 1))
        counts = dict(zip(knots.tolist(), near.tolist(), strict=True))
        for value, count in zip(flagged.tolist(), self.counts[exact].tolist(), strict=True):
            counts[value] = counts.get(value, 0.0) + count
        return dict(sorted(counts.items())) | ({math.nan: self.missing} if self.missing else {})


@dataclass(frozen=True)
class LevelSummary:
    source: Source
    levels: pl.Series  # distinct, in sort order, with the missing level last
    counts: Array

    @classmethod
    def of(cls, source: Source, rows: InputRows, weights: Array) -> "LevelSummary":
        levels = source.levels(rows).cast(pl.String)
        distinct = levels.unique()
        places = levels.cast(pl.Enum(distinct)).to_physical().to_numpy()
        return cls.of_totals(source, pl.DataFrame({"level": distinct, "count": np.bincount(places, weights)}))

    @classmethod
    def of_totals(cls, source: Source, totals: pl.DataFrame) -> "LevelSummary":
        """From each distinct `level` and its `count`."""
        level, totals = pl.col("level"), _with_one_spelling(totals.cast({"level": pl.String}))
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
