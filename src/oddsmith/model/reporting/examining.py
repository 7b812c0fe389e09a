"""One pass over some data, for its scores, its worst mistakes and its drift. It may be a stream."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.model.profiles import Profile, sampled_rows
from oddsmith.model.reporting.columns import bin_names
from oddsmith.model.reporting.mistakes import worst_rows
from oddsmith.report.contents import Drift, Trial
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Batch, HeldOutRows, Model

_SAME_ROWS = "These are the training rows, so no score is taken from them. Give new rows to test the model."


def examine(model: "Model", data: Any, *, cost: Any = None, **reading: Any) -> Trial:
    summary, costs, notes = model.summary, model.costs_for(cost), Notes()
    histograms = _Histograms(summary.profiles, summary.rows)
    worst, worst_held_out = worst_rows(model), worst_rows(model, explained=False)
    outcomes = model.running_outcomes(costs)
    sources: dict[str, None] = {}
    for batch in model.batches(data, notes, labelled=None, **reading):
        sources |= dict.fromkeys(Path(run.name).name for run in batch.table.provenance)
        if batch.rows.targets is not None:
            outcomes.add(model.outcomes(batch, costs))
            worst.add(batch, costs)
            if model.worst_held_out:
                worst_held_out.add(_as_held_out(batch, histograms.rows, model.worst_held_out), costs)
        histograms.add(batch.rows.frame, batch.rows.n_rows)
    if not sources:
        raise DataError("No row of the data has a label. Remove the empty label column to see only the drift.")
    evaluation = outcomes.evaluation() if outcomes.knows_a_label else None
    if evaluation is None:
        notes.add("The data has no labels that the model knows, so no score is taken from it")
    told = [*notes, *(evaluation.notes if evaluation else ())]
    is_training_data = histograms.match_training()
    held_out = is_training_data and model.worst_held_out is not None
    first, *others = sources
    return Trial(
        source=f"{first} and {len(others):,} more" if others else first,
        evaluation=evaluation,
        mistakes=(worst_held_out if held_out else worst).mistakes(),
        drifts=histograms.drifts(),
        notes=[*told, _SAME_ROWS] if is_training_data else told,
        is_training_data=is_training_data,
        mistakes_are_held_out=held_out,
    )


def _as_held_out(batch: "Batch", first_row: int, known: "HeldOutRows") -> "Batch":
    """The batch's rows that had the highest losses in validation, if it is the training table, with those scores."""
    places = known.positions - first_row
    inside = (places >= 0) & (places < batch.rows.n_rows)
    rows = replace(batch.rows.take(places[inside]), exposures=None)  # the scores include them
    return batch._replace(rows=rows, scores=known.scores[inside].astype(np.float64))


class _Histograms:
    """Each column's histogram over all the rows, and over the positions that were sampled in training."""

    def __init__(self, profiles: tuple[Profile, ...], training_rows: int) -> None:
        self.profiles, self.training_rows, self.rows = profiles, training_rows, 0
        self.positions = sampled_rows(training_rows)
        self.whole: list[Array] = [np.zeros_like(profile.counts) for profile in profiles]
        self.sampled: list[Array] = [np.zeros_like(profile.counts) for profile in profiles]

    def add(self, frame: Any, n_rows: int) -> None:
        places = self.positions[(self.positions >= self.rows) & (self.positions < self.rows + n_rows)] - self.rows
        for profile, whole, sampled in zip(self.profiles, self.whole, self.sampled, strict=True):
            whole += profile.count(frame[profile.name])
            sampled += profile.count(frame[profile.name][places])
        self.rows += n_rows

    def match_training(self) -> bool:
        same = (np.array_equal(own.counts, found) for own, found in zip(self.profiles, self.sampled, strict=True))
        return bool(self.profiles) and self.rows == self.training_rows and all(same)

    def drifts(self) -> list[Drift]:
        found = [
            Drift(profile.name, profile.drift(counts), bin_names(profile), profile.counts, counts)
            for profile, counts in zip(self.profiles, self.whole, strict=True)
        ]
        return sorted(found, key=lambda drift: -drift.stability_index)
