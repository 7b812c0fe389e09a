"""Ready a zipped workbook for calamine, which reads it whole and lays each sheet out as a dense grid.

A small file that would need a vast amount of memory is refused. In a copy of the XML, cells far from all others are
removed, and formulas that were never computed are marked, since calamine would take them for empty cells or zeros.
"""

import io
import re
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from oddsmith.data.formats.streams import require_modest_expansion
from oddsmith.data.limits import MAX_EMPTY_CELLS
from oddsmith.data.notes import Notes
from oddsmith.support.errors import DataError
from oddsmith.support.types import Array

UNCOMPUTED = "\ue000uncomputed"  # stands in for a formula's value; it starts with a private-use character
FEW_STRAYS, WIDE_GAP = 10, 50  # so few cells, beyond so many empty rows or columns, are not part of the table
STRAYS_NOTE = "Skipped cells that lie apart from the table"

_HARMLESS_AREA = 100_000  # cells
_TAIL_BYTES, _BYTES_PER_CELL = 20_000, 10  # the XML of a filled cell is over twice as long
_FORMAT_ID = re.compile(rb'numFmtId="([0-9]+)"')
_FORMULA_TAGS = r"<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*<[^>]*>)\s*"
_SHORT_STRING = 256  # bytes, with its tags
_FILLED_CELL = (
    r' r="[A-Z]{1,3}[0-9]{1,9}"(?:[^>]*[^/>])?>'  # a tag with a cell's reference, which does not close itself
)
_FORMULA = re.compile(
    rb"<(?P<ns>(?:\w+:)?)c\b(?P<attributes>[^>]*)>\s*<(?P=ns)f\b(?:[^>]*/>|[^>]*>[^<]*</(?P=ns)f>)\s*"
    rb"(?:<(?P=ns)v\s*/>|<(?P=ns)v>(?P<value>[^<]*)</(?P=ns)v>)?\s*</(?P=ns)c>"
)


def prepared(path: Path, name: str, notes: Notes) -> tuple[IO[bytes], set[float]]:
    """The workbook, mended where need be, and the numbers that it shows as percentages."""
    size = path.stat().st_size
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        require_modest_expansion(unpacked, size, name)
        parts = {member.filename: _unpack(archive, member) for member in archive.infolist()}
    lengths = _shared_string_lengths(parts.get("xl/sharedStrings.xml", b""))
    recalculates = bool(re.search(rb'fullCalcOnLoad="(?:1|true)"', parts.get("xl/workbook.xml", b"")))
    styles, percentages = "|".join(_percent_styles(parts.get("xl/styles.xml", b""))), set[float]()
    for part in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, parts):
        xml = pl.Series([parts[part].decode(errors="replace")])
        if lengths.max() > _SHORT_STRING:  # each use of a shared string becomes a copy
            used = _values_of('t="s"', xml).fill_nan(0).clip(0, len(lengths) - 1).cast(pl.Int64)
            unpacked += int(lengths[used.to_numpy()].sum())
            require_modest_expansion(unpacked, size, name)
        if styles:
            percentages.update(_values_of(f' s="(?:{styles})"', xml))
        if far := [] if _is_compact(xml, parts[part]) else _far_cells(xml, name):
            notes.add(STRAYS_NOTE, examples=far)
        parts[part] = _mark_uncomputed(_without_cells(parts[part], far), recalculates)
    return _zipped(parts), percentages


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """A member's bytes. Reading only its stated size keeps a false one from filling memory: its checksum fails."""
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


def _zipped(parts: dict[str, bytes]) -> IO[bytes]:
    """An archive of the parts. It is not compressed, which spares calamine unpacking it a second time."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for part, content in parts.items():
            archive.writestr(part, content)
    file.seek(0)
    return file


def _shared_string_lengths(xml: bytes) -> Array:
    ends = np.fromiter((found.end() for found in re.finditer(rb"</(?:\w+:)?si>", xml)), np.int64)
    return np.diff(ends, prepend=max(xml.find(b"<si"), 0), append=len(xml))


def _values_of(attribute: str, xml: pl.Series) -> pl.Series:
    """The numbers stored in the cells that have an attribute."""
    cells = xml.str.extract_all(rf"{attribute}(?:[^>]*[^/>])?>\s*(?:{_FORMULA_TAGS})?<(?:\w+:)?v>[^<]+")[0]
    return cells.str.extract(r"[^>]+$", 0).cast(pl.Float64, strict=False).drop_nulls()


def _percent_styles(xml: bytes) -> list[str]:
    """The numbers of the cell styles whose format has a percent sign that is not quoted or escaped."""
    formats = {b"9", b"10"}
    for tag in re.findall(rb"numFmt\s[^<>]*", xml):
        if b"%" in re.sub(rb"&quot;.*?&quot;|\\.", b"", tag):
            formats.update(_FORMAT_ID.findall(tag))
    styles = re.findall(rb"<(?:\w+:)?xf\b[^<>]*", xml.partition(b"cellXfs")[2].partition(b"cellXfs")[0])
    return [str(number) for number, tag in enumerate(styles) if formats.intersection(_FORMAT_ID.findall(tag))]


def _is_compact(xml: pl.Series, raw: bytes) -> bool:
    """A quick look: whether the sheet is well filled up to its last cells, and has none much beyond them."""
    if not (last := re.findall(r' r="([A-Z]{1,3})([0-9]{1,9})"', raw[-_TAIL_BYTES:].decode(errors="replace"))):
        return False
    column, row = max((letters for letters, _ in last), key=_column_number), last[-1][1]
    further_right = f"[A-Z]{{{len(column) + 1}}}|[A-Z--A-{column[0]}][A-Z]{{{len(column) - 1}}}"
    further_down = f"[0-9]{{{len(row) + 1}}}|[0-9--0-{row[0]}][0-9]{{{len(row) - 1}}}"
    if _column_number(column) * int(row) * _BYTES_PER_CELL > len(raw):
        return False
    return not xml.str.contains(f' r="(?:{further_right}|[A-Z]+(?:{further_down}))')[0]


def _far_cells(xml: pl.Series, name: str) -> list[str]:
    """If a sheet's grid would be mostly empty, the references of the few cells that make it so."""
    references = xml.str.extract_all(_FILLED_CELL)[0].str.split_exact('"', 1).struct[1]
    if references.is_empty():
        return []
    letters = references.str.strip_chars_end("0123456789")
    numbers = {column: _column_number(column) for column in letters.unique()}
    columns = letters.replace_strict(numbers, return_dtype=pl.Int64).to_numpy()
    rows = references.str.slice(letters.str.len_bytes()).cast(pl.Int64).to_numpy()
    if _area(rows, columns) < max(_HARMLESS_AREA, 2 * len(rows)):
        return []
    far = _beyond_gap(rows) | _beyond_gap(columns)
    if (area := _area(rows[~far], columns[~far])) > MAX_EMPTY_CELLS + 10 * len(rows):
        raise DataError(
            f"{name} has a sheet whose {len(rows):,} values are scattered over {area:,} cells, which is past the "
            "limit. Delete what is not part of the table, or save the table as CSV."
        )
    return references.filter(far).to_list()


def _column_number(letters: str) -> int:
    return sum(26**place * (ord(letter) - ord("A") + 1) for place, letter in enumerate(reversed(letters)))


def _area(rows: Array, columns: Array) -> int:
    return (int(np.ptp(rows)) + 1) * (int(np.ptp(columns)) + 1) if len(rows) else 0


def _beyond_gap(places: Array) -> Array:
    """Which of some cells' rows, or columns, are among the last few and follow a wide gap."""
    last = np.sort(places)[-FEW_STRAYS - 1 :]
    gaps = np.flatnonzero(np.diff(last) > WIDE_GAP)
    return places > last[gaps[0] if len(gaps) else -1]


def _without_cells(xml: bytes, references: list[str]) -> bytes:
    cell = rf'(?s)<((?:\w+:)?)c\s[^>]*?\br="(?:{"|".join(references)})".*?</\1c>'
    return re.sub(cell.encode(), b"", xml) if references else xml


def _mark_uncomputed(xml: bytes, recalculates: bool) -> bytes:
    """Give `UNCOMPUTED` to formulas that have no stored value, or only zeros in a workbook that `recalculates`."""
    if b"f>" not in xml:
        return xml
    placeholders = recalculates and all(cell["value"] in (None, b"", b"0") for cell in _FORMULA.finditer(xml))

    def mark(cell: re.Match[bytes]) -> bytes:
        if not placeholders and (cell["value"] or b't="str"' in cell["attributes"]):  # a text may be empty
            return cell[0]
        ns, attributes = cell["ns"], re.sub(rb'\st="\w+"', b"", cell["attributes"])
        return b'<%bc%b t="str"><%bv>%b</%bv></%bc>' % (ns, attributes, ns, UNCOMPUTED.encode(), ns, ns)

    return _FORMULA.sub(mark, xml)
