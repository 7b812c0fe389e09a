"""What a report shows, as plain results that know nothing of models or files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from oddsmith.analysis.drift import Drift
from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.explanation import Explanation
from oddsmith.support.types import Array


class ColumnLine(NamedTuple):
    name: str
    kind: str
    detail: str


class Push(NamedTuple):
    """A column's part in a mistake. A push is towards the wrong class or, in a regression, towards a higher label."""

    column: str
    value: str
    size: float | None  # None if the model's score is no sum over columns
    words: Sequence[tuple[str, float]] = ()  # a text, cut into pieces, with the push of each


class Mistake(NamedTuple):
    place: str
    truth: str
    predicted: str
    probability: float | None
    pushes: Sequence[Push]


@dataclass(frozen=True)
class Trial:
    """What the model makes of some data."""

    source: str
    evaluation: Evaluation | None  # None without labels
    mistakes: Sequence[Mistake]
    drift: Drift | None  # None if the model keeps nothing to compare with
    notes: Sequence[str]
    is_training_data: bool
    mistakes_are_held_out: bool = False  # whether they are those of the folds' fits, which had not seen the rows
    sample: Array | None = None  # of a regression: the prediction and the label of some random rows


@dataclass(frozen=True)
class Contents:
    label: str
    task: str  # classify, regress or tags
    classes: Sequence[str]
    summary: Any  # the model's own account of its training
    n_columns: int  # that the model uses
    columns: Sequence[ColumnLine]
    explanation: Explanation
    trial: Trial | None

    @property
    def tested(self) -> Evaluation | None:
        """The results on the data, unless the model has seen those rows."""
        return self.trial.evaluation if self.trial and not self.trial.is_training_data else None

    @property
    def evaluation(self) -> Evaluation | None:
        """The best evidence that there is."""
        return self.tested or self.summary.validation
