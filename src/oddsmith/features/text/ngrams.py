"""Find the n-grams of streams, one length at a time.

An n-gram's key holds the number of its first n − 1 tokens, taken together, above the number of its last token.
Counting sorts the keys, so it is exact, and counts of separate batches can be merged.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from oddsmith.features.text.scanner import GOLDEN_RATIO
from oddsmith.features.text.tokens import ABSENT, NodeStream
from oddsmith.native.jit import kernel
from oddsmith.support.threads import parallel_map, thread_count
from oddsmith.support.types import Array

_BATCH = 1024  # look-ups in flight together
_LEAST_SHARED_PLACES = 20_000
_MOST_SORTED_PLACES = 1 << 24
_MOST_SORTERS = 8  # each reads every stream, so more would only compete for memory


def join_keys(prefixes: Array, tokens: Array) -> Array:
    return prefixes.astype(np.int64) << 32 | tokens


def split_keys(keys: Array) -> tuple[Array, Array]:
    """The prefixes and the last tokens."""
    return keys >> 32, keys & 0xFFFFFFFF


def count_ngrams(streams: list[NodeStream], length: int, least: int) -> tuple[Array, Array]:
    """The sorted keys of the n-grams of `length` tokens that occur `least` times or more, and their counts.

    The streams must hold the n-grams that are one shorter. An n-gram with a rarer part than `least` is never listed.
    """
    places = sum(stream.nodes.shape[1] for stream in streams)
    bits = _bits_for(streams, level=0)  # of a key's last token
    dtype = np.uint32 if _bits_for(streams, length - 2) + bits <= 32 else np.int64  # narrow keys sort in half the time

    def count_range(bounds: tuple[int, int]) -> tuple[Array, Array]:
        keys, size = np.empty(places + 1, dtype), 0
        for nodes, _ in streams:
            size += _list_keys(nodes[length - 2], nodes[0, length - 1 :], bits, *bounds, keys[size:])
        keys[:size].sort()
        counts = np.empty(size + 1, dtype)
        kept = count_runs(keys[:size], least, counts)
        return join_keys(keys[:kept] >> bits, keys[:kept] & (1 << bits) - 1), counts[:kept].copy()

    keys, counts = zip(*parallel_map(count_range, _prefix_ranges(streams, length, places)), strict=True)
    return np.concatenate(keys), np.concatenate(counts)


def _bits_for(streams: list[NodeStream], level: int) -> int:
    return max(int(stream.nodes[level].max(initial=0)) for stream in streams).bit_length()


def _prefix_ranges(streams: list[NodeStream], length: int, places: int) -> list[tuple[int, int]]:
    """Ranges of prefixes that hold about equally many keys."""
    sorters = min(thread_count(), _MOST_SORTERS) if places >= _LEAST_SHARED_PLACES else 1
    count = max(sorters, places // _MOST_SORTED_PLACES)
    step = places // 4096 + 1
    sample = np.sort(np.concatenate([nodes[length - 2, ::step] for nodes, _ in streams]))
    sample = sample[sample != ABSENT]
    cuts = sample[len(sample) * np.arange(1, count) // count].tolist() if len(sample) else []
    return list(pairwise([0, *cuts, 1 << 31]))


class NgramIndex(NamedTuple):
    """A hash table of the n-grams of one length, which are numbered from `first` in the order of `keys`."""

    length: int
    first: int
    keys: Array
    slots: Array  # positions in `keys`, or ABSENT
    shift: int  # turns a hash into a slot

    @classmethod
    def build(cls, length: int, first: int, keys: Array) -> Self:
        bits = (3 * len(keys) // 2).bit_length() + 1
        index = cls(length, first, keys, np.full(1 << bits, ABSENT, np.int32), 64 - bits)
        _fill_slots(keys, index.slots, index.shift)
        return index

    def find(self, stream: NodeStream) -> None:
        """Write this length's n-grams into a stream that holds the shorter ones."""
        found = stream.nodes[self.length - 1]
        found[:] = ABSENT
        if len(self.keys):
            prefixes, tokens = stream.nodes[self.length - 2], stream.nodes[0, self.length - 1 :]
            work = np.empty((4, _BATCH), np.int64)
            _find(prefixes, tokens, self.keys, self.slots, self.shift, self.first, found, work)


@kernel(inline=True)
def _home_slot(key: int, shift: int) -> int:
    mixed = np.uint64(key) * GOLDEN_RATIO
    return int(np.int64((mixed ^ mixed >> np.uint64(32)) * GOLDEN_RATIO >> np.uint64(shift)))


@kernel
def _list_keys(prefixes: Array, tokens: Array, bits: int, low: int, high: int, keys: Array) -> int:
    size = np.uint64(0)
    for place in range(min(len(prefixes) - 1, len(tokens))):
        prefix = np.int64(prefixes[place])
        keys[size] = prefix << bits | tokens[place]
        size += np.uint64((low <= prefix) & (prefix < high) & (prefixes[place + 1] != ABSENT))
    return int(np.int64(size))


@kernel
def count_runs(keys: Array, least: int, counts: Array) -> int:
    """Moves the sorted keys that occur often enough to the front, once each, and returns how many there are."""
    kept, run = np.uint64(0), 0
    for place in range(len(keys)):
        key = keys[place]
        ends = place + 1 == len(keys) or keys[place + 1] != key
        run += 1
        keys[kept], counts[kept] = key, run
        kept += np.uint64(ends & (run >= least))
        run *= not ends
    return int(np.int64(kept))


@kernel
def _fill_slots(keys: Array, slots: Array, shift: int) -> None:
    for position in range(len(keys)):
        slot = _home_slot(keys[position], shift)
        while slots[np.uint64(slot)] != ABSENT:
            slot = slot + 1 & len(slots) - 1
        slots[np.uint64(slot)] = position


@kernel
def _find(
    prefixes: Array, tokens: Array, keys: Array, slots: Array, shift: int, first: int, found: Array, work: Array
) -> None:
    """Probes for a whole batch at once, without branches, so that its cache misses overlap."""
    places, wanted, probes, candidates = work[0], work[1], work[2], work[3]
    for start in range(0, len(tokens), _BATCH):
        waiting = np.uint64(0)
        for place in range(np.uint64(start), np.uint64(min(start + _BATCH, len(tokens)))):
            key = np.int64(prefixes[place]) << 32 | tokens[place]  # negative if either is ABSENT
            places[waiting], wanted[waiting], probes[waiting] = place, key, _home_slot(key, shift)
            waiting += np.uint64(key >= 0)
        while waiting:
            for entry in range(waiting):
                candidates[entry] = slots[np.uint64(probes[entry] & len(slots) - 1)]
            tried, waiting = waiting, np.uint64(0)
            for entry in range(tried):
                candidate, key, place = candidates[entry], wanted[entry], places[entry]
                taken = candidate != ABSENT
                hit = taken & (keys[np.uint64(candidate * taken)] == key)
                found[np.uint64(place)] = (first + candidate + 1) * hit - 1
                places[waiting], wanted[waiting], probes[waiting] = place, key, probes[entry] + 1
                waiting += np.uint64(taken ^ hit)
