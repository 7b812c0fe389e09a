"""Formulas as ONNX nodes.

Each kind of factor is computed for all the columns at once, in a (factors, rows) matrix. The number of nodes, which
sets the time for one row, then does not grow with the model.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from oddsmith.data.schema.schema import Schema
from oddsmith.features.formulas import Formula, Gap, Number, Stretch, Within
from oddsmith.features.table.sources import CALENDAR, EPOCH_WEEKDAY, Source
from oddsmith.model.export.gaps import gaps_of
from oddsmith.model.export.onnx.tensors import ML_DOMAIN, Tensor, stacked, total
from oddsmith.model.export.spellings import Named, Spellings, with_named_levels
from oddsmith.support.types import Array

_UNSEEN, _NOT_LISTED = 0, -1  # among the codes of levels
_OTHER_SPACES = ("  ", "\t", "\n", "\r\n", "\xa0", "\u3000")
_LARGEST = float(np.finfo(float).max)
_DAYS_IN_400_YEARS, _DAYS_IN_4_YEARS, _DAYS_IN_5_MONTHS, _DAYS_BEFORE_1970 = 146_097, 1461, 153, 719_468


def input_columns(schema: Schema) -> tuple[list[str], list[str]]:
    """Those that are given as doubles, and those that are given as strings."""
    numbers = [*schema.names("number"), *schema.names("date"), *([schema.exposure.name] if schema.exposure else [])]
    return list(dict.fromkeys(numbers)), schema.names("category")


def _column(values: Sequence[float]) -> Array:
    return np.array(values, float)[:, None]


class Tile:
    """Some rows of the inputs: `numbers` and `words` are each (columns, rows), unless there are no such columns."""

    def __init__(self, schema: Schema, numbers: Tensor | None, words: Tensor | None) -> None:
        self._schema, self._numbers, self._words = schema, numbers, words
        number_columns, word_columns = input_columns(schema)
        self._number_places = {name: place for place, name in enumerate(number_columns)}
        aspects = [Source(name, aspect) for aspect in CALENDAR for name in schema.names("date")]  # type: ignore[arg-type]
        self._source_places = {source: place for place, source in enumerate([*map(Source, word_columns), *aspects])}

    def offsets(self, exposure: str) -> Tensor:
        """(rows, 1): the exposures' logarithms, or NaN where `predict` would refuse the row."""
        exposures = self._filled([Number(exposure)], [0.0]).reshape(-1, 1)
        return exposures.apply("Log").where(exposures.apply("Greater", 0), np.nan)

    def _columns(self, columns: Sequence[str]) -> Tensor:
        assert self._numbers
        return self._numbers.rows([self._number_places[name] for name in columns])

    def scores(self, formula: Formula, n_outputs: int, dtype: type = np.float64) -> Tensor:
        """(rows, outputs), of a formula that has a weight for each output."""
        weights, spellings = with_named_levels(formula, self._schema.missing)
        constant, parts = weights.pop((), np.zeros(n_outputs)), []
        names = [Named(source, name) for source, own in spellings.items() for name in own.names]
        code_of = {name: code for code, name in enumerate(names, _UNSEEN + 1)}
        codes = self._codes(spellings, code_of) if names else None
        if codes:
            table: Array = np.zeros((len(names) + 1, n_outputs), dtype)
            for name, code in code_of.items():
                table[code] = weights.pop((name,), 0.0)
            parts.append(codes.graph.constant(table).rows(codes).apply("ReduceSum", [0], keepdims=0))
        if weights or not parts:
            terms, places = self._terms(list(weights), codes, code_of)
            table = np.zeros((max(len(places), 1), n_outputs))
            for product, weight in weights.items():
                table[places[product]] = weight
            parts.append(terms.to(dtype).weighed(table))
        return total(parts) + constant

    def values(self, formulas: Sequence[Formula]) -> Tensor:
        """(formulas, rows), for short formulas of numbers."""
        products = [[product for product in formula.weights if product] for formula in formulas]
        terms, places = self._terms([product for own in products for product in own], None, {})
        shape = (max(1, *map(len, products)), len(formulas))
        chosen, weights = np.zeros(shape, np.int64), np.zeros(shape)
        for column, (formula, own) in enumerate(zip(formulas, products, strict=True)):
            for row, product in enumerate(own):
                chosen[row, column], weights[row, column] = places[product], formula.weights[product]
        sums = (terms.rows(chosen) * weights[..., None]).apply("ReduceSum", [0], keepdims=0)
        return sums + _column([formula.weights.get((), 0.0) for formula in formulas])

    def _terms(
        self, products: list[tuple[Any, ...]], codes: Tensor | None, code_of: dict[Named, int]
    ) -> tuple[Tensor, dict[tuple[Any, ...], int]]:
        """A matrix with a row for each product and each of their factors, and the places of those rows."""
        if not products:
            return self._zeros, {}
        factors = dict.fromkeys(factor for product in products for factor in product)
        stretches = sorted((own for own in factors if isinstance(own, Stretch)), key=lambda own: own.is_compressed)
        flags = [own for own in factors if isinstance(own, Within | Gap)]
        names = [own for own in factors if isinstance(own, Named)]
        blocks = self._number_factors(stretches, flags) if stretches or flags else []
        if names and codes:
            found = codes.rows([self._source_places[own.source] for own in names])
            blocks.append(found.apply("Equal", [[code_of[own]] for own in names]).to(np.float64))
        terms = stacked(blocks)
        order: list[tuple[Any, ...]] = [(own,) for own in (*stretches, *flags, *names)]
        places = {product: place for place, product in enumerate(order)}
        if pairs := list(dict.fromkeys(product for product in products if len(product) == 2)):
            first, second = (terms.rows([places[side,] for side in sides]) for sides in zip(*pairs, strict=True))
            terms = stacked([terms, first * second])
            places |= {pair: place for place, pair in enumerate(pairs, len(order))}
        return terms, places

    @cached_property
    def _zeros(self) -> Tensor:
        """(1, rows)."""
        inputs = self._numbers or self._words
        assert inputs
        return inputs.graph.constant(0.0).apply("Expand", inputs.rows([0]).apply("Shape", dtype=np.int64))

    def _number_factors(self, stretches: list[Stretch], flags: list[Within | Gap]) -> list[Tensor]:
        """Blocks of rows: the plain stretches, the compressed ones, then the flags."""
        filled = [(own.number, own.fill) for own in stretches]
        marked = [(own.number, np.inf) for own in flags]  # so a gap is an interval like any other
        places = {reading: place for place, reading in enumerate(dict.fromkeys(filled + marked))}
        numbers, blocks = self._filled(*zip(*places, strict=True)), []
        for is_compressed in (False, True):
            if chosen := [own for own in stretches if own.is_compressed == is_compressed]:
                low, high, origin, unit = np.array([[own.low, own.high, own.origin, own.unit] for own in chosen]).T[
                    ..., None
                ]
                values = numbers.rows([places[own.number, own.fill] for own in chosen])
                values = (values.apply("Max", low).apply("Min", high) - origin) / unit
                blocks.append(_asinh(values) if is_compressed else values)
        if flags:
            ends = [
                (own.low, min(own.high, _LARGEST)) if isinstance(own, Within) else (np.inf, np.inf) for own in flags
            ]
            values = numbers.rows([places[reading] for reading in marked])
            blocks.append(values.is_within(*np.array(ends).T[..., None]).to(np.float64))
        return blocks

    def _filled(self, numbers: Sequence[Number], fills: Sequence[float]) -> Tensor:
        values = self._columns([number.column for number in numbers])
        values = values.where(values.apply("Abs").apply("Less", np.inf), _column(fills))
        if gaps := [(place, *gap) for place, number in enumerate(numbers) for gap in gaps_of(number, self._schema)]:
            owners, lows, highs = zip(*gaps, strict=True)
            found = values.rows(owners).is_within(_column(lows), _column(highs)).to(np.float32)
            counts = values.graph.constant(np.equal.outer(range(len(numbers)), owners).astype(np.float32)) @ found
            values = values.where(counts.apply("Equal", 0), _column(fills))
        return values

    def _codes(self, spellings: dict[Source, Spellings], code_of: dict[Named, int]) -> Tensor:
        """(sources, rows): the code of each level."""
        exact, folded = dict[str, int](), dict[str, int]()
        for source, own in spellings.items():
            suffix = f"|{self._source_places[source]}"
            for table, meant in ((exact, {name: name for name in own.names} | own.exact), (folded, own.folded)):
                codes = {key: _UNSEEN if name is None else code_of[Named(source, name)] for key, name in meant.items()}
                table |= {spaced + suffix: code for key, code in codes.items() for spaced in _spacings(key)}
        if not folded:
            return _looked_up(self._keys[0], exact, _UNSEEN)
        found = _looked_up(self._keys[0], exact, _NOT_LISTED)
        return found.where(found.apply("GreaterOrEqual", _UNSEEN), _looked_up(self._keys[1], folded, _UNSEEN))

    @cached_property
    def _keys(self) -> list[Tensor]:
        """(sources, rows): each trimmed cell with its source's number, as it is and in lower case."""
        cells = stacked([*filter(None, [self._words]), *self._calendar()]).reshape(-1)
        cells = stacked([cells, cells.graph.constant(["end"])])  # or blank cells alone would split into no words
        trimmed = cells.apply("StringSplit", n_outputs=2, maxsplit=0).reshape(-1)
        lower = trimmed.apply("StringNormalizer", case_change_action="LOWER", is_case_sensitive=1, locale="C")
        suffixes = [[f"|{place}"] for place in self._source_places.values()]
        return [
            own.apply("Slice", [0], [-1]).reshape(len(suffixes), -1).apply("StringConcat", suffixes)
            for own in (trimmed, lower)
        ]

    def _calendar(self) -> list[Tensor]:
        """For each aspect, the (dates, rows) matrix of its levels."""
        if not (dates := self._schema.names("date")):
            return []
        days = self._columns(dates)
        is_known = days.apply("Abs").apply("Less", np.inf)
        hours = ((days.where(is_known, 0) * 86400).apply("Round") / 3600).apply("Floor")
        whole_days = (hours / 24).apply("Floor").to(np.int64)
        counted = {"month": _months(whole_days), "weekday": whole_days + EPOCH_WEEKDAY, "hour": hours.to(np.int64)}
        return [
            days.graph.constant([*names, ""]).rows((counted[aspect] % len(names)).where(is_known, len(names)))
            for aspect, names in CALENDAR.items()
        ]


def _months(days: Tensor) -> Tensor:
    """From 2 for March to 13 for February. Years that start in March have their leap day last."""
    in_century = ((days + _DAYS_BEFORE_1970) * 4 + 3) % _DAYS_IN_400_YEARS / 4
    in_year = (in_century * 4 + 3) % _DAYS_IN_4_YEARS / 4
    return (in_year * 5 + 2) / _DAYS_IN_5_MONTHS + 2


def _asinh(values: Tensor) -> Tensor:
    """ONNX Runtime's own takes no doubles."""
    return (values.apply("Abs") + (values * values + 1).apply("Sqrt")).apply("Log") * values.apply("Sign")


def _spacings(spelling: str) -> list[str]:
    """ONNX can only trim plain spaces, so other white space is listed: between all the words, two of them, or last."""
    words = spelling.split(" ")
    halves = [(" ".join(words[:at]), " ".join(words[at:])) for at in range(1, len(words))]
    return [
        spelling,
        *(space.join(parts) for space in _OTHER_SPACES for parts in (words, *halves)),
        *(spelling + end for end in "\t\r\n\xa0"),
    ]


def _looked_up(keys: Tensor, codes: dict[str, int], default: int) -> Tensor:
    listed = {"keys_strings": list(codes), "values_int64s": list(codes.values()), "default_int64": default}
    return keys.apply("LabelEncoder", dtype=np.int64, domain=ML_DOMAIN, **listed)
