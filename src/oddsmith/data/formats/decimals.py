"""Decimal numbers from bytes: eight characters at a step, and several numbers at once.

Nothing here branches on a character, so the loops over numbers become vector instructions.
"""

import numpy as np

from oddsmith.native.intrinsics import load_word, trailing_zeros
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

TILE = 64  # numbers that are read together
WORD = 8  # bytes

_MINUS, _POINT, _ZERO = b"-.0"
_EACH_BYTE = 0x0101010101010101
_MOST_STEPS, _MOST_PLACES = 3, 22  # 10²² is the last power of ten that float64 holds exactly
_NO_POINT, _TOO_LONG = -1, 99


def as_text(data: bytes) -> Array:
    """Bytes for the kernels here, which need a word's worth at least."""
    return np.frombuffer(data.ljust(WORD, b"\n"), np.uint8)


@kernel(inline=True, borrow=True)
def word_at(text: Array, at: int) -> int:
    """The eight bytes from `at` on, the first in the lowest bits. Those past the end of `text` are zeros."""
    start = min(at, len(text) - WORD)
    return _shifted_down(load_word(text, start), 8 * (at - start)) if at < len(text) else 0


@kernel(inline=True)
def _shifted_down(word: int, bits: int) -> int:
    return np.int64(np.uint64(word) >> np.uint64(bits))  # type: ignore[return-value]


@kernel(inline=True)
def place_of(word: int, byte: int) -> int:
    """Where `byte` first is in `word`, or 8."""
    word ^= byte * _EACH_BYTE
    return trailing_zeros(((word - _EACH_BYTE) & ~word) >> 7 & _EACH_BYTE) >> 3


@kernel(inline=True)
def _leading_digits(word: int) -> int:
    """How many of the first bytes are from 0 to 9."""
    above_nine = ((word & 0x7F * _EACH_BYTE) + 0x76 * _EACH_BYTE) | word
    return trailing_zeros(above_nine >> 7 & _EACH_BYTE) >> 3


@kernel(inline=True)
def _value(word: int, count: int) -> int:
    """The first `count` bytes as the digits of one number. Neighbours merge into pairs, fours and then all eight."""
    word = word << 8 * (WORD - count) if count else 0
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
    return (word * 10_000 + (word >> 32)) & 0xFFFFFFFF


@kernel(inline=True)
def _power_of_ten(power: int) -> float:
    """By its bits, since a table would need a lookup for each number."""
    small = (10.0 if power & 1 else 1.0) * (1e2 if power & 2 else 1.0) * (1e4 if power & 4 else 1.0)
    return small * (1e8 if power & 8 else 1.0) * (1e16 if power & 16 else 1.0)


@kernel(inline=True)
def _step(word: int, digits: int, places: int) -> tuple[int, int, int]:
    """Take in the digits that `word` starts with, and a first point among them. Returns the bytes used, too."""
    word ^= _ZERO * _EACH_BYTE
    before = _leading_digits(word)
    shift = 8 * (before % WORD)
    at_point = (places == _NO_POINT) & (word >> shift & 0xFF == _POINT ^ _ZERO)
    closed_up = word & ~(-1 << shift) | word >> 8 & -1 << shift | -1 << 56
    word = closed_up if at_point else word
    count = _leading_digits(word)
    scale = _power_of_ten(count)
    places = count - before if at_point else places if places == _NO_POINT else places + count
    places = _TOO_LONG if digits * scale >= 1e18 else places
    return count + at_point, digits * int(scale) + _value(word, count), places


@kernel(inline=True)
def _halves(value: float) -> tuple[float, float]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    scaled = 134217729.0 * value
    high = scaled - (scaled - value)
    return high, value - high


@kernel(inline=True)
def _long_quotient(digits: int, divisor: float) -> float:
    """`digits / divisor`, correctly rounded even beyond 2⁵³, or NaN if it is too near a tie to be sure."""
    rounded = float(digits)
    first = rounded / divisor
    (a, b), (c, d), product = _halves(first), _halves(divisor), first * divisor
    lost = ((a * c - product) + a * d + b * c) + b * d  # Dekker: first * divisor is exactly product + lost
    rest = (((rounded - product) - lost) + (digits - int(rounded))) / divisor
    return first + rest if first + rest * 0.999999 == first + rest * 1.000001 else np.nan


@kernel(inline=True)
def scratch() -> Array:
    return np.empty((5, TILE), np.int64)


@kernel(borrow=True)
def read_tile(text: Array, starts: Array, stops: Array, values: Array, room: Array) -> None:
    """Read up to `TILE` numbers, as far as each is a minus sign, digits and a point. `room` is from `scratch`.

    A value is NaN if it has no digits, a needless leading zero, or more digits than can be rounded correctly here.
    """
    words, digits, places, signs, firsts = room[0], room[1], room[2], room[3], room[4]
    for k in range(len(starts)):
        firsts[k] = word_at(text, starts[k])
    for k in range(len(starts)):
        minus = firsts[k] & 0xFF == _MINUS
        words[k] = _shifted_down(firsts[k], 8 * minus)
        signs[k], stops[k], digits[k], places[k] = minus, starts[k] + minus, 0, _NO_POINT
        firsts[k] = words[k] ^ _ZERO * _EACH_BYTE
    for step in range(_MOST_STEPS):
        longest = 0
        for k in range(len(starts)):
            used, digits[k], places[k] = _step(words[k], digits[k], places[k])
            stops[k] += used
            longest = max(longest, used + signs[k] * (step == 0))
        if longest < WORD:
            break
        for k in range(len(starts)):
            words[k] = word_at(text, stops[k])
    for k in range(len(starts)):
        divisor = _power_of_ten(max(places[k], 0))
        value = digits[k] / divisor
        padded = (firsts[k] & 0xFF == 0) & (firsts[k] >> 8 & 0xFF <= 9)
        empty = stops[k] - starts[k] - signs[k] == (places[k] != _NO_POINT)
        values[k] = np.nan if padded | empty | (places[k] > _MOST_PLACES) else -value if signs[k] else value
    if step:
        for k in range(len(starts)):
            exact = np.copysign(_long_quotient(digits[k], _power_of_ten(max(places[k], 0))), values[k])
            values[k] = exact if (digits[k] > 2**53) & (values[k] == values[k]) else values[k]
