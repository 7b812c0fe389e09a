"""How numbers and names read, on the page and in its plots."""

from oddsmith.analysis.tables import shortened
from oddsmith.support.terminal import printable


def rough_share(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def plain(value: float) -> str:
    """A value from the data, to about as many digits as people write."""
    if abs(value) < 1e4:
        return f"{value:z.6g}"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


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
