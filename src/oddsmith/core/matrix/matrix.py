"""A matrix: a row of blocks, read a cache-sized tile at a time."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, compress, pairwise
from typing import TypeAlias

import numpy as np

from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.matrix.dense import Dense, sweep_lines
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

Block: TypeAlias = Dense | Sparse

_PIECE_WORK = 400_000  # entries; less does not repay waking a thread
_MOST_PIECES = 16
_CENTRE_SAMPLE = 32
_GRAM_ROWS = 1024
_BLAS_DENSITY = 1 / 6  # from which BLAS, zeros and all, makes a Gram matrix sooner than the sparse kernel does
_WORTH_SPLITTING = 1e8  # products with zeros that BLAS would make


def _block(X: Array | CSR) -> Block:
    return Dense(X) if isinstance(X, np.ndarray) else Sparse(X)


def as_array(X: Array | CSR) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()


def _evenly_spaced(count: int) -> Array:
    """A few of so many rows."""
    size = min(count, _CENTRE_SAMPLE)
    return np.arange(size) * (count - 1) // max(size - 1, 1)


class Tile:
    """A few rows of a matrix, which stay in cache between one product and the next."""

    def __init__(self, rows: slice, parts: list[tuple[Block, slice]]) -> None:
        self.rows, self._parts = rows, parts

    def add_product(self, weights: Array, scores: Array, squared: bool = False) -> None:
        """scores += X weights. With `squared`, each entry of X is squared. The arrays are C-contiguous."""
        for block, columns in self._parts:
            block.add_product(weights[columns], scores, squared)

    def add_transposed_product(self, slopes: Array, sums: Array, squared: bool = False) -> None:
        """sums += Xᵀ slopes."""
        for block, columns in self._parts:
            block.add_transposed_product(slopes, sums[columns], squared)

    def sweep(
        self, loss: Loss, weights: Array, scores: Array, labels: tuple[Array, Array], slopes: Array, sums: Array
    ) -> float:
        """Both products, with `evaluate` between them. `labels` are the rows' targets and weights."""
        (first, columns), *others = self._parts
        if scores.shape[1] > 1 or not isinstance(first, Dense):
            self.add_product(weights, scores)
            value = evaluate(loss, scores, *labels, slopes)
            self.add_transposed_product(slopes, sums)
            return value
        rest = Tile(self.rows, others)
        rest.add_product(weights, scores)
        value = sweep_lines(first.lines, loss, weights[columns], scores, labels, slopes, sums[columns])
        rest.add_transposed_product(slopes, sums)
        return value


class Matrix:
    """Blocks side by side, times an optional sparse `basis` that maps the model's terms to the stored columns.

    A basis lets terms that are mostly non-zero, such as ramps, be stored as ones that are mostly zero, such as hats.
    Tiles and `gram` are in stored columns; `product`, `transposed_product` and `explicit` are in terms.
    """

    def __init__(self, blocks: Sequence[Block], basis: CSR | None = None) -> None:
        self.blocks, self.basis = tuple(blocks), basis
        edges = list(accumulate((block.n_columns for block in blocks), initial=0))
        self._spans = [slice(*span) for span in pairwise(edges)]
        self.n_rows, self.n_columns = blocks[0].n_rows, edges[-1]
        self.n_terms: int = self.n_columns if basis is None else basis.shape[1]
        self.n_entries = sum(block.n_entries for block in blocks)
        self.is_dense = all(isinstance(block, Dense) for block in blocks)
        self._only_tiles: dict[int, list[Tile]] = {}

    @staticmethod
    def of(X: Array | CSR) -> "Matrix":
        return Matrix([_block(X)])

    def rows(self, start: int, stop: int) -> "Matrix":
        if start == 0 and stop >= self.n_rows:
            return self
        return Matrix([block.rows(start, stop) for block in self.blocks], self.basis)

    def take(self, rows: Array) -> "Matrix":
        return Matrix([block.take(rows) for block in self.blocks], self.basis)

    def tiles(self, n_outputs: int) -> Iterable[Tile]:
        """A matrix that is one tile keeps it, since making it takes as long as a small product."""
        if n_outputs in self._only_tiles:
            return self._only_tiles[n_outputs]
        height = min(block.tile_rows(n_outputs) for block in self.blocks)
        if self.n_rows <= height:
            return self._only_tiles.setdefault(n_outputs, [self._tile(0, height, n_outputs)])
        return (self._tile(start, start + height, n_outputs) for start in range(0, self.n_rows, height))

    def _tile(self, start: int, stop: int, n_outputs: int) -> Tile:
        blocks = [block.tile(start, stop, n_outputs) for block in self.blocks]
        return Tile(slice(start, stop), list(zip(blocks, self._spans, strict=True)))

    def pieces(self, n_outputs: int = 1) -> list[tuple[int, int]]:
        """Row ranges for threads: enough work in each to repay its hand-off, and its own sums."""
        work = (self.n_entries * (1 if self.is_dense else 4) + 8 * self.n_rows) * (1 + n_outputs // 4)
        least_entries = self.n_columns * (4 * self.n_columns if self.is_dense else 16) + 1
        beyond_two = min(work // (8 * _PIECE_WORK), self.n_entries // least_entries, _MOST_PIECES)
        count = 1 if work < 2 * _PIECE_WORK else max(beyond_two, 2)
        return even_ranges(self.n_rows, 1 << (count.bit_length() - 1))  # a power of two, which threads share evenly

    def add_product(self, stored_weights: Array, scores: Array, squared: bool = False) -> Array:
        """scores += X weights, in stored columns, on this thread. `scores` is C-contiguous float64."""
        stored_weights = np.ascontiguousarray(stored_weights, np.float64)
        for tile in self.tiles(scores.shape[1]):
            tile.add_product(stored_weights, scores[tile.rows], squared)
        return scores

    def column_sums(self, slopes: Array, squared: bool = False) -> Array:
        """Xᵀ slopes, in stored columns, on this thread."""
        slopes, sums = np.ascontiguousarray(slopes, np.float64), np.zeros((self.n_columns, slopes.shape[1]))
        for tile in self.tiles(slopes.shape[1]):
            tile.add_transposed_product(slopes[tile.rows], sums, squared)
        return sums

    def product(self, weights: Array) -> Array:
        """X weights, on all threads."""
        stored = np.ascontiguousarray(weights if self.basis is None else self.basis @ weights, dtype=np.float64)
        scores = np.zeros((self.n_rows, weights.shape[1]))
        parallel_map(lambda r: self.rows(*r).add_product(stored, scores[slice(*r)]), self.pieces(weights.shape[1]))
        return scores

    def transposed_product(self, slopes: Array) -> Array:
        """Xᵀ slopes, on all threads."""
        sums, *rest = parallel_map(lambda r: self.rows(*r).column_sums(slopes[slice(*r)]), self.pieces(slopes.shape[1]))
        for more in rest:
            sums += more
        return sums if self.basis is None else self.basis.T @ sums

    def gram(self, rows: Array, weights: Array, dtype: type = np.float64, projection: CSR | None = None) -> Array:
        """Σ weight · x xᵀ over `rows`, where x is a row's stored columns, times any `projection`, with a 1 appended."""
        if projection is None:
            is_thin = [block.n_entries < _BLAS_DENSITY * self.n_rows * block.n_columns for block in self.blocks]
            if len(self.blocks) == 1 and self.is_dense != is_thin[0]:
                return self.blocks[0].gram(rows, weights, dtype)
            if all(is_thin):
                return Sparse(self.take(rows)._stacked(dense=False)).gram(np.arange(len(rows)), weights, dtype)
            in_thin = np.repeat(is_thin, [block.n_columns for block in self.blocks])
            if len(rows) * (self.n_columns**2 - np.count_nonzero(~in_thin) ** 2) > _WORTH_SPLITTING:
                return self._split_gram(rows, weights, dtype, is_thin, in_thin)
        width = self.n_columns if projection is None else projection.shape[1]
        total: Array = np.zeros((width + 1,) * 2, dtype)
        for start in range(0, len(rows), _GRAM_ROWS):
            chunk = rows[start : start + _GRAM_ROWS]
            values = self.take(chunk)._stacked(dense=True) if projection is None else self._project(chunk, projection)
            total += Dense(values).gram(np.arange(len(chunk)), weights[start : start + _GRAM_ROWS], dtype)
        return total

    def _split_gram(self, rows: Array, weights: Array, dtype: type, is_thin: list[bool], in_thin: Array) -> Array:
        """The blocks that are mostly zeros stay sparse, in their own Gram matrix and in their product with the rest."""
        thin, full = (Matrix(list(compress(self.blocks, own))) for own in (is_thin, np.logical_not(is_thin)))
        of_thin, of_full = np.flatnonzero(np.r_[in_thin, True]), np.flatnonzero(np.r_[~in_thin, True])
        total, cross = np.empty((self.n_columns + 1,) * 2), np.zeros((thin.n_columns, full.n_columns))
        for start in range(0, len(rows), 4 * _GRAM_ROWS):
            chunk = slice(start, start + 4 * _GRAM_ROWS)
            weighted = np.multiply(full.take(rows[chunk])._stacked(dense=True), weights[chunk, None], dtype=dtype)
            cross += thin.take(rows[chunk])._stacked(dense=False).T @ weighted
        total[np.ix_(of_thin, of_thin)] = thin.gram(rows, weights, dtype)
        total[np.ix_(of_full, of_full)] = full.gram(rows, weights, dtype)
        total[np.ix_(of_thin[:-1], of_full[:-1])], total[np.ix_(of_full[:-1], of_thin[:-1])] = cross, cross.T
        return total

    def quadratic_forms(self, form: Array) -> Array:
        """xᵀ form x for each row, where x is its stored columns with a 1 appended. `form` is symmetric."""
        block = self.blocks[0] if len(self.blocks) == 1 else _block(self._stacked(self.is_dense))
        inner, height = np.ascontiguousarray(form[:-1, :-1]), block.tile_rows(2)
        squares = [block.tile(at, at + height, 2).quadratic_forms(inner) for at in range(0, self.n_rows, height)]
        border = self.add_product(2 * form[:-1, -1:], np.full((self.n_rows, 1), form[-1, -1]))
        return np.concatenate(squares) + border[:, 0]

    def _project(self, rows: Array, projection: CSR) -> Array:
        values = np.zeros((len(rows), projection.shape[1]), np.float32)
        for block, span in zip(self.blocks, self._spans, strict=True):
            block.add_projection(rows, projection, span, values)
        return values

    def _stacked(self, dense: bool) -> Array | CSR:
        parts = [block.explicit() for block in self.blocks]
        if dense:
            parts = [as_array(part) for part in parts]
            return parts[0] if len(parts) == 1 else np.hstack(parts)
        from scipy import sparse

        return parts[0] if len(parts) == 1 else sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")

    def explicit(self) -> Array | CSR:
        """The terms' values: an array if every block is dense, or else CSR."""
        stored = self._stacked(self.is_dense)
        return stored if self.basis is None else stored @ self.basis

    def far_centre(self, weights: Array | None = None) -> Array | None:
        """A typical value for each stored column that lies far from zero, such as years, and 0 for the others.

        Subtracting it avoids cancellation. The columns that need it have no zeros, so sparse stays sparse.
        """
        rows = _evenly_spaced(self.n_rows)
        if weights is not None and not weights[rows].all() and weights.any():
            present = np.flatnonzero(weights)
            rows = present[_evenly_spaced(len(present))]
        centre, trim = np.zeros(self.n_columns), len(rows) // 16
        for block, span in zip(self.blocks, self._spans, strict=True):
            sample = block.take(rows)
            full = sample.full_columns().nonzero()[0]
            if len(full) == 0:
                continue
            values = np.sort(as_array(sample.explicit()[:, full]).astype(np.float64), axis=0)
            middle, extent = values[len(rows) // 2], values[-1 - trim] - values[trim]
            far = np.abs(middle) > np.maximum(4 * extent, 1.0)
            if far.any():
                centre[span][full] = np.where(far & block.full_columns()[full], middle, 0.0)
        return centre if centre.any() else None

    def centred(self, centre: Array | None) -> "Matrix":
        if centre is None:
            return self
        spans = zip(self.blocks, self._spans, strict=True)
        return Matrix([b.centred(centre[span]) if centre[span].any() else b for b, span in spans], self.basis)
