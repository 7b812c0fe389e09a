"""Explain any model by how far its scores move when one column's values are shuffled among the rows.

A predictor that can say more gives a subclass of `Explainer`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from oddsmith.analysis.explanation import Explanation, Importance
from oddsmith.analysis.uncertainty.estimates import Term
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.table.sources import Source
from oddsmith.model.explain.reasons import NeighborBatch, ReasonBatch
from oddsmith.model.summary import Findings
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.predictors.predictor import Predictor

_ROWS_SCORED, _TEXTS_SCORED = 20_000, 3000  # over all the columns
_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS = 16, 1000, 1000
_BY_PERMUTATION = "how far the score moves when they are shuffled"

Pieces = list[tuple[str, float]]


@dataclass(frozen=True)
class Explainer:
    predictor: "Predictor"
    schema: Schema
    findings: Findings
    link: str = "identity"
    explains_rows = False

    @property
    def outputs(self) -> tuple[str, ...]:
        """What each score is of: the second of two classes, every class, or the label."""
        label = self.schema.label
        return tuple(label.classes[-self.predictor.n_outputs :]) or (label.name,)

    def study(self, rows: Any, weights: Array) -> Findings:
        """The findings, with what only the training rows can tell."""
        if rows.shape[1] == len(self.schema.names("text")) == 1:  # there is nothing to rank a lone text against
            return self.findings
        return self._study(rows, weights)

    def _study(self, rows: Any, weights: Array) -> Findings:
        return replace(self.findings, importances=permutation_importances(self.predictor, self.schema, rows, weights))

    def whole(self) -> Explanation:
        importances = self.findings.importances
        notes = () if importances else ("There is only one column to rank. For its phrases, train a linear model.",)
        return Explanation(self.outputs, ranking(importances), _BY_PERMUTATION, notes=notes)

    def ranked_on(self, rows: Any, weights: Array) -> Explanation:
        importances = permutation_importances(self.predictor, self.schema, rows, weights)
        return Explanation(self.outputs, ranking(importances), _BY_PERMUTATION)

    def terms(self) -> tuple[Term, ...]:
        """The model's weights, if they can be read."""
        return ()

    def rows(self, heads: pl.DataFrame, rows: Any, scores: Array, costs: Array | None) -> ReasonBatch | NeighborBatch:
        """Explain each row; called only if `explains_rows`. `heads` has each row's number and prediction."""
        raise NotImplementedError

    def pushes(self, row: pl.DataFrame, towards: Array) -> tuple[dict[str, float], dict[str, Pieces]]:
        """How far each column, and each piece of each text, moved one row's scores in the direction `towards`."""
        return {}, {}

    @cached_property
    def _dates(self) -> set[str]:
        return set(self.schema.names("date"))

    def shown(self, column: pl.Series) -> pl.Series:
        """The column for display: with dates as text, and null for missing values."""
        if column.name in self._dates:
            days, places = np.unique(column.to_numpy(), return_inverse=True)
            dates = [None if np.isnan(day) else Source("", "day").show(day) for day in days]
            return pl.Series(dates, dtype=pl.String).gather(places)
        gaps = (column == "").to_numpy() if column.dtype == pl.String else np.isnan(column.to_numpy())
        return column.set(pl.Series(gaps), None) if gaps.any() else column


def ranking(importances: dict[str, float]) -> tuple[Importance, ...]:
    return tuple(map(Importance._make, importances.items()))


def sample_of(n_rows: int, count: int) -> Array:
    """Some rows' positions, in a random but repeatable order."""
    return np.random.default_rng(0).choice(n_rows, min(count, n_rows), replace=False)


def ranked(names: list[str] | Array, sizes: Array) -> dict[str, float]:
    return {str(names[at]): float(sizes[at]) for at in np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS]}


def permutation_importances(predictor: "Predictor", schema: Schema, rows: Any, weights: Array) -> dict[str, float]:
    """The root mean square change over √2, which for an additive model is the deviation of the column's part."""
    columns = _worth_shuffling(rows)
    budget = _TEXTS_SCORED if schema.names("text") else _ROWS_SCORED
    chosen = sample_of(len(weights), int(np.clip(budget // max(len(columns), 1), _FEWEST_ROWS, _MOST_ROWS)))
    scores = predictor.scores(_shuffled_copies(rows[chosen], columns), Notes())
    scores = scores.reshape(len(columns) + 1, len(chosen), -1)
    changes = scores[:-1] - scores[-1]
    if changes.shape[2] > 1:  # what all the classes share moves no prediction
        changes -= changes.mean(axis=2, keepdims=True)
    pair_weights = weights[chosen] * np.roll(weights[chosen], 1)
    sizes = np.sqrt(np.average(np.square(changes).mean(axis=2), axis=1, weights=pair_weights) / 2)
    return ranked(rows.columns if schema.indices is None else schema.indices[columns], sizes)


def _worth_shuffling(rows: Any) -> Array:
    """All of a table's columns, or those of a matrix that are most often not zero."""
    if isinstance(rows, pl.DataFrame):
        return np.arange(rows.width)
    filled = (rows[sample_of(rows.shape[0], _MOST_ROWS)] != 0).sum(axis=0)
    return np.sort(np.argsort(-filled, kind="stable")[: min(np.count_nonzero(filled), _MOST_COLUMNS)])


def _shuffled_copies(rows: Any, columns: Array) -> Any:
    """A copy of the rows for each column, in which each row has that value from the one before; then an intact copy."""
    count = rows.shape[0]
    own = np.tile(np.arange(count), len(columns) + 1)
    copy, before = np.arange(len(own)) // count, (own - 1) % count
    if isinstance(rows, pl.DataFrame):
        return pl.DataFrame([column[np.where(copy == at, before, own)] for at, column in enumerate(rows)])
    from scipy.sparse import csr_array

    changed, copies = np.arange(len(own) - count), rows[own]
    values = rows[:, columns] if isinstance(rows, np.ndarray) else rows[:, columns].toarray()
    places, donated = (changed, columns[copy[changed]]), values[before[changed], copy[changed]]
    if isinstance(copies, np.ndarray):
        copies[places] = donated
        return copies
    return copies + csr_array((donated - values[own[changed], copy[changed]], places), shape=copies.shape)
