"""The functions in which losses are written, so that one definition serves NumPy's arrays and a kernel's numbers.

They have no branches. In kernels, losses.py replaces the first five with forms that vectorise.
"""

import math
from typing import Any, TypeAlias

import numpy as np

Real: TypeAlias = Any  # a float, or an array of them

LARGEST_EXPONENT = 600.0  # `exp` goes no higher, so that a row of weight 0 adds 0 whatever its score
_LEAST_POSITIVE = 1e-200  # a smaller label counts as 0
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(10, 1, -1))


def select(condition: Real, if_true: Real, if_false: Real) -> Real:
    return np.asarray(np.where(condition, if_true, if_false))[()]  # a number, if given numbers


def exp(x: Real) -> Real:
    return np.exp(np.minimum(x, LARGEST_EXPONENT))


def log(x: Real) -> Real:
    return np.log(x)


def sigmoids(x: Real) -> tuple[Real, Real]:
    """1 / (1 + exp(−x)) and its complement, each to full relative precision."""
    return exp(-softplus(-x)), exp(-softplus(x))


def softplus(x: Real) -> Real:
    """log(1 + exp(x))."""
    return np.logaddexp(0.0, x)


def exp_remainder(x: Real) -> tuple[Real, Real]:
    """exp(x) − 1 − x, without cancellation near 0; and exp(x)."""
    near = abs(x) < 0.125
    small, series, whole = select(near, x, 0.0), 0.0, exp(x)
    for coefficient in _EXP_SERIES:
        series = series * small + coefficient
    return select(near, series * small * small, abs(whole - 1.0 - x)), whole


def positive_part(label: Real) -> tuple[Real, Real]:
    """Whether a label is above 0; and the label if so, or else 1, which has a logarithm."""
    positive = label > _LEAST_POSITIVE
    return positive, select(positive, label, 1.0)


def count_deviance(log_mean: Real, count: Real) -> tuple[Real, Real]:
    """count · log(count / mean) − count + mean, which is half of Poisson's deviance; and the mean."""
    positive, unit = positive_part(count)
    remainder, ratio = exp_remainder(log_mean - log(unit))
    return select(positive, unit * remainder, ratio), unit * ratio


def divergence(mass: Real, change: Real, floor: float) -> Real:
    """An upper bound on q log(q / mass) − q + mass, where q = mass + change. Infinite if q is below `floor` × mass."""
    growth = change / mass
    quadratic = growth * growth / 2 * (1 + select(growth < 0, -growth, 0.0))  # an upper bound that does not cancel
    far = (abs(growth) > 0.01) & (growth > -1)
    share = select(far, (1 + growth) * log(select(far, 1 + growth, 1.0)) - growth, quadratic)
    return select(change == 0, 0.0, select((floor - 1 <= growth) & (growth < np.inf), mass * share, np.inf))


COMPOSITE = exp_remainder, positive_part, count_deviance, divergence  # kernels compile these as they stand
