"""Train a network: the replayed gradient, between the kernels that fetch a batch and those that update the weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.gradient import value_and_grad
from oddsmith.autodiff.graph import Value
from oddsmith.autodiff.losses import summed_loss
from oddsmith.autodiff.products import SparseRows
from oddsmith.autodiff.program import SPEED, Job, Program, Task, pieces
from oddsmith.autodiff.replay import Replay
from oddsmith.autodiff.units import dropout
from oddsmith.core.jit import kernel
from oddsmith.core.losses import Loss, evaluate
from oddsmith.core.types import Array
from oddsmith.learners.mlp.batches import Batches, Rows
from oddsmith.learners.mlp.network import Network, forward
from oddsmith.optimize.schedules import Schedule, epoch_order, rate_at
from oddsmith.optimize.updates import Rule, update

BURST = 1e10  # rows times weights between two chances for Ctrl-C


class Settings(NamedTuple):
    loss: Loss
    rule: Rule
    schedule: Schedule
    batch_size: int
    alpha: float = 0.0  # a batch's summed loss gains alpha |weights|² / 2
    weight_decay: float = 0.0
    dropout: float = 0.0
    shuffle: bool = True
    seed: int = 0


@dataclass
class Descent:
    """All that is needed to go on. Each epoch's randomness follows from the seed and its number."""

    network: Network  # changed in place
    settings: Settings
    steps: int = 0
    curve: list[float] = field(default_factory=list)  # the loss before training, then each epoch's

    def __post_init__(self) -> None:
        self.moments = [self.settings.rule.moments(array) for array in self.network.parameters]

    def epochs(self, shards: Sequence[Rows], mean_weight: float) -> Iterator[float]:
        """Train for one more epoch at each request, and yield its mean loss, with the penalty.

        One shard is held at a time, so `shards` may load each as it is asked for. `mean_weight` is that of the rows
        with any weight, in all shards.
        """
        settings, loaded = self.settings, -1
        while True:
            epoch, total, steps = max(len(self.curve) - 1, 0), 0.0, 0
            sampling = "shuffle" if settings.shuffle else "sequential"
            for shard in epoch_order(len(shards), settings.seed, epoch, sampling, shard=len(shards)):
                if shard != loaded:
                    rows = shards[shard]
                    if not rows.weights.any():
                        continue
                    stepper, loaded = _Stepper(self, rows, mean_weight), shard
                    self.curve = self.curve or [mean_loss(self.network, settings.loss, rows.glance())]
                order = epoch_order(stepper.batches.n_rows, settings.seed, epoch, sampling, shard)
                total += stepper.run(order, np.random.default_rng([settings.seed, epoch, shard, 1]))
                steps += stepper.batches.count
            self.curve.append(total / steps)
            yield self.curve[-1]


def mean_loss(network: Network, loss: Loss, rows: Rows) -> float:
    scores = network.scores(rows.X)
    return evaluate(loss, scores, rows.targets, rows.weights, np.empty_like(scores)) / float(rows.weights.sum())


class _Stepper:
    """One shard's training step, as a program that runs once for each batch."""

    def __init__(self, descent: Descent, rows: Rows, mean_weight: float) -> None:
        network, settings = descent.network, descent.settings
        self.descent = descent
        self.batches = batches = Batches(rows, settings.batch_size, len(network.weights), network.dtype)
        self.batch_weight = mean_weight * batches.n_rows / batches.count
        self.l2 = float(settings.alpha / self.batch_weight)
        self.clock, self.losses = np.zeros(1, np.int64), np.empty(batches.count)
        inputs = [*network.parameters, batches.targets, batches.weights, batches.keys, *batches.x]
        self.graph = Replay(value_and_grad(self._objective, range(len(network.parameters))), inputs)
        loss, gradients = self.graph.outputs
        assert not any(level.small or level.large for level in self.graph.levels)
        updates = [*self._updates(gradients), [Task(_record, (self.losses, loss.reshape(1)))]]
        self.program = Program([batches.jobs, *(level.compiled for level in self.graph.levels), updates])

    def _objective(self, *inputs: Value) -> Value:
        depth, settings = len(self.descent.network.weights), self.descent.settings
        weights, biases, (targets, shares, keys, *x) = inputs[:depth], inputs[depth : 2 * depth], inputs[2 * depth :]

        def thin(units: Value, layer: int) -> Value:
            return dropout(units, keys, layer, float(settings.dropout)) if settings.dropout else units

        layers = forward(
            x[0] if len(x) == 1 else SparseRows(*x), weights, biases, self.descent.network.activation, thin
        )
        return summed_loss(layers[-1], targets, shares, settings.loss)

    def _updates(self, gradients: Sequence[Array]) -> Iterator[Job]:
        network, settings = self.descent.network, self.descent.settings
        for position, array in enumerate(network.parameters):
            buffers = array.reshape(-1), gradients[position].reshape(-1), *self.descent.moments[position]
            decays = (self.l2, float(settings.weight_decay)) if position < len(network.weights) else (0.0, 0.0)
            yield [
                Task(_update, (settings.rule, settings.schedule, self.clock, *(b[cut] for b in buffers), *decays))
                for cut in pieces(array.size, array.size / SPEED)
            ]

    def run(self, order: Array, random: np.random.Generator) -> float:
        """Take a step for each batch. Returns the sum of their objectives, or NaN if a weight has overflowed."""
        network, count = self.descent.network, self.batches.count
        self.batches.deal(order, self.batch_weight, random)
        self.clock[0] = self.descent.steps
        penalty = self.l2 / 2 * _squares(network.weights)
        burst = int(BURST / len(self.batches.targets) / sum(array.size for array in network.weights)) + 1
        for start in range(0, count, burst):
            self.program(start, min(start + burst, count))
        self.descent.steps += count
        return float(self.losses.sum()) + count * penalty if np.isfinite(_squares(network.parameters)) else np.nan


def _squares(arrays: Sequence[Array]) -> float:
    return sum(float(np.vdot(array, array)) for array in arrays)


@kernel
def _update(task: Any, turn: int) -> None:
    rule, schedule, clock, weights, gradient, first, second, l2, weight_decay = task[0]
    step = clock[0] + turn
    update(rule, weights, gradient, first, second, rate_at(schedule, step), step, l2, weight_decay)


@kernel
def _record(task: Any, turn: int) -> None:
    losses, loss = task[0]
    losses[turn] = loss[0]
