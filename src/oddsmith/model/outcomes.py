"""How a model fared on labelled rows, and which of those rows are independent of each other."""

from typing import TypeVar

import numpy as np

from oddsmith.analysis.evaluation.intervals import ALONE
from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.analysis.evaluation.tags import TagOutcomes
from oddsmith.data.repeats import find_repeats
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.table import Table
from oddsmith.model.predictors.predictor import compared_inputs, labels_of
from oddsmith.support.types import Array

Found = TypeVar("Found", Outcomes, TagOutcomes)


def group_keys(schema: Schema, table: Table, rows: TypedRows) -> Array | None:
    """A hash of each row's `--group`, which is the same in every batch. None if the table has no such column."""
    if schema.group is None or rows.groups is None:
        return None
    names = schema.group.read(table, table.column(schema.group.name), schema.missing).gather(rows.source_rows)
    return np.where((names == "").to_numpy(), np.uint64(ALONE), names.hash().to_numpy())


def with_dependence(outcomes: Found, schema: Schema, table: Table, rows: TypedRows) -> Found:
    """The outcomes, marked so that a group, or the copies of a row, count as one draw."""
    if (groups := group_keys(schema, table, rows)) is not None:
        return outcomes._replace(groups=groups)
    repeats = find_repeats(compared_inputs(rows), *labels_of(rows))
    groups = np.where(repeats.coincide, np.uint64(ALONE), repeats.keys)
    return outcomes._replace(groups=groups, counts=repeats.independent_counts)
