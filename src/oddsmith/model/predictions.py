"""The table that `oddsmith predict` writes."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from oddsmith.data.notes import Notes, tell
from oddsmith.model.model import Model
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array


def prediction_frames(
    model: Model,
    data: Any,
    *,
    keep: Sequence[str] = (),
    cost: Any = None,
    interval: float | None = None,
    top: int | None = None,
    **reading: Any,
) -> Iterator[pl.DataFrame]:
    """One row out per row in, a batch at a time: the kept columns, then those of `prediction_frame`.

    With an `interval`, a regression has `low` and `high` too.
    """
    if interval is not None:
        model.require_intervals(interval)
    if top is not None:
        model.require_top(top)
    costs, notes = model.costs_for(cost), Notes()
    for batch in model.batches(data, notes, **reading):
        frame = prediction_frame(model, batch.whole_scores, costs, top)
        if interval is not None:
            frame = frame.hstack(pl.DataFrame(model.intervals(batch, interval), ["low", "high"], orient="row"))
        kept = {column.name: column for column in map(batch.table.column, keep)}
        for name in kept.keys() & frame.columns:
            raise OptionError(f"--keep {name} clashes with the output's own column {name!r}. Rename it in the data.")
        yield pl.DataFrame([*kept.values(), *frame])
    tell(notes)


def prediction_frame(model: Model, scores: Array, costs: Array | None, top: int | None = None) -> pl.DataFrame:
    """`prediction`, then `p_<class>` for each class or, with `top`, `top_1`, `p_top_1`, `top_2` and so on."""
    columns = [model.prediction_column(scores, costs)]
    if top is not None:
        classes, (positions, chances) = pl.Series(model.classes.tolist()), model.top(scores, top)
        for rank, (own, chance) in enumerate(zip(positions.T, chances.T, strict=True), 1):
            columns += [classes.gather(own).alias(f"top_{rank}"), pl.Series(f"p_top_{rank}", chance)]
    elif names := [f"p_{name}" for name in model.schema.label.classes]:
        columns += pl.DataFrame(model.probabilities(scores), names, orient="row").get_columns()
    return pl.DataFrame(columns)
