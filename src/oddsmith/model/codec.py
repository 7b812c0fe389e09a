"""Stored classes to and from JSON values and a list of arrays. Reading checks each value against its annotation."""

import dataclasses
import math
import typing
from functools import cache
from pkgutil import resolve_name
from types import NoneType, UnionType
from typing import Any, Literal, Union

import numpy as np

from oddsmith.model.stored import STORED
from oddsmith.support.types import Array

_NAMES = {home: name for name, home in STORED.items()}
_PLAIN = (NoneType, bool, int, float, str)
_NESTED = frozenset({list, dict})
_DTYPES = frozenset({"bool", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))})
_INLINE_SIZE = 256  # a table has several short arrays per column, and a member apiece would be slow to load


class UnknownClassError(ValueError):
    """The file names a class that is not in `STORED`."""


def encode(value: Any, arrays: list[Array]) -> Any:
    """`value` as strict JSON. Its long arrays are appended to `arrays`, and referred to by position."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"@": "float", "value": repr(value)}
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray):
        if value.size <= _INLINE_SIZE and value.dtype.name in _DTYPES and np.isfinite(value).all():
            return {"@": value.dtype.name, "shape": value.shape, "value": value.ravel().tolist()}
        arrays.append(value)
        return {"@": "array", "value": len(arrays) - 1}
    if type(value) in (list, tuple):
        return [item if type(item) is str else encode(item, arrays) for item in value]
    if type(value) is dict:
        return {"@": "map", "value": {key: encode(item, arrays) for key, item in value.items()}}
    kind: Any = type(value)
    home = f"{kind.__module__}:{kind.__qualname__}"
    if home not in _NAMES:
        raise TypeError(f"{home} is not listed in oddsmith.model.stored, so it cannot be saved.")
    return {"@": _NAMES[home]} | {name: encode(getattr(value, name), arrays) for name in _annotations(kind)}


def decode(value: Any, expected: Any, arrays: list[Array]) -> Any:
    """The inverse of `encode`. Raises unless the result is of the `expected` type."""
    if type(value) in _NESTED:
        value = _build(value, arrays)
    return value if type(value) is expected else _conform(value, expected)


def _build(value: Any, arrays: list[Array]) -> Any:
    if type(value) is list:
        return value if _NESTED.isdisjoint(map(type, value)) else [_build(item, arrays) for item in value]
    if type(value) is not dict:
        return value
    match value["@"]:
        case "float":
            return float(value["value"])
        case "array":
            return arrays[value["value"]]
        case "map":
            return {key: _build(item, arrays) for key, item in value["value"].items()}
        case name if name in _DTYPES:
            return np.array(value["value"], name).reshape(value["shape"])
        case name if name in STORED:
            kind = _stored_class(name)
            expected = _annotations(kind)
            return kind(**{key: decode(item, expected[key], arrays) for key, item in value.items() if key != "@"})
        case name:
            raise UnknownClassError(name)


@cache
def _stored_class(name: str) -> Any:
    return resolve_name(STORED[name])


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    """The constructor's arguments of a dataclass or named tuple, and their types."""
    hints = typing.get_type_hints(kind)
    names = [f.name for f in dataclasses.fields(kind) if f.init] if dataclasses.is_dataclass(kind) else kind._fields
    return {name: hints[name] for name in names}


@cache
def _parsed(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    if annotation == Array:  # from NumPy 2.5 this is a lazy alias, which isinstance refuses
        return np.ndarray, ()
    return typing.get_origin(annotation) or annotation, typing.get_args(annotation)


def _conform(value: Any, expected: Any) -> Any:
    """`value`, with its lists turned into tuples where the annotation asks for them."""
    kind, parts = _parsed(expected)
    if kind is Any or (type(value) is kind and not parts):
        return value
    if kind in (Union, UnionType):
        return value if type(value) in parts else _conform_to_any(value, parts)
    if kind in (list, tuple) and type(value) is list:
        if kind is tuple and parts[-1] is not ...:
            return tuple(_conform(item, part) for item, part in zip(value, parts, strict=True))
        return kind(value if set(map(type, value)) == {parts[0]} else (_conform(item, parts[0]) for item in value))
    if kind is dict and type(value) is dict:
        return {key: _conform(item, parts[1]) for key, item in value.items()}
    if _is_instance(value, kind, parts):
        return value
    raise TypeError(f"expected {getattr(kind, '__name__', kind)}, found {type(value).__name__}")


def _conform_to_any(value: Any, choices: tuple[Any, ...]) -> Any:
    for choice in choices[:-1]:
        try:
            return _conform(value, choice)
        except TypeError:
            continue
    return _conform(value, choices[-1])


def _is_instance(value: Any, kind: Any, parts: tuple[Any, ...]) -> bool:
    if kind is Literal:
        return value in parts
    if kind is float:
        return type(value) is int
    if getattr(kind, "_is_protocol", False):
        return all(hasattr(type(value), name) for name, part in vars(kind).items() if callable(part) and name[0] != "_")
    return isinstance(value, kind)
