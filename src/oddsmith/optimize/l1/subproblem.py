"""A proximal Newton step's subproblem, and how it is solved, whatever form its Hessian takes."""

from typing import NamedTuple, Protocol

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.updates import soft_threshold
from oddsmith.optimize.smooth.preconditioners import Cholesky
from oddsmith.support.types import Array

EXACT = 1e-7  # the accuracy to ask for where the Hessian is stored, and more costs next to nothing
_MOST_ROUNDS = 40
_FARTHEST_SCORE = 3.0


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

    def cautious(self, typical: Array) -> "Subproblem":
        """Stiffen each coordinate so that alone it would move a `typical` row's score by only a few units.

        Cross-entropy's curvature changes exponentially over such a distance. The stiffening fades with the pull.
        """
        return self._replace(ridge=self.ridge + np.abs(self.unmet(self.start, 0.0)) * typical / _FARTHEST_SCORE)

    def unmet(self, weights: Array, bends: Array | float) -> Array:
        """The model's smallest subgradient at `weights`, where H d is `bends`. It is 0 at the solution."""
        slope = self.gradient + bends + self.ridge * (weights - self.start)
        return slope + np.where(weights == 0, np.clip(-slope, -self.l1, self.l1), self.l1 * np.sign(weights))

    def change(self, weights: Array, bends: Array | float) -> float:
        """The model's value at `weights` less that at the start, where H d is `bends`."""
        move = weights - self.start
        linear = self.gradient * move + self.l1 * (np.abs(weights) - np.abs(self.start))
        return float(linear.sum() + move @ (bends + self.ridge * move) / 2)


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


class Hessian(Protocol):
    """H, on the working set."""

    diagonal: Array
    first_damping: float  # of Newton steps, as a share of the diagonal; collinear columns make H singular

    def sweep(self, problem: Subproblem, weights: Array) -> Array:
        """Some coordinate descent on `weights`, in place. Returns H d."""

    def solve(self, support: Array, extra: Array, slope: Array, accuracy: float) -> Array:
        """(H + diag(extra))⁻¹ slope, on the coordinates where `support` is true, and 0 elsewhere."""


def solve_subproblem(problem: Subproblem, hessian: Hessian, accuracy: float) -> Array:
    """Weights at which the optimality conditions are missed by only `accuracy` times as much as at the start.

    Coordinate descent finds the signs, and Newton steps finish what correlated columns would make endless.
    """
    problem = problem.tempered(hessian.diagonal)
    stiffness = hessian.diagonal + problem.ridge
    scale = np.where(stiffness > 0, stiffness, np.inf) ** -0.5

    weights, damping = problem.start.copy(), hessian.first_damping
    goal = accuracy * np.linalg.norm(scale * problem.unmet(weights, 0.0))
    bends = hessian.sweep(problem, weights)
    for _ in range(_MOST_ROUNDS):
        slope, support = problem.unmet(weights, bends), (weights != 0) | (problem.l1 == 0)
        if not (size := np.linalg.norm(scale * slope)) > goal:
            break
        step = -hessian.solve(support, problem.ridge + damping * stiffness, slope, float(goal / size))
        weights, bends, length = _step_without_crossing(problem, hessian, weights, bends, step)
        if length == 0:
            break
        damping = min(damping * 10, 1e-2) if length < 1 else max(damping / 30, 1e-14)
    return weights


def _step_without_crossing(
    problem: Subproblem, hessian: Hessian, weights: Array, bends: Array, step: Array
) -> tuple[Array, Array, float]:
    """A weight that would change sign stops at zero, and sweeps mend what that upsets. Failing that, step less far."""
    reach = np.where((step * weights < 0) & (problem.l1 > 0), -weights / step, np.inf)
    nearest, before = reach.min(initial=1.0), problem.change(weights, bends)
    for length in (*(length for length in 0.25 ** np.arange(4) if length > nearest), nearest):
        candidate = np.where(reach <= length, 0.0, weights + length * step)
        new_bends = hessian.sweep(problem, candidate)
        if problem.change(candidate, new_bends) < before:
            return candidate, new_bends, length
    return weights, bends, 0.0


class StoredHessian:
    """H as a matrix."""

    first_damping = 1e-8

    def __init__(self, matrix: Array, coordinates: Array) -> None:
        self._matrix = matrix[np.ix_(coordinates, coordinates)]
        self.diagonal = self._matrix.diagonal().copy()

    def sweep(self, problem: Subproblem, weights: Array) -> Array:
        _sweep(problem, self._matrix, self.diagonal, weights, self._matrix @ (weights - problem.start))
        return self._matrix @ (weights - problem.start)

    def solve(self, support: Array, extra: Array, slope: Array, accuracy: float) -> Array:
        step = np.zeros_like(slope)
        if support.any():
            step[support] = Cholesky(self._matrix[np.ix_(support, support)], extra[support]).solve(slope[support])
        return step


@kernel
def _sweep(problem: Subproblem, hessian: Array, diagonal: Array, weights: Array, bends: Array) -> None:
    for _ in range(8):
        for c in range(len(weights)):
            move = step_coordinate(problem, diagonal, weights, c, bends[c])
            if move != 0:
                for other in range(len(weights)):
                    bends[other] += move * hessian[c, other]
