"""Decide when a descent ends, and which of its weights to keep."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from oddsmith.core.progress import report
from oddsmith.core.threads import even_ranges, serial_blas
from oddsmith.learners.mlp.batches import Rows
from oddsmith.learners.mlp.descent import Descent, mean_loss
from oddsmith.learners.mlp.network import Network
from oddsmith.optimize.curves import Diagnosis, diagnose, divergence_error, has_stalled, is_diverging

STRETCHES = 12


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

    @property
    def network(self) -> Network:
        return self.best or self.descent.network

    def diagnosis(self) -> Diagnosis:
        """Judged on the means of stretches of epochs, since batches and dropout make single epochs noisy."""
        start, *losses = self.descent.curve
        return diagnose([start, *(fmean(losses[slice(*ends)]) for ends in even_ranges(len(losses), STRETCHES))])

    def advance(self, epochs: Iterator[float], validation: Rows | None, limits: Limits, rate_name: str) -> bool:
        """Take the descent's `epochs`, within the limits. Returns whether it stopped because the loss had stalled.

        The loss that is watched is that of the validation rows if there are any, else the training loss.
        """
        descent, loss = self.descent, self.descent.settings.loss
        if validation is None:
            self.best = None
        with serial_blas():  # or BLAS's threads, woken by the weights' norm, would spin through each epoch
            least = mean_loss(self.best, loss, validation) if self.best and validation else float("inf")
            watched = [least]
            for epoch, value in enumerate(islice(epochs, limits.epochs), 1):
                if is_diverging(descent.curve):
                    rate = descent.settings.schedule.rate
                    raise divergence_error(descent.curve, rate, min(rate / 10, 0.001), rate_name)
                if validation is not None:
                    value = mean_loss(descent.network, loss, validation)
                    self.validation_losses.append(value)
                    if value < least:
                        least, self.best = value, descent.network.rescaled()
                watched.append(value)
                report(f"epoch {epoch} of {limits.epochs}", f"loss {value:.4g}")
                if has_stalled(watched, limits.tol, limits.patience):
                    return True
        return False
