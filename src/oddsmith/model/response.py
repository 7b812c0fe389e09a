"""From a predictor's scores to a regression's estimates."""

import math
from dataclasses import dataclass

from oddsmith.support.types import Array


@dataclass(frozen=True)
class Response:
    """Keeps estimates within the bounds that the training labels respected. The default leaves scores as they are."""

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError("the bounds of the predictions are not in order")

    @classmethod
    def of_labels(cls, least: float, greatest: float) -> "Response":
        """Labels that are never negative are taken for amounts, and those that also never pass 1 for shares."""
        return cls(0.0, 1.0 if greatest <= 1 else math.inf) if least >= 0 else cls()

    def __call__(self, scores: Array) -> Array:
        return scores if self.low == -math.inf else scores.clip(self.low, self.high)
