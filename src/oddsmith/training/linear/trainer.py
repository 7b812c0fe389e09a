"""Train the default model."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.features.table.choosing import Style
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.summary import Curve, Fitting
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import parallel_map, serial_blas
from oddsmith.training.design import Design, Encoded, Streamed
from oddsmith.training.linear.final import fit_all_rows
from oddsmith.training.linear.penalties import Strengths, first_strengths, given_strengths, groups_of, penalty_for
from oddsmith.training.linear.tuning import Choice, Tuned, Tuner
from oddsmith.training.linear.uncertainty import infer
from oddsmith.training.linear.validation import Trial, Validation, count_folds
from oddsmith.training.options import Options
from oddsmith.training.problem import Problem, Trained

# Part of the rows can be separable where the whole is not, so an unpenalised model is validated at these values of C.
ALMOST_UNPENALISED, LIKE_FIRTH = 1e5, 10.0
MANY_WEIGHTS = 1 << 19  # a text model with more keeps them in float32, as its rows are, which halves its size

Fitted = tuple[Encoded | Streamed, Penalty, Fit]


def train(problem: Problem) -> Trained:
    options = problem.options
    if options.firth and not problem.classes:
        raise OptionError(
            "--firth is for classes, but the label is a measurement. Leave it out, or pass --task classify."
        )
    unpenalised = _is_unpenalised(options)
    plain, intercept = options.plain or unpenalised, not options.no_intercept
    style = Style(plain, unpenalised, intercept, extend=not problem.classes, n_outputs=problem.n_outputs)
    design = Design(problem, style, word_counts=plain)
    with serial_blas():
        (choice, trial, losses), (encoded, penalty, fit) = _validate_and_fit(design)
    inferred = infer(problem, encoded, penalty, fit, trial.factor)
    features, fit = encoded.features, inferred.fit
    settings = _settings(features, choice, trial, fit)
    gap = None if options.firth else fit.gap
    fitting = Fitting(_method(problem), settings, gap, fit.converged, _curve(losses, fit))
    precision = np.float32 if design.corpora and fit.weights.size > MANY_WEIGHTS else np.float64
    weights = np.multiply(trial.factor, fit.weights, out=np.empty(fit.weights.shape, precision))
    predictor = LinearPredictor(features, weights, trial.factor * fit.intercept + trial.shift)
    return Trained(predictor, trial.held_out(problem), bool(losses), fitting, _notes(problem, fit, plain), inferred)


def _is_unpenalised(options: Options) -> bool:
    return options.firth or math.inf == options.C


def _validate_and_fit(design: Design) -> tuple[Tuned, Fitted]:
    problem, options = design.problem, design.problem.options
    n_folds = count_folds(problem, bool(design.corpora))
    if n_folds and options.C is None and not options.firth:
        tuned = Tuner(design, n_folds).tune()
        return tuned, _fit(design, tuned.choice)
    strengths = stand_in = first_strengths(problem) if options.C is None else given_strengths(options.C)
    if _is_unpenalised(options):
        strengths = given_strengths(math.inf)
        stand_in = given_strengths(LIKE_FIRTH if options.firth else ALMOST_UNPENALISED)
    choice = Choice(strengths)
    validate = partial(_validate, design, n_folds, stand_in)
    if design.corpora and not (design.plain or options.l1_ratio or problem.population):
        jobs: list[Callable[[], Any]] = [partial(_fit, design, choice), validate]
        fitted, trial = parallel_map(call, jobs)  # dual ascent uses one thread, and no warm start
    else:
        trial = validate()
        fitted = _fit(design, choice._replace(start=trial.fits[0] if trial.fits else None))
    return Tuned(choice, trial._replace(fits=())), fitted


def _validate(design: Design, n_folds: int, strengths: Strengths) -> Trial:
    if not n_folds:
        return Trial(strengths, np.empty(0, np.intp), np.empty((0, design.problem.n_outputs)), math.nan)
    with progress.stage("Validating"):
        encodings = [design.encode(words=design.words(fold)) for fold in range(n_folds)]
        return Validation(design.problem, encodings).trial(strengths)


def _fit(design: Design, choice: Choice) -> Fitted:
    problem = design.problem
    if problem.population:
        from oddsmith.training.out_of_core.linear import fit_population

        return fit_population(problem.population, design, choice)
    encoded = design.encode(choice.pairs, design.words(), choice.mix)
    penalty = penalty_for(problem, encoded.features, choice.strengths)
    return encoded, penalty, fit_all_rows(problem, encoded, penalty, choice.start)


def _method(problem: Problem) -> str:
    if not problem.classes:
        return "linear regression"
    method = "logistic regression" if problem.n_outputs == 1 else "softmax regression"
    return f"Firth's {method}" if problem.options.firth else method


def _settings(features: Features, choice: Choice, trial: Trial, fit: Fit) -> dict[str, float | int | str]:
    """The first group's penalty is called C, and the others' after their terms."""
    settings: dict[str, float | int | str] = {}
    for group in groups_of(features):
        strength = choice.strengths.by_group[group]
        settings[f"C for {group} terms" if settings else "C"] = 1 / strength if strength else math.inf
    settings["terms"] = int(np.count_nonzero(fit.weights.any(axis=1)))
    if smoothed := choice.strengths.smoothed:
        settings["smoothed curves"] = len(smoothed)
    if choice.pairs:
        settings["pairs"] = len(choice.pairs)
    if trial.factor != 1:
        settings["temperature"] = 1 / trial.factor
    return settings


def _curve(trial_losses: Sequence[float], fit: Fit) -> Curve | None:
    """That of the tuning or, if there was none, of the last fit."""
    names = ("trial", "validation loss") if trial_losses else ("step", "objective")
    losses = np.array(trial_losses or fit.curve)
    return Curve(*names, np.arange(1.0, len(losses) + 1), losses) if len(losses) > 1 else None


def _notes(problem: Problem, fit: Fit, plain: bool) -> tuple[str, ...]:
    notes = []
    if plain and not problem.options.plain and problem.schema.layout == "table":
        notes.append(
            "Curves and pairs need a penalty, so the model has one straight-line term per column, as with --plain."
        )
    if not fit.unique:
        notes.append("Some columns are collinear, so their weights are not unique. The predictions are.")
    return tuple(notes)
