"""Exact counts of more distinct keys than fit in memory."""

from collections.abc import Callable
from typing import Any

import polars as pl

from oddsmith.support.partitions import Parts
from oddsmith.support.store import Saved, Store

_BUCKETS = 256
_BYTES_PER_KEY = 100  # at the peak of adding up
_FEWEST_KEYS = 10_000


def _added_up(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames).group_by("key").agg(pl.col("count").sum())


def _bucket() -> pl.Expr:
    return (pl.col("key").hash() % _BUCKETS).alias("bucket")


class Tally:
    """Counts wait in memory until they outgrow `room` bytes. Then they go to disk, in buckets by their keys' hash."""

    def __init__(self, room: float) -> None:
        self.capacity = max(int(room / _BYTES_PER_KEY), _FEWEST_KEYS)
        self._waiting: list[pl.DataFrame] = []
        self._spilt: list[list[Saved[pl.DataFrame]]] = [[] for _ in range(_BUCKETS)]
        self._n_waiting = self._n_spilt = 0
        self._store: Store | None = None

    @property
    def size(self) -> int:
        """At least the number of distinct keys."""
        return self._n_waiting + self._n_spilt

    def add(self, keys: Any, counts: Any) -> None:
        self._waiting.append(pl.DataFrame({"key": keys, "count": counts}).cast({"count": pl.Float64}))
        self._n_waiting += len(keys)
        if self._n_waiting > self.capacity:
            self._waiting = [_added_up(self._waiting)]
            self._n_waiting = self._waiting[0].height
            if self._n_waiting > self.capacity // 2:
                self._spill()

    def _spill(self) -> None:
        self._store = self._store or Store()
        buckets = self._waiting.pop().with_columns(_bucket()).partition_by("bucket", as_dict=True, include_key=False)
        for (bucket,), frame in buckets.items():
            self._spilt[bucket].append(self._store.save(frame))
        self._n_spilt, self._n_waiting = self.size, 0

    def counts(self, buckets: range) -> list[pl.DataFrame]:
        """One frame of `key` and `count`, or none if nothing was counted."""
        frames = [frame.filter(_bucket().is_between(buckets[0], buckets[-1])) for frame in self._waiting]
        frames += [saved.load() for bucket in buckets for saved in self._spilt[bucket]]
        return [_added_up(frames)] if frames else []


def _bucket_ranges(size: int, capacity: int) -> list[range]:
    step = max(_BUCKETS * capacity // max(size, 1), 1)
    return [range(first, min(first + step, _BUCKETS)) for first in range(0, _BUCKETS, step)]


def commonest(
    parts: Parts[Any], tally_of: Callable[[Any], Tally], least: float, most: int
) -> tuple[pl.DataFrame | None, float]:
    """The keys that all parts together count `least` times or more, with `least` raised until at most `most` do."""
    sizes, capacities = zip(*parts.each(_measure, tally_of), strict=True)
    kept = None
    for buckets in _bucket_ranges(sum(sizes), min(capacities)):
        if frames := [frame for own in parts.each(_counts, tally_of, buckets) for frame in own]:
            found = (_added_up(frames) if len(frames) > 1 else frames[0]).filter(pl.col("count") >= least)
            kept = found if kept is None else pl.concat([kept, found])
            if kept.height > most:
                least = kept["count"].top_k(most + 1).to_numpy().min() + 1
                kept = kept.filter(pl.col("count") >= least)
    return kept, least


def _measure(part: Any, tally_of: Callable[[Any], Tally]) -> tuple[int, int]:
    return tally_of(part).size, tally_of(part).capacity


def _counts(part: Any, tally_of: Callable[[Any], Tally], buckets: range) -> list[pl.DataFrame]:
    return tally_of(part).counts(buckets)
