"""Choose the pairs of columns to try, from each fold's training rows alone."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from oddsmith.core.curvature import curvatures, diagonal
from oddsmith.core.losses import evaluate
from oddsmith.core.threads import parallel_map
from oddsmith.core.types import Array
from oddsmith.features.table.choosing import MAX_CURVES, choose_axes
from oddsmith.features.table.interactions import MAX_PAIRS, find_pairs
from oddsmith.features.table.pairs import Axis, Pair
from oddsmith.model.problem import Problem
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.optimize.solve import Fit

MOST_ROWS = 100_000
MOST_WORK = 3e8  # rows × candidate pairs × outputs
STANDARD_ERRORS = 2.0


class Pairing(NamedTuple):
    by_fold: list[tuple[Pair, ...]]
    overall: tuple[Pair, ...]  # those with the most gain over all the folds


def choose_pairs(design: Design, encodings: list[Encoded], fits: list[Fit]) -> Pairing:
    axes = choose_axes(design.summaries)
    if not 2 <= len(axes) <= MAX_CURVES:
        return Pairing([], ())
    found = parallel_map(lambda fold: _find(design.problem, axes, fold, encodings[fold], fits[fold]), range(len(fits)))
    totals = sum(map(Counter, found), Counter())
    overall = [pair for pair, _ in totals.most_common(min(max(map(len, found)), MAX_PAIRS))]
    *by_fold, kept = (tuple(Pair(axes[a], axes[b]) for a, b in pairs) for pairs in (*found, overall))
    return Pairing(by_fold, kept)


def _find(problem: Problem, axes: list[Axis], fold: int, encoded: Encoded, fit: Fit) -> dict[tuple[int, int], float]:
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
