"""The kinds of block that a matrix is made of."""

from typing import TypeAlias

from oddsmith.core.dense import Dense
from oddsmith.core.sparse import Sparse

__all__ = ["Block", "Dense", "Sparse"]

Block: TypeAlias = Dense | Sparse
