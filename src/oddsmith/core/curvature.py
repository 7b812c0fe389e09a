"""The second derivative and the conjugate of a family's loss, over arrays of rows.

A row's `curvatures` are its loss's second derivative or, for softmax, the probabilities p: that Hessian is
diag(p) − p pᵀ.
"""

import numpy as np

from oddsmith.core.elementwise import divergence
from oddsmith.core.families import Family
from oddsmith.core.losses import compiled_probabilities, fenchel_gap, value_and_derivatives
from oddsmith.native.intrinsics import flattened
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array


def curvatures(family: Family, scores: Array, targets: Array) -> Array:
    if scores.shape[1] > 1:
        return compiled_probabilities(scores)
    out = np.empty_like(scores)
    _fill_curvatures(family, scores.ravel(), targets, out.ravel())
    return out


@kernel
def _fill_curvatures(family: Family, scores: Array, targets: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = value_and_derivatives(family, scores[row], targets[row])[2]


def diagonal(curvatures: Array, outputs: Array | None = None) -> Array:
    """The diagonal of each row's Hessian, or its places for some `outputs`."""
    if curvatures.shape[1] == 1:
        return curvatures
    chosen = curvatures if outputs is None else curvatures.take(outputs, axis=1)
    return chosen * (1 - chosen)


def summed(curvatures: Array, weights: Array) -> Array:
    """The weighted sum of the rows' Hessians."""
    if curvatures.shape[1] == 1:
        return (weights @ curvatures)[None]
    hessian = (curvatures.T * -weights) @ curvatures
    np.fill_diagonal(hessian, 0.0)
    np.fill_diagonal(hessian, -hessian.sum(axis=1))  # unlike p − p², this does not cancel
    return hessian


@kernel(reorder=True)
def apply_hessian(curvatures: Array, weights: Array, changes: Array) -> float:
    """Turn each row's change of scores u into the change of its weighted slopes, w H u. Returns Σ w uᵀ H u."""
    total = 0.0
    if curvatures.shape[1] == 1:
        flat_curvatures, flat_changes = flattened(curvatures), flattened(changes)
        for row in range(len(weights)):
            shift = weights[row] * flat_curvatures[row] * flat_changes[row]
            total += shift * flat_changes[row]
            flat_changes[row] = shift
        return total
    for row in range(len(weights)):
        likeliest = mean = 0.0
        for k in range(curvatures.shape[1]):
            likeliest += changes[row, k] if curvatures[row, k] > 0.5 else 0.0
        for k in range(curvatures.shape[1]):
            changes[row, k] -= likeliest  # or else a near-certain class would cancel with the mean
            mean += curvatures[row, k] * changes[row, k]
        for k in range(curvatures.shape[1]):
            change = changes[row, k] - mean
            changes[row, k] = weights[row] * curvatures[row, k] * change
            total += changes[row, k] * change
    return total


def summed_fenchel_gaps(
    family: Family, scores: Array, targets: Array, weights: Array, shifts: Array, floor: float = 0.0
) -> float:
    """The rows' part of the duality gap, where the dual point is their weighted slopes plus `shifts`."""
    if scores.shape[1] > 1:
        return _softmax_gaps(compiled_probabilities(scores), weights, shifts, floor)
    gaps = np.empty(len(weights))
    _fill_row_gaps(family, scores.ravel(), targets, weights, shifts.ravel(), floor, gaps)
    return float(gaps.sum())


@kernel(reorder=True)
def _fill_row_gaps(
    family: Family, scores: Array, targets: Array, weights: Array, shifts: Array, floor: float, gaps: Array
) -> None:
    for row in range(len(weights)):
        gap = weights[row] * fenchel_gap(family, scores[row], targets[row], shifts[row] / weights[row], floor)
        gaps[row] = 0.0 if shifts[row] == 0 else gap


@kernel(reorder=True)
def _softmax_gaps(probabilities: Array, weights: Array, shifts: Array, floor: float) -> float:
    """Σ w KL(q ‖ p), with q = p + shift / w."""
    total = 0.0
    for row in range(len(weights)):
        for k in range(probabilities.shape[1]):
            total += divergence(weights[row] * probabilities[row, k], shifts[row, k], floor)
    return total
