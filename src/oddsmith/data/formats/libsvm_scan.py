"""The byte scanner behind the LIBSVM reader."""

import numpy as np

from oddsmith.data.formats.decimals import TILE, read_tile, scratch
from oddsmith.data.limits import MAX_INDEX
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_LF, _SPACE, _HASH, _COLON, _ZERO, _NINE, _Q, _I, _D = b"\n #:09qid"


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
def scan(text: Array, counts: Array, indices: Array, starts: Array, labels: Array) -> tuple[int, int, int]:
    """Split lines that end in LF, which stops every loop. `counts` gets each line's pairs, or -1 if it is blank.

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
        while text[at] != _LF:
            at += 1
        at += 1
        counts[line] = -1 if first_word else pairs - first_pair
        if not (first_word or labelled):
            labels[label_size] = _LF
            label_size += 1
    return -1, pairs, label_size


@kernel
def read_values(text: Array, starts: Array, values: Array, deferred: Array) -> int:
    """Words that need a full parser give NaN, and are copied out, one to a line. Returns how much was copied."""
    room, stops, size = scratch(), np.empty(TILE, np.int32), 0
    for first in range(0, len(starts), TILE):
        read_tile(text, starts[first : first + TILE], stops, values[first:], room)
        for pair in range(first, min(first + TILE, len(starts))):
            if np.isnan(values[pair]) or not _ends_word(text[stops[pair - first]]):
                values[pair], size = np.nan, _copy_word(text, starts[pair], deferred, size)[1]
    return size
