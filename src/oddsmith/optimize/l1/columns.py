"""Subproblems solved on the matrix's columns, where the whole Hessian would be too large or too slow."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from oddsmith.core.curvature import apply_hessian, curvatures
from oddsmith.core.families import Family
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import Layout, LocalShards, Shard
from oddsmith.native.jit import kernel
from oddsmith.optimize import cost_model as costs
from oddsmith.optimize import passes
from oddsmith.optimize.descent.rows import RowView, add, column, rows_of, span
from oddsmith.optimize.descent.schedules import epoch_order
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.l1.subproblem import Subproblem, solve_exactly, solve_roughly, step_coordinate
from oddsmith.optimize.objective import Objective, SmoothPart, State
from oddsmith.optimize.smooth.newton import conjugate_gradients
from oddsmith.optimize.smooth.preconditioners import exact_hessian
from oddsmith.support.types import CSR, Array

_SWEEPS = 2
_MOST_PRODUCTS = 30
_HESSIANS_PER_FIT = 6


class _RowHessians(NamedTuple):
    """Each row's is diag(weighted) − weighted sharesᵀ, where only softmax has shares. Both have a row per output."""

    weighted: Array
    shares: Array


class Columns:
    """Each term's values over all the rows, as the objective's points see them, and then the intercept's ones."""

    def __init__(self, objective: Objective, whole: Shard) -> None:
        self._objective, self._whole = objective, whole
        X = self._whole.matrix.explicit()
        ones = np.ones((X.shape[0], 1), X.dtype)
        if not objective.intercept and (centres := Centring.of(objective).centres).any():
            X = X + (centres if isinstance(X, np.ndarray) else sparse.csr_array(ones) @ sparse.csr_array(centres[None]))
        if isinstance(X, np.ndarray) and np.mean(X[:: max(len(X) // 64, 1)] != 0) > 0.25:
            self._by_term = np.vstack([X.T, ones.T])
        else:
            self._by_term = _transposed_with_ones(sparse.csr_array(X))
        self._spent = 0.0  # nanoseconds, roughly

    def solve(self, state: State, problem: Subproblem, accuracy: float) -> Array:
        """Passes over the columns are cheap but may be many. Once they have cost as much as Hessians, use those."""
        terms, places = np.unique(problem.terms, return_inverse=True)
        block, family, n_outputs = self._by_term[terms], self._objective.family, self._objective.n_outputs
        layout = Layout(block.shape[1], len(terms), block.size, isinstance(block, np.ndarray))
        if self._spent > _HESSIANS_PER_FIT * costs.of_exact_hessian(layout, n_outputs):
            return solve_exactly(problem, self.hessian(state, problem))
        implicit = _ImplicitHessian(block, places, problem.outputs, family, self._whole, state.point[terms])
        if not family.is_quadratic:
            problem = problem.within_trust_region(implicit.typical)
        weights, _ = solve_roughly(problem.damped(implicit.diagonal).with_margin(implicit.diagonal), implicit, accuracy)
        self._spent += implicit.n_passes * costs.of_pass(layout, n_outputs)
        return weights

    def hessian(self, state: State, problem: Subproblem) -> Array:
        """The loss's, on the problem's coordinates: that of a model of those terms, offset by the state's scores."""
        terms, places = np.unique(problem.terms, return_inverse=True)
        block, whole = self._by_term[terms], self._whole
        matrix = Matrix.of(block.T if isinstance(block, np.ndarray) else block.T.tocsr())
        rows = Shard(matrix, whole.targets, whole.weights, passes.scores(whole, state.model))
        glm = GLM(LocalShards(rows, centred=False), self._objective.family, self._objective.n_outputs, intercept=False)
        restricted = SmoothPart(glm, np.zeros(len(terms)))
        coordinates = problem.outputs * len(terms) + places
        return exact_hessian(restricted, restricted.at(restricted.zero()))[np.ix_(coordinates, coordinates)]


def _transposed_with_ones(X: CSR) -> CSR:
    """In float32 if the values allow. They only steer the steps, and passes over them are bound by memory."""
    modest = 1e-20 < max(X.data.max(initial=0.0), -X.data.min(initial=0.0)) < 1e30
    values = X.data.astype(np.float32 if modest else X.dtype, copy=False)
    by_term = sparse.csr_array((values, X.indices, X.indptr), shape=X.shape).T.tocsr()
    return sparse.vstack([by_term, sparse.csr_array(np.ones((1, X.shape[0]), values.dtype))], format="csr")


class _ImplicitHessian:
    """H as passes over `block`, which has a row per term. Coordinate c is term `places[c]` of output `outputs[c]`."""

    most_rounds, first_damping = 40, 1e-3

    def __init__(
        self, block: Array | CSR, places: Array, outputs: Array, family: Family, rows: Shard, point: Array
    ) -> None:
        self._matrix, self._columns = Matrix.of(block), rows_of(block)
        self._places, self._outputs, self._shape, self._row_weights = places, outputs, point.shape, rows.weights
        scores = self._matrix.transposed_product(point) + (0.0 if rows.offsets is None else rows.offsets)
        self._curvatures = curvatures(family, scores, rows.targets)
        shares = np.ascontiguousarray(self._curvatures.T)
        self._row_hessians = _RowHessians(shares * rows.weights, shares)
        self.diagonal, self.typical = _diagonal(self._columns, places, outputs, self._row_hessians)
        self.n_passes = 0

    def _changes(self, move: Array) -> Array:
        """Of the rows' scores."""
        spread = np.zeros(self._shape)
        spread[self._places, self._outputs] = move
        return self._matrix.transposed_product(spread)

    def _product(self, changes: Array) -> Array:
        """H times the move that makes these `changes`."""
        self.n_passes += 1
        apply_hessian(self._curvatures, self._row_weights, changes)
        return self._matrix.product(changes)[self._places, self._outputs]

    def sweep(self, problem: Subproblem, weights: Array) -> Array:
        changes = self._changes(weights - problem.start)
        if changes.shape[1] > 1:  # softmax also follows each row's mean change
            changes = np.c_[changes, np.einsum("ik,ik->i", changes, self._curvatures)]
        changes = np.ascontiguousarray(changes.T)
        for _ in range(_SWEEPS):
            self.n_passes += 1
            order = epoch_order(len(weights), 0, self.n_passes)
            _sweep(self._columns, self._places, order, self._row_hessians, problem, self.diagonal, weights, changes)
        return self._product(changes[: self._shape[1]].T.copy())

    def solve(self, support: Array, extra: Array, slope: Array, accuracy: float) -> Array:
        """By conjugate gradients."""
        diagonal = self.diagonal + extra
        inverse = 1 / np.where(support & (diagonal > 0), diagonal, np.inf)
        for found in conjugate_gradients(
            lambda v: self._product(self._changes(v)) + extra * v, inverse.__mul__, -slope
        ):
            if found.relative_residual <= (accuracy / 2) ** 2 or found.n_products >= _MOST_PRODUCTS:
                break
        return found.step


@kernel(reorder=True)
def _diagonal(columns: RowView, places: Array, outputs: Array, row_hessians: _RowHessians) -> tuple[Array, Array]:
    """H's diagonal, and the typical size of the values that make it up."""
    weighted, shares = row_hessians
    diagonal, typical = np.empty(len(places)), np.empty(len(places))
    for c in range(len(places)):
        start, stop = span(columns, places[c])
        squares, cubes, output = 0.0, 0.0, np.uint64(outputs[c])
        for entry in range(start, stop):
            row, size = column(columns, start, entry), abs(np.float64(columns.values[entry]))
            square = size * size * weighted[output, row] * (1 - shares[output, row] if len(shares) > 1 else 1.0)
            squares += square
            cubes += square * size
        diagonal[c], typical[c] = squares, cubes / squares if squares > 0 else 0.0
    return diagonal, typical


@kernel
def _sweep(
    columns: RowView,
    places: Array,
    order: Array,
    row_hessians: _RowHessians,
    problem: Subproblem,
    diagonal: Array,
    weights: Array,
    changes: Array,
) -> None:
    for c in order:
        place, output = places[c], np.uint64(problem.outputs[c])
        move = step_coordinate(
            problem, diagonal, weights, c, _product_entry(columns, place, output, row_hessians.weighted, changes)
        )
        if move != 0:
            add(columns, place, move, changes, output)
            if len(changes) > 1:
                start, stop = span(columns, place)
                for entry in range(start, stop):
                    row = column(columns, start, entry)
                    changes[-1, row] += move * columns.values[entry] * row_hessians.shares[output, row]


@kernel(reorder=True, inline=True)
def _product_entry(columns: RowView, place: int, output: np.uint64, weighted: Array, changes: Array) -> float:
    start, stop = span(columns, place)
    total = 0.0
    for entry in range(start, stop):
        row = column(columns, start, entry)
        mean_change = changes[-1, row] if len(changes) > 1 else 0.0
        total += columns.values[entry] * weighted[output, row] * (changes[output, row] - mean_change)
    return total
