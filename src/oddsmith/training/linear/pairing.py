"""Choose the pairs of columns to try, from each fold's training rows alone."""

from collections.abc import Sequence

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.core.losses import evaluate
from oddsmith.features.table.choosing import MAX_CURVES, choose_axes
from oddsmith.features.table.interactions import find_pairs
from oddsmith.features.table.pairs import Axis, Pair
from oddsmith.optimize.solve import Fit
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Design, Encoded
from oddsmith.training.problem import Problem

MOST_ROWS = 100_000
MOST_WORK = 3e8  # rows × candidate pairs × outputs


def choose_pairs(design: Design, encodings: Sequence[Encoded], fits: Sequence[Fit]) -> list[tuple[Pair, ...]]:
    """For each fold, the pairs that best explain what its fit gets wrong. Nothing, if the first fold finds none."""

    def find(fold: int) -> tuple[Pair, ...]:
        if len(axes := choose_axes(design.summaries(fold, recount_levels=True))) < 2:
            return ()
        return tuple(Pair(axes[a], axes[b]) for a, b in _find(design.problem, axes, fold, encodings[fold], fits[fold]))

    first = find(0) if len(design.problem.summaries) <= MAX_CURVES else ()
    return [first, *parallel_map(find, range(1, len(fits)))] if first else []


def _find(problem: Problem, axes: list[Axis], fold: int, encoded: Encoded, fit: Fit) -> list[tuple[int, int]]:
    rows = np.flatnonzero(problem.folds != fold)
    affordable = min(int(2 * MOST_WORK / len(axes) ** 2 / problem.n_outputs), MOST_ROWS)
    if len(rows) > affordable:
        rows = np.sort(np.random.default_rng(problem.options.seed).choice(rows, affordable, replace=False))
    loss, targets, weights = problem.family, problem.targets[rows], problem.weights[rows] / problem.weights.mean()

    def derivatives(scores: Array) -> tuple[Array, Array]:
        slopes = np.empty_like(scores)
        evaluate(loss, scores, targets, weights, slopes)
        return slopes, diagonal(curvatures(loss, scores, targets)) * weights[:, None]

    table = problem.rows[rows]
    scores = encoded.matrix.product(fit.weights)[rows] + fit.intercept + problem.offsets_at(rows)
    return find_pairs([axis.entries(table) for axis in axes], [axis.size for axis in axes], scores, derivatives)
