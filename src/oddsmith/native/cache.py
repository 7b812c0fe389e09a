"""Compiled kernels on disk. A file's name is a digest of all that its code depends on, so none is ever stale."""

import hashlib
import pickle
import re
import sys
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core.caching import CompileResultCacheImpl
from numba.core.runtime import _nrt_python
from numba.core.serialize import dumps
from numba.core.sigutils import normalize_signature

_SOURCE_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"\nfrom (oddsmith[\w.]*) import (\([^)]*|.*)")
_VERSIONS = sys.version, numba.__version__, llvmlite.__version__, np.__version__
_COMPILER_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML"
_CHECKSUM_BYTES = 4


class _Serialiser(CompileResultCacheImpl):  # type: ignore[misc]
    def reduce(self, result: Any) -> tuple[Any, ...]:
        """Without the Python globals of Numba's own helpers, which they never read, and which are slow to import."""
        *parts, environments = super().reduce(result)
        return *parts, tuple(each for each in environments if not each.globals["__name__"].startswith("numba."))


class KernelCache:
    """One file for each variant of a kernel, with no index that processes could race to write.

    Unlike Numba's own cache, it watches other files than the kernel's, and loads without setting up the compiler.
    """

    def __init__(self, function: Any, options: object) -> None:
        self._function, self._options = function, options
        self._source = Path(function.__code__.co_filename)
        with suppress(OSError):  # read the sources now, since an upgrade may replace them before the first call
            _with_imports(frozenset([self._source]))

    @cached_property
    def _serialiser(self) -> _Serialiser:
        """It looks for a writable folder, which only kernels that are called need. RuntimeError if there is none."""
        return _Serialiser(self._function)

    @property
    def cache_path(self) -> str | None:
        with suppress(RuntimeError):
            return self._serialiser.locator.get_cache_path()
        return None

    def load_overload(self, signature: Any, context: Any) -> Any:
        _link_runtime()
        with suppress(OSError, RuntimeError):
            path = self._path(signature, context.codegen())
            stored = memoryview(path.read_bytes())
            if stored[:_CHECKSUM_BYTES] == _checksum(path, stored[_CHECKSUM_BYTES:]):
                with suppress(ImportError, AttributeError):  # it names a class of the user's that has since gone
                    return self._serialiser.rebuild(context, pickle.loads(stored[_CHECKSUM_BYTES:]))
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError, RuntimeError):  # a full or read-only disk only costs time
            if self._serialiser.check_cachable(result):
                self._serialiser.locator.ensure_cache_path()
                path, pickled = self._path(signature, result.codegen), dumps(self._serialiser.reduce(result))
                _write_whole(path, _checksum(path, pickled) + pickled)
                for outdated in set(path.parent.glob(path.stem.rpartition(".")[0] + ".*.nbc")) - {path}:
                    outdated.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path:
        """`kernel.variant.sources.nbc`. The variant covers the arguments' types, the processor and the compiler."""
        function, arguments = self._function, normalize_signature(signature)[0]
        classes = [(kind.__module__, kind.__qualname__) for kind in _classes_in(arguments)]
        closure = [dumps(cell.cell_contents) for cell in function.__closure__ or ()]
        compiler = _VERSIONS, [getattr(numba.config, name) for name in _COMPILER_SETTINGS], codegen.magic_tuple()
        variant = function.__qualname__, closure, self._options, arguments, classes, compiler
        files = _with_imports(frozenset([self._source, *_files_of(module for module, _ in classes)]))
        sources = sorted(_read(file)[0] for file in files), function.__code__.co_firstlineno, function.__code__.co_code
        name = f"{self._source.stem}.{function.__name__.strip('<>')}.{_digest(variant)}.{_digest(sources)}.nbc"
        return Path(self._serialiser.locator.get_cache_path(), name)


def _checksum(path: Path, pickled: bytes | memoryview) -> bytes:
    """Of a file's name and contents. Damaged machine code would crash every later run, rather than fail to load."""
    return zlib.crc32(pickled, zlib.crc32(path.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _write_whole(path: Path, contents: bytes) -> None:
    draft = path.with_suffix(f".{uuid.uuid4().hex[:8]}.tmp")
    try:
        draft.write_bytes(contents)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _classes_in(types: Iterable[Any]) -> Iterator[type]:
    """The named tuples among a kernel's arguments. Their methods may be compiled into it."""
    for each in types:
        if isinstance(each, numba.types.BaseNamedTuple):
            yield each.instance_class
        if isinstance(each, numba.types.BaseTuple):
            yield from _classes_in(each)
        elif isinstance(each, numba.types.CPointer):
            yield from _classes_in([each.dtype])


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
    text, modules = b"\n" + file.read_bytes(), []
    for parent, names in _IMPORT.findall(text):
        modules.append(parent.decode())
        if (found := _file_of(modules[-1])) and found.stem == "__init__":
            modules += [(parent + b"." + name).decode() for name in re.findall(rb"\w+", names)]
    return hashlib.sha256(text).digest(), frozenset(_files_of(modules))


@cache
def _with_imports(files: frozenset[Path]) -> frozenset[Path]:
    reached = files.union(*(_read(file)[1] for file in files))
    return files if reached == files else _with_imports(reached)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@cache
def _link_runtime() -> None:
    """The part of Numba's runtime that is written in C. Each finished kernel holds its own copy of the rest."""
    for name, address in _nrt_python.c_helpers.items():
        binding.add_symbol(name if name.startswith("_") else f"NRT_{name}", address)
