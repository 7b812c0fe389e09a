"""What is counted exactly, over all rows: classes, levels, each number's moments and each row's repeats."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.matrix.vectors import read_only
from oddsmith.core.shards import add_up
from oddsmith.data.repeats import hash_rows
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.table import Table
from oddsmith.features.table.choosing import sources_of
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.model.outcomes import group_keys
from oddsmith.model.predictors.predictor import inputs_of, labels_of
from oddsmith.native.jit import kernel
from oddsmith.support.store import Saved, Store
from oddsmith.support.threads import pipelined
from oddsmith.support.types import Array
from oddsmith.training.out_of_core.spill import Spill
from oddsmith.training.out_of_core.tally import Tally

CLASS_BITS = 14


@dataclass(frozen=True)
class RunningMoments:
    """Of the values that are present, by weight. Those of two batches add up."""

    weight: float = 0.0
    mean: float = 0.0
    squares: float = 0.0  # of the distances from the mean
    low: float = math.inf
    high: float = -math.inf
    missing: float = 0.0

    def __add__(self, other: "RunningMoments") -> "RunningMoments":
        weight, apart = self.weight + other.weight, other.mean - self.mean
        shift = apart * other.weight / weight if weight else 0.0
        squares = self.squares + other.squares + self.weight * shift * apart
        span = min(self.low, other.low), max(self.high, other.high)
        return RunningMoments(weight, self.mean + shift, squares, *span, self.missing + other.missing)


def moments_of(values: Array, weights: Array) -> RunningMoments:
    values, weights = (read_only(np.ascontiguousarray(array, np.float64)) for array in (values, weights))
    low, high = (float(extreme.reduce(values, initial=np.nan)) for extreme in (np.fmin, np.fmax))
    weight, missing, rough, _ = _sums_about(0.0, values, weights)
    if not weight:
        return RunningMoments(missing=missing)
    origin = min(max(rough / weight, low), high)  # so that a large offset costs no digits
    _, _, total, squares = _sums_about(origin, values, weights)
    return RunningMoments(weight, origin + total / weight, max(squares - total * total / weight, 0), low, high, missing)


@kernel(reorder=True)
def _sums_about(origin: float, values: Array, weights: Array) -> tuple[float, float, float, float]:
    """The weight of the values and of the gaps, and the weighted sums of the deviations and of their squares."""
    weight = missing = total = squares = 0.0
    for row in range(len(values)):
        is_gap = np.isnan(values[row])
        deviation = 0.0 if is_gap else values[row] - origin
        weight += 0.0 if is_gap else weights[row]
        missing += weights[row] if is_gap else 0.0
        total += weights[row] * deviation
        squares += weights[row] * deviation * deviation
    return weight, missing, total, squares


@dataclass(frozen=True)
class WholeSummary(NumberSummary):
    """A column's exact range, mean, spread and gaps. Its quantiles are those of a sample."""

    moments: RunningMoments

    @staticmethod
    def of_sample(sample: NumberSummary, moments: RunningMoments, unit: float) -> NumberSummary:
        """`unit` is the row weight that counts as one row."""
        if not moments.weight:
            return sample
        inside = (moments.low <= sample.values) & (sample.values <= moments.high)
        values = np.union1d(sample.values[inside], [moments.low + 0.0, moments.high + 0.0])
        inflation, counts = moments.weight / unit / sample.counts.sum(), np.ones(len(values))
        counts[np.searchsorted(values, sample.values[inside])] = inflation * sample.counts[inside]
        return WholeSummary(sample.source, values, counts, moments.missing / unit, moments)

    @cached_property
    def mean(self) -> float:
        return float(np.clip(self.moments.mean, *self.span))

    def spread(self, centre: float) -> float:
        exact = math.hypot(math.sqrt(self.moments.squares / self.moments.weight), self.mean - centre)
        return exact if 0 < exact < math.inf and len(self.values) > 1 else super().spread(centre)


class Totals(NamedTuple):
    """Sums over rows."""

    class_rows: Array  # a regression has one class
    class_weights: Array
    label: RunningMoments
    numbers: Array  # of `RunningMoments`, one for each number column
    digest: int  # the same for the same rows, in any order
    n_heavy: int  # rows whose weight stands for several


class Keys(NamedTuple):
    """Of a batch's labelled rows."""

    hashes: Array  # ascending, each with its row's class in the lowest bits
    places: Array


class Census:
    """Every cell is checked here, so a bad row is reported before any training."""

    def __init__(self, spill: Spill, schema: Schema, seed: int) -> None:
        self.spill, self.schema, self._seed, self._store = spill, schema, seed, Store()
        self._numbers, categories = split_sources(schema)
        self.levels = {source: Tally(spill.budget.batch / len(categories)) for source in categories}
        self.keys: list[Saved[Keys]] = []
        self.totals: list[Totals] = []  # one, unless there are no batches
        for totals, keys, counted in pipelined(self._count, range(len(spill)), spill.budget.batches_at_once):
            self.totals = [Totals(*add_up([*self.totals, totals]))]
            self.keys.append(keys)
            for tally, levels in zip(self.levels.values(), counted, strict=True):
                tally.add(*levels)

    def _count(self, position: int) -> tuple[Totals, Saved[Keys], list[tuple[pl.Series, Array]]]:
        table = self.spill.table(self.schema, position)
        rows = self.schema.apply(table, labelled=True)
        (targets, weights), n_classes = labels_of(rows), len(self.schema.label.classes)
        classes = targets.astype(np.intp) if n_classes else np.zeros(rows.n_rows, np.intp)
        hashes = self._hash(table, rows) >> np.uint64(CLASS_BITS) << np.uint64(CLASS_BITS) | classes.astype(np.uint64)
        totals = Totals(
            np.bincount(classes, minlength=n_classes or 1),
            np.bincount(classes, weights, n_classes or 1).astype(float),  # of no rows, it would be of integers
            moments_of(targets, weights),
            np.array([moments_of(source.numbers(rows.frame), weights) for source in self._numbers], object),
            int((hashes >> np.uint64(40)).sum()),
            int(np.count_nonzero(weights >= 2)),
        )
        order = np.argsort(hashes)
        keys = self._store.save(Keys(hashes[order], rows.source_rows[order].astype(np.uint32)))
        return totals, keys, [_count_levels(source, table, rows, weights) for source in self.levels]

    def _hash(self, table: Table, rows: TypedRows) -> Array:
        if not rows.n_rows:
            return np.empty(0, np.uint64)
        contents = [hash_rows(inputs_of(rows)), *labels_of(rows)]
        if (groups := group_keys(self.schema, table, rows)) is not None:
            contents.append(groups)
        return pl.DataFrame(contents, orient="col").hash_rows(self._seed).to_numpy()


def _count_levels(source: Source, table: Table, rows: TypedRows, weights: Array) -> tuple[pl.Series, Array]:
    """Rows that share a cell share a level, so it is the cells' codes that are counted."""
    codes = table.distinct(table.columns[source.column]).places().take(rows.source_rows).astype(np.intp)
    counts = np.bincount(codes, weights)
    examples, present = np.empty(len(counts), np.uint32), np.flatnonzero(counts)
    examples[codes] = np.arange(rows.n_rows, dtype=np.uint32)
    return source.levels(rows.frame).gather(examples[present]), counts[present]


def split_sources(schema: Schema) -> tuple[list[Source], list[Source]]:
    """Those of numbers, and those of levels."""
    wanted = sources_of({column.name: column.kind for column in schema.columns})
    numbers = [source for kind, source in wanted if kind is NumberSummary]
    return numbers, [source for kind, source in wanted if kind is not NumberSummary]
