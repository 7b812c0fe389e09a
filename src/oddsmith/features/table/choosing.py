"""Choose a table's encoders from its columns' summaries. No label is seen."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oddsmith.core.threads import parallel_map
from oddsmith.core.types import Array
from oddsmith.features.encoder import Encoder, Rows
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.features.table.pairs import Axis, KnotAxis, LevelAxis
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import LevelSummary, NumberSummary

MAX_RAMPS = 16
MAX_CURVES = 100  # with more number columns than this, each gets a line alone
MAX_FLAGS, MAX_FLAGS_IN_ALL, ROWS_FOR_FLAG = 64, 256, 10
LEVELS_BEFORE_POOLING, ROWS_FOR_LEVEL = 20, 5
AXIS_INTERVALS, AXIS_LEVELS = 4, 64

Summary = NumberSummary | LevelSummary


@dataclass(frozen=True)
class Style:
    plain: bool = False  # no curves, flags, pooling or clipping
    baseline: bool = False  # a category's first level has no term, as an unpenalised fit needs
    intercept: bool = True  # without one, numbers are not centred and the first category keeps every level
    extend: bool = False  # lines go on beyond the training range, as a regression needs


def summarise(rows: Rows, kinds: Mapping[str, str], weights: Array) -> list[Summary]:
    """A summary of each number and category, and of each aspect of a date."""
    weights = weights / min(weights[weights > 0].mean(), 1.0)  # small weights must not make every level rare
    return parallel_map(lambda job: job[0].of(job[1], rows, weights), sources_of(kinds))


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
    most_flags = _most_flags(numbers) if curved else 0
    shared = _shared_range(numbers) if wide else None
    lines: list[Encoder] = []
    others: list[Encoder] = []
    for summary in numbers:
        knots, flagged = summary.knots(MAX_RAMPS), _flagged(summary, most_flags)
        line = _line(summary, style, *summary.landmarks(knots, flagged))
        if shared and shared[0] <= line.low and line.high <= shared[1]:
            line = replace(line, low=shared[0], high=shared[1], scale=shared[1] - shared[0])
        if curved and len(knots) > 1:
            others.append(Curve(line, knots, flagged, summary.missing > 0))
        else:
            lines.append(line)
            others += [Missing(summary.source)] * (summary.missing > 0)
    return lines + others


def _line(summary: NumberSummary, style: Style, landmarks: Array, counts: Array) -> Line:
    centre = summary.mean if style.intercept else 0.0
    return Line(
        summary.source,
        fill=summary.median,
        centre=centre,
        scale=summary.spread(centre),
        low=summary.span[0],
        high=summary.span[1],
        clip=not (style.plain or style.extend),
        landmarks=tuple(landmarks.tolist()),
        counts=tuple(counts.tolist()),
    )


def _shared_range(numbers: list[NumberSummary]) -> tuple[float, float] | None:
    """The range that most columns span, as pixels do. Scaling each alone would magnify those that seldom vary."""
    (low, high), count = Counter(summary.span for summary in numbers).most_common(1)[0]
    return (low, high) if 2 * count > len(numbers) and low < high else None


def _flagged(summary: NumberSummary, limit: int) -> Array:
    """With few distinct values each is a knot already, and a date never recurs."""
    needless = len(summary.values) <= MAX_RAMPS + 1 or summary.source.aspect == "day"
    return np.empty(0) if needless or not limit else summary.commonest(limit, ROWS_FOR_FLAG)


def _most_flags(numbers: list[NumberSummary]) -> int:
    """The largest limit on a column's flags that keeps the total within bounds."""
    wanted = np.array([len(_flagged(summary, MAX_FLAGS)) for summary in numbers])
    return max(limit for limit in range(MAX_FLAGS + 1) if np.minimum(wanted, limit).sum() <= MAX_FLAGS_IN_ALL)


def _levels(summary: LevelSummary, plain: bool, *, baseline: bool) -> Levels:
    pooling = not plain and len(summary.levels) > LEVELS_BEFORE_POOLING
    rare = (summary.counts < ROWS_FOR_LEVEL) & pooling & (summary.levels != "").to_numpy()
    counts = np.r_[summary.counts[~rare], [summary.counts[rare].sum()] * int(rare.any())]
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
