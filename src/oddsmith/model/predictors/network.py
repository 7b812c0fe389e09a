"""The stored forms of a network, and of an ensemble of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from oddsmith.autodiff.layers.units import ACTIVATIONS, LINEAR, RELU, SIGMOID, TANH, THRESHOLD
from oddsmith.core.inputs import is_sparse
from oddsmith.data.notes import Notes
from oddsmith.data.schema.schema import Schema
from oddsmith.features.features import Features
from oddsmith.features.formulas import Formula
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.scaling import FARTHEST, input_moments, standardise
from oddsmith.model.predictors.numbers import NumberInputs
from oddsmith.support.errors import ExportError
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

if TYPE_CHECKING:
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.export.onnx.tensors import Tensor
    from oddsmith.model.export.onnx.tile import Tile
    from oddsmith.model.summary import Findings

MOST_SPARSE_TERMS = 50_000  # each costs a weight per unit, and every weight is updated at every step
_TILE_ROWS = 20_000  # that are scored together, since their inputs take far more memory than they do
_REFUSAL = "As SQL, a network", "Export it to an .onnx file"


@dataclass(frozen=True)
class NetworkInputs:
    """Which terms a network sees, each as (term − shift) × factor. Sparse terms are not shifted."""

    terms: Array
    shift: Array
    factor: Array
    numbers: NumberInputs | None = None  # further inputs, made of other terms

    @property
    def width(self) -> int:
        return len(self.terms) + (self.numbers.width if self.numbers else 0)

    @property
    def all_terms(self) -> Array:
        return np.concatenate([self.terms, self.numbers.terms]) if self.numbers else self.terms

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
        plain = standardise(chosen, self.shift, self.factor, np.float32)
        if self.numbers is None:
            return plain
        numbers = values[:, self.numbers.terms]
        encoded = self.numbers.of(numbers.toarray() if is_sparse(numbers) else numbers)
        if is_sparse(plain):
            return sparse.hstack([plain, sparse.csr_array(encoded)], "csr")
        return np.hstack([plain, encoded])

    def traced(self, tile: "Tile", features: Features, weights: Array) -> "Tensor":
        """The inputs times the first layer's `weights`, as nodes of an ONNX graph.

        A category's levels are never written out: each row's weights are looked up.
        """
        formulas, n_units = features.number_formulas(), weights.shape[1]
        own_weights, is_number = weights[: len(self.terms)], np.isin(self.terms, list(formulas))
        of_levels = np.zeros((features.n_terms, n_units))
        of_levels[self.terms] = own_weights * (self.factor * ~is_number)[:, None]
        sums = tile.scores(features.formula(of_levels) - self.shift @ of_levels[self.terms], n_units, np.float32)
        if is_number.any():
            numbers = tile.values([formulas[term] for term in self.terms[is_number]])
            numbers = (numbers - self.shift[is_number, None]) * self.factor[is_number, None]
            sums += numbers.clip(-FARTHEST, FARTHEST).to(np.float32).weighed(own_weights[is_number])
        if self.numbers and self.numbers.width:
            numbers = self.numbers.traced(tile.values([formulas[term] for term in self.numbers.terms]))
            sums += numbers.weighed(weights[len(self.terms) :])
        return sums


@dataclass(frozen=True)
class NetworkPredictor:
    features: Features
    inputs: NetworkInputs
    network: Network
    scale: float  # the temperature, or a measurement's spread
    shift: float | Array  # kept apart from the weights, where float32 would round a large mean

    def __post_init__(self) -> None:
        inputs, terms = self.inputs, self.inputs.all_terms
        if not inputs.terms.shape == inputs.shift.shape == inputs.factor.shape == (inputs.terms.size,):
            raise ValueError("the inputs' parts differ in length")
        if inputs.width != len(self.network.weights[0]) or terms.dtype.kind != "i":
            raise ValueError("the network does not match its inputs")
        if terms.min() < 0 or terms.max() >= self.features.n_terms or (np.diff(inputs.terms) <= 0).any():
            raise ValueError("the network's inputs do not match the terms")

    @property
    def n_outputs(self) -> int:
        return self.network.biases[-1].size

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.explainer import Explainer

        return Explainer(self, schema, findings)

    def scores(self, rows: Any, notes: Notes) -> Array:
        return self.scale * self.network.scores(self.inputs.of(self.features.explicit(rows, notes))) + self.shift

    def formula(self) -> Formula:
        raise ExportError(*_REFUSAL)

    def traced(self, tile: "Tile") -> "Tensor":
        (first, *later), biases = self.network.weights, self.network.biases
        sums = self.inputs.traced(tile, self.features, first) + biases[0]
        for weights, bias in zip(later, biases[1:], strict=True):
            sums = _traced_units(sums, self.network.activation).apply("Gemm", weights, bias)
        return sums.to(np.float64) * self.scale + self.shift


def _traced_units(sums: "Tensor", activation: str) -> "Tensor":
    if (kind := ACTIVATIONS[activation]) == THRESHOLD:
        return sums.apply("GreaterOrEqual", 0).to(sums.dtype)
    return sums.apply({RELU: "Relu", TANH: "Tanh", SIGMOID: "Sigmoid", LINEAR: "Identity"}[kind])


@dataclass(frozen=True)
class EnsemblePredictor:
    """The mean score of several networks, each of which reads the rows through features of its own."""

    features: Features  # learnt from all the training rows, to note what is unusual in a new one
    networks: tuple[NetworkPredictor, ...]

    def __post_init__(self) -> None:
        if len({network.n_outputs for network in self.networks}) != 1:
            raise ValueError("the networks' outputs differ")

    @property
    def n_outputs(self) -> int:
        return self.networks[0].n_outputs

    def explainer(self, schema: Schema, findings: "Findings") -> "Explainer":
        from oddsmith.model.explain.explainer import Explainer

        return Explainer(self, schema, findings)

    def scores(self, rows: Any, notes: Notes) -> Array:
        for encoder in self.features.encoders:
            encoder.encode(rows, notes)  # only for its notes
        tiles = [rows[start : start + _TILE_ROWS] for start in range(0, len(rows), _TILE_ROWS)]
        return np.concatenate([self._tile_scores(tile) for tile in tiles])

    def _tile_scores(self, rows: Any) -> Array:
        return np.mean(parallel_map(lambda network: network.scores(rows, Notes()), self.networks), axis=0)

    def formula(self) -> Formula:
        raise ExportError(*_REFUSAL)

    def traced(self, tile: "Tile") -> "Tensor":
        first, *others = (network.traced(tile) for network in self.networks)
        return sum(others, first) / len(self.networks)
