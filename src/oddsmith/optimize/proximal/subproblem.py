"""A proximal Newton step's subproblem, and its solution given the Hessian as a matrix."""

from typing import NamedTuple

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array
from oddsmith.optimize.preconditioners import Cholesky
from oddsmith.optimize.updates import soft_threshold

_SWEEPS = 8  # in a round
_MOST_ROUNDS = 60
_FORCING = 1e-10


class Subproblem(NamedTuple):
    """Minimise gradient · d + dᵀ (H + ridge) d / 2 + l1 · |start + d| over the working set. H is the loss's Hessian."""

    terms: Array  # each coordinate's row in a point
    outputs: Array  # and its column
    start: Array
    gradient: Array
    l1: Array
    ridge: Array
    value: float  # the objective at the start

    def tempered(self, diagonal: Array) -> "Subproblem":
        """Guard against the two ends of a fit, given H's diagonal.

        At the start, confidently wrong rows have a slope but no curvature, so coordinates that promise more than the
        whole objective are stiffened. At the end, a gradient that should equal its L1 strength may exceed it by
        rounding, which would spoil the dual point; so the strength is lowered by that much.
        """
        pull = np.maximum(np.abs(self.gradient) - self.l1, 0.0)
        rounding = 2e-15 * np.sqrt(diagonal * (self.value + diagonal @ np.square(self.start)))
        return self._replace(
            ridge=np.maximum(self.ridge, pull**2 / (2 * self.value) - diagonal),
            l1=np.maximum(self.l1 - rounding, self.l1 / 2),
        )

    def change(self, weights: Array, curving: float) -> float:
        """The model's value at `weights` less that at the start, given dᵀ H d."""
        move = weights - self.start
        linear = self.gradient * move + self.l1 * (np.abs(weights) - np.abs(self.start))
        return float(linear.sum() + (curving + self.ridge @ (move * move)) / 2)


@kernel(inline=True)
def step_coordinate(problem: Subproblem, diagonal: Array, weights: Array, c: int, bend: float) -> float:
    """Minimise along coordinate `c`, where (H d)[c] is `bend`. Returns the move."""
    curvature, old = diagonal[c] + problem.ridge[c], weights[c]
    if curvature > 0:
        slope = problem.gradient[c] + bend + problem.ridge[c] * (old - problem.start[c])
        weights[c] = soft_threshold(old - slope / curvature, problem.l1[c] / curvature)
    elif problem.l1[c] > 0:
        weights[c] = 0.0
    return weights[c] - old


def solve_with_hessian(problem: Subproblem, hessian: Array) -> Array:
    """Coordinate descent finds the signs, and Newton steps finish what correlated columns would make endless."""
    weights, diagonal, damping = problem.start.copy(), hessian.diagonal().copy(), 1e-6
    problem, enough = problem.tempered(diagonal), None
    for _ in range(_MOST_ROUNDS):
        gains = _sweep(problem, hessian, diagonal, weights, hessian @ (weights - problem.start))
        enough = _FORCING * gains[0] if enough is None else enough
        if gains[-1] <= enough * _FORCING or (gains[0] <= enough and damping < 1e-6):
            break
        weights, blocked = _newton_on_support(problem, hessian, weights, damping)
        damping = min(damping * 30, 1e-3) if blocked else max(damping / 1000, 1e-14)
    return weights


@kernel
def _sweep(problem: Subproblem, hessian: Array, diagonal: Array, weights: Array, bends: Array) -> Array:
    gains = np.zeros(_SWEEPS)
    for sweep in range(_SWEEPS):
        for c in range(len(weights)):
            move = step_coordinate(problem, diagonal, weights, c, bends[c])
            if move != 0:
                gains[sweep] += (diagonal[c] + problem.ridge[c]) * move * move
                for other in range(len(weights)):
                    bends[other] += move * hessian[c, other]
    return gains


def _newton_on_support(problem: Subproblem, hessian: Array, weights: Array, damping: float) -> tuple[Array, bool]:
    """Step the non-zero weights, and stop any at zero that would change sign. Says if the step had to be cut short."""

    def change(candidate: Array) -> float:
        move = candidate - problem.start
        return problem.change(candidate, move @ hessian @ move)

    support, move = np.flatnonzero((weights != 0) | (problem.l1 == 0)), weights - problem.start
    if len(support) == 0:
        return weights, False
    slope = problem.gradient + hessian @ move + problem.ridge * move + problem.l1 * np.sign(weights)
    step = np.zeros_like(weights)
    step[support] = -Cholesky(hessian[np.ix_(support, support)], problem.ridge[support], damping).solve(slope[support])
    reach = np.where((step * weights < 0) & (problem.l1 > 0), -weights / step, np.inf)
    nearest, before = min(reach.min(), 1.0), change(weights)
    for length in (*(length for length in 0.25 ** np.arange(6) if length > nearest), nearest):
        candidate = np.where(reach <= length, 0.0, weights + length * step)
        if change(candidate) <= before:
            return candidate, length < 1
    return weights, False
