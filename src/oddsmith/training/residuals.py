"""Learn how far a regression's labels fall from its estimates, from the rows that were held out."""

from statistics import NormalDist

import numpy as np

from oddsmith.core.families import Poisson
from oddsmith.core.penalty import Penalty
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import Style, choose_encoders
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.spread import NORMAL_SCORES, Spread, deviations
from oddsmith.optimize.glm import GLM
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array
from oddsmith.training.linear.penalties import given_strengths
from oddsmith.training.problem import Problem
from oddsmith.tuning.held_out import Folds

_FEWEST_ROWS, _ROWS_IN_A_BIN, _MOST_BINS = 5, 150, 10
_FEWEST_FOR_SCALE, _MOST_FOR_SCALE, _MOST_TERMS = 300, 4000, 3000
_SCALE_C, _SCALE_TOL = 0.05, 1e-3
_LINES_FREER = 0.3  # lines and levels carry most of a scale, so they are shrunk less than curves
_STANDARD_ERRORS = 2.0  # by which a scale must fit the residuals' sizes better than none
_LARGEST_SIZE = 8.0  # a cap on a residual, in multiples of its bin's mean, so that outliers do not decide the scale


def learn_spread(problem: Problem, held_out: Array) -> Spread | None:
    """The residuals' quantiles in bins of the estimate, and a model of their scale if one helps.

    None for classes, or if too few rows were validated.
    """
    rows = np.flatnonzero(~np.isnan(held_out[:, 0]))
    if problem.classes or len(rows) < _FEWEST_ROWS:
        return None
    estimates, weights = problem.response(held_out[rows])[:, 0], problem.weights[rows]
    residuals = (problem.targets[rows] - estimates) / deviations(estimates, problem.response)
    n_bins = int(np.clip(len(rows) // _ROWS_IN_A_BIN, 1, _MOST_BINS))
    edges = np.quantile(estimates, np.arange(1, n_bins) / n_bins)
    bins = np.unique(np.searchsorted(edges, estimates), return_inverse=True)[1]
    usual = (np.bincount(bins, np.abs(residuals)) / np.bincount(bins))[bins]
    sizes = np.divide(np.abs(residuals), usual, out=np.ones(len(rows)), where=usual > 0)
    scale, scores = _learn_scale(problem, rows, sizes.clip(max=_LARGEST_SIZE))
    residuals, members = residuals / np.exp(scores), [bins == own for own in range(bins.max() + 1)]
    centres = np.array([np.median(estimates[own]) for own in members])
    return Spread(centres, np.array([_quantiles(residuals[own], weights[own]) for own in members]), scale)


def _quantiles(values: Array, weights: Array) -> Array:
    """Weighted quantiles at the probabilities of `NORMAL_SCORES`.

    The kth of n values has k / (n + 1) of new ones below it. Beyond the extreme values, the tails are taken as normal.
    """
    order = values.argsort()
    shares = (weights[order].cumsum() - weights[order] / 2) / weights.sum()
    scores = np.vectorize(NormalDist().inv_cdf)((len(values) * shares + 0.5) / (len(values) + 1))
    inside = NORMAL_SCORES.clip(min(scores[0], -0.1), max(scores[-1], 0.1))
    found, middle = np.interp(inside, scores, values[order]), np.interp(0.0, scores, values[order])
    return middle + (found - middle) * np.divide(NORMAL_SCORES, inside, out=np.ones_like(inside), where=inside != 0)


def _learn_scale(problem: Problem, rows: Array, sizes: Array) -> tuple[LinearPredictor | None, Array]:
    """A log-linear model of the residuals' `sizes`, if one helps; and each row's score by the other half's fit."""
    nothing = None, np.zeros(len(rows))
    if len(rows) < _FEWEST_FOR_SCALE or not problem.summaries:
        return nothing
    features = Features(choose_encoders(problem.summaries, Style()))
    if not 0 < features.n_terms <= _MOST_TERMS:
        return nothing
    ranks = np.random.default_rng(problem.options.seed).permutation(len(rows))
    weights, halves = (ranks < _MOST_FOR_SCALE).astype(np.float64), ranks % 2
    strengths = given_strengths(_SCALE_C).scaled(_LINES_FREER, ["linear"]).on_terms(features)
    glm = GLM.of(features.matrix(problem.rows[rows], Notes()), sizes, weights, Poisson())
    folds = Folds([glm, glm], halves, _SCALE_TOL)
    with serial_blas():
        fits, found = folds.fit([Penalty(strengths, np.zeros_like(strengths))] * 2)
    scores = np.empty(len(rows))
    scores[folds.rows] = found[:, 0]
    gains = Poisson().deviance(np.full(len(rows), np.log(sizes.mean())), sizes) - Poisson().deviance(scores, sizes)
    if gains.mean() <= _STANDARD_ERRORS * gains.std() / np.sqrt(len(rows)):
        return nothing
    weights, intercept = (np.mean(parts, axis=0) for parts in zip(*(fit[:2] for fit in fits), strict=True))
    return LinearPredictor(features, weights, intercept), scores
