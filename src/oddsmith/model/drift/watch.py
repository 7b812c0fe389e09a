"""Count new rows into the bins of a model's profiles, batch by batch, and judge each histogram at the end."""

import math
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.drift import PREDICTIONS, Drift, Shift
from oddsmith.analysis.histograms import Difference, Histogram, compare, merged, nearest_between, stability_index
from oddsmith.data.cells.words import NULLS
from oddsmith.model.drift.effects import Moved, effects_of
from oddsmith.model.drift.measures import (
    ROW_TOTALS,
    VOCABULARIES,
    exposure_measure,
    matrix_measures,
    prediction_measures,
    predictions,
)
from oddsmith.model.drift.naming import OTHERS, BinNames
from oddsmith.model.drift.references import reference_profiles
from oddsmith.model.predictors.predictor import inputs_of
from oddsmith.model.profiles import MIN_LEVEL_ROWS, Profile
from oddsmith.support.reservoir import Reservoir
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Batch, Model

FALSE_ALARMS = 0.025  # the most that are expected in a run on fresh rows, over all the measures
LEAST_INDEX = 0.1  # a smaller shift is no drift, however certain
LEAST_INDEX_OF_PREDICTIONS = 0.2  # no rows of training show exactly what the last fit makes of fresh ones
_COUNTED_ROWS, _COUNTED_WIDE_ROWS = 5000, 1500  # of each batch; the fewer for a vocabulary or a matrix
_KEPT_ROWS = 500  # to measure effects on
_FEW_ROWS = 100
_MEASURES = {"text": "length", "words": "new words", "levels": "new levels"}


class _Verdict(NamedTuple):
    before: Array  # the shares that the new rows were compared with
    difference: Difference
    stability_index: float
    drifted: bool


class _Tally:
    """One profile's histogram of the new rows, from a sample of each batch."""

    def __init__(self, profile: Profile) -> None:
        self.profile, self._counts, self._squares = profile, np.zeros(len(profile.counts)), 0.0

    def add(self, values: pl.Series | Array, n_rows: int) -> None:
        self._counts += self.profile.count(values) * (n_rows / len(values))
        self._squares += n_rows**2 / len(values)

    def judged(self, training_rows: int, level: float) -> tuple[Shift, Moved]:
        """Against the nearest of the histograms that fresh rows may follow. To have drifted is to differ from all."""
        profile, n_rows = self.profile, self._counts.sum()
        excess, known = profile.design_effect - 1, profile.histograms
        n_before = 1 / (1 / (profile.effective_rows or profile.counts.sum()) + excess / training_rows)
        after = Histogram(self._counts / n_rows, 1 / min(self._squares / n_rows**2 + excess / n_rows, 1))
        known = known / known.sum(axis=1, keepdims=True)
        between = [nearest_between(known, after.shares)] if len(known) > 1 else []
        candidates = [Histogram(shares, n_before) for shares in (*known, *between)]
        indices = [stability_index(before, after) for before in candidates]
        verdicts = (_judge(profile, candidates[at], after, indices[at], level) for at in np.argsort(indices))
        if (verdict := next(verdicts)).drifted:
            verdict = next((other for other in verdicts if not other.drifted), verdict)
        return _shift(profile, verdict, after.shares), Moved(profile, verdict.before, after.shares)


class DriftWatch:
    """Its memory does not grow with the rows, and no result depends on their labels or weights."""

    def __init__(self, model: "Model") -> None:
        self._model, self.profiles = model, reference_profiles(model)
        self._tallies = [_Tally(profile) for profile in self.profiles]
        self._random, self._n_rows = np.random.default_rng(0), 0
        self._reservoir = Reservoir(_KEPT_ROWS)
        self._frame, self._scores = pl.DataFrame(), np.empty((0, model.predictor.n_outputs))

    def add(self, batch: "Batch") -> None:
        n_rows, model = batch.rows.n_rows, self._model
        chosen = self._random.choice(n_rows, min(n_rows, _COUNTED_ROWS), replace=False)
        predicted = predictions(batch.scores[chosen], model.schema.label, model.response)
        of_predictions = prediction_measures(predicted, model.schema.label)
        inputs = inputs_of(batch.rows)
        if model.schema.exposure and batch.rows.exposures is not None:
            inputs = inputs.with_columns(exposure_measure(model.schema.exposure.name, batch.rows.exposures))
        cells = self._cells(inputs, chosen)
        for tally in self._tallies:
            profile = tally.profile
            values: Any = of_predictions[profile.kind] if profile.is_of_predictions else cells[profile.name]
            if profile.familiar is not None:
                values = VOCABULARIES[profile.kind](values.head(_COUNTED_WIDE_ROWS)).unfamiliar(profile.familiar)
            tally.add(values, n_rows)
        self._keep(batch, inputs)
        self._n_rows += n_rows

    def _cells(self, rows: Any, chosen: Array) -> Any:
        if (indices := self._model.schema.indices) is None:
            return rows[chosen]
        return matrix_measures(rows[chosen[:_COUNTED_WIDE_ROWS]], indices.searchsorted(self._matrix_columns), indices)

    @property
    def _matrix_columns(self) -> list[int]:
        return [int(own.name) for own in self.profiles if not own.is_of_predictions and own.name not in ROW_TOTALS]

    def _keep(self, batch: "Batch", inputs: Any) -> None:
        added, kept = self._reservoir.admit(batch.rows.n_rows)
        self._scores = np.vstack([self._scores, batch.scores[added]])[kept]
        if isinstance(inputs, pl.DataFrame):
            self._frame = self._frame.vstack(inputs[added])[kept]

    def drift(self) -> Drift:
        model, level = self._model, FALSE_ALARMS / max(len(self._tallies), 1)
        of_predictions: list[Shift] = []
        by_column: dict[str, list[tuple[Shift, Moved]]] = {}
        for tally in self._tallies:
            shift, moved = tally.judged(model.summary.rows, level)
            if tally.profile.is_of_predictions:
                of_predictions.append(shift)
            else:
                by_column.setdefault(shift.column, []).append((shift, moved))
        worst = [max(own, key=lambda pair: (pair[0].drifted, pair[0].index)) for own in by_column.values()]
        drifted = [moved for shift, moved in worst if shift.drifted]
        effects = effects_of(model, drifted, self._frame, self._scores, self._n_rows // 4) if drifted else {}
        columns = [_described(self._with_example(*own), by_column[own[0].column], effects) for own in worst]
        if len(columns) == 1 and not columns[0].drifted and model.schema.indices is None:
            columns = [_blamed(columns[0], of_predictions)]
        columns.sort(key=lambda shift: (not shift.drifted, -(shift.effect or 0.0), -shift.index))
        return Drift(self._n_rows, tuple(columns), tuple(of_predictions), bool(len(model.classes)), self._notes())

    def _with_example(self, shift: Shift, moved: Moved) -> Shift:
        """If it is the unlisted levels that have gained, name the commonest."""
        if shift.drifted and shift.gained == OTHERS:
            cells = self._frame[shift.column]
            others = cells.filter(moved.profile.bins_of(cells) == len(moved.profile.levels))
            for level, count in Counter(others.to_list()).most_common(1):
                if count >= MIN_LEVEL_ROWS:
                    return replace(shift, gained=f"other levels, such as {quoted(level)}")
        return shift

    def _notes(self) -> tuple[str, ...]:
        summary, notes = self._model.summary, []
        if (fewest := min(self._n_rows, summary.rows)) < _FEW_ROWS:
            side = "" if fewest == self._n_rows else " training"
            notes.append(f"With so few{side} rows ({fewest}), only a large drift can be told from chance.")
        if not summary.derived_profiles:
            notes.append(
                "This model was trained by Oddsmith 0.1.0, which kept no vocabulary, no matrix's columns and little of "
                "the predictions to compare with. Train it again for a full comparison."
            )
        elif (indices := self._model.schema.indices) is not None and len(indices) > len(self._matrix_columns):
            notes.append(f"Of the {len(indices):,} columns, the {len(self._matrix_columns)} strongest were compared.")
        return tuple(notes)


def _judge(profile: Profile, before: Histogram, after: Histogram, index: float, level: float) -> _Verdict:
    found = compare(before, after, ordered=not profile.has_levels)
    if found.p_value < level:  # on few rows, many bins would hide a shift that is plain in these
        index = max(index, stability_index(merged(before, found.bins), merged(after, found.bins)))
    least = LEAST_INDEX_OF_PREDICTIONS if profile.is_of_predictions else LEAST_INDEX
    return _Verdict(before.shares, found, index, found.p_value < level and index >= least)


def _shift(profile: Profile, verdict: _Verdict, after: Array) -> Shift:
    (p_value, bins), names, trained = verdict.difference, BinNames(profile), profile.counts / profile.counts.sum()
    missing = _missing_bins(profile)
    return Shift(
        column=PREDICTIONS if profile.is_of_predictions else profile.name,
        measure=profile.kind if profile.is_of_predictions else _MEASURES.get(profile.kind, "value"),
        drifted=verdict.drifted,
        index=verdict.stability_index,
        p_value=p_value,
        gained=names.of(bins, verdict.before + after > 0),
        share_before=float(trained[bins].sum()),
        share_after=float(after[bins].sum()),
        bins=names.each(),
        before=trained,
        after=after,
        missing_before=math.fsum(trained[missing]) if missing else None,
        missing_after=math.fsum(after[missing]) if missing else None,
    )


def _missing_bins(profile: Profile) -> list[int]:
    if profile.is_of_predictions or profile.kind == "text":  # an empty text has a length
        return []
    return [at for at, level in enumerate(profile.levels) if level in NULLS] if profile.has_levels else [-1]


def _described(shift: Shift, measures: list[tuple[Shift, Moved]], effects: dict[str, float]) -> Shift:
    """With its column's effect, and the missing shares from whichever measure has them."""
    counted = next((own for own, _ in measures if own.missing_after is not None), shift)
    return replace(_with_missing_of(counted, shift), effect=effects.get(shift.column))


def _blamed(column: Shift, of_predictions: list[Shift]) -> Shift:
    """The predictions of a model of one column can move only if that column has."""
    shift = next((own for own in of_predictions if own.drifted), column)
    return replace(_with_missing_of(column, shift), column=column.column)


def _with_missing_of(source: Shift, shift: Shift) -> Shift:
    return replace(shift, missing_before=source.missing_before, missing_after=source.missing_after)
