"""The stored form of a network."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.features import Features
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.scaling import input_moments, standardise
from oddsmith.support.types import CSR, Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.summary import Findings

MOST_SPARSE_TERMS = 50_000  # each costs a weight per unit, and every weight is updated at every step


@dataclass(frozen=True)
class Inputs:
    """Which terms a network sees, each as (term − shift) × factor. Sparse terms are not shifted."""

    terms: Array
    shift: Array
    factor: Array

    @classmethod
    def learn(cls, values: Array | CSR) -> Self:
        """Large terms are scaled down, but small ones only all together: a rare flag should stay faint."""
        n_rows, n_terms = values.shape
        shift, mean_square, count = input_moments(values, np.ones(n_rows))
        terms = np.arange(n_terms)
        if is_sparse(values):
            terms = np.sort(np.argsort(-count, kind="stable")[:MOST_SPARSE_TERMS])
        shift, mean_square, count = shift[terms], mean_square[terms], count[terms]
        factor = 1 / np.maximum(np.sqrt(mean_square), 1)
        row_length = np.sqrt(count * mean_square @ factor**2 / n_rows)
        return cls(terms, shift, factor / row_length if 1e-30 < row_length < 1 else factor)

    def of(self, values: Any) -> Array | CSR:
        """The network's float32 inputs, from all the terms' values."""
        chosen = values[:, self.terms] if len(self.terms) < values.shape[1] else values
        return standardise(chosen, self.shift, self.factor, np.float32)


@dataclass(frozen=True)
class NetworkPredictor:
    features: Features
    inputs: Inputs
    network: Network
    scale: float  # the temperature, or a measurement's spread
    shift: float | Array  # kept apart from the weights, where float32 would round a large mean

    def __post_init__(self) -> None:
        terms, shape = self.inputs.terms, (len(self.network.weights[0]),)
        if not terms.shape == self.inputs.shift.shape == self.inputs.factor.shape == shape or terms.dtype.kind != "i":
            raise ValueError("the network does not match its inputs")
        if terms.min() < 0 or terms.max() >= self.features.n_terms or (np.diff(terms) <= 0).any():
            raise ValueError("the network's inputs do not match the terms")

    @property
    def n_outputs(self) -> int:
        return self.network.biases[-1].size

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.explainer import Explainer

        return Explainer(self, schema, findings)

    def scores(self, rows: Any, notes: Notes) -> Array:
        return self.scale * self.network.scores(self.inputs.of(self.features.explicit(rows, notes))) + self.shift
