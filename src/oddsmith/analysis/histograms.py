"""Whether two histograms differ by more than chance, and by how much. NumPy only, as SciPy is slow to import."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from oddsmith.support.types import Array

_FOR_PLAINNESS = 0.5  # one bin or one stretch is named if it has this share of the evidence for a scattered set
_log_gamma = np.frompyfunc(math.lgamma, 1, 1)


class Histogram(NamedTuple):
    shares: Array
    rows: float  # as many independent ones as would give the shares this precisely


class Difference(NamedTuple):
    p_value: float  # an upper bound, which allows for every set of bins that was tried
    bins: Array  # a mask of a set that has clearly gained


def nearest_between(references: Array, shares: Array) -> Array:
    """The shares nearest to `shares` whose running totals lie between those of the `references`, one in each row."""
    totals = np.cumsum(references, axis=1)
    return np.diff(np.cumsum(shares).clip(totals.min(axis=0), totals.max(axis=0)), prepend=0.0).clip(0)


def compare(before: Histogram, after: Histogram, *, ordered: bool) -> Difference:
    """Fisher's exact test of each bin against the rest, with Bonferroni's correction. It holds on however few rows.

    If the bins are `ordered`, but for a last one of gaps, each tail and each middle stretch is tested too.
    """
    used = np.flatnonzero(before.shares + after.shares)
    sets = _sets_of(tuple(used.tolist()), len(before.shares), ordered).copy()
    gained = sets @ after.shares >= sets @ before.shares
    sets[~gained] ^= before.shares + after.shares > 0
    marked = [(sets @ own.shares).clip(0, 1) * own.rows for own in (before, after)]
    logs = log_fisher_bound(marked[0], marked[1], before.rows, after.rows)
    inside = sets[:, used]
    is_stretch = inside[:, 0] + (inside[:, 1:] > inside[:, :-1]).sum(axis=1) == 1
    is_plain = (is_stretch & ~sets[:, -1] & ordered) | (inside.sum(axis=1) == 1)
    best = np.lexsort((sets.sum(axis=1), (logs * np.where(is_plain, 1.0, _FOR_PLAINNESS)).round(6)))[0]
    return Difference(min(2 * len(sets) * math.exp(logs.min()), 1.0), sets[best])


@lru_cache
def _sets_of(used: tuple[int, ...], n_bins: int, ordered: bool) -> Array:
    """A mask of bins in each row."""
    stretches = [(at, at) for at in used]
    if ordered:
        inner = [at for at in used if at < n_bins - 1]
        stretches += [(0, at) for at in inner[1:-1]]
        stretches += [(low, high) for low, high in zip(inner[1:], inner[-2::-1], strict=True) if low < high]
    lows, highs = np.array(stretches).T[:, :, None]
    return (lows <= np.arange(n_bins)) & (np.arange(n_bins) <= highs)


def log_fisher_bound(before: Array, after: Array, n_before: float, n_after: float) -> Array:
    """Bounds the log probability that `after` or more of the marked rows fall among the `n_after`, by chance.

    Each term of that hypergeometric tail is a smaller share of the last, so a geometric series bounds their sum.
    """
    first = (
        _log_choose(n_before, before) + _log_choose(n_after, after) - _log_choose(n_before + n_after, before + after)
    )
    ratio = before * (n_after - after) / ((after + 1) * (n_before - before + 1))
    return np.minimum(first - np.log1p(-np.minimum(ratio, 1 - 1e-15)), 0.0)


def _log_choose(n: float, k: Array) -> Array:
    return math.lgamma(n + 1) - (_log_gamma(k + 1) + _log_gamma(n - k + 1)).astype(np.float64)


def stability_index(before: Histogram, after: Histogram) -> float:
    """The population stability index, less what chance alone would give."""
    used = before.shares + after.shares > 0
    prior = (before.shares + after.shares)[used] * used.sum() / 4  # half a row for each bin, on average
    first, second = ((own.shares[used] * own.rows + prior) / (own.rows + prior.sum()) for own in (before, after))
    by_chance = (used.sum() - 1) * (1 / before.rows + 1 / after.rows)
    return max(float((second - first) @ np.log(second / first) - by_chance), 0.0)


def merged(histogram: Histogram, bins: Array) -> Histogram:
    """With two bins: these, and the others."""
    return Histogram(np.array([histogram.shares[bins].sum(), histogram.shares[~bins].sum()]), histogram.rows)
