"""Files that are not read, known by their first bytes so that the refusal can say what they are."""

import re

from oddsmith.data.formats import FORMATS
from oddsmith.data.formats.streams import ByteStream
from oddsmith.support.errors import DataError

_UNPACK = "Unpack it first; only gzip is read as it is."
_EXPORT = "Export its table as CSV or Parquet."
_WITH_PANDAS = "Export it as CSV or Parquet, or load it with pandas.{} and pass the frame."
_SIGNATURES = {  # the first that matches counts
    rb"PK\x03\x04.{26}model\.json": "is an Oddsmith model, not data. A model goes first: oddsmith predict MODEL DATA",
    rb"\x93NUMPY|PK\x03\x04.{26}[^/\0]{1,99}\.npy": "holds NumPy arrays. Load them for an estimator, or save a CSV.",
    rb"PK\x03\x04.*?word/document\.xml": f"is a Word document. {_EXPORT}",
    rb"BZh[1-9]1AY": f"is packed with bzip2. {_UNPACK}",
    rb"\xfd7zXZ\0": f"is packed with xz. {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"is packed with Zstandard. {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"is packed with LZ4. {_UNPACK}",
    rb"7z\xbc\xaf": f"is packed with 7-Zip. {_UNPACK}",
    rb"Rar!\x1a\x07": f"is packed with RAR. {_UNPACK}",
    rb"\x1f\x8b": "is packed with gzip twice. Unpack it first.",
    rb".{257}ustar(?:\0|  \0)": f"is a tar archive. {_UNPACK}",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\0": f"is a Stata file. {_WITH_PANDAS.format('read_stata')}",
    rb"\$FL[23]@|.{0,200}SPSS PORT FILE": f"is an SPSS file. {_WITH_PANDAS.format('read_spss')}",
    rb"\0{12}\xc2\xea\x81|HEADER RECORD\*{7}LIB": f"is a SAS file. {_WITH_PANDAS.format('read_sas')}",
    rb"RD[ABX][23]\n|X\n\0\0\0[\x02\x03]": f"is an R data file. {_EXPORT}",
    rb"(?i)(?:\xef\xbb\xbf)?(?:\s|%[^\r\n]*+)*+@relation\s": f"is an ARFF file, from Weka or OpenML. {_EXPORT}",
    rb"\x80[\x02-\x05]|c(?:copy_reg|pandas[.\w]*)\n\w+\n|\([dl]p0\n": (
        f"is a Python pickle, which is never opened, as it could run code. {_WITH_PANDAS.format('read_pickle')}"
    ),
    rb"FEA1.*?\0": f"is in version 1 of Feather, and only version 2 is read. {_WITH_PANDAS.format('read_feather')}",
    rb"\xff{4}..\0\0": "is an Arrow stream. Load it with polars.read_ipc_stream and pass the frame.",
    rb"ORC[\0-\x08\x0a\x11].*?\0": f"is an ORC file. {_WITH_PANDAS.format('read_orc')}",
    rb"Obj\x01": "is an Avro file. Load it with polars.read_avro and pass the frame.",
    rb"MATLAB \d\.\d MAT-file": f"is a MATLAB file. {_EXPORT}",
    rb"\x89HDF": f"is an HDF5 file. {_WITH_PANDAS.format('read_hdf')}",
    rb"SQLite format 3\0": f"is an SQLite database. {_WITH_PANDAS.format('read_sql')}",
    rb"%PDF-\d": f"is a PDF document. {_EXPORT}",
    rb"\x89PNG|\xff\xd8\xff": "is an image. Images are read only from IDX files.",
    rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:\?xml|!doctype html|html[\s>])": (
        f"is a web page or XML. {_EXPORT} If it was downloaded, check that the link leads to the file itself."
    ),
    rb"version https://git-lfs": "is a Git LFS pointer. Fetch the file itself with: git lfs pull",
}
_WORKBOOK_PARTS = re.compile(rb"\[Content_Types\]\.xml|xl/|_rels/|docProps/|mimetype")


def _is_plain_zip(stream: ByteStream) -> bool:
    """Whether it is a zip archive other than a workbook."""
    extension = stream.path.suffix.lower()
    is_workbook = extension in FORMATS["excel"].extensions or _WORKBOOK_PARTS.search(stream.head)
    return stream.head.startswith(b"PK\x03\x04") and (extension == ".zip" or not is_workbook)


def refuse_foreign(stream: ByteStream) -> None:
    for signature, verdict in _SIGNATURES.items():
        if re.match(signature, stream.head, re.DOTALL):
            raise DataError(f"{stream.name} {verdict}")
    if _is_plain_zip(stream):
        raise DataError(f"{stream.name} is packed with zip. {_UNPACK}")
