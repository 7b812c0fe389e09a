"""The factors that terms can be made of: each number's ramps and common values, and each category's levels."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from oddsmith.features.table.products import ONE
from oddsmith.features.table.sources import Source
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

LEAST_COUNT = 5  # of the rows that have a value or a level, for it to be flagged
N_SLOTS = 16  # among a column's factors
_PRICE_OF_NARROWNESS, _PRICE_OF_FLAG = 0.07, 1.1  # the first is for each halving of the width
_DOUBT_OF_NARROW, _DOUBT_OF_FLAG = 1.5, 1.7  # z-scores
_MOST_LEVELS, _LEVELS_AS_SEEDS = 254, 3


class Binned(NamedTuple):
    """A number, whether it is missing, or a level's place; and the marks to which its values are rounded in a scan."""

    source: Source
    values: Array  # of each row
    marks: Array  # ascending
    is_flagged: Array  # whether each mark may have a flag
    is_number: bool = False
    levels: Array | None = None  # each mark's place among its category's levels


def bin_number(summary: NumberSummary, numbers: Array, n_bins: int) -> list[Binned]:
    source, gaps, found = summary.source, np.isnan(numbers), []
    if not summary.is_constant:
        marks = summary.knots(n_bins)
        least = summary.counts.sum() / n_bins / 4 if len(marks) < len(summary.values) else 0.0
        is_flagged = summary.counts[summary.values.searchsorted(marks)] >= max(least, LEAST_COUNT)
        is_flagged[[0, -1]] = False  # a ramp does as well there
        is_flagged &= source.aspect != "day"  # a date never recurs
        found.append(Binned(source, np.where(gaps, summary.median, numbers), marks, is_flagged, is_number=True))
    if summary.missing >= LEAST_COUNT:
        found.append(Binned(source, gaps.astype(np.float64), np.arange(2.0), np.array([False, True])))
    return found


def bin_levels(source: Source, places: Array, counts: Array) -> list[Binned]:
    """The commonest levels have marks from 0 up, and the others share −1."""
    n_present = np.count_nonzero(counts)
    common = np.argsort(-counts, kind="stable")[: 1 if n_present == 2 else _MOST_LEVELS]  # the other is its complement
    if n_present < 2 or not len(common := common[counts[common] >= LEAST_COUNT]):
        return []
    marks, by_place = np.arange(-1.0, len(common)), np.full(len(counts) + 1, -1.0)
    by_place[common] = marks[1:]
    return [Binned(source, by_place[places], marks, marks >= 0, levels=np.r_[-1, common])]


class Table(NamedTuple):
    """All the factors, column after column. A column's first are its bins, and each later one mixes two earlier ones.

    That lets a sum over the rows be found for every ramp in constant time, and without cancellation.
    """

    starts: Array  # of each column's factors, and then their number
    n_bins: Array  # of each column
    columns: Array  # of each factor
    lows: Array  # a ramp rises from 0 here
    highs: Array  # to 1 here. If the two are the same, the factor flags that value
    lefts: Array  # the two factors that it mixes, counted from the column's first
    rights: Array
    mixes: Array  # the share of the first, or 0 for a step: the sum of a bin and the next step
    prices: Array  # how strong the evidence for it must be, against a wide ramp. Infinite if it is no candidate
    doubts: Array  # added to the threshold, until its column has shown that it needs such detail
    slots: Array  # factors in one slot are much alike, so a scan offers only the best
    signs: Array  # that its weight must have, or 0
    seeds: Array  # its claim to be tried in pairs before it is in any term


@cache
def _layout(n_marks: int, has_ramps: bool) -> Array:
    """For each factor: its first mark, its last, and the two factors that it mixes."""
    rows = [(mark, mark, mark, mark) for mark in range(n_marks)]
    last, places = n_marks - 1, {}
    for start in reversed(range(last if has_ramps else 0)):
        places[start, start + 1] = len(rows)
        rows.append((start, start + 1, start + 1, places.get((start + 1, start + 2), -1)))
    half = 1
    while has_ramps and half < last:
        for start in range(0, last - half, max(half, 2)):
            middle, stop = start + half, min(start + 2 * half, last)
            places[start, stop] = len(rows)
            rows.append((start, stop, places[start, middle], places[middle, stop]))
        half *= 2
    return np.array(rows, np.int32).T


@cache
def _seeds(n_marks: int, has_ramps: bool) -> Array:
    """A number's is the ramp nearest to its middle half, and a category's are its commonest levels."""
    firsts, lasts = _layout(n_marks, has_ramps)[:2] / (n_marks - 1)
    seeds = np.zeros(len(firsts))
    if has_ramps:
        seeds[np.argmin(np.where(firsts < lasts, np.abs(firsts - 0.25) + np.abs(lasts - 0.75), np.inf))] = 1.0
    else:
        seeds[1 : 1 + _LEVELS_AS_SEEDS] = 1.0
    return seeds / seeds.sum()


def tabulate(columns: Sequence[Binned], directions: Mapping[str, int]) -> Table:
    layouts = [_layout(len(column.marks), column.is_number) for column in columns]
    sizes, n_bins = np.array([own.shape[1] for own in layouts]), np.array([len(column.marks) for column in columns])
    starts, owners = np.r_[0, sizes.cumsum()], np.repeat(np.arange(len(columns)), sizes)
    firsts, lasts, lefts, rights = np.concatenate(layouts, axis=1)
    marks, before = np.concatenate([column.marks for column in columns]), (n_bins.cumsum() - n_bins)[owners]
    lows, highs, widths = marks[before + firsts], marks[before + lasts], lasts - firsts
    mixes = np.divide(highs[starts[owners] + lefts] - lows, highs - lows, out=np.zeros(len(lows)), where=widths > 1)
    is_number = np.array([column.is_number for column in columns])[owners]
    signs = np.array([directions.get(column.source.column, 0) for column in columns])[owners] * is_number
    prices = 1 + _PRICE_OF_NARROWNESS * np.log2(np.maximum(n_bins[owners] - 1, 1) / np.maximum(widths, 1))
    is_flagged = np.concatenate([column.is_flagged for column in columns])[before + firsts] & (signs == 0)
    prices *= np.where(widths > 0, 1.0, np.where(is_flagged, np.where(is_number, _PRICE_OF_FLAG, 1.0), np.inf))
    seeds = np.concatenate([_seeds(len(column.marks), column.is_number) for column in columns])
    doubts = is_number * np.where(widths > 0, _DOUBT_OF_NARROW * (8 * widths < n_bins[owners]), _DOUBT_OF_FLAG)
    half = N_SLOTS // 2
    slots = np.where(widths > 0, (firsts + lasts) * half // (2 * n_bins[owners]), half + firsts % half)
    return Table(starts, n_bins, owners, lows, highs, lefts, rights, mixes, prices, doubts, slots, signs, seeds)


@kernel
def fill_terms(table: Table, values: Array, sides: Array, places: Array, terms: Array) -> None:
    """Write the products of some `sides`, as `Products` defines them, to those `places` among the `terms`."""
    for at, place in enumerate(places):
        out, is_first = terms[place], True
        for side in sides[at]:
            if side == ONE:
                continue
            own, low, high = values[table.columns[side // 2]], table.lows[side // 2], table.highs[side // 2]
            start, sign, slope = np.float32(side % 2), np.float32(1 - 2 * (side % 2)), 1 / (high - low)
            for row in range(len(out)):
                rise = np.float32(own[row] == low) if low == high else np.float32((own[row] - low) * slope)
                value = start + sign * min(max(rise, np.float32(0)), np.float32(1))
                out[row] = value if is_first else out[row] * value
            is_first = False
