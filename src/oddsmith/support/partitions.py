"""Data in a few large parts, each held by one process: this one, or the workers of a cluster."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

Held = TypeVar("Held", covariant=True)
Result = TypeVar("Result")


class Parts(Protocol[Held]):
    """Partitioned data. Functions applied to it must be deterministic, since a lost part is computed again."""

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        """`function(part, *arguments)` for each part, in order, brought to this process."""

    def map(self, function: Callable[..., Result], *arguments: Any) -> "Parts[Result]":
        """The same results, left where their parts are."""


@dataclass(frozen=True)
class OnePart:
    """All of the data, in this process."""

    held: Any

    def each(self, function: Callable[..., Result], *arguments: Any) -> Iterator[Result]:
        yield function(self.held, *arguments)

    def map(self, function: Callable[..., Any], *arguments: Any) -> "OnePart":
        return OnePart(function(self.held, *arguments))
