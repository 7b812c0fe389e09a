"""Texts that are not in a table: one on each line, with or without fastText's labels, or a folder for each class."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from oddsmith.data.formats.non_data_rows import without_blank_rows, without_footer
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream, decode, explaining_failure, wrong_encoding
from oddsmith.data.limits import MAX_CELL_BYTES
from oddsmith.data.table import Provenance, Table
from oddsmith.support.errors import DataError

LABEL_PREFIX = "__label__"
_LABEL = rf"(?:^|\s){LABEL_PREFIX}(\S*)"


def read_fasttext(stream: ByteStream, request: Request) -> Iterator[Table]:
    """One text a line. As in fastText, its labels may stand anywhere in it, or be absent."""
    return without_footer(_labelled_lines(stream, request), request)


def read_lines(stream: ByteStream, request: Request) -> Iterator[Table]:
    for table in read_fasttext(stream, request):
        if not request.reading.format:
            table.notes.add("No header names the model's column, so each line was read as one text")
        yield table


def _labelled_lines(stream: ByteStream, request: Request) -> Iterator[Table]:
    name = stream.name
    any_labels = False
    for block in stream.blocks:
        any_labels = any_labels or LABEL_PREFIX.encode() in block.data
        if not request.share.mine():
            continue
        lines = pl.Series("text", decode(block, name).split("\n")[:-1], pl.String).str.strip_chars()
        labelled = [_labels(lines)] if any_labels else []
        cells = pl.DataFrame([*labelled, lines.str.replace_all(_LABEL, "").str.strip_chars().replace("", None)])
        provenance = [Provenance(name, np.arange(block.first, block.first + len(lines)))]
        table = Table(cells, provenance, texts=True, label_separator=" ")
        yield table if request.every_row else without_blank_rows(table, (lines == "").to_numpy())


def _labels(lines: pl.Series) -> pl.Series:
    """Each line's labels, with a space between them."""
    written = lines.str.extract_all(_LABEL).list.join("")
    return written.str.replace_all(rf"(?:^|\s){LABEL_PREFIX}", " ").str.strip_chars().replace("", None).alias("label")


def visible(folder: Path) -> list[Path]:
    """What a folder holds, in order, less what file managers and programs leave in it."""
    with explaining_failure(str(folder)):
        names = sorted(entry.name for entry in os.scandir(folder))
    clutter = ("thumbs.db", "desktop.ini", "__macosx", "_success")
    return [folder / name for name in names if not name.startswith((".", "~$")) and name.lower() not in clutter]


def _read_text(path: Path, encoding: str) -> str:
    with explaining_failure(str(path)), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_CELL_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_CELL_BYTES >> 20} MB for one text. Split it up.")
        data = file.read()
    try:
        return data.decode(encoding).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeError:
        raise wrong_encoding(str(path), encoding.upper()) from None


def _class_files(folder: Path) -> list[Path]:
    files = visible(folder)
    if inner := next((path for path in files if path.is_dir()), None):
        raise DataError(
            f"{folder} should hold the texts of one class, but it holds the folder {inner.name!r}. "
            f"Name the folder whose subfolders are the classes, such as {folder}."
        )
    return files


def _shown(name: str) -> str:
    return name.encode(errors="replace").decode()


def read_folder(stream: ByteStream, request: Request) -> Iterator[Table]:
    """A subfolder for each class, with a file for each text. With no subfolders, the files are unlabelled texts."""
    folder, encoding = stream.path, request.reading.encoding
    entries = visible(folder)
    classes = [path for path in entries if path.is_dir()]
    unlabelled = [path for path in classes if path.name in ("unsup", "unlabeled", "unlabelled")]
    classes = [path for path in classes if path not in unlabelled]
    files = [file for subfolder in classes for file in _class_files(subfolder)] if classes else entries
    skipped = [path.name for path in entries if classes and path not in classes]
    step = max(request.block_bytes >> 12, 1)
    for start in range(0, len(files), step):
        if request.share.mine():
            batch = files[start : start + step]
            names = [_shown(f"{file.parent.name}/{file.name}" if classes else file.name) for file in batch]
            labels = {"label": [_shown(file.parent.name) for file in batch]} if classes else {}
            cells = pl.DataFrame(labels | {"text": [_read_text(file, encoding) for file in batch]})
            table = Table(cells, [Provenance(str(folder), np.array(names), "file")], texts=True)
            if skipped:
                table.notes.add("Skipped what is not the folder of a class", examples=skipped)
            yield table
