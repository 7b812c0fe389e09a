"""The shape of each column in training, kept so that later data can be checked for drift."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from oddsmith.data.cells.words import NULLS, LevelFinder, are_codes
from oddsmith.features.table.sources import Source
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

_SAMPLE_ROWS = 10_000
_BINS = 10
_MAX_LEVELS = 30
_MIN_LEVEL_ROWS = 5
_WATCHED_ROWS = 500  # of each batch
_NEARLY_ALL, _UNLIKELY = 0.9, 1e-3


@dataclass(frozen=True)
class Profile:
    """A histogram of values, levels or lengths of text. Its last bin holds what is missing, or of another level."""

    name: str
    kind: str
    edges: Array  # bin i holds values from edges[i - 1] up to, but not including, edges[i]
    levels: tuple[str, ...]
    counts: Array
    empty_share: float = math.nan  # these two are unknown in format 1
    span: tuple[float, float] = (-math.inf, math.inf)  # of a number or a date

    def __post_init__(self) -> None:
        n_bins = len(self.levels) + 1 if self.kind == "category" else self.edges.size + 2
        if self.edges.ndim != 1 or self.counts.shape != (n_bins,):
            raise ValueError("a column's profile has the wrong number of bins")

    def count(self, column: pl.Series) -> Array:
        """The same histogram of other rows. Counts add up over batches."""
        if self.kind != "category":
            return _histogram(_sorted_values(column), self.edges)
        found = dict(column.alias("level").value_counts().iter_rows())
        counts = np.array([*(found.pop(level, 0) for level in self.levels), 0])
        if not counts[:-1].all():  # a level may have come in another spelling, such as 1 for true
            finder = LevelFinder(self.levels, any_case=not are_codes(self.levels))
            np.add.at(counts, np.fromiter(map(finder.place, found), int), np.fromiter(found.values(), int))
        counts[-1] = len(column) - counts[:-1].sum()
        return counts

    def drift(self, counts: Array) -> float:
        """The population stability index of `counts`, less what chance alone would give. Over 0.2 is a real shift."""
        before, after = ((part + 0.5) / (part + 0.5).sum() for part in (self.counts, counts))
        by_chance = (len(counts) - 1) * (1 / self.counts.sum() + 1 / counts.sum())
        return max(float((after - before) @ np.log(after / before) - by_chance), 0.0)


class ColumnWatch:
    """Looks at a sample of each batch for columns that have gone empty, or that lie mostly outside their range."""

    def __init__(self, profiles: tuple[Profile, ...]) -> None:
        self._profiles, self._n_rows = profiles, 0
        self._empty, self._outside = [0] * len(profiles), [0] * len(profiles)

    def add(self, frame: pl.DataFrame) -> None:
        sample = frame if frame.height <= _WATCHED_ROWS else frame[sampled_rows(frame.height, _WATCHED_ROWS)]
        self._n_rows += sample.height
        for at, profile in enumerate(self._profiles):
            column, (low, high) = sample.get_column(profile.name), profile.span
            self._empty[at] += _count_empty(column)
            if high < math.inf and column.dtype != pl.String:
                values, slack = column.to_numpy(), 1e-7 * max(abs(low), abs(high))  # float32 rounds an end outwards
                self._outside[at] += int(np.sum((values < low - slack) | (values > high + slack)))

    def alarms(self) -> Iterator[str]:
        """Remarks for `Notes`."""
        for profile, empty, outside in zip(self._profiles, self._empty, self._outside, strict=True):
            name, usual = quoted(profile.name), profile.empty_share
            if empty >= _NEARLY_ALL * self._n_rows and usual < 0.5 and usual**empty < _UNLIKELY:
                rows = "every row" if empty == self._n_rows else "nearly every row"
                before = f"{usual:.1%} of the training rows" if usual else "no training row"
                yield f"Column {name} is empty in {rows}, and was in {before}, so the predictions may be far off"
            elif 2 * outside > self._n_rows - empty:
                low, high = map(Source("", "day" if profile.kind == "date" else "").show, profile.span)
                yield f"Column {name} lies mostly outside its training range, {low} to {high}, where the model guesses"


def profile_columns(frame: pl.DataFrame, kinds: Mapping[str, str]) -> tuple[Profile, ...]:
    sample = frame[sampled_rows(frame.height)]
    return tuple(_with_limits(_profile(sample[whole.name], kinds[whole.name]), whole) for whole in frame)


def _with_limits(profile: Profile, column: pl.Series) -> Profile:
    profile = replace(profile, empty_share=_count_empty(column) / len(column))
    if column.dtype == pl.String or profile.empty_share == 1:
        return profile
    values = column.to_numpy()
    return replace(profile, span=(float(np.fmin.reduce(values)), float(np.fmax.reduce(values))))


def _count_empty(column: pl.Series) -> int:
    if column.dtype != pl.String:
        return int(np.count_nonzero(np.isnan(column.to_numpy())))
    if len(column) <= _WATCHED_ROWS:
        return sum(cell in NULLS for cell in column.to_list())
    return int(column.is_in(list(NULLS)).sum())


def sampled_rows(n_rows: int, count: int = _SAMPLE_ROWS) -> Array:
    """Some rows' positions, ascending. By default, those of the training rows that are profiled."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, count), replace=False))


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
