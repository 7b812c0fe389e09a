"""Arithmetic on whole arrays that NumPy would do with a temporary copy."""

from scipy.linalg.blas import daxpy

from oddsmith.core.types import Array


def add_scaled(total: Array, factor: float, more: Array) -> None:
    """total += factor · more, for C-contiguous float64 arrays."""
    daxpy(more.ravel(), total.reshape(-1, copy=False), a=factor)
