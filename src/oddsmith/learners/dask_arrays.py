"""A classifier's rows, given as Dask arrays. They stay in the workers' memory."""

from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
from scipy import sparse

from oddsmith.core.inputs import as_classes, as_matrix, as_weights, is_sparse, present_classes, weigh_classes
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import Shard, ShardGroup, StreamedShards, add_up
from oddsmith.support.cluster import ClusterParts, by_worker, explaining_failure
from oddsmith.support.errors import DataError
from oddsmith.support.threads import thread_count
from oddsmith.support.types import CSR, Array


class _ArrayBlock(NamedTuple):
    X: Array | CSR
    classes: Array  # those that occur in this block
    codes: Array
    weights: Array


class ClusterRows:
    """The `classes` of Dask arrays, and their rows as `shards` on the client's workers."""

    def __init__(self, client: Any, X: Any, y: Any, sample_weight: Any, class_weight: Any) -> None:
        with explaining_failure():
            held = by_worker(client, client.compute(_row_blocks(client, X, y, sample_weight)))
        self._blocks = ClusterParts.placed(client, held).map(_checked)
        if not (found := [block for own in self._blocks.each(_describe) for block in own]):
            raise DataError("There is nothing to learn from: X has no rows, or every sample weight is zero.")
        labels, weights, centres = zip(*found, strict=True)
        classes, codes = as_classes(np.concatenate(labels), sum(map(len, labels)))
        totals = np.bincount(codes, np.concatenate(weights))
        weighed = weigh_classes(totals, class_weight, classes, np.arange(len(totals)))
        self.classes, targets = present_classes(classes, weighed)
        factors = np.divide(weighed, totals, out=np.ones_like(totals), where=totals > 0)
        self.class_factors = None if class_weight is None else factors[weighed > 0]
        groups = self._blocks.map(_shards, classes, targets, factors, centres[0])
        self.shards = StreamedShards(groups, centre=centres[0])

    def sample(self, size: int) -> tuple[Array | CSR, Array, Array]:
        """X, y and sample_weight of about `size` rows, brought to this process."""
        share = size / self.shards.layout.n_rows
        X, y, weights = zip(*add_up(self._blocks.each(_sample, share)), strict=True)
        return (sparse.vstack if is_sparse(X[0]) else np.vstack)(X), np.concatenate(y), np.concatenate(weights)


def _row_blocks(client: Any, X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Delayed tuples of X, y and the weights, in X's own chunks of rows."""
    if X.ndim != 2:
        raise DataError(f"X must have two dimensions, rows and columns, not {X.ndim}. Reshape your data.")
    X = _sized(client, X).rechunk({1: -1})
    columns = [X]
    for name, given in (("y", y), ("sample_weight", 1.0 if sample_weight is None else sample_weight)):
        if dask.is_dask_collection(given):
            vector = _sized(client, dask.array.asarray(given))
        elif np.isscalar(given):
            vector = dask.array.full(len(X), given)
        else:
            vector = dask.array.from_array(np.asarray(given), -1)
        if vector.shape != (len(X),):
            raise DataError(f"{name} has shape {vector.shape}, but X has {len(X)} rows. Give one value per row.")
        columns.append(vector.rechunk(X.chunks[:1]))
    return [dask.delayed(tuple)(list(row)) for row in zip(*(c.to_delayed().ravel() for c in columns), strict=True)]


def _sized(client: Any, array: Any) -> Any:
    """With its chunks' sizes known. Dask's own `compute_chunk_sizes` would wait for ever if the workers were lost."""
    if not np.isnan(array.size):
        return array
    futures = client.compute([dask.delayed(np.shape)(block) for block in array.to_delayed().ravel()])
    by_worker(client, futures)
    shapes = np.reshape(client.gather(futures), (*array.numblocks, array.ndim))
    chunks = (
        np.moveaxis(shapes[..., axis], axis, -1).reshape(-1)[:count] for axis, count in enumerate(array.numblocks)
    )
    return dask.array.Array(array.dask, array.name, tuple(tuple(sizes.tolist()) for sizes in chunks), meta=array)


def _checked(blocks: list[tuple[Any, Array, Array]]) -> list[_ArrayBlock]:
    return [
        _ArrayBlock(as_matrix(X, check_finite=False), *as_classes(y, len(y)), as_weights(weights, len(y)))
        for X, y, weights in blocks
        if weights.any()
    ]


def _describe(blocks: list[_ArrayBlock]) -> list[tuple[Array, Array, Array | None]]:
    """Each block's classes, their weights, and a centre for its dense columns."""
    return [
        (classes, np.bincount(codes, weights), None if is_sparse(X) else Matrix.of(X).far_centre())
        for X, classes, codes, weights in blocks
    ]


def _shards(
    blocks: list[_ArrayBlock], classes: Array, class_targets: Array, factors: Array, centre: Array | None
) -> ShardGroup:
    """A worker's blocks as shards. Each of `classes` has a target that stands for it, and a factor on its weights."""
    shards = []
    for block in blocks:
        matrix, codes = Matrix.of(block.X).centred(centre), np.searchsorted(classes, block.classes)[block.codes]
        whole = Shard(matrix, class_targets[codes], block.weights * factors[codes])
        pieces = matrix.pieces() if len(blocks) < thread_count() else [(0, matrix.n_rows)]
        shards += [whole.rows(*piece) for piece in pieces]
    return ShardGroup(shards, len(shards), np.inf)


def _sample(blocks: list[_ArrayBlock], share: float) -> list[tuple[Array | CSR, Array, Array]]:
    """About `share` of each block's rows, always with the first of each class."""
    random, drawn = np.random.default_rng(0), []
    for X, classes, codes, weights in blocks:
        rows = np.union1d(np.flatnonzero(random.random(len(codes)) < share), np.unique(codes, return_index=True)[1])
        drawn.append((X[rows], classes[codes[rows]], weights[rows]))
    return drawn
