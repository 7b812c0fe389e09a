"""The kernels of dual coordinate ascent. Weights are float32: they only steer, and twice as many fit in the cache."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from oddsmith.core.jit import kernel
from oddsmith.core.prefetch import prefetch
from oddsmith.core.types import Array

_LANES = 8
_ONE, _TWO = np.uint64(1), np.uint64(2)
_LINE = np.uint64(16)  # entries in a cache line, and how far ahead weights are fetched
_MOST_STEPS = 50


class Rows(NamedTuple):
    starts: Array
    columns: Array
    values: Array
    truth: Array  # y: a 0 or 1 for each class, or the measurement
    reach: Array  # a row's weight / λ: how far its guess moves the weights
    stiffness: Array  # and how far they move its own scores


class Duals(NamedTuple):
    guesses: Array  # q, shaped like the truth
    weights: Array  # a column per output, and padding
    intercept: Array
    gaps: Array  # each row's share of the duality gap / λ, roughly, before its last visit


def padded_width(n_outputs: int) -> int:
    return 1 if n_outputs == 1 else -(-n_outputs // _LANES) * _LANES


@kernel(reorder=True)
def squared_norms(starts: Array, values: Array) -> Array:
    norms = np.empty(len(starts) - 1)
    for row in range(len(norms)):
        total = 0.0
        for at in range(starts[row], starts[row + 1]):
            total += values[at] * values[at]
        norms[row] = total
    return norms


@intrinsic  # type: ignore[untyped-decorator]
def _add_lanes(typing: Any, target: Any, to: Any, source: Any, start: Any, factor: Any) -> Any:
    """target.flat[to:][:8] += factor * source.flat[start:][:8], in float32. Numba's own loops suit only long rows."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), _LANES)
        into, origin = (
            builder.bitcast(
                builder.gep(
                    context.make_array(signature.args[k])(context, builder, arguments[k]).data, [arguments[k + 1]]
                ),
                vector.as_pointer(),
            )
            for k in (0, 2)
        )
        factors = ir.Constant(vector, None)
        for lane in range(_LANES):
            factors = builder.insert_element(factors, arguments[4], ir.IntType(32)(lane))
        scaled = builder.fmul(factors, builder.load(origin, align=4))
        builder.store(builder.fadd(builder.load(into, align=4), scaled), into, align=4)

    return types.void(target, types.int64, source, types.int64, types.float32), emit


@kernel(inline=True)
def _fetch(rows: Rows, duals: Duals, row: int) -> None:
    for entry in range(rows.starts[row], rows.starts[row + 1], _LINE):
        prefetch(rows.columns, entry)
        prefetch(rows.values, entry)
    prefetch(rows.truth, row * rows.truth.shape[1])
    prefetch(duals.guesses, row * rows.truth.shape[1])
    prefetch(rows.reach, row)
    prefetch(rows.stiffness, row)


@kernel(inline=True)
def _product(rows: Rows, row: int, weights: Array, out: Array) -> None:
    """out = the row's x · weights."""
    at, stop, columns, values, width = rows.starts[row], rows.starts[row + 1], rows.columns, rows.values, len(out)
    if width == 1:
        even = odd = np.float32(0)
        while at + _ONE < stop:
            even += np.float32(values[at]) * weights[columns[at]]
            odd += np.float32(values[at + _ONE]) * weights[columns[at + _ONE]]
            at += _TWO
        out[0] = even + odd + (values[at] * weights[columns[at]] if at < stop else 0)
        return
    out[:] = 0
    for entry in range(at, stop):
        later = columns[min(entry + _LINE, stop - _ONE)] * width
        for lane in range(0, width, _LANES):
            prefetch(weights, later + lane)
            _add_lanes(out, lane, weights, columns[entry] * width + lane, values[entry])


@kernel(inline=True)
def _add_outer(rows: Rows, row: int, changes: Array, weights: Array) -> None:
    """weights += the row's x ⊗ changes."""
    start, stop, columns, values, width = (
        rows.starts[row],
        rows.starts[row + 1],
        rows.columns,
        rows.values,
        len(changes),
    )
    if width == 1:
        change = changes[0]
        for entry in range(start, stop):
            weights[columns[entry]] += change * np.float32(values[entry])
        return
    for entry in range(start, stop):
        for lane in range(0, width, _LANES):
            _add_lanes(weights, columns[entry] * width + lane, changes, lane, values[entry])


@kernel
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
        level, largest, mass = excess / total, 0.0, 0.0
        for k in range(len(new)):
            step = (scores[k] - level - logs[k] - stiffness * (new[k] - old[k])) / (1 + stiffness * new[k])
            logs[k] = min(logs[k] + step, 0.0)
            new[k] = new[k] * (1 + step) if abs(step) < 1e-4 else math.exp(logs[k])
            largest, mass = max(largest, abs(step)), mass + new[k]
        if largest < 1e-2:
            break
    for k in range(len(new)):
        new[k] /= mass


@kernel
def _move_probabilities(
    truth: Array, old: Array, stiffness: float, scores: Array, logs: Array, new: Array
) -> tuple[float, float]:
    """Fill `new` with the row's best q. Returns its loss, and roughly its gap, before the move."""
    top, mass, loss, gap = -np.inf, 0.0, 0.0, 0.0
    for score in scores:
        top = max(top, score)
    for k in range(len(new)):
        new[k] = math.exp(scores[k] - top)
        mass += new[k]
    level = top + math.log(mass)
    for k in range(len(new)):
        new[k] /= mass
        logs[k] = scores[k] = scores[k] - level
        loss -= truth[k] * logs[k]
        gap += (new[k] - old[k]) ** 2 / (new[k] + old[k] + 1e-300)
    _settle(old, stiffness, scores, logs, new)
    return loss, gap


@kernel
def sweep(rows: Rows, duals: Duals, order: Array, pull: float) -> float:
    """Visit the rows in `order`. Returns the sum of their weighted losses / λ, each as it was when visited."""
    weights, intercept, size = duals.weights.reshape(-1), duals.intercept, duals.guesses.shape[1]
    outputs = np.zeros(len(intercept), np.float32)
    scores, logs, new = np.zeros(size), np.zeros(size), np.zeros(size)
    first = int(size > len(intercept))  # of two classes, the first has no score
    total = 0.0
    for position, row in enumerate(order):
        truth, old, stiffness = rows.truth[row], duals.guesses[row], rows.stiffness[row]
        _product(rows, row, weights, outputs)
        _fetch(rows, duals, order[min(position + 1, len(order) - 1)])
        scores[0] = 0.0
        for k in range(first, size):
            scores[k] = outputs[k - first] + intercept[k - first]
        if size == 1:
            loss, gap = (scores[0] - truth[0]) ** 2 / 2, (scores[0] - old[0]) ** 2 / 2
            new[0] = (scores[0] + stiffness * old[0]) / (1 + stiffness)
        else:
            loss, gap = _move_probabilities(truth, old, stiffness / (1 + first), scores, logs, new)
        total += rows.reach[row] * loss
        duals.gaps[row] = rows.reach[row] * gap
        for k in range(first, size):
            outputs[k - first] = rows.reach[row] * (old[k] - new[k])
            intercept[k - first] += pull * outputs[k - first]
        for k in range(size):
            old[k] = new[k]
        _add_outer(rows, row, outputs, weights)
    return total
