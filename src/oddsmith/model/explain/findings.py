"""What only the training rows can tell of a model, kept so that explaining it needs none of them."""

from dataclasses import dataclass, field

from oddsmith.analysis.estimates import Estimates
from oddsmith.core.types import Array


@dataclass(frozen=True)
class Findings:
    importances: dict[str, float] = field(default_factory=dict)  # strongest first
    means: dict[str, tuple[float, ...]] = field(default_factory=dict)  # of each column's part of the scores
    effect_errors: Array | None = None
    estimates: Estimates | None = None
