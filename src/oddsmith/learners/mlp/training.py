"""Train a network: its steps, and when they end.

A step is the replayed gradient, between the kernels that fetch a batch and those that update the weights.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from oddsmith.autodiff.gradient import value_and_grad
from oddsmith.autodiff.graph import Value
from oddsmith.autodiff.layers.products import SparseRows
from oddsmith.autodiff.layers.units import dropout
from oddsmith.autodiff.losses import summed_loss
from oddsmith.autodiff.replay import Replay
from oddsmith.core.inputs import WeightedRows
from oddsmith.core.losses import Loss, evaluate
from oddsmith.learners.mlp.batches import Batches, sample_of
from oddsmith.learners.mlp.network import Network, forward
from oddsmith.native.jit import kernel
from oddsmith.native.program import SPEED, Job, Program, Task, pieces
from oddsmith.optimize.descent.curves import Diagnosis, diagnose, divergence_error, has_stalled, is_diverging, smoothed
from oddsmith.optimize.descent.schedules import Schedule, epoch_order, rate_at, shard_order
from oddsmith.optimize.descent.updates import Rule, update
from oddsmith.support.progress import report
from oddsmith.support.threads import serial_blas
from oddsmith.support.types import Array

BURST = 1e10  # rows times weights between two chances for Ctrl-C


class NetworkSettings(NamedTuple):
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
    """The state from which a network's training resumes. An epoch's randomness follows from the seed and its number."""

    network: Network  # changed in place
    settings: NetworkSettings
    steps: int = 0
    curve: list[float] = field(default_factory=list)  # the loss before training, then each epoch's

    def __post_init__(self) -> None:
        self.moments = [self.settings.rule.moments(array) for array in self.network.parameters]
        self.traced: _Step | None = None  # kept for the next shard, which is likely to have batches of the same shape

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"traced": None}

    @property
    def n_epochs(self) -> int:
        return max(len(self.curve) - 1, 0)

    def epochs(self, shards: Sequence[WeightedRows], mean_weight: float) -> Iterator[float]:
        """Train for one more epoch at each request, and yield its mean loss, with the penalty.

        One shard is held at a time, so `shards` may load each as it is asked for. `mean_weight` is that of the rows
        with any weight, in all shards.
        """
        settings, loaded = self.settings, -1
        sampling = "shuffle" if settings.shuffle else "sequential"
        while True:
            epoch, total, first_step = self.n_epochs, 0.0, self.steps
            for shard in shard_order(len(shards), settings.seed, epoch, sampling):
                if shard != loaded:
                    rows = shards[shard]
                    if not rows.weights.any():
                        continue
                    self.curve = self.curve or [mean_loss(self.network, settings.loss, sample_of(rows))]
                    program, loaded = _ShardProgram(self, rows, mean_weight), shard
                order = epoch_order(program.batches.n_rows, settings.seed, epoch, sampling, shard)
                total += program.run(order, (settings.seed, epoch, shard, 1) if settings.dropout else None)
            self.curve.append(total / (self.steps - first_step))
            yield self.curve[-1]


def mean_loss(network: Network, loss: Loss, rows: WeightedRows) -> float:
    scores = network.scores(rows.X)
    return evaluate(loss, scores, rows.targets, rows.weights, np.empty_like(scores)) / float(rows.weights.sum())


class _Step:
    """The stages of a training step on whatever is in `batch`."""

    def __init__(self, descent: Descent, batches: Batches) -> None:
        network = self._network = descent.network
        self._settings = descent.settings
        self.batch = batch = batches.buffers(network.dtype)
        self.serves = descent.settings, batches.size, batches.room
        self.clock = np.zeros(1, np.int64)  # the steps before turn 0
        self.l2 = np.zeros(1)
        inputs = [*network.parameters, batch.targets, batch.weights, batch.keys, *batch.x]
        graph = Replay(value_and_grad(self._objective, range(len(network.parameters))), inputs)
        assert not any(level.small or level.large for level in graph.levels)
        self.stages = [level.compiled for level in graph.levels]
        self.loss, gradients = graph.outputs
        self.updates = list(map(self._update, range(len(gradients)), gradients, descent.moments))

    def _objective(self, *inputs: Value) -> Value:
        depth, settings = len(self._network.weights), self._settings
        weights, biases, (targets, shares, keys, *x) = inputs[:depth], inputs[depth : 2 * depth], inputs[2 * depth :]

        def thin(units: Value, layer: int) -> Value:
            return dropout(units, keys, layer, float(settings.dropout)) if settings.dropout else units

        layers = forward(x[0] if len(x) == 1 else SparseRows(*x), weights, biases, self._network.activation, thin)
        return summed_loss(layers[-1], targets, shares, settings.loss)

    def _update(self, position: int, gradient: Array, moments: tuple[Array, Array]) -> Job:
        settings, is_bias = self._settings, position >= len(self._network.weights)
        buffers = self._network.parameters[position].reshape(-1), gradient.reshape(-1), *moments
        decays = (np.zeros(1), 0.0) if is_bias else (self.l2, float(settings.weight_decay))
        return [
            Task(_update, (settings.rule, settings.schedule, self.clock, *(b[cut] for b in buffers), *decays))
            for cut in pieces(gradient.size, gradient.size / SPEED)
        ]


class _ShardProgram:
    """A program that takes a step for each of one shard's batches."""

    def __init__(self, descent: Descent, rows: WeightedRows, mean_weight: float) -> None:
        batches, step = Batches(rows, descent.settings.batch_size, len(descent.network.weights)), descent.traced
        if step is None or step.serves != (descent.settings, batches.size, batches.room):
            step = descent.traced = _Step(descent, batches)
        self.descent, self.batches, self.step = descent, batches, step
        self.losses = np.empty(batches.count)
        self.batch_weight = mean_weight * batches.n_rows / batches.count
        recording = [Task(_record, (self.losses, step.loss.reshape(1)))]
        self.program = Program([batches.jobs(step.batch), *step.stages, [*step.updates, recording]])

    def run(self, order: Array, dropout_seed: Sequence[int] | None) -> float:
        """Returns the sum of the batches' objectives, or NaN if a weight has overflowed."""
        descent, network, count = self.descent, self.descent.network, self.batches.count
        self.batches.deal(order, self.batch_weight, dropout_seed)
        self.step.clock[0], self.step.l2[0] = descent.steps, descent.settings.alpha / self.batch_weight
        penalty = float(self.step.l2[0]) / 2 * _squares(network.weights)
        burst = int(BURST / self.batches.size / sum(array.size for array in network.weights)) + 1
        for start in range(0, count, burst):
            self.program(start, min(start + burst, count))
        descent.steps += count
        return float(self.losses.sum()) + count * penalty if np.isfinite(_squares(network.parameters)) else np.nan


def _squares(arrays: Sequence[Array]) -> float:
    return sum(float(np.vdot(array, array)) for array in arrays)


@kernel
def _update(task: Any, turn: int) -> None:
    rule, schedule, clock, weights, gradient, first, second, l2, weight_decay = task[0]
    step = clock[0] + turn
    update(rule, weights, gradient, first, second, rate_at(schedule, step), step, l2[0], weight_decay)


@kernel
def _record(task: Any, turn: int) -> None:
    losses, loss = task[0]
    losses[turn] = loss[0]


class Limits(NamedTuple):
    epochs: int
    tol: float  # the relative gain in loss that counts as progress
    patience: int  # epochs without progress


@dataclass
class NetworkRun:
    """A descent, and the best weights that validation rows have seen of it."""

    descent: Descent
    validation_losses: list[float] = field(default_factory=list)
    best: Network | None = None
    baseline: float = 0.0  # the highest loss that scores of 0 would give on any rows so far
    broken: bool = False  # an error has left it with NaN, or half an epoch

    @property
    def network(self) -> Network:
        return self.best or self.descent.network

    @property
    def loss_to_beat(self) -> float:
        """The loss at the start, but at most twice the baseline: to improve on a very poor start is no success."""
        return min(self.descent.curve[0], 2 * self.baseline or math.inf)

    def diagnosis(self) -> Diagnosis:
        """A network that fits its rows need not reach a loss of 0, so only the gain beside its start counts."""
        return diagnose([self.loss_to_beat, *smoothed(self.descent.curve[1:])], settled=1.0)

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
                if is_diverging([max(descent.curve[0], self.baseline), *descent.curve[-min(epoch, 4) :]]):
                    rate = descent.settings.schedule.rate
                    raise divergence_error(descent.curve, rate, min(rate / 10, 0.001), rate_name)
                if validation is not None:
                    value = mean_loss(descent.network, loss, validation)
                    self.validation_losses.append(value)
                    if value < least:
                        least, self.best = value, descent.network.rescaled()  # a copy
                watched.append(value)
                report(f"epoch {epoch} of {limits.epochs}", f"loss {value:.4g}")
                if stalled := has_stalled(watched, limits.tol, limits.patience):
                    break
        self.broken = False
        return stalled
