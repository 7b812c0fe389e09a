"""The model file: one zip of `model.json` and `.npy` arrays. Nothing in it is ever executed."""

import io
import json
import math
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.lib import format as npy

from oddsmith import __version__
from oddsmith.data.files import written_aside
from oddsmith.data.limits import MAX_MODEL_BYTES
from oddsmith.model.codec import UnknownClassError, decode, encode
from oddsmith.support.errors import ModelFileError, OptionError
from oddsmith.support.types import Array

FORMAT = 2
INDEX = "model.json"
_PROBE_BYTES = 1 << 13
_SMALL_BYTES = 1 << 16
_WORTH_DEFLATING = 0.1  # a large member that shrinks less than this, as weights do, is far quicker kept as it is
_UPGRADE = "Upgrade in a clone of Oddsmith with: git pull && pip install ."

Stored = TypeVar("Stored")


def require_replaceable(path: Path) -> None:
    """A model may take the place of another, but not of the user's data."""
    if path.suffix.lower() == ".odds" or not path.is_file() or not path.stat().st_size:
        return
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        if INDEX in archive.namelist():
            return
    raise OptionError(f"{path} exists and is not a model, so it is left as it is. Choose a name that ends in .odds.")


def write_file(value: object, path: Path) -> None:
    """The same value always gives the same bytes. An older file is replaced only once the new one is whole."""
    require_replaceable(path)
    arrays: list[Array] = []
    index = {"format": FORMAT, "oddsmith": __version__, "model": encode(value, arrays), "arrays": len(arrays)}
    text = json.dumps(index, separators=(",", ":"), allow_nan=False).encode()
    _require_size(len(text) + sum(array.nbytes for array in arrays), path, "Train on fewer columns or rows.")
    with written_aside(path) as aside, zipfile.ZipFile(aside, "w") as archive:
        _add(archive, INDEX, b"", memoryview(text))
        for position, array in enumerate(arrays):
            header, layout = io.BytesIO(), npy.header_data_from_array_1_0(array)
            npy.write_array_header_1_0(header, layout)
            values = array.ravel("F" if layout["fortran_order"] else "C")
            _add(archive, f"{position}.npy", header.getvalue(), values.view(np.uint8).data)


def _add(archive: zipfile.ZipFile, name: str, header: bytes, content: memoryview) -> None:
    """Add a member. A large `content` is not joined to its header, since the copy would take as long as the write."""
    member = zipfile.ZipInfo(name)
    probe = content[len(content) // 2 :][:_PROBE_BYTES]
    if len(content) < _SMALL_BYTES or len(zlib.compress(probe, 1)) < _WORTH_DEFLATING * len(probe):
        archive.writestr(member, header + content, zipfile.ZIP_DEFLATED, compresslevel=1)
        return
    member.file_size = len(header) + len(content)
    with archive.open(member, "w") as stream:
        stream.writelines((header, content))


def read_file(path: Path, expected: type[Stored], check: Callable[[Stored], None]) -> Stored:
    """Read a value of the `expected` type. `check` raises if parts that are each well formed do not fit together."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise ModelFileError(
            f"Cannot open the model {path}: {error.strerror}. Give the path of a file made by `oddsmith train`."
        ) from None
    with file:
        if file.peek(2)[:2] != b"PK":
            raise _not_a_model(path)
        try:
            with zipfile.ZipFile(file) as archive:
                value = _read_archive(archive, path, expected)
            check(value)
        except UnknownClassError as error:
            raise ModelFileError(f"{path} holds a part that this release does not know, {error}. {_UPGRADE}") from None
        except (ModelFileError, ImportError):
            raise
        except Exception as error:  # damage shows as any of a dozen kinds, from zlib's to a class's own checks
            raise ModelFileError(
                f"{path} is truncated or damaged ({type(error).__name__}: {str(error)[:200]}). "
                "Copy it again from its source, or train again."
            ) from error
    return value


def _read_archive(archive: zipfile.ZipFile, path: Path, expected: Any) -> Any:
    if INDEX not in archive.namelist():
        raise _not_a_model(path)
    _require_size(sum(member.file_size for member in archive.infolist()), path, "It was not made by `oddsmith train`.")
    index = json.loads(_read_member(archive, INDEX))
    if index["format"] not in range(1, FORMAT + 1):
        raise ModelFileError(
            f"{path} is in format {index['format']!r}, from Oddsmith {index.get('oddsmith')}, "
            f"and this release ({__version__}) reads up to format {FORMAT}. It needs a newer release. {_UPGRADE}"
        )
    arrays = [_as_array(_read_member(archive, f"{position}.npy")) for position in range(index["arrays"])]
    return decode(index["model"], expected, arrays)


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    """Reading to the end checks the CRC. Naming the size stops a member that lies about it from filling memory."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError(f"{name} is packed by an unknown method")
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)


def _as_array(content: bytes) -> Array:
    """Unlike `np.load`, this allocates nothing on the header's word alone."""
    stream = io.BytesIO(content)
    npy.read_magic(stream)
    shape, fortran, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in "biuf":
        raise ValueError(f"an array holds {dtype}, not numbers")
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return values.astype(dtype.newbyteorder("=")).reshape(shape, order="F" if fortran else "C")


def _require_size(size: int, path: Path, remedy: str) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelFileError(
            f"{path} unpacks to {size / 1e9:,.1f} GB, over the limit of {MAX_MODEL_BYTES / 1e9:,.1f} GB. {remedy}"
        )


def _not_a_model(path: Path) -> ModelFileError:
    return ModelFileError(f"{path} is not an Oddsmith model. Give the path of a file made by `oddsmith train`.")
