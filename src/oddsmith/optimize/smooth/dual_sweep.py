"""The kernels of dual coordinate ascent. Weights are float32: they only steer, and twice as many fit in the cache."""

import math
from typing import NamedTuple

import numpy as np

from oddsmith.native.elementary import exp_negative
from oddsmith.native.intrinsics import FLOAT32_LANES, add_scaled, prefetch
from oddsmith.native.jit import kernel
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.types import Array

_LANES = FLOAT32_LANES
_ONE, _TWO, _THREE, _FOUR = map(np.uint64, range(1, 5))
_LINE = np.uint64(CACHE_LINE // 4)  # entries in a cache line
_AHEAD = np.uint64(32)  # entries whose weights are being fetched
_MOST_STEPS, _SETTLED = 50, 1e-2


class Terms(NamedTuple):
    """Compressed sparse rows of float32."""

    starts: Array
    columns: Array
    values: Array
    first: int  # the term that column 0 is


class Rows(NamedTuple):
    parts: tuple[Terms, Terms]
    targets: Array
    reach: Array  # a row's weight / λ: how far its guess moves the weights
    stiffness: Array  # and how far they move its own scores


class Duals(NamedTuple):
    guesses: Array  # q: a probability for each class, or a measurement
    weights: Array  # a column per output, and padding
    intercept: Array
    gaps: Array  # each row's share of the duality gap / λ, roughly, before its last visit


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else -(-n_outputs // _LANES) * _LANES


def squared_norms(terms: Terms) -> Array:
    norms = np.empty(len(terms.starts) - 1)
    _sum_squares(terms.starts, terms.values, norms)
    return norms


@kernel(reorder=True, borrow=True)
def _sum_squares(starts: Array, values: Array, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * values[at]
        out[row] = total


@kernel(inline=True, borrow=True)
def _fetch(rows: Rows, duals: Duals, row: int) -> None:
    for starts, columns, values, _ in rows.parts:
        for entry in range(starts[row], starts[row + 1], _LINE):
            prefetch(columns, entry)
            prefetch(values, entry)
    prefetch(duals.guesses, row * duals.guesses.shape[1])
    prefetch(rows.targets, row)
    prefetch(rows.reach, row)
    prefetch(rows.stiffness, row)


@kernel(inline=True, borrow=True)
def _add_product(terms: Terms, row: int, weights: Array, out: Array) -> None:
    """out += the row's x · weights."""
    starts, columns, values, first = terms
    at, stop, width = starts[row], starts[row + 1], len(out)
    weights = weights[first * width :]
    if width == 1:
        a = b = c = d = np.float32(0)  # four sums, so that none waits for its last addition
        while at + _THREE < stop:
            a += values[at] * weights[columns[at]]
            b += values[at + _ONE] * weights[columns[at + _ONE]]
            c += values[at + _TWO] * weights[columns[at + _TWO]]
            d += values[at + _THREE] * weights[columns[at + _THREE]]
            at += _FOUR
        for entry in range(at, stop):
            a += values[entry] * weights[columns[entry]]
        out[0] += a + b + c + d
        return
    for entry in range(at, stop):
        later = columns[min(entry + _AHEAD, stop - _ONE)] * width
        for lane in range(0, width, _LANES):
            prefetch(weights, later + lane)
            add_scaled(out, lane, weights, columns[entry] * width + lane, values[entry])


@kernel(inline=True, borrow=True)
def _add_outer(terms: Terms, row: int, changes: Array, weights: Array) -> None:
    """weights += the row's x ⊗ changes."""
    starts, columns, values, first = terms
    entries, width = range(starts[row], starts[row + 1]), len(changes)
    weights = weights[first * width :]
    if width == 1:
        change = changes[0]
        for entry in entries:
            weights[columns[entry]] += change * values[entry]
        return
    for entry in entries:
        for lane in range(0, width, _LANES):
            add_scaled(weights, columns[entry] * width + lane, changes, lane, values[entry])


@kernel(reorder=True, inline=True, borrow=True)
def _settle(old: Array, stiffness: float, scores: Array, logs: Array, new: Array) -> None:
    """Solve new = softmax(scores − stiffness · (new − old)) by Newton's method on `logs`, its logarithm.

    `scores`, `logs` and `new` come in as the logarithm of softmax(scores), twice, and softmax(scores).
    """
    for _ in range(_MOST_STEPS):
        excess, total = -1.0, 0.0
        for k in range(len(new)):
            share = new[k] / (1 + stiffness * new[k])
            excess += new[k] + share * (scores[k] - logs[k] - stiffness * (new[k] - old[k]))
            total += share
        level, unsettled = excess / total, 0
        for k in range(len(new)):
            step = (scores[k] - level - logs[k] - stiffness * (new[k] - old[k])) / (1 + stiffness * new[k])
            logs[k] = min(logs[k] + step, 0.0)
            unsettled += abs(step) >= _SETTLED
        mass = _exponentiate(logs, new)
        if not unsettled:
            break
    for k in range(len(new)):
        new[k] *= 1 / mass


@kernel(reorder=True, inline=True, borrow=True)
def _exponentiate(logs: Array, out: Array) -> float:
    """Returns the sum."""
    mass = 0.0
    for k in range(len(out)):
        out[k] = math.exp(logs[k]) if len(out) < _LANES else exp_negative(logs[k])  # which vectorises
        mass += out[k]
    return mass


@kernel(reorder=True, inline=True, borrow=True)
def _move_probabilities(old: Array, stiffness: float, scores: Array, logs: Array, new: Array) -> float:
    """Fill `new` with the row's best q, and `scores` with log softmax(scores). Returns roughly the row's gap before."""
    top, gap = -np.inf, 0.0
    for k in range(len(new)):
        top = max(top, scores[k])
    for k in range(len(new)):
        scores[k] -= top
    mass = _exponentiate(scores, new)
    level = math.log(mass)
    for k in range(len(new)):
        new[k] *= 1 / mass
        logs[k] = scores[k] = scores[k] - level
        gap += (new[k] - old[k]) ** 2 / (new[k] + old[k] + 1e-300)
    _settle(old, stiffness, scores, logs, new)
    return gap


def sweep(rows: Rows, duals: Duals, order: Array, pull: float) -> float:
    """Visit the rows in `order`. Returns the sum of their weighted losses / λ, each as it was when visited."""
    outputs = np.empty(duals.weights.shape[1], np.float32)
    work = np.empty((3, duals.guesses.shape[1]))
    return _sweep(rows, duals, order, pull, duals.weights.ravel(), outputs, work)


@kernel(borrow=True)
def _sweep(rows: Rows, duals: Duals, order: Array, pull: float, weights: Array, outputs: Array, work: Array) -> float:
    scores, logs, new = work[0], work[1], work[2]
    intercept, size = duals.intercept, duals.guesses.shape[1]
    first = size - len(intercept)  # of two classes, the first has no score
    total = 0.0
    for position, row in enumerate(order):
        target, old, reach, stiffness = rows.targets[row], duals.guesses[row], rows.reach[row], rows.stiffness[row]
        outputs[:] = 0
        for terms in rows.parts:
            _add_product(terms, row, weights, outputs)
        _fetch(rows, duals, order[min(position + 1, len(order) - 1)])
        scores[0] = 0.0
        for k in range(len(intercept)):
            scores[first + k] = outputs[k] + intercept[k]
        if size == 1:  # a measurement
            loss, gap = (scores[0] - target) ** 2 / 2, (scores[0] - old[0]) ** 2 / 2
            new[0] = (scores[0] + stiffness * old[0]) / (1 + stiffness)
        else:
            gap = _move_probabilities(old, stiffness / (1 + first), scores, logs, new)
            loss = -scores[int(target)]
        total += reach * loss
        duals.gaps[row] = reach * gap
        for k in range(len(intercept)):
            outputs[k] = change = reach * (old[first + k] - new[first + k])
            intercept[k] += pull * change
        for k in range(size):
            old[k] = new[k]
        for terms in rows.parts:
            _add_outer(terms, row, outputs, weights)
    return total
