"""A network for each fold. They are trained side by side, stopped together, and then averaged."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from oddsmith.learners.mlp.batches import count_batches
from oddsmith.learners.mlp.training import Limits, NetworkRun
from oddsmith.model.predictors.network import EnsemblePredictor
from oddsmith.model.summary import Fitting, TrainingCurve
from oddsmith.optimize.descent.updates import blend
from oddsmith.support import progress
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array
from oddsmith.training.design import Design
from oddsmith.training.mlp.plans import Plan, with_safe_rate
from oddsmith.training.mlp.rows import NetworkRows, rows_by_fold
from oddsmith.training.problem import Trained
from oddsmith.training.validation import Calibrate, Trial, Validation, best_of

_RECENCY = 3  # the weights after epoch t count in their average as t to this power
_GROWTH = 1.3  # of the number of epochs, from one validation to the next
_PATIENCE, _PATIENCE_STEPS = 1.6, 150  # training goes on for this many times the best length, and then so many steps
_LEAST_GAIN = 1e-3


def train_ensemble(design: Design, plan: Plan) -> Trained:
    problem = design.problem
    by_fold = rows_by_fold(design, range(problem.folds.max() + 1))
    return with_safe_rate(partial(_train, design, by_fold), plan, problem.options)


def _train(design: Design, by_fold: list[NetworkRows], plan: Plan) -> Trained:
    problem = design.problem
    validation = Validation(problem, len(by_fold))
    members = [_Member(rows, fold, plan) for fold, rows in enumerate(by_fold)]
    patience = _PATIENCE_STEPS / count_batches(members[0].n_rows, plan.batch_size)
    trials: list[Trial[int]] = []
    for epochs in _epochs_to_validate(plan.epochs):
        with progress.stage(f"Training to {epochs} epochs"):
            parallel_map(partial(_Member.train_until, epochs=epochs), members)
        trial = validation.run(epochs, lambda fold: members[fold].held_out_scores(), Calibrate.SHARP_TEMPERATURE)
        trials.append(validation.shrunk(trial))
        best = best_of(trials)
        if best is trials[-1]:
            kept = [member.average.rescaled() for member in members]
        levelled = next(own for own in trials if own.credible_loss <= (1 + _LEAST_GAIN) * best.credible_loss)
        if epochs >= _PATIENCE * levelled.setting + patience:
            break
    networks = [rows.predictor(own, best.factor, best.shift) for rows, own in zip(by_fold, kept, strict=True)]
    predictor = EnsemblePredictor(design.features(None), tuple(networks))
    lengths, losses = np.array([own.setting for own in trials]), np.array([own.loss for own in trials])
    settings = {"networks": len(networks)} | plan._replace(epochs=best.setting).described()
    fitting = Fitting("neural network", settings, curve=TrainingCurve("epoch", "validation loss", lengths, losses))
    return Trained(problem, predictor, validation.held_out(best), True, fitting)


def _epochs_to_validate(most: int) -> Iterator[int]:
    epochs = 0
    while epochs < most:
        yield (epochs := min(int(_GROWTH * epochs) + 1, most))


class _Member:
    """One fold's descent, and the running average of its weights.

    Averaging calms a constant rate's noise as a falling rate would, but needs no length in advance. So one run serves
    to try every length.
    """

    def __init__(self, rows: NetworkRows, fold: int, plan: Plan) -> None:
        training, problem = rows.outside(fold), rows.problem
        self._rows, self._held = rows, np.flatnonzero(problem.folds == fold)
        self.n_rows = len(problem.folds) - len(self._held)
        self._descent = rows.begin(plan, self.n_rows, problem.options.seed * (problem.folds.max() + 1).item() + fold)
        self.average = self._descent.network.rescaled()
        self._epochs = self._averaging(self._descent.epochs([training], training.mean_weight))

    def _averaging(self, epochs: Iterator[float]) -> Iterator[float]:
        for count, loss in enumerate(epochs, 1):
            for average, weights in zip(self.average.parameters, self._descent.network.parameters, strict=True):
                blend(average.reshape(-1), weights.reshape(-1), (_RECENCY + 1) / (_RECENCY + count))
            yield loss

    def train_until(self, epochs: int) -> None:
        limits = Limits(epochs - self._descent.n_epochs, 0.0, epochs)
        NetworkRun(self._descent).advance(self._epochs, None, limits, "--rate")

    def held_out_scores(self) -> Array:
        return self._rows.scores(self.average, self._held)
