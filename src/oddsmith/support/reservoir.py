"""A uniform sample of a stream of batches, in bounded memory."""

import numpy as np

from oddsmith.support.types import Array


class Reservoir:
    """Every row draws a random key, and those of the lowest keys stay. The caller holds the rows themselves."""

    def __init__(self, size: int) -> None:
        self._size, self._keys, self._random = size, np.empty(0), np.random.default_rng(0)

    def admit(self, n_rows: int) -> tuple[Array, Array]:
        """Which of a batch's rows to put after those held so far; then which of them all to keep, in random order."""
        count = min(n_rows, self._size)
        lowest = np.cumsum(self._random.exponential(size=count) / (n_rows - np.arange(count)))  # of n_rows exponentials
        kept = np.argsort(keys := np.append(self._keys, lowest))[: self._size]
        self._keys = keys[kept]
        return self._random.choice(n_rows, count, replace=False), kept
