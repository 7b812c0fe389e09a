"""Prediction intervals, from the quantiles of a regression's held-out residuals."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from oddsmith.data.notes import Notes
from oddsmith.model.predictors.linear import LinearPredictor
from oddsmith.model.response import Response
from oddsmith.support.types import Array

NORMAL_SCORES = np.linspace(-3.5, 3.5, 71)  # at whose probabilities the quantiles are kept
_LEAST_UNIT = 1e-150


@dataclass(frozen=True)
class Spread:
    """A residual is measured in its family's standard deviation at the estimate, times the exponential of `scale`."""

    centres: Array  # ascending estimates, between which the quantiles are interpolated
    quantiles: Array  # (centres, NORMAL_SCORES)
    scale: LinearPredictor | None = None  # where some columns foretell larger errors than the estimate alone does

    def __post_init__(self) -> None:
        if self.quantiles.shape != (self.centres.size, NORMAL_SCORES.size) or self.centres.ndim != 1:
            raise ValueError("the residuals' quantiles do not match their centres")

    def interval(self, rows: Any, estimates: Array, response: Response, level: float) -> Array:
        """(rows, 2): each row's low and high. Each end leaves out the same share of labels."""
        units = deviations(estimates, response)
        if self.scale:
            units = units * np.exp(self.scale.scores(rows, Notes())[:, 0])
        reach = NormalDist().inv_cdf((1 + level) / 2)
        stretch, ends = max(reach / NORMAL_SCORES[-1], 1.0), []
        for score in (-reach, reach):
            at_centres = [np.interp(score, NORMAL_SCORES, own) for own in self.quantiles]
            ends.append(estimates + units * stretch * np.interp(estimates, self.centres, at_centres))
        return np.column_stack(ends).clip(response.low, 1.0 if response.high == 1 else np.inf)


def deviations(estimates: Array, response: Response) -> Array:
    """The labels' standard deviation at these means, at a dispersion of 1."""
    return np.sqrt(response.family.variance(estimates)).clip(_LEAST_UNIT)
