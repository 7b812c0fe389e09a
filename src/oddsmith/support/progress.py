"""How long work tells whoever is watching what it is doing. By default nobody is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_stages: ContextVar[tuple[str, ...]] = ContextVar("stages", default=())


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send each new status line to `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name the work inside the block. Stages nest."""
    token = _stages.set((*_stages.get(), name))
    try:
        report()
        yield
    finally:
        _stages.reset(token)


def report(*details: str) -> None:
    """Say how far the current stage has come."""
    if watcher := _watcher.get():
        watcher(" · ".join((*_stages.get(), *details)))
