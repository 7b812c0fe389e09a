"""Plots of what a model has learnt. An `Explanation` is what `model.explain()` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patches import Patch
from matplotlib.ticker import Locator, LogLocator, MaxNLocator

from oddsmith.analysis.explanation import EffectCurve, Explanation, PairEffect, Phrase
from oddsmith.analysis.formats import count, figure
from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH
from oddsmith.report import formats
from oddsmith.report.style import (
    BLUE,
    FAINT,
    FONT_SIZE,
    LITERAL,
    MUTED,
    RED,
    SERIES,
    colour,
    legend_above,
    name_rows,
    prepare,
)
from oddsmith.support.types import Array

_MOST_LEVELS, _STRONGEST_LEVELS = 12, 3  # the strongest are each way
_MOST_BINS = 15
_MOST_TICKS, _TICK_WIDTH, _SHADES = 6, 14, 8  # of a heat map; the shades are each way from 0
_WIDEST_LOG = 300.0  # beyond this, a factor would overflow
_COUNTS_HEIGHT = 0.16  # of the plot
_SMALL: dict[str, Any] = {"size": FONT_SIZE - 1, "color": MUTED}


def importances(explanation: Explanation, ax: Axes | None = None, *, most: int = 20) -> Axes:
    """The columns that matter most."""
    shown = explanation.columns[:most]
    ax = prepare(ax, "Effect", grid="x")
    _bars(ax, [line.importance for line in shown], BLUE)
    name_rows(ax, [formats.column(line.column) for line in shown])
    return ax


def phrases(found: Sequence[Phrase], output: str, ax: Axes | None = None, *, most: int = 12) -> Axes:
    """Of `explanation.phrases`, those that count most towards the class `output`."""
    shown = [phrase for phrase in found if phrase.output == output][:most]
    ax = prepare(ax, "Weight", grid="x")
    _bars(ax, [abs(phrase.weight) for phrase in shown], BLUE)
    name_rows(ax, [phrase.phrase for phrase in shown])
    return ax


def drift(bins: Sequence[str], before: Array, after: Array, ax: Axes | None = None) -> Axes:
    """A column's share of rows in each bin, in training and now. Of many bins, those that changed most."""
    before, after = before / before.sum(), after / after.sum()
    shown = np.sort(np.argsort(-np.abs(after - before), kind="stable")[:_MOST_BINS])
    shown = shown[(before + after)[shown] > 0]
    ax = prepare(ax, "Share of rows", grid="x")
    handles = [_bars(ax, before[shown], FAINT, -0.18, 0.34), _bars(ax, after[shown], BLUE, 0.18, 0.34)]
    name_rows(ax, [bins[at] for at in shown])
    ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    legend_above(ax, handles, ["training", "now"])
    return ax


def effect(
    curve: EffectCurve, outputs: Sequence[str] = (), ax: Axes | None = None, *, as_factors: bool = False
) -> Axes:
    """One of `explanation.effects`, with its 95% band and its counts of training rows.

    Of many `outputs`, those that the column moves most are drawn. `as_factors` suits a log link.
    """
    moved = np.sort(np.argsort(-(curve.counts @ curve.effect**2), kind="stable")[: len(SERIES) - 2])
    margins = np.zeros_like(curve.effect) if curve.std_error is None else NORMAL_REACH * curve.std_error
    is_flag = isinstance(curve.points, np.ndarray) and np.array_equal(curve.points[~np.isnan(curve.points)], [0, 1])
    draw = _draw_levels if isinstance(curve.points, tuple) or is_flag else _draw_numbers
    ax, handles = draw(ax, curve, curve.effect[:, moved], margins[:, moved], as_factors)
    if len(outputs) > 1:
        legend_above(ax, handles, [outputs[at] for at in moved])
    return ax


def pair(found: PairEffect, outputs: Sequence[str] = (), ax: Axes | None = None, *, as_factors: bool = False) -> Axes:
    """One of `explanation.pairs`, as a heat map with a cell for each two of its points.

    Of many `outputs`, the one that the pair moves most is drawn. `as_factors` suits a log link.
    """
    output = int(np.einsum("i,j,ijo->o", found.first.counts, found.second.counts, found.effect**2).argmax())
    across, up, effects = found.first, found.second, found.effect[:, :, output]
    if isinstance(across.points, tuple) and (not isinstance(up.points, tuple) or len(up.points) < len(across.points)):
        across, up, effects = up, across, effects.T  # levels read best as rows
    ax = prepare(ax, formats.column(across.column), formats.column(up.column), grid="")
    reach = float(np.abs(effects).max()) or 1.0
    shades = np.round(effects.T / reach * _SHADES)
    colours = LinearSegmentedColormap.from_list("", [BLUE, "#f7f8fa", RED])
    cells, styles = _runs_of(shades)
    ax.add_collection(
        PolyCollection(cells, facecolors=colours(styles / _SHADES / 2 + 0.5), edgecolors="face", linewidths=0.3)
    )
    ax.set(xlim=(-0.5, len(across.points) - 0.5), ylim=(-0.5, len(up.points) - 0.5))
    for axis, curve in ((ax.xaxis, across), (ax.yaxis, up)):
        are_levels = isinstance(curve.points, tuple)
        n_ticks = len(curve.points) if are_levels else min(len(curve.points), _MOST_TICKS - 2 * (axis is ax.xaxis))
        places = np.linspace(0, len(curve.points) - 1, n_ticks).round().astype(int).tolist()
        names = [formats.shorten(curve.label(at, digits=3), _TICK_WIDTH) for at in places]
        axis.set_ticks(places, names, rotation=90 if are_levels and axis is ax.xaxis else 0, **LITERAL)
    show = _factor if as_factors else lambda value: f"{value:+.3g}".replace("-", "−")
    handles = [Patch(color=BLUE), Patch(color=RED)]
    subject = f" for {outputs[output]}" if len(outputs) > 1 else ""
    legend_above(ax, handles, [show(-reach), show(reach) + subject])
    return ax


def _runs_of(shades: Array) -> tuple[list[list[tuple[float, float]]], Array]:
    """A rectangle for each run of one shade along a row, which keeps a page small; and their shades."""
    rows, starts = np.nonzero(np.diff(shades, axis=1, prepend=np.inf))
    stops = np.where(np.r_[np.diff(rows), 1] > 0, shades.shape[1], np.r_[starts[1:], 0])
    edges = (np.c_[starts, stops, rows, rows + 1] - 0.5).tolist()
    corners = [[(left, foot), (right, foot), (right, top), (left, top)] for left, right, foot, top in edges]
    return corners, shades[rows, starts]


def _factor(logarithm: float) -> str:
    return f"×{np.exp(logarithm):.3g}"


def _show_factors(axis: Axis, n_ticks: int) -> None:
    """Name an axis of logarithms by round factors, such as ×0.5 and ×2."""
    low, high = np.clip(axis.get_view_interval(), -_WIDEST_LOG, _WIDEST_LOG)
    if high - low > 2:
        locator: Locator = LogLocator(subs=(1, 2, 5) if high - low < 4 else (1,), numticks=n_ticks + 1)
    else:
        locator = MaxNLocator(n_ticks, steps=[1, 2, 2.5, 5, 10], min_n_ticks=3)
    factors = np.asarray(locator.tick_values(np.exp(low), np.exp(high)))
    factors = factors[(np.exp(low) <= factors) & (factors <= np.exp(high))]
    axis.set_ticks(np.log(factors), [f"×{factor:.6g}" for factor in factors])


def _draw_levels(
    ax: Axes | None, curve: EffectCurve, effects: Array, margins: Array, as_factors: bool
) -> tuple[Axes, list[Any]]:
    shown = _telling_levels(curve.counts, effects)
    if curve.kind == "category":  # months and weekdays keep their own order
        shown = shown[np.argsort(-effects[shown, 0], kind="stable")]
    left_out = f" ({len(shown)} of {len(curve.points):,} levels)" if len(shown) < len(curve.points) else ""
    ax = prepare(ax, f"Effect{left_out}", grid="x")
    ax.axvline(0, color=FAINT, linewidth=1)
    handles, n_outputs = [], effects.shape[1]
    for at, (values, margin) in enumerate(zip(effects[shown].T, margins[shown].T, strict=True)):
        places = np.arange(len(shown)) + 0.17 * (at - (n_outputs - 1) / 2)
        ax.hlines(places, values - margin, values + margin, colour(at), linewidth=3, alpha=0.3)
        handles += ax.plot(values, places, "o", color=colour(at), markersize=5 if n_outputs == 1 else 3.5)
    name_rows(ax, [curve.label(at) or "(missing)" for at in shown])
    ax.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], min_n_ticks=3))
    if as_factors:
        _show_factors(ax.xaxis, 3)
    for place, rows in enumerate(curve.counts[shown]):
        ax.text(1.03, place, f"{rows:,.0f}", transform=ax.get_yaxis_transform(), va="center", gid="margin", **_SMALL)
    return ax, handles


def _telling_levels(counts: Array, effects: Array) -> Array:
    """The levels that raise a score most, those that lower one most, and the commonest, in their own order."""
    orders = np.argsort([-effects.max(axis=1), effects.min(axis=1), -counts], kind="stable")
    in_turn = dict.fromkeys([*orders[:2, :_STRONGEST_LEVELS].ravel(), *orders[2, :_MOST_LEVELS]])
    return np.sort(list(in_turn)[:_MOST_LEVELS])


def _draw_numbers(
    ax: Axes | None, curve: EffectCurve, effects: Array, margins: Array, as_factors: bool
) -> tuple[Axes, list[Any]]:
    points = np.asarray(curve.points, np.float64)
    order = np.argsort(points)[: np.count_nonzero(~np.isnan(points))]
    x = _without_long_tails(points[order], curve.counts[order])
    beyond = [formats.plain(point) for point in points[order][x != points[order]]] if curve.kind == "number" else []
    ax = prepare(ax, formats.column(curve.column) + f" (goes on to {' and '.join(beyond)})" * bool(beyond), "Effect")
    ax.axhline(0, color=FAINT, linewidth=1)
    handles = []
    for at, (own, margin) in enumerate(zip(effects[order].T, margins[order].T, strict=True)):
        low, middle, high = (np.interp(x, points[order], own + side * margin) for side in (-1, 0, 1))
        ax.fill_between(x, low, high, color=colour(at), alpha=0.16, linewidth=0)
        handles += ax.plot(x, middle, "-" if len(x) > 1 else "o", color=colour(at), linewidth=1.6)
    _draw_counts(ax, x, curve.counts[order])
    if as_factors:
        _show_factors(ax.yaxis, 4)
    if len(order) < len(points):
        missing = np.isnan(points).argmax()
        moves = f", effect {(_factor if as_factors else figure)(effects[missing, 0])}" if effects.shape[1] == 1 else ""
        note = f"missing in {curve.counts[missing]:,.0f}{moves}"
        ax.text(0.01, 0.99, note, transform=ax.transAxes, va="top", **_SMALL)
        ax.set_ylim(top=ax.get_ylim()[1] + 0.08 * np.ptp(ax.get_ylim()))
    if curve.kind == "date":
        ax.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=6))  # type: ignore[no-untyped-call]
        ax.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
    return ax, handles


def _without_long_tails(points: Array, counts: Array) -> Array:
    """An end that few rows are near is drawn closer, since it would squeeze the rest of the plot into a corner."""
    if len(points) < 5:
        return points
    drawn, span = points.copy(), points[-2] - points[1]
    for end, inner in ((0, 1), (-1, -2)):
        if abs(tail := points[end] - points[inner]) > span and counts[end] < 0.05 * counts.sum():
            drawn[end] = points[inner] + np.sign(tail) * span / 3
    return drawn


def _draw_counts(ax: Axes, points: Array, counts: Array) -> None:
    """Bars along the foot of the plot, which is extended to make room for them."""
    if not counts.any():
        return
    low, high = ax.get_ylim()
    ax.set_ylim(low - 1.4 * _COUNTS_HEIGHT * (high - low), high)
    style: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "color": FAINT, "linewidth": 3}
    ax.vlines(points, 0, _COUNTS_HEIGHT * counts / counts.max(), **style)
    tallest = counts.argmax()
    side = "left" if points[tallest] < (points[0] + points[-1]) / 2 else "right"
    label = f" {count(round(counts[tallest]))} "
    ax.text(points[tallest], _COUNTS_HEIGHT, label, transform=style["transform"], ha=side, va="bottom", **_SMALL)


def _bars(ax: Axes, lengths: Any, ink: str, shift: float = 0.0, thickness: float = 0.62) -> PolyCollection:
    """One collection draws many times faster than a patch for each bar."""
    edges = np.arange(len(lengths))[:, None] + shift + np.array([-0.5, 0.5]) * thickness
    corners = [[(0, top), (end, top), (end, foot), (0, foot)] for end, (top, foot) in zip(lengths, edges, strict=True)]
    bars = PolyCollection(corners, facecolors=ink, linewidths=0)
    bars.sticky_edges.x.append(0)
    ax.add_collection(bars)
    ax.autoscale_view()
    return bars
