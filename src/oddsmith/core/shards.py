"""Rows in shards: in memory, on disk or on workers. A solver sees only sums over them, wherever they are kept."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from oddsmith.core.matrix.matrix import Matrix
from oddsmith.support.errors import OptionError
from oddsmith.support.partitions import Parts
from oddsmith.support.threads import parallel_map, pipelined, serial_blas
from oddsmith.support.types import CSR, Array

Sums = TypeVar("Sums")
Value = TypeVar("Value")
Cache = dict[str, tuple[Hashable, Any]]

MOST_HESSIAN_NUMBERS = 4e7


class Shard:
    """Some rows, and a cache of what was last worked out from them. A row of weight 0 is as if absent.

    `offsets` are a fixed part of the rows' scores. There is one for each row, or for each row and output.
    """

    def __init__(self, matrix: Matrix, targets: Array, weights: Array, offsets: Array | None = None) -> None:
        self.matrix, self.targets, self.weights = matrix, targets, weights
        self.offsets = offsets[:, None] if offsets is not None and offsets.ndim == 1 else offsets
        self.cache: Cache = {}

    def with_matrix(self, matrix: Matrix) -> "Shard":
        """The same rows, in other columns."""
        return Shard(matrix, self.targets, self.weights, self.offsets)

    def with_weights(self, weights: Array) -> "Shard":
        return Shard(self.matrix, self.targets, weights, self.offsets)

    def rows(self, start: int, stop: int) -> "Shard":
        return self._part(self.matrix.rows(start, stop), slice(start, stop))

    def take(self, rows: Array) -> "Shard":
        return self._part(self.matrix.take(rows), rows)

    def _part(self, matrix: Matrix, rows: Array | slice) -> "Shard":
        offsets = None if self.offsets is None else self.offsets[rows]
        return Shard(matrix, self.targets[rows], self.weights[rows], offsets)

    def scores(self, weights: Array, intercept: Array) -> Array:
        """Of a linear model on the matrix's terms, on all threads."""
        scores = self.matrix.product(weights)
        scores += intercept if self.offsets is None else intercept + self.offsets
        return scores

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
    most_numbers: float = MOST_HESSIAN_NUMBERS  # that there is room for in the Hessians held at once
    in_memory: bool = True  # whether the shards can be gathered

    @staticmethod
    def of(matrix: Matrix, centre: Array | None = None) -> "Layout":
        return Layout(matrix.n_rows, matrix.n_columns, matrix.n_entries, matrix.is_dense, matrix.basis, centre)


class Shards(Protocol):
    layout: Layout

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        """Add up `function(shard, *arguments)` over the shards, always in the same order."""

    def gather(self) -> Shard:
        """All the rows as one shard in this process, centred as the shards are. Raises `GatherError` if streamed."""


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

    def __init__(self, rows: Shard, n_outputs: int = 1, *, centred: bool = True) -> None:
        """Cuts `rows` into a piece for each thread's turn. If `centred`, columns that lie far from 0 are shifted."""
        centre = rows.matrix.far_centre(rows.weights) if centred else None
        matrix, targets = rows.matrix.centred(centre), np.ascontiguousarray(rows.targets)
        self.as_given, self._whole = rows, Shard(matrix, targets, rows.weights, rows.offsets)
        self.parts = [self._whole.rows(*piece) for piece in matrix.pieces(n_outputs)]
        self.layout = Layout.of(matrix, centre)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        if len(self.parts) == 1:
            return function(self.parts[0], *arguments)
        return add_up(parallel_map(lambda shard: function(shard, *arguments), self.parts))

    def gather(self) -> Shard:
        return self._whole


class GatherError(OptionError):
    """A method needs all the rows at once."""


class ShardGroup:
    """One process's shards, of which only `at_once` are in use together. Their caches share `room` bytes."""

    def __init__(self, shards: Sequence[Shard], at_once: int, room: float) -> None:
        self._shards, self._at_once, self._room = shards, at_once, room
        self._caches: list[Cache] = [{} for _ in range(len(shards))]
        self.layouts = [Layout.of(shard.matrix) for shard in shards]

    def sum(self, function: Callable[..., Sums], arguments: tuple[Any, ...]) -> list[Sums]:
        """The one sum, or none if there are no shards."""

        def visit(position: int) -> Sums:
            shard = self._shards[position]
            shard.cache = self._caches[position]
            result = function(shard, *arguments)
            _trim(shard.cache, self._room / len(self._shards))
            return result

        with serial_blas():
            return [add_up(pipelined(visit, range(len(self._shards)), self._at_once))] if self._shards else []


def _trim(cache: Cache, room: float) -> None:
    """Keep the entries that fit, the first made first. The others will be worked out again."""
    for name, (_, value) in list(cache.items()):
        size = 12 * value.matrix.n_entries + 64 * value.matrix.n_rows if isinstance(value, Shard) else value.nbytes
        if size <= room:
            room -= size
        else:
            del cache[name]


class StreamedShards:
    """Shards that are never all in this process's memory: they lie on disk, or on the workers of a cluster.

    `known` holds the fields of the layout that the shards' own matrices do not tell.
    """

    def __init__(self, groups: Parts[ShardGroup], **known: Any) -> None:
        self._groups = groups
        layouts = [layout for own in groups.each(attrgetter("layouts")) for layout in own]
        n_rows, n_entries = add_up((layout.n_rows, layout.n_entries) for layout in layouts)
        self.layout: Layout = layouts[0]._replace(n_rows=n_rows, n_entries=n_entries, in_memory=False, **known)

    def sum(self, function: Callable[..., Sums], *arguments: Any) -> Sums:
        return add_up(total for own in self._groups.each(ShardGroup.sum, function, arguments) for total in own)

    def gather(self) -> Shard:
        raise GatherError(
            "This fit needs all the rows in memory at once, as one does with L1 on thousands of terms, or without a "
            "penalty on labels that seem to be separated. Use an L2 penalty, or fit in memory."
        )
