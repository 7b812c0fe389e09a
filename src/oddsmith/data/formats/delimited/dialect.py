"""Work out how a delimited file is written, from its first lines."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from oddsmith.data.formats.delimited.quoting import NO_SEPARATOR, cell_patterns, quotes_are_text, squeeze_spaces
from oddsmith.data.formats.non_data_rows import SAMPLE_ROWS, Row, find_start, named_row, usual_width
from oddsmith.data.formats.request import Expected, Request
from oddsmith.data.formats.streams import TextBlock, as_block, decode
from oddsmith.data.limits import MAX_COLUMNS
from oddsmith.data.names import require_few_columns, tidy_names

_SAMPLE_LINES = 5_000  # cells may hold line breaks
_CANDIDATES = "\t;|,"  # in order of preference: commas also occur inside numbers and sentences
_DECLARED = re.compile(rb'"?sep=([,;|\t])"?\r?\n')  # the line with which Excel is told the separator


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    header: bool
    titles: list[str]  # the rows above the table
    skipped: int  # lines above the first row of data
    padded_width: int  # the number of cells in a row, with the empty ones after any trailing separator
    may_be_unquoted: bool  # whether its quotes may be ordinary characters, as in much tab-separated text

    @property
    def is_padded(self) -> bool:
        """Whether it shows that a spreadsheet exported more than the table."""
        return bool(self.titles) or self.padded_width > len(self.names)


class _Sample(NamedTuple):
    separator: str
    rows: list[Row]
    ends: list[int]  # for each row, the number of lines up to its end
    quoted: list[bool]

    def agreement(self) -> float:
        """The share of the rows that split into the same number of cells, if that is several."""
        width, count = usual_width(self.rows)
        return count / sum(map(any, self.rows)) if width > 1 else 0.0


def _split(data: bytes, separator: str, literal: bool) -> Iterator[tuple[list[bytes], int, bool]]:
    """Each row's cells, the position after it, and whether any cell is quoted.

    Past the limit on columns, the rest of a line is one last cell.
    """
    quoted, bare = cell_patterns(separator)
    position = 0
    while position < len(data):
        end = data.index(b"\n", position)
        if literal or data.find(b'"', position, end) < 0:
            yield data[position:end].split(separator.encode(), MAX_COLUMNS), end + 1, False
        else:
            cells: list[bytes] = []
            end, any_quoted = position - 1, False
            while not cells or data[end] == ord(separator):
                if len(cells) == MAX_COLUMNS:
                    cells.append(data[end + 1 : data.index(b"\n", end)])
                    break
                cell = quoted.match(data, end + 1) or bare.match(data, end + 1)
                assert cell is not None  # a bare cell may be empty
                cells.append(cell[1][1:-1].replace(b'""', b'"') if cell.re is quoted else cell[0])
                end, any_quoted = cell.end(), any_quoted or cell.re is quoted
            end = data.index(b"\n", end)
            yield cells, end + 1, any_quoted
        position = end + 1


def _sample(lines: TextBlock, separator: str) -> _Sample:
    if separator == " ":
        lines = squeeze_spaces(lines)
    sample, filled = _Sample(separator, [], [], []), 0
    first = lines.data[: lines.data.find(b"\n")]
    literal = separator == "\t" and not first.startswith(b'"') and quotes_are_text(lines, first.count(b"\t") + 1)
    for cells, end, quoted in _split(lines.data, separator, literal):
        sample.rows.append([cell.decode().strip() for cell in cells])
        sample.ends.append(lines.line_at(end) - lines.first)
        sample.quoted.append(quoted)
        if (filled := filled + any(sample.rows[-1])) == SAMPLE_ROWS:
            break
    return sample


def _best_sample(lines: TextBlock, expected: Expected) -> _Sample:
    samples = [_sample(lines, mark) for mark in _CANDIDATES if ord(mark) in lines.data]
    if blank := [sample for sample in samples if not any(map(any, sample.rows))]:
        return blank[0]
    samples.sort(key=lambda sample: (sample.agreement(), sum(sample.quoted)), reverse=True)
    for sample in samples:
        if (row := named_row(sample.rows, expected)) is not None and len(sample.rows[row]) > 1:
            return sample
    best = next(iter(samples), None)
    if best and best.agreement() > 0.9 and not expected.text:
        return best
    whole, spaced = _sample(lines, NO_SEPARATOR), _sample(lines, " ")
    if not any(map(any, spaced.rows)) or (row := named_row(whole.rows, expected)) == 0:
        return whole
    if best and best.agreement() >= 0.5 and (best.agreement() > 0.7 or best.agreement() >= spaced.agreement()):
        return best
    named = not expected.text and named_row(spaced.rows, expected) == 0
    return spaced if row is None and (named or spaced.agreement() > 0.7) else whole


def sniff(lines: TextBlock, request: Request, name: str) -> Dialect | None:
    """The dialect of the file that starts with `lines`, or None if they are all blank."""
    if not lines.data:
        return None
    declared = _DECLARED.match(lines.data)
    separator = request.reading.delimiter or (declared and declared[1].decode())
    above = 1 if declared else 0
    ends = lines.ends[:_SAMPLE_LINES]
    count = max(int(ends.searchsorted(1 << 17)), min(len(ends), 12))
    head = as_block(lines.data[: ends[count - 1] + 1], lines.first).after(above)
    if not decode(head, name).strip():
        return None
    sample = _sample(head, separator) if separator else _best_sample(head, request.expected)
    if not any(map(any, sample.rows)):
        return None
    start = find_start(sample.rows, request)
    place = f"{name}, line {head.first + [0, *sample.ends][start.row]}"
    unsplit = sample.rows[start.row][-1].count(sample.separator) if start.width > MAX_COLUMNS else 0
    require_few_columns(start.width + unsplit, place)
    names = tidy_names(sample.rows[start.row][: start.width] if start.header else [""] * start.width, place)
    return Dialect(
        sample.separator,
        names,
        start.header,
        titles=[" ".join(islice(filter(None, row), 10)) for row in sample.rows[: start.row] if any(row)],
        skipped=above + [0, *sample.ends][start.row + start.header],
        padded_width=max(start.width, min(usual_width(sample.rows)[0], 2 * start.width)),
        may_be_unquoted=sample.separator == "\t" and not (start.header and sample.quoted[start.row]),
    )
