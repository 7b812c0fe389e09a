"""Compiling kernels, and their vector instructions. Only this folder uses llvmlite or Numba's internals."""
