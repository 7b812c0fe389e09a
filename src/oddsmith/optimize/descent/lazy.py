"""Lazy columns: a step skips those that its rows lack, and they catch up when they are next needed.

Without a gradient, plain descent only shrinks the weights, and one shared factor does that. With momentum or averaging
a skipped step is a linear map of (weight, velocity, average), the same for all columns, so catching up applies the
product of the missed maps. Both are exact. Adam is not linear: its moments stand still while a column is skipped, and
the L2 penalty for the missed steps joins the column's next gradient.
"""

from typing import NamedTuple

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.optimize.rows import Rows, column, span
from oddsmith.optimize.descent.step import AVERAGE, FIRST, LAYERS, WEIGHTS, Pace, step_group
from oddsmith.optimize.updates import ADAM, PLAIN, Rule, soft_threshold

_LINEAR = (WEIGHTS, FIRST, AVERAGE)
_EAGER = -1


@kernel
def settle(table: Array, j: int, owed: float, paid: Array) -> None:
    """Apply the L1 thresholds that a column has missed. `owed` is their total over all steps so far."""
    for output in range(len(table)):
        table[output, j] = soft_threshold(table[output, j], owed - paid[j])
    paid[j] = owed


class History(NamedTuple):
    """The maps of one kernel call's steps, and room for the columns that its current batch holds."""

    seen: Array  # the step that each column has reached
    maps: Array  # maps[t] leads from step t to step ends[t]
    ends: Array
    touched: Array
    missed: Array
    state: Array
    gain: Array
    gradient: Array

    @staticmethod
    def blank(lazy: Array, eager: Array, gain: float, n_steps: int) -> "History":
        _, n_outputs, n_columns = lazy.shape
        seen, room = np.zeros(n_columns, np.int32), max(n_columns, len(_LINEAR))  # pages left unused cost nothing
        seen[eager] = _EAGER
        maps, ends = np.empty((n_steps, 3, 3)), np.arange(1, n_steps + 1)
        state, gradient = np.empty((LAYERS, n_outputs, room)), np.empty((n_outputs, room))
        touched, missed = np.empty(room, np.uint64), np.empty(room)
        return History(seen, maps, ends, touched, missed, state, np.full(room, gain), gradient)


@kernel(inline=True)
def _apply(maps: Array, t: int, a: float, b: float, c: float) -> tuple[float, float, float]:
    """The average affects nothing but itself."""
    weight = maps[t, 0, 0] * a + maps[t, 0, 1] * b
    velocity = maps[t, 1, 0] * a + maps[t, 1, 1] * b
    return weight, velocity, maps[t, 2, 0] * a + maps[t, 2, 1] * b + maps[t, 2, 2] * c


@kernel(inline=True)
def _catch_up(maps: Array, ends: Array, lazy: Array, j: int, t: int, now: int) -> None:
    """Each map that is passed absorbs the next, as in union-find, so a long absence takes few hops."""
    while t < now:
        middle = ends[t]
        if middle < now:
            for c in range(3):
                joined = _apply(maps, middle, maps[t, 0, c], maps[t, 1, c], maps[t, 2, c])
                maps[t, 0, c], maps[t, 1, c], maps[t, 2, c] = joined
            ends[t] = ends[middle]
        for k in range(lazy.shape[1]):
            moved = _apply(maps, t, lazy[WEIGHTS, k, j], lazy[FIRST, k, j], lazy[AVERAGE, k, j])
            lazy[WEIGHTS, k, j], lazy[FIRST, k, j], lazy[AVERAGE, k, j] = moved
        t = ends[t]


@kernel
def catch_up_all(history: History, lazy: Array, now: int) -> None:
    for j, t in enumerate(history.seen):
        if t != _EAGER:
            _catch_up(history.maps, history.ends, lazy, j, t, now)


@kernel
def recall(rows: Rows, batch: Array, history: History, lazy: Array, now: int) -> int:
    """Bring the batch's lazy columns up to date, copy them into `history`, and count them."""
    seen, maps, ends, touched, missed, state, _, _ = history
    count = 0
    for row in batch:
        start, stop = span(rows, row)
        for entry in range(start, stop):
            j = column(rows, start, entry)
            if _EAGER < seen[j] <= now and rows.values[entry] != 0:
                touched[count], missed[count], seen[j] = j, now - seen[j], now + 1
                count += 1
    for slot in range(count):
        _catch_up(maps, ends, lazy, touched[slot], now - int(missed[slot]), now)
    for layer in range(LAYERS):
        for output in range(lazy.shape[1]):
            for slot in range(count):
                state[layer, output, slot] = lazy[layer, output, touched[slot]]
    return count


@kernel
def step_recalled(pace: Pace, history: History, lazy: Array, count: int, now: int) -> None:
    """Step the recalled columns, by `history.gradient`, and note what the step would have done to the others."""
    _, _, _, touched, missed, state, gain, gradient = history
    if pace.rule.kind == ADAM:
        for output in range(lazy.shape[1]):
            for slot in range(count):
                gradient[output, slot] += missed[slot] * pace.l2 * gain[slot] * state[WEIGHTS, output, slot]
    step_group(pace, state, gain, gradient, count)
    for layer in range(LAYERS):
        for output in range(lazy.shape[1]):
            for slot in range(count):
                lazy[layer, output, touched[slot]] = state[layer, output, slot]
    _record_map(pace, history, now)


@kernel
def _record_map(pace: Pace, history: History, now: int) -> None:
    """Learn the map by stepping three unit states that have no gradient."""
    if pace.rule.kind == ADAM:
        idle = Rule(PLAIN, 0.0, 0.0, 0.0)
        pace = Pace(idle, pace.number, pace.rate, 0.0, 0.0, pace.weight_decay, 0.0, pace.share)
    for c in range(3):
        history.gradient[0, c] = 0.0
        for r in range(3):
            history.state[_LINEAR[r], 0, c] = r == c
    step_group(pace, history.state, history.gain, history.gradient, 3)
    for r in range(3):
        for c in range(3):
            history.maps[now, r, c] = history.state[_LINEAR[r], 0, c]
