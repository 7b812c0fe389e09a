"""Output files: checked before the work starts, and never left half-written."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oddsmith.core.errors import OptionError

PathLike = str | os.PathLike[str]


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
