"""Score every factor, alone and as the partner of some others, from histograms of the rows' slopes and curvatures."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.native.intrinsics import FLOAT32_LANES, add_scaled
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array
from oddsmith.training.linear.search.candidates import N_SLOTS, Table

N_LANES = 32  # the first is for each factor alone, and each of the others is for its product with one parent
_TINY = np.float32(1e-30)


class Bins(NamedTuple):
    """The training rows, by their nearest marks."""

    of_rows: Array  # (columns, rows)
    fullest: Array  # of each column. It gets what the others leave of the totals, which suits sparse columns
    others: Array  # the rows outside it, column after column
    ends: Array  # of each column's among those


class Offers(NamedTuple):
    """For each column, the best factor of each slot, and then each parent's best partner."""

    scores: Array  # squared z-scores, over the squares of the factors' prices
    sides: Array


def scan(table: Table, bins: Bins, slopes: Array, curvatures: Array, parents: Array, damping: float) -> Offers:
    """`slopes` and `curvatures` are (outputs, rows). There are `N_LANES` − 1 `parents`."""
    n_outputs, n_rows = slopes.shape
    amounts = np.empty((n_rows, n_outputs + 1), np.float32)
    amounts[:, :-1], amounts[:, -1] = slopes.T, curvatures.mean(axis=0)
    lanes, signs = np.empty((n_rows, N_LANES), np.float32), np.zeros(N_LANES, np.float32)
    _fill_lanes(table, bins.of_rows, parents, lanes, signs)
    shape = len(table.n_bins), N_SLOTS + N_LANES - 1
    offers = Offers(np.zeros(shape, np.float32), np.zeros(shape, np.int32))
    _scan(table, bins, amounts, lanes, amounts.T @ lanes, signs, np.float32(damping), offers)
    return offers


@kernel
def _fill_lanes(table: Table, bins: Array, parents: Array, lanes: Array, signs: Array) -> None:
    """Each parent's value at each row's mark, and the sign that it forces on a weight, or 0."""
    by_bin, columns = np.ones((N_LANES, 256), np.float32), np.zeros(N_LANES, np.intp)
    for lane in range(1, N_LANES):
        factor, flip = divmod(parents[lane - 1], 2)
        columns[lane], signs[lane] = table.columns[factor], table.signs[factor] * (1 - 2 * flip)
        low, high = table.lows[factor], table.highs[factor]
        for place in range(table.n_bins[columns[lane]]):
            mark = table.lows[table.starts[columns[lane]] + place]
            value = 1.0 * (mark == low) if low == high else min(max((mark - low) / (high - low), 0.0), 1.0)
            by_bin[lane, place] = abs(flip - value)
    for start in range(0, len(lanes), 128):  # so that the rows stay in cache from one lane to the next
        for lane in range(N_LANES):
            own, values, out = bins[columns[lane], start : start + 128], by_bin[lane], lanes[start:]
            for row in range(len(own)):
                out[row, lane] = values[own[row]]


@kernel
def _scan(
    table: Table, bins: Bins, amounts: Array, lanes: Array, totals: Array, signs: Array, damping: Any, offers: Offers
) -> None:
    most = 0
    for column in range(len(table.n_bins)):
        most = max(most, table.starts[column + 1] - table.starts[column])
    sums, work = np.empty((most, len(totals) + 1, N_LANES), np.float32), np.empty((2, N_LANES), np.float32)
    partners = np.empty(N_LANES, np.int32)
    for column in range(len(table.n_bins)):
        flat = sums[: table.starts[column + 1] - table.starts[column]].reshape(-1)
        for at in range(len(flat)):
            flat[at] = 0
        _sum_bins(bins, column, table.n_bins[column], amounts, lanes, totals, sums)
        _sum_ramps(table, column, sums)
        _pick(table, column, sums, totals, signs, damping, work, partners, offers)


@kernel(inline=True, borrow=True)
def _add_lanes(target: Array, to: int, source: Array, start: int | np.intp, factor: float) -> None:
    """As `add_scaled`, but positions count whole sets of lanes."""
    for lane in range(0, N_LANES, FLOAT32_LANES):
        add_scaled(target, to * N_LANES + lane, source, start * N_LANES + lane, np.float32(factor))


@kernel(borrow=True)
def _sum_bins(bins: Bins, column: int, n_bins: int, amounts: Array, lanes: Array, totals: Array, sums: Array) -> None:
    """A bin's sums are of each output's slope, and then of the curvature, times each lane."""
    of_rows, fullest, depth = bins.of_rows[column], bins.fullest[column], sums.shape[1]
    for row in bins.others[bins.ends[column] : bins.ends[column + 1]]:
        first = np.intp(of_rows[row]) * depth
        for k in range(depth - 1):
            _add_lanes(sums, first + k, lanes, np.intp(row), amounts[row, k])
    for k in range(depth - 1):
        _add_lanes(sums, fullest * depth + k, totals, k, 1.0)
        for place in range(n_bins):
            if place != fullest:
                _add_lanes(sums, fullest * depth + k, sums, place * depth + k, -1.0)


@kernel(borrow=True)
def _sum_ramps(table: Table, column: int, sums: Array) -> None:
    """A factor's last sum is of the curvature times its square. Where two ramps meet, their product is the second."""
    first, depth = table.starts[column], sums.shape[1]
    plain, squared = depth - 2, depth - 1
    for at in range(table.starts[column + 1] - first):
        own, mix = at * depth, table.mixes[first + at]
        left, right = table.lefts[first + at] * depth, table.rights[first + at] * depth
        for k in range(squared if at >= table.n_bins[column] else 0):
            _add_lanes(sums, own + k, sums, left + k, mix if mix else 1.0)
            if right >= 0:
                _add_lanes(sums, own + k, sums, right + k, 1 - mix)
        if mix:
            _add_lanes(sums, own + squared, sums, left + squared, mix * mix)
            _add_lanes(sums, own + squared, sums, right + plain, 2 * mix * (1 - mix))
            _add_lanes(sums, own + squared, sums, right + squared, (1 - mix) ** 2)
        else:
            _add_lanes(sums, own + squared, sums, own + plain, 1.0)


@kernel(borrow=True)
def _pick(
    table: Table,
    column: int,
    sums: Array,
    totals: Array,
    signs: Array,
    damping: float,
    work: Array,
    partners: Array,
    offers: Offers,
) -> None:
    """A parent's square is taken as the parent itself, which it is but on a ramp's rise."""
    first, n_outputs, n_lanes = table.starts[column], len(totals) - 1, len(signs)
    signals, best, masses, is_monotone = work[0], work[1], totals[n_outputs], False
    inverse = np.float32(1) / max(masses[0], _TINY)
    for lane in range(n_lanes):
        best[lane], partners[lane] = 0, 0
        is_monotone |= signs[lane] != 0
    for factor in range(first, table.starts[column + 1]):
        own, price = sums[factor - first], np.float32(table.prices[factor] ** 2)
        for flip in range(2 if price < np.inf else 0):
            offset, sign, side = np.float32(flip), np.float32(1 - 2 * flip), np.int32(2 * factor + flip)
            for k in range(n_outputs):
                for lane in range(n_lanes):
                    slope = offset * totals[k, lane] + sign * own[k, lane]
                    signals[lane] = slope * slope + (signals[lane] if k else np.float32(0))
            if is_monotone or table.signs[factor]:
                for lane in range(n_lanes):
                    pull = -(offset * totals[0, lane] + sign * own[0, lane])
                    if pull * signs[lane] < 0 or pull * table.signs[factor] * sign < 0:
                        signals[lane] = 0
            for lane in range(n_lanes):
                plain = own[n_outputs, lane]
                mean = offset * masses[lane] + sign * plain
                squares = offset * (masses[lane] - plain - plain) + own[n_outputs + 1, lane]
                signals[lane] /= price * (abs(squares - inverse * mean * mean) + damping)
            for lane in range(n_lanes):
                is_better = signals[lane] > best[lane]
                best[lane] = signals[lane] if is_better else best[lane]
                partners[lane] = side if is_better else partners[lane]
            slot = table.slots[factor]
            if not flip and signals[0] > offers.scores[column, slot]:
                offers.scores[column, slot], offers.sides[column, slot] = signals[0], side
    for lane in range(1, n_lanes):
        offers.scores[column, N_SLOTS + lane - 1], offers.sides[column, N_SLOTS + lane - 1] = best[lane], partners[lane]


def bin_rows(table: Table, values: Array, n_rows: int) -> Bins:
    """`values` are (columns, rows), and the first `n_rows` are binned."""
    of_rows, others = np.empty((len(values), n_rows), np.uint8), np.empty(len(values) * n_rows + 1, np.uint32)
    bins = Bins(of_rows, np.empty(len(values), np.intp), others, np.zeros(len(values) + 1, np.intp))
    _bin_rows(table, values, bins)
    return bins


@kernel
def _bin_rows(table: Table, values: Array, bins: Bins) -> None:
    edges, counts = np.empty(256), np.empty(256, np.intp)
    for column in range(len(values)):
        marks, own, of_rows = table.lows[table.starts[column] :], values[column], bins.of_rows[column]
        for place in range(256):
            edges[place] = marks[place] / 2 + marks[place + 1] / 2 if place + 1 < table.n_bins[column] else np.inf
            counts[place] = 0
        fullest, end = 0, bins.ends[column]
        for row in range(len(of_rows)):
            place = 0
            for stride in (128, 64, 32, 16, 8, 4, 2, 1):
                place += stride * (own[row] > edges[place + stride - 1])
            of_rows[row] = place
            counts[place] += 1
        for place in range(256):
            fullest = place if counts[place] > counts[fullest] else fullest
        for row in range(len(of_rows)):
            bins.others[end] = row
            end += of_rows[row] != fullest
        bins.fullest[column], bins.ends[column + 1] = fullest, end
