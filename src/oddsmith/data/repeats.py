"""Tell copies of a row from independent rows that coincide because the columns are coarse.

Rows that coincide by chance also often *nearly* coincide: they agree on all columns but one, or on all but the label.
Copies do not. So the near matches give an estimate of how many exact matches chance would bring, and far more than
that means copies. A whole-number weight counts as that many identical rows.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.support.types import Array

_EXCESS = 2.0  # times the matches that chance explains, from which rows are taken for copies
_UNAVOIDABLE = 5.0  # chance matches of the typical row, from which the columns are coarse whatever else is seen
_COMMON = 10.0  # chance matches of one row, from which it is a common case even among copies
_MOSTLY = 0.8  # the share of repeated rows whose inputs also occur with another label, from which none is a copy
_AS_OFTEN, _BEYOND_MISTAKES = 0.7, 3.0  # labels that differ, as a share of those in near matches, and as a count
_DOMINANT = 20.0  # times the count of all other rows
_FEW_VALUES = 20
_MOST_BUNDLES = 12
_MOST_COMPARED, _MOST_EXAMINED = 10_000, 1000
_HASHED_CELLS = 1 << 18  # at a time, so that the widened copy stays in cache


class Repeats(NamedTuple):
    """Each array has an entry for each row."""

    keys: Array  # a hash of the inputs
    counts: Array  # the identical rows that the row's weight stands for
    coincide: Array  # whether rows with these inputs are independent of each other
    found: bool = False  # whether any row repeats
    are_copies: bool = False  # whether they do so more than chance explains
    usual_count: float = 1.0  # of the typical distinct row, among copies

    @property
    def independent_counts(self) -> Array:
        """How many independent rows each row stands for."""
        return np.where(self.coincide, self.counts / self.usual_count, 1.0).clip(1.0)


def find_repeats(inputs: Any, targets: Array, weights: Array) -> Repeats:
    """`inputs` is a frame typed by the schema, or a matrix."""
    keys = hash_rows(inputs)
    counts = weights if (weights == np.round(weights)).all() else np.ones(len(weights))
    ascending = np.sort(keys)  # several times quicker than a sort that tracks rows
    if counts.max() == 1 and (ascending[1:] != ascending[:-1]).all():
        return Repeats(keys, counts, np.zeros(len(keys), bool))
    firsts, totals, alike = _distinct_rows(keys, targets, counts)
    usual = float(np.median(totals))
    divisor = int(np.gcd.reduce(totals.astype(int))) if counts.max() == 1 and len(totals) >= _FEW_VALUES else 1
    examined, inflation = _examined_rows(totals)
    asked, totals, alike = firsts[examined], totals[examined], alike[examined]
    chance = _Chance(inputs, targets, counts, asked)
    blank = _are_blank(inputs[asked])
    doubtful = ~blank & (chance.of_rows < _COMMON * usual)
    mostly_vary = bool(inflation @ ((totals > 1) * (chance.labels_vary - _MOSTLY)) > 0)
    labels_vary = mostly_vary or chance.explains_labels(totals, alike, inflation)
    if labels_vary or chance.are_unavoidable or not chance.is_exceeded(totals, inflation * doubtful):
        if divisor > 1:
            return _multiplied(keys, targets, divisor)
        return Repeats(keys, counts, np.ones(len(keys), bool), found=True)
    common = keys[asked[blank | (chance.of_inputs >= _COMMON * usual)]]
    return Repeats(keys, counts, np.isin(keys, common), found=True, are_copies=True, usual_count=usual)


def _multiplied(keys: Array, targets: Array, times: int) -> Repeats:
    """Chance never makes every count a multiple of one number, so each `times` identical rows are copies of one."""
    rows = pl.DataFrame({"key": keys, "target": targets})
    originals = rows.with_columns(original=pl.int_range(pl.len()).over("key", "target") // times)
    return Repeats(hash_rows(originals), np.ones(len(keys)), np.zeros(len(keys), bool), found=True, are_copies=True)


def hash_rows(inputs: Any) -> Array:
    if isinstance(inputs, pl.DataFrame):
        return inputs.hash_rows().to_numpy()
    random = np.random.default_rng(0)
    if not isinstance(inputs, np.ndarray):
        return _hash(pl.Series(inputs @ random.random(inputs.shape[1])), 0)
    words = np.ascontiguousarray(inputs).view(np.uint32)  # as BLAS can round two equal rows of floats differently
    factors, step = random.integers(1 << 63, size=words.shape[1], dtype=np.uint64), _HASHED_CELLS // words.shape[1] + 1
    return np.concatenate([np.einsum("ij,j", words[at : at + step], factors) for at in range(0, len(words), step)])


def _hash(values: pl.Series, seed: int) -> Array:
    return values.hash(seed).to_numpy()


def _distinct_rows(keys: Array, targets: Array, counts: Array) -> tuple[Array, ...]:
    """In order of appearance: the first row of each, its count, and that of all rows with its inputs."""
    rows = pl.DataFrame({"key": keys, "target": targets, "total": counts}).with_row_index("first")
    distinct = rows.group_by("key", "target", maintain_order=True).agg(pl.first("first"), pl.sum("total"))
    return tuple(own.to_numpy() for own in distinct.select("first", "total", alike=pl.sum("total").over("key")))


def _examined_rows(totals: Array) -> tuple[Array, Array]:
    """The most repeated of the distinct rows and a sample of the rest, each with the number that it stands for."""
    order = np.argsort(-totals, kind="stable")
    top, rest = np.split(order, [min(int(np.sum(totals > 1)), _MOST_EXAMINED)])
    step = len(rest) // _MOST_EXAMINED + 1
    return np.r_[top, rest[::step]], np.r_[np.ones(len(top)), np.full(len(rest[::step]), step)]


class _Column(NamedTuple):
    """A column, or a bundle of them, over the rows that are asked about and then those they are compared with."""

    keys: Array
    coarseness: Array | float  # how far a value's own repeats show it to be likely: 1 for a level, 0 for a real number


class _Chance:
    """How many rows identical to each of the `asked` rows there would be, if all rows were independent."""

    def __init__(self, inputs: Any, targets: Array, counts: Array, asked: Array) -> None:
        n_rows, self._n_asked = len(targets), len(asked)
        compared = np.random.default_rng(0).choice(n_rows, min(n_rows, _MOST_COMPARED), replace=False)
        self._counts = counts[compared] * n_rows / len(compared)
        self._total, rows = float(self._counts.sum()), np.r_[asked, compared]
        columns = list(_bundles(inputs[rows], self._n_asked))
        label = _column(pl.Series(targets[rows] + 0.0), self._n_asked, 0, alone=False)
        self._keys = [column.keys for column in (*columns, label)]
        self._whole = np.bitwise_xor.reduce(self._keys)
        self._identical = self._matches(self._whole)
        alike = self._matches(self._whole ^ label.keys)  # in their inputs

        others = [self._matches(column.keys) - alike for column in columns]
        vouched = np.minimum(alike, _DOMINANT * (self._total - alike))  # a dominant row cannot show itself likely
        shares = [
            (own + vouched * column.coarseness) / self._total for own, column in zip(others, columns, strict=True)
        ]
        label_share = (self._matches(label.keys) - self._identical * (1 - label.coarseness)) / self._total
        agreement = np.maximum(label_share, label.coarseness * self._identical / np.maximum(alike, 1))
        nearly = [self._matches(self._whole ^ label.keys ^ column.keys) - alike for column in columns]
        self._but_one = np.array([self._matches(self._whole ^ keys) for keys in self._keys]) - self._identical
        self._near, self._near_and_agreeing = np.sum(nearly, axis=0), self._but_one[:-1].sum(axis=0)
        by_inputs = np.array([self._total * np.prod(shares, axis=0), *map(_as_many_as, nearly, shares)])
        self._estimates = np.vstack([by_inputs * agreement, _as_many_as(alike - self._identical, label_share)])
        self._rarity = self._total * np.prod(np.array(others) / self._total, axis=0)

        self.of_rows = self._estimates.max(axis=0)
        self.of_inputs = np.maximum(by_inputs.max(axis=0), self._estimates[-1])
        self.are_unavoidable = np.median(self._estimates[0]) * n_rows / self._total >= _UNAVOIDABLE
        self.labels_vary = (alike > self._identical) & (label.coarseness > 0.1)

    def explains_labels(self, totals: Array, alike: Array, weights: Array) -> bool:
        """Whether identical inputs differ in their labels about as often as near matches do. Copies never differ."""
        weights = weights * totals / alike * (alike > 1)  # each repeated input counts once
        comparable = weights * (self._near > 0)
        differing = comparable @ ((alike - totals) / np.maximum(alike - 1, 1))
        by_chance = comparable @ (1 - self._near_and_agreeing / np.maximum(self._near, 1e-9))
        return bool(2 * comparable.sum() > weights.sum() and differing > max(_AS_OFTEN * by_chance, _BEYOND_MISTAKES))

    def is_exceeded(self, totals: Array, weights: Array) -> bool:
        """Whether the rows that are least likely to coincide repeat far more than any estimate allows."""
        weights = weights * totals * (self._rarity <= max(np.median(self._rarity) * (1 + 1e-9), 0.01))
        expected = max((self._estimates @ weights).max(), self._by_recapture(weights))
        return bool(weights @ (totals - 1) > _EXCESS * (expected + np.sqrt(2 * expected)))  # pairs count twice

    def _by_recapture(self, weights: Array) -> float:
        """An estimate that allows for related columns, from the pairs of rows that differ in one column, and in two.

        If two columns differ independently, the pairs that differ in neither number (first × second) / both.
        """
        exact = weights @ self._identical
        one = self._but_one @ weights
        either = sum(weights @ self._matches(self._whole ^ a ^ b) - exact for a, b in pairwise(self._keys))
        both = either - one[:-1].sum() - one[1:].sum()
        return float(one[:-1] @ one[1:] / both) if both > 0.5 else 0.0

    def _matches(self, keys: Array) -> Array:
        """For each asked row, the count of all rows with its key."""
        asked, compared = keys[: self._n_asked], keys[self._n_asked :]
        wanted = np.zeros(1 << 16, bool)  # by 16 bits of each key, which leaves few rows to sort
        wanted[asked.astype(np.uint16)] = True
        rows = np.flatnonzero(wanted.take(compared.astype(np.uint16)))
        rows = rows[compared[rows].argsort()]
        ascending, running = compared[rows], np.append(0.0, self._counts[rows].cumsum())
        return running[ascending.searchsorted(asked, "right")] - running[ascending.searchsorted(asked)]


def _as_many_as(others: Array, share: Array) -> Array:
    """The rows expected to have a value of this share, beside `others` that have another."""
    return others * share / np.maximum(1 - share, 0.02)


def _bundles(inputs: Any, n_asked: int) -> Iterator[_Column]:
    """Each column or, if there are many, each run of neighbouring ones."""
    width = inputs.shape[1]
    for seed, run in enumerate(np.array_split(np.arange(width), min(width, _MOST_BUNDLES))):
        part = inputs[:, int(run[0]) : int(run[-1]) + 1]
        if isinstance(part, pl.DataFrame):
            columns = [_column(own, n_asked, at, alone=width == 1) for at, own in enumerate(part, int(run[0]) + 99)]
            keys = np.bitwise_xor.reduce([column.keys for column in columns])
            yield _Column(keys, np.prod([np.broadcast_to(own.coarseness, n_asked) for own in columns], axis=0))
        else:
            values = part if isinstance(part, np.ndarray) else part.data
            yield _Column(_hash(pl.Series(hash_rows(part)), seed + 99), float((values == np.round(values)).all()))


def _column(values: pl.Series, n_asked: int, seed: int, *, alone: bool) -> _Column:
    """A number is as coarse as its values fill their grid. A text is less so with each word past the second."""
    keys = _hash(values, seed)
    distinct = values.unique() if values.dtype == pl.String else np.unique(values.to_numpy())
    if len(distinct) <= (_FEW_VALUES if alone else 2):
        return _Column(keys, 1.0)
    if values.dtype == pl.String:
        n_bytes = values.head(n_asked).str.len_bytes().to_numpy()
        return _Column(keys, float(len(distinct)) ** -np.maximum(n_bytes / 6 - 2, 0))
    gaps = np.diff(distinct)
    gaps = gaps[~np.isnan(gaps)]
    steps = gaps / gaps.min()
    return _Column(keys, 1 / float(steps.mean()) if np.allclose(steps, steps.round(), rtol=1e-3) else 0.0)


def _are_blank(inputs: Any) -> Array:
    """Whether a row holds nothing but gaps and zeros."""
    if not isinstance(inputs, pl.DataFrame):
        return np.asarray((inputs != 0).sum(axis=1)).ravel() == 0
    filled = (own != "" if own.dtype == pl.String else own.fill_nan(0.0) != 0 for own in inputs)
    return ~np.any([own.to_numpy() for own in filled], axis=0)
