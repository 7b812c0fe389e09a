"""From a predictor's scores to a regression's estimates."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.evaluation.metrics import Outcomes
from oddsmith.core.elementwise import LARGEST_EXPONENT
from oddsmith.core.families import Family, family_named
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.export.onnx.tensors import Tensor


@dataclass(frozen=True)
class Response:
    """A family's inverse link, and bounds that the training labels respected. The default changes nothing."""

    low: float = -math.inf
    high: float = math.inf
    family_name: str = "normal"
    settings: dict[str, float] = field(default_factory=dict)  # of the family

    def __post_init__(self) -> None:
        if not self.low < self.high or self.family.has_classes:
            raise ValueError("the bounds or the family of the predictions are wrong")

    @cached_property
    def family(self) -> Family:
        return family_named(self.family_name, **self.settings)

    def __call__(self, scores: Array) -> Array:
        """The estimates, from `scores` that include any offsets."""
        means = np.asarray(self.family.inverse_link(scores))
        return means if self.low == -math.inf else means.clip(self.low, self.high)

    def traced(self, scores: "Tensor") -> "Tensor":
        """The estimates, as nodes of an ONNX graph."""
        means, link = scores, self.family.link_name
        if link != "identity":
            means = scores.sigmoid() if link == "logit" else scores.apply("Min", LARGEST_EXPONENT).apply("Exp")
        return means if self.low == -math.inf else means.clip(self.low, self.high)

    def traced_link(self, means: "Tensor") -> "Tensor":
        """The link of these means, as nodes of an ONNX graph. It is infinite at the ends of the family's domain."""
        if (link := self.family.link_name) == "identity":
            return means
        return (means / (means.apply("Neg") + 1).apply("Max", 0) if link == "logit" else means).apply("Log")

    def deviances(self, estimates: Array, targets: Array) -> Array:
        """Each row's deviance, or NaN for a label outside the family's domain."""
        with np.errstate(all="ignore"):
            found = self.family.deviance(np.asarray(self.family.link(estimates)), targets)
        return np.where(self.family.allows(targets), found, np.nan)

    def outcomes(
        self, scores: Array, offsets: Array | None, targets: Array, weights: Array, rates: Array, costs: Array | None
    ) -> Outcomes:
        """As `Outcomes.of`. With exposures, the baseline guesses the training rate times each."""
        found = Outcomes.of(self(scores), targets, weights, rates, costs)
        if len(rates) > 1 or self.family.is_quadratic:
            return found
        guesses = found.guesses if offsets is None else found.guesses * np.exp(offsets[:, 0])
        deviances = [self.deviances(estimates, targets) for estimates in (found.predicted, guesses)]
        return found._replace(guesses=guesses, deviances=deviances[0], guess_deviances=deviances[1])
