"""Standard errors for the default model, taken while the last fit's matrix is at hand."""

from typing import NamedTuple

from oddsmith.analysis.estimates import Estimates
from oddsmith.analysis.inference import in_own_units, tabulate
from oddsmith.analysis.likelihood_profiles import Profiles
from oddsmith.analysis.posterior import MOST_WEIGHTS, Posterior, measure_curvature, regression_posterior
from oddsmith.core import progress
from oddsmith.core.penalty import Penalty
from oddsmith.core.threads import serial_blas
from oddsmith.features.words import Words
from oddsmith.model.problem import Problem
from oddsmith.model.recipe.design import Encoded, Streamed
from oddsmith.optimize.firth import Firth
from oddsmith.optimize.normal_equations import NormalEquations
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task

# Nobody asked for a penalised model's intervals, so they must add little to its training time.
MOST_PENALISED_WEIGHTS = 1200


class Inferred(NamedTuple):
    posterior: Posterior  # in the model's terms
    estimates: Estimates  # in the columns' own units

    def polished(self, fit: Fit) -> Fit:
        coefficients = self.posterior.coefficients
        return fit._replace(weights=coefficients[:-1], intercept=coefficients[-1])


def infer(problem: Problem, encoded: Encoded | Streamed, penalty: Penalty, fit: Fit) -> Inferred | None:
    """None with an L1 penalty, for a penalised model of text or of streamed rows, or where there are too many weights."""
    features, intercept = encoded.features, not problem.options.no_intercept
    most = MOST_WEIGHTS
    if penalty.l2.any():
        costly = problem.population or any(isinstance(encoder, Words) for encoder in features.encoders)
        most = 0 if costly else MOST_PENALISED_WEIGHTS
    if penalty.l1.any() or not 0 < fit.weights.size <= most or not fit.converged:
        return None
    task, profiles = encoded.task(problem), None
    with progress.stage("Finding standard errors"), serial_blas():
        if problem.options.firth and isinstance(task, Task):
            objective = Firth(task.matrix, task.targets, task.weights, problem.n_outputs, intercept)
            profiles = Profiles(objective, objective.solve().state.point)
            posterior = profiles.posterior(intercept)
        elif problem.classes:
            posterior = measure_curvature(task, penalty.l2, fit.weights, fit.intercept).posterior()
        else:
            equations = NormalEquations(task.shards, penalty.l2, intercept)
            posterior = regression_posterior(equations, equations.solve(problem.options.tol))
        own = in_own_units(posterior, *features.own_units())
        return Inferred(
            posterior, tabulate(own, features.names(), problem.classes, intercept=intercept, profiles=profiles)
        )
