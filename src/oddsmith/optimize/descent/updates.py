"""The rules that turn a gradient into a step, as fused passes over flat float32 or float64 buffers."""

from typing import NamedTuple, Self

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

RULES = ("plain", "momentum", "nesterov", "adam")
PLAIN, NESTEROV, ADAM = map(RULES.index, ("plain", "nesterov", "adam"))


class Rule(NamedTuple):
    """One type for every rule, so that a kernel which takes one compiles once."""

    kind: int
    momentum: float  # also Adam's β1
    beta_2: float
    epsilon: float

    @classmethod
    def of(cls, name: str, momentum: float = 0.9, beta_2: float = 0.999, epsilon: float = 1e-8) -> Self:
        return cls(RULES.index(name), float(momentum), float(beta_2), float(epsilon))

    def moments(self, weights: Array) -> tuple[Array, Array]:
        """The rule's state before its first step. A moment that it does not keep is empty."""
        first = np.zeros(0 if self.kind == PLAIN else weights.size, weights.dtype)
        second = np.zeros(weights.size if self.kind == ADAM else 0, weights.dtype)
        return first, second


@kernel(inline=True)
def _flushed(value: float, floor: float) -> float:
    """Zero for a value that is fading away. Left alone it would turn denormal, and slow all arithmetic on it."""
    return floor - floor if abs(value) < floor else value  # a literal 0 would widen float32


@kernel(borrow=True)
def update(
    rule: Rule,
    weights: Array,
    gradient: Array,
    first: Array,
    second: Array,
    rate: float,
    step: int,
    l2: float,
    weight_decay: float,
) -> None:
    """Change `weights` and the moments in place, after `step` earlier steps.

    `l2` times the weights joins the gradient. `weight_decay` shrinks the weights apart from it, as in AdamW.
    """
    real = weights.dtype.type
    tiny = real(10 * np.finfo(weights.dtype).tiny)
    floor = real(100 * np.sqrt(tiny))  # its square, even when damped, is a normal number
    penalty, keep, size, beta_1 = real(l2), real(1 - rate * weight_decay), real(rate), real(rule.momentum)
    if rule.kind == PLAIN:
        for i in range(len(weights)):
            weights[i] = _flushed(keep * weights[i] - size * (gradient[i] + penalty * weights[i]), floor)
    elif rule.kind == ADAM:
        size = real(rate / (1 - rule.momentum ** (step + 1.0)))
        unbias, epsilon = real(1 / (1 - rule.beta_2 ** (step + 1.0))), real(rule.epsilon)
        share_1, beta_2, share_2 = real(1 - rule.momentum), real(rule.beta_2), real(1 - rule.beta_2)
        for i in range(len(weights)):
            slope = _flushed(gradient[i] + penalty * weights[i], floor)
            first[i] = mean = _flushed(beta_1 * first[i] + share_1 * slope, floor)
            second[i] = square = _flushed(beta_2 * second[i] + share_2 * slope * slope, tiny)
            weights[i] = _flushed(keep * weights[i] - size * mean / (np.sqrt(unbias * square) + epsilon), floor)
    else:
        for i in range(len(weights)):
            push = size * (gradient[i] + penalty * weights[i])
            first[i] = velocity = _flushed(beta_1 * first[i] - push, floor)
            move = beta_1 * velocity - push if rule.kind == NESTEROV else velocity
            weights[i] = _flushed(keep * weights[i] + move, floor)


@kernel(borrow=True)
def blend(average: Array, weights: Array, share: float) -> None:
    """Move a running average towards `weights`. A share of 1 / count keeps the plain mean."""
    part = average.dtype.type(share)
    for i in range(len(average)):
        average[i] += part * (weights[i] - average[i])


@kernel(inline=True)
def soft_threshold(value: float, threshold: float) -> float:
    """Move `value` towards zero, and stop exactly there: the step that an L1 penalty calls for."""
    return value - min(max(value, -threshold), threshold)
