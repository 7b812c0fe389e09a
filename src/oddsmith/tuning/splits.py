"""Seeded validation splits."""

from typing import NamedTuple

import numpy as np

from oddsmith.support.types import Array

ALWAYS_TRAINS = -1


def make_folds(
    n_rows: int,
    *,
    classes: Array | None = None,
    groups: Array | None = None,
    times: Array | None = None,
    seed: int = 0,
    n_folds: int = 5,
) -> Array:
    """The fold in which each row validates, numbered from 0, or `ALWAYS_TRAINS`.

    Folds are stratified by `classes`, and keep each of `groups` whole; both are integer codes. With `times` there is
    one fold, of the latest rows. Every class trains in every fold, so the rows of a class that would not are never
    validated. Tiny inputs get fewer folds, or none.
    """
    return split_rows(n_rows, classes=classes, groups=groups, times=times, seed=seed, n_folds=n_folds).folds


class Split(NamedTuple):
    folds: Array  # as `make_folds` gives them
    stranded: Array  # the fold that would have held each row with all the rest of its class, or `ALWAYS_TRAINS`


def split_rows(
    n_rows: int, *, classes: Array | None, groups: Array | None, times: Array | None, seed: int, n_folds: int = 5
) -> Split:
    """Like `make_folds`, but it also says which rows were kept in training for their class's sake."""
    classes = np.zeros(n_rows, np.intp) if classes is None else classes
    groups = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    if times is not None:
        folds = _latest(times, groups, 1 / n_folds)
    else:
        folds = _deal(classes, groups, n_folds, np.random.default_rng(seed))
    counts, stranded = np.bincount(classes), np.full(n_rows, ALWAYS_TRAINS)
    for fold in range(n_folds):
        inside = folds == fold
        whole = np.bincount(classes[inside], minlength=len(counts)) == counts
        if whole[counts > 0].any():
            stranded[whole[classes]] = fold
            folds[np.isin(groups, groups[whole[classes]])] = ALWAYS_TRAINS
    used = np.bincount(folds + 1, minlength=n_folds + 1)[1:] > 0
    numbers = np.append(np.maximum(used.cumsum() - 1, 0), ALWAYS_TRAINS)
    return Split(numbers[folds], numbers[stranded])


def folds_needed(folds: Array, classes: Array | None, enough: float) -> int:
    """As many as it takes to validate on `enough` rows, and on a tenth as many outside the commonest class."""
    used = folds >= 0
    sizes = np.bincount(folds[used]).cumsum()
    if classes is not None:
        exceptions = np.bincount(folds[used], classes[used] != np.bincount(classes).argmax()).cumsum()
        sizes = np.minimum(sizes, 10 * exceptions)
    return min(int(np.count_nonzero(sizes < enough)) + 1, len(sizes))


def _deal(classes: Array, groups: Array, n_folds: int, random: np.random.Generator) -> Array:
    """Lay the groups end to end, class by class in a random order, and deal them out like cards."""
    sizes = np.bincount(groups)
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(len(sizes), len(rarity))
    np.minimum.at(strata, groups, rarity[classes])  # a group counts as its rarest class
    order = random.permutation(len(sizes))
    ranks = 64 * strata + np.log2(sizes).astype(int)  # like sizes together, for balance
    order = order[ranks.astype(np.min_scalar_type(ranks.max()))[order].argsort(kind="stable")]  # narrow keys sort fast
    folds = np.empty(len(sizes), np.intp)
    folds[order] = np.arange(len(sizes)) % n_folds
    return folds[groups]


def _latest(times: Array, groups: Array, share: float) -> Array:
    """Validate on the groups that begin last. Rows of one time stay on one side, and undated rows train."""
    begins = np.full(groups.max() + 1, np.inf)
    np.minimum.at(begins, groups, np.where(np.isnan(times), -np.inf, times))
    begins = begins[groups]
    cut = np.quantile(begins, 1 - share, method="higher")
    return np.where((begins >= cut) & (begins > begins.min()), 0, ALWAYS_TRAINS)
