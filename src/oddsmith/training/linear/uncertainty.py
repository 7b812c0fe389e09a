"""Standard errors for the default model, taken while the last fit's matrix is at hand."""

from typing import NamedTuple

from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.analysis.uncertainty.inference import Profiles, in_own_units, tabulate
from oddsmith.analysis.uncertainty.posterior import MOST_WEIGHTS, posterior_of
from oddsmith.core.penalty import Penalty
from oddsmith.optimize.firth import Firth
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array
from oddsmith.training.design import Encoded
from oddsmith.training.linear.bands import MOST_JOINT_WEIGHTS, approximate_effect_errors, effect_errors
from oddsmith.training.problem import Problem


class Inferred(NamedTuple):
    fit: Fit  # polished, if it is unpenalised
    effect_errors: Array | None = None
    estimates: Estimates | None = None  # in the columns' own units


def infer(problem: Problem, encoded: Encoded, penalty: Penalty, fit: Fit, factor: float) -> Inferred:
    """The standard errors of the weights and the effects. `factor` is what the scores will be multiplied by.

    There are none under an L1 penalty, for a penalised fit on streamed rows, or for an unpenalised fit in which a
    monotone column's weight is held at 0, where the usual theory fails.
    """
    penalised, l2 = penalty.l2.any(), penalty.l2_at(fit.weights)
    is_held = bool((l2 > penalty.l2).any())
    if (
        penalty.l1.any()
        or not (fit.converged and fit.weights.size)
        or (penalised and not encoded.glm.shards.layout.in_memory)
    ):
        return Inferred(fit)
    with progress.stage("Finding standard errors"), serial_blas():
        if not is_held and fit.weights.size <= (MOST_JOINT_WEIGHTS if penalised else MOST_WEIGHTS):
            inferred = _infer_jointly(problem, encoded, l2, fit, factor)
            return inferred._replace(fit=fit) if penalty.constrained.any() else inferred  # polishing heeds no signs
        if not penalised:
            return Inferred(fit)
        errors = approximate_effect_errors(encoded.features, encoded.glm, l2, fit)
        return Inferred(fit, None if errors is None else factor * errors)


def _infer_jointly(problem: Problem, encoded: Encoded, l2: Array, fit: Fit, factor: float) -> Inferred:
    features, glm, profiles = encoded.features, encoded.glm, None
    if problem.options.firth:
        objective = Firth(encoded.matrix, problem.targets, problem.weights, problem.n_outputs, glm.intercept)
        profiles = Profiles(objective, objective.solve(fit).state.point)
        posterior = profiles.posterior(glm.intercept)
    else:
        posterior = posterior_of(glm, l2, fit, problem.options.tol, _errors(problem, l2), problem.clusters)
    fit = fit._replace(weights=posterior.coefficients[:-1], intercept=posterior.coefficients[-1], normal=None)
    if factor != 1:  # the deviance is that of the scores before they are scaled
        posterior = posterior._replace(
            coefficients=factor * posterior.coefficients, root=factor * posterior.root, statistics={}
        )
    own = in_own_units(posterior, *features.own_units())
    estimates = tabulate(own, features.names(), problem.classes, intercept=glm.intercept, profiles=profiles)
    return Inferred(fit, effect_errors(features, posterior), estimates)


def _errors(problem: Problem, l2: Array) -> str | None:
    """Streamed rows keep no groups, so robust errors are the nearest default there."""
    lacks_groups = problem.clusters is not None and problem.population.is_streamed and not l2.any()
    return problem.options.errors or ("robust" if lacks_groups else None)
