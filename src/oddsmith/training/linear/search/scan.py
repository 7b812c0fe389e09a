"""Score every factor as the partner of a few given ones, from histograms of the rows' slopes and curvatures."""

import numpy as np

from oddsmith.features.table.products import ONE
from oddsmith.native.intrinsics import LANES, add_to, load, spread
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import Table, fill_terms


@kernel
def scan(
    table: Table,
    values: Array,
    orders: Array,
    ends: Array,
    slopes: Array,
    curvatures: Array,
    parents: Array,
    damping: float,
    bars: Array,
) -> tuple[Array, Array]:
    """For each column and each of `LANES` parents: the best partner's squared z-score, if above its bar, and its side.

    Where the parents are `ONE`, each lane holds the best factor of one slot.
    """
    amounts, totals = _amounts(table, values, slopes, curvatures, parents)
    n_outputs, n_columns = len(slopes), len(table.n_bins)
    scores, sides = np.ones((n_columns, 1)) * bars, np.zeros((n_columns, LANES), np.intp)
    signs = np.array([0 if side == ONE else table.signs[side // 2] * (1 - 2 * (side % 2)) for side in parents])
    sums = np.empty((np.diff(table.starts).max(), n_outputs + 2, LANES))
    whole = curvatures.sum() / n_outputs
    for column in range(n_columns):
        first, stop, n_bins = table.starts[column], table.starts[column + 1], table.n_bins[column]
        sums[: stop - first] = 0.0
        _sum_bins(amounts, totals, orders[column], ends[column, :n_bins], sums)
        _sum_ramps(table, first, n_bins, stop - first, sums)
        _pick(
            table,
            first,
            stop,
            sums,
            totals,
            parents[0] == ONE,
            signs,
            damping,
            1 / whole,
            scores[column],
            sides[column],
        )
    return scores, sides


@kernel
def _amounts(table: Table, values: Array, slopes: Array, curvatures: Array, parents: Array) -> tuple[Array, Array]:
    """(rows, outputs + 1, parents): each slope times the parent, then the mean curvature times its square."""
    n_outputs, n_rows = slopes.shape
    by_parent = np.empty((LANES, n_rows), np.float32)
    fill_terms(table, values, parents.reshape(LANES, 1), np.arange(LANES), by_parent)
    amounts, totals = np.empty((n_rows, n_outputs + 1, LANES), np.float32), np.zeros((n_outputs + 1, LANES))
    for row in range(n_rows):
        mean = np.float32(0)
        for k in range(n_outputs):
            slope = slopes[k, row]
            mean += curvatures[k, row] / np.float32(n_outputs)
            for lane in range(LANES):
                amounts[row, k, lane] = slope * by_parent[lane, row]
        for lane in range(LANES):
            amounts[row, n_outputs, lane] = mean * by_parent[lane, row] * by_parent[lane, row]
    for k in range(n_outputs + 1):
        found = spread(0.0)
        for row in range(n_rows):
            found += load(amounts, (row * (n_outputs + 1) + k) * LANES, LANES)
        add_to(totals, k * LANES, LANES, found)
    return amounts, totals


@kernel(borrow=True)
def _sum_bins(amounts: Array, totals: Array, order: Array, ends: Array, sums: Array) -> None:
    """The fullest bin gets what the others leave of the totals."""
    width, padded, fullest, most = totals.size, sums[0].size, 0, ends[0]
    for place in range(1, len(ends)):
        if ends[place] - ends[place - 1] > most:
            fullest, most = place, ends[place] - ends[place - 1]
    for k in range(0, width, LANES):
        rest, start = load(totals, k, LANES), 0
        for place in range(len(ends)):
            if place != fullest:
                found = spread(0.0)
                for at in range(start, ends[place]):
                    found += load(amounts, order[np.uintp(at)] * width + k, LANES)
                add_to(sums, place * padded + k, LANES, found)
                rest += spread(-1.0) * found
            start = ends[place]
        add_to(sums, fullest * padded + k, LANES, rest)


@kernel(borrow=True)
def _sum_ramps(table: Table, first: int, n_bins: int, n_factors: int, sums: Array) -> None:
    """A factor's last sum is of the curvature times its square. Where two ramps meet, their product is the second."""
    padded = sums[0].size
    plain, squared = padded - 2 * LANES, padded - LANES
    for at in range(n_factors):
        own, mix = at * padded, table.mixes[first + at]
        left, right = table.lefts[first + at] * padded, table.rights[first + at] * padded
        if at >= n_bins:
            a, b = (mix, 1 - mix) if mix else (1.0, 1.0 * (right >= 0))
            for k in range(0, squared, LANES):
                add_to(
                    sums,
                    own + k,
                    LANES,
                    spread(a) * load(sums, left + k, LANES) + spread(b) * load(sums, max(right, 0) + k, LANES),
                )
        if mix:
            squares = spread(mix * mix) * load(sums, left + squared, LANES)
            squares += spread(2 * mix * (1 - mix)) * load(sums, right + plain, LANES)
            squares += spread((1 - mix) ** 2) * load(sums, right + squared, LANES)
        else:
            squares = load(sums, own + plain, LANES)
        add_to(sums, own + squared, LANES, squares)


@kernel
def _pick(
    table: Table,
    first: int,
    stop: int,
    sums: Array,
    totals: Array,
    alone: bool,
    signs: Array,
    damping: float,
    inverse: float,
    scores: Array,
    sides: Array,
) -> None:
    n_outputs, padded = len(totals) - 1, sums[0].size
    parts = np.empty((2, LANES))
    for factor in range(first, stop):
        price, own = table.prices[factor] ** 2, (factor - first) * padded
        if price == np.inf:
            continue
        for flip in range(1 if alone else 2):
            offset, sign = spread(1.0 * flip), spread(1.0 - 2 * flip)
            signal = spread(0.0)
            for k in range(0, n_outputs * LANES, LANES):
                slope = offset * load(totals, k, LANES) + sign * load(sums, own + k, LANES)
                signal += slope * slope
            whole, plain = load(totals, n_outputs * LANES, LANES), load(sums, own + n_outputs * LANES, LANES)
            mean = offset * whole + sign * plain
            noise = offset * (whole + spread(-2.0) * plain) + load(sums, own + padded - LANES, LANES)
            noise = spread(price) * (noise + spread(-inverse) * mean * mean + spread(damping))
            parts[:] = 0.0
            add_to(parts, 0, LANES, signal)
            add_to(parts, LANES, LANES, noise)
            for lane in range(table.slots[factor], table.slots[factor] + 1) if alone else range(LANES):
                if parts[0, lane] > scores[lane] * parts[1, lane]:
                    pull = -(flip * totals[0, lane] + (1 - 2 * flip) * sums[factor - first, 0, lane])
                    if pull * signs[lane] >= 0 and pull * table.signs[factor] * (1 - 2 * flip) >= 0:
                        scores[lane], sides[lane] = parts[0, lane] / parts[1, lane], 2 * factor + flip
