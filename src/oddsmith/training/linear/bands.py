"""The standard errors of a linear model's effects, even where it has too many weights for their covariance."""

import numpy as np
from scipy import sparse

from oddsmith.analysis.uncertainty.posterior import Posterior, unit_covariance_root
from oddsmith.core import curvature
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import Shard
from oddsmith.features.encoder import Effect
from oddsmith.features.features import Features
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.passes import pearson_sums_at
from oddsmith.optimize.solve import Fit
from oddsmith.support.types import CSR, Array

# Nobody asked for a penalised model's intervals, so they must add little to its training time.
MOST_JOINT_WEIGHTS = 1200
_MOST_CLASSES = 10  # each pair of them takes a pass, and more would leave each too few joint terms


def effect_errors(features: Features, posterior: Posterior) -> Array:
    """The standard error at every point of every effect, one effect after another."""
    errors = [
        posterior.of(e.centred(sparse.csr_array(e.design).toarray()), e.terms).std_errors for e in features.effects()
    ]
    return np.concatenate([np.empty((0, posterior.coefficients.shape[1])), *errors])


def approximate_effect_errors(features: Features, glm: GLM, l2: Array, fit: Fit) -> Array | None:
    """Like `effect_errors`, from the covariance of the numbers' terms and of the others that the rows say most about.

    The rest are rare words, levels and pairs, which few rows share. So they are taken as noise in each row's score.
    None if there are many classes, or the numbers alone have too many weights.
    """
    rows, family, matrix = glm.rows, glm.family, glm.rows.matrix
    room = MOST_JOINT_WEIGHTS // glm.n_outputs
    spans = [span for encoder, span in features.parts() if encoder.is_numeric]
    of_numbers = [term for span in spans for term in range(span.start, span.stop)]
    if len(of_numbers) > room or glm.n_outputs > _MOST_CLASSES or not (effects := features.effects()):
        return None
    basis = sparse.eye_array(matrix.n_terms, format="csr") if matrix.basis is None else matrix.basis
    scores = rows.scores(fit.weights, fit.intercept)
    curvatures = curvature.diagonal(curvature.curvatures(family, scores, rows.targets))
    masses = (rows.weights * curvatures.mean(axis=1))[:, None]
    evidence = basis.power(2).T @ matrix.column_sums(masses, squared=True)[:, 0]
    claims = evidence / l2
    claims[of_numbers] = np.inf
    joint = np.sort(np.argpartition(-claims, min(room, len(l2) - 1))[:room])
    alone = np.ones(len(l2))
    alone[joint] = 0.0

    noise = matrix.add_product(basis.power(2) @ (alone / l2)[:, None], np.zeros_like(masses), squared=True)
    offsets = rows.scores(fit.weights * alone[:, None], np.zeros(glm.n_outputs))  # the other terms are held still
    noisy = Shard(_only(matrix, basis[:, joint]), rows.targets, rows.weights / (1 + masses * noise)[:, 0], offsets)
    root = unit_covariance_root(glm.on(noisy), l2[joint], Fit(fit.weights[joint], fit.intercept))
    variances = alone / (l2 + evidence) * (1 - 1 / glm.n_outputs if glm.n_outputs > 1 else 1.0)
    errors = np.concatenate([_errors(effect, joint, root, variances) for effect in effects])
    if family.has_classes:
        return errors
    pearson, n_rows = pearson_sums_at(rows, family, scores)
    count = rows.weights.sum() if family.is_quadratic else n_rows  # as in posterior.py
    # Residuals understate the noise where terms are many, so the penalty's value is added to their squares.
    return errors * np.sqrt((pearson + l2 @ np.square(fit.weights[:, 0])) / count)


def _only(matrix: Matrix, basis: CSR) -> Matrix:
    """The terms that `basis` makes of the stored columns. Columns that it does not use are left out."""
    used = np.diff(basis.indptr) > 0
    by_block = np.split(used, np.cumsum([block.n_columns for block in matrix.blocks])[:-1])
    blocks = [
        block if own.all() else Matrix.of(block.explicit()[:, np.flatnonzero(own)]).blocks[0]
        for block, own in zip(matrix.blocks, by_block, strict=True)
        if own.any()
    ]
    return Matrix(blocks, sparse.csr_array(basis[np.flatnonzero(used)]))


def _errors(effect: Effect, joint: Array, root: Array, variances: Array) -> Array:
    """One effect's errors. A category can have very many levels, so the design stays sparse and is never centred."""
    is_joint, shares = np.isin(effect.terms, joint), effect.counts / effect.counts.sum()
    design, own = effect.design[:, is_joint], root[np.searchsorted(joint, effect.terms[is_joint])]
    covariances = own.transpose(1, 0, 2) @ own.transpose(1, 2, 0)
    alone = sparse.diags_array(variances[effect.terms])
    shared = _centred_squares(effect.design, alone, shares)
    squares = [shared + _centred_squares(design, sparse.csr_array(covariance), shares) for covariance in covariances]
    return np.sqrt(np.maximum(np.transpose(squares), 0.0))


def _centred_squares(design: CSR, covariance: CSR, shares: Array) -> Array:
    """(x − m)ᵀ Σ (x − m) for each row x of `design`, where m is their mean by `shares`."""
    mean, spread = design.T @ shares, design @ covariance
    return (spread * design).sum(axis=1) - 2 * spread @ mean + mean @ (covariance @ mean)
