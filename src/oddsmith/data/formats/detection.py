"""Tell a file's format from its name and its first bytes."""

import re
from pathlib import Path

from oddsmith.data.formats.delimited.dialect import sniff
from oddsmith.data.formats.idx import is_idx
from oddsmith.data.formats.request import Expected
from oddsmith.data.formats.streams import Stream, TextBlock
from oddsmith.data.formats.texts import LABEL_PREFIX
from oddsmith.data.names import match_names, name_key
from oddsmith.data.options import Reading
from oddsmith.support.errors import DataError

_EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv"), "csv"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), "excel"),
    **dict.fromkeys((".libsvm", ".svm", ".svmlight"), "libsvm"),
    **dict.fromkeys((".ft", ".fasttext"), "fasttext"),
}
_ARCHIVES = {b"BZh91AY": "bzip2", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "Zstandard", b"7z\xbc\xaf": "7-Zip"}
_LIBSVM_LINE = re.compile(rb"^[ \t]*(?:[^\s:#]+[ \t]+)?(?:qid:\d+[ \t]+)?\d+:[-+.\d]\S*(?:\s+\d+:|\s*$|\s+#)", re.M)


def named_format(path: Path) -> str | None:
    return _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def binary_format(stream: Stream) -> str | None:
    head = stream.head
    archive = next((kind for magic, kind in _ARCHIVES.items() if head.startswith(magic)), None)
    if archive or (head.startswith(b"PK\x03\x04") and stream.path.suffix.lower() == ".zip"):
        raise DataError(
            f"{stream.name} is packed with {archive or 'zip'}. Unpack it first; only gzip is read as it is."
        )
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "excel"
    return "idx" if is_idx(head) else None


def _is_table(head: TextBlock, reading: Reading, expected: Expected, name: str) -> bool:
    """Whether data for a text model has its header or, as headerless data does, a class among its first cells."""
    if (dialect := sniff(head, reading, expected, name)) is None:
        return True
    if dialect.header:
        among_texts = len(dialect.names) == 1 and bool(dialect.titles)  # a line that just happens to be the name
        return bool(match_names(expected.names, dialect.names)) and not among_texts
    first = head.data.lstrip().partition(b"\n")[0].decode(errors="replace").split(dialect.separator)
    known = {name_key(title) for title in expected.classes}
    labelled = dialect.separator != " " and any(name_key(cell).strip("\"'") in known for cell in first)
    return len(dialect.names) in (expected.width, expected.width - 1) and (labelled or dialect.separator == "\t")


def text_format(head: TextBlock, reading: Reading, expected: Expected, name: str) -> str:
    """The format of a file whose name does not tell. "lines" is a text on each line, with no label."""
    if reading.separator or reading.header is not None or not head.data:
        return "csv"
    lines = [line.strip() for line in head.data[: 1 << 16].split(b"\n", 200)[:200]]
    lines = [line for line in lines if line and not line.startswith(b"#")]
    if lines and re.match(rb'\{\s*"', lines[0]):
        return "jsonl"
    if any(word.startswith(LABEL_PREFIX.encode()) for line in lines[:10] for word in line.split()):
        return "fasttext"
    if expected.text:
        return "csv" if _is_table(head, reading, expected, name) else "lines"
    pairs = [bool(_LIBSVM_LINE.match(line)) for line in lines if len(line.split()) > 1 or b":" in line]
    if (expected.sparse and lines and b"," not in lines[0]) or (pairs and pairs[0] and 2 * sum(pairs) > len(pairs)):
        return "libsvm"
    return "csv"
