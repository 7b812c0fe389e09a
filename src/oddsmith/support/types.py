"""Type aliases shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
CSR: TypeAlias = Any  # scipy.sparse.csr_array; SciPy ships no type hints
