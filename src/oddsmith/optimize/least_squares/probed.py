"""Unpenalised least squares by conjugate gradients, for a sparse matrix whose Hessian is slow to factor.

The gap needs the Hessian's flat directions, and a lower bound on its other eigenvalues. One random probe finds both.
In units that give H a unit diagonal, conjugate gradients on H x = 0 take a Gaussian v to x = p(H) v. The polynomial p
has p(0) = 1 and positive roots, so p(λ) ≥ 1 − s λ up to the first of them, where s = −p′(0). If x ends within δ of a
flat direction, a positive eigenvalue below 1 / 2s needs v's part along its eigenvector to be under 2δ. That happens
in a share 1.6 δ of draws.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import LocalShards
from oddsmith.optimize.certificate import quadratic_gap
from oddsmith.optimize.factor import Centring, require_squares_kept
from oddsmith.optimize.least_squares.normal_equations import LARGEST_SYSTEM, NormalEquations, Solution
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.newton import conjugate_gradients
from oddsmith.optimize.smooth.preconditioners import Diagonal, Preconditioner
from oddsmith.support.types import Array

_DELTA = 5e-7  # δ above, so the bound fails for under one probe in a million
_MOST_RESTARTS = 3
_ALIKE = 2e-9  # entries of x that differ by less are taken to be equal


class Spectrum(NamedTuple):
    least: float  # no positive eigenvalue is smaller
    collinear: Array  # which terms have a part in a flat direction
    shortest: Callable[[Array], Array]  # of the points that give the same scores


def solve_by_probe(objective: Objective, tol: float) -> Solution | None:
    """With no penalty, objective − optimum ≤ ‖gradient‖² / 2μ, where μ is the least positive eigenvalue."""
    first = objective.at(objective.zero())
    diagonal = Diagonal.at(objective, first)
    require_squares_kept(diagonal.squares, first.gradient)
    multiply, precondition = partial(objective.hessian_product, first), diagonal.inverse(objective)
    spectrum = probe(objective, first, precondition, empty=diagonal.squares[: objective.n_terms, 0] == 0)
    if spectrum is None:
        return None

    def gap_at(gradient: Array, value: float) -> float:
        excess = float(np.vdot(gradient, precondition(gradient))) / (2 * spectrum.least)
        scale = np.sqrt(2 * first.value) + np.vdot(np.sqrt(diagonal.squares), np.abs(state.point))
        return quadratic_gap(min(excess, value), value, scale, tol)

    state, n_products = first, 0
    for _ in range(_MOST_RESTARTS):  # where the fit is nearly exact, rounding hides how much is left
        for found in conjugate_gradients(multiply, precondition, state.gradient):
            if gap_at(found.residual, max(state.value - found.gain, 1e-13 * state.value)) <= tol / 100:
                break
        state = objective.at(spectrum.shortest(state.point + found.step))
        n_products += found.n_products
        if (gap := gap_at(state.gradient, state.value)) <= tol:
            coefficients = Centring.of(objective).undo(state.point)[:, 0]
            return Solution(coefficients, state.value, gap, collinear=spectrum.collinear, n_iter=n_products)
    return None


def probe(objective: Objective, state: State, precondition: Preconditioner, empty: Array) -> Spectrum | None:
    """Find the spectrum, given a diagonal preconditioner. None if some columns are nearly collinear, but not quite."""
    n_terms, padding = objective.n_terms, np.zeros((int(objective.intercept), 1))
    roots = precondition(np.vstack([np.ones((n_terms, 1)), padding]))[:n_terms, 0] ** -0.5
    draw = np.random.default_rng(0).standard_normal(n_terms) * ~empty
    start = precondition(np.vstack([(roots * draw)[:, None], padding]))
    sizes: list[float] = []  # of each residual
    curvatures: list[float] = []  # along each direction

    def multiply(direction: Array) -> Array:
        product = objective.hessian_product(state, direction)
        curvatures.append(float(np.vdot(direction, product)))
        return product

    for found in conjugate_gradients(multiply, precondition, objective.hessian_product(state, start)):
        left, size = (start + found.step)[:n_terms, 0], float(np.vdot(found.residual, precondition(found.residual)))
        slope = max(float(np.square(sizes) / curvatures @ np.cumsum(np.reciprocal(sizes))), 1.0)
        if np.linalg.norm(roots * left) <= _DELTA:
            return Spectrum(0.5 / slope, empty, np.asarray)
        if slope * np.sqrt(size) <= _DELTA:
            return _with_flats(objective, Spectrum(0.5 / slope, empty, np.asarray), left, roots)
        sizes.append(size)
    return None


def _with_flats(objective: Objective, known: Spectrum, mix: Array, roots: Array) -> Spectrum | None:
    """Every flat direction, from one that is a random `mix` of them all.

    Terms with the same entry in the mix have equal entries in each, as a category's levels do. So each such group can
    be added up into one column, and those few columns factored.
    """
    from scipy.sparse import csr_array

    shards, n_terms = objective.shards, objective.n_terms
    terms, groups = _group(mix, roots)
    sizes = np.bincount(groups)
    if not (shards.layout.in_memory and 0 < len(sizes) <= LARGEST_SYSTEM):
        return None
    basis = csr_array((sizes[groups] ** -0.5, (terms, groups)), shape=(n_terms, len(sizes)))  # orthonormal
    whole = shards.gather()
    summed = LocalShards(whole.with_matrix(Matrix.of(whole.matrix.explicit() @ basis)), centred=False)
    summed.layout = summed.layout._replace(centre=Centring.of(objective).centres @ basis)
    equations = NormalEquations(summed, np.zeros(len(sizes)), objective.intercept)

    def flat_part(point: Array) -> Array:
        grouped = np.vstack([basis.T @ point[:n_terms], point[n_terms:]])
        flat = grouped - equations.shortest(grouped)
        return np.vstack([basis @ flat[: len(sizes)], flat[len(sizes) :]])

    point = np.r_[mix, [0.0] * objective.intercept][:, None]
    if not np.linalg.norm(roots * (mix - flat_part(point)[:n_terms, 0])) <= _DELTA:
        return None
    return Spectrum(known.least, known.collinear | (basis @ equations.collinear > 0), lambda at: at - flat_part(at))


def _group(entries: Array, roots: Array) -> tuple[Array, Array]:
    """The terms whose entry is not 0, and a number for each that those with equal entries share."""
    terms = np.flatnonzero(np.abs(entries) * roots > _ALIKE)
    terms = terms[entries[terms].argsort()]
    errors = _ALIKE / roots[terms]
    starts = np.diff(entries[terms], prepend=-np.inf) > np.maximum(errors, np.roll(errors, 1))
    return terms, starts.cumsum() - 1
