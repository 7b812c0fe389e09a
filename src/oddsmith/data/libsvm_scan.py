"""The byte scanner behind the LIBSVM reader."""

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.data.limits import MAX_INDEX

_LF, _SPACE, _HASH, _COLON, _MINUS, _PLUS, _POINT, _ZERO, _NINE, _Q, _I, _D, _E = b"\n #:-+.09qide"
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])  # those that float64 holds exactly


@kernel(inline=True)
def _ends_word(byte: int) -> bool:
    return byte <= _SPACE or byte == _HASH


@kernel(inline=True)
def _digits(text: Array, at: int, value: int) -> tuple[int, int]:
    """Append a run of digits to `value`. Past 18 digits it wraps round, so callers check how many there were."""
    while _ZERO <= text[np.uint64(at)] <= _NINE:
        value, at = 10 * value + (text[np.uint64(at)] - _ZERO), at + 1
    return at, value


@kernel(inline=True)
def _halves(value: float) -> tuple[float, float]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    scaled = 134217729.0 * value
    high = scaled - (scaled - value)
    return high, value - high


@kernel(inline=True)
def _quotient(digits: int, divisor: float) -> float:
    """`digits / divisor`, correctly rounded even beyond 2^53, or NaN if it is too near a tie to be sure."""
    rounded = float(digits)
    first = rounded / divisor
    if digits <= 2**53:
        return first
    (a, b), (c, d), product = _halves(first), _halves(divisor), first * divisor
    lost = ((a * c - product) + a * d + b * c) + b * d  # Dekker: first * divisor is exactly product + lost
    rest = (((rounded - product) - lost) + (digits - int(rounded))) / divisor
    return first + rest if first + rest * 0.999999 == first + rest * 1.000001 else np.nan


@kernel(inline=True)
def _decimal(text: Array, at: int) -> tuple[int, float]:
    """A number of up to 18 significant digits and 22 decimal places. NaN for anything else."""
    sign = text[at]
    start = at + ((sign == _MINUS) | (sign == _PLUS))
    at, digits = _digits(text, start, 0)
    count, zeros, places = at - start, 0, 0
    if text[at] == _POINT:
        while count == 1 and digits == 0 and text[at + 1 + zeros] == _ZERO:
            zeros += 1
        zeros += count == 1 and digits == 0
        end, digits = _digits(text, at + 1, digits)
        places, at = end - at - 1, end
    count += places
    if text[at] == _E and text[at + 1] == _MINUS:
        end, power = _digits(text, at + 2, 0)
        if 0 < end - at - 2 <= 3:
            places, at = places + power, end
    if not (count > 0 and count - zeros <= 18 and places < len(_POWERS_OF_TEN) and _ends_word(text[at])):
        return at, np.nan
    value = _quotient(digits, _POWERS_OF_TEN[places]) if places else float(digits)
    return at, -value if sign == _MINUS else value


@kernel(inline=True)
def _copy_word(text: Array, at: int, words: Array, size: int) -> tuple[int, int]:
    while not _ends_word(text[at]):
        words[size] = text[at]
        at, size = at + 1, size + 1
    words[size] = _LF
    return at, size + 1


@kernel
def scan(
    text: Array, counts: Array, indices: Array, values: Array, labels: Array, deferred: Array
) -> tuple[int, int, int, int]:
    """Parse lines that end in LF, which stops every loop. `counts` gets each line's pairs, or -1 if it is blank.

    Labels, and the values that need a full parser, are copied out one to a line; such a value is left as NaN.
    Returns the position of the first bad word or else -1, and how much of `values`, `labels` and `deferred` is used.
    """
    at = pairs = label_size = deferred_size = 0
    for line in range(len(counts)):
        first_pair, first_word, labelled = pairs, True, False
        while True:
            while text[at] <= _SPACE and text[at] != _LF:
                at += 1
            if _ends_word(text[at]):
                break
            start = at
            at, index = _digits(text, start, 0)
            if text[at] == _COLON and 0 < at - start <= 18 and index <= MAX_INDEX and not _ends_word(text[at + 1]):
                start = at + 1
                at, value = _decimal(text, start)
                if np.isnan(value):
                    at, deferred_size = _copy_word(text, start, deferred, deferred_size)
                indices[pairs], values[pairs] = index, value
                pairs += 1
            elif first_word and text[at] != _COLON:
                at, label_size = _copy_word(text, start, labels, label_size)
                labelled = True
            elif text[start] == _Q and text[start + 1] == _I and text[start + 2] == _D and text[start + 3] == _COLON:
                at, _ = _digits(text, start + 4, 0)
            else:
                return start, pairs, label_size, deferred_size
            first_word = False
        while text[at] != _LF:
            at += 1
        at += 1
        counts[line] = -1 if first_word else pairs - first_pair
        if not (first_word or labelled):
            labels[label_size] = _LF
            label_size += 1
    return -1, pairs, label_size, deferred_size
