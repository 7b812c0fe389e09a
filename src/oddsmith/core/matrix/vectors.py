"""Arrays as kernels like them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oddsmith.support.machine import CACHE_LINE
from oddsmith.support.types import Array


def aligned(shape: tuple[int, ...], dtype: Any, new: Callable[..., Array] = np.empty) -> Array:
    """An array that begins a cache line, so that no vector in it straddles two, and threads need share none."""
    memory = new(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE)


def read_only(array: Array) -> Array:
    """A read-only view, so that arrays which arrive read-only need no kernels of their own."""
    view = array.view()
    view.setflags(write=False)
    return view
