"""Numbers that are read straight from the bytes are those that the text holds."""

import numpy as np
import polars as pl
import pytest

from oddsmith import DataError
from oddsmith.data.sources import batches, read
from oddsmith.data.table import concatenate


def scanned(tmp_path, text, **settings):
    (path := tmp_path / "rows.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return concatenate(list(batches(path, floats=("a", "b"), **settings)))


def spellings(count):
    random = np.random.default_rng(0)
    for _ in range(count):
        whole = str(random.integers(10 ** random.integers(19)))
        fraction = "0" * random.geometric(0.5) + "".join(map(str, random.integers(10, size=random.integers(22))))
        yield random.choice(["", "-"]) + whole + random.choice(["", "." + fraction[1:]], p=[0.2, 0.8])


def test_every_decimal_is_rounded_as_python_rounds_it(tmp_path):
    ties = [str(2**53 + 1), str(2**53 + 3), "9007199254740993.0", "0.500000000000000055511", "4503599627370497.5"]
    odd = ["-0", "-0.0", ".5", "-.5", "5.", "1e5", "1.5E-7", "+3", "0." + "0" * 30 + "1", "1" * 40, "00.5"]
    cells = [*spellings(20_000), *ties, *odd, *map(repr, np.random.default_rng(0).normal(size=20_000).tolist())]
    table = scanned(tmp_path, "a,label,b\n" + "".join(f"{cell},x,{cell}\n" for cell in cells))
    expected = np.array([float(cell) for cell in cells]).tobytes()
    assert table.cells["a"].to_numpy().tobytes() == table.cells["b"].to_numpy().tobytes() == expected
    (path := tmp_path / "rows.libsvm").write_text("".join(f"1 1:{cell}\n" for cell in cells))
    assert read(path).matrix.data.tobytes() == expected


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("header", ["label,a,note,b", "b,note,a,label"])
@pytest.mark.parametrize("size", [64, 1 << 20])
def test_any_mixture_of_cells_reads_as_its_text_does(tmp_path, header, end, size):
    random = np.random.default_rng(1)
    numbers = {"1.5": 1.5, "-12": -12, '"7.25"': 7.25, "2e3": 2000, "": np.nan, "NA": np.nan, "?": np.nan, '""': np.nan}
    words = {"x": "x", '"a, b"': "a, b", '"two\nlines"': "two\nlines", '"""q"" ,"': '"q" ,', '5" é': '5" é', "": None}
    pools = {"a": numbers, "b": numbers, "note": words, "label": {"yes": "yes", '"no"': "no"}}
    columns = {name: random.choice(list(pools[name]), 700) for name in header.split(",")}
    text = end.join([header, *map(",".join, zip(*columns.values(), strict=True))])
    cells = scanned(tmp_path, text, size=size).cells
    for name, written in columns.items():
        np.testing.assert_equal(cells[name].to_list(), [pools[name][cell] for cell in written])


@pytest.mark.parametrize(
    ("row", "note"), [("", "blank"), (",,", "blank"), ("label,a,b", "header"), ("Total,600,900", "totals")]
)
def test_rows_that_are_not_data_are_still_left_out(tmp_path, row, note):
    rows = "x,2,3\n" * 300
    table = scanned(tmp_path, f"label,a,b\n{rows}{row}\n" + rows * (note != "totals"))
    assert table.cells.unique().rows() == [("x", 2.0, 3.0)] and note in next(iter(table.notes))


@pytest.mark.parametrize("cell", ["007", "-", ".", "1.2.3", "1-2", "12kg", "--1", "Infinity"])
def test_a_cell_that_is_no_plain_number_stays_as_written(tmp_path, cell):
    cells = scanned(tmp_path, "label,a,b\n" + "x,2,3\n" * 300 + f"x,{cell},3\n").cells
    assert cells["a"][-1] == cell and cells["b"].dtype == pl.Float64


@pytest.mark.parametrize(("row", "message"), [(b"x,1", "2 cells"), (b"x,1,2,3", "4 cells"), (b"\xff,1,2", "not UTF-8")])
def test_a_bad_row_is_still_named(tmp_path, row, message):
    with pytest.raises(DataError, match=f"line 30002: .*{message}"):
        scanned(tmp_path, b"label,a,b\n" + b"x,2,3\n" * 30_000 + row + b"\nx,2,3\n")


@pytest.mark.parametrize("numbers", [(), ("a", "b")])
@pytest.mark.parametrize(("last", "n_rows"), [("all,1800,2700", 900), (",1800,", 900), ("x,1800,2701", 901)])
def test_totals_are_known_by_the_sums_of_all_batches(tmp_path, numbers, last, n_rows):
    (path := tmp_path / "rows.csv").write_text("label,a,b\n" + "x,2,3\n" * 900 + last)
    assert sum(table.n_rows for table in batches(path, size=100, floats=numbers)) == n_rows


def test_a_total_of_the_label_alone_is_known(tmp_path):
    (path := tmp_path / "rows.csv").write_text("a,b,c,amount,d\n" + "1,2,3,4,5\n" * 900 + ",,,3600,")
    assert sum(table.n_rows for table in batches(path, label="Amount", size=100)) == 900
