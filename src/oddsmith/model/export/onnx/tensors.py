"""Tensors that record what is done to them, as the nodes of an ONNX graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
_TESTS = ("And", "Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less", "LessOrEqual")


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Nodes:
    """One graph's nodes and constants. The names that it makes up all start with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._prefix, self._numbers = prefix, count()

    def name(self) -> str:
        return f"{self._prefix}{next(self._numbers)}"

    def constant(self, values: Any) -> "Tensor":
        array = np.asarray(values)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, self.name()))
        return Tensor(self, self.constants[-1].name, array.dtype)

    def add(
        self, operator: str, inputs: Sequence["Tensor"], dtype: Any, /, n_outputs: int = 1, **attributes: Any
    ) -> "Tensor":
        """The node's first output. Its others are left unused."""
        outputs = [self.name() for _ in range(n_outputs)]
        self.nodes.append(helper.make_node(operator, [own.name for own in inputs], outputs, **attributes))
        return Tensor(self, outputs[0], dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    """As an operand, a number or an array of floats takes the tensor's type. A list of integers is int64."""

    graph: Nodes
    name: str
    dtype: Any

    def apply(self, operator: str, *operands: Any, dtype: Any = None, **attributes: Any) -> "Tensor":
        dtype = dtype or (bool if operator in _TESTS else self.dtype)
        return self.graph.add(operator, [self, *map(self._operand, operands)], dtype, **attributes)

    def _operand(self, value: Any) -> "Tensor":
        if isinstance(value, Tensor):
            return value
        is_number = np.ndim(value) == 0 or np.asarray(value).dtype.kind == "f"
        return self.graph.constant(np.asarray(value, self.dtype if is_number else None))

    def described(self, shape: Sequence[int | str | None]) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, element_type(self.dtype), shape)

    def to(self, dtype: Any) -> "Tensor":
        return self if self.dtype == dtype else self.apply("Cast", dtype=dtype, to=element_type(dtype))

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", list(shape))

    def rows(self, places: Any) -> "Tensor":
        return self.apply("Gather", places if isinstance(places, Tensor) else np.array(places, np.int64))

    def where(self, condition: "Tensor", otherwise: Any) -> "Tensor":
        return self.graph.add("Where", [condition, self, self._operand(otherwise)], self.dtype)

    def clip(self, low: float, high: float) -> "Tensor":
        return self.apply("Clip", low, high)

    def is_within(self, low: Any, high: Any) -> "Tensor":
        return self.apply("GreaterOrEqual", low).apply("And", self.apply("LessOrEqual", high))

    def weighed(self, weights: Any) -> "Tensor":
        """(terms, rows) and (terms, outputs) give (rows, outputs)."""
        return self.apply("Gemm", weights, transA=1)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        return self.apply("Div", other)

    def __mod__(self, other: Any) -> "Tensor":
        return self.apply("Mod", other)

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply("MatMul", other)

    def sigmoid(self) -> "Tensor":
        return (self.apply("Neg").apply("Exp") + 1).apply("Reciprocal")

    def class_scores(self, n_outputs: int) -> "Tensor":
        """(rows, classes). A single output is the second class's lead over the first."""
        return self * np.array([0.0, 1.0]) if n_outputs == 1 else self


def stacked(tensors: Sequence[Tensor]) -> Tensor:
    first, *others = tensors
    return first.apply("Concat", *others, axis=0) if others else first


def total(tensors: Sequence[Tensor]) -> Tensor:
    first, *others = tensors
    return sum(others, first)
