"""The shape of each column in training, kept so that later data can be checked for drift."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from oddsmith.data.cells.words import NULLS, LevelFinder, are_codes
from oddsmith.features.table.sources import Source, count_reached
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

_SAMPLE_ROWS = 10_000
_BINS = 10
MAX_LEVELS = 30
MIN_LEVEL_ROWS = 5
_MOST_RESPELT = 100
_ROUNDING = 1e-7  # of float32
_WATCHED_ROWS = 500  # of each batch
_NEARLY_ALL, _UNLIKELY = 0.9, 1e-3


@dataclass(frozen=True)
class Profile:
    """A histogram of a column, or of a measure of the rows. Its last bin holds what is missing, or of another level."""

    name: str  # of the column; empty for the predictions
    kind: str  # a column's own, where a text is measured by its length; or one of those in `drift/measures.py`
    edges: Array  # bin i holds values from edges[i - 1] up to, but not including, edges[i]
    levels: tuple[str, ...]
    counts: Array
    empty_share: float = math.nan  # the rest are unknown in format 1
    span: tuple[float, float] = (-math.inf, math.inf)  # of a number or a date
    variants: Array | None = None  # in each row, other counts that fresh rows may follow, such as the weighted ones
    effective_rows: float | None = None  # if weights make them fewer than those counted
    design_effect: float = 1.0  # the factor by which groups or copies of rows raise the variance of a share
    familiar: Array | None = None  # checksums of words or levels, if the measure is the percentage of other ones

    def __post_init__(self) -> None:
        n_bins = len(self.levels) + 1 if self.has_levels else self.edges.size + 2
        if self.edges.ndim != 1 or self.counts.shape != (n_bins,) or self.histograms.shape[1:] != (n_bins,):
            raise ValueError("a column's profile has the wrong number of bins")

    @property
    def has_levels(self) -> bool:
        return self.kind in ("category", "class")

    @property
    def is_of_predictions(self) -> bool:
        return self.kind in ("probability", "estimate", "class", "confidence")

    @property
    def histograms(self) -> Array:
        """The counts, then their variants."""
        return self.counts[None] if self.variants is None else np.vstack([self.counts, self.variants])

    def count(self, values: pl.Series | Array) -> Array:
        """The same histogram of other rows. Counts add up over batches."""
        return np.bincount(self.bins_of(values), minlength=len(self.counts))

    def bins_of(self, values: pl.Series | Array) -> Array:
        if isinstance(values, pl.Series):
            return self._places(values) if self.has_levels else self.bins_of(_numbers(values))
        if self.has_levels:  # a class is given by its position
            return values
        return np.where(np.isnan(values), len(self.edges) + 1, count_reached(self._marks, values))

    @property
    def are_past(self) -> Array:
        """Which edges are the very next float after a value, with which the bin before them therefore ends."""
        before = np.nextafter(self.edges, -np.inf)
        return (before == np.append(np.nan, self.edges[:-1])) | (before == self.span[1])

    @cached_property
    def _marks(self) -> Array:
        """The edges, moved by float32's rounding, so that a common 0.7 is in the same bin in either precision."""
        slack = np.where(self.edges % 1 > 0, _ROUNDING * np.abs(self.edges), 0.0) * (self.kind == "number")
        gaps = np.diff(self.edges[~(are_past := self.are_past)])
        return self.edges + np.where(are_past, 1, -1) * np.minimum(slack, _ROUNDING**0.5 * gaps.min(initial=np.inf))

    def _places(self, cells: pl.Series) -> Array:
        others = len(self.levels)
        known = cells.cast(pl.Enum(self.levels), strict=False).to_physical().cast(pl.Int32)
        places = known.fill_null(others).to_numpy(writable=True)
        if known.has_nulls() and not np.bincount(places, minlength=others)[:others].all():
            # A level may have come in another spelling, such as 1 for true.
            finder, strays = (
                LevelFinder(self.levels, any_case=not are_codes(self.levels)),
                cells.filter(known.is_null()),
            )
            common = strays.alias("level").value_counts().sort("count", "level").tail(_MOST_RESPELT)["level"]
            if found := {level: place for level in common if (place := finder.place(level)) >= 0}:
                places[places == others] = strays.replace_strict(found, default=others).to_numpy()
        return places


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
                values, slack = column.to_numpy(), _ROUNDING * max(abs(low), abs(high))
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
        listed = {level: count for level, count in ranked[:MAX_LEVELS] if count >= MIN_LEVEL_ROWS}
        counts = np.array([*listed.values(), len(column) - sum(listed.values())])
        return Profile(column.name, kind, np.empty(0), tuple(listed), counts)
    values = np.sort(_numbers(column))  # gaps come last
    n_present = values.searchsorted(np.nan)
    edges = sorted(set(values[n_present * np.arange(1, _BINS) // _BINS].tolist())) if n_present else []
    if len(edges) == 1:  # nine rows in ten share one value, so tell that value from all those above it
        edges.append(math.nextafter(edges[0], math.inf))
    blank = Profile(column.name, kind, np.array(edges), (), np.zeros(len(edges) + 2))
    return replace(blank, counts=blank.count(values))


def _numbers(column: pl.Series) -> Array:
    return (column.str.len_bytes().cast(pl.Float64) if column.dtype == pl.String else column).to_numpy()
