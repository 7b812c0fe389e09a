"""A network's weights, and the one forward pass that both predicts and is differentiated."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np

from oddsmith.autodiff.graph import Value
from oddsmith.autodiff.layers.products import SparseRows, affine
from oddsmith.autodiff.layers.units import ACTIVATIONS, RELU, SIGMOID, activate
from oddsmith.core.inputs import is_sparse
from oddsmith.support.errors import DataError
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

CHUNK = 1024  # rows that are predicted together
GAINS = {RELU: 2.0, SIGMOID: 4.0}  # on the starting weights' variance, for what these units lose of their signal


def forward(
    x: Value,
    weights: Sequence[Value],
    biases: Sequence[Value],
    activation: str,
    thin: Callable[[Value, int], Value] = lambda units, layer: units,
) -> list[Value]:
    """Each hidden layer's units, then the scores. `thin` applies dropout."""
    layers = []
    for layer in range(len(weights) - 1):
        x = thin(activate(affine(x, weights[layer], biases[layer]), activation), layer)
        layers.append(x)
    return [*layers, affine(x, weights[-1], biases[-1])]


@dataclass(frozen=True)
class Network:
    weights: tuple[Array, ...]  # each layer's, as (inputs, units)
    biases: tuple[Array, ...]  # each layer's, as (1, units)
    activation: str

    def __post_init__(self) -> None:
        """The kernels check no bounds."""
        shapes = [array.shape for array in self.weights]
        if (
            not shapes
            or any(len(shape) != 2 or 0 in shape for shape in shapes)
            or any(earlier[1] != later[0] for earlier, later in pairwise(shapes))
            or [bias.shape for bias in self.biases] != [(1, shape[1]) for shape in shapes]
        ):
            raise DataError(
                f"Weights of shapes {shapes} and biases of sizes {[bias.size for bias in self.biases]} do not make a "
                "network. Each layer needs weights of shape (inputs, units) and one bias per unit."
            )
        usable = (array.dtype == self.dtype and array.flags.c_contiguous for array in self.parameters)
        if self.dtype not in (np.float32, np.float64) or not all(usable) or self.activation not in ACTIVATIONS:
            raise DataError("A network needs a known activation, and C-ordered weights of one floating-point dtype.")

    @classmethod
    def random(cls, inputs: int, hidden: Sequence[int], scores: Array, activation: str, dtype: Any, seed: int) -> Self:
        """Glorot's uniform start. The last biases are `scores`, so that no epochs go on learning the base rates."""
        random = np.random.default_rng(seed)
        weights, biases = [], []
        gains = [GAINS.get(ACTIVATIONS[activation], 1.0)] * len(hidden) + [1.0]
        for shape, gain in zip(pairwise((inputs, *hidden, len(scores))), gains, strict=True):
            bound = np.sqrt(6 * gain / sum(shape))
            weights.append(random.uniform(-bound, bound, shape).astype(dtype, copy=False))
            biases.append(random.uniform(-bound, bound, (1, shape[1])).astype(dtype))
        biases[-1][0] = scores
        return cls(tuple(weights), tuple(biases), activation)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.weights[0].dtype

    @property
    def parameters(self) -> tuple[Array, ...]:
        return (*self.weights, *self.biases)

    def rescaled(self, factor: float = 1.0, shift: float = 0.0) -> Self:
        """A copy whose scores are `factor` times these, plus `shift`."""
        weights = (*map(np.copy, self.weights[:-1]), self.weights[-1] * float(factor))
        biases = (*map(np.copy, self.biases[:-1]), self.biases[-1] * float(factor) + float(shift))
        return type(self)(weights, biases, self.activation)

    def layers(self, X: Array | CSR, which: slice) -> list[Array]:
        """The values of those layers, for every row."""
        if X.shape[1] != len(self.weights[0]):
            raise DataError(f"The network has {len(self.weights[0])} inputs, but is given {X.shape[1]} columns.")
        results = [np.empty((X.shape[0], bias.size), self.dtype) for bias in self.biases[which]]

        def fill(start: int) -> None:
            rows = X[start : start + CHUNK]
            x = SparseRows.of(rows, self.dtype) if is_sparse(X) else np.ascontiguousarray(rows, self.dtype)
            layers = forward(x, self.weights, self.biases, self.activation)
            for result, units in zip(results, layers[which], strict=True):
                result[start : start + CHUNK] = units

        parallel_map(fill, range(0, X.shape[0], CHUNK))
        return results

    def scores(self, X: Array | CSR) -> Array:
        return self.layers(X, slice(-1, None))[0].astype(np.float64)
