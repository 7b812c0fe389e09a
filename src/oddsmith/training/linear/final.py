"""The fit on all rows."""

import shlex
from operator import attrgetter

from oddsmith.core.penalty import Penalty
from oddsmith.core.shards import GatherError
from oddsmith.features.encoder import Encoder
from oddsmith.features.features import Features
from oddsmith.optimize.existence import NoOptimum
from oddsmith.optimize.firth import firth
from oddsmith.optimize.glm import GLM
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support import progress
from oddsmith.support.errors import OptionError, SeparationError
from oddsmith.training.design import Encoded
from oddsmith.training.problem import Problem

_FEW_ROWS = 0.02  # as a share of all


def fit_all_rows(problem: Problem, encoded: Encoded, penalty: Penalty, start: Fit | None) -> Fit:
    """The certified fit, resumed from any checkpoint.

    A penalty that was tuned on a sample is not rescaled: it is a prior, which more rows outweigh by themselves.
    """
    (features, glm), tol = encoded, problem.options.tol
    checkpoint = problem.population.checkpoint(features.n_terms, *(float(f"{part.sum():.6g}") for part in penalty[:2]))
    if (point := checkpoint.load()) is not None:
        start = Fit(*Objective(glm, penalty.l2).weights_of(point))
    elif start and not glm.shards.layout.in_memory:
        start = start._replace(hessian=None)  # the sample's Hessian lacks the rare levels
    with progress.stage("Fitting all rows"), checkpoint.saving(attrgetter("point")):
        if problem.options.firth:
            rows = glm.rows
            return firth(rows.matrix, rows.targets, rows.weights, n_outputs=glm.n_outputs, intercept=glm.intercept)
        try:
            return solve(glm, penalty, tol=tol, start=start)
        except NoOptimum as error:
            raise _in_column_names(error, features, glm) from None
        except GatherError:
            raise _needs_memory(penalty) from None


def _needs_memory(penalty: Penalty) -> OptionError:
    if penalty.l1.any():
        return OptionError(
            f"--l1-ratio on {len(penalty.l1):,} terms needs all the rows in one process's memory. "
            "Leave it out, pass --solver minibatch, or train on one machine with a higher --memory."
        )
    return OptionError(
        "Without a penalty there may be no optimum: the classes seem to be separated, or the terms are very many. "
        "Settling that needs all the rows in one process's memory. Leave out --C inf, or raise --memory."
    )


def _columns_of(encoder: Encoder) -> list[str]:
    return [source.column for pair in encoder.pairs() for source in pair] or [encoder.name]


def _in_column_names(error: NoOptimum, features: Features, glm: GLM) -> SeparationError:
    terms, owners = features.names(), [encoder for encoder in features.encoders for _ in range(encoder.n_terms)]
    columns = list(dict.fromkeys(name for term in sorted(error.columns) for name in _columns_of(owners[term])))
    named = ", ".join(repr(terms[term]) for term in error.columns[:10]) + ", ..." * (len(error.columns) > 10)
    allows_firth = glm.family.has_classes and glm.shards.layout.in_memory
    remedy = "Pass --firth for finite estimates, or leave out" if allows_firth else "Leave out"
    are_few = error.n_rows is not None and error.n_rows <= _FEW_ROWS * glm.shards.layout.n_rows
    by_hand = "To keep this model, remove those rows from the data, or give them a commoner level.\n" * are_few
    return SeparationError(
        f"Without a penalty there is no optimum: {error.cause(named)}.\n{by_hand}"
        f"{remedy} --C inf, or drop the column "
        f"({' '.join(f'--drop {shlex.quote(column)}' for column in columns[:10])}).",
        error.columns,
    )
