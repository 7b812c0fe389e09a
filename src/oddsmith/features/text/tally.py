"""Count each text's terms into the rows of a sparse matrix, a cache-sized tile of texts at a time."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from oddsmith.features.text.ngrams import count_runs
from oddsmith.features.text.tokens import ABSENT, NodeStream
from oddsmith.native.jit import kernel
from oddsmith.support.threads import parallel_map, thread_count
from oddsmith.support.types import CSR, Array

_TILE_NODES = 1 << 18
_TILES_PER_THREAD = 4  # that are held at once


class Occurrences(NamedTuple):
    """Where one vocabulary's terms occur in some texts."""

    streams: list[NodeStream]
    columns: Array | None  # each node's column or ABSENT; None means the node's number
    n_terms: int


class _Counted(NamedTuple):
    keys: Array  # sorted; each has its row's number in the tile in the high bits, and its column in the low
    counts: Array
    ends: Array  # of each row, in those


def tally(occurrences: Sequence[Occurrences], dtype: Any) -> CSR:
    """The canonical matrix of counts, with the vocabularies' terms side by side."""
    *firsts, n_terms = accumulate((own.n_terms for own in occurrences), initial=0)
    bits = max(n_terms - 1, 1).bit_length()
    parts = zip(*(own.streams for own in occurrences), strict=True)
    tiles = [tile for streams in parts for tile in _tiles(streams, most_rows=1 << (32 - bits))]
    room = sum(stream.nodes.size for own in occurrences for stream in own.streams)
    indices, counts = np.empty(room, np.int32), np.empty(room, dtype)
    indptr = [np.zeros(1, np.int64)]  # and a piece for each tile

    def count(tile: list[NodeStream]) -> _Counted:
        """NumPy's vectorised sort, on many rows at a time, beats any sort of single rows."""
        keys, size = np.empty(_ends(tile)[-1] + 1, np.uint32), 0
        for stream, own, first in zip(tile, occurrences, firsts, strict=True):
            columns = np.empty(0, np.int32) if own.columns is None else own.columns
            size += _list_occurrences(*stream, columns, first, bits, keys[size:])
        keys[:size].sort()
        runs = np.empty_like(keys)
        size = count_runs(keys[:size], 1, runs)
        rows = np.arange(1, len(tile[0].offsets) - 1, dtype=np.uint32)
        return _Counted(keys[:size], runs[:size], np.append(keys[:size].searchsorted(rows << bits), size))

    def write(job: tuple[_Counted, Array]) -> None:
        tile, ends = job
        places = slice(ends[-1] - len(tile.keys), ends[-1])
        np.bitwise_and(tile.keys.view(np.int32), (1 << bits) - 1, out=indices[places])
        counts[places] = tile.counts.view(np.int32)

    wave = _TILES_PER_THREAD * thread_count()
    for start in range(0, len(tiles), wave):
        counted = parallel_map(count, tiles[start : start + wave])
        for tile in counted:
            indptr.append(indptr[-1][-1] + tile.ends)
        parallel_map(write, zip(counted, indptr[-len(counted) :], strict=True))
    n_entries = indptr[-1][-1]
    for stored in indices, counts:
        stored.resize(n_entries, refcheck=False)  # the room that is left over was never touched
    index_type = np.int32 if n_entries < 1 << 31 else np.int64
    return canonical_matrix(counts, indices, np.concatenate(indptr, dtype=index_type), n_terms)


def canonical_matrix(values: Array, indices: Array, indptr: Array, n_terms: int) -> CSR:
    """CSR on arrays whose rows are known to be sorted and free of repeats, which spares later users the check."""
    matrix = csr_array((values, indices, indptr), shape=(len(indptr) - 1, n_terms))
    matrix.has_canonical_format = True
    return matrix


def _ends(streams: Sequence[NodeStream]) -> Array:
    """How many nodes these streams of the same texts hold, up to each text."""
    return np.sum([len(nodes) * (offsets - offsets[0]) for nodes, offsets in streams], axis=0)


def _tiles(streams: Sequence[NodeStream], most_rows: int) -> list[list[NodeStream]]:
    ends = _ends(streams)
    n_rows = len(ends) - 1
    cuts = sorted({*ends.searchsorted(range(0, ends[-1], _TILE_NODES)).tolist(), *range(0, n_rows, most_rows), n_rows})
    return [
        [NodeStream(nodes, offsets[start : stop + 1]) for nodes, offsets in streams] for start, stop in pairwise(cuts)
    ]


@kernel
def _list_occurrences(nodes: Array, offsets: Array, columns: Array, first: int, bits: int, keys: Array) -> int:
    size = np.uint64(0)
    for level in nodes:
        for row in range(len(offsets) - 1):
            for place in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                node = level[place]
                column = columns[np.uint64(max(node, 0))] if len(columns) else node
                keys[size] = (row << bits) + first + column
                size += np.uint64((node != ABSENT) & (column != ABSENT))
    return int(np.int64(size))
