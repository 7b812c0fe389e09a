"""Residuals and their products with the columns in double-double arithmetic, for refining a least-squares solution."""

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_SPLITTER = 2.0**27 + 1


@kernel(inline=True)
def _halves(value: float) -> tuple[float, float]:
    spread = _SPLITTER * value
    high = spread - (spread - value)
    return high, value - high


@kernel(inline=True)
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    """(high + low) + a b, with the roundings of the product (Dekker) and the sum (Knuth) collected in the low part."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = high + product
    taken = total - high
    return total, low + (lost + ((high - (total - taken)) + (product - taken)))


@kernel
def add_exact_sums(rows: Array, targets: Array, weights: Array, coefficients: Array, sums: Array) -> float:
    """With r = rows · coefficients − targets, add rowsᵀ W r into sums[0] + sums[1], and return rᵀ W r."""
    high, low = -targets, np.zeros(len(targets))
    for column in range(len(coefficients)):
        for row in range(len(targets)):
            high[row], low[row] = _add_product(high[row], low[row], rows[row, column], coefficients[column])
    squares = 0.0
    highs, lows = sums[0], sums[1]
    for row in range(len(targets)):
        rounded, rest = _add_product(high[row], 0.0, low[row], 1.0)
        slope, slope_rest = _add_product(0.0, rest * weights[row], rounded, weights[row])
        squares += slope * rounded
        for column in range(len(coefficients)):
            value = rows[row, column]
            highs[column], lows[column] = _add_product(highs[column], lows[column] + value * slope_rest, value, slope)
    return squares
