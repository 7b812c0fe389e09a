"""What `Model.explain` returns for rows: plain results, which print as a table."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from oddsmith.analysis.tables import Section, as_text, figure

_MOST_REASONS, _MOST_ROWS = 4, 20
_LONGEST_VALUE = 60


class Reason(NamedTuple):
    term: str  # a column or a phrase
    value: float | str | None  # the column's, in this row
    contribution: float

    def __str__(self) -> str:
        subject = self.term if self.value is None else f"{self.term}={_shown(self.value)}"
        return f"{subject} {'+' * (self.contribution >= 0)}{figure(self.contribution, 3)}"


class Reasons(NamedTuple):
    """Why a linear model scored a row as it did: `base` and the contributions sum to `score`."""

    row: int  # counted from 1
    prediction: Any
    output: str  # what the score is of: the second of two classes, the predicted one of many, or the label
    score: float
    base: float
    reasons: tuple[Reason, ...]  # strongest first

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"reasons": [reason._asdict() for reason in self.reasons]}


class Neighbor(NamedTuple):
    training_row: int  # counted from 1, among the rows that were learnt from
    distance: float
    label: Any
    values: dict[str, float | str | None]


class Neighbors(NamedTuple):
    """The training rows nearest to a row."""

    row: int
    prediction: Any
    neighbors: tuple[Neighbor, ...]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict() | {"neighbors": [neighbor._asdict() for neighbor in self.neighbors]}


class ExplainedRows(list[Any]):
    """A `Reasons`, or a `Neighbors`, for each row."""

    def __repr__(self) -> str:
        more = [f"and {len(self) - _MOST_ROWS:,} more rows"] * (len(self) > _MOST_ROWS)
        return as_text([row_section(self[:_MOST_ROWS])._replace(footer=more)])


def row_section(rows: Sequence[Any], *, everything: bool = False) -> Section:
    if isinstance(rows[0], Neighbors):
        titles = "row", "prediction", "neighbour", "distance", "label", "values"
        return Section("Neighbours", "", titles, "><>><<", [line for row in rows for line in _neighbor_lines(row)])
    lines = [
        (str(row.row), _shown(row.prediction), figure(row.score), figure(row.base), _listed(row.reasons, everything))
        for row in rows
    ]
    header = "row", "prediction", "score", "base", "reasons"
    subject = "the predicted class" if len(outputs := {row.output for row in rows}) > 1 else outputs.pop()
    return Section("Reasons", f"which, with the base, sum to each row's score for {subject}", header, "><>><", lines)


def _listed(reasons: tuple[Reason, ...], everything: bool) -> str:
    if not everything and len(reasons) > _MOST_REASONS + 1:
        rest = Reason("the rest", None, sum(reason.contribution for reason in reasons[_MOST_REASONS:]))
        reasons = (*reasons[:_MOST_REASONS], rest)
    return ", ".join(map(str, reasons))


def _neighbor_lines(row: Neighbors) -> list[tuple[str, ...]]:
    lines: list[tuple[str, ...]] = []
    for place, (number, distance, label, values) in enumerate(row.neighbors):
        described = ", ".join(f"{name}={_shown(value)}" for name, value in list(values.items())[: _MOST_REASONS + 2])
        own = ("", "") if place else (str(row.row), _shown(row.prediction))
        lines.append((*own, str(number), figure(distance), _shown(label), described))
    return lines


def _shown(value: Any) -> str:
    text = f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 3] + "..."
