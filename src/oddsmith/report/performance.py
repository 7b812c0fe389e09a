"""Plots of how good a model is. An `Evaluation` is `model.validation`, or what `model.test` returns."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from oddsmith.analysis.evaluation.decisions import threshold_for
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.formats import count
from oddsmith.analysis.tables import width_of
from oddsmith.report import formats
from oddsmith.report.style import (
    BLUE,
    FAINT,
    FONT_SIZE,
    INK,
    LITERAL,
    MUTED,
    RED,
    SERIES,
    colour,
    legend_above,
    name_rows,
    prepare,
    reference_line,
    show_shares,
)
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array

_SHADES = LinearSegmentedColormap.from_list("shades", ["white", BLUE])
_MOST_COUNTED_CLASSES = 12
MOST_NAMED_CLASSES = 200


def calibration(evaluation: Evaluation, ax: Axes | None = None) -> Axes:
    """What was predicted against what happened. Larger dots stand for more rows."""
    if (bins := evaluation.reliability) is None:
        raise OptionError("This evaluation has no calibration bins. Use one from model.test.")
    if evaluation.log_loss is None:
        ax = prepare(ax, "Mean prediction", "Mean outcome", grid="xy")
    else:
        two = evaluation.confusion is None or len(evaluation.confusion) == 2  # a tag is there, or is not
        names = ("Predicted probability", "Observed rate") if two else ("Probability of the top class", "Share right")
        show_shares(ax := prepare(ax, *names, grid="xy"))
    ax.plot(bins.predicted, bins.observed, color=BLUE, linewidth=1, alpha=0.5)
    sizes = 10 + 45 * np.sqrt(bins.weight / bins.weight.max())
    ax.scatter(bins.predicted, bins.observed, sizes, BLUE, edgecolors="white", linewidths=0.6, zorder=3, clip_on=False)
    low = float(bins.predicted[0])
    reference_line(ax, (low, low), (high := float(bins.predicted[-1]) + 1e-6 * (abs(low) or 1), high))
    return ax


def residuals(evaluation: Evaluation, ax: Axes | None = None, *, rows: Array | None = None) -> Axes:
    """A regression's outcomes less its predictions: their mean, and bands that hold 50% and 90% of them.

    `rows` adds a dot for each of its pairs of a prediction and an outcome.
    """
    if (bins := evaluation.reliability) is None or evaluation.rmse is None:
        raise OptionError("Residuals are those of a regression. For classes, try plot.calibration.")
    ax = prepare(ax, "Prediction", "Outcome − prediction", grid="xy")
    ax.axhline(0, color=MUTED, linewidth=0.8)
    means = ax.plot(bins.predicted, bins.observed - bins.predicted, "o-", color=RED, markersize=3)
    handles: dict[str, Artist] = {"mean": means[0]}
    if bins.residuals is not None:
        for name, ends, alpha in (("50%", [1, 3], 0.3), ("90%", [0, 4], 0.13)):
            handles[name] = ax.fill_between(bins.predicted, *bins.residuals.T[ends], color=BLUE, alpha=alpha, lw=0)
    if rows is not None:
        ax.plot(rows[:, 0], rows[:, 1] - rows[:, 0], ".", color=INK, markersize=3.5, alpha=0.4, mew=0, zorder=1.5)
    legend_above(ax, list(handles.values()), list(handles))
    return ax


def roc(evaluation: Evaluation, ax: Axes | None = None, *, classes: Sequence[object] = ()) -> Axes:
    """The ROC curve, with a dot at the threshold in use. Of over two `classes`, each is set against the rest."""
    hits, alarms = _counts(evaluation)
    show_shares(ax := prepare(ax, "False positive rate", "Recall (true positive rate)", grid="xy"))
    reference_line(ax, (0, 0), (1, 1))
    with np.errstate(invalid="ignore"):
        x, y = (np.c_[np.zeros(len(counts)), counts / counts[:, -1:]] for counts in (alarms, hits))
    return _trace(ax, x, y, evaluation, classes)


def precision_recall(evaluation: Evaluation, ax: Axes | None = None, *, classes: Sequence[object] = ()) -> Axes:
    """Precision against recall, drawn as `roc` is. For two classes, the dashed line is the base rate."""
    hits, alarms = _counts(evaluation)
    show_shares(ax := prepare(ax, "Recall", "Precision", grid="xy"))
    with np.errstate(invalid="ignore"):
        recall, precision = hits / hits[:, -1:], hits / (hits + alarms)
    if len(hits) == 1:
        reference_line(ax, (0, precision[0, -1]), (1, precision[0, -1]))
    return _trace(ax, recall, precision, evaluation, classes)


def _counts(evaluation: Evaluation) -> tuple[Array, Array]:
    """The hits and the false alarms as the threshold falls, with a row for each curve."""
    if (counts := evaluation.thresholds) is not None:
        return counts.true_positives[None, ::-1], counts.false_positives[None, ::-1]
    if evaluation.class_curves is None:
        raise OptionError("This curve needs a model of 2 to 100 classes, tested on several. Try plot.calibration.")
    return evaluation.class_curves[:, 0], evaluation.class_curves[:, 1]


def _trace(ax: Axes, x: Array, y: Array, evaluation: Evaluation, classes: Sequence[object]) -> Axes:
    if evaluation.thresholds is None:
        named = _hardest_classes(*_counts(evaluation))
        ax.plot(np.delete(x, named, 0).T, np.delete(y, named, 0).T, color=FAINT, linewidth=0.7)
        handles = [ax.plot(x[own], y[own], color=colour(at), linewidth=1.6)[0] for at, own in enumerate(named)]
        legend_above(ax, handles, [str(classes[own]) if len(classes) else f"class {own}" for own in named])
        return ax
    ax.plot(x[0], y[0], color=BLUE, linewidth=2)
    if (threshold := threshold_for(evaluation.costs)) is not None:
        at = -1 - np.abs(evaluation.thresholds.threshold - threshold).argmin()
        ax.plot(x[0, at], y[0, at], "o", color=RED, markeredgecolor="white", markersize=8)
    return ax


def _hardest_classes(hits: Array, alarms: Array) -> Array:
    """Of the classes that have rows, as many as there are colours, by their mean precision."""
    present = np.flatnonzero(hits[:, -1])
    precision = (hits[present] / (hits + alarms)[present]).mean(axis=1)
    return np.sort(present[np.argsort(precision, kind="stable")[: len(SERIES)]])


def confusion(evaluation: Evaluation, classes: Sequence[object], ax: Axes | None = None) -> Axes:
    """True against predicted classes, shaded by each true class's share."""
    table = evaluation.confusion
    if table is None or len(table) != len(classes):
        raise OptionError("A confusion table needs a classifier's evaluation, and its classes: pass model.classes.")
    ax = prepare(ax, "Predicted", "True", grid="")
    shades = np.sqrt(table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300))  # the root shows rare mistakes
    ax.imshow(shades, _SHADES, vmin=0, vmax=1, aspect="auto", interpolation="none")
    if len(classes) <= MOST_NAMED_CLASSES:
        name_rows(ax, list(map(str, classes)))
        names = [label.get_text() for label in ax.get_yticklabels()]
        upright = sum(map(width_of, names)) < 40
        ax.set_xticks(range(len(names)), names, rotation=0 if upright else 90, color=INK, **LITERAL)
    if len(classes) <= _MOST_COUNTED_CLASSES:
        for (true, predicted), weight in np.ndenumerate(table):
            ink = "white" if shades[true, predicted] > 0.7 else INK
            ax.text(predicted, true, count(weight), ha="center", va="center", size=FONT_SIZE, color=ink)
    return ax


def commonest_confusions(table: Array, most: int) -> list[tuple[int, int]]:
    """The true and the predicted class of the fullest cells off a confusion table's diagonal."""
    true, predicted = np.nonzero(table * (1 - np.eye(len(table))))
    fullest = np.argsort(-table[true, predicted], kind="stable")[:most]
    return list(zip(true[fullest].tolist(), predicted[fullest].tolist(), strict=True))


def curve(x: ArrayLike, y: ArrayLike, x_name: str = "", y_name: str = "", ax: Axes | None = None) -> Axes:
    """A tuning or training curve, with a dot at its lowest point. Settings that grow by factors get a log scale."""
    order = np.argsort(np.asarray(x), kind="stable")
    x, y = np.asarray(x, float)[order], np.asarray(y, float)[order]
    ax = prepare(ax, x_name, y_name)
    if len(x) > 2 and x[0] > 0 and x[-1] - x[-2] > 1.5 * (x[1] - x[0]) and x[-1] > 3 * x[0]:
        ax.set_xscale("log")
        ticks = np.unique(x)[:: -(-len(x) // 7)]
        ax.set_xticks(ticks, [formats.tick(float(f"{value:.3g}")) for value in ticks])
        ax.xaxis.set_minor_locator(NullLocator())
    elif (x == np.rint(x)).all():
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    ax.plot(x, y, "o-" if len(x) < 25 else "-", color=BLUE, linewidth=2, markersize=4)
    if np.isfinite(y).any():
        ax.plot(x[np.nanargmin(y)], np.nanmin(y), "o", color=RED, markeredgecolor="white", markersize=8)
    return ax
