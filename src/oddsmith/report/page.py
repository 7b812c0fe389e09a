"""The report: one HTML file that needs nothing else."""

from typing import Any

import jinja2
import numpy as np
from jinja2.filters import do_mark_safe

from oddsmith import __version__
from oddsmith.analysis.evaluation.decisions import threshold_for
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.formats import count, figure, measure, setting, share, tag_cells
from oddsmith.report import effects, formats, performance
from oddsmith.report.contents import Contents
from oddsmith.report.svg import Drawer
from oddsmith.support.terminal import counted, printable

_MEASURES = {
    "accuracy": ("Accuracy", "The share of rows classed rightly."),
    "top_3_accuracy": ("Top-3 accuracy", "The share of labels among the three likeliest classes."),
    "micro_f1": ("Micro F1", "Precision and recall in one, over all tags together."),
    "macro_f1": ("Macro F1", "Precision and recall in one, where a rare label counts as much as a common one."),
    "log_loss": ("Log loss", "How far off the probabilities are. Lower is better."),
    "auc": ("AUC", "How often a positive row ranks above a negative one."),
    "cost": ("Mean cost", "The cost of the decisions, per row."),
    "rmse": ("RMSE", "The root of the mean squared error."),
    "mae": ("Mean absolute error", "The average size of a miss."),
    "r2": ("R²", "The share of the variance that is explained."),
    "deviance": ("Mean deviance", "The loss of the model's family. Lower is better."),
    "total_ratio": ("Predicted ÷ observed", "The total of the predictions over the total of the labels."),
    "coverage": ("Coverage", "The share of labels inside their 90% prediction intervals."),
}
_FOR_TAGS = {"accuracy": ("Exact match", "The share of rows whose tags are all right.")}


def render(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oddsmith.report"),
        autoescape=True,
        finalize=lambda value: printable(value, keep_lines=True) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(column=formats.column, count=count, figure=figure, setting=setting, counted=counted)
    environment.filters.update(breakable=_breakable)
    evaluation = contents.evaluation
    return environment.get_template("page.html").render(
        vars(contents),
        tested=contents.tested,
        evaluation=evaluation,
        slider=evaluation and _slider(evaluation),
        measures=_MEASURES | _FOR_TAGS if contents.task == "tags" else _MEASURES,
        tag_cells=tag_cells,
        measure=measure,
        share=share,
        svg=Drawer(),
        performance=performance,
        effects=effects,
        version=__version__,
    )


def _breakable(name: str) -> str:
    """A browser would break a long name_like_this in the middle of a word."""
    return do_mark_safe("_<wbr>").join(printable(name, keep_lines=True).split("_"))


def _slider(evaluation: Evaluation) -> dict[str, Any] | None:
    if (counts := evaluation.thresholds) is None:
        return None
    return {
        "thresholds": counts.threshold.tolist(),
        "hits": counts.true_positives.tolist(),
        "alarms": counts.false_positives.tolist(),
        "costs": (1 - np.eye(2) if evaluation.costs is None else evaluation.costs).tolist(),
        "start": threshold_for(evaluation.costs) or 0.5,
    }
