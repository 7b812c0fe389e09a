"""One pass over some data, for its scores, its worst mistakes and its drift. It may be a stream."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.data.notes import Notes
from oddsmith.model.drift.watch import DriftWatch
from oddsmith.model.profiles import Profile, sampled_rows
from oddsmith.model.reporting.mistakes import worst_rows
from oddsmith.report.contents import Trial
from oddsmith.support.errors import DataError
from oddsmith.support.reservoir import Reservoir
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Batch, HeldOutRows, Model

_SAME_ROWS = "These are the training rows, so no score is taken from them. Give new rows to test the model."
_TOO_GOOD = "These rows score far better than validation did. If the model was trained on some, the scores flatter it."
_PLOTTED_ROWS = 500
_FAR_BETTER = 0.75  # times the validation loss
_ROWS_PER_STRAY = 2000  # format 1 counted a value within rounding of an edge on its other side


def examine(model: "Model", data: Any, *, cost: Any = None, **reading: Any) -> Trial:
    summary, costs, notes = model.summary, model.costs_for(cost), Notes()
    watch, recogniser = DriftWatch(model), _Recogniser(summary.profiles, summary.rows)
    worst, worst_held_out = worst_rows(model), worst_rows(model, explained=False)
    outcomes = model.running_outcomes(costs)
    reservoir, sample = Reservoir(_PLOTTED_ROWS), np.empty((0, 2))
    sources: dict[str, None] = {}
    for batch in model.batches(data, notes, labelled=None, **reading):
        sources |= dict.fromkeys(Path(run.name).name for run in batch.table.provenance)
        if batch.rows.targets is not None:
            outcomes.add(model.outcomes(batch, costs))
            worst.add(batch, costs)
            if not len(model.classes):
                added, kept = reservoir.admit(batch.rows.n_rows)
                sample = np.vstack([sample, np.c_[model.estimates(batch), batch.rows.targets][added]])[kept]
            if model.worst_held_out:
                worst_held_out.add(_as_held_out(batch, recogniser.rows, model.worst_held_out), costs)
        watch.add(batch)
        recogniser.add(batch.rows.frame, batch.rows.n_rows)
    if not sources:
        raise DataError("No row of the data has a label. Remove the empty label column to see only the drift.")
    evaluation = outcomes.evaluation() if outcomes.knows_a_label else None
    if evaluation is None:
        notes.add("The data has no labels that the model knows, so no score is taken from it")
    told = [*notes, *(evaluation.notes if evaluation else ())]
    is_training_data = recogniser.saw_training_table()
    held_out = is_training_data and model.worst_held_out is not None
    first, *others = sources
    return Trial(
        source=f"{first} and {len(others):,} more" if others else first,
        evaluation=evaluation,
        mistakes=(worst_held_out if held_out else worst).mistakes(),
        drift=watch.drift() if watch.profiles else None,
        notes=[*told, _SAME_ROWS] if is_training_data else [*told, *_doubts(evaluation, summary.validation)],
        is_training_data=is_training_data,
        mistakes_are_held_out=held_out,
        sample=sample if len(sample) else None,
    )


def _doubts(evaluation: Evaluation | None, validation: Evaluation | None) -> list[str]:
    """A part of the training table cannot be recognised, as the model keeps no trace of single rows. But it shows."""
    if evaluation is None or validation is None:
        return []
    loss = "rmse" if validation.log_loss is None else "log_loss"
    now, before = (own.intervals.get(loss, (0.0, np.inf)) for own in (evaluation, validation))
    return [_TOO_GOOD] * bool(
        now[1] < before[0] and evaluation.measures[loss] < _FAR_BETTER * validation.measures[loss]
    )


def _as_held_out(batch: "Batch", first_row: int, known: "HeldOutRows") -> "Batch":
    """The batch's rows that had the highest losses in validation, if it is the training table, with those scores."""
    places = known.positions - first_row
    inside = (places >= 0) & (places < batch.rows.n_rows)
    rows = replace(batch.rows.take(places[inside]), exposures=None)  # the scores include them
    return batch._replace(rows=rows, scores=known.scores[inside].astype(np.float64))


class _Recogniser:
    """Knows the training table by each column's histogram over the positions that were sampled in training."""

    def __init__(self, profiles: tuple[Profile, ...], training_rows: int) -> None:
        self.profiles, self.training_rows, self.rows = profiles, training_rows, 0
        self.positions = sampled_rows(training_rows)
        self.counts: list[Array] = [np.zeros_like(profile.counts) for profile in profiles]

    def add(self, frame: Any, n_rows: int) -> None:
        places = self.positions[(self.positions >= self.rows) & (self.positions < self.rows + n_rows)] - self.rows
        for profile, counts in zip(self.profiles, self.counts, strict=True):
            counts += profile.count(frame[profile.name][places])
        self.rows += n_rows

    def saw_training_table(self) -> bool:
        strays = (np.abs(own.counts - found).sum() for own, found in zip(self.profiles, self.counts, strict=True))
        return self.rows == self.training_rows and max(strays, default=np.inf) <= len(self.positions) // _ROWS_PER_STRAY
