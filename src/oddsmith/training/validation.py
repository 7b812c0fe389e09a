"""The validation loop of every model: fit each fold, score the rows that it left out, calibrate, and compare.

A trainer calls `Validation.run` for each setting, or `judge` and `record` if it fits the folds itself. It picks a trial
by `best_of` or `clearly_beats`, and `held_out` then gives the scores by which the model is reported.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from oddsmith.analysis.evaluation.calibration import MIN_ROWS, fit_temperature, fit_temperature_and_shift
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem
from oddsmith.tuning.splits import ALWAYS_TRAINS

Setting = TypeVar("Setting")

_FEW_ROWS = 1000  # on more, choosing among trials flatters them by far less than the interval's width
_PRICE_OF_CONFIDENCE = 3.0  # log likelihood that a trial is charged for each factor of e in its scores' variance
_CLEARLY = 1.25  # standard errors of a gain; above 1, since a gain in a single row is exactly 1 of them
_ROWS_TO_CAP, _ROWS_PER_CAPPED = 50, 1000  # from 50 rows one loss is capped, and one more for each 1000
_SHRINKAGES = (0.75, 0.5, 0.3, 0.15, 0.02)


class Calibrate(Enum):
    NEVER = "the penalty calibrates"
    TEMPERATURE = "a factor on the scores, given enough rows"
    SHARP_TEMPERATURE = "the same, with less doubt of small classes"
    TEMPERATURE_AND_SHIFT = "a factor, and a shift of each score, if the classes' totals are off"
    MARGIN = "a factor on however few rows, since a margin has no scale of its own"


class Trial(NamedTuple, Generic[Setting]):
    """One setting, and how it scored on the validation rows."""

    setting: Setting
    scores: Array  # of the validation rows, times `factor`, plus `shift`
    loss: float  # the mean log loss or deviance
    credible_loss: float  # what trials are compared by: the loss, with outliers capped and a price on confidence
    factor: float = 1.0  # the inverse of the temperature
    shift: Array | float = 0.0
    fits: Sequence[Any] = ()  # one for each fold


class Validation:
    """The first `n_folds` of a problem's folds, and the record of what has been tried on them."""

    def __init__(self, problem: Problem, n_folds: int) -> None:
        n_all = problem.folds.max() + 1  # `--held-out` needs every one
        self.problem, self.folds = problem, range(n_all if problem.options.held_out else min(n_folds, n_all))
        self.held = [np.flatnonzero(problem.folds == fold) for fold in self.folds]
        self.rows = np.concatenate([np.empty(0, np.intp), *self.held])
        self.losses: list[float] = []  # of the recorded trials, in order
        self._recorded: list[Trial[Any]] = []
        self._targets, self._weights = problem.targets[self.rows], problem.weights[self.rows]
        self._constant = _constant_scores(problem)
        self._sample = problem.outcomes(self.rows, self._blank(len(self.rows), 0.0)).sample() if self.folds else None

    @classmethod
    def affordable(cls, problem: Problem, most_rows: int = 2000) -> "Validation":
        """For a costly model: every fold on fewer rows than this, or else the first alone."""
        return cls(problem, problem.folds.max() + 1 if len(problem.folds) < most_rows else 1)

    def sampled(self, order: Array, most: int) -> "Validation":
        """A validation on only the first `most` rows of each fold, in this `order` of all rows."""
        if self.problem.options.held_out or all(len(held) <= most for held in self.held):
            return self
        folds = np.full_like(self.problem.folds, ALWAYS_TRAINS)
        for fold in self.folds:
            folds[order[self.problem.folds[order] == fold][:most]] = fold
        return Validation(replace(self.problem, folds=folds), len(self.folds))

    def run(
        self, setting: Setting, score_fold: Callable[[int], Array], calibrate: Calibrate, each: Any = map
    ) -> Trial[Setting]:
        """Judge and record a setting. `score_fold` fits outside a fold and scores its `held` rows; `each` maps it."""
        return self.record(self.judge(setting, np.concatenate(list(each(score_fold, self.folds))), calibrate))

    def judge(self, setting: Setting, scores: Array, calibrate: Calibrate = Calibrate.NEVER) -> Trial[Setting]:
        """Calibrate these scores of `rows`, and measure their loss. The trial is not recorded."""
        factor, shift = self._calibration(scores, calibrate)
        scores = factor * scores + shift
        losses = self._row_losses(scores)
        loss, compared = (float(np.average(own, weights=self._weights)) for own in (losses, self._capped(losses)))
        return Trial(setting, scores, loss, self._credible(compared, scores), factor, shift)

    def record(self, trial: Trial[Setting]) -> Trial[Setting]:
        """Note that the trial was among those to choose from."""
        self.losses.append(trial.loss)
        if len(self.rows) < _FEW_ROWS:
            self._recorded.append(trial._replace(fits=()))
        return trial

    def shrunk(self, trial: Trial[Setting]) -> Trial[Setting]:
        """Where rows are too few to fit a temperature, try the scores shrunk towards a constant, and keep the best."""
        if len(self.rows) >= MIN_ROWS:
            return trial
        trials, centre = [trial], 0.0 if self.problem.options.no_intercept else self._constant
        for share in _SHRINKAGES:
            shift = (1 - share) * centre
            offsets = (1 - share) * self.problem.offsets_at(self.rows)
            found = self.record(self.judge(trial.setting, share * trial.scores + shift + offsets))
            trials.append(found._replace(factor=share * trial.factor, shift=share * trial.shift + shift))
        return best_of(trials)

    def clearly_beats(self, trial: Trial[Any], other: Trial[Any]) -> bool:
        """Whether the loss is lower by more than chance would often make it."""
        assert self._sample is not None
        gains = self.compared_losses(other.scores) - self.compared_losses(trial.scores)
        return other.credible_loss - trial.credible_loss > _CLEARLY * self._sample.std_error(gains)

    def compared_losses(self, scores: Array) -> Array:
        """Each row's loss, as it counts when settings are compared."""
        return self._capped(self._row_losses(scores))

    def held_out(self, chosen: Trial[Any] | None) -> Array:
        """Scores of all rows to report the model by: NaN in those that were not validated.

        On few rows, the winner owes some of its lead to luck. There, each fold is scored by the other folds' winner.
        """
        scores = self._blank(len(self.problem.targets), np.nan)
        if chosen is not None:
            scores[self.rows] = chosen.scores
        if len(self._recorded) > 1 and len(self.folds) > 1:
            losses = np.array([self.compared_losses(trial.scores) for trial in self._recorded])
            for fold, held in zip(self.folds, self.held, strict=True):
                inside = self.problem.folds[self.rows] == fold
                means = np.average(losses, axis=1, weights=self._weights * ~inside)
                credible = [self._credible(mean, own.scores) for mean, own in zip(means, self._recorded, strict=True)]
                scores[held] = self._recorded[int(np.argmin(credible))].scores[inside]
        return scores

    def _blank(self, n_rows: int, value: float) -> Array:
        return np.full((n_rows, self.problem.n_outputs), value)

    def _row_losses(self, scores: Array) -> Array:
        return self.problem.row_losses(self.rows, scores)

    def _capped(self, losses: Array) -> Array:
        """A measurement's largest losses count as the next largest, so that no stray row chooses the settings."""
        if self.problem.classes or len(losses) < _ROWS_TO_CAP:
            return losses
        place = len(losses) - 2 - len(losses) // _ROWS_PER_CAPPED
        return np.minimum(losses, np.partition(losses, place)[place])

    def _credible(self, loss: float, scores: Array) -> float:
        """A few rows cannot vouch for confident probabilities, so confidence has a price, and the loss a floor."""
        if not self.problem.classes:
            return loss
        assert self._sample is not None
        price = _PRICE_OF_CONFIDENCE * math.log1p(float(np.mean(np.square(scores - self._constant))))
        return max(loss, 1 / len(scores)) + price / self._sample.effective_count

    def _calibration(self, scores: Array, calibrate: Calibrate) -> tuple[float, Array | float]:
        rows = scores, self._targets, self._weights
        if not self.problem.classes or calibrate is Calibrate.NEVER:
            return 1.0, 0.0
        if calibrate is Calibrate.MARGIN:
            return fit_temperature(*rows, min_rows=2), 0.0
        if self.problem.population.is_streamed:  # a sample's temperature would not suit a fit on all rows
            return 1.0, 0.0
        if calibrate is Calibrate.SHARP_TEMPERATURE:
            return fit_temperature(*rows, by_class=False), 0.0
        if calibrate is Calibrate.TEMPERATURE or self.problem.options.no_intercept:
            return fit_temperature(*rows), 0.0
        return fit_temperature_and_shift(*rows)


def best_of(trials: Sequence[Trial[Setting]]) -> Trial[Setting]:
    return min(trials, key=lambda trial: trial.credible_loss)


def _constant_scores(problem: Problem) -> Array:
    """The scores of the model that ignores every column."""
    if not problem.classes:
        return np.asarray(problem.family.link(problem.base_rates))
    logs = np.log(problem.base_rates)
    return np.diff(logs) if len(logs) == 2 else logs - logs.mean()
