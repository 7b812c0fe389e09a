"""A formula as SQL. All that one column adds becomes one CASE, as on a scorecard."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from sqlglot import exp

from oddsmith.data.schema.schema import Schema
from oddsmith.features.formulas import Formula, Gap, Number, Stretch, Within
from oddsmith.features.table.sources import CALENDAR, EPOCH_WEEKDAY, Source
from oddsmith.model.export.gaps import gaps_of
from oddsmith.model.export.spellings import Named, Spellings, with_named_levels
from oddsmith.model.export.sql.expressions import Sql, case, column, is_null, minus, over, plus, text, times, total
from oddsmith.model.export.sql.steps import Steps
from oddsmith.support.errors import ExportError
from oddsmith.support.types import Array

Input: TypeAlias = Number | Source
Weights: TypeAlias = dict[Any, Array]  # by factor, all of one input

_DAY, _HOUR = 86_400, 3600
_LARGEST = 1e308  # NaN fails to be below it, whether a database takes NaN for the largest number or for none


def add_scores(steps: Steps, schema: Schema, formula: Formula, n_outputs: int) -> list[Sql]:
    """Add the steps that read the table, and give each output's score, with any offset, for the next step."""
    weights, spellings = with_named_levels(formula, schema.missing)
    exposure = [Number(schema.exposure.name)] if schema.exposure else []
    inputs = dict.fromkeys([*(_input_of(factor) for product in weights for factor in product), *exposure])
    scorer = _Scorer(steps, _read(steps, schema, inputs, spellings), n_outputs)
    parts = [[scorer.literal(value) for value in weights.pop((), np.zeros(n_outputs))], *scorer.parts(weights)]
    for own in map(scorer.columns.get, exposure):
        parts.append([case([(exp.GT(this=own, expression=scorer.literal(0)), exp.Ln(this=own))])])
    return [exp.Cast(this=total(own), to=exp.DataType.build("double")) for own in zip(*parts, strict=True)]


def _input_of(factor: Any) -> Input:
    return factor.source if isinstance(factor, Named) else factor.number


def _read(
    steps: Steps, schema: Schema, inputs: Collection[Input], spellings: dict[Source, Spellings]
) -> dict[Input, Sql]:
    """Two steps: the columns in plain types, then numbers with NULL for missing and levels by their names."""
    database, kinds, typed = steps.database, schema.kinds(), {}
    names = {own: steps.name(own.name if isinstance(own, Source) else own.column) for own in inputs}
    for own, name in names.items():
        cells, kind = steps.of_table(own.column), kinds.get(own.column)
        if isinstance(own, Source) and own.aspect == "month":
            typed[name] = database.read(database.month, cells)
        elif kind == "date":
            seconds = database.read(database.seconds, cells)
            typed[name] = over(seconds, database.literal(_DAY)) if isinstance(own, Number) else seconds
        else:
            typed[name] = database.read(database.number if isinstance(own, Number) else database.level, cells)
    steps.add("typed", typed)
    tidied = {}
    for own, name in names.items():
        if isinstance(own, Number):
            tidied[name] = _known(steps, column(name), gaps_of(own, schema))
        elif own.aspect:
            tidied[name] = _calendar_level(steps, column(name), own.aspect)
        else:
            tidied[name] = _respelt(steps, name, spellings[own])
    steps.add("inputs", tidied)
    return {own: column(name) for own, name in names.items()}


def _is_within(steps: Steps, value: Sql, low: float, high: float) -> Sql:
    least, most = (steps.database.literal(end) for end in np.clip([low, high], -_LARGEST, _LARGEST))
    return exp.EQ(this=value, expression=least) if low == high else exp.Between(this=value, low=least, high=most)


def _known(steps: Steps, value: Sql, gaps: list[tuple[float, float]]) -> Sql:
    marked = [(_is_within(steps, value, *gap), exp.Null()) for gap in gaps]
    return case([*marked, (exp.LT(this=exp.Abs(this=value), expression=steps.database.literal(_LARGEST)), value)])


def _calendar_level(steps: Steps, value: Sql, aspect: str) -> Sql:
    """`value` is a month's number, or else seconds since 1970, which count to the nearest second."""
    literal, names = steps.database.literal, CALENDAR[aspect]
    keys = np.arange(len(names)) + (aspect == "month")
    if aspect != "month":
        seconds, unit = plus(value, literal(0.5)), _HOUR if aspect == "hour" else _DAY
        counted, cycles = (exp.Floor(this=over(seconds, literal(span))) for span in (unit, unit * len(names)))
        value = minus(counted, times(literal(len(names)), cycles))
        keys = keys if aspect == "hour" else (keys - EPOCH_WEEKDAY) % len(names)
    return case(zip(map(literal, keys), map(text, names), strict=True), text(""), value)


def _respelt(steps: Steps, name: str, spellings: Spellings) -> Sql:
    level = cells = column(name)
    for key, meant in ((exp.Lower(this=cells), spellings.folded), (cells, spellings.exact)):
        (level,) = steps.lookup(f"{name} spellings", key, {own: [text(meant[own])] for own in meant}, [level])
    return level


class _Scorer:
    """Its methods give a list of expressions, one for each output."""

    def __init__(self, steps: Steps, columns: dict[Input, Sql], n_outputs: int) -> None:
        self._steps, self.columns, self.literal = steps, columns, steps.database.literal
        self._zeros, self._outputs = np.zeros(n_outputs), range(n_outputs)

    def parts(self, weights: dict[tuple[Any, ...], Array]) -> Iterator[list[Sql]]:
        """What each column adds alone, then each pair."""
        singles: dict[Input, Weights] = defaultdict(dict)
        pairs: dict[tuple[Input, ...], dict[tuple[Any, ...], Array]] = defaultdict(dict)
        for product, weight in weights.items():
            if len(product) == 1:
                singles[_input_of(product[0])][product[0]] = weight
            else:
                pairs[tuple(map(_input_of, product))][product] = weight
        yield from map(self._effect, singles.values())
        for own in pairs.values():
            yield from self._joint_effects(own)

    def _joint_effects(self, weights: dict[tuple[Any, ...], Array]) -> Iterator[list[Sql]]:
        """Each factor of one column, times the other's effect. The one is a category, or has fewer factors."""
        sides = [set(side) for side in zip(*weights, strict=True)]
        outer = min((0, 1), key=lambda at: (not isinstance(next(iter(sides[at])), Named), len(sides[at])))
        inner: dict[Any, Weights] = defaultdict(dict)
        for product, weight in weights.items():
            inner[product[outer]][product[1 - outer]] = weight
        effects = {factor: self._effect(own) for factor, own in inner.items()}
        if isinstance(first := next(iter(effects)), Named):
            level, zero = self.columns[first.source], self.literal(0)
            yield [case(((text(own.name), effects[own][at]) for own in effects), zero, level) for at in self._outputs]
            return
        for factor, effect in effects.items():
            yield list(map(times, self._effect({factor: self._zeros + 1}), effect))

    def _effect(self, weights: Weights) -> list[Sql]:
        read = _input_of(next(iter(weights)))
        value, zero = self.columns[read], self.literal(0)
        if isinstance(read, Source):
            rows = {factor.name: list(map(self.literal, weight)) for factor, weight in weights.items()}
            return self._steps.lookup(f"{read.name} weights", value, rows, [zero for _ in self._outputs])
        stretches = {factor: weight for factor, weight in weights.items() if isinstance(factor, Stretch)}
        gap, parts = weights.get(Gap(read), self._zeros), []
        if stretches or gap.any():
            parts.append(self._curve(value, stretches, gap))
        for factor, weight in weights.items():
            if isinstance(factor, Within):
                test = _is_within(self._steps, value, factor.low, factor.high)
                parts.append([case([(test, self.literal(own))], zero) for own in weight])
        return [total([part[at] for part in parts]) for at in self._outputs]

    def _curve(self, value: Sql, stretches: dict[Stretch, Array], gap: Array) -> list[Sql]:
        """A straight piece between each two ends of stretches, and beyond the last at either side."""
        if any(stretch.is_compressed for stretch in stretches):
            raise ExportError("A number on a logarithmic scale", "Export to an .onnx file")
        low, high, origin, unit = (
            np.array([[own.low, own.high, own.origin, own.unit] for own in stretches]).reshape(-1, 4).T
        )
        weights = np.array(list(stretches.values())).reshape(-1, len(gap))
        knots = sorted({*low, *high} - {-math.inf, math.inf})
        pieces = []
        for start, end in pairwise([-math.inf, *knots, math.inf]):
            anchor = next((own for own in (start, end) if math.isfinite(own)), origin[0] if stretches else 0.0)
            heights = (np.clip(anchor, low, high) - origin) / unit @ weights
            slopes = ((low <= start) & (end <= high)) / unit @ weights
            run = minus(value, self.literal(anchor)) if anchor else value
            pieces.append([self._straight(height, slope, run) for height, slope in zip(heights, slopes, strict=True)])
        tests = [is_null(value), *(exp.LT(this=value, expression=self.literal(knot)) for knot in knots)]
        results = [list(map(self.literal, gap)), *pieces]
        return [case(zip(tests, own, strict=False), own[-1]) for own in zip(*results, strict=True)]

    def _straight(self, height: float, slope: float, run: Sql) -> Sql:
        if not slope:
            return self.literal(height)
        if not height:
            return times(self.literal(slope), run)
        return (plus if slope > 0 else minus)(self.literal(height), times(self.literal(abs(slope)), run))
