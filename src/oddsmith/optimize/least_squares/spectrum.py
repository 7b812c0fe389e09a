"""Find a large Hessian's flat directions, and bound its other eigenvalues from below, with one random probe.

In units that give H a unit diagonal, conjugate gradients on H x = 0 take a Gaussian v to x = p(H) v. The polynomial p
has p(0) = 1 and positive roots, so p(λ) ≥ 1 − s λ up to the first of them, where s = −p′(0). If x ends within δ of a
flat direction, a positive eigenvalue below 1 / 2s needs v's part along its eigenvector to be under 2δ. That happens
in a share 1.6 δ of draws.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards.shards import Layout, LocalShards, Shard
from oddsmith.optimize.factor import Centring
from oddsmith.optimize.least_squares.normal_equations import LARGEST_SYSTEM, NormalEquations
from oddsmith.optimize.objective import Objective, State
from oddsmith.optimize.smooth.newton import conjugate_gradients
from oddsmith.optimize.smooth.preconditioners import Preconditioner
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

_DELTA = 5e-7
_ALIKE = 2e-9  # entries of x that differ by less are taken to be equal


class Spectrum(NamedTuple):
    least: float  # no positive eigenvalue is smaller
    collinear: Array  # which terms have a part in a flat direction
    shortest: Callable[[Array], Array]  # of the points that give the same scores


def probe(objective: Objective, state: State, precondition: Preconditioner, empty: Array) -> Spectrum | None:
    """None if some columns are nearly collinear, but not quite. The preconditioner is diagonal in the centred terms."""
    n_terms, padding = objective.n_terms, np.zeros((int(objective.intercept), 1))
    roots = precondition(np.vstack([np.ones((n_terms, 1)), padding]))[:n_terms, 0] ** -0.5
    draw = np.random.default_rng(0).standard_normal(n_terms) * ~empty
    start = precondition(np.vstack([(roots * draw)[:, None], padding]))
    sizes: list[float] = []  # of each residual
    bends: list[float] = []  # along each direction

    def multiply(direction: Array) -> Array:
        product = objective.hessian_product(state, direction)
        bends.append(float(np.vdot(direction, product)))
        return product

    for found in conjugate_gradients(multiply, precondition, objective.hessian_product(state, start)):
        left, size = (start + found.step)[:n_terms, 0], float(np.vdot(found.residual, precondition(found.residual)))
        slope = max(float(np.square(sizes) / bends @ np.cumsum(np.reciprocal(sizes))), 1.0)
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
    if not (isinstance(shards, LocalShards) and 0 < len(sizes) <= LARGEST_SYSTEM):
        return None
    basis = csr_array((sizes[groups] ** -0.5, (terms, groups)), shape=(n_terms, len(sizes)))  # orthonormal
    parts = parallel_map(lambda s: Shard(Matrix.of(s.matrix.explicit() @ basis), s.targets, s.weights), shards.parts)
    entries = sum(part.matrix.n_entries for part in parts)
    layout = Layout(shards.layout.n_rows, len(sizes), entries, False, centre=Centring.of(objective).centres @ basis)
    equations = NormalEquations(LocalShards(parts[0], parts, layout), np.zeros(len(sizes)), objective.intercept)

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
