"""One look for every plot. It is applied to the axis in hand, so the user's Matplotlib settings stay as they are."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from oddsmith.analysis.tables import width_of
from oddsmith.report.formats import shorten, tick

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, RED, GREEN, PINK, AMBER, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
SERIES = (BLUE, RED, GREEN, PINK, AMBER, SKY)
MARKERS = "os^Dv<>P"
INK, MUTED, FAINT, GRID = "#1c2430", "#5b6573", "#b9c0c9", "#e9ecf0"
FONT_SIZE = 9
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's $ is a dollar
LEVEL_WIDTH = 30  # letters in the name of a row


def colour(position: int) -> str:
    return SERIES[position % len(SERIES)]


def prepare(ax: Axes | None, x_name: str = "", y_name: str = "", grid: str = "y") -> Axes:
    """Style `ax`, or pyplot's current axis. `grid` names the axes that get grid lines."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(FAINT)
    ax.set_axisbelow(True)
    ax.tick_params(which="both", length=0, labelsize=FONT_SIZE, labelcolor=MUTED, grid_color=GRID)
    for name, axis, title in (("x", ax.xaxis, x_name), ("y", ax.yaxis, y_name)):
        axis.set_label_text(shorten(title, 56), size=FONT_SIZE, color=MUTED, **LITERAL)
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(lambda value, _: tick(value))
        axis.grid(name in grid)
    return ax


def set_title(ax: Axes, title: str) -> None:
    ax.set_title(title, loc="left", size=FONT_SIZE + 1, color=INK, weight="bold", **LITERAL)


def show_shares(ax: Axes) -> None:
    """Both axes from 0 to 100%."""
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """One row for each name, from the top down."""
    ax.set_yticks(range(len(names)), [shorten(name, LEVEL_WIDTH) for name in names], color=INK, **LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)


def reference_line(ax: Axes, point: tuple[float, float], other: tuple[float, float]) -> None:
    ax.axline(point, other, color=FAINT, linewidth=1, linestyle=(0, (4, 3)), zorder=1)


def add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **placing: Any) -> None:
    legend = ax.legend(handles, [" "] * len(names), edgecolor="none", fontsize=FONT_SIZE, **placing)
    for text, name in zip(legend.get_texts(), names, strict=True):  # a legend would drop names that begin with _
        text.set(text=shorten(name, LEVEL_WIDTH), color=INK, **LITERAL)


def legend_above(ax: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    longest = max(map(width_of, names))
    per_line = 4 if longest <= 3 else 3 if longest <= 8 else 2 if longest <= 12 else 1
    placing = {
        "loc": "lower right",
        "bbox_to_anchor": (1, 1),
        "borderaxespad": 0,
        "borderpad": 0.1,
        "handlelength": 1.2,
    }
    add_legend(ax, handles, names, ncols=min(per_line, len(names)), columnspacing=1, handletextpad=0.4, **placing)
