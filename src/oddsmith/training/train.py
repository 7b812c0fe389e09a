"""From labelled rows to a model: read, split, check, fit and sum up."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oddsmith.analysis.evaluation.decisions import cost_matrix
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.data.notes import tell
from oddsmith.model.model import Model
from oddsmith.model.summary import Summary
from oddsmith.support import progress
from oddsmith.support.errors import OptionError
from oddsmith.training.held_out import note_rows_not_held_out, require_held_out_path, worst_held_out, write_held_out
from oddsmith.training.keywords import KEYWORDS, Keywords, require_known, show_keywords, typed_as
from oddsmith.training.leaks import check_leaks
from oddsmith.training.placeholders import check_far_values
from oddsmith.training.pretrained import with_meanings
from oddsmith.training.problem import Problem, Trained
from oddsmith.training.profiling import profile_rows
from oddsmith.training.reading import read_problem
from oddsmith.training.residuals import learn_spread
from oddsmith.training.splitting import describe_split, note_rare_classes
from oddsmith.training.trainers import run_trainer


@dataclass(frozen=True)
class _Data:
    data: Any


@dataclass(frozen=True)
class _Arguments(Keywords, _Data):
    """The signature of `train`, for type checkers. A dataclass lists its last base's fields first, so `data` leads."""


@typed_as(_Arguments)
def train(data: Any, label: str | None = None, **settings: Any) -> Model:
    """Learn to predict the column `label` of a file, a folder, several files, or a Polars or pandas frame.

    The settings are the options of `oddsmith train`, with underscores for hyphens: `C=10`, `drop=["id"]`,
    `model="mlp"`, `cost="balanced"`, `separator=";"` and so on. For X and y apart, use `Classifier` or `Regressor`.
    """
    _require_no_labels_apart(label, settings)
    require_known(settings, KEYWORDS, "train")
    options, reading = Keywords(label, **settings).split()
    require_held_out_path(data, options)
    with ExitStack() as closing:
        with progress.stage("Reading"):
            problem = read_problem(data, options, reading, closing)
        model = train_on(problem)
    tell(model.notes)
    return model


show_keywords(train, KEYWORDS)


def _require_no_labels_apart(label: Any, settings: dict[str, Any]) -> None:
    if "y" in settings or (isinstance(label, Iterable) and not isinstance(label, str | tuple | os.PathLike)):
        raise OptionError(
            "--label must be a column's name, as in train(frame, label='churned'), not the labels themselves. "
            "For X and y apart, use oddsmith.Classifier().fit(X, y) or oddsmith.Regressor().fit(X, y)."
        )


def train_on(problem: Problem, *, stop_at_leaks: bool = True) -> Model:
    """Check the columns, fit and sum up. The model's notes are left for the caller to tell."""
    options = problem.options
    costs = cost_matrix(options.cost, problem.schema.label, problem.base_rates)
    with progress.stage("Checking the columns"):
        warnings = check_leaks(problem if stop_at_leaks else _with_declared_kinds(problem))
        warnings += check_far_values(problem)
    problem = with_meanings(problem)
    with progress.stage("Training"):
        trained = run_trainer(problem.trainer, problem)
    problem, held_out = trained.problem, trained.held_out
    spread, summary = learn_spread(problem, held_out), _summarise(trained, trained.evaluation(costs), warnings)
    model = trained.model(summary, costs, spread, worst_held_out(problem, held_out))
    if options.held_out:
        write_held_out(model, problem, held_out)
    return model


def _with_declared_kinds(problem: Problem) -> Problem:
    """As if the user had named each column's kind, so that one which gives the label away gets only a note."""
    columns = [replace(column, declared=True) for column in problem.schema.columns]
    return replace(problem, schema=replace(problem.schema, columns=columns))


def _summarise(trained: Trained, validation: Evaluation | None, warnings: list[str]) -> Summary:
    problem = trained.problem
    schema, options = problem.schema, problem.options
    validated = ~np.isnan(trained.held_out[:, 0])
    split = problem.population.describe_sample(describe_split(problem, validated))
    findings = trained.predictor.explainer(schema, trained.findings).study(problem.rows, problem.weights)
    profiles, derived_profiles = profile_rows(trained, findings.importances)
    return Summary(
        rows=problem.population.n_rows,
        options=tuple(options.spelled(name) for name in options.given if name != "held_out"),
        base_rates=problem.base_rates,
        split=split,
        validation=validation,
        tuned=trained.tuned,
        fit=replace(trained.fit, settings=problem.family.settings | trained.fit.settings),
        profiles=profiles,
        derived_profiles=derived_profiles,
        findings=findings,
        notes=(
            *schema.notes,
            *filter(None, [problem.repeats_note]),
            *warnings,
            *_note_family(problem),
            *note_rare_classes(problem, validated),
            *note_rows_not_held_out(problem, trained.held_out),
            *trained.notes,
            *problem.population.finish(),
            *_note_validation(validation, split),
        ),
    )


def _note_family(problem: Problem) -> list[str]:
    if problem.options.family != "auto" or problem.classes or problem.family.is_quadratic:
        return []
    why = "the validation rows" if problem.family_is_settled else "the label and its exposure"
    return [f"The {problem.family.name} family suits {why} best. To choose another, pass --family."]


def _note_validation(validation: Evaluation | None, split: str) -> list[str]:
    if validation is None:
        return [f"The model is neither tuned nor validated: {split}."]
    loss = next(name for name in ("log_loss", "deviance", "rmse") if name in validation.measures)
    if validation.measures[loss] < validation.baseline[loss]:
        return []
    return ["On validation rows the model does no better than one that ignores every column."]
