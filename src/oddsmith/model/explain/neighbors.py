"""Explain k-NN: a row by its nearest training rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from oddsmith.analysis.explanation import Explanation
from oddsmith.data.notes import Notes
from oddsmith.model.explain.explainer import Explainer
from oddsmith.model.explain.reasons import NeighborBatch
from oddsmith.model.summary import Findings
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.predictors.neighbors import NeighborsPredictor


@dataclass(frozen=True)
class NeighborsExplainer(Explainer):
    predictor: "NeighborsPredictor"
    explains_rows = True

    def _study(self, rows: Any, weights: Array) -> Findings:
        """The model keeps its rows, so its columns are ranked only on demand."""
        return self.findings

    def whole(self) -> Explanation:
        return self.ranked_on(self.predictor.examples.rows(), self.predictor.weights)

    def rows(self, heads: pl.DataFrame, rows: Any, scores: Array, costs: Array | None) -> NeighborBatch:
        predictor, classes = self.predictor, self.schema.label.values()
        distances, places = (part.ravel() for part in predictor.neighbors(rows, Notes()))
        targets = predictor.targets[places]
        positions = places if predictor.positions is None else predictor.positions[places]
        labels = pl.Series(classes.tolist()).gather(targets.astype(np.intp)) if len(classes) else targets
        columns = predictor.examples.rows()[places] if self.schema.layout == "table" else ()
        return NeighborBatch(
            heads,
            pl.DataFrame({"training_row": positions + 1, "distance": distances, "label": labels}),
            {column.name: self.shown(column) for column in columns},
        )
