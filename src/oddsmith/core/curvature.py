"""The second derivative and the conjugate of the convex losses, over arrays of rows.

A row's `curvatures` are its loss's second derivative or, for softmax, the probabilities p: that Hessian is
diag(p) − p pᵀ.
"""

import math

import numpy as np

from oddsmith.core.losses import Loss, ScalarLoss, Softmax, Squared, probabilities, terms
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array


def curvatures(loss: Loss, scores: Array, targets: Array) -> Array:
    if isinstance(loss, Softmax):
        return probabilities(scores)
    out = np.empty_like(scores)
    _fill_curvatures(loss, scores.ravel(), targets, out.ravel())
    return out


@kernel
def _fill_curvatures(loss: ScalarLoss, scores: Array, targets: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = terms(loss, scores[row], targets[row])[2]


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
def bend(curvatures: Array, weights: Array, changes: Array) -> float:
    """Turn each row's change of scores u into the change of its weighted slopes, w H u. Returns Σ w uᵀ H u."""
    total = 0.0
    if curvatures.shape[1] == 1:
        flat_curvatures, flat_changes = curvatures.reshape(-1), changes.reshape(-1)
        for row in range(len(weights)):
            bent = weights[row] * flat_curvatures[row] * flat_changes[row]
            total += bent * flat_changes[row]
            flat_changes[row] = bent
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


def dual_cost(loss: Loss, scores: Array, weights: Array, shifts: Array, keep: float = 0.0) -> float:
    """The Fenchel-Young gap between the scores and their weighted slopes plus `shifts`.

    For cross-entropy that is Σ w KL(q ‖ p), with q = p + shift / w. It is infinite if any q is below `keep` × p.
    """
    if isinstance(loss, Squared):
        present = weights > 0
        return float(np.sum(shifts[present, 0] ** 2 / weights[present]) / 2)
    return _divergence(probabilities(scores), weights, shifts * (-1.0, 1.0) if shifts.shape[1] == 1 else shifts, keep)


@kernel
def _divergence(probabilities: Array, weights: Array, shifts: Array, keep: float) -> float:
    total = 0.0
    for row in range(len(weights)):
        for k in range(probabilities.shape[1]):
            if shifts[row, k] == 0:
                continue
            mass = weights[row] * probabilities[row, k]
            growth = shifts[row, k] / mass
            if not keep - 1 <= growth < np.inf:
                return np.inf
            if abs(growth) < 0.01 or growth == -1:  # bounds the formula below from above, and does not cancel
                total += mass * growth * growth / 2 * (1 + max(-growth, 0.0))
            else:
                total += mass * ((1 + growth) * math.log1p(growth) - growth)
    return total
