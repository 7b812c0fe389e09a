"""Decide when a descent ends, and which of its weights to keep."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from oddsmith.core.inputs import WeightedRows
from oddsmith.learners.mlp.descent import Descent, mean_loss
from oddsmith.learners.mlp.network import Network
from oddsmith.optimize.descent.curves import Diagnosis, diagnose, divergence_error, has_stalled, is_diverging, smoothed
from oddsmith.support.progress import report
from oddsmith.support.threads import serial_blas


class Limits(NamedTuple):
    epochs: int
    tol: float  # the relative gain in loss that counts as progress
    patience: int  # epochs without progress


@dataclass
class Run:
    """A descent, and the best weights that validation rows have seen of it."""

    descent: Descent
    validation_losses: list[float] = field(default_factory=list)
    best: Network | None = None
    blank: float = 0.0  # the highest loss that knowing nothing would give on any rows so far
    broken: bool = False  # an error has left it with NaN, or half an epoch

    @property
    def network(self) -> Network:
        return self.best or self.descent.network

    @property
    def mark(self) -> float:
        """The loss that training must beat. To beat a wild start is no success."""
        return min(self.descent.curve[0], 2 * self.blank or math.inf)

    def diagnosis(self) -> Diagnosis:
        """A network that fits its rows need not reach a loss of 0, so only the gain beside its start counts."""
        return diagnose([self.mark, *smoothed(self.descent.curve[1:])], settled=1.0)

    def advance(self, epochs: Iterator[float], validation: WeightedRows | None, limits: Limits, rate_name: str) -> bool:
        """Take the descent's `epochs`, within the limits. Returns whether it stopped because the loss had stalled.

        The loss that is watched is that of the validation rows if there are any, else the training loss.
        """
        descent, loss = self.descent, self.descent.settings.loss
        self.broken, stalled = True, False
        if validation is None:
            self.best = None
        with serial_blas():  # or BLAS's threads, woken by the weights' norm, would spin through each epoch
            least = mean_loss(self.best, loss, validation) if self.best and validation else math.inf
            watched = [least]
            for epoch, value in enumerate(islice(epochs, limits.epochs), 1):
                # Earlier calls may have been on other rows, so their losses show no trend.
                if is_diverging([max(descent.curve[0], self.blank), *descent.curve[-min(epoch, 4) :]]):
                    rate = descent.settings.schedule.rate
                    raise divergence_error(descent.curve, rate, min(rate / 10, 0.001), rate_name)
                if validation is not None:
                    value = mean_loss(descent.network, loss, validation)
                    self.validation_losses.append(value)
                    if value < least:
                        least, self.best = value, descent.network.rescaled()
                watched.append(value)
                report(f"epoch {epoch} of {limits.epochs}", f"loss {value:.4g}")
                if stalled := has_stalled(watched, limits.tol, limits.patience):
                    break
        self.broken = False
        return stalled
