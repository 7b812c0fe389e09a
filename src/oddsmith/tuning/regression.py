"""Ridge's exact leave-one-out error at every strength of penalty, from one decomposition."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from oddsmith.core.shards.shards import Shard
from oddsmith.optimize.certificate import EPSILON
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.least_squares.dual_equations import DualEquations
from oddsmith.optimize.least_squares.normal_equations import NormalEquations, chunks, net_targets
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.passes import Linear, product
from oddsmith.optimize.solve import smaller_system
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

_REACH = 1e4  # this far past the extreme eigenvalues, the penalty does nothing or leaves nothing
_COARSE, _FINE = 32, 16
_CACHED_ROWS = 512


class LeaveOneOut(NamedTuple):
    strengths: Array  # ascending
    errors: Array  # the weighted mean of each row's squared error, were it left out


@serial_blas()
def ridge_leave_one_out(glm: GLM) -> LeaveOneOut | None:
    """Over the whole range in which strengths matter, and more finely around the best. None if that would be slow."""
    no_penalty = np.zeros(glm.rows.matrix.n_terms)
    if (system := smaller_system(glm.shards.layout, len(no_penalty))) is None:
        return None
    if system is DualEquations:
        eigenvalues, errors_at = _by_rows(DualEquations(Objective(glm, no_penalty), glm.shards.gather()))
    else:
        eigenvalues, errors_at = _by_columns(NormalEquations(glm.shards, no_penalty, glm.intercept))
    low, high = (eigenvalues.min(), eigenvalues.max()) if len(eigenvalues) else (1.0, 1.0)
    coarse = np.geomspace(low / _REACH, high * _REACH, _COARSE)
    errors = errors_at(coarse)
    best = int(errors.argmin())
    fine = np.geomspace(coarse[max(best - 1, 0)], coarse[min(best + 1, _COARSE - 1)], _FINE + 2)[1:-1]
    strengths = np.r_[coarse, fine]
    order = strengths.argsort()
    return LeaveOneOut(strengths[order], np.r_[errors, errors_at(fine)][order])


def _by_columns(equations: NormalEquations) -> tuple[Array, Callable[[Array], Array]]:
    """In the directions that make the unpenalised Hessian I and the penalty diagonal, ridge shrinks each on its own."""
    objective, root = equations.objective, equations.shortest(equations.factor.root)
    penalised = np.arange(len(root)) < objective.n_terms
    _, lengths, turn = np.linalg.svd(root * penalised[:, None], full_matrices=False)
    lengths[len(lengths) - objective.intercept :] = 0.0
    directions = root @ turn.T
    stored, unshrunk = objective.to_stored(directions), directions.T @ equations.moments

    def errors_at(strengths: Array) -> Array:
        kept = 1 / (1 + np.outer(lengths**2, strengths))
        squares = equations.shards.sum(_left_out_squares, stored, kept, kept * unshrunk, equations.mean)
        return squares / equations.total_weight

    return lengths[lengths > 0] ** -2, errors_at


def _left_out_squares(shard: Shard, directions: Linear, kept: Array, shrunk: Array, mean: float) -> Array:
    total = np.zeros(kept.shape[1])
    for part in chunks(shard, _CACHED_ROWS):
        along, weights = product(part, directions), part.weights
        misses = along @ shrunk
        misses -= (net_targets(part) - mean)[:, None]
        leverages = np.square(along, out=along) @ kept
        misses /= np.maximum(1 - leverages * weights[:, None], EPSILON)
        total += weights @ np.square(misses, out=misses)
    return total


def _by_rows(equations: DualEquations) -> tuple[Array, Callable[[Array], Array]]:
    """With G = (K + λ)⁻¹, a row's error when left out is (G t) / diag(G)."""
    eigenvalues, vectors = np.linalg.eigh(equations.kernel)
    noise = len(eigenvalues) * EPSILON * eigenvalues[-1]
    free = len(eigenvalues) - equations.centring.intercept
    eigenvalues, vectors = np.maximum(eigenvalues[:free], 0.0), vectors[:, :free]
    along, squared = vectors.T @ (equations.roots * equations.targets), vectors**2

    def errors_at(strengths: Array) -> Array:
        inverses = 1 / (eigenvalues[:, None] + strengths)
        misses = vectors @ (inverses * along[:, None]) / np.maximum(squared @ inverses, 1e-300)
        return np.square(misses).sum(axis=0) / np.square(equations.roots).sum()

    return eigenvalues[eigenvalues > noise], errors_at
