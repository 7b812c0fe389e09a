"""What one shard adds to each sum that the certified solvers ask for. All is in stored columns."""

from collections.abc import Hashable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.shards import Shard
from oddsmith.core.types import Array


class Linear(NamedTuple):
    """A linear model, or a change to one. Shards file what they work out from it under its `key`."""

    key: Hashable
    weights: Array
    offset: Array


def _blank_scores(shard: Shard, model: Linear) -> Array:
    return np.full((shard.matrix.n_rows, len(model.offset)), model.offset)


def scores(shard: Shard, model: Linear, role: str = "scores") -> Array:
    return shard.recall(role, model.key, lambda: shard.matrix.add_product(model.weights, _blank_scores(shard, model)))


def curvatures(shard: Shard, loss: Loss, model: Linear) -> Array:
    return shard.recall(
        "curvatures", model.key, lambda: curvature.curvatures(loss, scores(shard, model), shard.targets)
    )


def _totals(slopes: Array) -> Array:
    return np.einsum("ik->k", slopes)  # several times quicker than sum(axis=0) on narrow arrays


def target_totals(shard: Shard, n_outputs: int) -> tuple[Array, float]:
    """The weight of each class or, for one output, the weighted sum of the targets; and the whole weight."""
    if n_outputs == 1:
        return np.array([shard.weights @ shard.targets]), shard.weights.sum()
    return np.bincount(shard.targets.astype(np.intp), shard.weights, n_outputs), shard.weights.sum()


def value_and_gradient(shard: Shard, loss: Loss, model: Linear) -> tuple[float, Array, Array]:
    """Reads each tile from memory once, for both products."""
    known = shard.peek("trial", model.key)
    fresh = _blank_scores(shard, model) if known is None else known
    value, sums, slopes = 0.0, np.zeros(model.weights.shape), np.empty_like(fresh)
    for tile in shard.matrix.tiles(len(model.offset)):
        rows = tile.rows
        tile_scores, tile_slopes = fresh[rows], slopes[rows]
        if known is None:
            tile.add_product(model.weights, tile_scores)
        value += evaluate(loss, tile_scores, shard.targets[rows], shard.weights[rows], tile_slopes)
        tile.add_transposed_product(tile_slopes, sums)
    shard.remember("scores", model.key, fresh)
    return value, sums, _totals(slopes)


def value_and_slope(shard: Shard, loss: Loss, model: Linear, direction: Linear, length: float) -> tuple[float, float]:
    """Along a line. Only the first length reads the matrix."""
    changes = scores(shard, direction, "changes")
    moved = changes * length
    moved += scores(shard, model)
    slopes = np.empty_like(shard.remember("trial", (direction.key, length), moved))
    return evaluate(loss, moved, shard.targets, shard.weights, slopes), float(np.vdot(slopes, changes))


def hessian_product(shard: Shard, loss: Loss, model: Linear, direction: Linear) -> tuple[Array, Array]:
    bends, changes, sums = (
        curvatures(shard, loss, model),
        _blank_scores(shard, direction),
        np.zeros(model.weights.shape),
    )
    for tile in shard.matrix.tiles(len(model.offset)):
        tile_changes = changes[tile.rows]
        tile.add_product(direction.weights, tile_changes)
        curvature.bend(bends[tile.rows], shard.weights[tile.rows], tile_changes)
        tile.add_transposed_product(tile_changes, sums)
    return sums, _totals(changes)


def hessian_diagonal(shard: Shard, loss: Loss, model: Linear) -> tuple[Array, Array, Array]:
    """Σ c x², Σ c x and Σ c, for each output's weighted curvature c."""
    masses = curvature.diagonal(curvatures(shard, loss, model)) * shard.weights[:, None]
    return shard.matrix.column_sums(masses, squared=True), shard.matrix.column_sums(masses), _totals(masses)


def grams(shard: Shard, loss: Loss, model: Linear) -> Array:
    """The exact Hessian, with a 1 appended to each row; for softmax, Σ w pₖ pₗ x xᵀ for each pair of classes."""
    bends = curvatures(shard, loss, model)
    pairs = combinations(bends.T, 2)
    found = []
    for masses in bends.T if bends.shape[1] == 1 else (first * second for first, second in pairs):
        masses = masses * shard.weights
        rows = np.flatnonzero(masses > 1e-280)  # less would only make denormals
        found.append(shard.matrix.gram(rows, masses[rows]))
    return np.stack(found)


def intercept_system(shard: Shard, loss: Loss, model: Linear, step: Linear) -> tuple[Array, Array]:
    """What `step` does to the intercept's gradient, to first order; and the intercept's own Hessian."""
    bends, changes = curvatures(shard, loss, model), scores(shard, step, "changes").copy()
    curvature.bend(bends, shard.weights, changes)
    return _totals(changes), curvature.summed(bends, shard.weights)


def dual_point(
    shard: Shard, loss: Loss, model: Linear, step: Linear, correction: Array, keep: float
) -> tuple[float, Array, Array]:
    """The cost of shifting the slopes as `step` would to first order, and what that shift adds to the gradient."""
    shifts = scores(shard, step, "changes") + correction
    curvature.bend(curvatures(shard, loss, model), shard.weights, shifts)
    cost = curvature.dual_cost(loss, scores(shard, model), shard.weights, shifts, keep)
    return cost, shard.matrix.column_sums(shifts), _totals(shifts)
