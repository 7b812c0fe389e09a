"""From labelled rows to a model: read, split, check, fit and sum up."""

from contextlib import ExitStack
from dataclasses import fields
from difflib import get_close_matches
from importlib import import_module
from itertools import chain
from typing import Any

import numpy as np

from oddsmith.analysis.decisions import cost_matrix
from oddsmith.analysis.metrics import Evaluation, evaluate
from oddsmith.core import progress
from oddsmith.core.errors import OptionError
from oddsmith.core.memory import Budget
from oddsmith.core.types import Array
from oddsmith.data.inference import learn_schema
from oddsmith.data.options import Reading, Roles
from oddsmith.data.sources import BATCH_BYTES, batches, can_read_again
from oddsmith.data.table import concatenate
from oddsmith.model.explain.study import study
from oddsmith.model.large.footprint import drained, read_while_fitting
from oddsmith.model.model import Model, tell
from oddsmith.model.options import Options, size_in_bytes
from oddsmith.model.problem import Problem, Trained
from oddsmith.model.profiles import profile_columns
from oddsmith.model.recipe.leaks import check_leaks
from oddsmith.model.splitting import describe_split, note_rare_classes, problem_of
from oddsmith.model.summary import Summary

TRAINERS = {  # each of these modules has `train(problem) -> Trained`
    "linear": "oddsmith.model.recipe.linear",
    "descent": "oddsmith.model.descent",
    "perceptron": "oddsmith.model.descent",
    "mlp": "oddsmith.model.mlp.training",
    "knn": "oddsmith.model.knn",
    "best": "oddsmith.model.best",
}


def train(data: Any, label: str | None = None, **settings: Any) -> Model:
    """Learn to predict the column `label` of a file, a folder, several files, or a Polars or pandas frame.

    The settings are the options of `oddsmith train`, with underscores for hyphens: `C=10`, `drop=["id"]`,
    `model="mlp"`, `cost="balanced"`, `separator=";"` and so on.
    """
    options, reading = _sort_settings({"label": label, **settings})
    with ExitStack() as closing:
        with progress.stage("Reading"):
            problem = read_problem(data, options, reading, closing)
        costs = cost_matrix(options.cost, problem.schema.label, problem.base_rates)
        with progress.stage("Checking for leaks"):
            leaks = check_leaks(problem)
        with progress.stage("Training"):
            trained = import_module(TRAINERS[options.trainer]).train(problem)
    model = Model(problem.schema, trained.predictor, costs, summarise(problem, trained, costs, leaks))
    tell(model.notes)
    return model


def _sort_settings(settings: dict[str, Any]) -> tuple[Options, Reading]:
    for_training, for_reading = ({option.name for option in fields(kind)} for kind in (Options, Reading))
    for name in settings.keys() - for_training - for_reading:
        close = get_close_matches(name, for_training | for_reading, n=1)
        remedy = f"Did you mean {close[0]!r}?" if close else "`oddsmith train --help` lists them."
        raise OptionError(f"train has no option {name!r}. {remedy}")
    return (
        Options(**{name: value for name, value in settings.items() if name in for_training}),
        Reading(**{name: value for name, value in settings.items() if name in for_reading}),
    )


def read_problem(data: Any, options: Options, reading: Reading, closing: ExitStack) -> Problem:
    """All the rows if they fit in memory, or else a sample of them. Any cluster is held until `closing` ends."""
    roles = Roles(**{role.name: getattr(options, role.name) for role in fields(Roles)})
    budget, tables = Budget.of(size_in_bytes(options.memory) if options.memory else None), None
    if options.cluster is None:
        tables = batches(data, reading, label=options.label, size=min(BATCH_BYTES, budget.block))
        room = budget.work if options.memory or not options.needing_memory else np.inf
        head, is_all = read_while_fitting(tables, room, options.label)
        if is_all:
            schema = learn_schema(table := concatenate(head), roles)
            return problem_of(schema.apply(table, labelled=True), schema, options)
        tables, head = None if can_read_again(data) else chain(drained(head), tables), []
    from oddsmith.model.large.reading import sample_problem
    from oddsmith.model.large.spill import Portion

    return sample_problem(Portion(data, reading, roles, budget, begun=tables), options, closing)


def summarise(problem: Problem, trained: Trained, costs: Array | None, leaks: list[str]) -> Summary:
    schema, options = problem.schema, problem.options
    validated = ~np.isnan(trained.held_out[:, 0])
    split, validation = describe_split(problem, validated), None
    population, n_rows = problem.population, len(problem.targets)
    if population and population.n_rows > n_rows:
        split += f", in a sample of {n_rows:,}"
    if validated.sum() > 1:
        groups = None if problem.groups is None else problem.groups[validated]
        validation = evaluate(problem.outcomes(trained.held_out, costs), problem.base_rates, costs, groups)
    return Summary(
        rows=population.n_rows if population else n_rows,
        options=tuple(options.spelled(name) for name in options.given),
        base_rates=problem.base_rates,
        split=split,
        validation=validation,
        tuned=trained.tuned,
        fit=trained.fit,
        profiles=profile_columns(problem.rows, schema.kinds()) if schema.layout == "table" else (),
        findings=study(problem, trained),
        notes=(
            *schema.notes,
            *leaks,
            *note_rare_classes(problem, validated),
            *trained.notes,
            *(population.finish(n_rows) if population else ()),
            *_note_verdict(validation, split),
        ),
    )


def _note_verdict(validation: Evaluation | None, split: str) -> list[str]:
    if validation is None:
        return [f"The model is neither tuned nor validated: {split}."]
    loss = "rmse" if validation.log_loss is None else "log_loss"
    if validation.measures[loss] < validation.baseline[loss]:
        return []
    return ["On validation rows the model does no better than one that ignores every column."]
