"""A source of training rows, or one process's share of it.

Parsing is most of the cost of reading, so columns that begin as plain numbers are read straight into floats. Only if
one of them proves to be something else is the source read a second time.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema.inference import SchemaLearner
from oddsmith.data.schema.schema import Schema
from oddsmith.data.sources import BATCH_BYTES, batches
from oddsmith.data.table import Table
from oddsmith.support.memory import Budget

_GLANCE = 2000  # rows


@dataclass(frozen=True)
class InputSplit:
    source: Any
    reading: Reading
    roles: Roles
    budget: Budget
    share: tuple[int, int] = (0, 1)
    begun: Iterator[Table] | None = None  # the only reading that a pipe allows

    def tables(self, numbers: tuple[str, ...] = (), size: int | None = None) -> Iterator[Table]:
        size, label = size or min(BATCH_BYTES, self.budget.block), self.roles.label
        return self.begun or batches(
            self.source, self.reading, label=label, size=size, share=self.share, numbers=numbers
        )


def written_size(table: Table) -> float:
    """About how many bytes its cells take in a CSV file."""
    return table.cells.estimated_size() + table.n_rows * table.cells.width


def plain_numbers(first: Table, roles: Roles) -> tuple[str, ...]:
    """The columns that begin as numbers, as programs write them."""
    if first.semicolons or first.layout != "table":
        return ()
    first = first.where(np.arange(first.n_rows) < _GLANCE)
    learner = SchemaLearner(first, roles)
    learner.add(first)
    return tuple(learner.plain_numbers())


def stayed_numbers(plain: Collection[str], schema: Schema) -> bool:
    """Whether nothing was lost by reading those columns as floats."""
    kinds = {column.kind for column in schema.columns if column.name in plain}
    return not plain or (kinds <= {"number", "ignored"} and all(column.decimal != "," for column in schema.columns))
