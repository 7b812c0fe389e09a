"""Read LIBSVM files: on each line its labels, then index:value pairs. Only the indices that occur become columns."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from oddsmith.data.formats.decimals import TILE, as_text, read_tile, scratch
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream, TextBlock, decode
from oddsmith.data.limits import MAX_INDEX
from oddsmith.data.table import Provenance, Table
from oddsmith.native.jit import kernel
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import quoted
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

_PIECE_BYTES = 1 << 19
_LF, _SPACE, _HASH, _COLON, _ZERO, _NINE, _Q, _I, _D = b"\n #:09qid"
_BLANK, _COMMENT = -1, -2  # in place of a line's number of pairs


def _bad_word(place: str, word: str) -> DataError:
    return DataError(
        f"{place}: expected index:value, with a whole index from 0 to {MAX_INDEX:,} and a finite value, but found "
        f"{quoted(word)}.\nMend that pair or leave it out. If this is not a LIBSVM file, pass --format."
    )


def _words(text: Array) -> pl.Series:
    """The words that `_scan` copied out."""
    return pl.read_lines(b"\n" + text.tobytes()).to_series().slice(1)


def _parse_piece(block: TextBlock, name: str, span: tuple[int, int]) -> tuple[Array, Array, Array, Array]:
    """For some of a block's lines: their numbers of pairs, their indices and values, and their labels' bytes."""
    start = block.ends[span[0] - 1] + 1 if span[0] else 0
    text = as_text(block.data[start : block.ends[span[1] - 1] + 1])
    room = np.count_nonzero(text == ord(":"))
    counts, indices, starts = np.empty(span[1] - span[0], np.int64), np.empty(room, np.int64), np.empty(room, np.int32)
    labels, deferred = np.empty_like(text), np.empty_like(text)
    bad, pairs, label_size = _scan(text, counts, indices, starts, labels)
    if bad >= 0:
        word = text[bad : bad + 200].tobytes().split()[0].decode(errors="replace")
        raise _bad_word(f"{name}, line {block.line_at(start + bad)}", word)
    indices, values = indices[:pairs], np.empty(pairs)
    if deferred_size := _read_values(text, starts[:pairs], values, deferred):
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


def _require_well_formed(table: Table, matrix: CSR, distinct: Array) -> None:
    """Refuse a line with a colon in its label, or with several values for one index."""
    if "label" in table.columns and len(odd := table.columns["label"].str.contains(":").arg_true()):
        raise DataError(
            f"{table.place(odd[0])}: expected a label, found {quoted(table.columns['label'][odd[0]])}. "
            "Put a space before each index:value. If this is not a LIBSVM file, pass --format."
        )
    if not matrix.has_canonical_format:
        matrix.sort_indices()
        rows = np.repeat(np.arange(table.n_rows), np.diff(matrix.indptr))
        if len(twice := np.flatnonzero((np.diff(matrix.indices) == 0) & (np.diff(rows) == 0))):
            index = distinct[matrix.indices[twice[0]]]
            raise DataError(f"{table.place(rows[twice[0]])}: index {index} occurs twice. Keep one of its values.")
        matrix.has_canonical_format = True


def _parse(block: TextBlock, name: str, blanks_are_rows: bool) -> Table:
    """A block as a table. Where lines have no labels, a blank line may stand for a row of zeros."""
    if not block.data.isascii():
        decode(block, name)
    spans = even_ranges(len(block.ends), len(block.data) // _PIECE_BYTES)
    pieces = parallel_map(partial(_parse_piece, block, name), spans)
    counts, indices, values, labels = map(np.concatenate, zip(*pieces, strict=True))
    labelled = len(labels) > np.count_nonzero(counts >= 0)  # a line with no label adds only its LF
    if blanks_are_rows and not labelled:
        counts[counts == _BLANK] = 0
    lines = np.flatnonzero(counts >= 0)
    distinct, columns = _compact(indices)
    starts = np.append(0, np.cumsum(counts[lines])).astype(np.int32)  # a block is far smaller than 2 GB
    matrix = csr_array((values, columns, starts), shape=(len(lines), len(distinct)))
    cells = pl.DataFrame({"label": _words(labels)} if labelled else {})
    table = Table(cells, [Provenance(name, block.first + lines)], matrix, distinct, label_separator=",")
    _require_well_formed(table, matrix, distinct)
    return table


def read_libsvm(stream: ByteStream, request: Request) -> Iterator[Table]:
    blanks_are_rows = request.every_row
    for block in stream.blocks:
        if request.share.mine():
            table = _parse(block, stream.name, blanks_are_rows)
            blanks_are_rows &= "label" not in table.columns
            yield table


@kernel(inline=True)
def _ends_word(byte: int) -> bool:
    return byte <= _SPACE or byte == _HASH


@kernel(inline=True, borrow=True)
def _digits(text: Array, at: int) -> tuple[int, int]:
    """Where a run of digits ends, and its value. Past 18 digits that wraps round."""
    value = 0
    while _ZERO <= text[np.uint64(at)] <= _NINE:
        value, at = 10 * value + (text[np.uint64(at)] - _ZERO), at + 1
    return at, value


@kernel(inline=True, borrow=True)
def _word_end(text: Array, at: int) -> int:
    while not _ends_word(text[np.uint64(at)]):
        at += 1
    return at


@kernel(inline=True, borrow=True)
def _copy_word(text: Array, at: int, words: Array, size: int) -> tuple[int, int]:
    while not _ends_word(text[at]):
        words[size] = text[at]
        at, size = at + 1, size + 1
    words[size] = _LF
    return at, size + 1


@kernel
def _scan(text: Array, counts: Array, indices: Array, starts: Array, labels: Array) -> tuple[int, int, int]:
    """Split lines that end in LF, which stops every loop. `counts` gets each line's pairs, or _BLANK or _COMMENT.

    Each pair gives its index and where its value starts. Labels are copied out, one to a line.
    Returns the position of the first bad word or else -1, the number of pairs, and how much of `labels` is used.
    """
    at = pairs = label_size = 0
    for line in range(len(counts)):
        first_pair, first_word, labelled = pairs, True, False
        while True:
            while text[at] <= _SPACE and text[at] != _LF:
                at += 1
            if _ends_word(text[at]):
                break
            start = at
            at, index = _digits(text, start)
            if text[at] == _COLON and 0 < at - start <= 18 and index <= MAX_INDEX and not _ends_word(text[at + 1]):
                indices[pairs], starts[pairs] = index, at + 1
                at, pairs = _word_end(text, at + 2), pairs + 1
            elif first_word and text[at] != _COLON:
                at, label_size = _copy_word(text, start, labels, label_size)
                labelled = True
            elif text[start] == _Q and text[start + 1] == _I and text[start + 2] == _D and text[start + 3] == _COLON:
                at, _ = _digits(text, start + 4)
            else:
                return start, pairs, label_size
            first_word = False
        no_row = _COMMENT if text[at] == _HASH else _BLANK
        while text[at] != _LF:
            at += 1
        at += 1
        counts[line] = no_row if first_word else pairs - first_pair
        if not (first_word or labelled):
            labels[label_size] = _LF
            label_size += 1
    return -1, pairs, label_size


@kernel
def _read_values(text: Array, starts: Array, values: Array, deferred: Array) -> int:
    """Words that need a full parser give NaN, and are copied out, one to a line. Returns how much was copied."""
    room, stops, size = scratch(), np.empty(TILE, np.int32), 0
    for first in range(0, len(starts), TILE):
        read_tile(text, starts[first : first + TILE], stops, values[first:], room)
        for pair in range(first, min(first + TILE, len(starts))):
            if np.isnan(values[pair]) or not _ends_word(text[stops[pair - first]]):
                values[pair], size = np.nan, _copy_word(text, starts[pair], deferred, size)[1]
    return size
