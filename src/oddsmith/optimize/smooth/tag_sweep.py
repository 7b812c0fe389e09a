"""The kernels of dual coordinate ascent on `LANES` logistic regressions at once, which share their rows."""

from typing import NamedTuple

from oddsmith.core.matrix.sparse import CSRView
from oddsmith.native.elementary import sigmoids
from oddsmith.native.intrinsics import LANES, add_to, load, prefetch, spread
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_MOST_STEPS, _SETTLED = 50, 0.1
_TINY = 1e-300


class Lanes(NamedTuple):
    """Each array ends in an axis of `LANES` tags."""

    truth: Array  # by row: 1 or 0
    variances: Array  # by term: the inverse of its penalty
    diagonal: Array  # by row: how far a change in its q moves its own score
    augmentation: Array  # the intercept moves as would the weight of a constant column with this square
    q: Array  # by row
    weights: Array  # by term
    intercept: Array
    importances: Array  # what a unit of each tag's gap counts for


@kernel(inline=True, borrow=True)
def _add_product(rows: CSRView, row: int, weights: Array, out: Array) -> None:
    """out += the row's x · weights."""
    starts, columns, values = rows
    total = spread(0.0)
    for entry in range(starts[row], starts[row + 1]):
        total += spread(values[entry]) * load(weights, columns[entry] * LANES, LANES)
    add_to(out, 0, LANES, total)


@kernel(inline=True, borrow=True)
def _fetch(rows: CSRView, lanes: Lanes, row: int) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1], LANES):
        prefetch(rows.columns, entry)
        prefetch(rows.values, entry)
    prefetch(lanes.truth, row * LANES)
    prefetch(lanes.diagonal, row * LANES)
    prefetch(lanes.q, row * LANES)
    prefetch(lanes.q, row * LANES + LANES // 2)


@kernel(reorder=True, inline=True, borrow=True)
def _solve_row(old: Array, diagonal: Array, scores: Array, logits: Array, new: Array) -> None:
    """Solve logit(new) = scores − diagonal · (new − old). `logits` and `new` come in as the scores and their sigmoids.

    Newton's method cannot cycle on one side of the sigmoid's inflection, so it is kept on the side of the root.
    """
    for _ in range(_MOST_STEPS):
        unsettled = 0
        for k in range(len(new)):
            slope = new[k] * (1 - new[k])
            step = (scores[k] - logits[k] - diagonal[k] * (new[k] - old[k])) / (1 + diagonal[k] * slope)
            is_negative = scores[k] < diagonal[k] * (0.5 - old[k])
            logits[k] = min(logits[k] + step, 0.0) if is_negative else max(logits[k] + step, 0.0)
            new[k] += slope * step
            unsettled += abs(step) >= _SETTLED
        if not unsettled:
            return
        for k in range(len(new)):
            new[k] = sigmoids(logits[k])[0]


@kernel(reorder=True, borrow=True)
def sweep(
    rows: CSRView, row_weights: Array, lanes: Lanes, order: Array, work: Array, sums: Array, row_gaps: Array
) -> None:
    """Visit the rows in `order`. `work` is (3, LANES).

    The two rows of `sums` gain, from before each visit, roughly the row's share of each duality gap, and the
    probability of the wrong answer, which is a lower bound on its loss. `row_gaps` gets the shares' weighted sum.
    """
    scores, logits, new = work[0], work[1], work[2]
    gaps, misses = sums[0], sums[1]
    starts, columns, values = rows
    for position, row in enumerate(order):
        old, truth, weight = lanes.q[row], lanes.truth[row], row_weights[row]
        _fetch(rows, lanes, order[min(position + 1, len(order) - 1)])
        for k in range(LANES):
            scores[k] = lanes.intercept[k]
        _add_product(rows, row, lanes.weights, scores)
        for k in range(len(new)):
            logits[k], new[k] = scores[k], sigmoids(scores[k])[0]
        row_gap = 0.0
        for k in range(len(new)):
            both = new[k] + old[k]
            gap = 2 * weight * (new[k] - old[k]) ** 2 / (both * (2 - both) + _TINY)
            gaps[k] += gap
            row_gap += gap * lanes.importances[k]
            misses[k] += weight * abs(truth[k] - new[k])
        row_gaps[row] = row_gap
        _solve_row(old, lanes.diagonal[row], scores, logits, new)
        changes = spread(weight) * (load(old, 0, LANES) + spread(-1.0) * load(new, 0, LANES))
        add_to(lanes.intercept, 0, LANES, changes * load(lanes.augmentation, 0, LANES))
        for k in range(LANES):
            old[k] = new[k]
        for entry in range(starts[row], starts[row + 1]):
            at = columns[entry] * LANES
            add_to(lanes.weights, at, LANES, spread(values[entry]) * changes * load(lanes.variances, at, LANES))
