"""Count each text's terms into the rows of a sparse matrix."""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from oddsmith.core.jit import kernel
from oddsmith.core.threads import parallel_map
from oddsmith.core.types import CSR, Array
from oddsmith.features.text.tokens import ABSENT, Stream


class _Occurrences(NamedTuple):
    """A stream's terms, sorted within each text."""

    keys: Array  # a column in the low bits, under as much of the row's number as fits
    offsets: Array  # where each row's keys start
    sizes: Array  # how many distinct keys each row has


def tally(streams: list[Stream], columns: Array | None, n_terms: int, dtype: Any) -> CSR:
    """The canonical matrix of counts. `columns` gives each node's column or ABSENT; None means the node's number."""
    bits = max(n_terms - 1, 1).bit_length()
    mapping = np.empty(0, np.int32) if columns is None else columns
    parts = parallel_map(lambda stream: _sorted_occurrences(stream, mapping, bits), streams)
    ends = np.cumsum(np.concatenate([[0], *(part.sizes for part in parts)]))
    indptr = ends.astype(np.int32 if ends[-1] < 1 << 31 else np.int64)
    indices, counts = np.empty(ends[-1], indptr.dtype), np.empty(ends[-1], dtype)

    def write(job: tuple[_Occurrences, int]) -> None:
        part, first_row = job
        _write_rows(part.keys, part.offsets, bits, indices[ends[first_row] :], counts[ends[first_row] :])

    parallel_map(write, zip(parts, accumulate((len(part.sizes) for part in parts), initial=0), strict=False))
    return canonical_matrix(counts, indices, indptr, n_terms)


def canonical_matrix(values: Array, indices: Array, indptr: Array, n_terms: int) -> CSR:
    """CSR on arrays whose rows are known to be sorted and free of repeats, which spares later users the check."""
    matrix = csr_array((values, indices, indptr), shape=(len(indptr) - 1, n_terms))
    matrix.has_canonical_format = True
    return matrix


def _sorted_occurrences(stream: Stream, columns: Array, bits: int) -> _Occurrences:
    """NumPy's vectorised sort, on many rows at a time, beats any sort of single rows."""
    n_rows, rows_together = len(stream.offsets) - 1, 1 << (32 - bits)
    keys, offsets = np.empty(stream.nodes.size + 1, np.uint32), np.zeros(n_rows + 1, np.int64)
    _list_occurrences(stream.nodes, stream.offsets, columns, bits, keys, offsets)
    for row in range(0, n_rows, rows_together):
        keys[offsets[row] : offsets[min(row + rows_together, n_rows)]].sort()
    sizes = np.empty(n_rows, np.int64)
    _count_distinct(keys, offsets, sizes)
    return _Occurrences(keys, offsets, sizes)


@kernel
def _list_occurrences(nodes: Array, places: Array, columns: Array, bits: int, keys: Array, offsets: Array) -> None:
    size = np.uint64(0)
    for row in range(len(places) - 1):
        for level in range(len(nodes)):
            for node in nodes[level, places[row] : places[row + 1]]:
                column = columns[np.uint64(max(node, 0))] if len(columns) else node
                keys[size] = row << bits | column
                size += np.uint64((node != ABSENT) & (column != ABSENT))
        offsets[row + 1] = size


@kernel
def _count_distinct(keys: Array, offsets: Array, sizes: Array) -> None:
    for row in range(len(sizes)):
        own = keys[offsets[row] : offsets[row + 1]]
        size = min(len(own), 1)
        for place in range(len(own) - 1):
            size += own[place] != own[place + 1]
        sizes[row] = size


@kernel
def _write_rows(keys: Array, offsets: Array, bits: int, indices: Array, counts: Array) -> None:
    size = 0
    for row in range(len(offsets) - 1):
        previous, run = -1, 0
        for key in keys[offsets[row] : offsets[row + 1]]:
            repeated = key == previous
            size += 1 - repeated
            run = run * repeated + 1
            indices[np.uint64(size - 1)], counts[np.uint64(size - 1)] = key & (1 << bits) - 1, run
            previous = key
