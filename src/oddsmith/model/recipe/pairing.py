"""Choose the pairs of columns to try, from each fold's training rows alone."""

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.core.losses import evaluate
from oddsmith.core.threads import parallel_map
from oddsmith.core.types import Array
from oddsmith.features.table.choosing import MAX_CURVES, choose_axes
from oddsmith.features.table.interactions import find_pairs
from oddsmith.features.table.pairs import Axis, Pair
from oddsmith.model.problem import Problem
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.optimize.solve import Fit

MOST_ROWS = 100_000
MOST_WORK = 3e8  # rows × candidate pairs × outputs
STANDARD_ERRORS = 1.0  # pairs have stood out from chance on the training rows already


def choose_pairs(design: Design, encodings: list[Encoded], fits: list[Fit]) -> list[tuple[Pair, ...]]:
    """For each fold, the pairs that best explain what its fit gets wrong on its own training rows."""
    axes = choose_axes(design.summaries) if len(design.summaries) <= MAX_CURVES else []
    if len(axes) < 2:
        return []
    found = parallel_map(lambda fold: _find(design.problem, axes, fold, encodings[fold], fits[fold]), range(len(fits)))
    return [tuple(Pair(axes[first], axes[second]) for first, second in pairs) for pairs in found]


def _find(problem: Problem, axes: list[Axis], fold: int, encoded: Encoded, fit: Fit) -> list[tuple[int, int]]:
    rows = np.flatnonzero(problem.folds != fold)
    affordable = min(int(2 * MOST_WORK / len(axes) ** 2 / problem.n_outputs), MOST_ROWS)
    if len(rows) > affordable:
        rows = np.sort(np.random.default_rng(problem.options.seed).choice(rows, affordable, replace=False))
    loss, targets, weights = problem.loss, problem.targets[rows], problem.weights[rows] / problem.weights.mean()

    def derivatives(scores: Array) -> tuple[Array, Array]:
        slopes = np.empty_like(scores)
        evaluate(loss, scores, targets, weights, slopes)
        return slopes, diagonal(curvatures(loss, scores, targets)) * weights[:, None]

    table = problem.rows[rows]
    scores = encoded.matrix.product(fit.weights)[rows] + fit.intercept
    return find_pairs([axis.entries(table) for axis in axes], [axis.size for axis in axes], scores, derivatives)


def clearly_better(problem: Problem, held_out: Array, than: Array) -> bool:
    """Whether the validation loss is lower by more than chance allows. Rows of one group count as one draw."""
    ours, theirs = problem.outcomes(held_out), problem.outcomes(than)
    gains = theirs.losses - ours.losses
    mean = np.average(gains, weights=ours.weights)
    deviations = ours.weights * (gains - mean)
    if problem.groups is not None:
        deviations = np.bincount(problem.groups[~np.isnan(held_out[:, 0])], deviations)
    return bool(mean > STANDARD_ERRORS * np.linalg.norm(deviations) / ours.weights.sum())
