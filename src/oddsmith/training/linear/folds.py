"""Fit the linear model outside each fold, for one penalty after another."""

from collections.abc import Sequence
from itertools import count

import numpy as np

from oddsmith.features.features import Features
from oddsmith.optimize.solve import Fit
from oddsmith.training.design import Encoded
from oddsmith.training.linear.penalties import Strengths, groups_of, penalty_for
from oddsmith.training.problem import Problem
from oddsmith.training.validation import Calibrate, Trial, Validation
from oddsmith.tuning.held_out import Folds
from oddsmith.tuning.splits import folds_needed

# How many rows or scores are enough to validate on. Text and many classes make each fold cost far more.
ENOUGH_ROWS, ENOUGH_SCORES, ENOUGH_COSTLY_ROWS = 2000, 40_000, 1000
TOL, TEXT_TOL = 1e-4, 1e-3


def count_folds(problem: Problem, has_text: bool) -> int:
    enough = np.clip(0 if has_text else ENOUGH_SCORES / problem.n_outputs, ENOUGH_COSTLY_ROWS, ENOUGH_ROWS)
    return folds_needed(problem.folds, problem.targets.astype(np.intp) if problem.classes else None, enough)


class FoldFits:
    """Fits each fold, on its own encoding of the rows. Its trials share caches, so run only one at a time."""

    def __init__(self, validation: Validation, encodings: list[Encoded], tol: float = TOL) -> None:
        self._validation, self.features = validation, [encoded.features for encoded in encodings]
        problem, has_text = validation.problem, "text" in groups_of(self.features[0])
        self._calibrate = Calibrate.TEMPERATURE_AND_SHIFT if has_text and problem.options.C is None else Calibrate.NEVER
        self._folds = Folds([encoded.glm for encoded in encodings], problem.folds, TEXT_TOL if has_text else tol)

    def trial(self, strengths: Strengths, starts: Sequence[Fit] = ()) -> Trial[Strengths]:
        """Fit and judge these strengths. `starts` has a warm start for each fold, if any."""
        penalties = [penalty_for(self._validation.problem, features, strengths) for features in self.features]
        fits, scores = self._folds.fit(penalties, starts)
        return self._validation.judge(strengths, scores, self._calibrate)._replace(fits=fits)


def carried_over(fit: Fit, old: Features, new: Features) -> Fit:
    """A start for `new` features: each run of terms keeps the weights of the like run among the `old`, if any."""
    known, weights = _runs(old), np.zeros((new.n_terms, fit.weights.shape[1]))
    runs = _runs(new)
    for key in runs.keys() & known.keys():
        weights[runs[key]] = fit.weights[known[key]]
    return fit._replace(weights=weights, hessian=fit.hessian if runs == known else None)


def _runs(features: Features) -> dict[tuple[str, str, int, int], slice]:
    """Where each run of terms lies, by its column, its group, its length and its place among such runs."""
    runs: dict[tuple[str, str, int, int], slice] = {}
    start = 0
    for encoder in features.encoders:
        for group, length in encoder.groups():
            place = next(place for place in count() if (encoder.name, group, length, place) not in runs)
            runs[encoder.name, group, length, place] = slice(start, start := start + length)
    return runs
