"""A source of training rows, or one process's share of it, and the guess that some of its columns are numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema.inference import SchemaLearner
from oddsmith.data.schema.schema import Schema
from oddsmith.data.sources import BATCH_BYTES, batches
from oddsmith.data.table import Table
from oddsmith.support.memory import Budget

_GUESSING_ROWS = 2000


@dataclass(frozen=True)
class InputSplit:
    source: Any
    reading: Reading
    roles: Roles
    budget: Budget
    share: tuple[int, int] = (0, 1)
    begun: Iterator[Table] | None = None  # the only reading that a pipe allows

    def tables(self, floats: tuple[str, ...] = (), size: int | None = None) -> Iterator[Table]:
        return self.begun or batches(
            self.source,
            self.reading,
            label=self.roles.label,
            mentioned=self.roles.mentioned,
            size=size or min(BATCH_BYTES, self.budget.block),
            share=self.share,
            floats=floats,
        )


class FloatGuess:
    """The columns that begin as numbers, as programs write them, and so are parsed straight into floats.

    That is quicker and smaller than text, but forgets how each was written. If one of them proves to be something
    else, such as a code, the source must be read again.
    """

    def __init__(self, columns: Iterable[str] = ()) -> None:
        self.columns = tuple(columns)
        self._met_text = False

    @staticmethod
    def of(first: Table, roles: Roles) -> "FloatGuess":
        if first.semicolons or first.layout != "table":
            return FloatGuess()
        first = first.where(np.arange(first.n_rows) < _GUESSING_ROWS)
        learner = SchemaLearner(first, roles)
        learner.add(first)
        return FloatGuess(learner.plain_numbers())

    def tables(self, split: InputSplit, size: int | None = None) -> Iterator[Table]:
        for table in split.tables(self.columns, size):
            self._met_text |= table.parsed and len(self.numeric_in(table)) < len(self.columns)
            yield table

    def numeric_in(self, table: Table) -> set[str]:
        """The guessed columns that came as numbers in this table."""
        return {name for name in self.columns if name in table.columns and table.columns[name].dtype != pl.String}

    def held(self, schema: Schema) -> bool:
        """Whether nothing was lost in the tables read so far, from which `schema` was learnt."""
        kinds = {column.kind for column in schema.columns if column.name in self.columns}
        commas = any(column.decimal == "," for column in schema.columns)
        return not self.columns or (kinds <= {"number", "ignored"} and not commas and not self._met_text)


def written_size(table: Table) -> float:
    """About how many bytes its cells take in a CSV file."""
    return table.cells.estimated_size() + table.n_rows * table.cells.width
