"""Input files as bytes: opened, unzipped, turned into UTF-8 and cut into blocks of whole lines."""

import codecs
import io
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import numpy as np
from isal import igzip, isal_zlib

from oddsmith.data.files import STANDARD_INPUT
from oddsmith.data.limits import MAX_COLUMNS, MAX_EXPANSION, MAX_ROW_BYTES, SMALL_UNPACKED_BYTES
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

HEAD_BYTES = 1 << 16
_CACHED_BYTES = 1 << 19  # a scan of this much stays in the processor's cache
_GZIP_ERRORS: tuple[Any, ...] = (EOFError, isal_zlib.error, igzip.BadGzipFile)
_OPENING_LINES, _OPENING_BYTES = 200, 1 << 24
_PUNCTUATION, _MOST_PUNCTUATION = b',;|\t "', 1 << 24  # in one row; a cell of the largest size holds no more
LF, CR = b"\n\r"


@contextmanager
def explaining_failure(name: str) -> Iterator[None]:
    try:
        yield
    except _GZIP_ERRORS as error:
        raise DataError(f"{name} is a damaged or unfinished gzip file ({error}). Copy or download it again.") from None
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}. Check the path and its permissions.") from None


def require_modest_expansion(unpacked: int, packed: int, name: str) -> None:
    if unpacked > max(SMALL_UNPACKED_BYTES, MAX_EXPANSION * packed):
        raise DataError(
            f"{name} unpacks to over {SMALL_UNPACKED_BYTES >> 20} MB and over {MAX_EXPANSION} times its size, which "
            "is past the limit. If it is sound, save its table as CSV or as Parquet that is not gzipped."
        )


class ByteStream:
    """An open file, unzipped if need be, whose start can be looked at before it is read. A folder has no bytes.

    A reader takes it as bytes with `read`, as text with `blocks`, or as a whole with `as_file`.
    """

    def __init__(self, path: Path, closing: ExitStack, encoding: str = "utf-8", block_bytes: int = HEAD_BYTES) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self.is_folder = path != STANDARD_INPUT and path.is_dir()
        self._packed: _Rewound | None = None
        with explaining_failure(self.name):
            self._file = closing.enter_context(self._open())
            self.head = self._file.read(HEAD_BYTES)
            if self.head.startswith(b"\x1f\x8b"):
                self._packed = _Rewound(self.head, self._file)
                self._file = igzip.open(self._packed)  # type: ignore[no-untyped-call]
                self.head = self._file.read(HEAD_BYTES)
            self._seekable = not self._packed and path != STANDARD_INPUT and path.is_file()
            if self._seekable:
                self._file.seek(0)
            else:
                self._file = cast(IO[bytes], _Rewound(self.head, self._file))
        self.blocks = _text_blocks(self, encoding, block_bytes)

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        if self.path == STANDARD_INPUT:
            return nullcontext(sys.stdin.buffer)
        return io.BytesIO() if self.is_folder else self.path.open("rb")

    def opening(self) -> "TextBlock":
        """Enough of the first lines to judge the file by. They remain the first of `blocks`."""
        head = next(self.blocks, as_block(b"", 1))
        while len(head.ends) < _OPENING_LINES and len(head.data) < _OPENING_BYTES and (more := next(self.blocks, None)):
            head = as_block(head.data + more.data, head.first)
        if head.data:
            self.blocks = chain(iter([head]), self.blocks)
        return head

    @contextmanager
    def as_file(self) -> Iterator[Path]:
        """A file of these bytes, for a library that seeks. A pipe or a gzipped file is copied to a temporary one."""
        if self._seekable:
            yield self.path.absolute()
            return
        with tempfile.TemporaryDirectory(prefix="oddsmith-") as folder:
            copy = Path(folder, "data")
            with explaining_failure(f"{self.name} into {folder}"), copy.open("wb") as file:
                while chunk := self.read(1 << 22):
                    file.write(chunk)
                    if self._packed:
                        require_modest_expansion(file.tell(), self._packed.n_read, self.name)
            yield copy

    def read(self, size: int) -> bytes:
        with explaining_failure(self.name):
            return self._file.read(size)

    def read_about(self, size: int) -> bytes:
        """Where the file can be looked ahead in, read on to a line's end, which spares the caller a copy."""
        if self._seekable:
            with explaining_failure(self.name):
                start = self._file.tell()
                self._file.seek(start + size)
                size += len(self._file.readline(HEAD_BYTES))
                self._file.seek(start)
        return self.read(size)


class _Rewound(io.BufferedIOBase):
    """A file with the bytes already taken from it put back, which works on pipes too."""

    def __init__(self, taken: bytes, rest: IO[bytes]) -> None:
        self.taken, self.rest = io.BytesIO(taken), rest
        self.n_read = 0

    def read(self, size: int | None = -1) -> bytes:
        start = self.taken.read(size)
        data = start + self.rest.read(-1 if size is None or size < 0 else size - len(start))
        self.n_read += len(data)
        return data


class TextBlock(NamedTuple):
    """Whole lines of UTF-8, each ending in LF or CRLF."""

    data: bytes
    ends: Array  # the position of each LF
    first: int  # the number of the first line in its file

    def line_at(self, position: int) -> int:
        return self.first + int(np.searchsorted(self.ends, position))

    def after(self, count: int) -> "TextBlock":
        """All but the first `count` lines."""
        start = int(self.ends[count - 1]) + 1 if count else 0
        return TextBlock(self.data[start:], self.ends[count:] - start, self.first + count)


def positions(data: bytes, byte: int) -> Array:
    if byte not in data:
        return np.empty(0, np.int64)
    text, starts = np.frombuffer(data, np.uint8), range(0, len(data), _CACHED_BYTES)
    return np.concatenate([(text[start : start + _CACHED_BYTES] == byte).nonzero()[0] + start for start in starts])


def as_block(data: bytes, first: int) -> TextBlock:
    return TextBlock(data, positions(data, LF), first)


def wrong_encoding(place: str, encoding: str = "UTF-8") -> DataError:
    return DataError(
        f"{place}: this is not {encoding} text. Name the file's encoding with --encoding: Windows programs often "
        "write windows-1252 or utf-16. Or save it again as UTF-8."
    )


def decode(lines: TextBlock, name: str) -> str:
    try:
        return lines.data.decode()
    except UnicodeDecodeError as error:
        raise wrong_encoding(f"{name}, line {lines.line_at(error.start)}") from None


def row_too_long(place: str) -> DataError:
    return DataError(
        f"{place}: this row is longer than the limit of {MAX_ROW_BYTES >> 20} MB. "
        "Look there for a quote that is never closed, or for missing line ends."
    )


def _utf8_chunks(stream: ByteStream, encoding: str, size: int) -> Iterator[bytes]:
    chunks = iter(lambda: stream.read_about(size), b"")
    if codecs.lookup(encoding).name == "utf-8":
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding))


def _mend_line_ends(data: bytes) -> bytes:
    """Turn each CR that ends a line by itself into LF. CR CR LF is one line end that was translated twice."""
    returns = positions(data, CR)
    if (np.frombuffer(data, np.uint8).take(returns + 1, mode="clip") == LF).all():
        return data
    return data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _text_blocks(stream: ByteStream, encoding: str, size: int) -> Iterator[TextBlock]:
    """The file in blocks of about `size` bytes, without a byte-order mark."""
    line, pending, punctuation = 1, bytearray(), 0

    def block(data: bytes) -> TextBlock:
        if line == 1:
            data = data.removeprefix(codecs.BOM_UTF8)
            if b"\0" in data[: data.find(b"\n") + 1]:
                raise wrong_encoding(f"{stream.name}, line 1", encoding.upper())
        return as_block(_mend_line_ends(data), line)

    try:
        for chunk in _utf8_chunks(stream, encoding, size):
            last = chunk.rfind(b"\n")
            cut = max(last, chunk.rfind(b"\r", last + 1, -1)) + 1  # a CR at the very end may be half of a CRLF
            if cut:
                lines = block(b"".join((pending, memoryview(chunk)[:cut])) if pending else chunk[:cut])
                line, pending, punctuation = line + len(lines.ends), bytearray(), 0
                yield lines
            pending += (rest := chunk[cut:])
            if (punctuation := punctuation + len(rest) - len(rest.translate(None, _PUNCTUATION))) > _MOST_PUNCTUATION:
                raise DataError(
                    f"{stream.name}, line {line}: this row has millions of cells, more than the limit of "
                    f"{MAX_COLUMNS:,} columns. Look there for missing line ends."
                )
            if len(pending) > MAX_ROW_BYTES:
                raise row_too_long(f"{stream.name}, line {line}")
    except UnicodeError as error:
        before = error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        raise wrong_encoding(f"{stream.name}, line {line + before}", encoding) from None
    if pending:
        yield block(b"".join((pending, b"\n")))
