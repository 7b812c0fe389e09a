"""The search for a learning rate along the ladder …, 0.3, 0.1, 0.03, 0.01, …"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.descent.schedules import epoch_order
from oddsmith.support.threads import parallel_map

TRIAL_STEPS = 20
_MOST_TRIALS = 80


class RateSearch(NamedTuple):
    rate: float
    curves: dict[float, list[float]]  # for each rate tried, from high to low, the objective over a short run


def trial_rows(shards: Sequence[Shard], n_rows: int, batch_rows: int, seed: int) -> Sequence[Shard]:
    """A sample that is enough for a trial's steps."""
    share = max(TRIAL_STEPS * batch_rows, 1000, min(n_rows // 50, 20_000)) / n_rows
    if share > 0.5:
        return shards
    parts = []
    for number, shard in enumerate(shards):
        rows = epoch_order(len(shard.targets), seed, 0, shard=number)[: math.ceil(share * len(shard.targets))]
        parts.append(Shard(shard.matrix.take(rows), shard.targets[rows], shard.weights[rows]))
    return parts


def search_rate(trial: Callable[[float], list[float]], guess: float, highest: float, threaded: bool) -> RateSearch:
    """Walk from `guess` until the rate whose trial ends lowest has a worse one on each side."""
    curves: dict[int, list[float]] = {}

    def standing(rung: int) -> tuple[float, int]:
        """Rates that do no better than the start are all too high, as far as can be told, so the lowest leads."""
        start, *_, end = curves[rung]
        return (end, -rung) if end <= start else (math.inf, rung)

    top = _rung(highest)
    best = min(_rung(guess), top)
    while len(curves) < _MOST_TRIALS:
        untried = [rung for rung in (best + 1, best, best - 1) if rung <= top and rung not in curves]
        if not untried:
            break
        curves |= zip(untried, (parallel_map if threaded else map)(trial, map(_rate, untried)), strict=True)
        best = min(curves, key=standing)
    return RateSearch(_rate(best), {_rate(rung): curves[rung] for rung in sorted(curves, reverse=True)})


def _rate(rung: int) -> float:
    return float(f"{3 if rung % 2 else 1}e{rung // 2}")


def _rung(rate: float) -> int:
    return round(2 * math.log10(rate))
