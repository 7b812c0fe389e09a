"""Compiled kernels on disk. A file's name is a digest of all that its code depends on, so none is ever stale."""

import hashlib
import pickle
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import _nrt_python
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"\nfrom (oddsmith[\w.]*) import (\([^)]*|.*)")


class _Entry(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> tuple[Any, ...]:
        """Without the Python globals of Numba's own helpers, which they never read, and which are slow to import."""
        *parts, environments = super().reduce(result)
        return *parts, tuple(each for each in environments if not each.globals["__name__"].startswith("numba."))


class KernelCache(FunctionCache):  # type: ignore[misc]
    """One file for each variant of a kernel, with no index that processes could race to write.

    Unlike Numba's own cache, it watches other files than the kernel's, and loads without setting up the compiler.
    """

    _impl_class = _Entry

    def load_overload(self, signature: Any, context: Any) -> Any:
        _link_runtime()
        with suppress(Exception):  # a damaged file can raise almost anything; compiling again replaces it
            stored = pickle.loads(self._path(signature, context.codegen()).read_bytes())
            found = self._impl.rebuild(context, stored)
            if found.signature.args == normalize_signature(signature)[0]:
                return found
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # a full disk only costs time
            if self._impl.check_cachable(result):
                self._impl.locator.ensure_cache_path()
                path = self._path(signature, result.codegen)
                for outdated in path.parent.glob(path.stem.rpartition(".")[0] + ".*.nbc"):
                    outdated.unlink(missing_ok=True)
                with self._cache_file._open_for_write(path) as file:
                    file.write(dumps(self._impl.reduce(result)))

    def _path(self, signature: Any, codegen: Any) -> Path:
        """`kernel.variant.sources.nbc`. The variant covers the arguments' types, the processor and the compiler."""
        function, arguments = self._py_func, normalize_signature(signature)[0]
        own = Path(function.__code__.co_filename)
        types = [(kind.__module__, kind.__qualname__) for kind in _classes_in(arguments)]
        compiler = numba.__version__, sys.version, numba.config.BOUNDSCHECK
        variant = function.__qualname__, self._index_key(arguments, codegen), types, compiler
        files = {own, *_files_of(module for module, _ in types)}
        sources = sorted(_read(file)[0] for file in _with_imports(frozenset(files)))
        name = f"{own.stem}.{function.__name__.strip('<>')}"
        return Path(self.cache_path, f"{name}.{_digest(repr(variant).encode())}.{_digest(*sources)}.nbc")


def _classes_in(types: Iterable[Any]) -> Iterator[type]:
    """The named tuples among a kernel's arguments. Their methods may be compiled into it."""
    for each in types:
        if isinstance(each, numba.types.BaseNamedTuple):
            yield each.instance_class
        if isinstance(each, numba.types.BaseTuple):
            yield from _classes_in(each)


def _files_of(modules: Iterable[str]) -> Iterator[Path]:
    """The source files of those names that are modules of this package."""
    return filter(None, map(_file_of, modules))


@cache
def _file_of(module: str) -> Path | None:
    stem = _SOURCE_ROOT.joinpath(*module.split("."))
    choices = (stem.with_suffix(".py"), stem / "__init__.py") if module.startswith("oddsmith.") else ()
    return next(filter(Path.is_file, choices), None)


@cache
def _read(file: Path) -> tuple[bytes, frozenset[Path]]:
    """A file's digest, and the files of this package that it imports at its top level."""
    text, modules = file.read_bytes(), []
    for parent, names in _IMPORT.findall(text):
        modules.append(parent.decode())
        if (found := _file_of(modules[-1])) and found.stem == "__init__":
            modules += [(parent + b"." + name).decode() for name in re.findall(rb"\w+", names)]
    return hashlib.sha256(text).digest(), frozenset(_files_of(modules))


@cache
def _with_imports(files: frozenset[Path]) -> frozenset[Path]:
    reached = files.union(*(_read(file)[1] for file in files))
    return files if reached == files else _with_imports(reached)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


@cache
def _link_runtime() -> None:
    """The part of Numba's runtime that is written in C. Each finished kernel holds its own copy of the rest."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
