"""Least squares, with or without an L2 penalty, by factoring the Hessian.

A well-conditioned problem takes one pass and Cholesky. Otherwise the rows are reduced by QR, and the solution is
refined on double-double residuals until it is as good as float64 can hold.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from oddsmith.core.families import Squared
from oddsmith.core.matrix.matrix import Matrix, as_array
from oddsmith.core.shards import Shard, Shards, add_up
from oddsmith.native.jit import kernel
from oddsmith.optimize.certificate import EPSILON, quadratic_gap
from oddsmith.optimize.factor import COLLINEAR, Centring, Factor, require_squares_kept
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.passes import Linear, label_sums, product
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

LARGEST_SYSTEM = 6000  # parameters
_CHOLESKY_CONDITION = 1e8  # the Hessian's, with a unit diagonal; beyond it standard errors would keep under 8 digits
_ONE_PASS_LOSS = 1e6  # the factor by which cancellation may magnify rounding before refinement is called for
_FEW_ENTRIES = 2**14  # refining so few costs next to nothing
_MOST_REFINEMENTS = 10
_CACHED_ROWS = 1024


class Solution(NamedTuple):
    coefficients: Array  # the weights, then the intercept
    objective: float
    gap: float
    factor: Factor | None = None  # of the Hessian in `coefficients`
    collinear: Array | None = None  # which terms are, if that is known
    n_iter: int = 1


def require_finite_products(total: float) -> None:
    if not np.isfinite(total):
        raise DataError("The data holds NaN or infinity, or values too large to square. Mend or rescale them.")


class NormalEquations:
    """H θ = `moments`, for the targets less their `mean`."""

    def __init__(self, shards: Shards, l2: Array, intercept: bool) -> None:
        self.shards = shards
        self.objective = Objective(GLM(shards, Squared(), 1, intercept), l2)
        self.l2 = self.objective.l2[:, 0]
        self.centring = Centring.of(self.objective)
        with np.errstate(all="ignore"):
            total, self.total_weight = shards.sum(label_sums, Squared(), 1)
            self.mean = total / self.total_weight if intercept else 0.0
            gram, sums, totals, self.squares = shards.sum(_moments, self.mean)
        require_finite_products(gram.trace() + self.squares)
        self.hessian = self.objective.gram_from_stored(gram)
        self.hessian.flat[:: len(self.l2) + 1] += self.l2
        self.moments = self.objective.from_stored(sums, totals)
        require_squares_kept(np.append(self.hessian.diagonal(), self.squares), np.append(self.moments, abs(sums).max()))
        self.norms = np.sqrt(np.maximum(self.hessian.diagonal(), 0.0))
        self.factor, self.condition = self._factorise()
        self.collinear = np.count_nonzero(self.factor.null[: len(l2)], axis=1) > 0

    def _factorise(self) -> tuple[Factor, float]:
        # A far column's values were rounded before it was centred, so they are less sure than its norm suggests.
        rounding = 4 * EPSILON * np.sqrt(self.total_weight) * np.abs(self.centring.centres)
        sizes = self.norms + np.append(rounding, [0.0] * self.objective.intercept) / COLLINEAR
        factor = Factor.of_hessian(self.hessian, 1 / _CHOLESKY_CONDITION)
        condition = float(np.vecdot(factor.root, factor.root) @ sizes**2)
        if condition > _CHOLESKY_CONDITION or not self._is_flat(factor.null, sizes):
            columns = self.shards.sum(_reduce).rows.T
            rows = self.objective.from_stored(columns[:-1], columns[-1]).T
            factor, condition = Factor.of_rows(np.vstack([rows, np.diag(np.sqrt(self.l2))]), sizes), np.inf
        return (factor.tidied(sizes) if factor.null.size else factor), condition

    def _is_flat(self, directions: Array, sizes: Array) -> bool:
        """Whether the scores stay put along `directions`. The Hessian has lost too many digits to tell that."""
        directions = directions[:, directions[self.norms > 0].any(axis=0)]
        if directions.size == 0:
            return True
        lengths = self.shards.sum(_squared_scores, self.objective.to_stored(directions)) + self.l2 @ directions**2
        return bool((lengths <= COLLINEAR**2 * (sizes**2 @ directions**2)).all())

    def solve(self, tol: float) -> Solution:
        """Of all the optima, the one with the shortest weights."""
        root, null = self.factor
        parameters = self.shortest(root @ (root.T @ self.moments))
        objective, excess = self._bound(parameters)
        if self.objective.intercept:
            parameters[-1] += self.mean
        layout = self.shards.layout
        few = layout.n_rows * layout.n_columns <= _FEW_ENTRIES
        if few or not excess < tol * objective:
            parameters, objective, excess = self._refine(parameters, tol, exact=few or self.condition == np.inf)
        gap = quadratic_gap(excess, objective, self._scale(parameters), tol)
        factor = Factor(self.centring.undo(root), self.centring.undo_null(null))
        return Solution(self.centring.undo(parameters)[:, 0], objective, gap, factor, self.collinear)

    def shortest(self, parameters: Array) -> Array:
        """The parameters that give the same scores with the shortest weights."""
        null, terms = self.factor.null, slice(self.objective.n_terms)
        if null.size == 0:
            return parameters
        null = null / np.linalg.norm(null[terms], axis=0)
        return parameters - null @ np.linalg.lstsq(null[terms], parameters[terms])[0]

    def _scale(self, parameters: Array) -> float:
        """The size of what cancels in the residuals."""
        return float(np.sqrt(self.squares) + self.norms @ np.abs(parameters[:, 0]))

    def _rounding(self, parameters: Array) -> float:
        """What rounding the parameters can add to the objective, near the optimum."""
        return (EPSILON * self._scale(parameters)) ** 2

    def _bound(self, parameters: Array) -> tuple[float, float]:
        """The objective, and a bound on its excess that allows for the worst rounding in the first pass's sums."""
        gradient = self.hessian @ parameters - self.moments
        objective = float(self.squares + np.vdot(parameters, gradient - self.moments)) / 2
        scale = self._scale(parameters)
        if self.condition > _ONE_PASS_LOSS or scale**2 >= _ONE_PASS_LOSS * objective:
            return objective, np.inf
        size = len(parameters)
        rounding = (self.shards.layout.n_rows + size) * EPSILON * scale * np.sqrt(size * self.condition)
        return objective, float(np.linalg.norm(self.factor.root.T @ gradient) + rounding) ** 2

    def _refine(self, parameters: Array, tol: float, exact: bool) -> tuple[Array, float, float]:
        """Newton steps until one gains nothing. The excess is ½ gᵀH⁻¹g; twice that allows for H's rounding."""
        root, before = self.factor.root, np.inf
        for steps in range(_MOST_REFINEMENTS + 1):
            value, gradient = self._exactly_at(parameters) if exact else self._at(parameters)
            whitened = root.T @ gradient
            excess = float(np.vdot(whitened, whitened))
            refined = parameters - root @ whitened
            if self.condition <= _ONE_PASS_LOSS and (bound := excess + self._rounding(refined)) <= tol * value:
                return refined, value, bound  # so good a factor leaves nothing for another step
            if excess >= before / 16 or steps == _MOST_REFINEMENTS or np.array_equal(refined, parameters):
                break
            parameters, before = refined, excess
        return parameters, value, excess

    def _at(self, parameters: Array) -> tuple[float, Array]:
        state = self.objective.at(parameters)
        return state.value, state.gradient

    def _exactly_at(self, parameters: Array) -> tuple[float, Array]:
        squares, sums = self.shards.sum(_exact_sums, self.objective.to_stored(parameters))
        penalty_gradient = self.objective.l2 * parameters
        value = float(squares + np.vdot(penalty_gradient, parameters)) / 2
        return value, self.objective.from_stored(sums[:-1], sums[-1]) + penalty_gradient


def net_targets(shard: Shard) -> Array:
    """Under squared error, an offset is the same as a smaller target."""
    return shard.targets if shard.offsets is None else shard.targets - shard.offsets[:, 0]


def chunks(shard: Shard, height: int) -> Iterator[Shard]:
    return (shard.rows(start, start + height) for start in range(0, shard.matrix.n_rows, height))


def _dense_chunks(shard: Shard) -> Iterator[tuple[Array, Array, Array]]:
    """The stored columns and a constant, the targets and the weights, a few rows at a time."""
    width = shard.matrix.n_columns + 1
    for part in chunks(shard, max(2 * width, _CACHED_ROWS)):
        rows = np.ones((part.matrix.n_rows, width))
        rows[:, :-1] = as_array(Matrix(part.matrix.blocks).explicit())
        yield rows, net_targets(part), part.weights


def _moments(shard: Shard, mean: float) -> tuple[Array, Array, Array, float]:
    matrix, deviations = shard.matrix, net_targets(shard) - mean
    slopes = shard.weights * deviations
    with np.errstate(all="ignore"):
        gram = matrix.gram(np.arange(matrix.n_rows), shard.weights)
        return gram, matrix.column_sums(slopes[:, None]), slopes.sum(keepdims=True), float(slopes @ deviations)


def _squared_scores(shard: Shard, model: Linear) -> Array:
    return add_up(part.weights @ product(part, model) ** 2 for part in chunks(shard, 4 * _CACHED_ROWS))


def _exact_sums(shard: Shard, model: Linear) -> tuple[float, Array]:
    coefficients = np.append(model.weights, model.intercept)
    sums = np.zeros((2, len(coefficients)))
    squares = sum(_add_exact_sums(rows, y.copy(), w.copy(), coefficients, sums) for rows, y, w in _dense_chunks(shard))
    return squares, sums.sum(axis=0)[:, None]


@dataclass
class _Reduced:
    """A few rows with the same Gram matrix as many. Adding two stacks them and reduces again."""

    rows: Array

    def __add__(self, other: "_Reduced") -> "_Reduced":
        return _Reduced(np.asarray(np.linalg.qr(np.vstack([self.rows, other.rows]), mode="r")))


def _reduce(shard: Shard) -> _Reduced:
    parts = (_Reduced(rows * np.sqrt(weights)[:, None]) for rows, _, weights in _dense_chunks(shard))
    return sum(parts, _Reduced(np.empty((0, shard.matrix.n_columns + 1))))


@kernel(inline=True)
def _halves(value: float) -> tuple[float, float]:
    """Veltkamp's split into two numbers of 26 bits, whose products are exact."""
    spread = (2.0**27 + 1) * value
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
def _add_exact_sums(rows: Array, targets: Array, weights: Array, coefficients: Array, sums: Array) -> float:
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
