"""The stored form of a network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.core.types import CSR, Array
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.learners.mlp.network import Network

MOST_SPARSE_TERMS = 50_000  # each costs a weight per unit, and every weight is updated at every step
FARTHEST = 1e6  # spreads from the centre; much further, and float32 would overflow inside the network


@dataclass(frozen=True)
class Inputs:
    """Which terms a network sees, each as (term − shift) × factor. Sparse terms are not shifted."""

    terms: Array
    shift: Array
    factor: Array

    @classmethod
    def learn(cls, values: Array | CSR) -> Self:
        """Large terms are scaled down, but small ones only all together: a rare flag or a dim pixel should stay faint."""
        n_rows, n_terms = values.shape
        terms = np.arange(n_terms)
        if is_sparse(values):
            counts = np.bincount(values.indices, minlength=n_terms)
            terms = np.sort(np.argsort(-counts, kind="stable")[:MOST_SPARSE_TERMS])
            squares = np.bincount(values.indices, np.square(values.data, dtype=np.float64), n_terms)[terms]
            shift, spread = np.zeros(len(terms)), np.sqrt(squares / np.maximum(counts[terms], 1))
        else:
            shift = values.mean(axis=0, dtype=np.float64)
            squares = sum(
                np.square(part - shift).sum(axis=0) for part in np.array_split(values, values.size // 2**16 + 1)
            )
            spread = np.sqrt(squares / n_rows)
        factor = 1 / np.maximum(spread, 1)
        row_length = np.sqrt(squares @ factor**2 / n_rows)
        return cls(terms, shift, factor / row_length if 1e-30 < row_length < 1 else factor)

    def of(self, values: Array | CSR) -> Array | CSR:
        if len(self.terms) < values.shape[1]:
            values = values[:, self.terms]
        if is_sparse(values) and not self.shift.any():
            scaled = np.clip(values.data * self.factor[values.indices], -FARTHEST, FARTHEST).astype(np.float32)
            return type(values)((scaled, values.indices, values.indptr), shape=values.shape)
        inputs, height = np.empty(values.shape, np.float32), 2**16 // values.shape[1] + 1
        for start in range(0, len(inputs), height):
            part = values[start : start + height]
            part = (part.toarray() if is_sparse(part) else part) - self.shift
            inputs[start : start + height] = np.clip(part * self.factor, -FARTHEST, FARTHEST)
        return inputs


@dataclass(frozen=True)
class NetworkPredictor:
    features: Features
    inputs: Inputs
    network: Network
    scale: float  # the temperature, or a measurement's spread
    shift: float  # kept apart from the weights, where float32 would round a large mean

    def __post_init__(self) -> None:
        terms, shape = self.inputs.terms, (len(self.network.weights[0]),)
        if not terms.shape == self.inputs.shift.shape == self.inputs.factor.shape == shape or terms.dtype.kind != "i":
            raise ValueError("the network does not match its inputs")
        if terms.min() < 0 or terms.max() >= self.features.n_terms or (np.diff(terms) <= 0).any():
            raise ValueError("the network's inputs do not match the terms")

    @property
    def n_outputs(self) -> int:
        return self.network.biases[-1].size

    def scores(self, rows: Any, notes: Notes) -> Array:
        return self.scale * self.network.scores(self.inputs.of(self.features.explicit(rows, notes))) + self.shift
