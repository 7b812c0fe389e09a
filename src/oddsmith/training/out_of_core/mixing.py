"""Shuffle rows between shards. Gradient descent takes one shard at a time, and a file may be sorted by its label."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from oddsmith.core.inputs import WeightedRows
from oddsmith.support.store import Saved, Shelf, Store
from oddsmith.support.types import CSR, Array

Item = TypeVar("Item")
Terms = tuple[Array | CSR, Array, Array]  # with their targets and weights

_MOST_MIXED = 64  # shards, from evenly spaced places in the file


def mixed(shards: Sequence[Saved[Terms]], make: Callable[[WeightedRows], Item]) -> Shelf[Item]:
    """Shards that each hold an equal slice of many of these, whose own rows must be shuffled already."""
    store, n_groups, saved = Store(), -(-len(shards) // _MOST_MIXED), []
    for first in range(n_groups):
        group = shards[first::n_groups]
        for place in range(len(group)):
            X, targets, weights = zip(*(_slice(shard.load(), place, len(group)) for shard in group), strict=True)
            stacked = np.concatenate(X) if isinstance(X[0], np.ndarray) else sparse.vstack(X, format="csr")
            if stacked.shape[0]:
                saved.append(store.save(make(WeightedRows(stacked, np.concatenate(targets), np.concatenate(weights)))))
        for shard in group:
            shard.release()
    return Shelf(saved)


def _slice(terms: Terms, place: int, count: int) -> tuple[Any, ...]:
    """A copy, so that the rest of the shard need not stay in memory."""
    n_rows = len(terms[1])
    return tuple(part[n_rows * place // count : n_rows * (place + 1) // count].copy() for part in terms)
