"""Settings for the whole process, which the command may make and the library must not."""

import atexit
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from types import FrameType

_RETRY_SECONDS = 0.02
_SELDOM_USED = ("numpy.f2py", "numpy.testing", "yaml")  # yet SciPy and Numba import them


@contextmanager
def own_process() -> Iterator[None]:
    """Much of a short run would otherwise go on the interpreter's care for objects that imports leave."""
    gc.set_threshold(1_000_000)
    sys.meta_path.insert(0, _LoadOnFirstUse)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads spin for 2^20 cycles rather than 2^28
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)
    last_of_all = ExitStack()
    atexit.register(last_of_all.close)  # handlers that are registered later, to remove files or stop workers, run first
    try:
        yield
    except SystemExit as ending:
        if ending.code == 0:
            last_of_all.callback(os._exit, 0)  # all output is flushed, so the objects need no taking apart
        raise


class _LoadOnFirstUse:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SELDOM_USED else None
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
        return spec


def _unwind(number: int, frame: FrameType | None) -> None:
    """Stop by an exception, which removes temporary files. LLVM's callbacks would swallow it, so outwait them."""
    while frame and not frame.f_globals.get("__name__", "").startswith("llvmlite."):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
    threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
