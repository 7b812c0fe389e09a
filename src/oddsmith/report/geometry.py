"""Plots of where a model draws its lines: among the examples, and among the weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from oddsmith.core.inputs import as_classes, as_matrix, column_names
from oddsmith.report.style import FAINT, GREEN, INK, MARKERS, MUTED, add_legend, colour, prepare, set_title
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.types import Array

_GRID = 240  # points along each side


def decision_boundary(model: Any, X: Any, y: ArrayLike, ax: Axes | None = None, *, legend: bool = True) -> Axes:
    """The classes that a fitted model of two features predicts, under the examples.

    A linear model of two classes also shows its weight vector, which points at the second class.
    """
    points, names = as_matrix(X), column_names(X)
    if points.shape[1] != 2:
        raise DataError(f"A boundary is drawn over two features, but X has {points.shape[1]}. Fit a model to two.")
    classes, codes = as_classes(y, len(points))
    x_name, y_name = ("x₁", "x₂") if names is None else names
    ax = prepare(ax, x_name, y_name, grid="")
    margin = 0.12 * np.where(np.ptp(points, axis=0) > 0, np.ptp(points, axis=0), 1.0)
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    across, up = np.meshgrid(*np.linspace(low, high, _GRID).T)
    grid = np.c_[across.ravel(), up.ravel()]
    queries = grid if names is None else type(X)(dict(zip(names, grid.T, strict=True)))
    predicted = np.asarray(model.predict(queries)).reshape(across.shape)
    handles = []
    for code, label in enumerate(classes):
        if (region := predicted == label).any():
            ax.contourf(across, up, region, [0.5, 1.5], colors=colour(code), alpha=0.13)
        if region.any() and not region.all():
            ax.contour(across, up, region, [0.5], colors=MUTED, linewidths=0.7)
        style: dict[str, Any] = {"marker": MARKERS[code % len(MARKERS)], "edgecolors": "white", "linewidths": 0.4}
        size = 60 if len(points) < 20 else 16
        handles.append(
            ax.scatter(points[codes == code, 0], points[codes == code, 1], size, color=colour(code), zorder=3, **style)
        )
    if np.shape(getattr(model, "coef_", ())) == (1, 2) and model.coef_.any():
        _draw_weight_vector(ax, model.coef_[0], float(np.ravel(model.intercept_)[0]), low, high)
    if 1 / 3 < (high - low)[0] / (high - low)[1] < 3:  # then right angles look right
        ax.set_aspect("equal")
    if legend:
        add_legend(ax, handles, list(map(str, classes)), loc="upper left", bbox_to_anchor=(1, 1), handletextpad=0.1)
    return ax


def _draw_weight_vector(ax: Axes, weights: Array, bias: float, low: Array, high: Array) -> None:
    centre = (low + high) / 2
    foot = centre - weights * (weights @ centre + bias) / (weights @ weights)
    tip = foot + 0.2 * weights / np.linalg.norm(weights / (high - low))
    arrow = {"arrowstyle": "<|-", "color": INK, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("w", tuple(foot), tuple(tip), arrowprops=arrow, color=INK, weight="bold", ha="center", va="center")


def decision_boundaries(models: Mapping[str, Any], X: Any, y: ArrayLike, axes: Sequence[Axes] | None = None) -> Figure:
    """`decision_boundary` for each named model, side by side."""
    axes = _side_by_side(len(models), axes)
    for (name, model), ax in zip(models.items(), axes, strict=True):
        set_title(decision_boundary(model, X, y, ax, legend=ax is axes[-1]), name)
    return _figure_of(axes)


def weight_space(
    X: ArrayLike, y: ArrayLike, ax: Axes | None = None, *, first_weight: float | None = None, limit: float = 2.0
) -> Axes:
    """Each example's half-plane of the weights that class it rightly, and the feasible region, where all overlap.

    The second class needs w · x ≥ 0 and the first w · x < 0, so a bias is a column of ones. With three columns the plot
    is the slice where the first column's weight is `first_weight`.
    """
    examples = as_matrix(X)
    classes, codes = as_classes(y, len(examples))
    if len(classes) != 2:
        raise DataError(f"Weight space is drawn for two classes, but y has {len(classes)}.")
    if examples.shape[1] != (2 if first_weight is None else 3):
        raise DataError(
            f"X has {examples.shape[1]} columns. Weight space is drawn for two, or for three with first_weight given."
        )
    ax = prepare(ax, *(("w₀", "w₁") if first_weight is None else ("w₁", "w₂")), grid="")
    feasible = square = limit * np.array([[-1.0, -1], [1, -1], [1, 1], [-1, 1]])
    for example, code in zip(examples, codes, strict=True):
        sign = 2 * code - 1
        normal, offset = sign * example[-2:], sign * example[0] * (first_weight or 0.0)
        strict = code == 0
        feasible = _clip(feasible, normal, offset, strict)
        ax.fill(*_clip(square, normal, offset, strict).T, color=colour(code), alpha=0.25 / len(codes), linewidth=0)
        if normal.any():
            _draw_constraint(ax, normal, offset, colour(code), limit)
    across, up = feasible.T
    if abs(across @ np.roll(up, 1) - up @ np.roll(across, 1)) > 1e-9 * limit**2:
        ax.fill(across, up, color=GREEN, alpha=0.55, linewidth=0, label="feasible")
    else:
        ax.text(0, 0.85 * limit, "no feasible weights", ha="center", size=9, color=INK, backgroundcolor="white")
    ax.plot(0, 0, "+", color=FAINT)
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    return ax


def _clip(polygon: Array, normal: Array, offset: float, strict: bool) -> Array:
    """The part of a convex polygon where normal · w + offset is at least 0 or, if `strict`, above it."""
    sides = polygon @ normal + offset
    if strict and not (sides > 0).any():
        return polygon[:0]
    kept = []
    for corner, following, side, next_side in zip(
        polygon, np.roll(polygon, -1, 0), sides, np.roll(sides, -1), strict=True
    ):
        if side >= 0:
            kept.append(corner)
        if side * next_side < 0:
            kept.append(corner + (following - corner) * side / (side - next_side))
    return np.reshape(kept, (-1, 2))


def _draw_constraint(ax: Axes, normal: Array, offset: float, ink: str, limit: float) -> None:
    """The line, and an arrow into its good side."""
    unit = normal / np.linalg.norm(normal)
    foot, along = -offset * normal / (normal @ normal), np.array([-unit[1], unit[0]])
    ax.axline(tuple(foot), tuple(foot + along), color=ink, linewidth=1.3)
    base = foot + 0.65 * limit * along
    if np.abs(base).max() < limit:
        arrow = {"arrowstyle": "-|>", "color": ink, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tuple(base + 0.18 * limit * unit), tuple(base), arrowprops=arrow)


def weight_slices(
    X: ArrayLike,
    y: ArrayLike,
    axes: Sequence[Axes] | None = None,
    *,
    first_weights: Sequence[float] = (-1.0, 0.0, 1.0),
    limit: float = 2.0,
) -> Figure:
    """`weight_space` for three weights, in slices side by side."""
    axes = _side_by_side(len(first_weights), axes)
    for weight, ax in zip(first_weights, axes, strict=True):
        set_title(weight_space(X, y, ax, first_weight=weight, limit=limit), f"w₀ = {weight:g}".replace("-", "−"))
    return _figure_of(axes)


def _side_by_side(count: int, axes: Sequence[Axes] | None) -> Sequence[Axes]:
    if axes is None:
        from matplotlib import pyplot

        return list(pyplot.subplots(1, count, figsize=(3.2 * count, 3.2), layout="constrained", squeeze=False)[1][0])
    if len(axes) != count:
        raise OptionError(f"There are {count} plots to draw, but {len(axes)} axes. Give one axis for each.")
    return list(axes)


def _figure_of(axes: Sequence[Axes]) -> Any:
    return axes[0].figure
