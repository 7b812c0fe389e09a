"""The kernels of dual coordinate ascent. Weights are float32: they only steer, and twice as many fit in the cache."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.sparse import CSRView, add_row, row_dot
from oddsmith.core.matrix.vectors import read_only
from oddsmith.native.elementary import exp_negative
from oddsmith.native.intrinsics import FLOAT32_LANES, add_scaled, prefetch
from oddsmith.native.jit import kernel
from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.types import Array

_LANES = FLOAT32_LANES
_ONE = np.uint64(1)
_LINE = np.uint64(CACHE_LINE // 4)  # entries in a cache line
_AHEAD = np.uint64(32)  # entries whose weights are being fetched
_MOST_STEPS, _SETTLED = 50, 1e-2
_NEARLY_LINEAR = 0.25  # a step of the logit over which the sigmoid may be taken as straight
_SOON, _LATER = 2, 4  # how many visits ahead rows are fetched
_BATCH_ROWS = 64
_TINY = 1e-18  # the products of smaller values are denormal in float32, which is slow


class Part(NamedTuple):
    """Some of the terms, in float32."""

    rows: CSRView
    first: int  # the term that column 0 is


class DensePart(NamedTuple):
    """Some of the terms, as (`values` − `centre`) × `scales`."""

    values: Array
    centre: Array
    scales: Array
    span: slice  # of the terms

    def take(self, rows: Array) -> Array:
        """In float32. The whole is never copied."""
        out = np.empty((len(rows), len(self.centre)), np.float32)
        _gather(self.values, self.centre, self.scales, rows, out)
        return out

    def squared_norms(self) -> Array:
        batches = map(self.take, _batches(np.arange(len(self.values))))
        return np.concatenate([np.einsum("ij,ij->i", batch, batch, dtype=np.float64) for batch in batches])


class _Batch(NamedTuple):
    """What a dense part adds to the visits to a few rows. It is empty where there is no such part."""

    scores: Array  # before any of these visits
    gram: Array  # how far a change at one row moves the scores of another
    changes: Array  # filled by the visits


class DualProblem(NamedTuple):
    parts: tuple[Part, ...]
    targets: Array
    costs: Array  # a row's weight / λ: how far a change in its q moves the weights
    diagonal: Array  # of the dual's Hessian: how far that change moves the row's own scores


class Duals(NamedTuple):
    q: Array  # a probability for each class, or a measurement
    weights: Array  # a column per output, and padding
    intercept: Array
    gaps: Array  # each row's share of the duality gap / λ, roughly, before its last visit


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else -(-n_outputs // _LANES) * _LANES


def squared_norms(part: Part) -> Array:
    norms = np.empty(len(part.rows.starts) - 1)
    _sum_squares(part.rows.starts, part.rows.values, norms)
    return norms


def scaled(rows: CSRView, scales: Array) -> CSRView:
    """With each column times its scale, in float32."""
    values = np.empty(len(rows.values), np.float32)
    _scale(rows.columns, rows.values, scales, values)
    return rows._replace(values=read_only(values))


def _batches(rows: Array) -> list[Array]:
    return [rows[start : start + _BATCH_ROWS] for start in range(0, len(rows), _BATCH_ROWS)]


@kernel(borrow=True)
def _gather(values: Array, centre: Array, scales: Array, rows: Array, out: Array) -> None:
    for position, row in enumerate(rows):
        for column in range(len(centre)):
            value = (values[row, column] - centre[column]) * scales[column]
            out[position, column] = 0.0 if abs(value) < _TINY else value


@kernel(borrow=True)
def _scale(columns: Array, values: Array, scales: Array, out: Array) -> None:
    for at in range(len(out)):
        out[at] = values[at] * scales[columns[at]]


@kernel(reorder=True, borrow=True)
def _sum_squares(starts: Array, values: Array, out: Array) -> None:
    for row in range(len(out)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * values[at]
        out[row] = total


@kernel(inline=True, borrow=True)
def _fetch(problem: DualProblem, q: Array, order: Array, position: int) -> None:
    """Rows are visited at random, and where a row's entries lie must be fetched before they can be."""
    if position + _LATER >= len(order):
        return
    soon, later = order[position + _SOON], order[position + _LATER]
    for part in problem.parts:
        starts, columns, values = part.rows
        prefetch(starts, later)
        for entry in range(starts[soon], starts[soon + 1] + _LINE - _ONE, _LINE):
            prefetch(columns, entry)
            prefetch(values, entry)
    prefetch(q, soon * q.shape[1])
    prefetch(problem.targets, soon)
    prefetch(problem.costs, soon)
    prefetch(problem.diagonal, soon)


@kernel(inline=True, borrow=True)
def _add_product(part: Part, row: int, weights: Array, out: Array) -> None:
    """out += the row's x · weights."""
    (starts, columns, values), first = part
    at, stop, width = starts[row], starts[row + 1], len(out)
    weights = weights[first * width :]
    for entry in range(at, stop):
        later = columns[min(entry + _AHEAD, stop - _ONE)] * width
        for lane in range(0, width, _LANES):
            prefetch(weights, later + lane)
            add_scaled(out, lane, weights, columns[entry] * width + lane, values[entry])


@kernel(inline=True, borrow=True)
def _add_outer(part: Part, row: int, changes: Array, weights: Array) -> None:
    """weights += the row's x ⊗ changes."""
    (starts, columns, values), first = part
    entries, width = range(starts[row], starts[row + 1]), len(changes)
    weights = weights[first * width :]
    for entry in entries:
        for lane in range(0, width, _LANES):
            add_scaled(weights, columns[entry] * width + lane, changes, lane, values[entry])


@kernel(reorder=True, inline=True, borrow=True)
def _solve_row(old: Array, diagonal: float, scores: Array, logs: Array, new: Array) -> None:
    """Solve new = softmax(scores − diagonal · (new − old)) by Newton's method on `logs`, its logarithm.

    `scores`, `logs` and `new` come in as the logarithm of softmax(scores), twice, and softmax(scores).
    """
    for _ in range(_MOST_STEPS):
        excess, total = -1.0, 0.0
        for k in range(len(new)):
            share = new[k] / (1 + diagonal * new[k])
            excess += new[k] + share * (scores[k] - logs[k] - diagonal * (new[k] - old[k]))
            total += share
        level, unsettled = excess / total, 0
        for k in range(len(new)):
            step = (scores[k] - level - logs[k] - diagonal * (new[k] - old[k])) / (1 + diagonal * new[k])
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
def _move_probabilities(old: Array, diagonal: float, scores: Array, logs: Array, new: Array) -> float:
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
        gap += (new[k] - old[k]) * (new[k] - old[k]) / (new[k] + old[k] + 1e-300)
    _solve_row(old, diagonal, scores, logs, new)
    return gap


def sweep(problem: DualProblem, dense: DensePart | None, duals: Duals, order: Array, augmentation: float) -> float:
    """Visit the rows in `order`. Returns the sum of their weighted losses / λ, each as it was when visited.

    The intercept moves as would the weight of a constant column whose square is `augmentation`. A dense part is
    multiplied by BLAS, for a batch of rows at a time. The batch's Gram matrix makes that the same as one row at a time.
    """
    if duals.weights.shape[1] == 1:
        return _sweep_one_output(problem, duals, augmentation, duals.weights.ravel(), order)
    outputs = np.empty(duals.weights.shape[1], np.float32)
    work = np.empty((3, duals.q.shape[1]))
    visit = partial(_sweep, problem, duals, augmentation, duals.weights.ravel(), outputs, work)
    if dense is None:
        return visit(order, _Batch(*np.empty((3, 0, 0), np.float32)))
    total, weights = 0.0, duals.weights[dense.span]
    for rows in _batches(order):
        values, changes = dense.take(rows), np.empty((len(rows), len(outputs)), np.float32)
        total += visit(rows, _Batch(values @ weights, values @ values.T, changes))
        weights += values.T @ changes
    return total


@kernel(inline=True, borrow=True)
def _add_batch(batch: _Batch, position: int, out: Array) -> None:
    """out += the dense part of a row's scores, as the batch's earlier visits have left it."""
    width = len(out)
    for lane in range(0, width, _LANES):
        add_scaled(out, lane, batch.scores, position * width + lane, np.float32(1))
    for earlier in range(position):
        overlap = batch.gram[position, earlier]
        for lane in range(0, width, _LANES):
            add_scaled(out, lane, batch.changes, earlier * width + lane, overlap)


@kernel(borrow=True)
def _sweep(
    problem: DualProblem,
    duals: Duals,
    augmentation: float,
    weights: Array,
    outputs: Array,
    work: Array,
    order: Array,
    batch: _Batch,
) -> float:
    scores, logs, new = work[0], work[1], work[2]
    intercept, total = duals.intercept, 0.0
    for position, row in enumerate(order):
        old, cost = duals.q[row], problem.costs[row]
        for k in range(len(outputs)):
            outputs[k] = 0
        for part in problem.parts:
            _add_product(part, row, weights, outputs)
        if len(batch.scores):
            _add_batch(batch, position, outputs)
        _fetch(problem, duals.q, order, position)
        for k in range(len(intercept)):
            scores[k] = outputs[k] + intercept[k]
        duals.gaps[row] = cost * _move_probabilities(old, problem.diagonal[row], scores, logs, new)
        total -= cost * scores[np.intp(problem.targets[row])]
        for k in range(len(intercept)):
            outputs[k] = change = cost * (old[k] - new[k])
            intercept[k] += augmentation * change
            old[k] = new[k]
        for part in problem.parts:
            _add_outer(part, row, outputs, weights)
        for k in range(batch.changes.shape[1]):
            batch.changes[position, k] = outputs[k]
    return total


@kernel(inline=True, borrow=True)
def _solve_odds(score: float, tail: float, old: float, diagonal: float) -> float:
    """Solve logit(q) = score − diagonal · (q − old) for a q that is known to be at most ½. `tail` is exp(−|score|).

    The sigmoid is convex on that side, so Newton's method cannot cycle.
    """
    logit, odds = (score, tail) if score < 0 else (0.0, 1.0)
    for _ in range(_MOST_STEPS):
        q = odds / (1 + odds)
        slope = q * (1 - q)
        step = (score - logit - diagonal * (q - old)) / (1 + diagonal * slope)
        if abs(step) < _NEARLY_LINEAR:
            return q + slope * step
        logit = logit + step if logit + step < 0 else 0.0
        odds = math.exp(logit)
    return q


@kernel(borrow=True)
def _sweep_one_output(problem: DualProblem, duals: Duals, augmentation: float, weights: Array, order: Array) -> float:
    q, intercept, total = duals.q, duals.intercept[0], 0.0
    for position in range(len(order)):
        _fetch(problem, q, order, position)
        row, score = order[position], intercept
        target, cost, diagonal = problem.targets[row], problem.costs[row], problem.diagonal[row]
        for rows, first in problem.parts:
            score += row_dot(rows, row, weights[first:])
        if q.shape[1] == 1:  # a measurement
            miss = q[row, 0] - score
            loss, gap, fall = (score - target) * (score - target) / 2, miss * miss / 2, miss / (1 + diagonal)
            q[row, 0] -= fall
        else:
            rarer = np.intp(score < diagonal * (0.5 - q[row, 1]))  # the class whose q, being smaller, is more precise
            sign, old, tail = 2.0 * rarer - 1, q[row, rarer], math.exp(-abs(score))
            new = _solve_odds(sign * score, tail, old, diagonal)
            q[row, rarer], q[row, 1 - rarer] = new, 1 - new
            predicted = (tail if sign * score < 0 else 1.0) / (1 + tail)
            miss, both = predicted - old, predicted + old
            gap, fall = 2 * miss * miss / (both * (2 - both) + 1e-300), sign * (old - new)
            loss = math.log(1 + tail) + (abs(score) / 2 + (0.5 - target) * score)
        total += cost * loss
        duals.gaps[row] = cost * gap
        intercept += augmentation * cost * fall
        for rows, first in problem.parts:
            add_row(rows, row, np.float32(cost * fall), weights[first:])
    duals.intercept[0] = intercept
    return total
