"""Measure and standardise a network's inputs, dense or sparse, with no temporary as large as they are."""

from typing import Any

import numpy as np

from oddsmith.core.matrix.moments import column_moments
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

FARTHEST = 1e6  # spreads from the centre; much further, and float32 would overflow inside the network
_CACHED_ENTRIES = 2**16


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
