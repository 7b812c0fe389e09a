"""exp and log1p without branches or library calls, so that loops over them vectorise. Both are good to 2 ulp."""

import math

import numpy as np

from oddsmith.native.intrinsics import multiply_add
from oddsmith.native.jit import kernel

_LN2 = math.log(2)
_LOG2_E = 1 / _LN2
_LN2_HIGH = math.floor(_LN2 * 2**32) / 2**32  # few bits, so that its multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52 + 1023  # adding it leaves the nearest integer, with a float's exponent bias, in the low bits
_UNDERFLOW = -708.0
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(33, 0, -2))


@kernel(inline=True)
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    return total


@kernel(inline=True)
def exp_negative(x: float) -> float:
    """exp(x) for x ≤ 0. It also holds up to 709, beyond which it does not overflow cleanly."""
    rounded = x * _LOG2_E + _ROUNDER
    doublings = rounded - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    power_of_two = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < _UNDERFLOW else _polynomial(_EXP_SERIES, rest) * power_of_two


@kernel(inline=True)
def log1p_unit(x: float) -> float:
    """log(1 + x) for 0 ≤ x ≤ 1."""
    ratio = x / (2.0 + x)
    small = max(ratio, 1e-100)  # squaring less would make denormals, which are slow
    return ratio * _polynomial(_ATANH_SERIES, small * small)


@kernel(inline=True)
def log1p(x: float) -> float:
    """log(1 + x) for finite x ≥ 0."""
    bits = np.float64(1.0 + x).view(np.int64)
    doublings = (bits >> 52) - 1023
    fraction = np.int64(bits - (doublings << 52)).view(np.float64) - 1.0
    return log1p_unit(fraction if doublings else x) + doublings * _LN2


@kernel(inline=True)
def log(x: float) -> float:
    """log(x) for a normal, positive x. Just below 1, its error is 2 ulp of log 2, not of the result."""
    bits = np.float64(x).view(np.int64)
    doublings = (bits >> 52) - 1023
    return log1p_unit(np.int64(bits - (doublings << 52)).view(np.float64) - 1.0) + doublings * _LN2


@kernel(inline=True)
def sigmoids(z: float) -> tuple[float, float]:
    """1 / (1 + exp(−z)) and its complement, each to full relative precision."""
    tail = exp_negative(-abs(z))
    larger = 1.0 / (1.0 + tail)
    smaller = tail * larger
    return (larger, smaller) if z >= 0 else (smaller, larger)
