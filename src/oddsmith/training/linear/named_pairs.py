"""The terms of the pairs that `--pair` names."""

from itertools import product

import numpy as np

from oddsmith.features.encoder import Encoder
from oddsmith.features.table.categories import Levels
from oddsmith.features.table.choosing import ColumnSummary
from oddsmith.features.table.numbers import Curve, Line
from oddsmith.features.table.pairs import Axis, KnotAxis, LevelAxis, LineAxis, Pair
from oddsmith.features.table.products import Factors, LevelFactors, NumberFactors, Products
from oddsmith.features.table.summaries import LevelSummary
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array
from oddsmith.training.design import Design

_INTERVALS, _MOST_LEVELS, _MOST_MONOTONE_LEVELS = 4, 64, 24


def named_pairs(design: Design, fold: int | None) -> tuple[Encoder, ...]:
    """An encoder for each pair in which both columns vary. A date takes part by its count of days."""
    if not design.problem.options.pair:
        return ()
    summaries = {own.source.column: own for own in design.summaries(fold) if own.source.aspect in ("", "day")}
    table = [own.line if isinstance(own, Curve) else own for own in design.table(fold)]
    alone = {own.source: own for own in table if isinstance(own, Line | Levels)}
    encoders: list[Encoder] = []
    for names in design.problem.options.pair:
        both = [(summaries[name], alone[summaries[name].source]) for name in names]
        monotone = [name for name in names if name in design.style.directions]
        if monotone and design.problem.options.is_plain:
            raise OptionError(
                f"The plain product of {quoted(names[0])} and {quoted(names[1])} cannot be monotone in "
                f"{quoted(monotone[0])}. Leave out --plain and --C inf, the pair, or that column's direction."
            )
        if not all(_varies(summary) for summary, _ in both):
            continue
        if monotone:
            encoders.append(_monotone([_factors(*own) for own in both], design))
        elif design.problem.options.is_plain:
            encoders.append(Pair(*(_plain_axis(encoder) for _, encoder in both)))
        else:
            encoders.append(Pair(*(axis_of(summary) for summary, _ in both)))
    return tuple(encoders)


def _varies(summary: ColumnSummary) -> bool:
    return len(summary.levels) > 1 if isinstance(summary, LevelSummary) else not summary.is_constant


def _commonest(summary: LevelSummary, count: int) -> Array:
    """The places of the commonest levels, ascending."""
    return np.sort(np.argsort(-summary.counts, kind="stable")[:count])


def _plain_axis(alone: Line | Levels) -> Axis:
    return LineAxis(alone) if isinstance(alone, Line) else LevelAxis(alone.source, alone.levels[alone.baseline :])


def axis_of(summary: ColumnSummary) -> Axis:
    if isinstance(summary, LevelSummary):
        return LevelAxis(summary.source, tuple(summary.levels.gather(_commonest(summary, _MOST_LEVELS))))
    return KnotAxis(summary.source, summary.knots(_INTERVALS))


def _factors(summary: ColumnSummary, alone: Line | Levels) -> Factors:
    if isinstance(summary, LevelSummary):
        common = _commonest(summary, _MOST_MONOTONE_LEVELS)
        shares = summary.counts[common] / summary.counts.sum()
        return LevelFactors(summary.source, tuple(summary.levels.gather(common)), shares)
    assert isinstance(alone, Line)
    knots = summary.knots(_INTERVALS)
    return NumberFactors(alone, knots[:-1], knots[1:], np.empty(0), has_missing=False)


def _monotone(columns: list[Factors], design: Design) -> Products:
    """Every product of the two columns' sides, less those that no sign of weight makes monotone in both."""
    sides = np.array(list(product(range(2 * columns[0].size), 2 * columns[0].size + np.arange(2 * columns[1].size))))
    signs = np.array([design.style.directions.get(own.source.column, 0) for own in columns]) * (1 - 2 * (sides % 2))
    kept = signs.prod(axis=1) >= 0
    return Products(tuple(columns), sides[kept], np.sign(signs[kept].sum(axis=1)), np.ones(kept.sum()), "grid")
