"""Settings for the whole process, which the command may make and the library must not."""

import atexit
import gc
import os
import signal
import threading
from types import FrameType

_RETRY_SECONDS = 0.02


def prepare_process() -> None:
    gc.set_threshold(50_000)  # sweeping the objects that imports leave is otherwise a third of a short run
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # idle threads spin for 2^20 cycles rather than 2^28
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _unwind)


def _unwind(number: int, frame: FrameType | None) -> None:
    """Stop by an exception, which removes temporary files. LLVM's callbacks would swallow it, so outwait them."""
    while frame and not frame.f_globals.get("__name__", "").startswith("llvmlite."):
        frame = frame.f_back
    if frame is None:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
    threading.Timer(_RETRY_SECONDS, signal.raise_signal, [number]).start()
