"""`--model best`: a blend of the linear model, the network and k-NN, with weights learnt on held-out rows."""

import time
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.calibration import fit_temperature
from oddsmith.analysis.evaluation.intervals import Sample
from oddsmith.model.predictors.blend import BlendPredictor, Mixture
from oddsmith.model.summary import Candidate, Fitting
from oddsmith.support import progress
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.splitting import deal_into_parts
from oddsmith.training.trainers import run_trainer
from oddsmith.training.validation import Validation

MEMBERS = ("linear", "mlp", "knn")

_STEPS = 10  # weights are tenths; the loss is too flat near its least for finer ones to matter
# What a member must gain to be kept. The linear model costs nothing, since it is small and can be read.
_PRICES = np.array([0.0, 1.0, 1.0])  # in units of log likelihood, as in Akaike's criterion
_LEAST_GAIN = 1e-3  # and as a share of the loss, for each such unit


class _Run(NamedTuple):
    trained: Trained
    seconds: float


def train(problem: Problem) -> Trained:
    linear = _run(MEMBERS[0], problem)
    problem = linear.trained.problem  # the others share its family
    if len(np.unique(deal_into_parts(problem.groups[problem.folds == 0]))) < 2:
        notes = (*linear.trained.notes, "There are too few rows to compare models, so it is linear.")
        return replace(linear.trained, notes=notes)
    options = problem.options  # --plain and --C inf are for the linear model alone
    of_others = replace(problem, options=replace(options, plain=False, C=None)) if options.is_plain else problem
    runs = [linear, *(_run(name, of_others) for name in MEMBERS[1:])]
    start = time.perf_counter()
    with progress.stage("Blending"):
        blender = Blender(problem, [run.trained.held_out for run in runs])
        mixture, held_out = blender.fit(), blender.held_out()
    compared = [
        _judge(problem, blender.rows, name, run.trained.held_out, run.seconds, float(weight))
        for name, run, weight in zip(MEMBERS, runs, mixture.weights, strict=True)
    ]
    kept = {name: run.trained for name, run, weight in zip(MEMBERS, runs, mixture.weights, strict=True) if weight}
    if len(kept) == 1:
        ((name, alone),) = kept.items()
        notes = (f"Kept {name} alone, since the other models add too little to it.", *alone.notes)
        fitting = replace(alone.fit, compared=tuple(compared))
        return replace(alone, problem=problem, held_out=held_out, tuned=True, fit=fitting, notes=notes)
    compared.append(_judge(problem, blender.rows, "blend", held_out, time.perf_counter() - start, None))
    mixture = replace(mixture, weights=mixture.weights[mixture.weights > 0])
    predictor = BlendPredictor(tuple(member.predictor for member in kept.values()), mixture)
    notes = tuple(note for member in kept.values() for note in member.notes)
    return Trained(problem, predictor, held_out, True, _fitting(kept, mixture, compared), notes)


class Blender:
    """Learns weights from the members' held-out scores, on the rows that they all validated."""

    def __init__(self, problem: Problem, held_out: list[Array]) -> None:
        shared = ~np.any([np.isnan(scores[:, 0]) for scores in held_out], axis=0)
        validation = Validation(problem, problem.folds[shared].max() + 1)
        self.rows, self._problem = validation.rows, problem
        is_crossed = len(validation.folds) > 1
        self._parts = problem.folds[self.rows] if is_crossed else deal_into_parts(problem.groups[self.rows])
        self._scores = [scores[self.rows] for scores in held_out]
        response = None if problem.classes else problem.response
        steps = (own for own in product(range(_STEPS, -1, -1), repeat=len(MEMBERS)) if sum(own) == _STEPS)
        self._mixtures = [Mixture(np.array(own) / _STEPS, response) for own in steps]
        self._weights = problem.weights[self.rows]
        losses = (validation.compared_losses(mixture.scores(self._scores)) for mixture in self._mixtures)
        self._totals = np.array([np.bincount(self._parts, self._weights * own) for own in losses])  # by part

    def fit(self, without: int = -1) -> Mixture:
        """The best mixture, calibrated, on all the parts but one."""
        problem, used = self._problem, self._parts != without
        rows, weights = self.rows[used], self._weights[used]
        losses = self._totals[:, np.unique(self._parts[used])].sum(axis=1) / weights.sum()
        count = Sample(weights, problem.groups[rows], problem.counts[rows]).effective_count
        dispersion = 1.0 if problem.classes else 2 * losses.min()  # a deviance over this is a log likelihood
        unit = max(dispersion / count, _LEAST_GAIN * losses.min())
        prices = [_PRICES @ (mixture.weights > 0) for mixture in self._mixtures]
        best = self._mixtures[int(np.argmin(losses + unit * np.array(prices)))]
        if not problem.classes or best.weights.max() == 1:  # each member is calibrated already
            return best
        scores = best.scores(self._scores)[used]
        return replace(best, factor=fit_temperature(scores, problem.targets[rows], weights, by_class=False))

    def held_out(self) -> Array:
        """Scores of all rows, NaN where not validated. Each part is scored by the mixture that the others chose."""
        scores = np.full((len(self._problem.targets), self._problem.n_outputs), np.nan)
        for part in np.unique(self._parts):
            inside = self._parts == part
            scores[self.rows[inside]] = self.fit(without=part).scores([own[inside] for own in self._scores])
        return scores


def _run(name: str, problem: Problem) -> _Run:
    start = time.perf_counter()
    with progress.stage(name):
        trained = run_trainer(name, problem)
    return _Run(trained, time.perf_counter() - start)


def _judge(
    problem: Problem, rows: Array, name: str, held_out: Array, seconds: float, weight: float | None
) -> Candidate:
    outcomes = problem.outcomes(rows, held_out[rows])
    sample, losses = outcomes.sample(), outcomes.losses if problem.classes else outcomes.deviances
    accuracy = sample.mean(outcomes.predicted == outcomes.targets) if problem.classes else None
    return Candidate(name, sample.mean(losses), sample.std_error(losses), accuracy, seconds, weight)


def _fitting(kept: dict[str, Trained], mixture: Mixture, compared: list[Candidate]) -> Fitting:
    settings: dict[str, float | int | str] = {
        f"weight of {name}": float(weight) for name, weight in zip(kept, mixture.weights, strict=True)
    }
    if mixture.factor != 1:
        settings["temperature"] = 1 / mixture.factor
    *others, last = (member.fit.method for member in kept.values())
    return Fitting(f"blend of {', '.join(others)} and {last}", settings, compared=tuple(compared))
