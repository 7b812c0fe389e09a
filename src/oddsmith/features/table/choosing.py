"""Choose a table's encoders from its columns' summaries. No label is seen."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from oddsmith.features.encoder import Encoder, InputRows, as_repeats
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import LevelSummary, NumberSummary
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

MAX_RAMPS, MIN_RAMPS, ROWS_FOR_WEIGHT = 16, 4, 3  # a ramp has a weight for each output
MAX_CURVES = 100  # with more number columns than this, each gets a line alone
REACH, REACH_IN_TIME = 0.5, 2.0  # how far a regression's trend goes on, as a share of the range of most rows
TAIL = 0.025  # the share of the rows at each end that the range of most rows leaves out
HEAVY = 1.5  # how many times the tails must multiply a column's spread to be heavy
ROWS_FOR_THREADS = 10_000

ColumnSummary = NumberSummary | LevelSummary


@dataclass(frozen=True)
class Style:
    curves: bool = True  # ramps at quantiles, beside each number's line
    robust: bool = True  # far values are read as missing, and inputs are held near the training range
    compress: bool = False  # heavy-tailed numbers are put on a logarithmic scale
    baseline: bool = False  # a category's first level has no term, as an unpenalised fit needs
    intercept: bool = True  # without one, numbers are not centred and the first category keeps every level
    extend: bool = False  # lines go on some way beyond the training range, as a regression needs
    time: str | None = None  # a number column that, like a date, may be extended further
    n_outputs: int = 1
    directions: Mapping[str, int] = field(default_factory=dict)  # 1 for an increasing column, −1 for a decreasing one


def summarise(rows: InputRows, kinds: Mapping[str, str], weights: Array) -> list[ColumnSummary]:
    """A summary of each number and category, and of each aspect of a date."""
    if not weights.all():
        rows, weights = rows.filter(weights > 0), weights[weights > 0]
    repeats = as_repeats(weights)
    each = parallel_map if len(weights) >= ROWS_FOR_THREADS else map
    return list(each(lambda job: job[0].of(job[1], rows, repeats), sources_of(kinds)))


def sources_of(kinds: Mapping[str, str]) -> list[tuple[type[ColumnSummary], Source]]:
    wanted: list[tuple[type[ColumnSummary], Source]] = []
    for column, kind in kinds.items():
        if kind == "number":
            wanted.append((NumberSummary, Source(column)))
        elif kind == "category":
            wanted.append((LevelSummary, Source(column)))
        elif kind == "date":
            wanted.append((NumberSummary, Source(column, "day")))
            wanted += [(LevelSummary, Source(column, aspect)) for aspect in ("month", "weekday", "hour")]
    return wanted


def is_wide(summaries: Sequence[ColumnSummary]) -> bool:
    """Whether the number columns are too many for curves."""
    return sum(isinstance(summary, NumberSummary) for summary in summaries) > MAX_CURVES


def usable(summaries: Sequence[ColumnSummary], style: Style) -> list[ColumnSummary]:
    """The summaries of the sources that get terms, less any far values."""
    return [
        _near(summary, style) if isinstance(summary, NumberSummary) else summary
        for summary in summaries
        if isinstance(summary, NumberSummary) or _is_used(summary, style)
    ]


def _near(summary: NumberSummary, style: Style) -> NumberSummary:
    """A monotone column clips its far values, since reading them as missing would break the order."""
    near = summary.without_far_values() if style.robust else summary
    if near is summary or summary.source.column not in style.directions:
        return near
    return replace(near, source=summary.source, missing=summary.missing)


def _is_used(summary: LevelSummary, style: Style) -> bool:
    """A month, weekday or hour is used only if it varies, and its date is not held monotone."""
    source = summary.source
    return not source.aspect or (source.column not in style.directions and (summary.levels != "").sum() > 1)


def choose_encoders(summaries: Sequence[ColumnSummary], style: Style) -> tuple[Encoder, ...]:
    """An encoder for each usable source. Lines come first, so that they form one dense block."""
    return encoders_of_usable(usable(summaries, style), style)


def encoders_of_usable(summaries: Sequence[ColumnSummary], style: Style) -> tuple[Encoder, ...]:
    numbers = [summary for summary in summaries if isinstance(summary, NumberSummary)]
    categories = [summary for summary in summaries if isinstance(summary, LevelSummary)]
    levels = [
        Levels(own.source, tuple(own.levels), (), own.counts, style.baseline and (style.intercept or place > 0))
        for place, own in enumerate(categories)
    ]
    return (*_number_encoders(numbers, style), *levels)


def _number_encoders(numbers: list[NumberSummary], style: Style) -> list[Encoder]:
    wide = is_wide(numbers)
    curved = style.curves and not wide
    shared = _shared_range(numbers) if wide else None
    n_rows = numbers[0].counts.sum() + numbers[0].missing if numbers else 0.0
    n_ramps = MIN_RAMPS if wide else int(np.clip(n_rows / style.n_outputs / ROWS_FOR_WEIGHT, MIN_RAMPS, MAX_RAMPS))
    lines: list[Encoder] = []
    others: list[Encoder] = []
    for summary in numbers:
        knots = summary.knots(n_ramps)
        line = _line(summary, style, summary.landmarks(knots, np.empty(0)))
        if shared and shared[0] <= line.low and line.high <= shared[1]:
            line = replace(line, low=shared[0], high=shared[1], scale=shared[1] - shared[0])
        elif style.compress:
            line = _compressed(line, summary)
        if style.directions.get(summary.source.column) == -1:
            line = replace(line, scale=-line.scale)
        if curved and not summary.is_constant:
            others.append(Curve(line, knots, np.empty(0), summary.missing > 0))
        else:
            lines.append(line)
            if summary.missing:
                others.append(Missing(summary.source))
    return lines + others


def _line(summary: NumberSummary, style: Style, landmarks: dict[float, float]) -> Line:
    low, high = (summary.median,) * 2 if summary.is_constant else summary.span
    centre = min(max(summary.mean, low), high) if style.intercept else 0.0
    return Line(
        summary.source,
        fill=summary.median,
        centre=centre,
        scale=(abs(low - centre) or 1.0) if low == high else summary.spread(centre),
        low=low,
        high=high,
        clip=(style.robust and not style.extend) or (low == high and len(summary.values) > 1),
        landmarks=tuple(landmarks),
        counts=tuple(landmarks.values()),
        reach=_reach(summary, style) if style.robust and style.extend else math.inf,
    )


def _reach(summary: NumberSummary, style: Style) -> float:
    is_time = summary.source.aspect == "day" or summary.source.column == style.time
    return (REACH_IN_TIME if is_time else REACH) * (summary.quantile(1 - 2 * TAIL) - summary.quantile(2 * TAIL))


def _compressed(line: Line, summary: NumberSummary) -> Line:
    """The line on the scale of asinh, if a few rows would otherwise squeeze all the others into one point."""
    if len(summary.values) < 3 or summary.is_constant:
        return line
    body = summary.values.clip(summary.quantile(TAIL), summary.quantile(1 - TAIL))
    if line.scale <= HEAVY * np.sqrt(np.cov(body, aweights=summary.counts, ddof=0)):
        return line
    others = summary.values != line.fill
    distances = np.abs(summary.values[others] - line.fill)
    knee = NumberSummary.of_numbers(summary.source, distances, summary.counts[others]).median
    compressed = NumberSummary(summary.source, np.arcsinh((summary.values - line.fill) / knee), summary.counts, 0.0)
    return replace(line, knee=knee, centre=compressed.mean, scale=compressed.spread(compressed.mean))


def _shared_range(numbers: list[NumberSummary]) -> tuple[float, float] | None:
    """The range that most columns span, as pixels do. Scaling each alone would magnify those that seldom vary."""
    (low, high), count = Counter(summary.span for summary in numbers).most_common(1)[0]
    return (low, high) if 2 * count > len(numbers) and low < high else None
