"""The table that `oddsmith predict` writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from oddsmith.core.probabilities import probabilities
from oddsmith.data.notes import Notes, tell
from oddsmith.model.model import Model
from oddsmith.support.errors import OptionError


def prediction_frames(
    model: Model,
    data: Any,
    *,
    keep: Sequence[str] = (),
    cost: Any = None,
    interval: float | None = None,
    **reading: Any,
) -> Iterator[pl.DataFrame]:
    """One row out per row in, a batch at a time: the kept columns, `prediction`, then `p_<class>` for each class.

    With an `interval`, a regression has `low` and `high` too.
    """
    if interval is not None:
        model.require_intervals(interval)
    costs, notes = model.costs_for(cost), Notes()
    names = [f"p_{name}" for name in model.schema.label.classes]
    for batch in model.batches(data, notes, **reading):
        frame = model.prediction_column(batch, costs).to_frame()
        if names:
            frame = frame.hstack(pl.DataFrame(probabilities(batch.scores), names, orient="row"))
        if interval is not None:
            frame = frame.hstack(pl.DataFrame(model.intervals(batch, interval), ["low", "high"], orient="row"))
        kept = {column.name: column for column in map(batch.table.column, keep)}
        for name in kept.keys() & frame.columns:
            raise OptionError(f"--keep {name} clashes with the output's own column {name!r}. Rename it in the data.")
        yield pl.DataFrame([*kept.values(), *frame])
    tell(notes)
