"""All that defines a fit, except its penalty."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oddsmith.core.losses import Loss
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.penalty import Penalty
from oddsmith.core.shards.shards import LocalShards, Shards
from oddsmith.optimize.objective import Objective
from oddsmith.optimize.solve import Fit, solve
from oddsmith.support.types import Array


@dataclass(frozen=True)
class ShardedTask:
    """On rows that may be anywhere."""

    shards: Shards
    loss: Loss
    n_outputs: int
    intercept: bool

    def objective(self, l2: Array) -> Objective:
        return Objective(self.shards, self.loss, l2, self.n_outputs, self.intercept)

    def solve(self, penalty: Penalty, **settings: Any) -> Fit:
        """`settings` are those of `solve`."""
        return solve(self.shards, self.loss, penalty, n_outputs=self.n_outputs, intercept=self.intercept, **settings)


@dataclass(frozen=True)
class Task:
    """On rows in memory."""

    matrix: Matrix
    targets: Array
    weights: Array
    loss: Loss
    n_outputs: int = 1
    intercept: bool = True

    @cached_property
    def shards(self) -> LocalShards:
        return LocalShards.split(self.matrix, self.targets, self.weights, self.n_outputs)

    @property
    def sharded(self) -> ShardedTask:
        return ShardedTask(self.shards, self.loss, self.n_outputs, self.intercept)

    def objective(self, l2: Array) -> Objective:
        return self.sharded.objective(l2)

    def solve(self, penalty: Penalty, **settings: Any) -> Fit:
        return self.sharded.solve(penalty, **settings)
