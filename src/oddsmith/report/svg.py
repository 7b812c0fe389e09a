"""Plots as SVG to put inside a page, with their text left as text for the browser to draw."""

import io
import re
import warnings
from collections.abc import Callable
from itertools import count

from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oddsmith.analysis.tables import width_of
from oddsmith.report.style import FONT_SIZE

_WIDTH, _HEIGHT = 280, 180  # points; about a phone's width, so that text keeps its size there
_ROW_HEIGHT = 15
_LETTER = 0.6 * FONT_SIZE


class Drawer:
    """Draws one page's plots. Ids must differ across a page, so each plot salts its own."""

    def __init__(self) -> None:
        self._numbers = count()

    def __call__(
        self,
        description: str,
        draw: Callable[..., Axes],
        *results: object,
        width: int = _WIDTH,
        height: int = _HEIGHT,
        **options: object,
    ) -> Markup:
        settings = {"svg.fonttype": "none", "svg.hashsalt": str(next(self._numbers))}
        with style.context(["default", settings]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
            figure = Figure()
            _fit(figure, draw(*results, ax=figure.add_subplot(), **options), width, height)
            figure.savefig(text := io.StringIO(), format="svg", transparent=True)
        return _inline(text.getvalue(), description)


def _fit(figure: Figure, ax: Axes, width: int, height: int) -> None:
    """Set the size and margins by counting letters. Matplotlib's layout would double the time, in the wrong fonts."""
    names = [label.get_text() for label in ax.get_yticklabels()]
    left = 10 + _LETTER * max(map(width_of, names), default=0) + 14 * bool(ax.get_ylabel())
    right = max((10 + _LETTER * len(text.get_text()) for text in ax.texts if text.get_gid() == "margin"), default=16)
    turned = [label.get_text() for label in ax.get_xticklabels() if label.get_rotation()]
    bottom = 36 + _LETTER * max(map(width_of, turned), default=0)
    legend = ax.get_legend()
    top = 8 + (14 * -(-len(legend.get_texts()) // legend._ncols) + 4 if legend else 0)  # type: ignore[attr-defined]
    inner = max(len(names) * _ROW_HEIGHT, height)
    across, down = max(width, left + right + 110), top + inner + bottom
    figure.set_size_inches(across / 72, down / 72)
    figure.subplots_adjust(left / across, bottom / down, 1 - right / across, 1 - top / down)


def _inline(document: str, description: str) -> Markup:
    """Matplotlib escapes all text, so these patterns can match only its own tags."""
    (box,) = re.findall(r'<svg [^>]*viewBox="([^"]*)"', document)
    body = document[document.index('<g id="figure_1">') :]
    body = re.sub(r'<g id="[^"]*"', "<g", body)
    body = re.sub(r"<text style=\"([^\"]*?)font(?:-family)?: ([^\"';]*?)'DejaVu Sans'[^;\"]*", _page_font, body)
    body = re.sub(r"\n *<", "<", body)
    return Markup(f'<svg viewBox="{box}" role="img" aria-label="{escape(description)}">{body}')


def _page_font(match: re.Match[str]) -> str:
    return f'<text style="{match[1]}' + (f"font: {match[2]}sans-serif" if match[2] else "font-family: inherit")
