"""The fit on all rows."""

import shlex

from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.optimize.firth import firth
from oddsmith.optimize.least_squares.solve import least_squares
from oddsmith.optimize.solve import Fit
from oddsmith.optimize.task import Task
from oddsmith.support import progress
from oddsmith.support.errors import SeparationError
from oddsmith.training.design import Encoded, Streamed
from oddsmith.training.problem import Problem


def fit_all_rows(problem: Problem, encoded: Encoded | Streamed, penalty: Penalty, start: Fit | None) -> Fit:
    task, tol = encoded.task(problem), problem.options.tol
    with progress.stage("Fitting all rows"):
        if problem.options.firth and isinstance(task, Task):
            return firth(task.matrix, task.targets, task.weights, n_outputs=task.n_outputs, intercept=task.intercept)
        if not problem.classes and not (penalty.l1.any() or penalty.l2.any()):
            return least_squares(task, penalty, tol=tol).fit
        try:
            return task.solve(penalty, tol=tol, start=start)
        except SeparationError as error:
            raise _in_column_names(error, encoded.features) from None


def _in_column_names(error: SeparationError, features: Features) -> SeparationError:
    terms, owners = features.names(), [encoder.name for encoder in features.encoders for _ in range(encoder.n_terms)]
    columns = list(dict.fromkeys(owners[term] for term in sorted(error.columns)))
    named = ", ".join(repr(terms[term]) for term in error.columns[:10]) + ", ..." * (len(error.columns) > 10)
    return SeparationError(
        f"The classes are separated by {named}, so without a penalty there is no optimum.\n"
        "Pass --firth for finite estimates, or leave out --C inf, or drop the column "
        f"({' '.join(f'--drop {shlex.quote(column)}' for column in columns[:10])}).",
        error.columns,
    )
