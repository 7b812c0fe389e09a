"""What one shard adds to each sum that the certified solvers ask for. All is in stored columns."""

from collections.abc import Hashable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.shards.shards import Shard
from oddsmith.support.types import Array

_CACHED_SCORES = 2**15


class Linear(NamedTuple):
    """A linear model, or a change to one. Shards file what they work out from it under its `key`."""

    key: Hashable
    weights: Array
    offset: Array


def _offsets(n_rows: int, model: Linear) -> Array:
    return np.full((n_rows, len(model.offset)), model.offset)


def scores(shard: Shard, model: Linear, role: str = "scores") -> Array:
    matrix = shard.matrix
    return shard.recall(role, model.key, lambda: matrix.add_product(model.weights, _offsets(matrix.n_rows, model)))


def curvatures(shard: Shard, loss: Loss, model: Linear) -> Array:
    return shard.recall(
        "curvatures", model.key, lambda: curvature.curvatures(loss, scores(shard, model), shard.targets)
    )


def _totals(slopes: Array) -> Array:
    return np.einsum("ik->k", slopes)  # several times quicker than `sum` on narrow arrays


def target_totals(shard: Shard, n_outputs: int) -> tuple[Array, float]:
    """The weight of each class or, for one output, the weighted sum of the targets; and the whole weight."""
    if n_outputs == 1:
        return np.array([shard.weights @ shard.targets]), shard.weights.sum()
    return np.bincount(shard.targets.astype(np.intp), shard.weights, n_outputs), shard.weights.sum()


def value_and_gradient(shard: Shard, loss: Loss, model: Linear) -> tuple[float, Array, Array]:
    """Reads each tile from memory once, for both products."""
    n_outputs = len(model.offset)
    shard.cache.pop("scores", None)  # their room serves for the new ones
    fresh = np.empty((shard.matrix.n_rows, n_outputs))
    value, sums, totals = 0.0, np.zeros(model.weights.shape), np.zeros(n_outputs)
    for tile in shard.matrix.tiles(n_outputs):
        own = fresh[tile.rows]
        own[:] = model.offset
        slopes, labels = np.empty(own.shape), (shard.targets[tile.rows], shard.weights[tile.rows])
        value += tile.sweep(loss, model.weights, own, labels, slopes, sums)
        totals += _totals(slopes)
    shard.remember("scores", model.key, fresh)
    return value, sums, totals


def value_and_slope(shard: Shard, loss: Loss, model: Linear, direction: Linear, length: float) -> tuple[float, float]:
    """Along a line. Only the first length reads the matrix."""
    start, changes = scores(shard, model), scores(shard, direction, "changes")
    value, slope, height = 0.0, 0.0, _CACHED_SCORES // len(model.offset) + 1
    for first in range(0, len(start), height):
        rows = slice(first, first + height)
        moved = changes[rows] * length
        moved += start[rows]
        slopes = np.empty(moved.shape)
        value += evaluate(loss, moved, shard.targets[rows], shard.weights[rows], slopes)
        slope += float(np.vdot(slopes, changes[rows]))
    return value, slope


def hessian_product(shard: Shard, loss: Loss, model: Linear, direction: Linear) -> tuple[Array, Array]:
    bends = curvatures(shard, loss, model)
    sums, totals = np.zeros(model.weights.shape), np.zeros(len(model.offset))
    for tile in shard.matrix.tiles(len(model.offset)):
        changes = _offsets(len(bends[tile.rows]), direction)
        tile.add_product(direction.weights, changes)
        curvature.bend(bends[tile.rows], shard.weights[tile.rows], changes)
        tile.add_transposed_product(changes, sums)
        totals += _totals(changes)
    return sums, totals


def hessian_diagonal(shard: Shard, loss: Loss, model: Linear) -> tuple[Array, Array, Array]:
    """Σ c x², Σ c x and Σ c, for each output's weighted curvature c."""
    masses = curvature.diagonal(curvatures(shard, loss, model)) * shard.weights[:, None]
    return shard.matrix.column_sums(masses, squared=True), shard.matrix.column_sums(masses), _totals(masses)


def grams(shard: Shard, loss: Loss, model: Linear) -> Array:
    """The exact Hessian, with a 1 appended to each row; for softmax, Σ w pₖ pₗ x xᵀ for each pair of classes."""
    bends = curvatures(shard, loss, model)

    def gram(masses: Array) -> Array:
        rows = (masses > 1e-280).nonzero()[0]  # less would only make denormals
        return shard.matrix.gram(rows, masses[rows])

    if bends.shape[1] == 1:
        return gram(bends[:, 0] * shard.weights)[None]
    return np.array([gram(first * second * shard.weights) for first, second in combinations(bends.T, 2)])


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
