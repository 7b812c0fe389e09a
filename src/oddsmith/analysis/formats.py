"""How measures and counts read, in every table and in the report."""

from collections.abc import Mapping
from typing import Any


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


def setting(value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"
