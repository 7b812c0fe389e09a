"""What NumPy would do with a copy, or leave to chance."""

import numpy as np

from oddsmith.core.jit import kernel
from oddsmith.core.types import Array

_CACHE_LINE = 64  # bytes


def add_scaled(total: Array, factor: float, more: Array) -> None:
    """total += factor · more, for C-contiguous float64 arrays."""
    _add_scaled(total.reshape(-1, copy=False), factor, more.ravel())


@kernel(reorder=True)
def _add_scaled(total: Array, factor: float, more: Array) -> None:
    for at in range(len(total)):
        total[at] += factor * more[at]


def aligned_zeros(n_rows: int, n_columns: int) -> Array:
    """They begin a cache line, so that no vector of them straddles two."""
    room = np.zeros(n_rows * n_columns + _CACHE_LINE // 8)
    return room[-room.ctypes.data % _CACHE_LINE // 8 :][: n_rows * n_columns].reshape(n_rows, n_columns)


def read_only(array: Array) -> Array:
    """A read-only view, so that arrays which arrive read-only need no kernels of their own."""
    view = array.view()
    view.setflags(write=False)
    return view
