"""The shape of each column in training, kept so that later data can be checked for drift."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from oddsmith.data.cells.words import NULLS, LevelFinder, are_codes, level_key
from oddsmith.features.table.sources import Source, count_reached
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

_SAMPLE_ROWS = 10_000
_DECILES = np.arange(1, 10)
_UNBOUNDED = -math.inf, math.inf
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
    empty_share: float = math.nan  # files of format 1 lack this field and those after it
    span: tuple[float, float] = _UNBOUNDED  # of a number or a date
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
        reached = count_reached(_marks(self.edges, self.are_past, self.kind), values)
        return np.where(np.isnan(values), len(self.edges) + 1, reached)

    @property
    def are_past(self) -> Array:
        """Which edges are the very next float after a value, with which the bin before them therefore ends."""
        return _are_past(self.edges, self.span[1])

    def _places(self, cells: pl.Series) -> Array:
        others = len(self.levels)
        known = cells.cast(pl.Enum(self.levels), strict=False).to_physical().cast(pl.Int32)
        places = known.fill_null(others).to_numpy(writable=True)
        if known.has_nulls():
            # A level may have come in another spelling, such as 1 for true.
            finder = LevelFinder(self.levels, any_case=not are_codes(self.levels))
            strays = cells.filter(known.is_null())
            ranked = strays.alias("level").value_counts().sort("count", "level")["level"]
            recased = ranked.filter(ranked.str.to_lowercase().is_in([level.lower() for level in self.levels]))
            tried = (*recased, *ranked.tail(_MOST_RESPELT))
            if found := {level: place for level in tried if (place := finder.place(level)) >= 0}:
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
        """A note for each such column."""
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
    """The histograms are of a sample. The shares of empty cells and the spans are of all the rows."""
    sample = frame if frame.height <= _SAMPLE_ROWS else frame[sampled_rows(frame.height)]
    blanks = frame.select(pl.col(pl.String).is_in(list(NULLS)).mean()).to_dict(as_series=False)
    profiles = []
    for whole, column in zip(frame, sample, strict=True):
        name, kind = whole.name, kinds[whole.name]
        limits = (blanks[name][0], _UNBOUNDED) if name in blanks else _limits(whole.to_numpy())
        histogram = _level_histogram(column) if kind == "category" else _number_histogram(_numbers(column), kind)
        profiles.append(Profile(name, kind, *histogram, *limits))
    return tuple(profiles)


def sampled_rows(n_rows: int, count: int = _SAMPLE_ROWS) -> Array:
    """Some rows' positions, ascending. By default, those of the training rows that are profiled."""
    if n_rows <= count:
        return np.arange(n_rows)
    return np.sort(np.random.default_rng(0).choice(n_rows, count, replace=False))


def _limits(values: Array) -> tuple[float, tuple[float, float]]:
    """The share of gaps, and the span of the rest."""
    empty_share = np.count_nonzero(np.isnan(values)) / len(values)
    span = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    return empty_share, span if empty_share < 1 else _UNBOUNDED


def _level_histogram(column: pl.Series) -> tuple[Array, tuple[str, ...], Array]:
    """A level counts under its commonest spelling, in whatever letter case the model takes for the same."""
    counts = Counter(column.to_list())
    if len(set(map(str.lower, counts))) < len(counts) and not are_codes(list(counts)):
        commonest: dict[str, str] = {}
        for level, _ in counts.most_common():
            if (usual := commonest.setdefault(level_key(level), level)) != level:
                counts[usual] += counts.pop(level)
    ranked = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
    listed = {level: count for level, count in ranked[:MAX_LEVELS] if count >= MIN_LEVEL_ROWS}
    return np.empty(0), tuple(listed), np.array([*listed.values(), len(column) - sum(listed.values())])


def _number_histogram(values: Array, kind: str) -> tuple[Array, tuple[str, ...], Array]:
    ordered = np.sort(values)  # gaps come last
    present = ordered[: ordered.searchsorted(np.nan)]
    deciles = sorted(set(present[len(present) * _DECILES // 10].tolist())) if len(present) else []
    if len(deciles) == 1:  # nine rows in ten share one value, so tell that value from all those above it
        deciles.append(math.nextafter(deciles[0], math.inf))
    edges = np.array(deciles)
    starts = present.searchsorted(_marks(edges, _are_past(edges, math.inf), kind)).tolist()
    return edges, (), np.diff([0, *starts, len(present), len(values)])


def _are_past(edges: Array, highest: float) -> Array:
    before = np.nextafter(edges, -np.inf)
    are_past = before == highest
    are_past[1:] |= before[1:] == edges[:-1]
    return are_past


def _marks(edges: Array, are_past: Array, kind: str) -> Array:
    """The edges, moved by float32's rounding, so that a common 0.7 is in the same bin in either precision."""
    if kind != "number" or not (are_fractions := edges % 1 > 0).any():
        return edges
    slack = np.minimum(_ROUNDING * np.abs(edges), _ROUNDING**0.5 * np.diff(edges[~are_past]).min(initial=np.inf))
    return edges + np.where(are_past, slack, -slack) * are_fractions


def _count_empty(column: pl.Series) -> int:
    if column.dtype == pl.String:
        return sum(cell in NULLS for cell in column.to_list())
    return int(np.count_nonzero(np.isnan(column.to_numpy())))


def _numbers(column: pl.Series) -> Array:
    return (column.str.len_bytes().cast(pl.Float64) if column.dtype == pl.String else column).to_numpy()
