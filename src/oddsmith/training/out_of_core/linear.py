"""The default model's last fit, on all rows."""

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.streamed import GatherError
from oddsmith.optimize.driver import observed_by
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.solve import Fit
from oddsmith.support.errors import OptionError
from oddsmith.training.design import Design, Streamed
from oddsmith.training.linear.final import fit_all_rows
from oddsmith.training.linear.folds import carried_over
from oddsmith.training.linear.penalties import penalty_for
from oddsmith.training.linear.tuning import Choice
from oddsmith.training.out_of_core.population import Population


def fit_population(population: Population, design: Design, choice: Choice) -> tuple[Streamed, Penalty, Fit]:
    """A penalty is a prior, which more rows outweigh by themselves. So the sample's strengths apply unchanged."""
    problem = design.problem
    features = design.features(None, choice.pairs, design.words(None), choice.mix)
    penalty = penalty_for(problem, features, choice.strengths)
    streamed = Streamed(features, population.shards(features, narrow=bool(problem.classes and penalty.l2.all())))
    checkpoint = population.checkpoint(features.n_terms, *(float(f"{part.sum():.6g}") for part in penalty))
    if (point := checkpoint.load()) is not None:
        weights, intercept = Objective(streamed.task(problem), penalty.l2).weights_of(point)
        start: Fit | None = Fit(weights, intercept, np.inf, np.inf, False, 0, [])
    elif choice.start and not design.corpora:  # the sample has other words
        start = carried_over(*choice.start, features)._replace(hessian=None)  # which knows nothing of rare levels
    else:
        start = None
    try:
        with observed_by(lambda state: checkpoint.save(state.point)):
            return streamed, penalty, fit_all_rows(problem, streamed, penalty, start)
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
