"""The one loop that stops a solver, records its curve and reports its progress."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from oddsmith.support import progress


class SolverState(Protocol):
    @property
    def value(self) -> float:
        """The objective."""

    @property
    def gap(self) -> float:
        """What must fall to `tol`; infinity while it is not known."""


AnyState = TypeVar("AnyState", bound=SolverState)


class Result(NamedTuple, Generic[AnyState]):
    state: AnyState
    curve: list[float]  # the objective at the start and after each step
    converged: bool

    @property
    def n_iter(self) -> int:
        return len(self.curve) - 1


_observer: ContextVar[Callable[[Any], None]] = ContextVar("observer", default=lambda state: None)


@contextmanager
def observed_by(observer: Callable[[Any], None]) -> Iterator[None]:
    """Show `observer` each state of the solvers that run inside the block."""
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)


def minimise(states: Iterable[AnyState], *, tol: float, max_iter: int, unit: str = "step") -> Result[AnyState]:
    """Follow a solver from its starting state until the gap is within `tol`, or it or its steps run out."""
    curve = []
    for n_iter, state in enumerate(states):
        curve.append(state.value)
        _observer.get()(state)
        progress.report(f"{unit} {n_iter}, objective {state.value:.7g}")
        if state.gap <= tol or n_iter >= max_iter:
            break
    return Result(state, curve, state.gap <= tol)
