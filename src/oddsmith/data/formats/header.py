"""Find where a table starts among its first rows, and whether it starts with a header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from oddsmith.data.cells.words import is_missing
from oddsmith.data.names import USUAL_LABELS, name_key

Row = list[str]

_FIGURE = re.compile(r"['$€£(]?[-+−]?[.,]?\d[\d.,:/ -]*(?:[eE][-+]?\d+|T[\d:.+Z-]+)?['%)]?")  # a number or a date
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Expected:
    """What is known about a source before it is read."""

    names: tuple[str, ...] = ()  # columns that it should have
    needed: tuple[str, ...] = ()  # those of them that it must have
    width: int = 0  # the number of columns of a headerless training file
    text: str | None = None  # the model's only column, if that is text
    classes: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # columns that need not be kept as they were written
    sparse: bool = False  # whether the model takes LIBSVM files


class Start(NamedTuple):
    row: int  # the first row that is not a title
    header: bool
    width: int


def is_figure(cell: str) -> bool:
    return _FIGURE.fullmatch(cell) is not None


def _filled_width(row: Row) -> int:
    return next((position for position in range(len(row), 0, -1) if row[position - 1]), 0)


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Later rows win ties, since titles come first."""
    return Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0]


def named_row(rows: Sequence[Row], expected: Expected) -> int | None:
    """The row that holds most of the expected names, unless it looks as if a name were just one of the values."""
    keys = {name_key(name) for name in expected.names or USUAL_LABELS if not name.isdigit()}
    hits = []
    for row in rows[:30] if keys else ():
        hits.append(keys.intersection(name_key(cell) for cell in row if len(cell) <= _LONGEST_NAME))
        if len(hits) == 1 and hits[0] and _filled_width(row) > 2:
            return 0
    if not any(hits):
        return None
    best = max(range(len(hits)), key=lambda row: (len(hits[row]), _filled_width(rows[row])))
    width = _filled_width(rows[best])
    if not any(_filled_width(row) >= width and len(row) == len(rows[best]) for row in rows[:best]):
        return best
    set_apart = not any(rows[best - 1]) or (width <= 2 and bool(expected.names))
    return best if set_apart and not any(hits[best + 1 :]) else None


def _header_evidence(first: Row, rows: Sequence[Row]) -> float:
    """Positive if `first` differs from the rows below it as a header would, and negative if it is like them."""
    if len(first) >= 5 and any(first == [str(n + base) for n in range(len(first))] for base in (0, 1)):
        return 1.0
    evidence = 0.0
    for position, cell in enumerate(first):
        below = [row[position] for row in rows if position < len(row) and not is_missing(row[position])]
        if is_missing(cell):
            continue
        if is_figure(cell) or cell in below or len(cell) > _LONGEST_NAME:
            evidence -= 1
        elif below and all(map(is_figure, below[:10])):
            evidence += 1.5
    return evidence


def _skip_titles(rows: Sequence[Row], width: int) -> int:
    """The first row that is not blank, a comment, much emptier than the table, or odd and set apart from it."""
    for position, row in enumerate(rows[:-1]):
        sparse = _filled_width(row) <= min(width // 2, 2) or 2 * len(row) <= width
        apart = any(not any(later) for later in rows[position + 1 : position + 6])
        if not (sparse or (_filled_width(row) not in (width, width - 1) and apart) or _is_comment(row, width)):
            return position
    return len(rows) - 1


def _is_comment(row: Row, width: int) -> bool:
    return len(row) != width and row[0].startswith("#")


def _lists_names(row: Row, expected: Expected) -> bool:
    """Whether a row is a model's own header, which may consist of numbers."""
    return len(row) == len(set(row)) >= max(len(expected.names) - 1, 2) and set(row) <= set(expected.names)


def find_start(rows: Sequence[Row], header: bool | None, expected: Expected) -> Start:
    """`rows` are the first few, with their cells trimmed. At least one is not blank."""
    rows = rows[: max(position for position, row in enumerate(rows) if any(row)) + 1]
    width, _ = usual_width(rows)
    filled = max(map(_filled_width, (row for row in rows if len(row) == width)))
    start = None
    if header is not False and not expected.width:
        start = 0 if _lists_names(rows[0], expected) else named_row(rows, expected)
    if start is None:
        start = _skip_titles(rows, filled)
        if header is None:
            evidence = _header_evidence(rows[start], rows[start + 1 :])
            numbered = bool(expected.names) and all(name.isdigit() for name in expected.names)
            header = evidence > 0 or (evidence == 0 and not numbered)
        if not header:  # without a header, a row of the usual width is data, however empty
            start = next(n for n, row in enumerate(rows) if n == start or (len(row) == width and any(row)))
            trailing = filled < width and width >= expected.width
            return Start(start, False, width - trailing)
    return Start(start, True, max(_filled_width(rows[start]), min(len(rows[start]), filled)))
