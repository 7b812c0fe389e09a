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
    wanted: list[tuple[type[Summary], Source]] = []
    for column, kind in kinds.items():
        if kind == "number":
            wanted.append((NumberSummary, Source(column)))
        elif kind == "category":
            wanted.append((LevelSummary, Source(column)))
        elif kind == "date":
            wanted.append((NumberSummary, Source(column, "day")))
            wanted += [(LevelSummary, Source(column, "month")), (LevelSummary, Source(column, "weekday"))]
    return parallel_map(lambda job: job[0].of(job[1], rows, weights), wanted)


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
    lines = [_line(summary, style) for summary in numbers]
    wide = len(numbers) > MAX_CURVES
    flags_each = _flags_each(numbers)
    straight: list[Encoder] = []
    others: list[Encoder] = []
    for summary, line in zip(numbers, _on_shared_scale(lines) if wide else lines, strict=True):
        if style.plain or wide or len(summary.values) == 1:
            straight.append(line)
            others += [Missing(summary.source)] * summary.has_missing
        else:
            others.append(Curve(line, summary.knots(MAX_RAMPS), _flagged(summary, flags_each), summary.has_missing))
    return straight + others


def _line(summary: NumberSummary, style: Style) -> Line:
    centre = summary.mean if style.intercept else 0.0
    low, high = summary.values[[0, -1]].tolist()
    clip = not (style.plain or style.extend)
    return Line(summary.source, summary.median, centre, summary.spread(centre), low, high, clip)


def _on_shared_scale(lines: list[Line]) -> list[Line]:
    """Where most columns span one range, as pixels do, scaling each alone would magnify those that seldom vary."""
    (low, high), count = Counter((line.low, line.high) for line in lines).most_common(1)[0]
    if 2 * count <= len(lines) or low == high:
        return lines
    shared = {"scale": high - low, "low": low, "high": high}
    return [replace(line, **shared) if low <= line.low and line.high <= high else line for line in lines]


def _flagged(summary: NumberSummary, limit: int) -> Array:
    """With few distinct values each is a knot already, and a date never recurs."""
    needless = len(summary.values) <= MAX_RAMPS + 1 or summary.source.aspect == "day"
    return summary.commonest(0 if needless else limit, ROWS_FOR_FLAG)


def _flags_each(numbers: list[NumberSummary]) -> int:
    """The largest limit on a column's flags that keeps the total within bounds."""
    if len(numbers) > MAX_CURVES:
        return 0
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
