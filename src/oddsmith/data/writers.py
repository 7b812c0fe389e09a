"""Write results batch by batch, as CSV, Parquet or JSON Lines."""

import gzip
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from oddsmith.data.cells.words import as_strings, is_scalar
from oddsmith.data.files import PathLike, written_aside
from oddsmith.support.errors import OptionError
from oddsmith.support.terminal import printable

Write = Callable[[pl.DataFrame], None]

_FORMULA = r"^(?:[\t\r]|\s*[-+=@＝＋－＠])"
_NUMBER = r"^\s*[-+](?:[0-9]+[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?%?$|^[-+]$"
_UNWRITTEN = (".xlsx", ".xls", ".xlsm", ".ods", ".odds")


def neutralised(cells: pl.Series) -> pl.Series:
    """Put an apostrophe before each cell that a spreadsheet would run as a formula."""
    risky = cells.str.contains(_FORMULA)
    return ("'" + cells).zip_with(risky & ~cells.str.contains(_NUMBER), cells) if risky.any() else cells


def _as_text(cells: pl.Series, terminal: bool) -> pl.Series:
    if cells.dtype.is_numeric():
        return cells
    if not is_scalar(cells):
        cells = pl.Series(cells.name, [None if cell is None else str(cell) for cell in cells.to_list()], pl.String)
    text = neutralised(as_strings(cells))
    if terminal:
        text = pl.Series([cell and printable(cell) for cell in text.to_list()], dtype=pl.String)
    return text.alias(cells.name)


def _csv_writer(send: Callable[[str], object], separator: str, terminal: bool = False) -> Write:
    started = False

    def write(frame: pl.DataFrame) -> None:
        nonlocal started
        if not started:
            names = _as_text(pl.Series(frame.columns), terminal)
            send(names.to_frame().transpose().write_csv(include_header=False, separator=separator))
            started = True
        cells = pl.DataFrame([_as_text(column, terminal) for column in frame])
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


@contextmanager
def _parquet_writer(path: Path) -> Iterator[Write]:
    """Polars cannot append to a Parquet file, so the batches wait on disk and are then streamed into one."""
    with tempfile.TemporaryDirectory(prefix="oddsmith-") as folder:
        parts: list[Path] = []

        def write(frame: pl.DataFrame) -> None:
            parts.append(Path(folder, f"{len(parts)}.parquet"))
            frame.write_parquet(parts[-1], compression="lz4", statistics=False)

        yield write
        scans = [pl.scan_parquet(part, glob=False) for part in parts] or [pl.LazyFrame()]
        with path.open("wb") as file:
            pl.concat(scans, how="diagonal_relaxed", parallel=False).sink_parquet(file)


@contextmanager
def open_writer(path: PathLike | None) -> Iterator[Write]:
    """A function that appends a frame to `path`, which appears only once the block has ended well."""
    if path is None or str(path) == "-":
        yield _csv_writer(_print, ",", sys.stdout.isatty())
        return
    name = Path(path).name.lower()
    kind = Path(name.removesuffix(".gz")).suffix
    if kind in _UNWRITTEN:
        raise OptionError(f"Cannot write {path}: predictions are saved as .csv, .parquet or .jsonl. Use one of those.")
    with written_aside(path) as aside, ExitStack() as closing:
        if kind in (".parquet", ".pq"):
            yield closing.enter_context(_parquet_writer(aside))
            return
        opened: AbstractContextManager[Any] = gzip.open(aside, "wb", 6) if name.endswith(".gz") else aside.open("wb")  # noqa: SIM115
        file = closing.enter_context(opened)
        if kind in (".jsonl", ".ndjson", ".json"):
            yield lambda frame: file.write(frame.write_ndjson().encode())
        else:
            yield _csv_writer(lambda text: file.write(text.encode()), "\t" if kind == ".tsv" else ",", file.isatty())
