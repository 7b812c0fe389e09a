"""Choose how long to train on validation rows, then train on all rows for that long."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.calibration import fit_temperature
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
from oddsmith.support.types import CSR, Array
from oddsmith.training.design import plain_features
from oddsmith.training.mlp.plans import Plan, plans
from oddsmith.training.problem import Problem, Trained

if TYPE_CHECKING:
    from oddsmith.training.out_of_core.checkpoints import Checkpoint
    from oddsmith.training.out_of_core.population import Population

_OVERFITTING = 1.01  # a loss this many times the best is more than noise, and longer runs would add to it
_LEAST_GAIN = 1e-3
_LEAST_RATE = 1e-5  # down to which a default rate that diverges is cut


class _Trial(NamedTuple):
    loss: float
    plan: Plan
    temperature: float
    held_out: Array


def train(problem: Problem) -> Trained:
    features = plain_features(problem)
    terms = features.explicit(problem.rows, Notes())
    inputs = Inputs.learn(terms)
    rows = WeightedRows(inputs.of(terms), problem.targets, problem.weights / problem.weights.mean())
    dense = isinstance(terms, np.ndarray)
    del terms
    scaling = NetworkScaling.of(rows, problem.loss, problem.n_outputs)
    trainer = _Trainer(problem, scaling.standardised(rows), scaling)
    best = trainer.choose()
    with progress.stage("Fitting all rows"):
        if problem.population:
            best = best._replace(plan=best.plan.for_more_rows(problem.population.n_rows / len(problem.targets)))
            descent = trainer.fit_population(best.plan, problem.population, features, dense, inputs)
        else:
            descent = trainer.fit(best.plan, rows.weights)
    predictor = NetworkPredictor(features, inputs, descent.network, best.temperature * scaling.scale, scaling.shift)
    dropped = f"The network reads the {len(inputs.terms):,} commonest of {features.n_terms:,} terms."
    notes = (dropped,) if len(inputs.terms) < features.n_terms else ()
    return Trained(
        predictor, best.held_out, bool((problem.folds >= 0).any()), _account(best.plan, descent, scaling), notes
    )


class _Trainer(NamedTuple):
    problem: Problem
    rows: WeightedRows
    scaling: NetworkScaling

    def choose(self) -> _Trial:
        problem = self.problem
        first, *others = plans(self.rows.X, problem.n_outputs, problem.options)
        if not (problem.folds >= 0).any():
            return _Trial(np.nan, first, 1.0, np.full((len(problem.folds), problem.n_outputs), np.nan))
        trials = [self._validate(first)]
        for plan in others:
            losses = [trial.loss for trial in trials]
            if losses[-1] > _OVERFITTING * min(losses) or has_stalled([np.inf, *losses], _LEAST_GAIN, patience=2):
                break
            trials.append(self._validate(plan))
        return min(trials, key=lambda trial: trial.loss)

    def _validate(self, plan: Plan) -> _Trial:
        problem, rows = self.problem, self.rows
        folds = problem.affordable_folds()
        scores = np.full((len(folds), problem.n_outputs), np.nan)

        def score_fold(fold: int) -> None:
            network = self.fit(plan, rows.weights * (folds != fold)).network
            scores[folds == fold] = self.scaling.scale * network.scores(rows.X[folds == fold]) + self.scaling.shift

        with progress.stage(f"Trying {plan.epochs} epochs"):
            parallel_map(score_fold, range(folds.max() + 1))
        tempered = problem.classes and not problem.population  # a sample's temperature would not suit all rows
        temperature = fit_temperature(scores, problem.targets, problem.weights) if tempered else 1.0
        return _Trial(problem.validation_loss(temperature * scores), plan, temperature, temperature * scores)

    def fit(self, plan: Plan, weights: Array) -> Descent:
        """Train on the rows that have weight."""
        rows = self.rows._replace(weights=weights)
        return self._descend(plan, [rows], int(np.count_nonzero(weights)), rows.mean_weight)

    def fit_population(
        self, plan: Plan, population: "Population", features: Features, dense: bool, inputs: Inputs
    ) -> Descent:
        def rows_of(terms: Array | CSR, targets: Array, weights: Array) -> WeightedRows:
            unit = population.weight / population.n_rows
            return self.scaling.standardised(WeightedRows(inputs.of(terms), targets, weights / unit))

        shards = population.shuffled(features, dense, rows_of)
        checkpoint = population.checkpoint(features.n_terms, plan)
        return self._descend(plan, shards, population.n_rows, 1.0, checkpoint)

    def _descend(
        self,
        plan: Plan,
        shards: Sequence[WeightedRows],
        n_rows: int,
        mean_weight: float,
        checkpoint: "Checkpoint | None" = None,
    ) -> Descent:
        options, descent = self.problem.options, checkpoint.load() if checkpoint else None
        while True:
            descent = descent or self._begin(plan, n_rows)
            epochs = descent.epochs(shards, mean_weight)
            if checkpoint:
                epochs = checkpoint.following(epochs, descent)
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
        return Descent(network, plan.settings(options, self.problem.loss, n_rows))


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
