"""Write results batch by batch, as CSV, JSON Lines, Parquet or Feather."""

import gzip
import io
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from oddsmith.data.cells.words import as_strings, is_scalar
from oddsmith.data.files import PathLike, written_aside
from oddsmith.data.formats import FORMATS
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import printable

Write = Callable[[pl.DataFrame], None]

_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠])"
_NUMBER = r"^\s*[-+](?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?$|^[-+]$"
_SEPARATORS = {".tsv": "\t", ".tab": "\t", ".psv": "|"}
_SINKS: dict[str, Callable[..., object]] = {"parquet": pl.LazyFrame.sink_parquet, "feather": pl.LazyFrame.sink_ipc}


def neutralised(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    risky = cells.str.contains(_FORMULA)
    return ("'" + cells).zip_with(risky & ~cells.str.contains(_NUMBER), cells) if risky.any() else cells


def _as_text(cells: pl.Series, terminal: bool, joiner: str = "") -> pl.Series:
    if cells.dtype.is_numeric():
        return cells
    if joiner and isinstance(cells.dtype, pl.List) and is_scalar(pl.Series(dtype=cells.dtype.inner)):
        cells = cells.cast(pl.List(pl.String)).list.join(joiner).replace("", None)
    if not is_scalar(cells):
        cells = pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    text = neutralised(as_strings(cells))
    if terminal:
        text = pl.Series([cell and printable(cell) for cell in text.to_list()], dtype=pl.String)
    return text.alias(cells.name)


def _csv_writer(send: Callable[[str], object], separator: str, terminal: bool, joiner: str) -> Write:
    started = False

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            names = _as_text(pl.Series(frame.columns), terminal)
            send(names.to_frame().transpose().write_csv(include_header=False, separator=separator))
            started = True
        cells = pl.DataFrame([_as_text(column, terminal, joiner) for column in frame])
        send(cells.write_csv(include_header=False, separator=separator))

    return write


def _print(text: str) -> None:
    """As UTF-8 whatever the locale, like the files."""
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text.encode())
    else:
        sys.stdout.write(text)
    sys.stdout.flush()


class _WatchedFile(io.BufferedWriter):
    """Keeps the error of a failed write, which Polars would pass on as one of its own, or not at all."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


def _sink(frames: pl.LazyFrame, path: Path, kind: str) -> None:
    with _WatchedFile(io.FileIO(path, "w")) as file:
        try:
            _SINKS[kind](frames, file)
        finally:
            if file.failure:
                raise file.failure from None


@contextmanager
def _columnar_writer(path: Path, kind: str) -> Iterator[Write]:
    """Polars cannot append to such a file, so the batches wait beside it and are then streamed into one."""
    with tempfile.TemporaryDirectory(prefix=".oddsmith-", dir=path.parent if path.is_file() else None) as folder:
        parts: list[Path] = []

        def write(frame: pl.DataFrame) -> None:
            frame.write_parquet(part := io.BytesIO(), compression="lz4", statistics=False)
            parts.append(Path(folder, f"{len(parts)}.parquet"))
            parts[-1].write_bytes(part.getbuffer())

        yield write
        scans = [pl.scan_parquet(part, glob=False, hive_partitioning=False) for part in parts] or [pl.LazyFrame()]
        _sink(pl.concat(scans, how="diagonal_relaxed", parallel=False), path, kind)


def _extension(path: PathLike) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def _kind(path: PathLike) -> str:
    return next((kind for kind, known in FORMATS.items() if _extension(path) in known.extensions), "csv")


def require_table_name(path: PathLike) -> None:
    if _extension(path) in (*FORMATS["excel"].extensions, ".odds"):
        raise OptionError(f"Cannot write {path}: results are saved as .csv, .parquet or .jsonl. Use one of those.")
    if _kind(path) in _SINKS and Path(path).suffix.lower() == ".gz":
        raise OptionError(f"Cannot write {path}: that format has its own compression. Leave out .gz.")


@contextmanager
def open_writer(path: PathLike | None, joiner: str = "") -> Iterator[Write]:
    """A function that appends a frame to `path`, which appears only once the block has ended well.

    In CSV, any `joiner` stands between the items of a list.
    """
    if path is None or str(path) == "-":
        yield _csv_writer(_print, ",", sys.stdout.isatty(), joiner)
        return
    require_table_name(path)
    name, kind = Path(path).name.lower(), _kind(path)
    with written_aside(path) as aside, ExitStack() as closing:
        if kind in _SINKS:
            yield closing.enter_context(_columnar_writer(aside, kind))
            return
        opened: AbstractContextManager[Any] = gzip.open(aside, "wb", 6) if name.endswith(".gz") else aside.open("wb")  # noqa: SIM115
        file = closing.enter_context(opened)
        if kind == "jsonl":
            yield lambda frame: file.write(frame.write_ndjson().encode())
        else:
            separator = _SEPARATORS.get(_extension(path), ",")
            yield _csv_writer(lambda text: file.write(text.encode()), separator, file.isatty(), joiner)
