"""What `Model.drift` returns: plain results, which print as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

from oddsmith.analysis.tables import Section, Tabular, figure
from oddsmith.support.terminal import counted
from oddsmith.support.types import Array

if TYPE_CHECKING:
    import polars as pl

PREDICTIONS = "(predictions)"
_MOST_LINES, _MOST_STEADY, _MOST_NAMED = 30, 10, 5


@dataclass(frozen=True, eq=False)
class Shift:
    """One measure of the rows, in training and now."""

    column: str
    measure: str  # of a column: value, length, new words or new levels; of the predictions: such as confidence
    drifted: bool
    index: float  # the population stability index, less what chance would give
    p_value: float  # before allowing for the number of measures
    gained: str  # the values whose share of the rows has grown most clearly
    share_before: float  # that they had
    share_after: float
    bins: tuple[str, ...]
    before: Array  # each bin's share of the rows
    after: Array
    missing_before: float | None = None  # the share of the rows
    missing_after: float | None = None
    effect: float | None = None  # of a drifted column: how far its change moves a prediction, on average

    @property
    def change(self) -> str:
        return self.gained if self.measure == "value" else f"{self.measure}: {self.gained}"

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"before": self.before.tolist(), "after": self.after.tolist()}


@dataclass(frozen=True, repr=False, eq=False)
class Drift(Tabular):
    """How some rows differ from those that a model was trained on."""

    rows: int
    columns: tuple[Shift, ...]  # those that drifted come first, by their effect on the predictions
    predictions: tuple[Shift, ...]
    are_probabilities: bool  # whether the effects are in probability, and not in the label's unit
    notes: tuple[str, ...] = ()

    @property
    def drifted(self) -> list[str]:
        """The columns that have drifted. If the predictions have and no column shows why, it is `(predictions)`."""
        names = [shift.column for shift in self.columns if shift.drifted]
        return names or [PREDICTIONS] * self.predictions_drifted

    @property
    def predictions_drifted(self) -> bool:
        return any(shift.drifted for shift in self.predictions)

    @property
    def verdict(self) -> str:
        names = [shift.column for shift in self.columns if shift.drifted]
        if not names:
            return "The predictions have drifted, though no one column has." if self.drifted else "Nothing has drifted."
        more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
        subject = f"{counted(len(names), 'column')} {'have' if len(names) > 1 else 'has'}"
        beside = " So have the predictions." * self.predictions_drifted
        return f"{subject} drifted: {', '.join(names[:_MOST_NAMED])}{more}.{beside}"

    def show_effect(self, shift: Shift) -> str:
        if shift.effect is None:
            return ""
        return f"{100 * shift.effect:.1f} points" if self.are_probabilities else figure(shift.effect, 3)

    def to_dict(self) -> dict[str, Any]:
        """What `oddsmith drift --json` prints."""
        return {
            "rows": self.rows,
            "drifted": self.drifted,
            "predictions_drifted": self.predictions_drifted,
            "columns": [shift.to_dict() for shift in self.columns],
            "predictions": [shift.to_dict() for shift in self.predictions],
        }

    def to_frame(self) -> "pl.DataFrame":
        """A row for each column, then one for each measure of the predictions."""
        import polars as pl

        figures = "effect", "index", "p_value", "share_before", "share_after", "missing_before", "missing_after"
        schema: dict[str, Any] = {"column": str, "measure": str, "drifted": bool, "gained": str}
        schema |= dict.fromkeys(figures, float)
        lines = [[getattr(shift, name) for name in schema] for shift in (*self.columns, *self.predictions)]
        return pl.DataFrame(lines, schema, orient="row")

    def sections(self) -> list[Section]:
        moved = [shift for shift in self.columns if shift.drifted]
        steady = [shift for shift in self.columns if not shift.drifted]
        sections = [Section("Compared", f"{counted(self.rows, 'row')} with training", footer=[self.verdict])]
        header: tuple[str, ...]
        if moved:
            header = "column", "effect", "index", "more rows have", "training", "now"
            rows = [(own.column, self.show_effect(own), *_cells(own, own.change)) for own in moved[:_MOST_LINES]]
            detail = "by how far each moves a prediction, on average" * (moved[0].effect is not None)
            sections.append(_table("Drifted", detail, header, "<>><>>", rows, _more(moved, _MOST_LINES)))
        if self.predictions:
            header = "measure", "drifted", "index", "more rows have", "training", "now"
            rows = [(own.measure, "yes" if own.drifted else "no", *_cells(own, own.gained)) for own in self.predictions]
            sections.append(_table("Predictions", "", header, "<<><>>", rows, []))
        if steady:
            header = "column", "index", "missing in training", "now"
            rows = [
                (own.column, f"{own.index:.2f}", _share(own.missing_before), _share(own.missing_after))
                for own in steady[:_MOST_STEADY]
            ]
            detail = "within chance, or under an index of 0.1"
            sections.append(_table("Steady", detail, header, "<>>>", rows, _more(steady, _MOST_STEADY)))
        return sections


def _table(
    title: str, detail: str, header: Sequence[str], align: str, rows: Sequence[Sequence[str]], footer: list[str]
) -> Section:
    """Without the columns that are blank in every row."""
    used = [any(column) for column in zip(*rows, strict=True)]
    header, sides, *rows = (list(compress(line, used)) for line in (header, align, *rows))
    return Section(title, detail, header, "".join(sides), rows, footer)


def _cells(shift: Shift, change: str) -> tuple[str, ...]:
    shown = (change, _share(shift.share_before), _share(shift.share_after)) if shift.drifted else ("", "", "")
    return f"{shift.index:.2f}", *shown


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _more(shifts: list[Shift], most: int) -> list[str]:
    return [f"and {len(shifts) - most:,} more"] if len(shifts) > most else []
