"""The tables that `oddsmith predict` and `oddsmith explain` write."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from oddsmith.data.notes import Notes, tell
from oddsmith.data.table import Table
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
        yield pl.DataFrame([*_kept(batch.table, keep, frame), *frame])
    tell(notes)


def explanation_frames(model: Model, data: Any, *, keep: Sequence[str] = (), **reading: Any) -> Iterator[pl.DataFrame]:
    """The frame of what `Model.explain` gives, a batch at a time. Each of a row's lines starts with its kept cells."""
    if data is not None and model.explainer.explains_rows:
        for table, first, found in model.explained_tables(data, **reading):
            frame = found.to_frame()
            yield pl.DataFrame([*(cells.gather(frame["row"] - first) for cells in _kept(table, keep, frame)), *frame])
        return
    if keep:
        cause = "no DATA is given" if data is None else "this model has none: only linear models and k-NN explain rows"
        raise OptionError(f"--keep copies a column beside each row's reasons, but {cause}. Leave it out.")
    explanation = model.explain(data, **reading)
    tell(explanation.notes)
    yield explanation.to_frame()


def _kept(table: Table, keep: Sequence[str], output: pl.DataFrame) -> list[pl.Series]:
    kept = {column.name: column for column in map(table.column, keep)}
    for name in sorted(kept.keys() & output.columns):
        raise OptionError(f"--keep {name} clashes with the output's own column {name!r}. Rename it in the data.")
    return list(kept.values())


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
