"""Join what the encoders write into the blocks and basis of one `Matrix`."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy import sparse

from oddsmith.core.blocks import Dense, Sparse
from oddsmith.core.matrix import Matrix
from oddsmith.core.threads import even_ranges, parallel_map
from oddsmith.core.types import CSR, Array
from oddsmith.features.encoder import Basis, Encoder, Entries

TILE_ENTRIES = 1 << 17  # few enough to be transposed in cache


def assemble(encoders: Sequence[Encoder], encoded: Sequence[Entries | Array | CSR]) -> Matrix:
    return Matrix(list(assemble_blocks(encoders, encoded)), basis_of(encoders))


def assemble_blocks(encoders: Sequence[Encoder], encoded: Sequence[Entries | Array | CSR]) -> Iterator[Dense | Sparse]:
    """Neighbours of one form share a block."""
    for form, neighbours in groupby(zip(encoders, encoded, strict=True), key=lambda pair: type(pair[1])):
        owners, parts = zip(*neighbours, strict=True)
        if form is Entries:
            yield Sparse(_pack(parts, [owner.n_stored for owner in owners]))
        elif form is np.ndarray:
            yield Dense(parts[0] if len(parts) == 1 else np.concatenate([part.T for part in parts]).T)
        else:
            yield from map(Sparse, parts)


def _pack(parts: Sequence[Entries], widths: list[int]) -> CSR:
    """Entries side by side as CSR, without their zeros."""
    n_rows, per_row = parts[0].columns.shape[1], [len(part.columns) for part in parts]
    offsets = np.repeat(np.cumsum([0, *widths[:-1]]), per_row).astype(np.int32)[:, None]
    lengths = sum(np.count_nonzero(part.values, axis=0) for part in parts)
    pointers = np.r_[0, np.cumsum(lengths)]
    values, columns = np.empty(pointers[-1], np.float32), np.empty(pointers[-1], np.int32)

    def fill(span: tuple[int, int]) -> None:
        rows, places = slice(*span), slice(pointers[span[0]], pointers[span[1]])
        tile = np.concatenate([part.values[:, rows] for part in parts]).T.ravel()
        kept = np.flatnonzero(tile != 0)
        values[places] = tile[kept]
        tile = np.concatenate([part.columns[:, rows] for part in parts], dtype=np.int32) + offsets
        columns[places] = tile.T.ravel()[kept]

    parallel_map(fill, even_ranges(n_rows, n_rows * sum(per_row) // TILE_ENTRIES))
    narrow = pointers.astype(np.int32) if pointers[-1] < 2**31 else pointers
    return sparse.csr_array((values, columns, narrow), shape=(n_rows, sum(widths)))


def basis_of(encoders: Sequence[Encoder]) -> CSR | None:
    bases = [encoder.basis() for encoder in encoders]
    if all(basis is None for basis in bases):
        return None
    placed, n_stored, n_terms = [], 0, 0
    for encoder, basis in zip(encoders, bases, strict=True):
        if basis is None:
            basis = Basis(np.arange(encoder.n_terms), np.arange(encoder.n_terms), np.ones(encoder.n_terms))
        placed.append(Basis(basis.stored + n_stored, basis.terms + n_terms, basis.values))
        n_stored, n_terms = n_stored + encoder.n_stored, n_terms + encoder.n_terms
    stored, terms, values = map(np.concatenate, zip(*placed, strict=True))
    return sparse.csr_array((values, (stored, terms)), shape=(n_stored, n_terms))
