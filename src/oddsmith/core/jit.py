"""The decorators that compile kernels.

Numba's cache watches only a kernel's own file. After editing a function that kernels in other files call,
run `make clean`.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, overload

import numba
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, reorder: bool = False, inline: bool = False) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, reorder: bool = False, inline: bool = False) -> Any:
    """Compile a serial function on first use, without the GIL, and keep the result on disk.

    `reorder` lets sums be regrouped, which vectorises them; NaN and infinity keep their meaning. Leave it off where
    the order of operations matters. `inline` is for small helpers that are called inside vectorised loops.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reorder else False,
        "forceinline": inline,
        "no_cfunc_wrapper": True,
    }

    def decorate(function: Function) -> Function:
        try:
            return numba.jit(cache=True, **options)(function)
        except RuntimeError:  # no folder is writable, so each process compiles afresh
            return numba.jit(**options)(function)

    return decorate(function) if function else decorate


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once per process, when a kernel is not in the cache."""

    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("oddsmith."):
            self.given = True
            logging.getLogger("oddsmith").warning("Compiling kernels for this machine. Later runs reuse them.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
