"""The networks worth trying. Their cost is counted in arithmetic, never by the clock, so a seed fixes the model."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from oddsmith.core.losses import Loss
from oddsmith.learners.mlp.batches import count_batches
from oddsmith.learners.mlp.training import NetworkSettings
from oddsmith.optimize.descent.schedules import Schedule
from oddsmith.optimize.descent.updates import Rule
from oddsmith.support.types import CSR, Array
from oddsmith.training.options import Options

HIDDEN, WIDE_HIDDEN, WIDE = (256, 128), (64,), 5000  # the second is for more terms than the third, as in text
BATCH, LEAST_BATCH, LEAST_BATCHES = 256, 16, 16
DROPOUT = 0.2
SHRINK = 1.5e-6  # the weight decay for each row seen, at the default rate
SOLVERS = {  # each one's rule and default rate
    "auto": ("adam", 0.004),
    "adam": ("adam", 0.004),
    "momentum": ("nesterov", 0.03),
    "minibatch": ("plain", 0.1),
    "gd": ("plain", 0.1),
    "sgd": ("plain", 0.003),
}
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

    def for_more_rows(self, factor: float) -> "Plan":
        """The plan for a refit on `factor` times the rows: more steps in all, but fewer epochs."""
        return self._replace(epochs=int(np.ceil(self.epochs / np.sqrt(factor) - 1e-6)))

    def settings(self, options: Options, loss: Loss, n_rows: int) -> NetworkSettings:
        (rule, usual_rate), name = SOLVERS[options.solver], options.schedule or "cosine"
        steps = self.epochs * count_batches(n_rows, self.batch_size)
        schedule = Schedule.of(name, self.rate, HORIZONS[name] * steps)
        decay = SHRINK * min(self.batch_size, BATCH) / usual_rate
        return NetworkSettings(
            loss, Rule.of(rule), schedule, self.batch_size, 0.0, decay, self.dropout, seed=options.seed
        )


def plans(X: Array | CSR, n_outputs: int, options: Options) -> Iterator[Plan]:
    """Runs that are each three times as long as the last; then, if that is cheap, the longest without dropout."""
    n_rows, n_terms = X.shape
    hidden = options.hidden or (WIDE_HIDDEN if n_terms > WIDE else HIDDEN)
    usual_batch = min(max(n_rows // LEAST_BATCHES, LEAST_BATCH), BATCH)
    batch_size = min({"gd": n_rows, "sgd": 1}.get(options.solver, options.batch_size or usual_batch), n_rows)
    steps = count_batches(n_rows, batch_size)
    affordable = int(BUDGET / _epoch_cost(X, (*hidden, n_outputs), steps))
    ample = max(AMPLE_EPOCHS, min(AMPLE_STEPS // steps, int(CHEAP * affordable)))
    lengths = [options.epochs or min(ample, max(affordable, LEAST_EPOCHS))]
    while (shorter := round(lengths[-1] / 3)) * steps >= LEAST_STEPS:
        lengths.append(shorter)
    longest = Plan(hidden, lengths[0], batch_size, options.rate or SOLVERS[options.solver][1], DROPOUT)
    yield from (longest._replace(epochs=epochs) for epochs in reversed(lengths))
    if longest.epochs <= CHEAP * affordable:
        yield longest._replace(dropout=0.0)


def _epoch_cost(X: Array | CSR, units: tuple[int, ...], steps: int) -> float:
    n_rows, n_terms = X.shape
    values = X.size if isinstance(X, np.ndarray) else SPARSE_COST * X.nnz
    deeper = sum(inputs * outputs for inputs, outputs in pairwise(units))
    return values * units[0] + n_rows * deeper + UPDATE_COST * steps * (n_terms * units[0] + deeper)
