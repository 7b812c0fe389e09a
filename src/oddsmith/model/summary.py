"""What a model remembers of its training: enough to explain it and report on it without the rows."""

from dataclasses import dataclass, field

from oddsmith.analysis.evaluation.metrics import Evaluation
from oddsmith.analysis.uncertainty.estimates import Estimates
from oddsmith.model.profiles import Profile
from oddsmith.support.types import Array


@dataclass(frozen=True)
class TrainingCurve:
    """Validation loss against a setting, or training loss against time."""

    x_name: str
    y_name: str
    x: Array
    y: Array

    def __post_init__(self) -> None:
        if not self.x.shape == self.y.shape == (self.x.size,):
            raise ValueError("a curve's axes differ in shape")


@dataclass(frozen=True)
class Candidate:
    """One of the models that `--model best` compared, or their blend."""

    model: str
    loss: float  # log loss, or the mean deviance, which for the normal family is the squared error
    std_error: float
    accuracy: float | None
    seconds: float
    weight: float | None = None  # in the blend


@dataclass(frozen=True)
class Fitting:
    """A trainer's account of its work."""

    method: str
    settings: dict[str, float | int | str] = field(default_factory=dict)
    gap: float | None = None  # bounds (objective - optimum) / objective, where the solver can certify
    converged: bool = True
    curve: TrainingCurve | None = None
    compared: tuple[Candidate, ...] = ()


@dataclass(frozen=True)
class Findings:
    """What only the training rows can tell of the model's columns and weights."""

    importances: dict[str, float] = field(default_factory=dict)  # strongest first
    means: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of each column's part of the scores
    effect_errors: Array | None = None
    estimates: Estimates | None = None


@dataclass(frozen=True)
class Summary:
    rows: int
    options: tuple[str, ...]  # those that were given, as on a command line
    base_rates: Array  # each class's share of the rows' weight; for a regression, the mean label alone
    split: str  # how rows were set aside for validation
    validation: Evaluation | None  # None if there were too few rows
    tuned: bool  # whether the validation rows also chose settings, which flatters their scores a little
    fit: Fitting
    profiles: tuple[Profile, ...]
    findings: Findings
    notes: tuple[str, ...]
    derived_profiles: tuple[Profile, ...] = ()  # of vocabularies, a matrix, exposure and predictions; not in format 1
