"""Choose how long to train on validation rows, then train on all rows for that long."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from oddsmith.core.inputs import WeightedRows
from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.learners.mlp.network import Network
from oddsmith.learners.mlp.scaling import NetworkScaling
from oddsmith.learners.mlp.training import Descent, Limits, NetworkRun
from oddsmith.model.predictors.network import Inputs, NetworkPredictor
from oddsmith.model.summary import Curve, Fitting
from oddsmith.optimize.descent.curves import has_stalled
from oddsmith.support import progress
from oddsmith.support.errors import DivergenceError
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Design
from oddsmith.training.family import with_best_family
from oddsmith.training.mlp.plans import Plan, plans
from oddsmith.training.population import Checkpoint, as_rates
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.validation import Calibrate, Trial, Validation, best_of

_OVERFITTING = 1.01  # a loss this many times the best is more than noise, and longer runs would add to it
_LEAST_GAIN = 1e-3
_LEAST_RATE = 1e-5  # down to which a default rate that diverges is cut


def train(problem: Problem) -> Trained:
    problem = with_best_family(problem)
    validation, design = Validation.affordable(problem), Design.of_lines(problem, compress=True)
    trainer, *by_fold = design.for_each_fold(partial(_Trainer.of, problem), [None, *validation.folds])
    candidates = plans(trainer.rows.X, problem.n_outputs, problem.options)
    best = _choose(validation, by_fold, candidates) if validation.folds else None
    plan, factor, shift = (best.setting, best.factor, best.shift) if best else (next(candidates), 1.0, 0.0)
    del by_fold
    with progress.stage("Fitting all rows"):
        plan = plan.for_more_rows(problem.population.weight / problem.weights.sum())
        descent = trainer.fit_population(plan)
    features, inputs, scaling = trainer.features, trainer.inputs, trainer.scaling
    offsets = factor * scaling.shift + shift + np.zeros(problem.n_outputs)
    predictor = NetworkPredictor(features, inputs, descent.network, factor * scaling.scale, offsets)
    dropped = f"The network reads the {len(inputs.terms):,} commonest of {features.n_terms:,} terms."
    notes = (dropped,) if len(inputs.terms) < features.n_terms else ()
    return Trained(
        problem, predictor, validation.held_out(best), best is not None, _account(plan, descent, scaling), notes
    )


def _choose(validation: Validation, by_fold: list["_Trainer"], candidates: Iterator[Plan]) -> Trial[Plan]:
    """Try longer and longer runs, until they overfit or gain nothing."""

    def score_fold(plan: Plan, fold: int) -> Array:
        trainer = by_fold[fold]
        network = trainer.fit(plan, trainer.rows.weights * (validation.problem.folds != fold)).network
        held, scaling = validation.held[fold], trainer.scaling
        return (
            scaling.scale * network.scores(trainer.rows.X[held]) + scaling.shift + validation.problem.offsets_at(held)
        )

    trials, losses = [], []
    for plan in candidates:
        with progress.stage(f"Trying {plan.epochs} epochs"):
            trial = validation.run(plan, partial(score_fold, plan), Calibrate.TEMPERATURE, parallel_map)
        trials.append(validation.shrunk(trial))
        losses.append(trials[-1].credible_loss)
        if losses[-1] > _OVERFITTING * min(losses) or has_stalled([np.inf, *losses], _LEAST_GAIN, patience=2):
            break
    return best_of(trials)


class _Trainer(NamedTuple):
    """All rows as a network reads them through one set of features."""

    problem: Problem
    features: Features
    dense: bool
    inputs: Inputs
    scaling: NetworkScaling
    rows: WeightedRows

    @classmethod
    def of(cls, problem: Problem, features: Features) -> "_Trainer":
        terms = features.explicit(problem.rows, Notes())
        inputs, dense = Inputs.learn(terms), isinstance(terms, np.ndarray)
        targets, weights = as_rates(problem.family, problem.targets, problem.weights, problem.offsets)
        rows = WeightedRows(inputs.of(terms), targets, weights / weights.mean())
        del terms
        scaling = NetworkScaling.of(rows, problem.family, problem.n_outputs)
        return cls(problem, features, dense, inputs, scaling, scaling.standardised(rows))

    def fit(self, plan: Plan, weights: Array) -> Descent:
        """Train on the rows that have weight."""
        rows = self.rows._replace(weights=weights)
        return self._descend(plan, [rows], int(np.count_nonzero(weights)), rows.mean_weight, Checkpoint())

    def fit_population(self, plan: Plan) -> Descent:
        problem, population = self.problem, self.problem.population
        unit = as_rates(problem.family, problem.targets, problem.weights, problem.offsets)[1].mean()

        def prepared(rows: WeightedRows) -> WeightedRows:
            return self.scaling.standardised(WeightedRows(self.inputs.of(rows.X), rows.targets, rows.weights / unit))

        shards = population.shuffled(lambda: self.rows, self.features, self.dense, prepared, problem.family)
        checkpoint = population.checkpoint(self.features.n_terms, plan)
        return self._descend(plan, shards, round(population.weight / problem.weights.mean()), 1.0, checkpoint)

    def _descend(
        self,
        plan: Plan,
        shards: Sequence[WeightedRows],
        n_rows: int,
        mean_weight: float,
        checkpoint: Checkpoint,
    ) -> Descent:
        options, descent = self.problem.options, checkpoint.load()
        while True:
            descent = descent or self._begin(plan, n_rows)
            epochs = checkpoint.following(descent.epochs(shards, mean_weight), descent)
            try:
                NetworkRun(descent).advance(
                    epochs, None, Limits(plan.epochs - descent.n_epochs, 0.0, plan.epochs), "--rate"
                )
                return descent
            except DivergenceError:
                if options.rate or plan.rate < _LEAST_RATE:
                    raise
                plan, descent = plan._replace(rate=plan.rate / 3), None

    def _begin(self, plan: Plan, n_rows: int) -> Descent:
        options, n_inputs = self.problem.options, self.rows.X.shape[1]
        network = Network.random(n_inputs, plan.hidden, self.scaling.scores, "relu", np.float32, options.seed)
        return Descent(network, plan.settings(options, self.problem.family, n_rows))


def _account(plan: Plan, descent: Descent, scaling: NetworkScaling) -> Fitting:
    settings: dict[str, float | int | str] = {
        "hidden": ",".join(map(str, plan.hidden)),
        "epochs": plan.epochs,
        "batch size": plan.batch_size,
        "rate": descent.settings.schedule.rate,
        "dropout": plan.dropout,
    }
    curve = Curve("epoch", "training loss", np.arange(len(descent.curve)), scaling.scale**2 * np.array(descent.curve))
    return Fitting("neural network", settings, curve=curve)
