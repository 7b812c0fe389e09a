"""The fit on all rows."""

import shlex

from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.optimize.existence import separated
from oddsmith.optimize.firth import firth
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support import progress
from oddsmith.support.errors import SeparationError
from oddsmith.training.design import Encoded, Streamed
from oddsmith.training.problem import Problem


def fit_all_rows(problem: Problem, encoded: Encoded | Streamed, penalty: Penalty, start: Fit | None) -> Fit:
    glm, tol = encoded.task(problem), problem.options.tol
    with progress.stage("Fitting all rows"):
        if problem.options.firth and isinstance(encoded, Encoded):
            return firth(
                encoded.matrix, problem.targets, problem.weights, n_outputs=glm.n_outputs, intercept=glm.intercept
            )
        try:
            return solve(glm, penalty, tol=tol, start=start)
        except SeparationError as error:
            raise _in_column_names(error, encoded.features, glm) from None


def _in_column_names(error: SeparationError, features: Features, glm: GLM) -> SeparationError:
    terms, owners = features.names(), [encoder.name for encoder in features.encoders for _ in range(encoder.n_terms)]
    columns = list(dict.fromkeys(owners[term] for term in sorted(error.columns)))
    named = ", ".join(repr(terms[term]) for term in error.columns[:10]) + ", ..." * (len(error.columns) > 10)
    allows_firth = glm.family.has_classes and glm.shards.layout.in_memory
    remedy = "Pass --firth for finite estimates, or leave out" if allows_firth else "Leave out"
    return SeparationError(
        f"{separated(glm.family).capitalize()} by {named}, so without a penalty there is no optimum.\n"
        f"{remedy} --C inf, or drop the column "
        f"({' '.join(f'--drop {shlex.quote(column)}' for column in columns[:10])}).",
        error.columns,
    )
