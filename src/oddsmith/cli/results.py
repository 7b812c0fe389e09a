"""How the results of the verbs read."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from oddsmith.analysis.evaluation.decisions import threshold_for
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.evaluation.tags import TagEvaluation
from oddsmith.analysis.explanation import Explanation
from oddsmith.cli.screen import Screen
from oddsmith.data.notes import tell
from oddsmith.data.schema.labels import Label
from oddsmith.data.schema.schema import KINDS, Schema
from oddsmith.model.explain.reasons import NeighborBatch, ReasonBatch
from oddsmith.model.model import Model
from oddsmith.model.summary import Fitting
from oddsmith.report import formats
from oddsmith.support.threads import pipelined
from oddsmith.support.types import Array

_TITLES = {
    "top_3_accuracy": "top-3 accuracy",
    "micro_f1": "micro F1",
    "macro_f1": "macro F1",
    "log_loss": "log loss",
    "auc": "AUC",
    "cost": "mean cost",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
    "deviance": "mean deviance",
    "total_ratio": "predicted / observed",
    "coverage": "in 90% intervals",
}
_STYLES = {"threshold": ".3g", "flagged": ".1%", "precision": ".1%", "recall": ".1%", "lift": ".2f", "cost": ".4f"}
_LINE = 96  # characters of names in a line
_LINES_PER_KIND = 4
_LARGEST_CONFUSION = 12  # classes
_MOST_CLASS_LINES, _MOST_TAG_LINES = 30, 100
_WRITERS = 3  # threads that turn reasons into text; more would wait for the one that finds them


def training_json(model: Model) -> dict[str, Any]:
    summary, fit = model.summary, model.summary.fit
    validation = None
    if summary.validation:
        validation = summary.validation.to_dict() | {"split": summary.split, "tuned": summary.tuned}
    return {
        "rows": summary.rows,
        "label": model.schema.label.name,
        "task": model.schema.label.task,
        "family": None if model.schema.label.classes else model.response.family_name,
        "classes": model.schema.label.classes,
        "columns": model.columns,
        "validation": validation,
        "method": fit.method,
        "settings": fit.settings,
        "gap": fit.gap,
        "converged": fit.converged,
    } | ({"compared": [asdict(candidate) for candidate in fit.compared]} if fit.compared else {})


def show_training(screen: Screen, model: Model) -> None:
    summary, label = model.summary, model.schema.label
    screen.heading("Read", f"{summary.rows:,} rows")
    target = _describe_classes(label, summary.base_rates) if label.classes else "a measurement, so a regression"
    screen.table([["label", f"{label.name}: {target}"], *_column_lines(model.schema)], "<<")
    if summary.fit.compared:
        _show_comparison(screen, model)
    if summary.validation:
        screen.heading("Validated", f"on {summary.validation.rows:,} held-out rows: {summary.split}")
        _show_measures(screen, summary.validation, brief=True)
        screen.line(
            "These rows also tuned the model, so `oddsmith test` on new rows has the last word."
            if summary.tuned
            else "Nothing was tuned on these rows."
        )
    screen.heading("Fitted", summary.fit.method)
    _show_fit(screen, summary.fit)
    if model.costs is not None:
        screen.line(_describe_decision(model.costs, label.classes))


def _describe_classes(label: Label, shares: Array) -> str:
    classes, noun = label.classes, "tags" if label.task == "tags" else "classes"
    if len(classes) <= 6:
        each = ", ".join(f"{name} {share:.1%}" for name, share in zip(classes, shares, strict=True))
        return f"tags {each}" if label.task == "tags" else each
    most, least = int(shares.argmax()), int(shares.argmin())
    return f"{len(classes):,} {noun}, from {classes[most]} {shares[most]:.1%} to {classes[least]} {shares[least]:.1%}"


def _column_lines(schema: Schema) -> list[list[str]]:
    if schema.indices is not None:
        return [["number", f"{len(schema.indices):,} {schema.layout} columns"]]
    return [["" if at else kind, line] for kind in KINDS for at, line in enumerate(_wrapped(schema.names(kind)))]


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


def _show_comparison(screen: Screen, model: Model) -> None:
    screen.heading("Compared", "on the same validation rows")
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
    screen.table(lines, "<>>>>>", ["", loss, "std. error", accuracy, "weight", "time"])


def _show_fit(screen: Screen, fit: Fitting) -> None:
    if fit.settings:
        screen.line(", ".join(f"{name} = {formats.setting(value)}" for name, value in fit.settings.items()))
    if fit.gap is not None:
        verdict = "certified" if fit.converged else "NOT certified: more than --tol"
        screen.line(f"gap to the optimum at most {fit.gap:.1e} ({verdict})")


def _describe_decision(costs: Array, classes: Sequence[str]) -> str:
    if len(classes) == 2 and (threshold := threshold_for(costs)) is not None:
        return f"by the costs, predicts {classes[1]} from a probability of {threshold:.3g}"
    return "predicts the class of least expected cost"


def show_test(screen: Screen, evaluation: Evaluation, classes: Sequence[str]) -> None:
    screen.heading("Tested", f"on {evaluation.rows:,} rows")
    _show_measures(screen, evaluation, brief=False)
    if isinstance(evaluation, TagEvaluation):
        _show_tags(screen, evaluation)
    if evaluation.confusion is not None:
        show = _show_confusion if len(classes) <= _LARGEST_CONFUSION else _show_classes
        show(screen, evaluation.confusion, classes)
    if evaluation.by_confidence is not None:
        screen.heading("Confidence", "if rows are kept only where the likeliest class reaches this probability")
        lines = [[f"{least:g}", f"{kept:.1%}", f"{right:.1%}"] for least, kept, right in evaluation.by_confidence]
        screen.table(lines, ">>>", ["confidence", "rows kept", "accuracy"])
    if evaluation.thresholds is not None:
        screen.heading("Thresholds", f"on the probability of {classes[1]}")
        _show_thresholds(screen, evaluation.thresholds.table(evaluation.costs), threshold_for(evaluation.costs))


def _show_measures(screen: Screen, evaluation: Evaluation, *, brief: bool) -> None:
    hidden = ("calibration_error", *(("top_3_accuracy", "macro_f1") if brief else ()))
    titles = _TITLES
    if isinstance(evaluation, TagEvaluation):
        hidden, titles = hidden[:1], _TITLES | {"accuracy": "exact match"}
    lines = [
        [
            titles.get(name, name),
            formats.measure(name, value),
            " to ".join(formats.measure(name, end) for end in evaluation.intervals.get(name, ())),
            formats.measure(name, evaluation.baseline.get(name)),
        ]
        for name, value in evaluation.measures.items()
        if name not in hidden
    ]
    guess = "always the mean" if evaluation.accuracy is None else "always guessing"
    screen.table(lines, "<>>>", ["", "model", "95% interval", guess])


def _show_tags(screen: Screen, evaluation: TagEvaluation) -> None:
    shown = sorted(evaluation.by_tag, key=lambda line: -line["rows"])[:_MOST_TAG_LINES]
    cut = len(shown) < len(evaluation.tags)
    screen.heading("Tags", f"the {len(shown)} commonest (--json has them all)" if cut else "commonest first")
    lines = [[line["tag"], *formats.tag_cells(line)] for line in shown]
    screen.table(lines, "<>>>>>", ["", "rows", "precision", "recall", "F1", "threshold"])


def _show_confusion(screen: Screen, confusion: Array, classes: Sequence[str]) -> None:
    screen.heading("Confusion", "of true classes (down) with predictions (across)")
    lines = [
        [name, *map(formats.count, row), formats.share(row[k], row.sum())]
        for k, (name, row) in enumerate(zip(classes, confusion, strict=True))
    ]
    lines.append(["precision", *map(formats.share, confusion.diagonal(), confusion.sum(axis=0)), ""])
    screen.table(lines, "<" + ">" * (len(classes) + 1), ["", *classes, "recall"])


def _show_classes(screen: Screen, confusion: Array, classes: Sequence[str]) -> None:
    """For more classes than a square table has room for."""
    mistakes = confusion - np.diag(confusion.diagonal())
    shown = np.sort(np.argsort(-mistakes.sum(axis=1), kind="stable")[:_MOST_CLASS_LINES])
    which = f"the {len(shown)} classes with the most mistakes" if len(shown) < len(classes) else "each class"
    screen.heading("Confusion", f"of {which} (--json has the whole table)")
    lines = [
        [
            classes[k],
            formats.count(confusion[k].sum()),
            formats.share(confusion[k, k], confusion[k].sum()),
            formats.share(confusion[k, k], confusion[:, k].sum()),
            f"{classes[mistakes[k].argmax()]} ({formats.count(mistakes[k].max())})" if mistakes[k].any() else "",
        ]
        for k in shown
    ]
    screen.table(lines, "<>>><", ["", "rows", "recall", "precision", "most often taken for"])


def _show_thresholds(screen: Screen, table: list[dict[str, float]], in_use: float | None) -> None:
    lines = []
    for line in table:
        cells = [format(value, _STYLES[name]) for name, value in line.items()]
        lines.append([*cells, "<- in use" if line["threshold"] == in_use else ""])
    if lines:
        screen.table(lines, ">" * len(table[0]) + "<", [*(_TITLES.get(name, name) for name in table[0]), ""])
    else:
        screen.line("No row reaches a probability of 0.1.")


def show_explanation(screen: Screen, explanation: Explanation, everything: bool) -> None:
    tell(explanation.notes)
    if screen.as_json:
        screen.json(explanation.to_dict())
        return
    for title, detail, header, align, rows, footer in explanation.sections(everything=everything):
        screen.heading(title, detail)
        screen.table(rows, align, header)
        for line in footer:
            screen.line(line)


def show_rows(screen: Screen, model: Model, batches: Iterable[ReasonBatch | NeighborBatch], everything: bool) -> None:
    if screen.as_json:
        for rows in pipelined(lambda batch: batch.to_json(), batches):
            screen.json_items("rows", rows)
        terms = model.explainer.terms()
        screen.json({"terms": [term.to_dict(model.link) for term in terms]})
        return
    texts = pipelined(lambda batch: (batch.heading, *batch.to_text(everything=everything)), batches, _WRITERS)
    heading, header, lines = next(texts)
    screen.heading(*heading)
    screen.laid_out(lines, header)
    for _, _, lines in texts:
        screen.laid_out(lines)
