"""Rows in shards. A solver sees only sums over them, so it cannot tell where they are kept."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import CSR, Array

Sums = TypeVar("Sums")
Value = TypeVar("Value")
Cache = dict[str, tuple[Hashable, Any]]


class Shard:
    """Some rows, and a cache of what was last worked out from them. A row of weight 0 is as if absent."""

    def __init__(self, matrix: Matrix, targets: Array, weights: Array) -> None:
        self.matrix, self.targets, self.weights = matrix, targets, weights
        self.cache: Cache = {}

    def remember(self, name: str, key: Hashable, value: Value) -> Value:
        self.cache[name] = key, value
        return value

    def recall(self, name: str, key: Hashable, compute: Callable[[], Value]) -> Value:
        """The value last remembered under `name`, if its key is `key`, or else a fresh one."""
        known = self.peek(name, key)
        return self.remember(name, key, compute()) if known is None else known

    def peek(self, name: str, key: Hashable) -> Any:
        known = self.cache.get(name)
        return known[1] if known and known[0] == key else None


class Layout(NamedTuple):
    """What a solver may know of the whole matrix."""

    n_rows: int
    n_columns: int  # as stored
    n_entries: int
    is_dense: bool
    basis: CSR | None = None
    centre: Array | None = None  # already subtracted from the shards' columns
    most_numbers: float = 4e7  # that there is room for in the Hessians held at once

    @staticmethod
    def of(matrix: Matrix, centre: Array | None = None) -> "Layout":
        return Layout(matrix.n_rows, matrix.n_columns, matrix.n_entries, matrix.is_dense, matrix.basis, centre)


class Shards(Protocol):
    layout: Layout

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Add up `function(shard, *arguments)` over the shards, always in the same order."""

    def gather(self) -> Shard:
        """All the rows as one shard in this process, centred as the shards are."""


def add_up(results: Iterable[Any]) -> Any:
    """Sum numbers, arrays or tuples of them, in order. The first result's arrays receive the sums."""
    remaining = iter(results)
    total = next(remaining)
    for result in remaining:
        total = _add(total, result)
    return total


def _add(total: Any, more: Any) -> Any:
    if isinstance(total, tuple):
        return tuple(map(_add, total, more))
    total += more
    return total


class LocalShards:
    """Shards in this process's memory, worked on by the thread pool."""

    def __init__(self, whole: Shard, parts: list[Shard], layout: Layout) -> None:
        self._whole, self.parts, self.layout = whole, parts, layout

    @staticmethod
    def split(matrix: Matrix, targets: Array, weights: Array, n_outputs: int = 1) -> "LocalShards":
        centre = matrix.far_centre(weights)
        matrix, targets = matrix.centred(centre), np.ascontiguousarray(targets)
        parts = [Shard(matrix.rows(a, b), targets[a:b], weights[a:b]) for a, b in matrix.pieces(n_outputs)]
        return LocalShards(Shard(matrix, targets, weights), parts, Layout.of(matrix, centre))

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        if len(self.parts) == 1:
            return function(self.parts[0], *arguments)
        return add_up(parallel_map(lambda shard: function(shard, *arguments), self.parts))

    def gather(self) -> Shard:
        return self._whole
