"""How numbers and names read, on the page and in its plots."""

from collections.abc import Mapping
from typing import Any

from oddsmith.analysis.tables import shortened
from oddsmith.support.terminal import printable


def measure(name: str, value: float | None) -> str:
    """One of an `Evaluation`'s measures."""
    if value is None:
        return ""
    if name in ("rmse", "mae", "deviance"):
        return figure(value)
    return f"{value:.2%}" if name in ("accuracy", "top_3_accuracy", "coverage") else f"{value:z.4f}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:#.4g}"


def count(weight: float) -> str:
    return f"{weight:,.0f}" if float(weight).is_integer() else figure(weight)


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else "-"


def tag_cells(line: Mapping[str, Any]) -> list[str]:
    """The rows, precision, recall, F1 and threshold in a line of `TagEvaluation.by_tag`."""
    shares = ["-" if line[name] is None else f"{line[name]:.1%}" for name in ("precision", "recall")]
    return [
        count(line["rows"]),
        *shares,
        "-" if line["f1"] is None else f"{line['f1']:.3f}",
        f"{line['threshold']:.2f}",
    ]


def rough_share(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def plain(value: float) -> str:
    """A value from the data, to about as many digits as people write."""
    if abs(value) < 1e4:
        return f"{value:z.6g}"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def setting(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def tick(value: float) -> str:
    """Short, yet exact enough to tell neighbouring ticks apart. Years get no comma."""
    for size, suffix in ((1e9, "bn"), (1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1000 * size and value % (size / 100) == 0:
            return f"{value / size:g}{suffix}".replace("-", "−")
    return format(value, ",.10g" if abs(value) >= 1e4 else "z.7g").replace("-", "−")


def column(name: str) -> str:
    """The columns of a file without a header are numbered, and a bare number reads badly."""
    return f"column {name}" if name.isdigit() else name


def shorten(text: str, width: int) -> str:
    """On one line, and cut with an ellipsis if wider than `width` letters."""
    return shortened(printable(text), width, "…")
