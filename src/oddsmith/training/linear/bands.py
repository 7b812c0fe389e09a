"""The standard errors of a linear model's effects, even where it has too many weights for their covariance."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from oddsmith.analysis.uncertainty.posterior import Posterior, measure_curvature
from oddsmith.core import curvature
from oddsmith.core.losses import Squared
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.features.effects import Effect, effects
from oddsmith.features.features import Features
from oddsmith.features.table.numbers import Curve, Line, Missing
from oddsmith.model.explain.shares import whole_effects
from oddsmith.optimize.least_squares.normal_equations import NormalEquations
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task
from oddsmith.support.threads import even_ranges, parallel_map
from oddsmith.support.types import CSR, Array

# Nobody asked for a penalised model's intervals, so they must add little to its training time.
MOST_JOINT_WEIGHTS = 1200
_MOST_CLASSES = 10  # each pair of them takes a pass, and more would leave each too few joint terms
_ENTRIES_IN_CACHE = 300_000
_HELD_STILL = 1e30  # a penalty


def effect_errors(features: Features, posterior: Posterior) -> Array:
    """At every point of every effect, one effect after another."""
    errors = [posterior.of(e.centred(e.design.toarray()), e.terms).std_errors for e in whole_effects(features)]
    return np.concatenate([np.empty((0, posterior.coefficients.shape[1])), *errors])


def approximate_effect_errors(features: Features, task: Task, l2: Array, fit: Fit) -> Array | None:
    """Like `effect_errors`, from the covariance of the numbers' terms and of the others that the rows say most about.

    The rest are rare words, levels and pairs, which few rows share. So they are taken as noise in each row's score.
    None if there are many classes, or the numbers alone have too many weights.
    """
    matrix, room = task.matrix, MOST_JOINT_WEIGHTS // task.n_outputs
    spans = [span for encoder, span in features.parts() if isinstance(encoder, Line | Curve | Missing)]
    of_numbers = [term for span in spans for term in range(span.start, span.stop)]
    if len(of_numbers) > room or task.n_outputs > _MOST_CLASSES or next(effects(features), None) is None:
        return None
    basis = sparse.eye_array(matrix.n_terms, format="csr") if matrix.basis is None else matrix.basis
    bends = curvature.curvatures(task.loss, matrix.product(fit.weights) + fit.intercept, task.targets)
    masses = (task.weights * curvature.diagonal(bends).mean(axis=1))[:, None]
    evidence = basis.power(2).T @ matrix.column_sums(masses, squared=True)[:, 0]
    claims = evidence / l2
    claims[of_numbers] = np.inf
    joint = np.sort(np.argpartition(-claims, min(room, len(l2) - 1))[:room])
    alone = np.ones(len(l2))
    alone[joint] = 0.0

    noise = matrix.add_product(basis.power(2) @ (alone / l2)[:, None], np.zeros_like(masses), squared=True)
    noisy = replace(task, weights=task.weights / (1 + masses * noise)[:, 0])
    root = _joint_root(noisy, basis, joint, l2[joint], fit, matrix.product(fit.weights * alone[:, None]))
    variances = alone / (l2 + evidence) * (1 - 1 / task.n_outputs if task.n_outputs > 1 else 1.0)
    deviation = np.sqrt(2 * fit.objective / task.weights.sum()) if isinstance(task.loss, Squared) else 1.0
    return deviation * np.concatenate([_errors(effect, joint, root, variances) for effect in whole_effects(features)])


def _joint_root(task: Task, basis: CSR, joint: Array, l2: Array, fit: Fit, others: Array) -> Array:
    """Of the `joint` terms' covariance. What the `others` add to the scores enters as columns of fixed weight."""
    basis, n_outputs = basis[:, joint], task.n_outputs
    used = np.flatnonzero(np.diff(basis.indptr))
    kept = np.append(used, task.matrix.n_columns + np.arange(n_outputs))

    def select(span: tuple[int, int]) -> CSR:
        parts = [*(block.explicit() for block in task.matrix.rows(*span).blocks), others[slice(*span)]]
        return sparse.hstack([sparse.csr_array(part) for part in parts], "csr")[:, kept]

    spans = even_ranges(len(others), task.matrix.n_entries // _ENTRIES_IN_CACHE)
    blocks = Matrix.of(sparse.vstack(parallel_map(select, spans), "csr")).blocks
    task = replace(task, matrix=Matrix(blocks, sparse.block_diag([basis[used], sparse.eye_array(n_outputs)], "csr")))
    l2 = np.append(l2, [_HELD_STILL] * n_outputs)
    if isinstance(task.loss, Squared):
        return NormalEquations(task.shards, l2, task.intercept).factor.root[:, None]
    weights = np.vstack([fit.weights[joint], np.eye(n_outputs)])
    return measure_curvature(task, l2, weights, fit.intercept).posterior().root


def _errors(effect: Effect, joint: Array, root: Array, variances: Array) -> Array:
    """A category can have very many levels, so its design stays sparse and is centred inside the squares."""
    is_joint, shares = np.isin(effect.terms, joint), effect.counts / effect.counts.sum()
    design, own = effect.design[:, is_joint], root[np.searchsorted(joint, effect.terms[is_joint])]
    covariances = own.transpose(1, 0, 2) @ own.transpose(1, 2, 0)
    alone = sparse.diags_array(variances[effect.terms])
    shared = _centred_squares(effect.design, alone, shares)
    squares = [shared + _centred_squares(design, sparse.csr_array(covariance), shares) for covariance in covariances]
    return np.sqrt(np.maximum(np.transpose(squares), 0.0))


def _centred_squares(design: CSR, covariance: CSR, shares: Array) -> Array:
    mean, spread = design.T @ shares, design @ covariance
    return (spread * design).sum(axis=1) - 2 * spread @ mean + mean @ (covariance @ mean)
