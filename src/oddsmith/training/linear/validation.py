"""Score penalties on rows that neither the fit nor the encoders have seen the labels of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.calibration import fit_temperature, fit_temperature_and_shift
from oddsmith.analysis.evaluation.metrics import Sample
from oddsmith.optimize.solve import Fit
from oddsmith.support.types import Array
from oddsmith.training.design import Encoded
from oddsmith.training.linear.penalties import Strengths, groups_of, penalty_for
from oddsmith.training.problem import Problem
from oddsmith.tuning.held_out import Folds
from oddsmith.tuning.splits import folds_needed

# To validate on. Text and many classes make each fold cost far more.
ENOUGH_ROWS, ENOUGH_SCORES, ENOUGH_COSTLY_ROWS = 6000, 60_000, 1000
TOL, TEXT_TOL = 1e-4, 1e-3


class Trial(NamedTuple):
    """What one choice of strengths came to."""

    strengths: Strengths
    rows: Array  # that were validated
    scores: Array  # of those rows, times `factor`, plus `shift`
    loss: float
    fits: Sequence[Fit] = ()  # one for each fold
    factor: float = 1.0  # the inverse of the temperature
    shift: Array | float = 0.0

    def held_out(self, problem: Problem) -> Array:
        """The scores of all rows: NaN in those that were not validated."""
        scores = np.full((len(problem.targets), problem.n_outputs), np.nan)
        scores[self.rows] = self.scores
        return scores

    def clearly_beats(self, other: "Trial", problem: Problem) -> bool:
        """Whether the loss is lower by more than its standard error. Rows of one group count as one draw."""
        ours, theirs = (problem.outcomes(trial.held_out(problem)) for trial in (self, other))
        sample = Sample(ours.weights, None if problem.groups is None else problem.groups[np.sort(self.rows)])
        return other.loss - self.loss > sample.std_error(theirs.losses - ours.losses)


def count_folds(problem: Problem, has_text: bool) -> int:
    enough = np.clip(0 if has_text else ENOUGH_SCORES / problem.n_outputs, ENOUGH_COSTLY_ROWS, ENOUGH_ROWS)
    return folds_needed(problem.folds, problem.targets.astype(np.intp) if problem.classes else None, enough)


class Validation:
    """The first few folds, each with its own encoding of all rows. Its fits share caches, so it suits one thread."""

    def __init__(self, problem: Problem, encodings: list[Encoded]) -> None:
        self._problem, self._features = problem, [encoded.features for encoded in encodings]
        has_text = "text" in groups_of(self._features[0])
        # A sample's temperature would not suit a fit on all rows.
        self._tempered = bool(has_text and problem.classes and problem.options.C is None and not problem.population)
        tasks = [encoded.task(problem) for encoded in encodings]
        self._folds = Folds(tasks, problem.folds, TEXT_TOL if has_text else TOL)
        # These rows cannot vouch for a lower log loss. Chasing one would make a separable problem overconfident.
        self.least_loss = 1 / len(self._folds.rows) if problem.classes else 0.0

    def trial(self, strengths: Strengths, starts: Sequence[Fit] = ()) -> Trial:
        """Each fold's fit begins from its start, if any."""
        problem, folds = self._problem, self._folds
        distinct = {id(features): features for features in self._features}  # a table's folds share one
        penalties = {key: penalty_for(problem, features, strengths) for key, features in distinct.items()}
        fits, scores = folds.fit([penalties[id(features)] for features in self._features], starts)
        factor, shift = self._calibration(scores)
        scores *= factor
        scores += shift
        loss = folds.loss_of(scores) * (1 if problem.classes else 2)  # the solvers halve a squared error
        return Trial(strengths, folds.rows, scores, loss, fits, factor, shift)

    def _calibration(self, scores: Array) -> tuple[float, Array | float]:
        if not self._tempered:
            return 1.0, 0.0
        rows = scores, self._folds.targets, self._folds.weights
        return (fit_temperature(*rows), 0.0) if self._problem.options.no_intercept else fit_temperature_and_shift(*rows)
