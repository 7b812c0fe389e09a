"""A proximal Newton step's subproblem, and how it is solved, whatever form its Hessian takes."""

from typing import NamedTuple, Protocol

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize.descent.updates import soft_threshold
from oddsmith.optimize.l1.active_set import best_move
from oddsmith.optimize.smooth.preconditioners import Cholesky
from oddsmith.support.types import Array

_EXACT = 1e-7  # the accuracy to ask for where the Hessian is stored, and more costs next to nothing
_FARTHEST_SCORE = 3.0


class Subproblem(NamedTuple):
    """Minimise gradient · d + dᵀ (H + ridge) d / 2 + l1 · |start + d| over the working set. H is the loss's Hessian."""

    terms: Array  # each coordinate's row in a point
    outputs: Array  # and its column
    start: Array
    gradient: Array
    l1: Array
    ridge: Array
    nonnegative: Array  # where start + d may not be below 0
    value: float  # the objective at the start

    @property
    def kinked(self) -> Array:
        """Which coordinates have a corner at 0."""
        return (self.l1 > 0) | self.nonnegative

    def take(self, coordinates: Array) -> "Subproblem":
        """The others are held where they start."""
        arrays = self.terms, self.outputs, self.start, self.gradient, self.l1, self.ridge
        terms, outputs, start, gradient, l1, ridge = (array[coordinates] for array in arrays)
        return Subproblem(terms, outputs, start, gradient, l1, ridge, self.nonnegative[coordinates], self.value)

    def damped(self, diagonal: Array) -> "Subproblem":
        """With more ridge on any coordinate whose step would promise to gain more than the whole objective.

        That happens far from the optimum, where confidently wrong rows have a slope but almost no curvature.
        """
        excess = np.maximum(np.abs(self.gradient) - self.l1, 0.0)
        return self._replace(ridge=np.maximum(self.ridge, excess**2 / (2 * self.value) - diagonal))

    def within_trust_region(self, typical: Array) -> "Subproblem":
        """With enough ridge that no coordinate alone would move a `typical` row's score by more than a few units.

        The loss's curvature changes exponentially over such a distance. The ridge fades as the optimum nears.
        """
        return self._replace(ridge=self.ridge + np.abs(self.unmet(self.start, 0.0)) * typical / _FARTHEST_SCORE)

    def with_margin(self, diagonal: Array) -> "Subproblem":
        """With each L1 strength less its gradient's rounding, so that the solution's own slopes are a dual point."""
        rounding = 2e-15 * np.sqrt(diagonal * (self.value + diagonal @ np.square(self.start)))
        return self._replace(l1=np.maximum(self.l1 - rounding, self.l1 / 2))

    def exact_move(self, hessian: Array, guess: Array) -> Array:
        """The best d, by the active-set method."""
        return best_move(hessian + np.diag(self.ridge), self.gradient, self.l1, self.start, guess, self.nonnegative)

    def unmet(self, weights: Array, hd: Array | float) -> Array:
        """The model's smallest subgradient at `weights`, where H d is `hd`. It is 0 at the solution."""
        slope = self.gradient + hd + self.ridge * (weights - self.start)
        lowest = np.where(self.nonnegative, -np.inf, -self.l1)
        return slope + np.where(weights == 0, np.clip(-slope, lowest, self.l1), self.l1 * np.sign(weights))

    def change(self, weights: Array, hd: Array | float) -> float:
        """The model's value at `weights` less that at the start, where H d is `hd`."""
        move = weights - self.start
        linear = self.gradient * move + self.l1 * (np.abs(weights) - np.abs(self.start))
        return float(linear.sum() + move @ (hd + self.ridge * move) / 2)


@kernel(inline=True)
def step_coordinate(problem: Subproblem, diagonal: Array, weights: Array, c: int, hd: float) -> float:
    """Minimise along coordinate `c`, where (H d)[c] is `hd`. Returns the move."""
    curvature, old = diagonal[c] + problem.ridge[c], weights[c]
    if curvature > 0:
        slope = problem.gradient[c] + hd + problem.ridge[c] * (old - problem.start[c])
        weights[c] = soft_threshold(old - slope / curvature, problem.l1[c] / curvature)
        if problem.nonnegative[c]:
            weights[c] = max(weights[c], 0.0)
    elif problem.l1[c] > 0:
        weights[c] = 0.0
    return weights[c] - old


class Hessian(Protocol):
    """H, on the working set."""

    diagonal: Array
    most_rounds: int
    first_damping: float  # of Newton steps, as a share of the diagonal; collinear columns make H singular

    def sweep(self, problem: Subproblem, weights: Array) -> Array:
        """Some coordinate descent on `weights`, in place. Returns H d."""

    def solve(self, support: Array, extra: Array, slope: Array, accuracy: float) -> Array:
        """(H + diag(extra))⁻¹ slope, on the coordinates where `support` is true, and 0 elsewhere."""


def solve_exactly(problem: Subproblem, hessian: Array) -> Array:
    """The best weights. `solve_roughly` is tried first, and the slower active-set method finishes if it fails."""
    problem = problem.damped(hessian.diagonal())
    weights, solved = solve_roughly(problem, _StoredHessian(hessian), _EXACT)
    return weights if solved else problem.start + problem.exact_move(hessian, weights - problem.start)


def solve_roughly(problem: Subproblem, hessian: Hessian, accuracy: float) -> tuple[Array, bool]:
    """Weights, and whether they miss the optimality conditions by only `accuracy` times as much as the start does.

    Coordinate descent finds the signs, and Newton steps finish what correlated columns would make endless.
    """
    curvatures = hessian.diagonal + problem.ridge
    scale = np.where(curvatures > 0, curvatures, np.inf) ** -0.5

    weights, damping = problem.start.copy(), hessian.first_damping
    goal = accuracy * np.linalg.norm(scale * problem.unmet(weights, 0.0))
    hd = hessian.sweep(problem, weights)
    for _ in range(hessian.most_rounds):
        slope, support = problem.unmet(weights, hd), (weights != 0) | ~problem.kinked
        if not (size := np.linalg.norm(scale * slope)) > goal:
            return weights, True
        step = -hessian.solve(support, problem.ridge + damping * curvatures, slope, float(goal / size))
        weights, hd, length = _step_without_crossing(problem, hessian, weights, hd, step)
        if length == 0:
            break
        damping = min(damping * 10, 1e-2) if length < 1 else max(damping / 30, 1e-14)
    return weights, False


def _step_without_crossing(
    problem: Subproblem, hessian: Hessian, weights: Array, hd: Array, step: Array
) -> tuple[Array, Array, float]:
    """A weight that would change sign stops at zero, and sweeps mend what that upsets. Failing that, step less far."""
    reach = np.where((step * weights < 0) & problem.kinked, -weights / step, np.inf)
    nearest, before = reach.min(initial=1.0), problem.change(weights, hd)
    for length in (*(length for length in 0.25 ** np.arange(4) if length > nearest), nearest):
        candidate = np.where(reach <= length, 0.0, weights + length * step)
        candidate[problem.nonnegative & (candidate < 0)] = 0.0  # by rounding
        new_hd = hessian.sweep(problem, candidate)
        if problem.change(candidate, new_hd) < before:
            return candidate, new_hd, length
    return weights, hd, 0.0


class _StoredHessian:
    """H as a matrix."""

    most_rounds, first_damping = 15, 1e-8

    def __init__(self, matrix: Array) -> None:
        self._matrix, self.diagonal = matrix, matrix.diagonal().copy()

    def sweep(self, problem: Subproblem, weights: Array) -> Array:
        _sweep(problem, self._matrix, self.diagonal, weights, self._matrix @ (weights - problem.start))
        return self._matrix @ (weights - problem.start)

    def solve(self, support: Array, extra: Array, slope: Array, accuracy: float) -> Array:
        step = np.zeros_like(slope)
        if support.any():
            step[support] = Cholesky(self._matrix[np.ix_(support, support)], extra[support]).solve(slope[support])
        return step


@kernel
def _sweep(problem: Subproblem, hessian: Array, diagonal: Array, weights: Array, hd: Array) -> None:
    for _ in range(8):
        for c in range(len(weights)):
            move = step_coordinate(problem, diagonal, weights, c, hd[c])
            if move != 0:
                for other in range(len(weights)):
                    hd[other] += move * hessian[c, other]
