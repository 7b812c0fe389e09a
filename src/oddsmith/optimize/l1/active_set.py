"""An active-set method for a quadratic plus an L1 penalty (Osborne, Presnell and Turlach, 2000).

It changes one sign at a time, and solves exactly for the weights that are not zero. So neither the columns' scales nor
their collinearity slows it, as they do coordinate descent, even with more columns than rows and a very weak penalty.
"""

import numpy as np

from oddsmith.native.jit import kernel
from oddsmith.optimize.smooth.preconditioners import Cholesky
from oddsmith.support.threads import linalg
from oddsmith.support.types import Array

_DAMPING = 1e-13  # added to the unit diagonal. Along a flat direction, a step then runs on until a weight reaches zero
_ROUNDING = 1e-15  # of the gradient
_PIVOTS_PER_COORDINATE = 10


@np.errstate(divide="ignore", invalid="ignore")
def best_move(hessian: Array, gradient: Array, l1: Array, start: Array, guess: Array, nonnegative: Array) -> Array:
    """The d that minimises gradient · d + dᵀ hessian d / 2 + l1 · |start + d|, from a `guess` of it.

    Where `nonnegative` is true, so is start + d. The move is kept apart from `start`, as a certificate needs digits
    of it that their sum would lose.
    """
    scale = np.sqrt(np.where(hessian.diagonal() > 0, hessian.diagonal(), 1.0))
    scaled = hessian / scale / scale[:, None], gradient / scale, l1 / scale, start * scale, guess * scale
    move, signs = _pivot(*scaled, nonnegative)
    move = np.where((signs == 0) & ((l1 > 0) | nonnegative), -start, move / scale)
    return np.where(nonnegative, np.maximum(move, -start), move)


def _pivot(
    hessian: Array, gradient: Array, l1: Array, start: Array, move: Array, nonnegative: Array
) -> tuple[Array, Array]:
    """The move, and the weights' signs after it. The Hessian has a unit diagonal."""
    may_enter = (l1 > 0) | nonnegative
    signs, slope = np.sign(start + move) * may_enter, gradient + hessian @ move
    active = _ActiveSet(hessian, np.flatnonzero((signs != 0) | ~may_enter))
    tolerance, last_unmet = _ROUNDING * np.abs(gradient).max(initial=0.0), np.inf
    for _ in range(_PIVOTS_PER_COORDINATE * len(start) + 10):
        step = active.newton_step(slope + l1 * signs)
        to_zero = np.where(step * signs < 0, np.abs((start + move) / step), np.inf)
        leaving = int(to_zero.argmin())
        length = min(to_zero[leaving], 1.0)
        move += length * step
        slope += length * (hessian @ step)
        if length < 1:
            move[leaving], signs[leaving] = -start[leaving], 0.0
            may_enter[leaving] = length > 0  # one that leaves as soon as it enters would do so for ever
            active.remove(leaving)
            continue
        excess = np.where(may_enter & (signs == 0), np.where(nonnegative, -slope, np.abs(slope)) - l1, 0.0)
        unmet = np.abs(slope + l1 * signs)[active.members].max(initial=0.0)
        if excess[entering := int(excess.argmax())] > tolerance:
            signs[entering], last_unmet = -np.sign(slope[entering]), np.inf
            active.add(entering)
        elif tolerance < unmet < last_unmet / 2:  # another step refines what damping and rounding left
            last_unmet = unmet
        else:
            break
    return move, signs


class _ActiveSet:
    """The coordinates that are free to move, and the upper Cholesky factor of their block of the Hessian."""

    def __init__(self, hessian: Array, members: Array) -> None:
        self._hessian, self.members = hessian, members
        self._upper = Cholesky(hessian[np.ix_(members, members)], jitter=_DAMPING).lower.T.copy()

    def _solve(self, vector: Array, *, transposed: bool) -> Array:
        if len(vector) == 0:
            return vector
        return linalg().lapack.dtrtrs(self._upper.T, vector, lower=True, trans=not transposed)[0]

    def newton_step(self, gradient: Array) -> Array:
        step = np.zeros_like(gradient)
        step[self.members] = -self._solve(self._solve(gradient[self.members], transposed=True), transposed=False)
        return step

    def add(self, coordinate: int) -> None:
        column = self._solve(self._hessian[coordinate, self.members], transposed=True)
        grown = np.zeros((len(column) + 1,) * 2)
        grown[:-1, :-1], grown[:-1, -1] = self._upper, column
        grown[-1, -1] = np.sqrt(max(1 - column @ column, 0.0) + _DAMPING)
        self._upper, self.members = grown, np.append(self.members, coordinate)

    def remove(self, coordinate: int) -> None:
        place = int((self.members == coordinate).argmax())
        shrunk = np.hstack([self._upper[:, :place], self._upper[:, place + 1 :]])
        _rotate_to_triangle(shrunk, place)
        self._upper, self.members = shrunk[:-1], np.delete(self.members, place)


@kernel
def _rotate_to_triangle(matrix: Array, first: int) -> None:
    """Givens rotations clear the entries just below the diagonal, from column `first` on."""
    for column in range(first, matrix.shape[1]):
        above, below = matrix[column, column:], matrix[column + 1, column:]
        length = np.hypot(above[0], below[0])
        cosine, sine = above[0] / length, below[0] / length
        for k in range(len(above)):
            above[k], below[k] = cosine * above[k] + sine * below[k], cosine * below[k] - sine * above[k]
