"""Plots of how learning works, drawn from the very losses, units and updates that the learners use."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from oddsmith.autodiff.layers.units import ACTIVATIONS, activate
from oddsmith.core.families import Logistic, Squared
from oddsmith.core.inputs import as_classes, as_matrix
from oddsmith.core.losses import Hinge, Loss, SquaredSigmoid, evaluate
from oddsmith.optimize.descent.schedules import epoch_order
from oddsmith.optimize.descent.updates import Rule, update
from oddsmith.report.style import FAINT, INK, add_legend, colour, prepare
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import Array

LOSSES: dict[str, Loss] = {
    "log_loss": Logistic(),
    "hinge": Hinge(),
    "perceptron": Hinge(0.0),
    "squared_error": Squared(),
    "squared_sigmoid": SquaredSigmoid(),
}
_SCORES = np.linspace(-4, 4, 401)
_DASHES = ("-", "--", "-.", ":")


def lines(
    series: Mapping[str, tuple[Any, ...]], x_name: str = "", y_name: str = "", ax: Axes | None = None, **style: Any
) -> Axes:
    """A line through each name's (x, y), told apart by dashes as well as by colour."""
    ax = prepare(ax, x_name, y_name)
    for at, (name, points) in enumerate(series.items()):
        ax.plot(*points, **{"label": name, "color": colour(at), "linestyle": _DASHES[at % len(_DASHES)], **style})
    add_legend(ax, ax.lines[-len(series) :], list(series))
    return ax


def losses(names: Sequence[str] = tuple(LOSSES), ax: Axes | None = None, *, slopes: bool = False) -> Axes:
    """Each loss, or its slope, against the score of an example of the positive class."""
    _require_known(names, LOSSES)
    curves = {
        name: (_SCORES, [LOSSES[name].value_and_derivatives(score, 1.0)[slopes] for score in _SCORES]) for name in names
    }
    ax = lines(curves, "Score of a positive example", "Slope of the loss" if slopes else "Loss", ax)
    ax.set_ylim((-1.3, 0.6) if slopes else (-0.1, 4.2))
    add_legend(ax, ax.lines[-len(curves) :], list(curves), loc="upper left" if slopes else (0.47, 0.6))
    return ax


def activations(names: Sequence[str] = ("sigmoid", "tanh", "relu", "threshold"), ax: Axes | None = None) -> Axes:
    """What each kind of unit makes of its weighted sum."""
    _require_known(names, ACTIVATIONS)
    ax = lines({name: (_SCORES, activate(_SCORES, name)) for name in names}, "Weighted sum", "Activation", ax)
    ax.set_ylim(-1.2, 2.2)
    return ax


def training_curves(curves: Mapping[float, ArrayLike] | Mapping[str, ArrayLike], ax: Axes | None = None) -> Axes:
    """The loss by epoch for each rate, or other name. A run that diverges leaves by the top."""
    runs = {name if isinstance(name, str) else f"rate {name:g}": np.asarray(run, float) for name, run in curves.items()}
    ax = lines({name: (np.arange(len(run)), run) for name, run in runs.items()}, "Epoch", "Training loss", ax)
    lowest, first = min(np.nanmin(run) for run in runs.values()), max(run[0] for run in runs.values())
    span = first - lowest or 1.0
    ax.set_ylim(lowest - 0.05 * span, min(ax.get_ylim()[1], first + span))
    return ax


def descent_paths(
    X: ArrayLike,
    y: ArrayLike,
    ax: Axes | None = None,
    *,
    start: tuple[float, float] = (0.0, 0.0),
    rate: float = 0.3,
    steps: int = 60,
    seed: int = 0,
) -> Axes:
    """Batch, stochastic and momentum descent over the contours of the mean log loss of two weights.

    X has two columns, of which one may be the ones of a bias. A stochastic step sees one row, and the others all.
    """
    examples = as_matrix(X).astype(np.float64)
    classes, codes = as_classes(y, len(examples))
    if examples.shape[1] != 2 or len(classes) != 2:
        raise DataError(f"Paths are drawn for two columns and two classes, not {examples.shape[1]} and {len(classes)}.")
    targets = codes.astype(np.float64)
    everything = [np.arange(len(targets))] * steps
    singles = np.concatenate([epoch_order(len(targets), seed, epoch) for epoch in range(steps // len(targets) + 1)])
    plans = {
        "batch": ("plain", everything),
        "stochastic": ("plain", list(singles[:steps, None])),
        "momentum": ("momentum", everything),
    }
    paths = {
        name: _descend(examples, targets, Rule.of(rule), rows, start, rate) for name, (rule, rows) in plans.items()
    }

    traces = {name: tuple(path.T) for name, path in paths.items()}
    ax = lines(traces, "w₀", "w₁", ax, linestyle="-", linewidth=1.1, marker=".", markersize=3)
    ax.grid(False)
    visited = np.concatenate(list(paths.values()))
    margin = 0.15 * np.ptp(visited, axis=0).max() or 1.0
    across, up = np.linspace(visited.min(axis=0) - margin, visited.max(axis=0) + margin, 60).T
    costs = np.array([[_cost(examples, targets, np.array([w0, w1]))[0] for w0 in across] for w1 in up])
    levels = np.unique(costs.min() + np.ptp(costs) * np.geomspace(0.003, 1, 12))
    ax.contour(across, up, costs, levels, colors=FAINT, linewidths=0.7, zorder=1)
    ax.plot(*start, "o", color=INK)
    return ax


def _cost(examples: Array, targets: Array, weights: Array) -> tuple[float, Array]:
    slopes, shares = np.empty((len(targets), 1)), np.full(len(targets), 1 / len(targets))
    value = evaluate(Logistic(), (examples @ weights)[:, None], targets, shares, slopes)
    return value, examples.T @ slopes[:, 0]


def _descend(
    examples: Array, targets: Array, rule: Rule, batches: list[Array], start: tuple[float, float], rate: float
) -> Array:
    weights = np.array(start, np.float64)
    moments, path = rule.moments(weights), [weights.copy()]
    for step, rows in enumerate(batches):
        update(rule, weights, _cost(examples[rows], targets[rows], weights)[1], *moments, float(rate), step, 0.0, 0.0)
        path.append(weights.copy())
    return np.array(path)


def _require_known(names: Sequence[str], known: Mapping[str, object]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise OptionError(f"Cannot draw {unknown[0]!r}. Choose from: {', '.join(known)}.")
