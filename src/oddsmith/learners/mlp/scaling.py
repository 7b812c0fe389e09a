"""The units in which a network is trained, so that one rate suits any data."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from oddsmith.core.families import Family
from oddsmith.core.inputs import WeightedRows, require_finite
from oddsmith.core.matrix.moments import column_moments, require_finite_spreads
from oddsmith.learners.mlp.batches import sample_of
from oddsmith.learners.mlp.network import Network
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

FARTHEST = 1e6  # spreads from the centre; much further, and float32 would overflow inside the network
_CACHED_ENTRIES = 2**16
LARGE = 10.0  # a column whose root mean square is above this swamps the starting weights


def input_moments(X: Array | CSR, weights: Array) -> tuple[Array, Array, Array]:
    """Each column's centre, its mean square about that, and the weight of the rows that were measured.

    Sparse columns are not centred, and are measured over the rows that hold them.
    """
    moments = column_moments([(X, weights)])
    if isinstance(X, np.ndarray):
        return moments.mean.copy(), moments.variance.copy(), moments.stored_weight
    squares = moments.mean_square() * weights.sum()
    return np.zeros(X.shape[1]), squares / np.maximum(moments.stored_weight, 1e-300), moments.stored_weight


def standardise(X: Array | CSR, centre: Array, factor: Array, dtype: Any) -> Array | CSR:
    """(X − centre) × factor. Sparse rows stay sparse if the centre is 0."""
    if not isinstance(X, np.ndarray) and not centre.any():
        scaled = np.clip(X.data * factor[X.indices], -FARTHEST, FARTHEST).astype(dtype, copy=False)
        return type(X)((scaled, X.indices, X.indptr), shape=X.shape)
    result = np.empty(X.shape, dtype)

    @np.errstate(all="ignore")
    def fill(ends: tuple[int, int]) -> None:
        rows = slice(*ends)
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        result[rows] = np.clip((block - centre) * factor, -FARTHEST, FARTHEST)

    parallel_map(fill, even_ranges(len(result), min(result.size // _CACHED_ENTRIES, len(result) // 32)))
    return result


class InputScaling(NamedTuple):
    """Each input is seen as (x − centre) / spread. Sparse ones have a centre of 0."""

    centre: Array
    spread: Array

    @classmethod
    def of(cls, X: Array | CSR, weights: Array) -> Self:
        """Measure the columns. None is scaled up, since a rare flag should stay faint."""
        centre, mean_square, _ = input_moments(X, weights)
        constant = np.sqrt(mean_square) <= 1e-12 * np.abs(centre)  # later rows may vary, on the scale of the value
        return cls(centre, np.maximum(np.where(constant, np.abs(centre), np.sqrt(mean_square)), 1.0))

    def inverse(self) -> Self:
        return type(self)(-self.centre / self.spread, 1 / self.spread)

    def folded(self, network: Network) -> Network:
        """The network that does with raw inputs what this one does with standardised ones."""
        weights = (network.weights[0] / self.spread[:, None]).astype(network.dtype)
        biases = (network.biases[0] - self.centre @ weights).astype(network.dtype)
        return replace(network, weights=(weights, *network.weights[1:]), biases=(biases, *network.biases[1:]))


class NetworkScaling(NamedTuple):
    """The network learns (target − shift) / scale, from inputs that may be standardised too."""

    scores: Array  # the best constant ones, from which training starts
    family: Family
    scale: float = 1.0
    shift: float = 0.0
    columns: InputScaling | None = None

    @classmethod
    def of(cls, rows: WeightedRows, family: Family, n_outputs: int) -> Self:
        """Only squared error is the same loss in any units, so only its targets are standardised."""
        if family.has_classes:  # half a row is added to each, as a stream's first rows may lack a class
            logs = np.log(np.bincount(rows.targets.astype(np.intp), rows.weights, max(n_outputs, 2)) + 0.5)
            return cls(np.diff(logs) if n_outputs == 1 else logs - logs.mean(), family)
        if not family.is_quadratic:
            return cls(family.best_constant(rows.targets, rows.weights), family)
        mean = float(np.average(rows.targets, weights=rows.weights))
        spread = float(np.sqrt(np.average((rows.targets - mean) ** 2, weights=rows.weights)))
        return cls(np.zeros(1), family, spread if spread > 1e-12 * abs(mean) else 1.0, mean)

    def with_inputs(self, rows: WeightedRows) -> Self:
        """Standardise the inputs too, if a sample shows that any is large. It costs a copy of them."""
        sample = sample_of(rows)
        with np.errstate(all="ignore"):
            centre, mean_square, _ = input_moments(sample.X, sample.weights)
            if (centre**2 + mean_square).max() <= LARGE**2:
                return self
            require_finite(rows.X)
            columns = InputScaling.of(rows.X, rows.weights)
        require_finite_spreads(columns.spread)
        return self._replace(columns=columns)

    def baseline_loss(self, rows: WeightedRows) -> float:
        """The mean loss of a network whose scores are all 0."""
        if self.family.has_classes:
            return float(np.log(max(len(self.scores), 2)))
        deviances = self.family.deviance(np.zeros(len(rows.targets)), (rows.targets - self.shift) / self.scale)
        return float(np.average(deviances, weights=rows.weights)) / 2

    def standardised(self, rows: WeightedRows) -> WeightedRows:
        X = rows.X
        if self.columns:
            X = standardise(X, self.columns.centre, 1 / self.columns.spread, X.dtype)
        return WeightedRows(X, (rows.targets - self.shift) / self.scale, rows.weights)

    def restored(self, network: Network) -> Network:
        """A copy that works in the data's own units."""
        network = network.rescaled(self.scale, self.shift)
        return self.columns.folded(network) if self.columns else network

    def adopted(self, network: Network) -> Network:
        """The reverse of `restored`."""
        network = network.rescaled(1 / self.scale, -self.shift / self.scale)
        return self.columns.inverse().folded(network) if self.columns else network
