"""What one shard adds to each sum that the certified solvers ask for. All is in stored columns."""

from collections.abc import Hashable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.families import Family
from oddsmith.core.losses import evaluate
from oddsmith.core.shards import Shard
from oddsmith.support.types import Array

_CACHED_SCORES = 2**15


class Linear(NamedTuple):
    """A linear model, or a change to one. Shards file what they work out from it under its `key`."""

    key: Hashable
    weights: Array
    intercept: Array


def _intercepts(n_rows: int, model: Linear) -> Array:
    return np.full((n_rows, len(model.intercept)), model.intercept)


def product(shard: Shard, model: Linear) -> Array:
    """X weights + intercept, without the rows' offsets."""
    return shard.matrix.add_product(model.weights, _intercepts(shard.matrix.n_rows, model))


def scores(shard: Shard, model: Linear) -> Array:
    offsets = shard.offsets
    return shard.recall("scores", model.key, lambda: product(shard, model) + (0.0 if offsets is None else offsets))


def score_changes(shard: Shard, direction: Linear) -> Array:
    return shard.recall("changes", direction.key, lambda: product(shard, direction))


def curvatures(shard: Shard, family: Family, model: Linear) -> Array:
    return shard.recall(
        "curvatures", model.key, lambda: curvature.curvatures(family, scores(shard, model), shard.targets)
    )


def _totals(slopes: Array) -> Array:
    return np.einsum("ik->k", slopes)  # several times quicker than `sum` on narrow arrays


def total_weight(shard: Shard) -> float:
    return float(shard.weights.sum())


def label_sums(shard: Shard, family: Family, n_outputs: int) -> Array:
    return family.label_sums(shard.targets, shard.weights, shard.offsets, n_outputs)


def pearson_sums(shard: Shard, family: Family, model: Linear) -> tuple[float, int]:
    return pearson_sums_at(shard, family, scores(shard, model))


def pearson_sums_at(shard: Shard, family: Family, scores: Array) -> tuple[float, int]:
    """Pearson's χ², and the number of rows that have weight."""
    present = shard.weights > 0
    means = family.inverse_link(scores[present, 0])
    squares = np.square(shard.targets[present] - means) / np.maximum(family.variance(means), 1e-300)
    return float(shard.weights[present] @ squares), len(means)


def total_curvature(shard: Shard, family: Family, model: Linear) -> float:
    return float((shard.weights @ curvature.diagonal(curvatures(shard, family, model))).sum())


def value_and_gradient(shard: Shard, family: Family, model: Linear) -> tuple[float, Array, Array]:
    """The summed loss, Xᵀ slopes and Σ slopes. Each tile is read from memory once, for both products."""
    n_outputs = len(model.intercept)
    shard.cache.pop("scores", None)  # their room serves for the new ones
    fresh = np.empty((shard.matrix.n_rows, n_outputs))
    value, sums, totals = 0.0, np.zeros(model.weights.shape), np.zeros(n_outputs)
    for tile in shard.matrix.tiles(n_outputs):
        own = fresh[tile.rows]
        own[:] = model.intercept if shard.offsets is None else model.intercept + shard.offsets[tile.rows]
        slopes, labels = np.empty(own.shape), (shard.targets[tile.rows], shard.weights[tile.rows])
        value += tile.sweep(family, model.weights, own, labels, slopes, sums)
        totals += _totals(slopes)
    shard.remember("scores", model.key, fresh)
    return value, sums, totals


def value_and_slope(
    shard: Shard, family: Family, model: Linear, direction: Linear, length: float
) -> tuple[float, float]:
    """The summed loss and its derivative, at `length` along `direction`. Only the first length reads the matrix."""
    start, changes = scores(shard, model), score_changes(shard, direction)
    value, slope, height = 0.0, 0.0, _CACHED_SCORES // len(model.intercept) + 1
    for first in range(0, len(start), height):
        rows = slice(first, first + height)
        moved = changes[rows] * length
        moved += start[rows]
        slopes = np.empty(moved.shape)
        value += evaluate(family, moved, shard.targets[rows], shard.weights[rows], slopes)
        slope += float(np.vdot(slopes, changes[rows]))
    return value, slope


def hessian_product(shard: Shard, family: Family, model: Linear, direction: Linear) -> tuple[Array, Array]:
    hessians = curvatures(shard, family, model)
    sums, totals = np.zeros(model.weights.shape), np.zeros(len(model.intercept))
    for tile in shard.matrix.tiles(len(model.intercept)):
        changes = _intercepts(len(hessians[tile.rows]), direction)
        tile.add_product(direction.weights, changes)
        curvature.apply_hessian(hessians[tile.rows], shard.weights[tile.rows], changes)
        tile.add_transposed_product(changes, sums)
        totals += _totals(changes)
    return sums, totals


def hessian_diagonal(shard: Shard, family: Family, model: Linear) -> tuple[Array, Array, Array]:
    """Σ c x², Σ c x and Σ c, for each output's weighted curvature c."""
    weighted = curvature.diagonal(curvatures(shard, family, model)) * shard.weights[:, None]
    return shard.matrix.column_sums(weighted, squared=True), shard.matrix.column_sums(weighted), _totals(weighted)


def grams(shard: Shard, family: Family, model: Linear, expected: bool) -> Array:
    """The Hessian, with a 1 appended to each row; for softmax, Σ w pₖ pₗ x xᵀ for each pair of classes."""
    hessians = curvatures(shard, family, model)
    if expected:  # a curvature is linear in the label, so its mean is that at the mean label
        fitted = scores(shard, model)
        hessians = curvature.curvatures(family, fitted, family.inverse_link(fitted[:, 0]))

    def gram(weighted: Array) -> Array:
        rows = (weighted > 1e-280).nonzero()[0]  # less would only make denormals
        return shard.matrix.gram(rows, weighted[rows])

    if hessians.shape[1] == 1:
        return gram(hessians[:, 0] * shard.weights)[None]
    return np.array([gram(first * second * shard.weights) for first, second in combinations(hessians.T, 2)])


def intercept_system(shard: Shard, family: Family, model: Linear, step: Linear) -> tuple[Array, Array]:
    """What `step` does to the intercept's gradient, to first order; and the intercept's own Hessian."""
    hessians, changes = curvatures(shard, family, model), score_changes(shard, step).copy()
    curvature.apply_hessian(hessians, shard.weights, changes)
    return _totals(changes), curvature.summed(hessians, shard.weights)


def dual_point(
    shard: Shard, family: Family, model: Linear, step: Linear, correction: Array, floor: float
) -> tuple[float, Array, Array]:
    """Shift the slopes as `step` would, to first order. Returns the rows' gaps, and what the gradient gains."""
    shifts = score_changes(shard, step) + correction
    curvature.apply_hessian(curvatures(shard, family, model), shard.weights, shifts)
    gaps = curvature.summed_fenchel_gaps(family, scores(shard, model), shard.targets, shard.weights, shifts, floor)
    return gaps, shard.matrix.column_sums(shifts), _totals(shifts)
