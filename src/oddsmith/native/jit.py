"""The decorators that compile kernels."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, overload

from numba.core import event

from oddsmith.native.cache import KernelCache
from oddsmith.native.compiler import Kernel

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(*, reorder: bool = False, inline: bool = False, borrow: bool = False) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, *, reorder: bool = False, inline: bool = False, borrow: bool = False) -> Any:
    """Compile a serial function on first use, without the GIL, and keep the result on disk.

    `reorder` lets sums be regrouped, which vectorises them; NaN and infinity keep their meaning. Leave it off where
    the order of operations matters. `inline` is for small helpers that are called inside vectorised loops.
    `borrow` drops the counting of references to arrays, for a kernel that makes none and is called for every row.
    """
    options = {
        "nogil": True,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reorder else False,
        "forceinline": inline,
        "_nrt": not borrow,
    }

    def decorate(function: Function) -> Function:
        dispatcher = Kernel(function, **options)
        dispatcher._cache = KernelCache(function, (reorder, inline, borrow))
        return dispatcher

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
