"""Tell a file's format from its name and its first bytes."""

import re
from pathlib import Path

from oddsmith.data.formats import FORMATS
from oddsmith.data.formats.delimited.dialect import sniff
from oddsmith.data.formats.foreign import refuse_foreign
from oddsmith.data.formats.request import Request
from oddsmith.data.formats.streams import ByteStream, TextBlock
from oddsmith.data.formats.texts import LABEL_PREFIX
from oddsmith.data.names import match_names, name_key

_EXTENSIONS = {extension: name for name, known in FORMATS.items() for extension in known.extensions}
_LIBSVM_LINE = re.compile(rb"^[ \t]*(?:[^\s:#]+[ \t]+)?(?:qid:\d+[ \t]+)?\d+:[-+.\d]\S*(?:\s+\d+:|\s*$|\s+#)", re.M)


def named_format(path: Path) -> str | None:
    return _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def format_of(stream: ByteStream, request: Request) -> str:
    """What the user said, else what the first bytes show, else the extension, else the first lines."""
    if stream.is_folder:
        return "folder"
    if request.reading.format:
        return request.reading.format
    refuse_foreign(stream)
    signed = next((name for name, known in FORMATS.items() if known.starts(stream.head)), None)
    return signed or named_format(stream.path) or _text_format(stream.opening(), request, stream.name)


def _is_table(head: TextBlock, request: Request, name: str) -> bool:
    """Whether data for a text model has its header or, as headerless data does, a class among its first cells."""
    expected = request.expected
    if (dialect := sniff(head, request, name)) is None:
        return True
    if dialect.header:
        among_texts = len(dialect.names) == 1 and bool(dialect.titles)  # a line that just happens to be the name
        return bool(match_names(expected.names, dialect.names)) and not among_texts
    first = head.data.lstrip().partition(b"\n")[0].decode(errors="replace").split(dialect.separator)
    known = {name_key(title) for title in expected.classes}
    labelled = dialect.separator != " " and any(name_key(cell).strip("\"'") in known for cell in first)
    return len(dialect.names) in (expected.width, expected.width - 1) and (labelled or dialect.separator == "\t")


def _text_format(head: TextBlock, request: Request, name: str) -> str:
    """The format of a file whose name does not tell. "lines" is a text on each line, with no label."""
    reading, expected = request.reading, request.expected
    if reading.separator or reading.header is not None or not head.data:
        return "csv"
    lines = [line.strip() for line in head.data[: 1 << 16].split(b"\n", 200)[:200]]
    lines = [line for line in lines if line and not line.startswith(b"#")]
    if lines and re.match(rb'\{\s*"', lines[0]):
        return "jsonl"
    if any(word.startswith(LABEL_PREFIX.encode()) for line in lines[:10] for word in line.split()):
        return "fasttext"
    if expected.text:
        return "csv" if _is_table(head, request, name) else "lines"
    pairs = [bool(_LIBSVM_LINE.match(line)) for line in lines if len(line.split()) > 1 or b":" in line]
    if (expected.sparse and b"," not in b"".join(lines[:1])) or (pairs and pairs[0] and 2 * sum(pairs) > len(pairs)):
        return "libsvm"
    return "csv"
