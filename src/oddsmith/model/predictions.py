"""The table that `oddsmith predict` writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from oddsmith.analysis.evaluation.decisions import decide
from oddsmith.core.probabilities import probabilities
from oddsmith.data.notes import Notes
from oddsmith.model.model import Model, tell
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array


def prediction_column(model: Model, scores: Array, costs: Array | None) -> pl.Series:
    if not len(model.classes):
        return pl.Series("prediction", model.response(scores)[:, 0])
    return pl.Series("prediction", model.classes.tolist()).gather(decide(scores, costs))


def prediction_frames(
    model: Model, data: Any, *, keep: Sequence[str] = (), cost: Any = None, **reading: Any
) -> Iterator[pl.DataFrame]:
    """One row out per row in, a batch at a time: the kept columns, `prediction`, then `p_<class>` for each class."""
    costs, notes = model.costs_for(cost), Notes()
    names = [f"p_{name}" for name in model.schema.label.classes]
    for table, _, scores in model.batches(data, notes, **reading):
        frame = prediction_column(model, scores, costs).to_frame()
        if names:
            frame = frame.hstack(pl.DataFrame(probabilities(scores), names, orient="row"))
        kept = {column.name: column for column in map(table.column, keep)}
        for name in kept.keys() & frame.columns:
            raise OptionError(f"--keep {name} clashes with the output's own column {name!r}. Rename it in the data.")
        yield pl.DataFrame([*kept.values(), *frame])
    tell(notes)
