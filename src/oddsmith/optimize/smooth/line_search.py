"""How far to go along a direction of descent. After the first trial, each costs only the rows' cached scores."""

import numpy as np

from oddsmith.optimize import passes
from oddsmith.optimize.objective import Objective, State
from oddsmith.support.types import Array

ROUNDING = 1e-13  # a smaller relative change of the objective is noise, and only slopes can be trusted
_FLATNESS = 0.2  # c₂ of the strong Wolfe conditions
_TRIALS = 50


def meets_wolfe(state: State, slope: float, value: float, new_slope: float) -> bool:
    """Whether a step flattened the `slope` enough (the strong Wolfe condition) without raising the objective."""
    return abs(new_slope) <= -_FLATNESS * slope and value <= state.value * (1 + ROUNDING)


class LineSearch:
    def __init__(self, objective: Objective, state: State, direction: Array) -> None:
        self._objective, self._state = objective, state
        self._change, scaled = objective.to_stored(direction), objective.l2 * direction
        self._penalty = np.vdot(objective.l2 * state.point, state.point) / 2
        self._penalty_slope, self._penalty_curvature = np.vdot(scaled, state.point), np.vdot(scaled, direction)

    def _value_and_slope(self, length: float) -> tuple[float, float]:
        objective, model = self._objective, self._state.model
        value, slope = objective.shards.sum(passes.value_and_slope, objective.family, model, self._change, length)
        rise = length * self._penalty_curvature
        return value + self._penalty + length * (self._penalty_slope + rise / 2), slope + self._penalty_slope + rise

    def length(self, slope: float) -> float:
        """A length at which the `slope` has nearly vanished, by safeguarded secants. 0 if none helps."""
        low, low_slope = 0.0, slope
        high = high_slope = np.inf
        length = 1.0
        for _ in range(_TRIALS):
            value, new_slope = self._value_and_slope(length)
            if meets_wolfe(self._state, slope, value, new_slope):
                return length
            if new_slope < 0:
                reach = (length - low) * new_slope / (low_slope - new_slope) if new_slope > low_slope else np.inf
                low, low_slope = length, new_slope
            else:
                high, high_slope = length, new_slope if new_slope >= 0 else np.inf
            if high == np.inf:
                length += min(1.2 * reach, 5 * length)  # the slope flattens, so a secant falls short
            else:
                length = low + (high - low) * min(max(low_slope / (low_slope - high_slope), 0.1), 0.9)
        return low
