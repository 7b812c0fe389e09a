"""Train the default model."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import call
from typing import Any

import numpy as np

from oddsmith.core.penalty import Penalty
from oddsmith.features.features import Features
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.summary import Findings, Fitting, TrainingCurve
from oddsmith.optimize.solve import Fit
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.support.threads import parallel_map, serial_blas
from oddsmith.training.design import Additions, Design, Encoded, style_for
from oddsmith.training.family import choose_family
from oddsmith.training.linear.final import fit_all_rows
from oddsmith.training.linear.folds import FoldFits, carried_over, count_folds
from oddsmith.training.linear.named_pairs import named_pairs
from oddsmith.training.linear.penalties import Strengths, first_strengths, given_strengths, groups_of, penalty_for
from oddsmith.training.linear.tuning import Choice, Tuner
from oddsmith.training.linear.uncertainty import infer
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.validation import Trial, Validation

# Part of the rows can be separable where the whole is not, so an unpenalised model is validated at these values of C.
ALMOST_UNPENALISED, LIKE_FIRTH = 1e5, 10.0
MANY_WEIGHTS = 1 << 19  # a text model with more keeps them in float32, as its rows are, which halves its size
_NOTABLE_GAIN = 0.1  # the share of the loss that pairs must take away for a note to suggest --model best
_REGRESSIONS = {"normal": "linear regression", "poisson": "Poisson regression", "tweedie": "Tweedie regression"}

Fitted = tuple[Encoded, Penalty, Fit]


def train(problem: Problem) -> Trained:
    options = problem.options
    if options.firth and not problem.classes:
        raise OptionError(
            "--firth is for classes, but the label is a measurement. Leave it out, or pass --task classify."
        )
    design = choose_family(Design(problem, style_for(problem), word_counts=options.is_plain))
    problem = design.problem
    validation = Validation(problem, count_folds(problem, bool(design.corpora)))
    with serial_blas():
        choice, trial, (encoded, penalty, fit) = _validate_and_fit(design, validation)
    factor, shift = (trial.factor, trial.shift) if trial else (1.0, 0.0)
    inferred = infer(problem, encoded, penalty, fit, factor)
    features, fit = encoded.features, inferred.fit
    settings = _settings(features, choice, factor, fit)
    gap = None if options.firth else fit.gap
    fitting = Fitting(_method(problem), settings, gap, fit.converged, _curve(validation.losses, fit))
    precision = np.float32 if design.corpora and fit.weights.size > MANY_WEIGHTS else np.float64
    weights = np.multiply(factor, fit.weights, out=np.empty(fit.weights.shape, precision))
    predictor = LinearPredictor(features, weights, factor * fit.intercept + shift)
    findings = Findings(effect_errors=inferred.effect_errors, estimates=inferred.estimates)
    tuned = bool(validation.losses)
    return Trained(
        problem, predictor, validation.held_out(trial), tuned, fitting, _notes(problem, choice, fit), findings
    )


def _validate_and_fit(design: Design, validation: Validation) -> tuple[Choice, Trial[Strengths] | None, Fitted]:
    problem, options = design.problem, design.problem.options
    if validation.folds and options.C is None and not options.firth:
        choice, tuned = Tuner(design := design.with_curves(False), validation).tune()
        design.forget_folds()
        return choice, tuned, _fit(design, choice)
    strengths = stand_in = first_strengths(problem) if options.C is None else given_strengths(options.C)
    if options.is_unpenalised:
        strengths = given_strengths(math.inf)
        stand_in = given_strengths(LIKE_FIRTH if options.firth else ALMOST_UNPENALISED)
    choice = Choice(strengths, Additions(named_pairs(design, None)))
    if not validation.folds:
        return choice, None, _fit(design, choice)
    validate = partial(_validate, design, validation, stand_in)
    if design.corpora and not (options.is_plain or options.l1_ratio or problem.population.is_streamed):
        jobs: list[Callable[[], Any]] = [partial(_fit, design, choice), validate]
        fitted, (trial, _) = parallel_map(call, jobs)  # side by side: dual ascent needs one thread and no start
    else:
        trial, features = validate()
        design.forget_folds()
        fitted = _fit(design, choice._replace(start=(trial.fits[0], features)))
    return choice, trial._replace(fits=()), fitted


def _validate(design: Design, validation: Validation, strengths: Strengths) -> tuple[Trial[Strengths], Features]:
    """The trial of these strengths, and the first fold's features, which its fit needs to serve as a warm start."""
    with progress.stage("Validating"):
        encodings = [
            design.encode(fold, Additions(named_pairs(design, fold)), design.words(fold)) for fold in validation.folds
        ]
        return FoldFits(validation, encodings).trial(strengths), encodings[0].features


def _fit(design: Design, choice: Choice) -> Fitted:
    problem = design.problem
    narrow = bool(problem.classes) and not problem.options.is_unpenalised and problem.options.l1_ratio < 1
    encoded = design.encode_population(choice.added, choice.mix, narrow=narrow)
    penalty = penalty_for(problem, encoded.features, choice.strengths)
    start = carried_over(*choice.start, encoded.features) if choice.start else None
    return encoded, penalty, fit_all_rows(problem, encoded, penalty, start)


def _method(problem: Problem) -> str:
    if not problem.classes:
        return _REGRESSIONS.get(problem.family.name, f"{problem.family.name} regression")
    method = "logistic regression" if problem.n_outputs == 1 else "softmax regression"
    return f"Firth's {method}" if problem.options.firth else method


def _settings(features: Features, choice: Choice, factor: float, fit: Fit) -> dict[str, float | int | str]:
    """The first group's penalty is called C, and the others' after their terms."""
    settings: dict[str, float | int | str] = {}
    for group in groups_of(features):
        strength = choice.strengths.by_group[group]
        settings[f"C for {group} terms" if settings else "C"] = 1 / strength if strength else math.inf
    settings["terms"] = int(np.count_nonzero(fit.weights.any(axis=1)))
    if pairs := {frozenset(pair) for encoder in features.encoders for pair in encoder.pairs()}:
        settings["pairs"] = len(pairs)
    if factor != 1:
        settings["temperature"] = 1 / factor
    return settings


def _curve(trial_losses: Sequence[float], fit: Fit) -> TrainingCurve | None:
    """The losses of the tuning or, if there was none, of the last fit's steps."""
    names = ("trial", "validation loss") if trial_losses else ("step", "objective")
    losses = np.array(trial_losses or fit.curve)
    return TrainingCurve(*names, np.arange(1.0, len(losses) + 1), losses) if len(losses) > 1 else None


def _notes(problem: Problem, choice: Choice, fit: Fit) -> tuple[str, ...]:
    notes = []
    if problem.options.is_plain and not problem.options.plain and problem.schema.layout == "table":
        notes.append(
            "Curves and pairs need a penalty, so the model has one straight-line term per column, as with --plain."
        )
    if choice.gain_of_pairs >= _NOTABLE_GAIN and problem.options.model == "linear":
        notes.append(
            f"Pairs of columns lower the validation loss by {choice.gain_of_pairs:.0%}, so larger combinations may "
            "matter too. --model best may predict better, though it is harder to read."
        )
    if not fit.unique:
        notes.append("Some columns are collinear, so their weights are not unique. The predictions are.")
    return tuple(notes)
