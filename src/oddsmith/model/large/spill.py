"""Read the source into a temporary file, and learn its schema on the way."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from typing import NamedTuple, TypeVar

import polars as pl

from oddsmith.core import progress
from oddsmith.core.errors import DataError
from oddsmith.core.memory import return_free_memory
from oddsmith.core.parts import Parts
from oddsmith.core.store import Saved, Store
from oddsmith.core.threads import in_waves, overlapped
from oddsmith.core.types import Array
from oddsmith.data.inference import SchemaLearner
from oddsmith.data.notes import Notes
from oddsmith.data.numbers import read_plain
from oddsmith.data.portion import Portion, stayed_numbers
from oddsmith.data.schema import Rows, Schema
from oddsmith.data.table import Table, concatenate
from oddsmith.model.large.footprint import TO_TRAIN, regrouped
from oddsmith.model.large.packing import Coded, Numbers

Result = TypeVar("Result")

_BLOCK_BYTES = 16 << 20


class _Batch(NamedTuple):
    shell: Table  # without its cells
    columns: dict[str, Numbers | Coded]

    @staticmethod
    def of(table: Table, plain: Collection[str]) -> "_Batch":
        def pack(cells: pl.Series) -> Numbers | Coded:
            parsed = cells.name in plain or cells.dtype == pl.Float64
            numbers = read_plain(table, cells, table.reading.missing) if parsed else None
            return Coded.of(cells) if numbers is None else Numbers.of(numbers)

        shell = replace(table, cells=pl.DataFrame(), numbers={}, notes=Notes())
        return _Batch(shell, {name: pack(cells) for name, cells in table.columns.items()})

    def table(self, rows: Array | None) -> Table:
        shell = self.shell if rows is None else self.shell.take(rows)
        return replace(shell, cells=pl.DataFrame({name: packed.cells(rows) for name, packed in self.columns.items()}))


class Spill:
    """A portion's rows on disk."""

    def __init__(self, portion: Portion, plain: tuple[str, ...]) -> None:
        self.budget, self._roles, self._plain, self._store = portion.budget, portion.roles, plain, Store()
        self.learner: SchemaLearner | None = None
        self.footprint, n_rows = 0.0, 0
        self._batches: list[Saved[_Batch]] = []
        for count in overlapped(self._keep, regrouped(portion.tables(plain, _BLOCK_BYTES), self.budget.batch)):
            n_rows += count
            progress.report(f"{n_rows:,} rows")

    def _keep(self, run: list[Table]) -> int:
        table = concatenate(run)
        self.learner = self.learner or SchemaLearner(table, self._roles)
        self.learner.add(table)
        self._batches.append(self._store.save(_Batch.of(table, set(self._plain))))
        self.footprint += TO_TRAIN.of(table)
        return table.n_rows

    def __len__(self) -> int:
        return len(self._batches)

    def table(self, position: int, rows: Array | None = None) -> Table:
        return self._batches[position].load().table(rows)

    def visit(self, schema: Schema, function: Callable[[Rows], Result], *, last: bool = False) -> Iterator[Result]:
        """`function` of each batch that has labelled rows, in order. The `last` visit gives up their space."""

        def visit(position: int) -> list[Result]:
            rows = schema.apply(self.table(position), labelled=True)
            results = [function(rows)] if rows.n_rows else []
            if last:
                self._batches[position].release()
            return results

        return_free_memory()
        for results in in_waves(visit, range(len(self)), self.budget.batches_at_once):
            yield from results
        return_free_memory()


def spill(portions: Parts[Portion]) -> tuple[Parts[Spill], Schema]:
    plain = next(portions.each(Portion.plain_numbers))
    spills = portions.map(Spill, plain)
    if not (learners := list(filter(None, spills.each(attrgetter("learner"))))):
        raise DataError("The data has no rows: it is empty, or holds only a header. Check that it was saved whole.")
    schema = reduce(SchemaLearner.joined, learners).schema()
    return spills if stayed_numbers(plain, schema) else portions.map(Spill, ()), schema
