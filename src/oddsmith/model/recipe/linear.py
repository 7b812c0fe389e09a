"""Train the default model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith.core import progress
from oddsmith.core.errors import OptionError
from oddsmith.core.penalty import Penalty
from oddsmith.core.threads import parallel_map
from oddsmith.core.types import Array
from oddsmith.features.encoder import Strengths
from oddsmith.features.table.choosing import Style
from oddsmith.model.explain.uncertainty import infer
from oddsmith.model.problem import Problem, Trained
from oddsmith.model.recipe.design import Design, Encoded, Streamed
from oddsmith.model.recipe.final import fit_all_rows
from oddsmith.model.recipe.penalties import first_strengths, given_strengths, groups_of, penalty_for
from oddsmith.model.recipe.predictor import LinearPredictor
from oddsmith.model.recipe.tuning import Choice, tune
from oddsmith.model.recipe.validation import Trial, Validation, count_folds, encode_folds
from oddsmith.model.summary import Curve, Fitting
from oddsmith.optimize.solve import Fit

# Part of the rows can be separable where the whole is not, so an unpenalised model is validated at these values of C.
ALMOST_UNPENALISED, LIKE_FIRTH = 1e5, 10.0
MANY_WEIGHTS = 1 << 19  # a text model with more keeps them in float32, as its rows are, which halves its size


def train(problem: Problem) -> Trained:
    options = problem.options
    if options.firth and not problem.classes:
        raise OptionError(
            "--firth is for classes, but the label is a measurement. Leave it out, or pass --task classify."
        )
    unpenalised = options.firth or math.inf == options.C
    plain = options.plain or unpenalised
    style = Style(plain, baseline=unpenalised, intercept=not options.no_intercept, extend=not problem.classes)
    design = Design(problem, style, word_counts=plain)
    n_folds = count_folds(problem, bool(design.corpora))

    tuned = options.C is None and not options.firth and n_folds > 0
    if tuned:
        choice = tune(design, n_folds, curves_and_pairs=not plain)
        strengths = choice.trial.strengths
        encoded, penalty, fit = _fit(design, strengths, choice)
    else:
        C = math.inf if unpenalised else options.C
        strengths = first_strengths(problem) if C is None else given_strengths(C)
        stand_in = given_strengths(LIKE_FIRTH if options.firth else ALMOST_UNPENALISED) if unpenalised else strengths
        by_dual_ascent = design.corpora and not (design.fixed or plain or options.l1_ratio or problem.population)
        if by_dual_ascent:  # which uses one thread, and no warm start
            jobs: list[Callable[[], Any]] = [
                lambda: _fit(design, strengths),
                lambda: _validate(design, n_folds, stand_in),
            ]
            (encoded, penalty, fit), choice = parallel_map(lambda job: job(), jobs)
        else:
            choice = _validate(design, n_folds, stand_in)
            encoded, penalty, fit = _fit(design, strengths, choice)

    features, factor = encoded.features, choice.trial.factor
    inferred = infer(problem, encoded, penalty, fit, factor)
    fit = inferred.fit
    settings = _settings({group: getattr(strengths, group) for group in groups_of(features)}, choice, fit)
    fitting = Fitting(
        _method(problem), settings, None if options.firth else fit.gap, fit.converged, _curve(choice, fit)
    )
    precision = np.float32 if design.corpora and fit.weights.size > MANY_WEIGHTS else np.float64
    weights = (factor * fit.weights).astype(precision, copy=False)
    predictor = LinearPredictor(features, weights, factor * fit.intercept + choice.trial.shift)
    return Trained(predictor, choice.trial.held_out, tuned, fitting, tuple(_notes(problem, fit, plain)), inferred)


def _fit(design: Design, strengths: Strengths, choice: Choice | None = None) -> tuple[Encoded | Streamed, Penalty, Fit]:
    problem = design.problem
    if problem.population:
        from oddsmith.model.large.linear import fit_population

        return fit_population(problem.population, design, strengths, choice)
    encoded = design.encode(problem.weights, choice.mix, choice.pairs) if choice else design.encode(problem.weights)
    penalty = penalty_for(problem, encoded.features, strengths)
    start = choice.trial.fits[choice.fold] if choice and choice.trial.fits else None
    return encoded, penalty, fit_all_rows(problem, encoded, penalty, start)


def _validate(design: Design, n_folds: int, strengths: Strengths) -> Choice:
    problem = design.problem
    if not n_folds:
        return Choice(Trial(strengths, np.full((len(problem.folds), problem.n_outputs), np.nan), 1.0, math.nan, []))
    with progress.stage("Validating"):
        return Choice(Validation(design, encode_folds(design, n_folds, 0)).trial(strengths))


def _method(problem: Problem) -> str:
    if not problem.classes:
        return "linear regression"
    method = "logistic regression" if problem.n_outputs == 1 else "softmax regression"
    return f"Firth's {method}" if problem.options.firth else method


def _settings(strengths: dict[str, float], choice: Choice, fit: Fit) -> dict[str, float | int | str]:
    """The first group's penalty is called C, and the others' after their terms."""
    settings: dict[str, float | int | str] = {
        f"C for {group} terms" if place else "C": 1 / strength if strength else math.inf
        for place, (group, strength) in enumerate(strengths.items())
    }
    settings["terms"] = int(np.count_nonzero(fit.weights.any(axis=1)))
    if smoothed := choice.trial.strengths.smoothed:
        settings["smoothed curves"] = len(smoothed)
    if choice.pairs:
        settings["pairs"] = len(choice.pairs)
    if choice.trial.factor != 1:
        settings["temperature"] = 1 / choice.trial.factor
    return settings


def _curve(choice: Choice, fit: Fit) -> Curve | None:
    """That of the tuning or, if there was none, of the last fit."""
    names = ("trial", "validation loss") if choice.losses else ("step", "objective")
    losses: Array = np.array(choice.losses or fit.curve)
    return Curve(*names, np.arange(1.0, len(losses) + 1), losses) if len(losses) > 1 else None


def _notes(problem: Problem, fit: Fit, plain: bool) -> list[str]:
    notes = []
    if plain and not problem.options.plain and problem.schema.layout == "table":
        notes.append(
            "Curves and pairs need a penalty, so the model has one straight-line term per column, as with --plain."
        )
    if not fit.unique:
        notes.append("Some columns are collinear, so their weights are not unique. The predictions are.")
    return notes
