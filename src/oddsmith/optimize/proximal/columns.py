"""The subproblem by coordinate descent on the matrix's columns, where a Hessian would be too large or too slow."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from oddsmith.core.curvature import curvatures
from oddsmith.core.jit import kernel
from oddsmith.core.matrix import Matrix
from oddsmith.core.shards import Layout, LocalShards, Shard
from oddsmith.core.types import CSR, Array
from oddsmith.optimize import costs
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.preconditioners import Cholesky, exact_hessian
from oddsmith.optimize.proximal.subproblem import Subproblem, solve_with_hessian, step_coordinate
from oddsmith.optimize.rows import Rows, add, column, rows_of, span
from oddsmith.optimize.schedules import epoch_order

_SWEEPS = 5  # between extrapolations
_MOST_ROUNDS = 40
_FORCING = 1e-2
_HESSIANS_PER_FIT = 6


class _Curving(NamedTuple):
    """The rows' weighted Hessians, with a row per output: diag(masses) − masses sharesᵀ. Only softmax has shares."""

    masses: Array
    shares: Array


class Columns:
    """Each term's values over all the rows, as the objective's points see them."""

    def __init__(self, objective: Objective) -> None:
        self._objective, self._whole = objective, objective.shards.gather()
        X = self._whole.matrix.explicit()
        if not objective.intercept and (centres := Centring.of(objective).centres).any():
            ones = np.ones((X.shape[0], 1))
            X = X + (centres if isinstance(X, np.ndarray) else sparse.csr_array(ones) @ sparse.csr_array(centres[None]))
        mostly_zero = not isinstance(X, np.ndarray) or np.mean(X[:: max(len(X) // 64, 1)] != 0) < 0.25
        self._by_term = sparse.csr_array(X.T) if mostly_zero else X.T
        self._spent = 0.0  # nanoseconds, roughly

    def solve(self, state: State, problem: Subproblem) -> Array:
        """Sweeps are cheap but may be many. Once they have cost as much as Hessians would have, use those instead."""
        objective = self._objective
        terms, places = np.unique(problem.terms, return_inverse=True)
        block = self._by_term[terms[terms < objective.n_terms]]
        if self._spent > _HESSIANS_PER_FIT * costs.of_exact_hessian(self._outline(block)):
            coordinates = problem.outputs * len(terms) + places
            return solve_with_hessian(problem, self._hessian(block, state.point[terms])[np.ix_(coordinates, coordinates)])
        if objective.intercept:
            ones = np.ones((1, block.shape[1]), block.dtype)
            stack = np.vstack if isinstance(block, np.ndarray) else sparse.vstack
            block = stack([block, ones if isinstance(block, np.ndarray) else sparse.csr_array(ones)])
        weights, n_sweeps = _descend(rows_of(block), places, self._curving(state), problem)
        self._spent += n_sweeps * block.size * len(places) / len(terms) * (0.3 if isinstance(block, np.ndarray) else 1)
        return weights

    def _outline(self, block: Array | CSR, parts: list[Shard] | None = None) -> Objective:
        """The objective on the terms in `block` alone. Its cost can be told without any `parts`."""
        objective, (n_terms, n_rows) = self._objective, block.shape
        shards = LocalShards(self._whole, parts or [], Layout(n_rows, n_terms, block.size, isinstance(block, np.ndarray)))
        return Objective(shards, objective.loss, np.zeros(n_terms), objective.n_outputs, objective.intercept)

    def _hessian(self, block: Array | CSR, point: Array) -> Array:
        matrix, whole = Matrix.of(block.T if isinstance(block, np.ndarray) else block.T.tocsr()), self._whole
        parts = [Shard(matrix.rows(a, b), whole.targets[a:b], whole.weights[a:b]) for a, b in matrix.pieces()]
        restricted = self._outline(block, parts)
        return exact_hessian(restricted, restricted.at(point))

    def _curving(self, state: State) -> _Curving:
        model, whole = state.model, self._whole
        scores = whole.matrix.product(state.point[: self._objective.n_terms]) + model.offset
        shares = np.ascontiguousarray(curvatures(self._objective.loss, scores, whole.targets).T)
        return _Curving(shares * whole.weights, shares)


def _descend(columns: Rows, places: Array, curving: _Curving, problem: Subproblem) -> tuple[Array, int]:
    """The weights, and the sweeps taken. Every few sweeps, Anderson's extrapolation leaps to where they are heading."""
    n_outputs, n_rows = curving.masses.shape
    diagonal = _diagonal(columns, places, problem.outputs, curving)
    problem = problem.tempered(diagonal)
    scale, enough = np.sqrt(diagonal + problem.ridge), None
    # Beside the weights go their changes to each output's scores and, for softmax, the mean change under the shares.
    path, changes = np.empty((_SWEEPS + 1, len(places))), np.empty((_SWEEPS + 1, n_outputs + (n_outputs > 1), n_rows))
    path[0], changes[0] = problem.start, 0.0

    def change(weights: Array, moves: Array) -> float:
        centred = moves[:-1] - moves[-1] if n_outputs > 1 else moves
        return problem.change(weights, np.vdot(curving.masses * centred, centred))

    for lap in range(_MOST_ROUNDS):
        order = epoch_order(len(places), 0, lap)
        for sweep in range(1, _SWEEPS + 1):
            path[sweep], changes[sweep] = path[sweep - 1], changes[sweep - 1]
            gain = _sweep(columns, places, order, curving, problem, diagonal, path[sweep], changes[sweep])
            enough = _FORCING * gain if enough is None else enough
            if gain <= enough:
                return path[sweep], lap * _SWEEPS + sweep
        steps = np.diff(path, axis=0) * scale
        mix = Cholesky(steps @ steps.T).solve(np.ones(_SWEEPS))
        mix /= mix.sum()
        leap = path[-1] + mix @ (path[1:] - path[-1]), np.tensordot(mix, changes[1:], 1)
        path[0], changes[0] = leap if change(*leap) < change(path[-1], changes[-1]) else (path[-1], changes[-1])
    return path[-1], _MOST_ROUNDS * _SWEEPS


@kernel(reorder=True)
def _diagonal(columns: Rows, places: Array, outputs: Array, curving: _Curving) -> Array:
    masses, shares = curving
    diagonal = np.empty(len(places))
    for c in range(len(places)):
        start, stop = span(columns, places[c])
        total, output = 0.0, np.uint64(outputs[c])
        for entry in range(start, stop):
            row, value = column(columns, start, entry), np.float64(columns.values[entry])
            total += value * value * masses[output, row] * (1 - shares[output, row] if len(shares) > 1 else 1.0)
        diagonal[c] = total
    return diagonal


@kernel
def _sweep(
    columns: Rows,
    places: Array,
    order: Array,
    curving: _Curving,
    problem: Subproblem,
    diagonal: Array,
    weights: Array,
    changes: Array,
) -> float:
    gain = 0.0
    for c in order:
        place, output = places[c], np.uint64(problem.outputs[c])
        move = step_coordinate(problem, diagonal, weights, c, _bend(columns, place, output, curving.masses, changes))
        if move != 0:
            gain += (diagonal[c] + problem.ridge[c]) * move * move
            add(columns, place, move, changes, output)
            if len(changes) > 1:
                start, stop = span(columns, place)
                for entry in range(start, stop):
                    row = column(columns, start, entry)
                    changes[-1, row] += move * columns.values[entry] * curving.shares[output, row]
    return gain


@kernel(reorder=True, inline=True)
def _bend(columns: Rows, place: int, output: int, masses: Array, changes: Array) -> float:
    start, stop = span(columns, place)
    total = 0.0
    for entry in range(start, stop):
        row = column(columns, start, entry)
        total += columns.values[entry] * masses[output, row] * (changes[output, row] - (changes[-1, row] if len(changes) > 1 else 0.0))
    return total
