"""A generalised linear model's problem: all that defines a fit, except its penalty."""

from dataclasses import dataclass, replace
from typing import Self

from oddsmith.core.families import Family
from oddsmith.core.matrix.matrix import Matrix
from oddsmith.core.shards import LocalShards, Shard, Shards
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array


@dataclass(frozen=True)
class GLM:
    """The rows may be in memory, on disk or on workers."""

    shards: Shards
    family: Family
    n_outputs: int = 1
    intercept: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            raise OptionError(
                f"The certified solvers need a smooth, convex loss, which {type(self.family).__name__} is not. "
                "Fit it by gradient descent."
            )

    @classmethod
    def of(
        cls,
        matrix: Matrix,
        targets: Array,
        weights: Array,
        family: Family,
        n_outputs: int = 1,
        intercept: bool = True,
        offsets: Array | None = None,
    ) -> Self:
        """On rows in memory."""
        return cls(LocalShards(Shard(matrix, targets, weights, offsets), n_outputs), family, n_outputs, intercept)

    @property
    def rows(self) -> Shard:
        """All the rows, as they were given. They must be in memory."""
        assert isinstance(self.shards, LocalShards)
        return self.shards.as_given

    def on(self, rows: Shard) -> Self:
        """The same model, on other rows in memory."""
        return replace(self, shards=LocalShards(rows, self.n_outputs))
