"""Shards that are never all in this process's memory: they lie on disk, or on the workers of a cluster."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from oddsmith.core.shards.shards import Cache, Layout, Shard, Sums, add_up
from oddsmith.support.errors import OptionError
from oddsmith.support.partitions import Parts
from oddsmith.support.threads import pipelined, serial_blas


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
    """`known` holds the fields of the layout that the shards' own matrices do not tell."""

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
