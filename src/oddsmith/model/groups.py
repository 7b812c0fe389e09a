"""`test --by`: the scores of each group of rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import ROUND_CEILING, Context
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation import running
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.evaluation.running import OutcomeTally
from oddsmith.data.cells.words import NULLS, are_codes, level_key
from oddsmith.data.names import match_names
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Column, Schema, TypedRows
from oddsmith.data.table import Table
from oddsmith.features.table.sources import Source
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

MISSING, OTHERS = "(missing)", "(others)"
MOST_GROUPS = 1000
_MOST_NUMBERS, _BANDS = 31, 10  # a quantity of more values is cut into bands
_FEWEST_DIGITS = 4  # to which a band's end is rounded
_FEW_ROWS = 30
_LEAST_KEPT = 5000  # rows of a group, however few it had when the groups were fixed
_MOST_CONFUSED = 30  # classes, past which a confusion table for every group would fill memory


class _Bands(NamedTuple):
    cuts: Array
    names: list[str]


class GroupTally:
    """Gathers outcomes by the values of one column.

    The groups are fixed once all the rows have come, or as many as `test` keeps. From then on each has a tally.
    """

    def __init__(self, by: str, schema: Schema, new_tally: Callable[[int], OutcomeTally]) -> None:
        kinds = schema.kinds() if schema.layout == "table" else {}
        self.by = match_names([by], kinds).get(by, by)
        self._kind, self._missing, self._new_tally = kinds.get(self.by, "ignored"), schema.missing, new_tally
        self._waiting: list[tuple[pl.Series, Any]] = []
        self._is_fixed = False
        self._bands: _Bands | None = None
        self._names: dict[Any, str] = {}  # of the group of each value that has one
        self._tallies: dict[str, OutcomeTally] = {}
        self._rows: dict[str, int] = {}

    def add(self, table: Table, rows: TypedRows, outcomes: Any) -> None:
        self._waiting.append((self._values(table, rows), outcomes))
        if self._is_fixed or sum(len(values) for values, _ in self._waiting) > running.MOST_ROWS:
            self._deal()

    def _values(self, table: Table, rows: TypedRows) -> pl.Series:
        """As the model reads them, if it does. A gap is null."""
        if self._kind in ("number", "date"):
            return rows.frame[self.by].fill_nan(None)
        levels = Column(self.by, "category").read(
            table, table.column(self.by), [*self._missing, *table.reading.missing]
        )
        return levels.gather(rows.source_rows).replace("", None)

    def _deal(self) -> None:
        values = pl.concat([values for values, _ in self._waiting])
        if not self._is_fixed:
            self._bands, self._is_fixed = self._bands_for(values), True
        names = self._groups_of(values).fill_null(MISSING)
        for name, size in names.alias("group").value_counts().iter_rows():
            self._rows[name] = self._rows.get(name, 0) + size
            if name not in self._tallies:
                self._tallies[name] = self._new_tally(max(size, _LEAST_KEPT))
        outcomes = type(self._waiting[0][1]).join([own for _, own in self._waiting])
        places = pl.DataFrame({"group": names}).with_row_index().group_by("group").agg("index")
        for name, rows in zip(places["group"], places["index"], strict=True):
            self._tallies[name].add(outcomes.take(rows.to_numpy().astype(np.intp)))
        self._waiting.clear()

    def _bands_for(self, values: pl.Series) -> _Bands | None:
        """Whole numbers that the model does not read may be codes, and are left apart while they can be."""
        numbers = _without_marks(values).drop_nulls().cast(pl.Float64, strict=False)
        if self._kind in ("category", "text") or numbers.has_nulls() or (count := numbers.n_unique()) <= _MOST_NUMBERS:
            return None
        if self._kind == "ignored" and count <= MOST_GROUPS and (numbers % 1 == 0).all():
            return None
        found = numbers.to_numpy()
        cuts = np.unique(np.quantile(found, np.arange(1, _BANDS) / _BANDS, method="inverted_cdf"))
        cuts = cuts[cuts < found.max()] if cuts[0] < found.max() else np.unique(found)[-2:-1]
        if self._kind != "date":
            cuts = np.array([_rounded_up(cut, found[found > cut].min()) for cut in cuts.tolist()])
        shown = list(map(self._shown, cuts.tolist()))
        inner = (f"over {low}, up to {high}" for low, high in pairwise(shown))
        return _Bands(cuts, [f"up to {shown[0]}", *inner, f"over {shown[-1]}"])

    def _shown(self, value: float | str) -> str:
        if isinstance(value, str):
            return value
        return Source("", "day").show(value) if self._kind == "date" else repr(value + 0.0).removesuffix(".0")

    def _groups_of(self, values: pl.Series) -> pl.Series:
        if self._bands:
            numbers = values.cast(pl.Float64, strict=False)
            bands = pl.Series(self._bands.names).gather(np.searchsorted(self._bands.cuts, numbers.to_numpy()))
            return bands.set(numbers.is_null(), OTHERS).set(_without_marks(values).is_null(), None)
        counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
        distinct = counts["value"].to_list()
        any_case = self._kind == "category" and not are_codes([*self._names, *distinct])  # as the model takes them
        spellings = {level_key(name): name for name in self._names.values()}
        for value in distinct:
            if value not in self._names and len(self._names) < MOST_GROUPS:
                self._names[value] = spellings.setdefault(level_key(value), value) if any_case else self._shown(value)
        names = values.replace_strict(self._names, default=OTHERS, return_dtype=pl.String)
        return names.set(values.is_null(), None)

    def evaluations(self, notes: Notes) -> dict[str, Evaluation]:
        """In the order of their values. The user's notes are added to `notes`."""
        if self._waiting:
            self._deal()
        found = {name: self._evaluation(name) for name in list(self._in_order())}
        if self._bands:
            notes.add(f"Column {quoted(self.by)} has many values, so they are grouped in bands of about equal size")
        elif OTHERS in found:
            notes.add(f"Only {MOST_GROUPS:,} values of {quoted(self.by)} have a group. The rarer ones are in {OTHERS}")
        if small := [name for name, own in found.items() if own.rows < _FEW_ROWS]:
            notes.add(f"Some groups have under {_FEW_ROWS} rows, so their scores say little", examples=small)
        return found

    def _in_order(self) -> Iterator[str]:
        names = self._bands.names if self._bands else sorted(self._names.values())
        numbers = pl.Series(names, dtype=pl.String).cast(pl.Float64, strict=False)
        if not numbers.has_nulls():
            names = [names[at] for at in numbers.arg_sort()]
        return filter(self._tallies.__contains__, dict.fromkeys([*names, OTHERS, MISSING]))

    def _evaluation(self, name: str) -> Evaluation:
        """Its measures, without the curves. A group that has no label which the model knows has none."""
        if not (tally := self._tallies.pop(name)).knows_a_label:
            return Evaluation(self._rows[name])
        found = replace(tally.evaluation(), thresholds=None, class_curves=None, by_confidence=None)
        return (
            found
            if found.confusion is None or len(found.confusion) <= _MOST_CONFUSED
            else replace(found, confusion=None)
        )


def _rounded_up(value: float, limit: float) -> float:
    """A number of few digits, from `value` to below `limit`."""
    contexts = (Context(digits, ROUND_CEILING) for digits in range(_FEWEST_DIGITS, 17))
    return next((own for context in contexts if (own := float(context.create_decimal(repr(value)))) < limit), value)


def _without_marks(values: pl.Series) -> pl.Series:
    """Among numbers, NA and the like are gaps. Among words they may be names, as NA is of North America."""
    return values.replace(list(NULLS), None) if values.dtype == pl.String else values
