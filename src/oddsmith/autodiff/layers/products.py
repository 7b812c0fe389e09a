"""A layer's weighted sums, of dense or of sparse rows. All arguments share one dtype, and a bias is one row."""

from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.graph import Value
from oddsmith.autodiff.layers.matmul import product_task
from oddsmith.autodiff.replay import FIRST_ORDER_ONLY, compiled
from oddsmith.core.matrix.vectors import aligned
from oddsmith.native.jit import kernel
from oddsmith.native.program import SPEED, Job, Task, pieces
from oddsmith.support.types import CSR, Array

DENSE_SPEED, SPARSE_SPEED = 100_000, 10_000  # multiplications per microsecond, roughly
THINNEST = 256  # a thinner piece would spend too long on reading the operand that all pieces share
ROW_BIAS = 2  # rows count this much more when the longest side is cut, as they give each core one run of memory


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
    if isinstance(x, SparseRows):
        return _sparse_product(weights, bias, *x)
    # The sums and both gradients are cut along the same side, the longest, so each core keeps to its own numbers.
    lengths = {"row": ROW_BIAS * len(x), "input": len(weights), "unit": weights.shape[1]}
    return _affine(x, weights, bias, max(lengths, key=lengths.__getitem__))


def _product_jobs(out: Array, a: Array, b: Array, bias: Array | None, axis: int) -> list[Job]:
    """`a @ b` in pieces, then a job that adds the bias and any partial sums.

    The pieces are of a's rows if `axis` is 0, of the side that is summed over if it is 1, or else of b's columns.
    """
    duration, whole = out.size * len(b) / DENSE_SPEED + (out.size + a.size) / SPEED, slice(None)
    cuts = pieces((*a.shape, b.shape[1])[axis], duration, least=2 * THINNEST if axis == 1 else THINNEST)
    partial_sums = aligned((len(cuts) - 1 if axis == 1 else 0, *out.shape), out.dtype)
    if axis == 0:
        products = [product_task(out, a, b, cut, whole, whole) for cut in cuts]
    elif axis == 1:
        targets = zip([out, *partial_sums], cuts, strict=True)
        products = [product_task(target, a, b, whole, cut, whole) for target, cut in targets]
    else:
        products = [product_task(out, a, b, whole, whole, cut) for cut in cuts]
    if bias is None and len(partial_sums) == 0:
        return [products]
    addends = partial_sums, np.zeros_like(out[0]) if bias is None else bias[0]
    return [
        products,
        [
            Task(_add_bias_and_partial_sums, (out[rows], rows.start, *addends))
            for rows in pieces(len(out), out.size / SPEED)
        ],
    ]


@kernel(borrow=True)
def _add_bias_and_partial_sums(task: Any, turn: int) -> None:
    out, first_row, partial_sums, bias = task[0]
    for row in range(len(out)):
        for unit in range(len(bias)):
            out[row, unit] += bias[unit]
        for piece in range(len(partial_sums)):
            for unit in range(len(bias)):
                out[row, unit] += partial_sums[piece, first_row + row, unit]


@kernel(borrow=True)
def _sum_rows(task: Any, turn: int) -> None:
    left, right, out, g = task[0]
    out[left:right] = 0
    for row in range(len(g)):
        for unit in range(np.uint64(left), np.uint64(right)):
            out[unit] += g[row, unit]


def _allocate_product(a: Array, b: Array, *_: Any) -> Array:
    return aligned((len(a), b.shape[1]), b.dtype)


_column_sums = compiled(
    "affine",
    lambda g: aligned((1, g.shape[1]), g.dtype),
    lambda out, g: [[Task(_sum_rows, (cut.start, cut.stop, out[0], g)) for cut in pieces(out.size, g.size / SPEED)]],
    FIRST_ORDER_ONLY,
)
_product = compiled("affine", _allocate_product, _product_jobs, FIRST_ORDER_ONLY, FIRST_ORDER_ONLY)
_affine = compiled(
    "affine",
    _allocate_product,
    lambda out, x, weights, bias, side: _product_jobs(out, x, weights, bias, ("row", "input", "unit").index(side)),
    lambda g, out, x, weights, bias, side: _product(g, weights.T, None, ("row", "unit", "input").index(side)),
    lambda g, out, x, weights, bias, side: _product(x.T, g, None, ("input", "row", "unit").index(side)),
    lambda g, *_: _column_sums(g),
)


def _sparse_jobs(out: Array, weights: Array, bias: Array, starts: Array, columns: Array, values: Array) -> list[Job]:
    cuts = pieces(len(out), len(values) * out.shape[1] / SPARSE_SPEED, 1)
    return [
        [Task(_multiply_sparse, (out[rows], weights, bias[0], starts[rows.start :], columns, values)) for rows in cuts]
    ]


@kernel(reorder=True)
def _multiply_sparse(task: Any, turn: int) -> None:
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
    return [[Task(_multiply_sparse_transposed, (out[part], part.start, g, *rows)) for part in cuts]]


@kernel(reorder=True)
def _multiply_sparse_transposed(task: Any, turn: int) -> None:
    """Fill the rows of Xᵀg from `first` on."""
    out, first, g, starts, columns, values = task[0]
    out.reshape(-1)[:] = 0
    for row in range(len(g)):
        source = g[row]
        for entry in range(starts[row], starts[row + 1]):
            if 0 <= columns[entry] - first < len(out):
                value, sums = values[entry], out[columns[entry] - first]
                for unit in range(len(sums)):
                    sums[unit] += value * source[unit]


_transposed_product = compiled(
    "sparse affine", lambda g, height, *_: aligned((height, g.shape[1]), g.dtype), _transposed_jobs, FIRST_ORDER_ONLY
)
_sparse_product = compiled(
    "sparse affine",
    lambda weights, bias, starts, *_: aligned((len(starts) - 1, weights.shape[1]), weights.dtype),
    _sparse_jobs,
    lambda g, out, weights, bias, *rows: _transposed_product(g, len(weights), *rows),
    lambda g, *_: _column_sums(g),
)
