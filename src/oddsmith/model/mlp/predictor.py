"""The stored form of a network."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from oddsmith.core.inputs import is_sparse
from oddsmith.core.threads import even_ranges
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
        """Large terms are scaled down, but small ones only all together: a rare flag should stay faint."""
        n_rows, n_terms = values.shape
        if isinstance(values, np.ndarray):
            terms, shift, counts = np.arange(n_terms), values.mean(axis=0, dtype=np.float64), np.full(n_terms, n_rows)
            squares = np.sum([np.square(values[rows] - shift).sum(axis=0) for rows in _blocks(values)], axis=0)
        else:
            counts = np.bincount(values.indices, minlength=n_terms)
            terms = np.sort(np.argsort(-counts, kind="stable")[:MOST_SPARSE_TERMS])
            shift = np.zeros(len(terms))
            squares = np.bincount(values.indices, np.square(values.data, dtype=np.float64), n_terms)[terms]
        factor = 1 / np.maximum(np.sqrt(squares / np.maximum(counts[terms], 1)), 1)
        row_length = np.sqrt(squares @ factor**2 / n_rows)
        return cls(terms, shift, factor / row_length if 1e-30 < row_length < 1 else factor)

    def of(self, values: Any) -> Array | CSR:
        """The network's float32 inputs, from all the terms' values."""
        if len(self.terms) < values.shape[1]:
            values = values[:, self.terms]
        if is_sparse(values) and not self.shift.any():
            scaled = np.clip(values.data * self.factor[values.indices], -FARTHEST, FARTHEST).astype(np.float32)
            return type(values)((scaled, values.indices, values.indptr), shape=values.shape)
        inputs = np.empty(values.shape, np.float32)
        for rows in _blocks(values):
            block = values[rows].toarray() if is_sparse(values) else values[rows]
            inputs[rows] = np.clip((block - self.shift) * self.factor, -FARTHEST, FARTHEST)
        return inputs


def _blocks(values: Array | CSR) -> list[slice]:
    """Runs of rows whose float64 temporaries stay in cache."""
    n_rows, n_terms = values.shape
    return [slice(*ends) for ends in even_ranges(n_rows, n_rows * n_terms // 2**16)]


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
