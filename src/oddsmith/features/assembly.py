"""Encode rows into the blocks and basis of a `Matrix`. A table goes a tile at a time, so only the result is large."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from scipy import sparse

from oddsmith.core.matrix.dense import Dense
from oddsmith.core.matrix.matrix import Block
from oddsmith.core.matrix.sparse import Sparse
from oddsmith.data.notes import Notes
from oddsmith.features.encoder import Basis, Encoder, Entries, InputRows
from oddsmith.native.jit import kernel
from oddsmith.support.threads import even_ranges, parallel_map, pipelined, thread_count
from oddsmith.support.types import CSR, Array

_TILE_ENTRIES, _LEAST_TILE_ROWS = 1 << 19, 4096


def encode_blocks(
    encoders: Sequence[Encoder], rows: InputRows, notes: Notes, dtype: type = np.float64
) -> Iterator[Block]:
    """Neighbouring lines share a dense block of `dtype`, and neighbours that write `Entries` a sparse one."""
    for (are_lines, write_entries), run in groupby(encoders, lambda e: (e.is_line, e.n_entries > 0)):
        if are_lines:
            yield Dense(_dense(list(run), rows, notes, dtype))
        elif write_entries:
            yield Sparse(_sparse(list(run), rows, notes))
        else:
            whole = (encoder.encode(rows, notes) for encoder in run)
            yield from (Dense(block) if isinstance(block, np.ndarray) else Sparse(block) for block in whole)


def _dense(lines: list[Encoder], rows: InputRows, notes: Notes, dtype: type) -> Array:
    block: Array = np.empty((len(rows), len(lines)), dtype)

    def fill(span: slice) -> Notes:
        part, own = rows[span], Notes()
        columns = np.empty_like(block[span], order="F")  # writing whole columns into rows would miss the cache
        for place, line in enumerate(lines):
            columns[:, place : place + 1] = line.encode(part, own)
        block[span] = columns
        return own

    for own in parallel_map(fill, _spans(len(rows), len(lines))):
        notes.update(own)
    return block


def _sparse(encoders: list[Encoder], rows: InputRows, notes: Notes) -> CSR:
    counts = [encoder.n_entries for encoder in encoders]
    edges = np.cumsum([0, *(encoder.n_stored for encoder in encoders)])
    offsets = np.repeat(edges[:-1], counts)  # the first column of the encoder that writes each of a row's entries
    most = len(rows) * sum(counts)
    values, columns, starts = np.empty(most, np.float32), np.empty(most, np.int32), np.zeros(len(rows) + 1, np.int64)

    def encode(span: slice) -> tuple[slice, Entries, Notes]:
        part, own = rows[span], Notes()
        places, shares = zip(*(encoder.encode(part, own) for encoder in encoders), strict=True)
        return span, Entries(np.concatenate(places, dtype=np.int32), np.concatenate(shares, dtype=np.float32)), own

    for span, tile, own in pipelined(encode, _spans(len(rows), sum(counts)), thread_count()):
        _append_rows(*tile, offsets, starts[span.start :], columns, values)
        notes.update(own)
    parts = values[: starts[-1]], columns[: starts[-1]], starts.astype(np.int32) if most < 2**31 else starts
    return sparse.csr_array(parts, shape=(len(rows), edges[-1]))


def _spans(n_rows: int, width: int) -> list[slice]:
    return [slice(*span) for span in even_ranges(n_rows, n_rows // max(_TILE_ENTRIES // width, _LEAST_TILE_ROWS))]


@kernel
def _append_rows(places: Array, shares: Array, offsets: Array, starts: Array, columns: Array, values: Array) -> None:
    """The next entry overwrites a zero, which spares a branch that would mispredict."""
    at = starts[0]
    for row in range(places.shape[1]):
        for entry in range(len(offsets)):
            columns[at], values[at] = places[entry, row] + offsets[entry], shares[entry, row]
            at += shares[entry, row] != 0
        starts[row + 1] = at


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
