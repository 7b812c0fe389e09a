"""The networks worth trying. Their cost is counted in arithmetic, never by the clock, so a seed fixes the model."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from oddsmith.core.losses import Loss
from oddsmith.core.probabilities import outputs_for
from oddsmith.learners.mlp.batches import count_batches
from oddsmith.learners.mlp.training import NetworkSettings
from oddsmith.optimize.descent.schedules import Schedule
from oddsmith.optimize.descent.updates import Rule
from oddsmith.support.errors import DivergenceError
from oddsmith.support.types import CSR, Array
from oddsmith.training.options import Options

Result = TypeVar("Result")

HIDDEN, WIDE_HIDDEN = (256, 128), (64,)
WIDE = 5000  # with more terms than this, as in text, a network gets `WIDE_HIDDEN`
BATCH, LEAST_BATCH, LEAST_BATCHES = 256, 16, 16
DROPOUT = 0.2
ENSEMBLE_HIDDEN, ENSEMBLE_BATCH = (128, 128), 128
ENSEMBLE_DECAY, DECAY_STEPS = 0.4, 32  # an epoch of more steps decays the weights no more than one of this many
ENSEMBLE_EPOCHS = 100  # the least limit on the epochs, if so many are affordable
ENSEMBLE_DROPOUT = 0.15  # for classes only: its noise blurs the estimate of a measurement
SHRINK = 1.5e-6  # the weight decay for each row seen, at the default rate
SOLVERS = {  # each one's rule and default rate
    "auto": ("adam", 0.004),
    "adam": ("adam", 0.004),
    "momentum": ("nesterov", 0.03),
    "minibatch": ("plain", 0.1),
    "gd": ("plain", 0.1),
    "sgd": ("plain", 0.003),
}
LEAST_RATE = 1e-5  # down to which a default rate that diverges is cut
HORIZONS = {"constant": 1.0, "cosine": 1.0, "step": 0.2, "inverse_time": 0.1}  # as shares of the run
BUDGET = 6e11  # rows times weights in the longest run
CHEAP = 0.25  # the share of it within which a run may be lengthened, or repeated
AMPLE_STEPS, AMPLE_EPOCHS, LEAST_STEPS, LEAST_EPOCHS = 6000, 40, 50, 3
SPARSE_COST, UPDATE_COST = 5, 50  # of a stored value, and of updating a weight, against a dense value


class Plan(NamedTuple):
    hidden: tuple[int, ...]
    epochs: int
    batch_size: int
    rate: float
    dropout: float
    weight_decay: float
    schedule: str

    def for_more_rows(self, factor: float) -> "Plan":
        """The plan for a refit on `factor` times the rows: more steps in all, but fewer epochs."""
        return self._replace(epochs=int(np.ceil(self.epochs / np.sqrt(factor) - 1e-6)))

    def settings(self, solver: str, loss: Loss, n_rows: int, seed: int) -> NetworkSettings:
        steps = self.epochs * count_batches(n_rows, self.batch_size)
        schedule = Schedule.of(self.schedule, self.rate, HORIZONS[self.schedule] * steps)
        rule = Rule.of(SOLVERS[solver][0])
        return NetworkSettings(loss, rule, schedule, self.batch_size, 0.0, self.weight_decay, self.dropout, seed=seed)

    def described(self) -> dict[str, float | int | str]:
        return {
            "hidden": ",".join(map(str, self.hidden)),
            "epochs": self.epochs,
            "batch size": self.batch_size,
            "rate": self.rate,
            "dropout": self.dropout,
        }


def plans(X: Array | CSR, n_outputs: int, options: Options) -> Iterator[Plan]:
    """Runs that are each three times as long as the last; then, if that is cheap, the longest without dropout."""
    n_rows, n_terms = X.shape
    hidden = options.hidden or (WIDE_HIDDEN if n_terms > WIDE else HIDDEN)
    batch_size = _batch_size(n_rows, BATCH, options)
    steps = count_batches(n_rows, batch_size)
    values = X.size if isinstance(X, np.ndarray) else SPARSE_COST * X.nnz
    affordable = int(BUDGET / _epoch_cost(X.shape, values, (*hidden, n_outputs), steps))
    ample = max(AMPLE_EPOCHS, min(AMPLE_STEPS // steps, int(CHEAP * affordable)))
    lengths = [options.epochs or min(ample, max(affordable, LEAST_EPOCHS))]
    while (shorter := round(lengths[-1] / 3)) * steps >= LEAST_STEPS:
        lengths.append(shorter)
    decay = SHRINK * min(batch_size, BATCH) / SOLVERS[options.solver][1]
    longest = Plan(hidden, lengths[0], batch_size, _rate(options), DROPOUT, decay, options.schedule or "cosine")
    yield from (longest._replace(epochs=epochs) for epochs in reversed(lengths))
    if longest.epochs <= CHEAP * affordable:
        yield longest._replace(dropout=0.0)


def ensemble_plan(shape: tuple[int, int], n_classes: int, n_folds: int, options: Options) -> Plan | None:
    """The longest run of each fold's network, on inputs of this shape. None if they would cost too much.

    They use Adam at a constant rate, so another solver or a schedule calls for a single network too.
    """
    if SOLVERS[options.solver][0] != "adam" or options.schedule not in (None, "constant"):
        return None
    hidden, batch_size = options.hidden or ENSEMBLE_HIDDEN, _batch_size(shape[0], ENSEMBLE_BATCH, options)
    steps = count_batches(shape[0], batch_size)
    epoch_cost = (n_folds - 1) * _epoch_cost(shape, shape[0] * shape[1], (*hidden, outputs_for(n_classes)), steps)
    if AMPLE_EPOCHS * epoch_cost > BUDGET:
        return None
    epochs = options.epochs or min(max(ENSEMBLE_EPOCHS, AMPLE_STEPS // steps), int(BUDGET / epoch_cost))
    decay = ENSEMBLE_DECAY * min(DECAY_STEPS / steps, 1.0)
    dropout = ENSEMBLE_DROPOUT if n_classes else 0.0
    return Plan(hidden, epochs, batch_size, _rate(options), dropout, decay, "constant")


def with_safe_rate(attempt: Callable[[Plan], Result], plan: Plan, options: Options) -> Result:
    """If a default rate diverges, try again at a third of it."""
    while True:
        try:
            return attempt(plan)
        except DivergenceError:
            if options.rate or plan.rate < LEAST_RATE:
                raise
            plan = plan._replace(rate=plan.rate / 3)


def _rate(options: Options) -> float:
    return options.rate or SOLVERS[options.solver][1]


def _batch_size(n_rows: int, largest: int, options: Options) -> int:
    usual = min(max(n_rows // LEAST_BATCHES, LEAST_BATCH), largest)
    return min({"gd": n_rows, "sgd": 1}.get(options.solver, options.batch_size or usual), n_rows)


def _epoch_cost(shape: tuple[int, ...], values: int, units: tuple[int, ...], steps: int) -> float:
    n_rows, n_terms = shape
    deeper = sum(inputs * outputs for inputs, outputs in pairwise(units))
    return values * units[0] + n_rows * deeper + UPDATE_COST * steps * (n_terms * units[0] + deeper)
