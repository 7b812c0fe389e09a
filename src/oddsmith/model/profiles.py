"""The shape of each column in training, kept so that later data can be checked for drift."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmith.support.types import Array

_SAMPLE_ROWS = 10_000
_BINS = 10
_MAX_LEVELS = 30
_MIN_LEVEL_ROWS = 5


@dataclass(frozen=True)
class Profile:
    """A histogram of values, levels or lengths of text. Its last bin holds what is missing, or of another level."""

    name: str
    kind: str
    edges: Array  # bin i holds values from edges[i - 1] up to, but not including, edges[i]
    levels: tuple[str, ...]
    counts: Array

    def __post_init__(self) -> None:
        n_bins = len(self.levels) + 1 if self.kind == "category" else self.edges.size + 2
        if self.edges.ndim != 1 or self.counts.shape != (n_bins,):
            raise ValueError("a column's profile has the wrong number of bins")

    def count(self, column: pl.Series) -> Array:
        """The same histogram of other rows. Counts add up over batches."""
        if self.kind != "category":
            return _histogram(_sorted_values(column), self.edges)
        found = dict(column.alias("level").value_counts().iter_rows())
        listed = [found.get(level, 0) for level in self.levels]
        return np.array([*listed, len(column) - sum(listed)])

    def drift(self, counts: Array) -> float:
        """The population stability index of `counts`, less what chance alone would give. Over 0.2 is a real shift."""
        before, after = ((part + 0.5) / (part + 0.5).sum() for part in (self.counts, counts))
        by_chance = (len(counts) - 1) * (1 / self.counts.sum() + 1 / counts.sum())
        return max(float((after - before) @ np.log(after / before) - by_chance), 0.0)


def profile_columns(frame: pl.DataFrame, kinds: Mapping[str, str]) -> tuple[Profile, ...]:
    return tuple(_profile(column, kinds[column.name]) for column in frame[sampled_rows(frame.height)])


def sampled_rows(n_rows: int) -> Array:
    """The positions of the training rows that are profiled, ascending."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, _SAMPLE_ROWS), replace=False))


def _profile(column: pl.Series, kind: str) -> Profile:
    if kind == "category":
        ranked = sorted(column.alias("level").value_counts().iter_rows(), key=lambda pair: (-pair[1], pair[0]))
        listed = {level: count for level, count in ranked[:_MAX_LEVELS] if count >= _MIN_LEVEL_ROWS}
        counts = np.array([*listed.values(), len(column) - sum(listed.values())])
        return Profile(column.name, kind, np.empty(0), tuple(listed), counts)
    values = _sorted_values(column)
    n_present = values.searchsorted(np.nan)
    edges = sorted(set(values[n_present * np.arange(1, _BINS) // _BINS].tolist())) if n_present else []
    if len(edges) == 1:  # nine rows in ten share one value, so tell that value from all those above it
        edges.append(math.nextafter(edges[0], math.inf))
    return Profile(column.name, kind, np.array(edges), (), _histogram(values, edges))


def _sorted_values(column: pl.Series) -> Array:
    """Gaps come last."""
    return np.sort((column.str.len_bytes().cast(pl.Float64) if column.dtype == pl.String else column).to_numpy())


def _histogram(ascending: Array, edges: Array | list[float]) -> Array:
    ends = np.array([0, *ascending.searchsorted([*edges, np.nan]).tolist(), len(ascending)])
    return ends[1:] - ends[:-1]
