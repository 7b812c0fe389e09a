"""How an evaluation reads."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis import formats
from oddsmith.analysis.tables import Section
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.analysis.evaluation.metrics import Evaluation

TITLES = {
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
_LARGEST_CONFUSION = 12  # classes
_MOST_CLASS_LINES, _MOST_GROUP_LINES = 30, 50


def _cells(evaluation: "Evaluation", name: str) -> list[str]:
    """A measure, and its interval."""
    ends = evaluation.intervals.get(name, ())
    return [formats.measure(name, getattr(evaluation, name)), " to ".join(formats.measure(name, end) for end in ends)]


def measures_section(evaluation: "Evaluation", hidden: Collection[str] = ()) -> Section:
    lines = [
        [
            evaluation.titles.get(name, name),
            *_cells(evaluation, name),
            formats.measure(name, evaluation.baseline.get(name)),
        ]
        for name in evaluation.measures
        if name != "calibration_error" and name not in hidden
    ]
    header = ["", "model", "95% interval", "always the mean" if evaluation.accuracy is None else "always guessing"]
    if evaluation.split:
        return Section("Validated", f"on {evaluation.rows:,} held-out rows: {evaluation.split}", header, "<>>>", lines)
    return Section("Tested", f"on {evaluation.rows:,} rows", header, "<>>>", lines)


def groups_section(by: str, groups: Mapping[str, "Evaluation"], measures: Sequence[str]) -> Section:
    largest = set(sorted(groups, key=lambda name: -groups[name].rows)[:_MOST_GROUP_LINES])
    lines = [
        [name, f"{own.rows:,}", *(cell for measure in measures for cell in _cells(own, measure))]
        for name, own in groups.items()
        if name in largest
    ]
    header = ["", "rows", *(title for name in measures for title in (TITLES.get(name, name), "95% interval"))]
    smaller = len(groups) - len(largest)
    footer = [f"and {smaller:,} smaller (--json has them all)"] if smaller else []
    return Section("Groups", f"by {by}", header, "<" + ">" * (len(header) - 1), lines, footer)


def confusion_section(confusion: Array, classes: Sequence[str]) -> Section:
    if len(classes) > _LARGEST_CONFUSION:
        return _classes_section(confusion, classes)
    lines = [
        [name, *map(formats.count, row), formats.share(row[k], row.sum())]
        for k, (name, row) in enumerate(zip(classes, confusion, strict=True))
    ]
    lines.append(["precision", *map(formats.share, confusion.diagonal(), confusion.sum(axis=0)), ""])
    detail = "of true classes (down) with predictions (across)"
    return Section("Confusion", detail, ["", *classes, "recall"], "<" + ">" * (len(classes) + 1), lines)


def _classes_section(confusion: Array, classes: Sequence[str]) -> Section:
    """For more classes than a square table has room for."""
    mistakes = confusion - np.diag(confusion.diagonal())
    shown = np.sort(np.argsort(-mistakes.sum(axis=1), kind="stable")[:_MOST_CLASS_LINES])
    which = f"the {len(shown)} classes with the most mistakes" if len(shown) < len(classes) else "each class"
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
    header = ["", "rows", "recall", "precision", "most often taken for"]
    return Section("Confusion", f"of {which} (--json has the whole table)", header, "<>>><", lines)


def confidence_section(by_confidence: Array) -> Section:
    lines = [[f"{least:g}", f"{kept:.1%}", f"{right:.1%}"] for least, kept, right in by_confidence]
    detail = "if rows are kept only where the likeliest class reaches this probability"
    return Section("Confidence", detail, ["confidence", "rows kept", "accuracy"], ">>>", lines)


def thresholds_section(table: list[dict[str, float]], in_use: float | None, positive: str) -> Section:
    heading = "Thresholds", f"on the probability of {positive}"
    if not table:
        return Section(*heading, footer=["No row reaches a probability of 0.1."])
    lines = [
        [*(format(value, _STYLES[name]) for name, value in line.items()), "<- in use" * (line["threshold"] == in_use)]
        for line in table
    ]
    return Section(*heading, [*(TITLES.get(name, name) for name in table[0]), ""], ">" * len(table[0]) + "<", lines)
