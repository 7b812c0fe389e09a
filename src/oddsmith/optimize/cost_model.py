"""Rough running times in nanoseconds, by which solvers choose among methods. They never affect the optimum."""

import numpy as np

from oddsmith.core.shards import Layout
from oddsmith.optimize.objective import Objective

NEGLIGIBLE = 400_000  # too short to be worth saving
_CALL = 40_000  # the fixed cost of one call from Python


def of_pass(layout: Layout, outputs: int) -> float:
    """One pass over the rows: a gradient, or a product with the Hessian."""
    per_entry = max(0.25, 0.04 * outputs) if layout.is_dense else 0.6 + 0.15 * outputs
    return 2 * _CALL + layout.n_entries * per_entry + 3 * outputs * (layout.n_rows + layout.n_columns)


def _of_gram(layout: Layout, n_terms: int | None, share: float, flop: float) -> float:
    """The Gram matrix of a `share` of the rows, over `n_terms` terms or else over all the stored columns."""
    width, filled = (layout.n_columns if n_terms is None else n_terms) + 1, layout.n_entries / max(layout.n_rows, 1) + 1
    by_blas = width * (0.5 + flop * width)
    if n_terms is not None:
        per_row = by_blas + (2 * width if layout.is_dense else 3 * filled)
    else:
        per_row = by_blas if layout.is_dense else min(by_blas + 3 * filled, 0.25 * filled**2)
    return _CALL + layout.n_rows * (3 + share * (15 + per_row)) + 8 * width**2


def _of_factor(size: int) -> float:
    return _CALL + size**2 * (6 + 0.006 * size)


def of_sampled_hessian(objective: Objective, n_terms: int, share: float, n_blocks: int) -> float:
    """Forming and factoring `n_blocks` blocks on a `share` of the rows. Infinite if they do not fit in memory."""
    layout = objective.layout
    if n_blocks * n_terms**2 > layout.most_numbers:
        return np.inf
    on_each_shard = 2 * _CALL * min(of_pass(layout, objective.n_outputs) / 1e6, 16)
    gram = _of_gram(layout, None if n_terms == objective.n_terms else n_terms, share, 0.005)
    return n_blocks * (on_each_shard + gram + _of_factor(n_terms))


def of_exact_hessian(layout: Layout, outputs: int, share: float = 1.0) -> float:
    """Forming and factoring the whole Hessian. Infinite if it does not fit in memory."""
    size = (layout.n_columns + 1) * outputs
    if size**2 > layout.most_numbers:
        return np.inf
    return max(outputs * (outputs - 1) // 2, 1) * _of_gram(layout, None, share, 0.01) + _of_factor(size)
