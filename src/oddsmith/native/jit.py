"""The decorators that compile kernels.

Numba's cache watches only a kernel's own file. After editing a function that kernels in other files call,
run `make clean`.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, overload

import numba
from llvmlite import binding
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import _nrt_python
from numba.core.sigutils import normalize_signature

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
        "no_cfunc_wrapper": True,
        "_nrt": not borrow,
    }

    def decorate(function: Function) -> Function:
        dispatcher = numba.jit(**options)(function)
        dispatcher._compilation_chain_init_hook = lambda: None  # it looks for extensions, as compiling does anyway
        with suppress(RuntimeError):  # no folder is writable, so each process compiles afresh
            dispatcher._cache = _QuickCache(function)
        return dispatcher

    return decorate(function) if function else decorate


@cache
def _link_runtime() -> None:
    """The part of Numba's runtime that is written in C. Each finished kernel holds its own copy of the rest."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)


class _CacheEntry(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> tuple[Any, ...]:
        """Without the Python globals of Numba's own helpers, which they never read, and which are slow to import."""
        *parts, environments = super().reduce(result)
        return *parts, tuple(each for each in environments if not each.globals["__name__"].startswith("numba."))


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, less its setting up of the whole compiler, which finished code does not need."""

    _impl_class = _CacheEntry

    def load_overload(self, signature: Any, context: Any) -> Any:
        _link_runtime()
        try:
            found = self._load_overload(signature, context)
        except Exception:  # a damaged file can raise almost anything; compiling again replaces it
            with suppress(OSError):
                self.flush()
            return None
        # Two processes that compile different variants at once may give their files the same name.
        return found if found and found.signature.args == normalize_signature(signature)[0] else None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced, only costs time
            super().save_overload(signature, result)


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
