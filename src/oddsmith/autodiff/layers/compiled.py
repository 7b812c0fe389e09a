"""Primitives that are compiled kernels. A graph made only of these is replayed without Python."""

from collections.abc import Callable, Sequence
from typing import Any

from oddsmith.autodiff.graph import Function, define, missing
from oddsmith.native.program import Job, Task
from oddsmith.support.threads import parallel_map
from oddsmith.support.types import Array

FIRST_ORDER_ONLY = missing("Losses and network layers have no second derivative. Compose them from exp, log and @.")


def compiled(
    name: str, room: Callable[..., Array], jobs: Callable[..., Sequence[Job]], *derivatives: Function | None
) -> Function:
    """`room(*arguments)` allocates the result, and `jobs(out, *arguments)` fill it, one after another."""

    def forward(*arguments: Any) -> Array:
        out = room(*arguments)
        for job in jobs(out, *arguments):
            parallel_map(Task.run_alone, job)
        return out

    return define(forward, *derivatives, name=name, into=jobs)
