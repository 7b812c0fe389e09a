"""A reader for each format: bytes in, tables of cells out.

A reader is a function `(stream: ByteStream, request: Request) -> Iterator[Table]`. To add a format, write one and give
it a row in `FORMATS`. Rows name their readers, so that each is imported only when needed: `--help` lists the formats
without Polars, and only LIBSVM files need Numba.
"""

import re
from typing import NamedTuple


class Format(NamedTuple):
    reader: str  # module:function, within this package
    extensions: tuple[str, ...] = ()
    signature: bytes | None = None  # a pattern for the file's first bytes

    def starts(self, head: bytes) -> bool:
        return bool(self.signature and re.match(self.signature, head))


FORMATS = {
    "csv": Format("delimited.reader:read_delimited", (".csv", ".tsv", ".tab", ".psv")),
    "parquet": Format("columnar:read_parquet", (".parquet", ".pq", ".parq"), rb"PAR1\x15"),
    "feather": Format("columnar:read_feather", (".feather", ".arrow", ".ipc"), rb"ARROW1\0\0"),
    "jsonl": Format("json_lines:read_json_lines", (".jsonl", ".ndjson", ".json")),
    "excel": Format(
        "workbook:read_workbook", (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), rb"PK\x03\x04|\xd0\xcf\x11\xe0"
    ),
    "libsvm": Format("libsvm:read_libsvm", (".libsvm", ".svm", ".svmlight")),
    "fasttext": Format("texts:read_fasttext", (".ft", ".fasttext")),
    "lines": Format("texts:read_lines"),
    "idx": Format("idx:read_idx", signature=rb"\0\0[\x08\x09\x0b-\x0e][^\0]"),
    "folder": Format("texts:read_folder"),
}
