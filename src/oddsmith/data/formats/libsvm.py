"""Read LIBSVM files: on each line a label, then index:value pairs. Only the indices that occur become columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from oddsmith.data.formats.decimals import as_text
from oddsmith.data.formats.libsvm_scan import read_values, scan
from oddsmith.data.formats.streams import Lines, Turns, decode
from oddsmith.data.limits import MAX_INDEX
from oddsmith.data.table import Origin, Table
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import quoted
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

_PIECE_BYTES = 1 << 19


def _bad_word(place: str, word: str) -> DataError:
    return DataError(
        f"{place}: expected index:value, with a whole index from 0 to {MAX_INDEX:,} and a finite value, but found "
        f"{quoted(word)}.\nMend that pair or leave it out. If this is not a LIBSVM file, pass --format."
    )


def _words(text: Array) -> pl.Series:
    """The words that `scan` copied out."""
    return pl.read_lines(b"\n" + text.tobytes()).to_series().slice(1)


def _parse_piece(block: Lines, name: str, span: tuple[int, int]) -> tuple[Array, Array, Array, Array]:
    """For some of a block's lines: their numbers of pairs, their indices and values, and their labels' bytes."""
    start = block.ends[span[0] - 1] + 1 if span[0] else 0
    text = as_text(block.data[start : block.ends[span[1] - 1] + 1])
    room = np.count_nonzero(text == ord(":"))
    counts, indices, starts = np.empty(span[1] - span[0], np.int64), np.empty(room, np.int64), np.empty(room, np.int32)
    labels, deferred = np.empty_like(text), np.empty_like(text)
    bad, pairs, label_size = scan(text, counts, indices, starts, labels)
    if bad >= 0:
        word = text[bad : bad + 200].tobytes().split()[0].decode(errors="replace")
        raise _bad_word(f"{name}, line {block.line_at(start + bad)}", word)
    indices, values = indices[:pairs], np.empty(pairs)
    if deferred_size := read_values(text, starts[:pairs], values, deferred):
        waiting, words = np.flatnonzero(np.isnan(values)), _words(deferred[:deferred_size])
        values[waiting] = words.cast(pl.Float64, strict=False).to_numpy()
        if not (finite := np.isfinite(values[waiting])).all():
            which = int(finite.argmin())
            line = block.first + span[0] + np.searchsorted(np.cumsum(np.maximum(counts, 0)), waiting[which], "right")
            raise _bad_word(f"{name}, line {line}", f"{indices[waiting[which]]}:{words[which]}")
    return counts, indices, values, labels[:label_size]


def _compact(indices: Array) -> tuple[Array, Array]:
    """The distinct indices, and the position of each index among them. Memory follows their number, not their size."""
    highest = int(indices.max(initial=0))
    if highest > len(indices):
        distinct = pl.Series(indices).unique().sort()
        ranks = pl.Series(np.arange(len(distinct), dtype=np.int32))
        return distinct.to_numpy(), pl.Series(indices).replace_strict(distinct, ranks).to_numpy(writable=True)
    occurs = np.zeros(highest + 1, bool)
    occurs[indices] = True
    return np.flatnonzero(occurs), (np.cumsum(occurs, dtype=np.int32) - 1).take(indices)


def _require_single(table: Table, matrix: CSR, distinct: Array) -> None:
    """Refuse a line with several labels, or with several values for one index."""
    if "label" in table.columns and len(odd := table.columns["label"].str.contains("[,:]").arg_true()):
        raise DataError(
            f"{table.place(odd[0])}: expected one label, found {quoted(table.columns['label'][odd[0]])}. "
            "Keep one label a line, or train a yes/no model for each. If this is not a LIBSVM file, pass --format."
        )
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        rows = np.repeat(np.arange(table.n_rows), np.diff(matrix.indptr))
        if len(twice := np.flatnonzero((np.diff(matrix.indices) == 0) & (np.diff(rows) == 0))):
            index = distinct[matrix.indices[twice[0]]]
            raise DataError(f"{table.place(rows[twice[0]])}: index {index} occurs twice. Keep one of its values.")
        matrix.has_canonical_format = True


def _parse(block: Lines, name: str) -> Table:
    if not block.data.isascii():
        decode(block, name)
    spans = even_ranges(len(block.ends), len(block.data) // _PIECE_BYTES)
    pieces = parallel_map(partial(_parse_piece, block, name), spans)
    counts, indices, values, labels = map(np.concatenate, zip(*pieces, strict=True))
    lines = np.flatnonzero(counts >= 0)
    distinct, columns = _compact(indices)
    starts = np.append(0, np.cumsum(counts[lines])).astype(np.int32)  # a block is far smaller than 2 GB
    matrix = csr_array((values, columns, starts), shape=(len(lines), len(distinct)))
    cells = pl.DataFrame({"label": _words(labels)} if len(labels) > len(lines) else {})
    table = Table(cells, [Origin(name, block.first + lines)], matrix, distinct)
    _require_single(table, matrix, distinct)
    return table


def read_libsvm(blocks: Iterator[Lines], name: str, turns: Turns) -> Iterator[Table]:
    return (_parse(block, name) for block in blocks if turns.mine())
