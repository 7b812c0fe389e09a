"""Measure and standardise a network's inputs, dense or sparse, with no temporary as large as they are."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

FARTHEST = 1e6  # spreads from the centre; much further, and float32 would overflow inside the network


class Moments(NamedTuple):
    """Sparse columns are not centred, and are measured over the rows that hold them."""

    centre: Array
    mean_square: Array  # about the centre
    mass: Array  # the weight of the rows that were measured

    @classmethod
    def of(cls, X: Array | CSR, weights: Array) -> Self:
        if isinstance(X, np.ndarray):
            mass = np.full(X.shape[1], weights.sum())
            centre = sum(_map_blocks(lambda rows: weights[rows] @ X[rows], X)) / mass
            squares = sum(_map_blocks(lambda rows: weights[rows] @ np.square(X[rows] - centre), X))
            return cls(centre, squares / mass, mass)
        weights = np.repeat(weights, np.diff(X.indptr))
        mass = np.bincount(X.indices, weights, X.shape[1])
        squares = np.bincount(X.indices, weights * np.square(X.data, dtype=np.float64), X.shape[1])
        return cls(np.zeros(X.shape[1]), squares / np.maximum(mass, 1e-300), mass)


def standardise(X: Array | CSR, centre: Array, factor: Array, dtype: Any) -> Array | CSR:
    """(X − centre) × factor. Sparse rows stay sparse if the centre is 0."""
    if not isinstance(X, np.ndarray) and not centre.any():
        scaled = np.clip(X.data * factor[X.indices], -FARTHEST, FARTHEST).astype(dtype, copy=False)
        return type(X)((scaled, X.indices, X.indptr), shape=X.shape)
    result = np.empty(X.shape, dtype)

    def fill(rows: slice) -> None:
        block = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        result[rows] = np.clip((block - centre) * factor, -FARTHEST, FARTHEST)

    _map_blocks(fill, result)
    return result


def _map_blocks(function: Callable[[slice], Any], X: Array) -> list[Any]:
    """Over runs of rows whose float64 temporaries stay in cache. Callers deal with overflow."""
    runs = even_ranges(len(X), min(X.size // 2**16, len(X) // 32))
    return parallel_map(np.errstate(all="ignore")(lambda ends: function(slice(*ends))), runs)
