"""The stored form of k-NN: the training rows, and how their neighbours vote."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from oddsmith.core.probabilities import outputs_for, probabilities
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.features import Features
from oddsmith.features.formulas import Formula
from oddsmith.learners.neighbors.index import Index, Neighborhoods
from oddsmith.learners.neighbors.shortlist import TIE
from oddsmith.learners.neighbors.votes import shares_of, tally
from oddsmith.model.predictors.examples import Examples
from oddsmith.model.predictors.predictor import scores_of
from oddsmith.model.response import Response
from oddsmith.support.errors import ExportError
from oddsmith.support.types import CSR, Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.export.onnx.tensors import Tensor
    from oddsmith.model.export.onnx.tile import Tile
    from oddsmith.model.summary import Findings

_MOST_SHOWN = 5  # neighbours, when a row is explained
_REFUSAL = "k-NN, alone or in a blend,", "Train with --model linear or --model mlp"


@dataclass(frozen=True)
class Vote:
    """How neighbours become scores."""

    k: int
    sharpness: float  # the kth neighbour counts exp(-sharpness) times as much as one at distance 0
    smoothing: float  # the weight of the base rates, as a prior, in units of the nearest neighbour's vote
    base_rates: Array  # each class's share; for a regression, the mean label alone
    temperature: float = 1.0
    noise: float = 0.0  # the share of labels that no neighbour foretells
    response: Response = field(default_factory=Response)  # its family's link makes a score of a regression's mean

    @property
    def n_outputs(self) -> int:
        return outputs_for(len(self.base_rates))

    def scores(self, found: Neighborhoods, targets: Array, weights: Array) -> Array:
        k = min(self.k, int(np.isfinite(found.distances[0]).sum()))
        width = k + np.count_nonzero((found.distances[:, k:] <= found.distances[:, k - 1 : k] * TIE).any(axis=0))
        distances, rows = np.ascontiguousarray(found.distances[:, :width]), np.ascontiguousarray(found.rows[:, :width])
        reach = distances[:, k - 1 : k]
        votes = np.minimum(distances, reach) - distances[:, :1]
        votes *= -self.sharpness / np.where(reach > 0, reach, 1.0)
        votes = np.exp(votes) * k * weights[rows] * shares_of(distances, k, False)
        total = votes.sum(axis=1, keepdims=True)
        n_classes = len(self.base_rates)
        if n_classes == 1:
            local = np.einsum("ij,ij->i", votes / total, targets[rows])[:, None]
        else:
            local = tally(distances, targets[rows].astype(np.intp), votes / total, n_classes)
        blend = (total * local + self.smoothing * self.base_rates) / (total + self.smoothing)
        if n_classes == 1:
            return np.asarray(self.response.family.link(blend))
        return self.calibrated(scores_of(np.log(blend)))

    def calibrated(self, scores: Array) -> Array:
        """A temperature sharpens the vote, and the noise keeps it from certainty."""
        if not self.noise:
            return self.temperature * scores
        sharpened = probabilities(self.temperature * scores)
        return scores_of(np.log((1 - self.noise) * sharpened + self.noise * self.base_rates))

    def score_all(self, index: Index, queries: Array | CSR, targets: Array, weights: Array) -> Array:
        k = min(self.k, index.n_rows)
        return index.answers(queries, k, lambda found: self.scores(found, targets, weights), self.n_outputs)


@dataclass(frozen=True)
class NeighborsPredictor:
    features: Features
    examples: Examples
    targets: Array
    weights: Array  # with a mean of 1
    metric: str
    vote: Vote
    positions: Array | None = None  # of the examples among the rows that were read, if some were left out or repeated

    def __post_init__(self) -> None:
        if not self.targets.shape == self.weights.shape == (len(self.examples),) or self.vote.k < 1:
            raise ValueError("the training rows do not match their labels")
        if self.positions is not None and self.positions.shape != self.targets.shape:
            raise ValueError("the training rows do not match their positions")
        n_classes = len(self.vote.base_rates)
        if n_classes > 1 and not np.isin(self.targets, np.arange(n_classes)).all():
            raise ValueError("a training row has an unknown class")

    @property
    def n_outputs(self) -> int:
        return self.vote.n_outputs

    @cached_property
    def _index(self) -> Index:
        return Index(self.features.explicit(self.examples.rows(), Notes()), self.metric)

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.neighbors import NeighborsExplainer

        return NeighborsExplainer(self, schema, findings)

    def scores(self, rows: Any, notes: Notes) -> Array:
        return self.vote.score_all(self._index, self.features.explicit(rows, notes), self.targets, self.weights)

    def formula(self) -> Formula:
        raise ExportError(*_REFUSAL)

    def traced(self, tile: "Tile") -> "Tensor":
        raise ExportError(*_REFUSAL)

    def neighbors(self, rows: Any, notes: Notes) -> tuple[Array, Array]:
        """The distances to each row's nearest voters, and their positions in `examples.rows()` and `targets`."""
        return self._index.nearest(self.features.explicit(rows, notes), min(_MOST_SHOWN, self.vote.k))
