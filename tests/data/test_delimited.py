import contextlib
import csv
import gzip
import io
import json
import random
import sys

import clevercsv
import pytest

from oddsmith import DataError, OptionError
from oddsmith.data.formats.delimited.dialect import sniff
from oddsmith.data.formats.delimited.quoting import NO_SEPARATOR, records, split_cells
from oddsmith.data.formats.request import Expected, Request, RoundRobin
from oddsmith.data.formats.streams import as_block
from oddsmith.data.options import Reading
from oddsmith.data.sources import batches, read
from oddsmith.data.table import concatenate

CLEAN = "age,city,note,y\n31,Zürich,fine,yes\n45,Oslo,a b,no\n27,Oslo,ok,yes\n52,Zürich,fine,no\n"
LINES = CLEAN.splitlines()


def cells(table):
    return [[cell or "" for cell in row] for row in table.cells.rows()]


def quote_all(line, separator=","):
    return separator.join(f'"{cell}"' for cell in line.split(","))


SAME_AS_CLEAN = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": "".join(line + end for line, end in zip(LINES, ["\r\n", "\r", "\n", "\r", ""], strict=True)),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n\n" + "\n \n".join(LINES) + "\n\n\n",
    "bare separators": ",,,\n" + "\n,,,\n".join(LINES) + '\n,\n"","","",""\n,,,,,,\n',
    "trailing separators": "".join(line + ",\n" for line in LINES),
    "trailing separators below the header": LINES[0] + "\n" + "".join(line + ",,\n" for line in LINES[1:]),
    "a trailing separator in the header": CLEAN.replace("y\n", "y,\n", 1),
    "one trailing separator": CLEAN.replace("ok,yes", "ok,yes,"),
    "spaces": "".join(" " + line.replace(",", " , ") + " \n" for line in LINES),
    "everything quoted": "\n".join(map(quote_all, LINES)),
    "spaces around quotes": "\n".join(quote_all(line, " , ") for line in LINES),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": "".join("  " + quote_all(line, "   ") + " \r\n" for line in LINES),
    "Excel's sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title": "Customer survey\n" + CLEAN,
    "a title that is the label's name": "y\n" + CLEAN,
    "a padded title": "Customer survey,,,\nExported,2024-01-31,,\n,,,\n" + CLEAN,
    "a title with a stray quote": 'Survey of 5" screens, spring\n\n' + CLEAN,
    "comments": "# made by a script\n# a, b, c, d, e, f\n" + CLEAN,
    "totals": CLEAN + ",Total,,4\n",
    "a repeated header": CLEAN.replace("27,", LINES[0] + "\n27,"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "no-break spaces and full-width letters": CLEAN.replace("a b", "a\u00a0b").replace("ok,yes", "ｏｋ,ｙｅｓ"),
    "other spellings of numbers": CLEAN.replace("31", "3.1e1").replace("45", "45.0").replace("27", "+27"),
}


@pytest.mark.parametrize("name", ["data.csv", "DATA.CSV", "export.txt"])
@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_file_reads_as_its_clean_twin(variant, name, saved, learnt, contents):
    _, rows = learnt(saved(SAME_AS_CLEAN[variant], name), "y")
    assert contents(rows) == {
        "age": [31, 45, 27, 52],
        "city": ["Zürich", "Oslo", "Oslo", "Zürich"],
        "note": ["fine", "a b", "ok", "fine"],
    }
    assert rows.targets.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("variant", SAME_AS_CLEAN)
def test_a_variant_is_predicted_as_its_clean_twin(variant, saved, learnt, contents):
    schema, clean = learnt(saved(CLEAN), "y")
    assert contents(schema.apply(read(saved(SAME_AS_CLEAN[variant]), schema=schema))) == contents(clean)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,Oslo,a,b,no\n", r"line 6: this row has 5 cells, but the header names 4"),
        (CLEAN + "1,Oslo,a,b,no", r"line 6: this row has 5 cells"),
        (CLEAN + "1,Oslo,no\n", r"line 6: this row has 3 cells"),
        (CLEAN + "1,Oslo" + ",x" * 50 + "\n", r"line 6: this row has 52 cells"),
        (CLEAN + '\n1,Oslo,"two\nlines",no\n\n2,Oslo\n', r"line 10: this row has 2 cells"),
        (CLEAN + "Exported by a script\n", r"line 6: this row has 1 cell,"),
        (CLEAN + '1,Oslo,"never closed,no\n2,Oslo,a,no\n', r"line 6: a quote opens in this row and is never closed"),
        (CLEAN + '1,Oslo,"Hi" she said,no\n', r"line 6: a quoted cell starts here"),
        (CLEAN + '1,Oslo,"open,no\n2,Oslo,"a",no\n', r"line 6: a quoted cell starts here"),
        (CLEAN.replace("note", "age"), r"line 1: more than one column is called 'age'"),
        (CLEAN.encode("windows-1252"), r"line 2: this is not UTF-8 text.*--encoding"),
        (CLEAN.encode() + b"1,a,b,no\n" * 20_000 + b"1,\xff,b,no\n", r"line 20006: this is not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16"), r"line 1: this is not UTF-8 text.*--encoding"),
        (CLEAN.encode("utf-16-le"), r"line 1: this is not UTF-8 text.*--encoding"),
        (gzip.compress(CLEAN.encode())[:-12], r"damaged or unfinished gzip"),
        (b"BZh91AY&SY", r"packed with bzip2"),
        ("", r"no rows of data"),
        ("\n \n,,\n", r"no rows of data"),
        (LINES[0], r"no rows of data"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_a_fault_is_named_with_its_file_and_line(text, message, saved):
    with pytest.raises(DataError, match=r"data\.csv.*" + message):
        read(saved(text), label="y")


@pytest.mark.parametrize(
    ("last", "kept"),
    [("Gesamt,21,10.5", False), (",21,10.5", False), (",21,", False), ("a,21,10.5", True), ("new,21,3", True)],
)
def test_totals_are_known_by_their_sums(last, kept, saved):
    table = read(saved("c,n,y\n" + "".join(f"a,{n},{n / 2}\n" for n in range(7)) + last))
    assert (table.n_rows, len(table.notes)) == (7 + kept, 1 - kept)


def test_bare_quotes_never_merge_rows(saved):
    table = read(saved('size,y\n5" x,a\n6 x,b\n7" x,a\nsay "hi",b\n'))
    assert cells(table) == [['5" x', "a"], ["6 x", "b"], ['7" x', "a"], ['say "hi"', "b"]]


@pytest.mark.parametrize("texts", [['"Hello', "there", 'bye"', "x"], ['"Hi" she said', '"', '"whole"', 'a 5" disk']])
def test_quotes_in_tab_separated_text_are_ordinary_characters(texts, saved):
    rows = [[label, text] for label, text in zip(["ham", "spam", "ham", "spam"], texts, strict=True)]
    assert cells(read(saved("".join("\t".join(row) + "\n" for row in rows), "messages"))) == rows


def test_a_row_that_starts_like_compressed_data_is_text(saved):
    assert cells(read(saved("a,y\nx^2,p\nx^3,q\n"))) == [["x^2", "p"], ["x^3", "q"]]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "windows-1252", "utf-8-sig", "utf-32"])
def test_another_encoding_is_read_when_named(encoding, saved):
    parts = batches(saved(CLEAN.encode(encoding)), Reading(encoding=encoding), size=7)
    assert cells(concatenate(list(parts))) == [line.split(",") for line in LINES[1:]]


@pytest.mark.parametrize(
    "option", [{"encoding": "klingon"}, {"encoding": "hex"}, {"separator": "::"}, {"separator": '"'}, {"format": "x"}]
)
def test_impossible_options_are_refused(option):
    with pytest.raises(OptionError):
        Reading(**option)


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
def test_standard_input(packed, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed(CLEAN.encode()))))
    table = read("-")
    assert (table.n_rows, table.place(3)) == (4, "standard input, line 5")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5,a,x\n2.5,b,y\n", ["1", "2", "3"]),
        ("size,kind\n1.5,a\n", ["size", "kind"]),
        ("kind,colour\na,red\nb,red\n", ["kind", "colour"]),
        ("a,red\nb,red\na,blue\n", ["1", "2"]),
        ("?,NA,3\n1,2,3\n", ["1", "2", "3"]),
        (",x,y\n0,1.5,a\n1,2.5,b\n", ["1", "x", "y"]),
        ("0,1,2,3,4\n.5,.1,.2,.3,1\n", ["0", "1", "2", "3", "4"]),
        ("label,2019,2020,2021\na,5,6,7\nb,1,2,3\n", ["label", "2019", "2020", "2021"]),
        ("7,,,\n1,2,3,4\n5,6,7,8\n", ["1", "2", "3", "4"]),
    ],
)
def test_a_header_is_told_from_data(text, names, saved):
    table = read(saved(text))
    assert table.cells.columns == names
    assert table.n_rows == text.count("\n") - (not table.headerless)


def test_the_header_and_separator_can_be_dictated(saved):
    path = saved("1:2\n3:4\n")
    assert read(path, Reading(separator=":", header=True)).cells.to_dict(as_series=False) == {"1": ["3"], "2": ["4"]}
    assert read(saved("a\tb\n3\t4\n"), Reading(separator="tab", header=False)).n_rows == 2


def random_rows(rng):
    pieces = ["a", "Zü", "好", " ", ",", ";", "\t", "|", '"', '""', "\n", "\r\n", "'", "\\", "#", "\x85", "1", "."]
    makers = [
        lambda: repr(rng.uniform(-1e3, 1e3)),
        lambda: rng.choice(["red", "green", ""]),
        lambda: "x" + "".join(rng.choices(pieces, k=rng.randrange(8))),
    ]
    columns = rng.choices(makers, k=rng.randrange(1, 6))
    names = [f"c{position}" for position in range(len(columns))]
    rows = [[*(make() for make in columns), rng.choice("pq")] for _ in range(rng.choice([1, 5, 40, 400]))]
    return [*names, "y"], rows


def written(names, rows, **dialect):
    """The text, and the line on which each row starts."""
    out, starts = io.StringIO(newline=""), []
    writer = csv.writer(out, **dialect)
    writer.writerow(names)
    for row in rows:
        starts.append(out.getvalue().count("\n") + 1)
        writer.writerow(row)
    return out.getvalue(), starts


@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("seed", range(25))
def test_random_tables_come_back_in_batches_of_any_size(seed, separator, saved):
    rng = random.Random(f"{seed}{separator}")
    names, rows = random_rows(rng)
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    text, starts = written(names, rows, delimiter=separator, quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"]))
    path = saved(rng.choice([bytes, gzip.compress])(text.encode()))
    table = concatenate(list(batches(path, label="y", size=rng.choice([300, 2000, 1 << 20]))))
    assert (table.cells.columns, cells(table)) == (names, rows)
    assert [table.place(row) for row in range(len(rows))] == [f"{path}, line {line}" for line in starts]


def test_carelessly_quoted_text_is_refused_or_read_as_the_csv_module_reads_it(saved):
    rng, compared = random.Random(0), 0
    for _ in range(600):
        soup = ["".join(rng.choices(["x", "5", '"', '""', ",", "\n"], [9, 9, 4, 2, 0.5, 0.5], k=3)) for _ in range(6)]
        text = "a,b,y\n" + "".join(f"{a},{b},p\n" for a, b in zip(soup[:3], soup[3:], strict=True))
        with contextlib.suppress(DataError):
            table = concatenate(list(batches(saved(text), Reading(separator=","), label="y")))
            assert cells(table) == [row for row in csv.reader(io.StringIO(text), strict=True) if any(row)][1:], text
            compared += 1
    assert compared > 50


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("seed", range(4))
def test_the_sniffer_agrees_with_clevercsv(seed, separator):
    rng = random.Random(seed)
    rows = [[f"{rng.random():.2f}", rng.choice(["red", "dark blue"]), str(rng.randrange(99))] for _ in range(20)]
    text, _ = written(["size", "colour", "n"], rows, delimiter=separator)
    dialect = sniff(as_block(text.encode(), 1), Request(Reading(), Expected(), 1 << 20, RoundRobin()), "sample")
    assert dialect.separator == clevercsv.Sniffer().sniff(text).delimiter == separator


@pytest.mark.parametrize("workers", [2, 3, 50])
def test_workers_share_out_every_row_once(workers, saved):
    rows = [[str(n), f"two\nlines {n}", "pq"[n % 2]] for n in range(2000)]
    path = saved(written(["n", "text", "y"], rows)[0] + "Total,,2000\n")
    shares = [cells(part) for k in range(workers) for part in batches(path, size=2000, share=(k, workers))]
    assert sorted((row for share in shares for row in share), key=lambda row: int(row[0])) == rows
    assert max(map(len, shares)) < 200


def test_csv_spectrum(public_data):
    paths = [path for path in sorted(public_data.glob("csv-spectrum/csvs/*.csv")) if "location" not in path.name]
    assert len(paths) == 11  # the twelfth disagrees with its own expected value
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        table = read(path)
        assert [dict(zip(table.cells.columns, row, strict=True)) for row in cells(table)] == expected, path.name


def test_csv_test_data(public_data):
    paths = sorted(public_data.glob("csv-test-data/json/*.json"))
    assert len(paths) == 18
    for path in paths:
        expected, source = json.loads(path.read_bytes()), path.parents[1] / "csv" / f"{path.stem}.csv"
        if not expected:
            with pytest.raises(DataError, match="only a header"):
                read(source)
        elif isinstance(expected[0], dict):
            assert read(source).cells.to_dicts() == expected
        elif [""] in expected:  # blank rows parse as they should, and are then left out of the table
            (block,) = records([as_block(source.read_bytes(), 1)], NO_SEPARATOR, 1, path.name, may_be_unquoted=False)
            assert [
                [cell or ""] for (cell,) in split_cells(block.data, NO_SEPARATOR, 1, block.quoted).rows()
            ] == expected
        else:
            assert cells(read(source, Reading(header=False))) == expected, path.name


@pytest.mark.parametrize(
    "name",
    ["header-less-fields", "header-more-fields", "header-no-header", "missing-quote", "quotes-with-unescaped-quote"],
)
def test_the_invalid_files_of_csv_test_data_are_refused(name, public_data):
    with pytest.raises(DataError):
        read(public_data / f"csv-test-data/csv/bad-{name}.csv")
