"""How a network reads a table's numbers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.learners.mlp.scaling import FARTHEST
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.export.onnx.tensors import Tensor

SOFT_LIMIT = 3.0  # standard deviations, which a softly clipped number approaches


@dataclass(frozen=True)
class NumberInputs:
    """Each standardised number enters softly clipped, and as ramps, from which a threshold is quick to learn.

    A ramp is 0 up to its start and has the `height` from its end on. It leads away from the median, so it may end
    below its start. Most ramps are then 0 in most rows, and the network's products skip zeros.
    """

    terms: Array  # that hold the numbers
    n_ramps: Array  # of each number
    starts: Array
    ends: Array
    height: float

    def __post_init__(self) -> None:
        if self.n_ramps.dtype.kind != "i" or self.n_ramps.shape != self.terms.shape or (self.n_ramps < 0).any():
            raise ValueError("the ramps do not match the numbers")
        if not self.starts.shape == self.ends.shape == (self.n_ramps.sum(),):
            raise ValueError("the ramps do not match their ends")
        if (self.starts == self.ends).any():
            raise ValueError("a ramp has no width")

    @property
    def width(self) -> int:
        return len(self.terms) + len(self.starts)

    def of(self, numbers: Array) -> Array:
        """Float32 inputs, from the values of the `terms`."""
        numbers = numbers.clip(-FARTHEST, FARTHEST).astype(np.float32, order="C")
        ramps = numbers.repeat(self.n_ramps, axis=1)
        ramps -= self.starts.astype(np.float32)
        ramps *= (self.height / (self.ends - self.starts)).astype(np.float32)
        ramps.clip(0, self.height, out=ramps)
        return np.hstack([numbers / np.sqrt(1 + np.square(numbers / SOFT_LIMIT)), ramps])

    def traced(self, numbers: "Tensor") -> "Tensor":
        """`of`, as nodes of an ONNX graph. Both matrices have a column for each row."""
        numbers = numbers.clip(-FARTHEST, FARTHEST).to(np.float32)
        softly_clipped = numbers / (numbers * numbers / SOFT_LIMIT**2 + 1).apply("Sqrt")
        if not len(self.starts):
            return softly_clipped
        ramps = numbers.rows(np.arange(len(self.terms)).repeat(self.n_ramps)) - self.starts[:, None]
        ramps = (ramps * (self.height / (self.ends - self.starts))[:, None]).clip(0, self.height)
        return softly_clipped.apply("Concat", ramps, axis=0)
