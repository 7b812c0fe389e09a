"""Choose a table's encoders from its columns' summaries. No label is seen."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.features.encoder import Encoder, Rows, as_repeats
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.pairs import Axis, KnotAxis, LevelAxis
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import LevelSummary, NumberSummary
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

MAX_RAMPS, MIN_RAMPS, ROWS_FOR_WEIGHT = 16, 4, 3  # a ramp has a weight for each output
MAX_CURVES = 100  # with more number columns than this, each gets a line alone
MAX_FLAGS, MAX_FLAGS_IN_ALL, ROWS_FOR_FLAG = 64, 256, 10
LEVELS_BEFORE_POOLING, ROWS_FOR_LEVEL = 20, 5
AXIS_INTERVALS, AXIS_LEVELS = 4, 64
ROWS_FOR_THREADS = 10_000

Summary = NumberSummary | LevelSummary


@dataclass(frozen=True)
class Style:
    plain: bool = False  # no curves, flags, pooling or clipping
    baseline: bool = False  # a category's first level has no term, as an unpenalised fit needs
    intercept: bool = True  # without one, numbers are not centred and the first category keeps every level
    extend: bool = False  # lines go on beyond the training range, as a regression needs
    n_outputs: int = 1


def summarise(rows: Rows, kinds: Mapping[str, str], weights: Array) -> list[Summary]:
    """A summary of each number and category, and of each aspect of a date."""
    if not weights.all():
        rows, weights = rows.filter(weights > 0), weights[weights > 0]
    repeats = as_repeats(weights)
    each = parallel_map if len(weights) >= ROWS_FOR_THREADS else map
    return list(each(lambda job: job[0].of(job[1], rows, repeats), sources_of(kinds)))


def sources_of(kinds: Mapping[str, str]) -> list[tuple[type[Summary], Source]]:
    wanted: list[tuple[type[Summary], Source]] = []
    for column, kind in kinds.items():
        if kind == "number":
            wanted.append((NumberSummary, Source(column)))
        elif kind == "category":
            wanted.append((LevelSummary, Source(column)))
        elif kind == "date":
            wanted.append((NumberSummary, Source(column, "day")))
            wanted += [(LevelSummary, Source(column, "month")), (LevelSummary, Source(column, "weekday"))]
    return wanted


def choose_encoders(summaries: Sequence[Summary], style: Style) -> tuple[Encoder, ...]:
    """Lines come first, so that they form one dense block."""
    numbers = [summary for summary in summaries if isinstance(summary, NumberSummary)]
    categories = [summary for summary in summaries if isinstance(summary, LevelSummary)]
    categories = [summary for summary in categories if not summary.source.aspect or len(summary.levels) > 1]
    levels = [
        _levels(summary, style.plain, baseline=style.baseline and (style.intercept or place > 0))
        for place, summary in enumerate(categories)
    ]
    return (*_number_encoders(numbers, style), *levels)


def _number_encoders(numbers: list[NumberSummary], style: Style) -> list[Encoder]:
    wide = len(numbers) > MAX_CURVES
    curved = not (style.plain or wide)
    shared = _shared_range(numbers) if wide else None
    n_rows = numbers[0].counts.sum() + numbers[0].missing if numbers else 0.0
    n_ramps = MIN_RAMPS if wide else int(np.clip(n_rows / style.n_outputs / ROWS_FOR_WEIGHT, MIN_RAMPS, MAX_RAMPS))
    flags = _flags(numbers, n_ramps, max(ROWS_FOR_FLAG, style.n_outputs)) if curved else [np.empty(0)] * len(numbers)
    lines: list[Encoder] = []
    others: list[Encoder] = []
    for summary, flagged in zip(numbers, flags, strict=True):
        knots = summary.knots(n_ramps)
        line = _line(summary, style, summary.landmarks(knots, flagged))
        if shared and shared[0] <= line.low and line.high <= shared[1]:
            line = replace(line, low=shared[0], high=shared[1], scale=shared[1] - shared[0])
        if curved and len(knots) > 1:
            others.append(Curve(line, knots, flagged, summary.missing > 0))
        else:
            lines.append(line)
            if summary.missing:
                others.append(Missing(summary.source))
    return lines + others


def _line(summary: NumberSummary, style: Style, landmarks: dict[float, float]) -> Line:
    centre = summary.mean if style.intercept else 0.0
    return Line(
        summary.source,
        fill=summary.median,
        centre=centre,
        scale=summary.spread(centre),
        low=summary.span[0],
        high=summary.span[1],
        clip=not (style.plain or style.extend),
        landmarks=tuple(landmarks),
        counts=tuple(landmarks.values()),
    )


def _shared_range(numbers: list[NumberSummary]) -> tuple[float, float] | None:
    """The range that most columns span, as pixels do. Scaling each alone would magnify those that seldom vary."""
    (low, high), count = Counter(summary.span for summary in numbers).most_common(1)[0]
    return (low, high) if 2 * count > len(numbers) and low < high else None


def _flags(numbers: list[NumberSummary], n_ramps: int, least_count: float) -> list[Array]:
    """The values to flag in each column. With few distinct values each is a knot already, and a date never recurs."""
    wanted = [
        summary.commonest(MAX_FLAGS, least_count)
        if len(summary.values) > n_ramps + 1 and summary.source.aspect != "day"
        else np.empty(0)
        for summary in numbers
    ]
    limit = MAX_FLAGS
    while sum(min(len(values), limit) for values in wanted) > MAX_FLAGS_IN_ALL:
        limit -= 1
    return [np.sort(values[:limit]) for values in wanted]


def _levels(summary: LevelSummary, plain: bool, *, baseline: bool) -> Levels:
    pooling = not plain and len(summary.levels) > LEVELS_BEFORE_POOLING
    rare = (summary.counts < ROWS_FOR_LEVEL) & pooling & (summary.levels != "").to_numpy()
    counts = np.append(summary.counts[~rare], summary.counts[rare].sum()) if rare.any() else summary.counts
    common, pooled = (tuple(summary.levels.filter(chosen).to_list()) for chosen in (~rare, rare))
    return Levels(summary.source, common, pooled, counts, baseline)


def choose_axes(summaries: Sequence[Summary]) -> list[Axis]:
    """The columns that vary enough to take part in a pair."""
    axes: list[Axis] = []
    for summary in summaries:
        if isinstance(summary, NumberSummary):
            if len(summary.values) > 1:
                axes.append(KnotAxis(summary.source, summary.knots(AXIS_INTERVALS)))
        else:
            common = np.argsort(-summary.counts, kind="stable")[:AXIS_LEVELS]
            common = np.sort(common[summary.counts[common] >= ROWS_FOR_FLAG])
            if len(common) > 1:
                axes.append(LevelAxis(summary.source, tuple(summary.levels.gather(common).to_list())))
    return axes
