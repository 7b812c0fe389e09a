"""The fit on all rows."""

import shlex

from oddsmith.core import progress
from oddsmith.core.errors import SeparationError
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import LocalShards
from oddsmith.features.features import Features
from oddsmith.model.problem import Problem
from oddsmith.model.recipe.design import Encoded
from oddsmith.optimize.solve import Fit, solve


def fit_all_rows(problem: Problem, encoded: Encoded, penalty: Penalty, start: Fit | None = None) -> Fit:
    options, n_outputs = problem.options, problem.n_outputs
    rows, intercept = (encoded.matrix, problem.targets, problem.weights), not options.no_intercept
    with progress.stage("Fitting all rows"):
        if options.firth:
            from oddsmith.optimize.firth import firth

            return firth(*rows, n_outputs=n_outputs, intercept=intercept)
        shards = LocalShards.split(*rows, n_outputs)
        try:
            return solve(
                shards, problem.loss, penalty, n_outputs=n_outputs, intercept=intercept, tol=options.tol, start=start
            )
        except SeparationError as error:
            raise _in_column_names(error, encoded.features) from None


def _in_column_names(error: SeparationError, features: Features) -> SeparationError:
    columns, terms = features.owners(error.columns), features.names()
    named = ", ".join(repr(terms[term]) for term in error.columns[:10]) + ", ..." * (len(error.columns) > 10)
    return SeparationError(
        f"The classes are separated by {named}, so without a penalty there is no optimum.\n"
        "Pass --firth for finite estimates, or leave out --C inf, or drop the column "
        f"({' '.join(f'--drop {shlex.quote(column)}' for column in columns[:10])}).",
        error.columns,
    )
