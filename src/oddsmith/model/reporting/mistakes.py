"""The rows that a model gets most wrong, and what pushed it there."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.analysis.formats import figure
from oddsmith.core.probabilities import log_probabilities, probabilities
from oddsmith.model.drift.naming import show_value
from oddsmith.model.predictors.predictor import labels_of
from oddsmith.report import formats
from oddsmith.report.contents import Mistake, Push
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Batch, Model
    from oddsmith.model.tags import TagModel

_MOST_MISTAKES, _MOST_COLUMNS = 8, 6
_LONGEST_TEXT, _LONGEST_VALUE = 1200, 60  # letters


class _Row(NamedTuple):
    badness: float  # the confidence in the wrong class, or the squared miss
    place: str
    frame: Any  # of this row alone; it has no columns if the model reads a matrix
    scores: Array
    truth: Any
    predicted: Any


class WorstRows:
    """Unless `explained`, no column is blamed: held-out scores come from other fits than the model's."""

    def __init__(self, model: "Model", *, explained: bool = True) -> None:
        self.model, self.explained = model, explained
        self.rows: list[_Row] = []

    def add(self, batch: "Batch", costs: Array | None) -> None:
        wrong, badness, truth, predicted = self._judge(batch, costs)
        for rank in np.argsort(-badness, kind="stable")[:_MOST_MISTAKES]:
            at = int(wrong[rank])
            place = Path(batch.table.place(int(batch.rows.source_rows[at]))).name  # a page names no folder
            row = place, batch.rows.frame.slice(at, 1), batch.scores[at].copy()
            self.rows.append(_Row(badness[rank], *row, truth[at].copy(), predicted[at].copy()))
        self.rows = sorted(self.rows, key=lambda row: -row.badness)[:_MOST_MISTAKES]

    def _judge(self, batch: "Batch", costs: Array | None) -> tuple[Array, Array, Array, Array]:
        """The wrong rows and the badness of each; then every row's label and prediction."""
        model = self.model
        found = Outcomes.of(model.response(batch.whole_scores), *labels_of(batch.rows), model.summary.base_rates, costs)
        wrong = found.predicted != found.targets
        wrong = np.flatnonzero(wrong & (found.targets >= 0) if len(model.classes) else wrong)
        if len(model.classes):
            badness = log_probabilities(batch.scores[wrong])[np.arange(len(wrong)), found.predicted[wrong]]
        else:
            badness = found.losses[wrong]
        return wrong, badness, found.targets, found.predicted

    def mistakes(self) -> list[Mistake]:
        return [self._mistake(row) for row in self.rows]

    def _mistake(self, row: _Row) -> Mistake:
        if not (classes := self.model.schema.label.classes):
            pushes = self._pushes(row.frame, np.ones(1))
            return Mistake(row.place, formats.plain(row.truth), figure(row.predicted), None, pushes)
        towards = np.zeros(len(classes))
        towards[row.predicted], towards[row.truth] = 1.0, -1.0
        pushes = self._pushes(row.frame, towards[-len(row.scores) :])
        probability = float(probabilities(row.scores[None])[0, row.predicted])
        return Mistake(row.place, classes[row.truth], classes[row.predicted], probability, pushes)

    def _pushes(self, frame: Any, towards: Array) -> list[Push]:
        """`towards` weighs the outputs, so that a positive push is one in the wrong direction."""
        model, kinds = self.model, self.model.columns
        if not frame.width:
            return []
        sizes, pieces = model.explainer.pushes(frame, towards) if self.explained else ({}, {})
        words = {name: pieces.get(name, [(frame[name][0], 0.0)]) for name in model.schema.names("text")}
        strength = {name: abs(size) for name, size in sizes.items()} or model.summary.findings.importances
        others = sorted((name for name in frame.columns if name not in words), key=lambda name: -strength.get(name, 0))
        return [Push(name, "", sizes.get(name), _opening(pieces)) for name, pieces in words.items()] + [
            Push(name, formats.shorten(show_value(kinds[name], frame[name][0]), _LONGEST_VALUE), sizes.get(name))
            for name in others[:_MOST_COLUMNS]
        ]


class WorstTagRows(WorstRows):
    """A row is judged, and explained, by the tag that it gets most wrong."""

    model: "TagModel"

    def _judge(self, batch: "Batch", costs: Array | None) -> tuple[Array, Array, Array, Array]:
        truth, chosen = labels_of(batch.rows)[0][:, :-1] > 0, self.model.chosen(batch.scores)
        wrong = np.flatnonzero((truth != chosen).any(axis=1))
        return wrong, _against(batch.scores[wrong], truth[wrong], chosen[wrong]).max(axis=1), truth, chosen

    def _mistake(self, row: _Row) -> Mistake:
        towards, worst = np.zeros(len(row.scores)), _against(row.scores, row.truth, row.predicted).argmax()
        towards[worst] = -1.0 if row.truth[worst] else 1.0
        tags = np.array(self.model.schema.label.classes)
        truth, predicted = (", ".join(tags[own]) or "no tag" for own in (row.truth, row.predicted))
        return Mistake(row.place, truth, predicted, None, self._pushes(row.frame, towards))


def _against(scores: Array, truth: Array, chosen: Array) -> Array:
    """The log odds against the truth, for each tag that was decided wrongly."""
    return np.where(truth == chosen, -np.inf, np.where(truth, -scores, scores))


def worst_rows(model: "Model", *, explained: bool = True) -> WorstRows:
    return (WorstTagRows if model.schema.label.task == "tags" else WorstRows)(model, explained=explained)


def _opening(pieces: list[tuple[str, float]]) -> list[tuple[str, float]]:
    kept: list[tuple[str, float]] = []
    room = _LONGEST_TEXT
    for piece, push in pieces:
        if len(piece) > room:
            return [*kept, (piece[:room] if len(piece) > _LONGEST_VALUE else piece, push), (" …", 0.0)]
        kept.append((piece, push))
        room -= len(piece)
    return kept
