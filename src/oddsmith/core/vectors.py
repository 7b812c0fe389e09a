"""What NumPy would do with a copy, or leave to chance."""

import math
from collections.abc import Callable
from typing import Any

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


def aligned(shape: tuple[int, ...], dtype: Any, new: Callable[..., Array] = np.empty) -> Array:
    """An array that begins a cache line, so that no vector in it straddles two, and threads need share none."""
    memory = new(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)


def read_only(array: Array) -> Array:
    """A read-only view, so that arrays which arrive read-only need no kernels of their own."""
    view = array.view()
    view.setflags(write=False)
    return view
