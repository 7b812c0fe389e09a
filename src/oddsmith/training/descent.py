"""The linear model by gradient descent, and the perceptron. Neither gives a certificate."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.features.features import Features
from oddsmith.learners.incremental import shard_of
from oddsmith.learners.perceptron import Perceptron
from oddsmith.learners.sgd import SGDClassifier, SGDRegressor
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.summary import Fitting, TrainingCurve
from oddsmith.support import progress
from oddsmith.support.errors import ConvergenceWarning, DivergenceError, OptionError
from oddsmith.support.types import CSR, Array
from oddsmith.training.design import Design
from oddsmith.training.options import Options
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.validation import Calibrate, Trial, Validation
from oddsmith.tuning.search import search

_LEAST_GAIN = 1e-3  # smaller changes in validation loss are the descent's own noise
_METHODS = {
    "gd": "full-batch gradient descent",
    "sgd": "stochastic gradient descent",
    "minibatch": "mini-batch gradient descent",
    "momentum": "gradient descent with momentum",
    "adam": "Adam",
}
_ADVICE = {
    "too slow": "Raise --epochs or --rate",
    "oscillating": "Lower --rate, or choose a falling --schedule",
    "diverging": "Lower --rate",
}

Learner = SGDClassifier | SGDRegressor | Perceptron


def train(problem: Problem) -> Trained:
    options = problem.options
    _require_suitable(problem)
    validation = Validation.affordable(problem)
    (features, terms), *by_fold = Design.of_lines(problem).for_each_fold(
        lambda own: (own, own.explicit(problem.rows, Notes())), [None, *validation.folds]
    )
    searched = options.C is None and options.model != "perceptron" and bool(validation.folds)
    trial = _validate(validation, [own for _, own in by_fold], searched) if validation.folds else None
    C, factor, shift = (trial.setting, trial.factor, trial.shift) if trial else (options.C or 1.0, 1.0, 0.0)
    del by_fold
    with progress.stage("Fitting all rows"):
        learner = _fit_population(problem, features, terms, C)
    weights, intercept = _parameters(learner)
    predictor = LinearPredictor(features, factor * weights, factor * intercept + shift)
    fit = _fitting(learner, options, C)
    verdict = str(fit.settings.get("diagnosis"))
    notes = (f"The descent was {verdict} when it stopped. {_ADVICE[verdict]}.",) if verdict in _ADVICE else ()
    return Trained(problem, predictor, validation.held_out(trial), searched or factor != 1.0, fit, notes)


def _require_suitable(problem: Problem) -> None:
    options = problem.options
    for name, suitable in (("model", ("linear",)), ("loss", (None, "squared_error"))):
        if not problem.classes and getattr(options, name) not in suitable:
            raise OptionError(
                f"{options.spelled(name)} does not go with --task regress, and {problem.schema.label.name!r} is read "
                "as a measurement. Leave that option out, or pass --task classify."
            )


def _gives_probabilities(options: Options) -> bool:
    return options.model == "linear" and options.loss in (None, "log_loss")


def _validate(validation: Validation, terms_by_fold: list[Array | CSR], searched: bool) -> Trial[float]:
    """The best trial of C if it is `searched` for, or else the only one."""
    problem = validation.problem
    calibrate = Calibrate.TEMPERATURE if searched else Calibrate.NEVER
    if not _gives_probabilities(problem.options):
        calibrate = Calibrate.MARGIN

    @cache
    def trial(C: float) -> Trial[float]:
        def score_fold(fold: int) -> Array:
            terms = terms_by_fold[fold]
            weights, intercept = _parameters(_fit(problem, terms, problem.folds != fold, C))
            return terms[validation.held[fold]] @ weights + intercept

        with progress.stage(f"Trying C = {C:.3g}"):
            return validation.run(C, score_fold, calibrate)

    if searched:
        best = trial(search(lambda point: trial(point[0]).credible_loss, (1.0,), least_gain=_LEAST_GAIN).best[0])
    else:
        best = trial(problem.options.C or 1.0)
    return validation.shrunk(best) if calibrate is Calibrate.MARGIN and problem.classes else best


def _fit(problem: Problem, terms: Array | CSR, rows: Array | slice, C: float) -> Learner:
    weights = problem.weights[rows]
    with _errors_naming_flags():
        return _learner(problem, alpha=1 / (C * weights.sum())).fit(terms[rows], problem.targets[rows], weights)


def _fit_population(problem: Problem, features: Features, terms: Array | CSR, C: float) -> Learner:
    population, dense = problem.population, isinstance(terms, np.ndarray)
    of_sample = partial(shard_of, terms, problem.targets, problem.weights)
    shards = population.shuffled(of_sample, features, dense, lambda rows: shard_of(*rows), problem.family)
    checkpoint = population.checkpoint(features.n_terms, C)
    learner: Learner = checkpoint.load() or _learner(problem, alpha=1 / (C * population.weight))
    with _errors_naming_flags(), checkpoint.saving(lambda _: learner):
        return learner.fit_shards(shards, problem.n_outputs)


@contextmanager
def _errors_naming_flags() -> Iterator[None]:
    """Report a divergence in terms of `--rate`, and silence the estimators' own warnings."""
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the last fit's becomes a note
            yield
    except DivergenceError as error:
        raise DivergenceError(f"--rate is too high. {error}") from None


def _learner(problem: Problem, alpha: float) -> Learner:
    options = problem.options
    chosen: dict[str, Any] = {"eta0": options.rate, "max_iter": options.epochs}
    shared: dict[str, Any] = {"fit_intercept": not options.no_intercept, "random_state": options.seed}
    if options.model == "perceptron":
        return Perceptron(average=True, **_given(chosen), **shared)
    chosen |= {"loss": options.loss, "learning_rate": options.schedule, "tol": options.given.get("tol")}
    return (SGDClassifier if problem.classes else SGDRegressor)(
        penalty="elasticnet" if options.l1_ratio else "l2",
        alpha=alpha,
        l1_ratio=options.l1_ratio,
        solver=options.solver if options.solver in ("momentum", "adam") else "sgd",
        batch_size={"gd": None, "sgd": 1}.get(options.solver, options.batch_size or 100),
        **_given(chosen),
        **shared,
    )


def _given(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


def _parameters(learner: Learner) -> tuple[Array, Array]:
    return np.atleast_2d(learner.coef_).T.astype(np.float64, order="C"), np.atleast_1d(learner.intercept_)


def _fitting(learner: Learner, options: Options, C: float) -> Fitting:
    epochs = int(learner.n_iter_)
    if isinstance(learner, Perceptron):
        return Fitting(
            "averaged perceptron",
            {"epochs": epochs, "separated": "yes" if learner.separated_ else "no"},
            converged=bool(learner.separated_),
            curve=TrainingCurve(
                "epoch", "mistakes", np.arange(len(learner.mistakes_)) + 1, np.array(learner.mistakes_)
            ),
        )
    return Fitting(
        f"linear model by {_METHODS[options.solver]}",
        {"loss": learner.loss, "C": C, "rate": learner.eta0_, "epochs": epochs, "diagnosis": learner.diagnosis_},
        converged=learner.diagnosis_ == "converged",
        curve=TrainingCurve(
            "epoch", "training loss", np.arange(len(learner.loss_curve_)), np.array(learner.loss_curve_)
        ),
    )
