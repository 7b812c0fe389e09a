"""Robust and clustered covariances: H⁻¹ M H⁻¹, where M is the scatter of the rows' or the groups' gradients.

They hold even where the family's variance is wrong. The corrections for small samples are those of statsmodels.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from oddsmith.core.families import Family
from oddsmith.core.losses import evaluate
from oddsmith.core.matrix.matrix import Matrix, as_array
from oddsmith.core.shards import Shard
from oddsmith.optimize import passes
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective, State
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

_ENTRIES_AT_ONCE = 2**20  # of the groups' gradients


class Weighting(NamedTuple):
    """Weights that are all whole numbers count copies of rows. Any others, and numbers of trials, are precisions."""

    whole: bool  # whether every weight is a whole number
    counts_rows: bool  # once any class's factor is taken out
    n_rows: float  # that the degrees of freedom are counted from
    class_factors: Array | None  # by which the rows' own weights were multiplied

    @staticmethod
    def of(glm: GLM, class_factors: Array | None = None) -> "Weighting":
        total, n_present, n_fractional, n_uncounted = glm.shards.sum(_tally_weights, class_factors)
        are_trials = glm.family.link_name == "logit" and not glm.family.has_classes
        counts_rows = not (n_uncounted or are_trials)
        return Weighting(not n_fractional, counts_rows, float(total if counts_rows else n_present), class_factors)


def _own_weights(shard: Shard, class_factors: Array | None) -> Array:
    """The weights before any class's factor. Those that were whole numbers are rounded back to them."""
    if class_factors is None:
        return shard.weights
    own = shard.weights / class_factors[shard.targets.astype(np.intp)]
    return np.where(np.isclose(own, np.rint(own), rtol=1e-9, atol=0), np.rint(own), own)


def _tally_weights(shard: Shard, class_factors: Array | None) -> Array:
    weights, own = shard.weights, _own_weights(shard, class_factors)
    return np.array([own.sum(), *map(np.count_nonzero, (own > 0, weights != np.rint(weights), own != np.rint(own)))])


def robust_root(objective: Objective, state: State, root: Array, weighting: Weighting) -> Array:
    """From a `root` of H⁻¹ to one of the HC1 covariance. Only least squares is corrected for its degrees of freedom."""
    n_free, size = max(objective.n_outputs - 1, 1), len(state.point)
    grams = objective.shards.sum(_gradient_grams, objective.family, state.model, weighting)
    scatter = np.empty((n_free, size, n_free, size))
    for (first, second), gram in zip(combinations_with_replacement(range(n_free), 2), grams, strict=True):
        scatter[first, :, second] = scatter[second, :, first] = objective.gram_from_stored(gram)
    whitened = root.T @ scatter.reshape(len(root), -1) @ root
    degrees = _degrees(weighting, root)
    correction = (weighting.n_rows if objective.family.is_quadratic else degrees) / degrees
    return np.sqrt(correction) * root @ square_root(whitened)


def clustered_root(objective: Objective, state: State, root: Array, weighting: Weighting, groups: Array) -> Array:
    """Like `robust_root`, where only rows of different `groups` are independent. The rows must be in memory."""
    correction = (weighting.n_rows - 1) / _degrees(weighting, root)
    return np.sqrt(correction) * root @ square_root(group_scatter(objective, state, root, groups))


def group_scatter(objective: Objective, state: State, root: Array, groups: Array, most: float = np.inf) -> Array:
    """Rᵀ M R, for a `root` R and the scatter M of the groups' gradients.

    It is estimated from about `most` of the groups, each drawn with a chance in proportion to its rows.
    """
    from scipy.sparse import csr_array

    whole = objective.shards.gather()
    rows = np.flatnonzero(whole.weights)
    distinct, codes = np.unique(groups[rows], return_inverse=True)
    if (n_groups := len(distinct)) < 2:
        raise DataError("Clustered errors need at least two groups, but every row is in one. Ask for robust errors.")
    chances = np.minimum(most * np.bincount(codes) / len(codes), 1.0) if n_groups > most else np.ones(n_groups)
    drawn = np.random.default_rng(0).random(n_groups) < chances
    rows, codes = rows[drawn[codes]], codes[drawn[codes]]
    stored = Matrix(whole.matrix.blocks).take(rows).explicit()
    slopes = _slopes(whole, objective.family, state.model)[rows] / np.sqrt(chances[codes])[:, None]
    places, shape = (np.cumsum(drawn)[codes] - 1, np.arange(len(rows))), (np.count_nonzero(drawn), len(rows))
    by_group = [csr_array((own, places), shape=shape) for own in slopes.T]

    def gradients(group_slopes: csr_array) -> Array:
        return objective.from_stored(as_array(group_slopes @ stored).T, group_slopes.sum(axis=1))

    whitened, height = np.zeros((root.shape[1],) * 2), _ENTRIES_AT_ONCE // len(root) + 1
    for first in range(0, shape[0], height):
        some = root.T @ np.vstack([gradients(own[first : first + height]) for own in by_group])
        whitened += some @ some.T
    return n_groups / (n_groups - 1) * whitened


def _degrees(weighting: Weighting, root: Array) -> float:
    """The degrees of freedom, or NaN if there are none: then all residuals are 0, and say nothing of the errors."""
    return weighting.n_rows - root.shape[1] if weighting.n_rows > root.shape[1] else np.nan


def square_root(matrix: Array, floor: float = 0.0) -> Array:
    """By eigenvalues, each at least `floor`. Few groups leave the matrix singular, so it has no Cholesky factor."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.sqrt(np.maximum(values, floor))


def _slopes(shard: Shard, family: Family, model: passes.Linear) -> Array:
    """The rows' weighted slopes. Softmax's first class, which the others are set against, is left out."""
    scores = passes.scores(shard, model)
    slopes = np.empty_like(scores)
    evaluate(family, scores, shard.targets, shard.weights, slopes)
    return slopes[:, 1:] if slopes.shape[1] > 1 else slopes


def _gradient_grams(shard: Shard, family: Family, model: passes.Linear, weighting: Weighting) -> Array:
    """Σ sₖ sₗ x xᵀ for each pair of the rows' slopes, with a 1 appended to each row."""
    slopes = _slopes(shard, family, model)
    if weighting.counts_rows:  # each copy of a row has its own share of the slope
        slopes = slopes / np.sqrt(np.maximum(_own_weights(shard, weighting.class_factors), 1.0))[:, None]

    def gram_where_positive(products: Array) -> Array:
        rows = np.flatnonzero(products > 0)
        return shard.matrix.gram(rows, products[rows])

    pairs = (first * second for first, second in combinations_with_replacement(slopes.T, 2))
    return np.array([gram_where_positive(products) - gram_where_positive(-products) for products in pairs])
