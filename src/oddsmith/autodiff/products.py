"""A layer's weighted sums, of dense or of sparse rows. All arguments share one dtype, and a bias is one row."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.compiled import FIRST_ORDER_ONLY, compiled
from oddsmith.autodiff.graph import Value
from oddsmith.autodiff.program import SPEED, Job, Task, pieces
from oddsmith.autodiff.tiles import product_task
from oddsmith.core.jit import kernel
from oddsmith.core.types import CSR, Array

DENSE_SPEED, SPARSE_SPEED = 100_000, 10_000  # multiplications per microsecond, roughly
THINNEST = 256  # a thinner piece would spend too long on reading the operand that all pieces share
ALL = slice(None)


class SparseRows(NamedTuple):
    """CSR as three arrays, which a replay can refill."""

    starts: Value
    columns: Value
    values: Value

    @classmethod
    def of(cls, rows: CSR, dtype: Any) -> "SparseRows":
        kinds = (rows.indptr, np.int64), (rows.indices, np.int32), (rows.data, dtype)
        return cls(*(np.ascontiguousarray(array, kind) for array, kind in kinds))


def affine(x: Value, weights: Value, bias: Value) -> Value:
    """`x @ weights + bias`."""
    return _sparse_product(weights, bias, *x) if isinstance(x, SparseRows) else _affine(x, weights, bias)


def _bias_slope(g: Value, *_: Value) -> Value:
    return _product(np.ones((1, len(g)), g.dtype), g)


def _product_jobs(out: Array, a: Array, b: Array) -> list[Job]:
    """Cut along the result's longer side, as each piece reads the whole of the other."""
    cuts = pieces(max(out.shape), out.size * len(b) / DENSE_SPEED, least=THINNEST)
    if len(out) >= out.shape[1]:
        return [[product_task(out, a, b, rows, ALL, ALL) for rows in cuts]]
    return [[product_task(out, a, b, ALL, ALL, columns) for columns in cuts]]


def _affine_jobs(out: Array, x: Array, weights: Array, bias: Array) -> list[Job]:
    """Where inputs are the longest side, cut along them and add up the pieces' sums.

    The weights' gradient and update are cut the same way, so each weight stays in one core's cache for good.
    """
    duration = out.size * len(weights) / DENSE_SPEED
    cuts = pieces(len(weights), duration, least=2 * THINNEST) if len(weights) >= max(out.shape) else []
    parts = np.empty((max(len(cuts), 1), *out.shape), out.dtype)
    products = [product_task(parts[piece], x, weights, ALL, inputs, ALL) for piece, inputs in enumerate(cuts)]
    totals = [Task(_total, (out[rows], rows.start, parts, bias[0])) for rows in pieces(len(out), parts.size / SPEED, 1)]
    return [products, totals] if cuts else [*_product_jobs(parts[0], x, weights), totals]


@kernel(borrow=True)
def _total(task: Any, turn: int) -> None:
    out, first, parts, bias = task[0]
    for row in range(len(out)):
        sums, part = out[row], parts[0, first + row]
        for unit in range(len(sums)):
            sums[unit] = bias[unit] + part[unit]
        for piece in range(1, len(parts)):
            part = parts[piece, first + row]
            for unit in range(len(sums)):
                sums[unit] += part[unit]


def _product_room(a: Array, b: Array, *_: Array) -> Array:
    return np.empty((len(a), b.shape[1]), b.dtype)


_product = compiled("product", _product_room, _product_jobs, FIRST_ORDER_ONLY, FIRST_ORDER_ONLY)
_affine = compiled(
    "affine",
    _product_room,
    _affine_jobs,
    lambda g, out, x, weights, bias: _product(g, weights.T),
    lambda g, out, x, weights, bias: _product(x.T, g),
    _bias_slope,
)


def _sparse_jobs(out: Array, weights: Array, bias: Array, starts: Array, columns: Array, values: Array) -> list[Job]:
    cuts = pieces(len(out), len(values) * out.shape[1] / SPARSE_SPEED, 1)
    return [[Task(_add_rows, (out[rows], weights, bias[0], starts[rows.start :], columns, values)) for rows in cuts]]


@kernel(reorder=True)
def _add_rows(task: Any, turn: int) -> None:
    out, weights, bias, starts, columns, values = task[0]
    for row in range(len(out)):
        sums = out[row]
        for unit in range(len(sums)):
            sums[unit] = bias[unit]
        for entry in range(starts[row], starts[row + 1]):
            value, source = values[entry], weights[columns[entry]]
            for unit in range(len(sums)):
                sums[unit] += value * source[unit]


def _transposed_jobs(out: Array, g: Array, height: int, *rows: Array) -> list[Job]:
    cuts = pieces(height, (len(rows[-1]) + height) * out.shape[1] / SPARSE_SPEED, least=height // 8)
    return [[Task(_scatter_rows, (out[part], part.start, g, *rows)) for part in cuts]]


@kernel(reorder=True)
def _scatter_rows(task: Any, turn: int) -> None:
    """Fill the rows of Xᵀg from `first` on."""
    out, first, g, starts, columns, values = task[0]
    flat = out.reshape(-1)
    for entry in range(len(flat)):
        flat[entry] = 0
    for row in range(len(g)):
        source = g[row]
        for entry in range(starts[row], starts[row + 1]):
            if 0 <= columns[entry] - first < len(out):
                value, sums = values[entry], out[columns[entry] - first]
                for unit in range(len(sums)):
                    sums[unit] += value * source[unit]


_transposed_product = compiled(
    "sparse affine", lambda g, height, *_: np.empty((height, g.shape[1]), g.dtype), _transposed_jobs, FIRST_ORDER_ONLY
)
_sparse_product = compiled(
    "sparse affine",
    lambda weights, bias, starts, *_: np.empty((len(starts) - 1, weights.shape[1]), weights.dtype),
    _sparse_jobs,
    lambda g, out, weights, bias, *rows: _transposed_product(g, len(weights), *rows),
    _bias_slope,
)
