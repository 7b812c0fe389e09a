"""Samples of the rows that shape the Hessian most. They are drawn without chance, and stay with their shard."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith.core import curvature
from oddsmith.core.families import Family
from oddsmith.core.shards import Shard, Shards, Sums
from oddsmith.native.jit import kernel
from oddsmith.optimize import passes
from oddsmith.optimize.passes import Linear
from oddsmith.support.types import CSR, Array

_SCALE_ROWS = 2048


def _leverage_proxy(shard: Shard) -> Array:
    """Each row's squared norm, with the columns on one scale. Like leverage, it is high for a row in a rare column."""
    matrix = shard.matrix
    head = matrix.rows(0, max(_SCALE_ROWS, 4 * matrix.n_columns))
    squares = head.column_sums(np.ones((head.n_rows, 1)), squared=True)
    scales = 1 / np.where(squares > 1e-250, squares, 1e-250)
    norms = matrix.add_product(scales, np.zeros((matrix.n_rows, 1)), squared=True)[:, 0]
    return np.fmin(norms, 1.0) + 1 / head.n_rows  # a row outside the head may hold a column that the head lacks


def _draw(shard: Shard, curvatures: Array, share: float) -> tuple[Array, Array]:
    """About `share` of the rows, and weights that make their Hessian stand for all."""
    weighted = curvatures * shard.weights
    if share >= 1:
        rows = np.flatnonzero(weighted > 1e-12 * weighted.max())
        return rows, weighted[rows]
    with np.errstate(over="ignore", invalid="ignore"):
        leverage = shard.recall("leverage", None, lambda: _leverage_proxy(shard))
    return _systematic_sample(weighted, leverage, share * len(weighted), weighted.sum(), weighted @ leverage)


@kernel
def _systematic_sample(
    weighted: Array, leverage: Array, size: float, total: float, leverage_total: float
) -> tuple[Array, Array]:
    """Half by curvature, and half by curvature × leverage: curvature alone misses the rare columns."""
    rows, weights = np.empty(int(size) + 2, np.intp), np.empty(int(size) + 2)
    by_curvature, by_leverage = size / 2 / total, size / 2 / leverage_total
    count, due = 0, 0.5
    for row in range(len(weighted)):
        chance = min(weighted[row] * (by_curvature + by_leverage * leverage[row]), 1.0)
        due += chance
        if due >= 1 and count < len(rows):
            rows[count], weights[count] = row, weighted[row] / chance
            count, due = count + 1, due - 1
    return rows[:count], weights[:count]


def sampled_grams(
    shard: Shard, family: Family, model: Linear, share: float, groups: list[Array], projection: CSR | None
) -> Array:
    """An estimate, in float32, of the outputs' own blocks of the Hessian, averaged within each of the `groups`."""
    curvatures = passes.curvatures(shard, family, model)
    averages = (np.einsum("ik->i", curvature.diagonal(curvatures, outputs)) / len(outputs) for outputs in groups)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.stack([shard.matrix.gram(*_draw(shard, own, share), np.float32, projection) for own in averages])


class SampledShards:
    """About `share` of each shard's rows, at their own weights, as shards in their own right."""

    def __init__(self, shards: Shards, family: Family, model: Linear, share: float) -> None:
        self._shards, self._drawing = shards, (family, model, share)
        whole = shards.layout
        self.layout = whole._replace(n_rows=int(whole.n_rows * share), n_entries=int(whole.n_entries * share))

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return self._shards.sum(_on_sample, *self._drawing, function, *arguments)

    def gather(self) -> Shard:
        return _sample(self._shards.gather(), *self._drawing)


def _sample(shard: Shard, family: Family, model: Linear, share: float) -> Shard:
    rows, _ = _draw(shard, curvature.diagonal(passes.curvatures(shard, family, model)).sum(axis=1), share)
    return shard.take(rows)


def _on_sample(
    shard: Shard, family: Family, model: Linear, share: float, function: Callable[..., Sums], *rest: Any
) -> Sums:
    return function(shard.recall("sample", (model.key, share), lambda: _sample(shard, family, model, share)), *rest)
