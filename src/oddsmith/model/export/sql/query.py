"""A linear model as one SELECT, with the columns that `predict` writes."""

import csv
import math
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
from sqlglot import exp

import oddsmith
from oddsmith.core.elementwise import LARGEST_EXPONENT
from oddsmith.model.export.sql.dialects import Database, database_named
from oddsmith.model.export.sql.expressions import Sql, case, column, in_groups, minus, over, plus, text, times, total
from oddsmith.model.export.sql.scores import add_scores
from oddsmith.model.export.sql.steps import Steps
from oddsmith.support.errors import ExportError, OptionError
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Model

DEFAULT_TABLE = "data"


def write_query(model: "Model", dialect: str | None, table: str | None, keep: Sequence[str]) -> str:
    database, formula = database_named(dialect), model.predictor.formula()
    classes = model.schema.label.classes
    outputs = ["prediction", *(f"p_{name}" for name in classes)]
    _require_distinct_names(database, model.schema.expected.needed, keep, outputs)
    steps = Steps(database, _table_named(DEFAULT_TABLE if table is None else table), keep)
    scores = add_scores(steps, model.schema, formula, model.predictor.n_outputs)
    names = [steps.name(f"score {name}") for name in classes] if len(scores) > 1 else [steps.name("score")]
    steps.add("scores", dict(zip(names, scores, strict=True)))
    if not classes:
        results = [_estimate(steps, model, column(names[0]))]
    elif (thresholds := getattr(model, "thresholds", None)) is not None:
        results = _tags(steps, model, names, thresholds)
    else:
        results = _classes(steps, model, names)
    written = steps.finish(dict(zip(outputs, results, strict=True)))
    if "\0" in written:
        raise ExportError("A name or level with a NUL character, which SQL cannot hold,", "Export to an .onnx file")
    return f"-- Written by Oddsmith {oddsmith.__version__} for {database.name}.\n{written}\n"


def _table_named(name: str) -> exp.Table:
    """Dots part a catalogue, a schema and a table, unless they stand between double quotes."""
    parts = next(csv.reader([name], delimiter=".")) if name.isprintable() else []
    if not (0 < len(parts) <= 3 and all(parts)):
        raise OptionError(f"--table must be a name such as customers or sales.customers, not {quoted(name)}.")
    *_, catalogue, schema, table = None, None, *parts
    return exp.table_(str(table), schema, catalogue, quoted=True)


def _require_distinct_names(
    database: Database, inputs: Sequence[str], keep: Sequence[str], outputs: Sequence[str]
) -> None:
    own_outputs = set(map(database.key, outputs))
    for name in keep:
        if not name or database.key(name) in own_outputs:
            raise OptionError(f"--keep {quoted(name)} must name a column of the table, and none of the output's own.")
    seen: dict[str, str] = {}
    for name in inputs:
        if (other := seen.setdefault(database.key(name), name)) != name:
            raise OptionError(
                f"{database.name} cannot tell the columns {quoted(other)} and {quoted(name)} apart. "
                "Rename one and train again, or export to an .onnx file."
            )


def _clipped(steps: Steps, value: Sql, low: float, high: float) -> Sql:
    """Unlike GREATEST and LEAST, this keeps a NULL in every database."""
    ends = [(test, steps.database.literal(end)) for test, end in ((exp.LT, low), (exp.GT, high)) if math.isfinite(end)]
    return case([(test(this=value, expression=end), end) for test, end in ends], value)


def _exp(steps: Steps, value: Sql, high: float = LARGEST_EXPONENT) -> Sql:
    """PostgreSQL stops at an underflow, as at an overflow."""
    return exp.Exp(this=_clipped(steps, value, -LARGEST_EXPONENT, high))


def _sigmoid(steps: Steps, score: Sql) -> Sql:
    one = steps.database.literal(1)
    return over(one, plus(one, _exp(steps, score.this if isinstance(score, exp.Neg) else exp.Neg(this=score))))


def _estimate(steps: Steps, model: "Model", score: Sql) -> Sql:
    response = model.response
    if (link := response.family.link_name) != "identity":
        name = steps.name("mean")
        steps.add("means", {name: _sigmoid(steps, score) if link == "logit" else _exp(steps, score)})
        score = column(name)
    return score if response.low == -math.inf else _clipped(steps, score, response.low, response.high)


def _tags(steps: Steps, model: "Model", scores: list[str], thresholds: Array) -> list[Sql]:
    """The tags that reach their thresholds, in one text, then each tag's probability."""
    chances = {
        steps.name(f"p_{tag}"): _sigmoid(steps, column(own))
        for tag, own in zip(model.schema.label.classes, scores, strict=True)
    }
    steps.add("probabilities", chances)
    pieces = [
        case(
            [(exp.GTE(this=column(name), expression=steps.database.literal(least)), text(f"{model.joiner}{tag}"))],
            text(""),
        )
        for tag, name, least in zip(model.classes.tolist(), chances, thresholds, strict=True)
    ]
    return [
        exp.Substring(this=in_groups(_joined, pieces), start=steps.database.literal(len(model.joiner) + 1)),
        *map(column, chances),
    ]


def _joined(texts: Sequence[Sql]) -> Sql:
    return exp.Paren(this=reduce(lambda first, second: exp.DPipe(this=first, expression=second), texts))


def _classes(steps: Steps, model: "Model", scores: list[str]) -> list[Sql]:
    """The class that `decide` chooses, then each class's probability."""
    labels = [exp.convert(value) for value in model.classes.tolist()]
    names = [steps.name(f"p_{name}") for name in model.schema.label.classes]
    if len(labels) == 2:
        score = column(scores[0])
        chances = [_sigmoid(steps, exp.Neg(this=score)), _sigmoid(steps, score)]
        likeliest = case([(exp.GTE(this=score, expression=steps.database.literal(0)), labels[1])], labels[0])
    else:
        chances, likeliest = _softmax(steps, scores, labels)
    if model.costs is None:
        return [likeliest, *chances]
    steps.add("probabilities", dict(zip(names, chances, strict=True)))
    chances = list(map(column, names))
    costs = {
        steps.name(f"cost of {name}"): total(
            [times(steps.database.literal(own[at]), chances[at]) for at in np.flatnonzero(own)]
        )
        for name, own in zip(model.schema.label.classes, model.costs.T, strict=True)
    }
    steps.add("costs", dict(zip(names, chances, strict=True)) | costs)
    choices = list(zip(map(column, costs), labels, strict=True))
    least = _extreme(exp.Least, list(map(column, costs)))
    return [case(choices[::-1] if len(choices) == 2 else choices, of=least), *chances]


def _softmax(steps: Steps, scores: list[str], labels: list[Sql]) -> tuple[list[Sql], Sql]:
    """Each class's probability, and the likeliest class."""
    best, likeliest, summed = map(steps.name, ("best score", "likeliest", "total odds"))
    columns = list(map(column, scores))
    steps.add("ranked", dict(zip(scores, columns, strict=True)) | {best: _extreme(exp.Greatest, columns)})
    odds = {
        steps.name(f"odds {label.name}"): _exp(steps, minus(own, column(best)), math.inf)
        for own, label in zip(columns, labels, strict=True)
    }
    steps.add("odds", odds | {likeliest: case(zip(columns, labels, strict=True), of=column(best))})
    steps.add("summed", {name: column(name) for name in (*odds, likeliest)} | {summed: total(list(map(column, odds)))})
    return [over(column(name), column(summed)) for name in odds], column(likeliest)


def _extreme(function: type[exp.Greatest | exp.Least], values: list[Sql]) -> Sql:
    return in_groups(lambda group: function(this=group[0], expressions=list(group[1:]), ignore_nulls=True), values)
