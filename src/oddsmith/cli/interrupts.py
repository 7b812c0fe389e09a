"""Ctrl-C and SIGTERM stop a verb by an exception, so that its temporary files are removed on the way out."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_stack
from types import FrameType

_RETRY_SECONDS = 0.02


class Interrupted(BaseException):
    """Raised on Ctrl-C or SIGTERM. Its argument is the signal's number."""


@contextmanager
def interruptible() -> Iterator[None]:
    """Raise `Interrupted` on a signal, even if a library drops that exception or raises another in its place."""
    earlier_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    earlier_hook = sys.unraisablehook
    received: list[int] = []
    retries: list[threading.Timer] = []

    def cancel_retries() -> None:
        """Keep at most one retry pending. A second would interrupt the clean-up after the first."""
        while retries:
            retries.pop().cancel()

    def send_again(number: int) -> None:
        cancel_retries()
        retries.append(threading.Timer(_RETRY_SECONDS, os.kill, [os.getpid(), number]))
        retries[-1].start()

    def on_signal(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if not _is_inside_llvm(frame):
            cancel_retries()
            raise Interrupted(number)
        send_again(number)

    def on_dropped_exception(dropped: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finaliser or a weak reference's callback, and every import runs one."""
        if dropped.exc_type is Interrupted:
            send_again(received[-1])
        else:
            earlier_hook(dropped)

    def set_handlers() -> None:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler if handler is signal.SIG_IGN else on_signal)

    try:
        sys.unraisablehook = on_dropped_exception
        set_handlers()
        import polars  # noqa: F401 (it sets a handler of its own, which raises twice and cannot end a wait for input)

        set_handlers()
        yield
    except BaseException:
        if received:
            raise Interrupted(received[0]) from None
        raise
    finally:
        cancel_retries()
        sys.unraisablehook = earlier_hook
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


def _is_inside_llvm(frame: FrameType | None) -> bool:
    """An exception in one of LLVM's callbacks would leave it with half a kernel."""
    return any(caller.f_globals.get("__name__", "").startswith("llvmlite.") for caller, _ in walk_stack(frame))
