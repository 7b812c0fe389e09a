"""What each step of a descent is given: its rate and its rows. Both follow from counters, so a run resumes exactly."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

SCHEDULES = ("constant", "step", "inverse_time", "cosine")
STEP, INVERSE_TIME, COSINE = map(SCHEDULES.index, ("step", "inverse_time", "cosine"))
COSINE_FLOOR = 0.01  # above zero, so that a stream which outlasts the horizon is still learnt


class Schedule(NamedTuple):
    kind: int
    rate: float  # at the first step
    horizon: float  # in steps

    @classmethod
    def of(cls, name: str, rate: float, horizon: float) -> Self:
        return cls(SCHEDULES.index(name), float(rate), float(horizon))


@kernel
def rate_at(schedule: Schedule, step: int) -> float:
    """The rate after `step` earlier steps."""
    progress = step / schedule.horizon
    if schedule.kind == STEP:
        return schedule.rate * 0.5 ** np.floor(progress)
    if schedule.kind == INVERSE_TIME:
        return schedule.rate / (1 + progress)
    if schedule.kind == COSINE:
        wave = (1 + math.cos(math.pi * min(progress, 1.0))) / 2
        return schedule.rate * (COSINE_FLOOR + (1 - COSINE_FLOOR) * wave)
    return schedule.rate


def epoch_order(n_rows: int, seed: int, epoch: int, sampling: str = "shuffle", shard: int = 0) -> Array:
    """The rows that one epoch visits in one shard. `sampling` is "shuffle", "replace" or "sequential"."""
    if sampling == "sequential":
        return np.arange(n_rows)
    return _draw_rows(n_rows, np.uint64(seed % 2**64), epoch, shard, sampling == "replace")


def shard_order(n_shards: int, seed: int, epoch: int, sampling: str) -> list[int]:
    """The order in which one epoch visits the shards: each once, however their rows are drawn."""
    if n_shards == 1 or sampling == "sequential":
        return list(range(n_shards))
    return list(map(int, epoch_order(n_shards, seed, epoch, shard=n_shards)))


@kernel(inline=True)
def _scramble(counter: Any) -> Any:
    """SplitMix64. Seeding one of NumPy's generators would take longer than an epoch on small data."""
    bits = (counter + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _draw_rows(n_rows: int, seed: Any, epoch: int, shard: int, replace: bool) -> Array:
    stream = _scramble(_scramble(_scramble(seed) + np.uint64(epoch)) + np.uint64(shard))
    order = np.empty(n_rows, np.int64)
    for row in range(n_rows):
        uniform = np.int64(_scramble(stream + np.uint64(row)) >> np.uint64(11)) * 2.0**-53
        if replace:
            order[row] = int(uniform * n_rows)
        else:  # Fisher-Yates, inside out
            place = int(uniform * (row + 1))
            order[row] = order[place]
            order[place] = row
    return order
