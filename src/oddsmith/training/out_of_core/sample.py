"""A uniform sample of the rows that does not depend on their order: each row's contents decide if it is drawn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.table import Table, concatenate
from oddsmith.model.predictors.predictor import labels_of
from oddsmith.support.partitions import Parts
from oddsmith.support.threads import pipelined
from oddsmith.support.types import Array
from oddsmith.training.out_of_core.census import CLASS_BITS, Census

_LEAST_PER_CLASS = 50
_BYTES_PER_HASH = 64  # at the peak of counting them


class _Drawn(NamedTuple):
    table: Table
    hashes: Array


def draw_sample(censuses: Parts[Census], schema: Schema, class_rows: Array, size: int) -> TypedRows:
    """About `size` rows. A rare class gives more than its share, at a weight that makes up for it."""
    rate = min(size / class_rows.sum(), 1.0)
    least = max(min(_LEAST_PER_CLASS, size // len(class_rows) // 2), 5)
    rates = np.clip(least / class_rows, rate, 1.0)
    tables, hashes = zip(*(drawn for own in censuses.each(_draw, rates) for drawn in own), strict=True)
    rows = schema.apply(concatenate(tables), labelled=True).take(np.argsort(np.concatenate(hashes), kind="stable"))
    targets, weights = labels_of(rows)
    return replace(rows, weights=weights * (rate / rates)[targets.astype(np.intp) if len(rates) > 1 else 0])


def _wanted(census: Census, rates: Array, part: int, n_parts: int) -> tuple[Array, Array]:
    """The hashes to draw from one part of their range, and how often.

    A row that occurs m times is drawn m × rate times, rounded up or down by its hash.
    """
    ends = np.array([(2**64 - 1) * k // n_parts for k in (part, part + 1)], np.uint64)  # no hash is the last of all
    slices = [(own := saved.load().hashes)[slice(*own.searchsorted(ends))].copy() for saved in census.keys]
    hashes, counts = np.unique(np.concatenate(slices), return_counts=True)
    expected = counts * rates.take(hashes.view(np.int64) & 2**CLASS_BITS - 1)
    copies = (expected + (hashes >> np.uint64(CLASS_BITS)).astype(np.uint32) / 2**32).astype(np.int64)
    return hashes[drawn := np.flatnonzero(copies)], copies[drawn]


def _draw(census: Census, rates: Array) -> list[_Drawn]:
    if not (n_rows := sum(totals.class_rows.sum() for totals in census.totals)):
        return []
    budget = census.spill.budget
    at_once, n_parts = budget.batches_at_once, int(n_rows * _BYTES_PER_HASH // budget.batch) + 1
    found = pipelined(lambda part: _wanted(census, rates, part, n_parts), range(n_parts), at_once)
    wanted, copies = map(np.concatenate, zip(*found, strict=True))
    picks: list[tuple[int, Array, Array]] = []
    for position, saved in enumerate(census.keys):
        if len((keys := saved.load()).hashes):
            at = keys.hashes.searchsorted(wanted)
            if (here := keys.hashes.take(at, mode="clip") == wanted).any():
                drawn = np.flatnonzero(here)[np.argsort(keys.places[at[here]])]
                drawn = drawn.repeat(copies[drawn])
                picks.append((position, keys.places[at[drawn]].astype(np.intp), wanted[drawn]))
                wanted, copies = wanted[~here], copies[~here]

    def fetch(pick: tuple[int, Array, Array]) -> _Drawn:
        position, places, hashes = pick
        return _Drawn(census.spill.table(census.schema, position, places), hashes)

    return list(pipelined(fetch, picks, at_once))
