"""Read a training curve: the loss before training, then the loss of each epoch."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from oddsmith.support.errors import DivergenceError
from oddsmith.support.threads import even_ranges

Diagnosis = Literal["converged", "too slow", "oscillating", "diverging"]

BLOW_UP = 1e6  # times the starting loss
SWING = 0.02  # a rise of this share of the loss is more than noise
LEVEL, SETTLED = 0.01, 0.05  # a gain matters if it is this share of the starting loss, or of the present one
STRETCHES = 12  # into which `smoothed` cuts a curve


def is_diverging(curve: Sequence[float]) -> bool:
    """Whether the loss has overflowed, or is far above its start and still growing."""
    start, last = curve[0], curve[-1]
    if not math.isfinite(last):
        return True
    growing = len(curve) > 3 and curve[-4] < curve[-3] < curve[-2] < last
    return start > 0 and (last > BLOW_UP * start or (growing and last > 10 * max(start, curve[-4])))


def has_stalled(curve: Sequence[float], tol: float, patience: int) -> bool:
    """Whether the last `patience` epochs beat the best before them by at most `tol` times that loss."""
    if len(curve) < patience + 2:
        return False
    best = min(curve[1:-patience])
    return best - min(curve[-patience:]) <= tol * abs(best)


def diagnose(curve: Sequence[float], settled: float = SETTLED) -> Diagnosis:
    """Judge a run by the last third of its curve. It has converged if as many epochs again would change little."""
    if is_diverging(curve):
        return "diverging"
    start, last = curve[0], curve[-1]
    changes = np.diff(curve[-max(len(curve) // 3 + 1, 3) :])
    if len(changes) == 0:
        return "too slow"
    if last > (1 + SWING) * start:
        return "diverging" if len(curve) > 3 and (np.diff(curve) > 0).all() else "oscillating"
    present = max(last, LEVEL * start)  # a loss that tends to zero never stops falling by a share of itself
    if changes.max() > SWING * present:
        return "oscillating"
    recent_gain = -changes.mean() * (len(curve) - 1)
    barely_begun = recent_gain > (start - last) / 2 > 0  # a straight line, however gentle, has not levelled off
    return "too slow" if barely_begun or recent_gain > min(LEVEL * start, settled * present) else "converged"


def smoothed(losses: Sequence[float]) -> list[float]:
    """The means of a few stretches, for a curve whose single epochs are noisy."""
    return [math.fsum(losses[start:stop]) / (stop - start) for start, stop in even_ranges(len(losses), STRETCHES)]


def describe_divergence(curve: Sequence[float], rate: float) -> str:
    return (
        f"Training is diverging at a rate of {rate:g}: by epoch {len(curve) - 1} the loss had gone from "
        f"{curve[0]:.4g} to {curve[-1]:.4g}."
    )


def divergence_error(curve: Sequence[float], rate: float, proposal: float, setting: str) -> DivergenceError:
    """The error that stops a diverging run. `setting` is what its user calls the rate."""
    return DivergenceError(f"{describe_divergence(curve, rate)} Try {setting}={proposal:g}.")
