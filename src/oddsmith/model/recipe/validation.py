"""Score penalties on rows that neither the fit nor the encoders have seen the labels of."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from oddsmith.analysis.calibration import fit_temperature, fit_temperature_and_shift
from oddsmith.core.types import Array
from oddsmith.features.encoder import Strengths
from oddsmith.features.table.pairs import Pair
from oddsmith.model.problem import Problem
from oddsmith.model.recipe.design import Design, Encoded
from oddsmith.model.recipe.penalties import penalty_for
from oddsmith.optimize.solve import Fit
from oddsmith.tuning.held_out import Folds

ENOUGH_ROWS, ENOUGH_COSTLY_ROWS = 6000, 1000  # to validate on
MANY_CLASSES = 50  # which, like text, make each fold cost far more
ENOUGH_EXCEPTIONS = 0.1  # of those, outside the commonest class
TOL, TEXT_TOL = 1e-4, 1e-3


class Trial(NamedTuple):
    """What one choice of strengths came to."""

    strengths: Strengths
    held_out: Array  # times `factor`, plus `shift`; NaN in the rows that were not validated
    factor: float  # the inverse of the temperature
    loss: float
    fits: list[Fit]  # one for each fold
    shift: Array | float = 0.0


def count_folds(problem: Problem, has_text: bool) -> int:
    """As many folds as it takes to validate on enough rows."""
    folds = problem.folds
    enough = ENOUGH_COSTLY_ROWS if has_text or problem.n_outputs >= MANY_CLASSES else ENOUGH_ROWS
    exceptions = problem.targets != problem.base_rates.argmax() if problem.classes else np.ones(len(folds), bool)
    for count in range(1, folds.max() + 1):
        used = (folds >= 0) & (folds < count)
        if used.sum() >= enough and (used & exceptions).sum() >= enough * ENOUGH_EXCEPTIONS:
            return count
    return int(folds.max()) + 1


def training_weights(problem: Problem, fold: int) -> Array:
    return problem.weights * (problem.folds != fold)


def encode_folds(design: Design, n_folds: int, mix: int, pairs: Sequence[tuple[Pair, ...]] = ()) -> list[Encoded]:
    return [
        design.encode(training_weights(design.problem, fold), mix, pairs[fold] if pairs else ())
        for fold in range(n_folds)
    ]


class Validation:
    """The first few folds, each with its own encoding of all rows."""

    def __init__(self, design: Design, encodings: list[Encoded]) -> None:
        self.problem, self.encodings = design.problem, encodings
        self._tempered = bool(design.corpora and self.problem.classes) and self.problem.options.C is None
        self._tempered &= not self.problem.population  # a sample's temperature would not suit a fit on all rows
        tol = TEXT_TOL if design.corpora else TOL
        self._folds = Folds([encoded.task(self.problem) for encoded in encodings], self.problem.folds, tol)

    @cached_property
    def least_loss(self) -> float:
        """These rows cannot vouch for a lower log loss. Chasing one would make a separable problem overconfident."""
        folds = self.problem.folds
        return 1 / np.count_nonzero((folds >= 0) & (folds < len(self.encodings))) if self.problem.classes else 0.0

    def trial(self, strengths: Strengths, starts: Sequence[Fit] = ()) -> Trial:
        """Each fold's fit begins from its start, which may lack the last terms, or else from the last trial."""
        problem = self.problem
        for fold, start in enumerate(starts):
            self._folds.fits[fold] = widened(start, self.encodings[fold].features.n_terms)
        distinct = {id(encoded): encoded.features for encoded in self.encodings}  # a table's folds share one
        penalties = {key: penalty_for(problem, features, strengths) for key, features in distinct.items()}
        scores = self._folds.scores([penalties[id(encoded)] for encoded in self.encodings])
        factor, shift = self._calibration(scores)
        scores *= factor
        scores += shift
        fits = [fit for fit in self._folds.fits if fit]
        return Trial(strengths, scores, factor, problem.validation_loss(scores), fits, shift)

    def _calibration(self, scores: Array) -> tuple[float, Array | float]:
        rows = scores, self.problem.targets, self.problem.weights
        if not self._tempered:
            return 1.0, 0.0
        return (fit_temperature(*rows), 0.0) if self.problem.options.no_intercept else fit_temperature_and_shift(*rows)


def widened(fit: Fit, n_terms: int) -> Fit:
    """The same model, with weights of 0 for terms that were added at the end."""
    return fit._replace(weights=np.pad(fit.weights, ((0, n_terms - len(fit.weights)), (0, 0))))
