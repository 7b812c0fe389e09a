"""Parquet and Feather files, and partitioned folders."""

import pandas as pd
import pytest

from oddsmith import DataError
from oddsmith.data.sources import batches, read
from oddsmith.data.table import concatenate

FRAME = pd.DataFrame({"x": [1, 2, 3, 4], "city": ["a/b c", "a/b c", "Oslo", None], "year": [9, 10, 9, 9]})


@pytest.mark.parametrize("kind", ["parquet", "feather"])
@pytest.mark.parametrize("names", [[None], ["row"], ["__null_dask_index__"], ["row", None]])
def test_a_stored_index_is_left_out(kind, names, tmp_path):
    frame = FRAME.set_index([pd.Index([5, 3, 8, 1], name=name) for name in names])
    getattr(frame, f"to_{kind}")(path := tmp_path / "data")
    assert read(path).cells.to_dict(as_series=False) == FRAME.astype(object).where(FRAME.notna(), None).to_dict("list")


def test_a_stored_index_is_read_where_it_is_asked_for(tmp_path, learnt):
    FRAME.set_index("year").to_parquet(path := tmp_path / "a.parquet")
    schema, _ = learnt(FRAME, "city", number=("year",))
    for asked in ({"label": "Year"}, {"mentioned": ("year",)}, {"schema": schema}):
        assert next(batches(path, **asked)).cells["year"].to_list() == [9, 10, 9, 9]


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*/*.parquet"])
def test_partition_columns_come_from_the_folders_names(pattern, tmp_path, saved):
    FRAME.to_parquet(tmp_path / "lake", partition_cols=["year", "city"])
    for marker in ("_SUCCESS", "_common_metadata", ".part.crc"):
        saved("x", f"lake/{marker}")
    expected = [(1, "9", "a/b c"), (2, "10", "a/b c"), (3, "9", "Oslo"), (4, "9", None)]
    assert sorted(read(tmp_path / "lake" / pattern).cells.rows()) == expected
    shares = [table for worker in (0, 1) for table in batches(tmp_path / "lake", share=(worker, 2))]
    assert sorted(concatenate(shares).cells.rows()) == expected


@pytest.mark.parametrize("name", ["part-00000-5f3a.c000.csv", "part-00000", "0.part"])
@pytest.mark.parametrize(("header", "names"), [("x,z\n", ["x", "z", "y"]), ("", ["1", "2", "y"])])
def test_partitioned_text_with_or_without_a_header(name, header, names, tmp_path, saved):
    saved(f"{header}1,2\n", f"run=1/y=no/{name}")
    saved(f"{header}3,4\n", f"run=1/y=yes/{name}")
    table = read(tmp_path / "run=1")
    assert (table.cells.columns, table.cells.rows()) == (names, [("1", "2", "no"), ("3", "4", "yes")])


def test_one_partition_has_its_key_only_if_that_is_asked_for(saved):
    path = saved("x,z\n1,2\n", "y=no/a.csv")
    assert (read(path).cells.columns, read(path, label="y").cells.rows()) == (["x", "z"], [("1", "2", "no")])


def test_parts_are_read_in_the_order_of_their_numbers(tmp_path, saved):
    for number in range(12):
        saved(f"x,y\n{number},a\n", f"part.{number}.csv")
    assert read(tmp_path).cells["x"].to_list() == list(map(str, range(12)))


def test_a_stranger_among_the_parts_is_named(tmp_path, saved):
    for name in ("y=a/0.csv", "y=b/0.csv", "README.md"):
        saved("x,z\n1,2\n", name)
    with pytest.raises(DataError, match=r"but also README\.md"):
        read(tmp_path)
    assert read(tmp_path / "**/*.csv").cells["y"].to_list() == ["a", "b"]


def test_a_delta_table_is_not_taken_for_its_files(tmp_path, saved):
    saved("{}", "_delta_log/0.json")
    with pytest.raises(DataError, match="Delta table"):
        read(tmp_path)


@pytest.mark.parametrize("line", ["7.5,yes,2.5", "7.5,2.5"])
def test_one_partition_with_no_header_keeps_its_columns(line, tmp_path, saved, learnt, contents):
    saved("1.5,yes,2.5\n3.5,no,4.5\n", "all/city=Oslo/part-0.csv")
    saved("5.5,yes,6.5\n0.5,no,8.5\n", "all/city=Rome/part-0.csv")
    schema, _ = learnt(tmp_path / "all", "2")
    rows = schema.apply(read(saved(f"{line}\n", "new/city=Rome/part-0.csv"), schema=schema))
    assert contents(rows) == {"1": [7.5], "3": [2.5], "city": ["Rome"]}
    with pytest.raises(DataError, match="no column 'city'"):
        schema.apply(read(saved(f"{line}\n"), schema=schema))
