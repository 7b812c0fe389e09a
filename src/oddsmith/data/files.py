"""Paths. An output file is checked before the work starts, and never left half-written."""

import glob
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from oddsmith.support.errors import OptionError

PathLike = str | os.PathLike[str]
STANDARD_INPUT = Path("-")


def matching(pattern: PathLike) -> list[Path]:
    """The paths that a name or a pattern stands for. A name that exists is never taken for a pattern."""
    name = os.path.expanduser(pattern)  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if name == "-" or os.path.exists(name):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return [Path(name)]
    return [Path(match) for match in sorted(glob.glob(name, recursive=True))]  # noqa: PTH207 (Path.glob is relative)


def is_among(path: PathLike, sources: Iterable[PathLike]) -> bool:
    """Whether a file would be read as one of `sources`: by any name, through a folder, or as standard input."""
    if not (path := Path(path)).is_file():
        return False
    for source in (source for pattern in sources for source in matching(pattern)):
        with suppress(OSError):  # what cannot be looked at cannot be read either
            if source == STANDARD_INPUT:
                places = [os.fstat(sys.stdin.fileno())]
            elif source.is_dir() and path.suffix != ".odds":
                places = [entry.stat() for entry in source.rglob("*") if entry.is_file()]
            else:
                places = [source.stat()]
            if any(map(partial(os.path.samestat, path.stat()), places)):
                return True
    return False


@contextmanager
def _explaining_failure(path: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror or error
        raise OptionError(f"Cannot write {path}: {cause}. Choose another place for it.") from None


def _is_device(path: PathLike) -> bool:
    """Whether `path` is something like /dev/null or a pipe, which must be written to and never replaced."""
    path = Path(path)
    return path.exists() and not path.is_file() and not path.is_dir()


def _create_beside(target: Path) -> Path:
    if target.is_dir():
        raise IsADirectoryError("it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    aside = target.with_name(f".oddsmith-{secrets.token_hex(6)}.part")
    aside.touch(exist_ok=False)
    return aside


def require_writable(path: PathLike) -> None:
    """Fail now if `path` could not be written later. An existing file is left as it is."""
    with _explaining_failure(path):
        if not _is_device(path):
            _create_beside(Path(os.path.realpath(path))).unlink()


@contextmanager
def written_aside(path: PathLike) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block ends well, and is removed if it does not."""
    with _explaining_failure(path):
        if _is_device(path):
            yield Path(path)
            return
        target = Path(os.path.realpath(path))
        aside = _create_beside(target)
        try:
            if target.exists():
                shutil.copymode(target, aside)
            yield aside
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
