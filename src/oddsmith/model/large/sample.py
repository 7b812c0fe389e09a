"""A uniform sample of the rows that does not depend on their order: each row's contents decide if it is drawn."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from oddsmith.core.parts import Parts
from oddsmith.core.threads import in_waves
from oddsmith.core.types import Array
from oddsmith.data.schema import Rows, Schema
from oddsmith.data.table import Table, concatenate
from oddsmith.model.large.census import CLASS_BITS, Census
from oddsmith.model.problem import labels_of

_LEAST_PER_CLASS = 50


class _Drawn(NamedTuple):
    table: Table
    hashes: Array


def draw_sample(censuses: Parts[Census], schema: Schema, class_rows: Array, size: int) -> Rows:
    """About `size` rows. A rare class gives more than its share, at a weight that makes up for it."""
    rate = min(size / class_rows.sum(), 1.0)
    least = max(min(_LEAST_PER_CLASS, size // len(class_rows) // 2), 5)
    rates = np.clip(least / class_rows, rate, 1.0)
    tables, hashes = zip(*(drawn for own in censuses.each(_draw, rates) for drawn in own), strict=True)
    order = np.argsort(np.concatenate(hashes) << np.uint64(20), kind="stable")  # not by the bits that drew them
    rows = schema.apply(concatenate(tables).take(order), labelled=True)
    targets, weights = labels_of(rows)
    return replace(rows, weights=weights * (rate / rates)[targets.astype(np.intp) if len(rates) > 1 else 0])


def _copies(repeats: pl.DataFrame, rates: Array) -> pl.DataFrame:
    """A row that occurs m times is drawn m × rate times, rounded up or down by its hash."""
    hashes = repeats["key"].to_numpy()
    expected = repeats["count"].to_numpy() * rates[hashes & np.uint64(2**CLASS_BITS - 1)]
    copies = (expected + (hashes >> np.uint64(32)) / 2**32).astype(np.int64)
    return pl.DataFrame({"key": hashes, "copies": copies}).filter(copies > 0)


def _draw(census: Census, rates: Array) -> list[_Drawn]:
    if not census.repeats.size:
        return []
    wanted = pl.concat(_copies(repeats, rates) for repeats in census.repeats.chunks())
    picks: list[tuple[int, Array, Array]] = []
    for position, saved in enumerate(census.keys):
        keys = saved.load()
        here = pl.DataFrame({"key": keys.hashes, "place": keys.places}).join(wanted, "key").unique("key")
        if here.height:
            wanted = wanted.join(here, "key", how="anti")
            places, hashes = (np.repeat(here[name].to_numpy(), here["copies"]) for name in ("place", "key"))
            picks.append((position, places, hashes))

    def fetch(pick: tuple[int, Array, Array]) -> _Drawn:
        position, places, hashes = pick
        return _Drawn(census.spill.table(position, places), hashes)

    return list(in_waves(fetch, picks, census.spill.budget.batches_at_once))
