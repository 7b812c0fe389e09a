"""Read the source into a temporary file, and learn its schema on the way.

Parsing is most of the cost, so columns that begin as plain numbers are kept parsed. Only if one of them proves to be
something else is the source read a second time.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import polars as pl

from oddsmith.core import progress
from oddsmith.core.errors import DataError
from oddsmith.core.memory import Budget
from oddsmith.core.parts import Parts
from oddsmith.core.store import Saved, Store
from oddsmith.core.threads import in_waves
from oddsmith.core.types import Array
from oddsmith.data.inference import SchemaLearner
from oddsmith.data.notes import Notes
from oddsmith.data.numbers import read_plain
from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema import Rows, Schema
from oddsmith.data.sources import BATCH_BYTES, batches, can_read_again
from oddsmith.data.table import Table, concatenate
from oddsmith.model.large.footprint import TO_TRAIN, regrouped

Result = TypeVar("Result")


@dataclass(frozen=True)
class Portion:
    """One process's share of a source."""

    source: Any
    reading: Reading
    roles: Roles
    budget: Budget
    share: tuple[int, int] = (0, 1)
    begun: Iterator[Table] | None = None  # the first reading, if it has been started

    def tables(self) -> Iterator[Table]:
        size = min(BATCH_BYTES, self.budget.block)
        return batches(self.source, self.reading, label=self.roles.label, size=size, share=self.share)


class _Batch(NamedTuple):
    """A table, with its parsed columns as arrays, which load without a copy."""

    rest: Table
    numbers: dict[str, Array]
    names: list[str]

    @staticmethod
    def of(table: Table, plain: Iterable[str]) -> "_Batch":
        parsed = ((name, read_plain(table, table.columns[name], table.reading.missing)) for name in plain)
        numbers = {name: values for name, values in parsed if values is not None}
        rest = replace(table, cells=table.cells.drop(numbers), numbers={}, notes=Notes())
        return _Batch(rest, numbers, table.cells.columns)

    def table(self) -> Table:
        columns = self.rest.columns | {name: pl.Series(name, values) for name, values in self.numbers.items()}
        return replace(self.rest, cells=pl.DataFrame([columns[name] for name in self.names]))


class Spill:
    """A portion's rows on disk."""

    def __init__(self, portion: Portion, parse: bool) -> None:
        self.budget, self.learner = portion.budget, None
        self.plain: list[str] = []
        self.footprint = 0.0
        self._batches: list[Saved[_Batch]] = []
        store, n_rows = Store(), 0
        for run in regrouped(portion.begun or portion.tables(), self.budget.batch):
            table = concatenate(run)
            self.learner = self.learner or SchemaLearner(table, portion.roles)
            self.learner.add(table)
            if parse and not self._batches and not table.semicolons:
                self.plain = self.learner.plain_numbers()
            self._batches.append(store.save(_Batch.of(table, filter(table.columns.__contains__, self.plain))))
            self.footprint += TO_TRAIN.of(table)
            n_rows += table.n_rows
            progress.report(f"{n_rows:,} rows")

    def __len__(self) -> int:
        return len(self._batches)

    def table(self, position: int) -> Table:
        return self._batches[position].load().table()

    def visit(self, schema: Schema, function: Callable[[Rows], Result]) -> Iterator[Result]:
        """`function` of each batch that has labelled rows, in order."""

        def visit(position: int) -> list[Result]:
            rows = schema.apply(self.table(position), labelled=True)
            return [function(rows)] if rows.n_rows else []

        for results in in_waves(visit, range(len(self)), self.budget.batches_at_once):
            yield from results


def spill(portions: Parts[Portion], source: Any) -> tuple[Parts[Spill], Schema]:
    spills = portions.map(Spill, can_read_again(source))
    found = list(spills.each(attrgetter("learner", "plain")))
    if not (learners := [learner for learner, _ in found if learner]):
        raise DataError("The data has no rows: it is empty, or holds only a header. Check that it was saved whole.")
    schema, parsed = reduce(SchemaLearner.joined, learners).schema(), {name for _, plain in found for name in plain}
    columns = [column for column in schema.columns if column.name in parsed and column.kind != "ignored"]
    if any(column.kind != "number" or column.decimal == "," for column in columns):
        spills = portions.map(_spill_again)
    return spills, schema


def _spill_again(portion: Portion) -> Spill:
    return Spill(replace(portion, begun=None), parse=False)
