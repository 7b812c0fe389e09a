"""One network: choose how long to train on validation rows, then train on all rows for that long."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from oddsmith.core.inputs import WeightedRows
from oddsmith.learners.mlp.training import Descent, Limits, NetworkRun
from oddsmith.model.summary import Fitting, TrainingCurve
from oddsmith.optimize.descent.curves import has_stalled
from oddsmith.support import progress
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Design
from oddsmith.training.mlp.plans import Plan, plans, with_safe_rate
from oddsmith.training.mlp.rows import NetworkRows, rows_by_fold
from oddsmith.training.population import Checkpoint, as_rates
from oddsmith.training.problem import Trained
from oddsmith.training.validation import Calibrate, Trial, Validation, best_of

_OVERFITTING = 1.01  # a loss this many times the best is more than noise, and longer runs would add to it
_LEAST_GAIN = 1e-3


def train_single(design: Design) -> Trained:
    problem = design.problem
    validation = Validation.affordable(problem)
    whole, *by_fold = rows_by_fold(design, [None, *validation.folds])
    candidates = plans(whole.rows.X, problem.n_outputs, problem.options)
    best = _choose(validation, by_fold, candidates) if validation.folds else None
    plan, factor, shift = (best.setting, best.factor, best.shift) if best else (next(candidates), 1.0, 0.0)
    del by_fold
    with progress.stage("Fitting all rows"):
        plan = plan.for_more_rows(problem.population.weight / problem.weights.sum())
        descent = _fit_population(whole, plan)
    n_read, n_terms = len(whole.inputs.all_terms), whole.features.n_terms
    notes = (f"The network reads the {n_read:,} commonest of {n_terms:,} terms.",) if n_read < n_terms else ()
    losses = whole.scaling.scale**2 * np.array(descent.curve)
    curve = TrainingCurve("epoch", "training loss", np.arange(len(losses)), losses)
    fitting = Fitting("neural network", plan._replace(rate=descent.settings.schedule.rate).described(), curve=curve)
    predictor = whole.predictor(descent.network, factor, shift)
    return Trained(problem, predictor, validation.held_out(best), best is not None, fitting, notes)


def _choose(validation: Validation, by_fold: list[NetworkRows], candidates: Iterator[Plan]) -> Trial[Plan]:
    """Try longer and longer runs, until they overfit or gain nothing."""

    def score_fold(plan: Plan, fold: int) -> Array:
        own, rows = by_fold[fold], by_fold[fold].outside(fold)
        descent = _descend(own, plan, [rows], int(np.count_nonzero(rows.weights)), rows.mean_weight, Checkpoint())
        return own.scores(descent.network, validation.held[fold])

    trials, losses = [], []
    for plan in candidates:
        with progress.stage(f"Trying {plan.epochs} epochs"):
            trial = validation.run(plan, partial(score_fold, plan), Calibrate.TEMPERATURE, parallel_map)
        trials.append(validation.shrunk(trial))
        losses.append(trials[-1].credible_loss)
        if losses[-1] > _OVERFITTING * min(losses) or has_stalled([np.inf, *losses], _LEAST_GAIN, patience=2):
            break
    return best_of(trials)


def _fit_population(whole: NetworkRows, plan: Plan) -> Descent:
    problem, population = whole.problem, whole.problem.population
    unit = as_rates(problem.family, problem.targets, problem.weights, problem.offsets)[1].mean()

    def prepared(rows: WeightedRows) -> WeightedRows:
        return whole.scaling.standardised(WeightedRows(whole.inputs.of(rows.X), rows.targets, rows.weights / unit))

    shards = population.shuffled(lambda: whole.rows, whole.features, whole.dense, prepared, problem.family)
    checkpoint = population.checkpoint(whole.features.n_terms, plan)
    return _descend(whole, plan, shards, round(population.weight / problem.weights.mean()), 1.0, checkpoint)


def _descend(
    own: NetworkRows,
    plan: Plan,
    shards: Sequence[WeightedRows],
    n_rows: int,
    mean_weight: float,
    checkpoint: Checkpoint,
) -> Descent:
    options = own.problem.options

    def attempt(attempted: Plan) -> Descent:
        descent = (attempted == plan and checkpoint.load()) or own.begin(attempted, n_rows, options.seed)
        epochs = checkpoint.following(descent.epochs(shards, mean_weight), descent)
        NetworkRun(descent).advance(epochs, None, Limits(plan.epochs - descent.n_epochs, 0.0, plan.epochs), "--rate")
        return descent

    return with_safe_rate(attempt, plan, options)
