"""Cut UTF-8 into tokens and number the distinct ones, in one pass over the bytes."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from oddsmith.native.intrinsics import load_word, trailing_zeros
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

# The marks: numbers that no spelling takes. Each text is scanned as START, its tokens, END.
FENCE, GAP, START, END, FIRST_TOKEN = range(5)

# The kinds of character. A letter or accent continues a word, and a single is a token by itself. A space only parts
# tokens. A gap also leaves one GAP between them, and a fence leaves a FENCE.
_LETTER, _ACCENT, _SINGLE, _APOSTROPHE, _SPACE, _GAP, _FENCE, _TEXT_END = range(8)

_LAST_LISTED = 0x20000  # from here on, every character in use is an ideograph or a symbol
_UNSPACED_SCRIPTS = (
    (0x0E00, 0x0FFF),  # Thai, Lao, Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x1950, 0x19DF),  # Tai Le, New Tai Lue
    (0x1A20, 0x1AAF),  # Tai Tham
    (0x1B00, 0x1B7F),  # Balinese
    (0x2E80, 0x312F),  # radicals, kana, bopomofo
    (0x3190, 0xA4CF),  # ideographs, Yi
    (0xA980, 0xA9DF),  # Javanese
    (0xF900, 0xFAFF),  # compatibility ideographs
    (0xFF66, 0xFF9D),  # half-width kana
)
_JOINERS = (0xAD, 0x200C, 0x200D, 0xFF9E, 0xFF9F)  # soft hyphen, zero-width joiners, half-width voicing marks
_LAST_SPACE = 0x3000

_TERMINATOR = 0xFF  # never occurs in UTF-8
_BYTES = np.uint64(0x0101010101010101)
_HIGH_BITS = np.uint64(0x8080808080808080)
_ALL_BITS = np.uint64(0xFFFFFFFFFFFFFFFF)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads a key over the high bits


class Scan(NamedTuple):
    numbers: Array  # of the tokens, in order
    offsets: Array  # where each text starts in `numbers`, and where the last one ends
    spellings: bytes  # of the numbers from FIRST_TOKEN on, each after a newline
    counts: Array  # how often each number occurs


@cache
def word_kinds() -> Array:
    """Each code point's kind, for cutting text into words."""
    names = "".join(map(unicodedata.category, map(chr, range(_LAST_LISTED + 1)))).encode()
    major, minor = np.frombuffer(names, np.uint8).reshape(-1, 2).T
    kinds = np.full(_LAST_LISTED + 1, _SINGLE, np.uint8)
    kinds[(major == ord("L")) | (major == ord("N"))] = _LETTER
    for first, last in (*_UNSPACED_SCRIPTS, (_LAST_LISTED, _LAST_LISTED)):
        kinds[first : last + 1] = _SINGLE
    kinds[major == ord("M")] = _ACCENT
    kinds[(major == ord("Z")) | ((major == ord("C")) & ((minor == ord("c")) | (minor == ord("f"))))] = _SPACE
    kinds[list(_JOINERS)] = _ACCENT
    kinds[[ord("'"), ord("’")]] = _APOSTROPHE
    return kinds


@cache
def chunk_kinds(gaps: bool) -> Array:
    """For cutting text at white space alone."""
    spaces = np.array([chr(point).isspace() for point in range(_LAST_SPACE + 2)])
    return np.where(spaces, _GAP if gaps else _SPACE, _LETTER).astype(np.uint8)


@cache
def line_kinds(whole: bool) -> Array:
    """For reading each line as a text: one token if `whole`, or else a token for each character."""
    kinds = np.full(0x80, _LETTER if whole else _SINGLE, np.uint8)
    kinds[[ord("\r"), ord("\n")]] = _FENCE, _TEXT_END
    return kinds


def scan(pieces: Sequence[bytes], n_texts: int, kinds: Array) -> Scan:
    """Each piece ends a text. Tokens are numbered in order of first appearance.

    `kinds` gives each code point's kind. Its last entry stands for all later ones.
    """
    joined = bytes([_TERMINATOR]).join([*pieces, bytes(8)])  # the padding lets kernels read 8 bytes at a time
    text, size = np.frombuffer(joined, np.uint8), len(joined)
    numbers, offsets = np.empty(size + 2 * n_texts, np.int32), np.zeros(n_texts + 1, np.int64)
    spellings = np.empty(2 * size, np.uint8)
    bits = min(size.bit_length(), max(n_texts.bit_length(), 18))
    while True:
        slots, counts = np.zeros(2 << bits, np.uint64), np.zeros(1 << (bits - 1), np.int64)
        n_numbers, spelt = _scan(text, kinds, slots, bits, numbers, offsets, spellings, counts)
        if n_numbers < len(counts):
            counts[START] = counts[END] = n_texts
            return Scan(numbers[: offsets[-1]], offsets, spellings[:spelt].tobytes(), counts[:n_numbers])
        bits += 2


@kernel(inline=True)
def _bytes_between(eight: Any, low: int, high: int) -> Any:
    """Sets the high bit of each 7-bit byte that is from `low` to `high`."""
    return (eight + _BYTES * np.uint64(0x80 - low)) & ~(eight + _BYTES * np.uint64(0x7F - high))


@kernel(inline=True)
def _ascii_run(text: Array, at: int) -> int:
    """How many of the next 8 bytes are ASCII letters or digits. A loop would mispredict the end of every word."""
    eight = load_word(text, at)
    seven_bit = eight & ~_HIGH_BITS
    letters = _bytes_between(seven_bit | _BYTES * np.uint64(0x20), 0x61, 0x7A)
    digits = _bytes_between(seven_bit, 0x30, 0x39)
    return int(np.int64(trailing_zeros((~(letters | digits) | eight) & _HIGH_BITS)) >> 3)


@kernel(inline=True)
def _character(text: Array, at: int, kinds: Array) -> tuple[int, int]:
    """The kind of the character that starts at `text[at]`, and its length in bytes."""
    lead = int(text[np.uint64(at)])
    if lead < 0x80:
        return int(kinds[np.uint64(lead)]), 1
    if lead == _TERMINATOR:
        return _TEXT_END, 1
    width = 2 + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead & (0x7F >> width)
    for step in range(1, width):
        point = point << 6 | int(text[np.uint64(at + step)]) & 0x3F
    return int(kinds[np.uint64(min(point, len(kinds) - 1))]), width


@kernel(inline=True)
def _fingerprint(text: Array, start: int, stop: int) -> Any:
    """The bytes themselves if there are at most 8, padded with terminators, or else a 64-bit hash of them."""
    key = np.uint64(0)
    while stop - start > 8:
        for _ in range(2):
            key = (key ^ load_word(text, start)) * GOLDEN_RATIO
            key ^= key >> np.uint64(32)
        start += 8
    return key ^ (load_word(text, start) | _ALL_BITS << np.uint64(8) << np.uint64(8 * (stop - start - 1)))


@kernel(inline=True)
def _token_end(text: Array, start: int, kind: int, width: int, kinds: Array) -> int:
    in_word = kind <= _ACCENT
    at = start + width
    while True:
        if in_word and width == 1:
            at += _ascii_run(text, at)
        kind, width = _character(text, at, kinds)
        if kind == _APOSTROPHE and in_word:
            kind = _LETTER if _character(text, at + width, kinds)[0] == _LETTER else _SINGLE
        if kind > _ACCENT or (kind == _LETTER and not in_word):
            return at
        at += width


@kernel
def _scan(
    text: Array, kinds: Array, slots: Array, bits: int, numbers: Array, offsets: Array, spellings: Array, counts: Array
) -> tuple[int, int]:
    """Returns how many numbers and bytes of `spellings` are used. Gives up once `counts` is full.

    `slots` is a hash table of 2**bits pairs: a fingerprint, and its number or 0.
    """
    one, two, shift, last_slot = np.uint64(1), np.uint64(2), np.uint64(64 - bits), np.uint64(len(slots) - 1)
    skips_spaces = kinds[0x20] == _SPACE
    at, row, spelt, n_numbers, length = 0, 0, 0, FIRST_TOKEN, one
    numbers[0] = START
    while row < len(offsets) - 1:
        start = at + ((text[np.uint64(at)] == 0x20) & skips_spaces)
        kind, width = _character(text, start, kinds)
        if kind >= _SPACE:
            at = start + width
            if kind == _TEXT_END:
                if numbers[length - one] == GAP:
                    counts[GAP] -= 1
                    length -= one
                numbers[length], numbers[length + one] = END, START
                row += 1
                offsets[row] = length + one
                length += two
            elif kind == _FENCE or (kind == _GAP and numbers[length - one] >= FIRST_TOKEN):
                numbers[length] = FENCE if kind == _FENCE else GAP
                counts[numbers[length]] += 1
                length += one
            continue
        at = _token_end(text, start, kind, width, kinds)
        key = _fingerprint(text, start, at)
        slot = key * GOLDEN_RATIO >> shift << one
        while slots[slot] != key and slots[slot + one]:
            slot = slot + two & last_slot
        if not slots[slot + one]:
            slots[slot], slots[slot + one] = key, n_numbers
            n_numbers += 1
            if n_numbers >= len(counts):
                break
            spellings[spelt] = 0x0A
            for source in range(start, at):
                spellings[spelt + 1 + source - start] = text[source]
            spelt += 1 + at - start
        numbers[length] = slots[slot + one]
        counts[slots[slot + one]] += 1
        length += one
    return n_numbers, spelt
