"""How a trained model reads: what `oddsmith train` prints."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from oddsmith.analysis import formats
from oddsmith.analysis.evaluation.decisions import threshold_for
from oddsmith.analysis.tables import Section
from oddsmith.data.schema.labels import Label
from oddsmith.data.schema.schema import KINDS, Schema
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Model

_ROLES = ("exposure", "weight", "group", "time")
_LINE = 96  # characters of names in a line
_LINES_PER_KIND = 4


def training_sections(model: "Model") -> Iterator[Section]:
    summary, label = model.summary, model.schema.label
    target = _describe_classes(label, summary.base_rates) if label.classes else "a measurement, so a regression"
    lines = [["label", f"{label.name}: {target}"], *_column_lines(model.schema)]
    yield Section("Read", f"{summary.rows:,} rows", (), "<<", lines)
    if summary.fit.compared:
        yield _comparison(model)
    if model.validation:
        caveat = (
            "These rows also tuned the model, so `oddsmith test` on new rows has the last word."
            if summary.tuned
            else "Nothing was tuned on these rows."
        )
        yield model.validation.brief()._replace(footer=[caveat])
    yield Section("Fitted", summary.fit.method, footer=list(_fit_lines(model)))


def _describe_classes(label: Label, shares: Array) -> str:
    classes, noun = label.classes, "tags" if label.task == "tags" else "classes"
    if len(classes) <= 6:
        each = ", ".join(f"{name} {share:.1%}" for name, share in zip(classes, shares, strict=True))
        return f"tags {each}" if label.task == "tags" else each
    most, least = int(shares.argmax()), int(shares.argmin())
    return f"{len(classes):,} {noun}, from {classes[most]} {shares[most]:.1%} to {classes[least]} {shares[least]:.1%}"


def roles_of(schema: Schema) -> dict[str, str]:
    """The name of the column in each role that has one."""
    return {role: own.name for role in _ROLES if (own := getattr(schema, role))}


def _column_lines(schema: Schema) -> list[list[str]]:
    if schema.indices is not None:
        return [["number", f"{len(schema.indices):,} {schema.layout} columns"]]
    roles = roles_of(schema)
    names = {kind: schema.names(kind) for kind in KINDS}
    names["ignored"] = [name for name in names["ignored"] if name not in roles.values()]
    lines = [["" if at else kind, line] for kind in KINDS for at, line in enumerate(_wrapped(names[kind]))]
    return [*lines, *map(list, roles.items())]


def _wrapped(names: Sequence[str]) -> list[str]:
    lines: list[str] = []
    for position, name in enumerate(names):
        if lines and len(lines[-1]) + len(name) < _LINE:
            lines[-1] += f", {name}"
        elif len(lines) == _LINES_PER_KIND:
            lines[-1] += f" and {len(names) - position:,} more"
            break
        else:
            lines.append(name)
    return [line + "," for line in lines[:-1]] + lines[-1:]


def _comparison(model: "Model") -> Section:
    lines = [
        [
            own.model,
            formats.figure(own.loss),
            formats.figure(own.std_error),
            formats.measure("accuracy", own.accuracy),
            "" if own.weight is None else f"{own.weight:.0%}",
            f"{own.seconds:,.1f} s",
        ]
        for own in model.summary.fit.compared
    ]
    if len(model.classes):
        loss, accuracy = "log loss", "accuracy"
    else:
        loss, accuracy = "squared error" if model.response.family.is_quadratic else "mean deviance", ""
    header = ["", loss, "std. error", accuracy, "weight", "time"]
    return Section("Compared", "on the same validation rows", header, "<>>>>>", lines)


def _fit_lines(model: "Model") -> Iterator[str]:
    fit = model.summary.fit
    if fit.settings:
        yield ", ".join(f"{name} = {formats.setting(value)}" for name, value in fit.settings.items())
    if fit.gap is not None:
        verdict = "certified" if fit.converged else "NOT certified: more than --tol"
        yield f"gap to the optimum at most {fit.gap:.1e} ({verdict})"
    if model.costs is not None:
        yield _describe_decision(model.costs, model.schema.label.classes)


def _describe_decision(costs: Array, classes: Sequence[str]) -> str:
    if len(classes) == 2 and (threshold := threshold_for(costs)) is not None:
        return f"by the costs, predicts {classes[1]} from a probability of {threshold:.3g}"
    return "predicts the class of least expected cost"
