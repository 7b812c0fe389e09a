"""Read the source into a temporary file, and learn its schema on the way."""

from collections.abc import Callable, Iterator
from functools import reduce
from operator import attrgetter
from typing import TypeVar

import numpy as np

from oddsmith.data.input_split import FloatGuess, InputSplit, written_size
from oddsmith.data.schema.inference import SchemaLearner
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.table import Table, concatenate
from oddsmith.support import progress
from oddsmith.support.errors import DataError
from oddsmith.support.memory import return_free_memory
from oddsmith.support.partitions import Parts
from oddsmith.support.store import Saved, Store
from oddsmith.support.threads import even_ranges, pipelined
from oddsmith.support.types import Array
from oddsmith.training.out_of_core.footprint import TO_ENCODE, TO_TRAIN, regrouped, score_bytes
from oddsmith.training.out_of_core.packing import Packed

Result = TypeVar("Result")

_FILL = 0.9  # the share of a batch's memory that one block of the file should take, once encoded
_LARGEST_BLOCK = 1 / 8  # the most bytes of the file in a block, as a share of that memory
_LEAST_ROOM = 1e7


class Spill:
    """A split's rows on disk."""

    def __init__(self, split: InputSplit, floats: tuple[str, ...], size: int | None) -> None:
        self.budget, self._roles, self._guess = split.budget, split.roles, FloatGuess(floats)
        self.learner: SchemaLearner | None = None
        self.footprint, self._n_rows = 0.0, 0
        runs = regrouped(self._guess.tables(split, size), self.budget.batch)
        self._batches: list[Saved[Packed]] = []
        for saved in pipelined(Store().save, pipelined(self._pack, runs)):
            self._batches.append(saved)
            progress.report(f"{self._n_rows:,} rows")

    def _pack(self, run: list[Table]) -> Packed:
        table = concatenate(run)
        self.learner = self.learner or SchemaLearner(table, self._roles)
        self.learner.add(table)
        self.footprint, self._n_rows = self.footprint + TO_TRAIN.of(table), self._n_rows + table.n_rows
        return Packed.of(table, self._guess.numeric_in(table))

    def is_faithful(self, schema: Schema) -> bool:
        """Whether the columns that were read as floats did turn out to be plain numbers."""
        return self._guess.held(schema)

    def __len__(self) -> int:
        return len(self._batches)

    def table(self, schema: Schema, position: int, rows: Array | None = None) -> Table:
        packed = self._batches[position].load()
        return (packed.table() if rows is None else packed.take(rows)).filled_out(c.name for c in schema.columns)

    def visit(self, schema: Schema, function: Callable[[TypedRows], Result], *, last: bool = False) -> Iterator[Result]:
        """`function` of each batch that has labelled rows, in order. The `last` visit gives up their space.

        A batch with many classes is cut up, so that there is room for its scores.
        """
        room = max(self.budget.batch / 2, _LEAST_ROOM)

        def visit(position: int) -> list[Result]:
            rows = schema.apply(self.table(schema, position), labelled=True)
            pieces = even_ranges(rows.n_rows, int(rows.n_rows * score_bytes(schema) // room) + 1)
            parts = [rows] if len(pieces) == 1 else (rows.take(np.arange(*piece)) for piece in pieces)
            results = [function(part) for part in parts if part.n_rows]
            if last:
                self._batches[position].release()
            return results

        return_free_memory()
        for results in pipelined(visit, range(len(self)), self.budget.batches_at_once):
            yield from results
        return_free_memory()


def _glance(split: InputSplit) -> tuple[tuple[str, ...], int | None]:
    """The columns to read as floats, and the bytes to read at once: if there are any, a whole batch is quickest."""
    first = None if split.begun else next(split.tables(), None)
    if first is None or not (floats := FloatGuess.of(first, split.roles).columns):
        return (), None
    return floats, int(split.budget.batch * min(_FILL * written_size(first) / TO_ENCODE.of(first), _LARGEST_BLOCK))


def spill(splits: Parts[InputSplit]) -> tuple[Parts[Spill], Schema]:
    floats, size = next(splits.each(_glance))
    spills = splits.map(Spill, floats, size)
    if not (learners := list(filter(None, spills.each(attrgetter("learner"))))):
        raise DataError("The data has no rows: it is empty, or holds only a header. Check that it was saved whole.")
    learner = reduce(SchemaLearner.joined, learners)
    learner.require_uniform(schema := learner.schema())
    return spills if all(spills.each(Spill.is_faithful, schema)) else splits.map(Spill, (), None), schema
