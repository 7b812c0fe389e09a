"""A matrix as dual ascent reads it: sparse float32 terms, scaled so that all have one strength of penalty."""

import numpy as np
from scipy.sparse import csr_array, eye_array

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.core.matrix.vectors import read_only
from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.smooth.dual_sweep import Terms, squared_norms
from oddsmith.support.types import Array

_ROWS_PER_SHARED_COLUMN = 4


class EvenTerms:
    """A text's block is too large to copy for each fit, so it is one of two `parts`, and sets the strength."""

    def __init__(self, shard: Shard, l2: Array) -> None:
        matrix = shard.matrix
        main, span, others = shard.recall("main and others", None, lambda: _main_and_others(matrix))
        self.l2 = float(l2[span.start])
        self.scales = None if l2.min() == l2.max() else np.sqrt(self.l2 / l2)[:, None]  # of each term's values
        self.parts = self._scaled(main, span), self._scaled(others, slice(0, None))
        main_norms, other_norms = map(squared_norms, self.parts)
        n_others = matrix.n_terms - (span.stop - span.start)
        if n_others * _ROWS_PER_SHARED_COLUMN < matrix.n_rows:  # so few that all rows share them, as a table's
            self.own_norms, self.shared_norms = main_norms, other_norms  # each row's, squared
        else:
            self.own_norms, self.shared_norms = main_norms + other_norms, np.zeros(matrix.n_rows)

    def _scaled(self, block: Sparse, span: slice) -> Terms:
        columns, values = block.columns, block.values.astype(np.float32, copy=False)
        if self.scales is not None and (self.scales[span] != 1).any():
            values = values * self.scales[span].astype(np.float32).take(columns.view(np.int32))
        return Terms(block.starts, read_only(columns), read_only(values), span.start)


def _main_and_others(matrix: Matrix) -> tuple[Sparse, slice, Sparse]:
    """The widest block, if it is sparse and stores terms as they are, with their span. Then all other terms."""
    blocks = list(matrix.blocks)
    widths = [block.n_columns for block in blocks]
    place = int(np.argmax(widths))
    main, width, first = blocks[place], widths[place], sum(widths[:place])
    blocks[place] = nothing = Sparse(csr_array((matrix.n_rows, width), dtype=np.float32))
    as_they_are = True
    if matrix.basis is not None:
        own = matrix.basis[first : first + width]
        first = int(own.indices.min(initial=matrix.n_terms - 1))
        as_they_are = first + width <= matrix.n_terms and not (own != eye_array(*own.shape, k=first)).nnz
    if isinstance(main, Sparse) and as_they_are:
        return main, slice(first, first + width), Sparse(Matrix(blocks, matrix.basis).explicit())
    return nothing, slice(0, 0), Sparse(matrix.explicit())
