"""Workbooks: typed cells, merged cells, formulas, and what lies beside the table."""

import datetime as dt
import sys
import zipfile

import openpyxl
import pytest
import xlsxwriter

from oddsmith import DataError, OptionError
from oddsmith.data.formats import streams
from oddsmith.data.sources import batches, read


@pytest.fixture
def book(tmp_path):
    """A workbook of these rows, with further cells by their references."""

    def save(rows, merged=(), formats=None, **cells):
        sheet = (workbook := openpyxl.Workbook()).active
        for row in rows:
            sheet.append(row)
        for reference, value in cells.items():
            sheet[reference] = value
        for reference, layout in (formats or {}).items():
            sheet[reference].number_format = layout
        for span in merged:
            sheet.merge_cells(span)
        workbook.save(path := tmp_path / "a.xlsx")
        return path

    return save


def with_labels(cells):
    return [["x", "label"], *([cell, "ab"[row % 2]] for row, cell in enumerate(cells))]


def test_a_workbook_with_a_title_totals_and_another_sheet(tmp_path, learnt, contents):
    rows = [["Survey"], [], ["code", "mass", "y"], ["007", 1e-12, "a"], [], ["07", 1 / 3, "b"], ["7", "NA", "a"]]
    with xlsxwriter.Workbook(tmp_path / "a.XLSX") as book:
        book.add_worksheet("Remarks").write(0, 0, "none")
        sheet = book.add_worksheet("Data")
        for number, row in enumerate([*rows, ["Total", 0.3]]):
            sheet.write_row(number + 1, 2, row)
    schema, typed = learnt(tmp_path / "a.XLSX", "y")
    assert contents(typed) == {"code": ["007", "07", "7"], "mass": [1e-12, pytest.approx(1 / 3, abs=1e-15), None]}
    assert read(tmp_path / "a.XLSX").place(1).endswith("a.XLSX, row 7")
    assert all(word in " ".join(schema.notes) for word in ("'Survey'", "'Remarks'", "totals"))


def test_a_missing_excel_extra_names_its_install_command(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(OptionError, match=r"pip install '\.\[excel\]'"):
        read(saved(b"PK\x03\x04", "a.xlsx"))


def test_a_workbooks_error_cells_are_missing_and_reported(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["x", "label"], [1, "a"], [2, "b"], [3, "a"]]):
            sheet.write_row(number, 0, row)
        sheet.write_formula(2, 0, "=1/0", None, "#DIV/0!")
    table = read(tmp_path / "a.xlsx")
    assert table.cells["x"].to_list() == ["1", None, "3"]
    assert list(table.notes) == ["Took error cells such as #DIV/0! to be missing (1 row: 'row 3')."]


@pytest.mark.parametrize(("extra", "value"), [(7.125, 7.125), ("NA", None), ("1,50", 1.5), ("3 €", 3)])
def test_a_numeric_cell_has_no_decimal_mark(extra, value, book, learnt, contents):
    numbers = [6.096, -12.345, 2.5, 4] if extra != "3 €" else [6.096, -12.345, 1.001, 4]
    rows = [[x, rate, label] for x, rate, label in zip([*numbers, extra], ["0,50", "2,25"] * 3, "ababa", strict=False)]
    _, typed = learnt(book([["x", "rate", "label"], *rows]))
    assert contents(typed) == {"x": [*numbers, value], "rate": [0.5, 2.25, 0.5, 2.25, 0.5]}


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        ([dt.time(9, 30), dt.time(0, 0, 1)], ["09:30:00", "00:00:01"]),
        ([dt.timedelta(hours=30, seconds=5), dt.timedelta(minutes=-90)], ["30:00:05", "-01:30:00"]),
        ([dt.date(2024, 1, 31), dt.datetime(2024, 2, 1, 9, 30)], ["2024-01-31", "2024-02-01 09:30:00"]),
        ([True, 123456789012345], ["true", "123456789012345"]),
    ],
)
def test_typed_cells_are_written_as_in_a_csv_file(cells, texts, book):
    assert read(book(with_labels(cells))).cells["x"].to_list() == texts


def test_a_time_past_24_hours_is_no_date(book):
    table = read(book(with_labels([0.5, 1.25, 2]), formats=dict.fromkeys(("A2", "A3", "A4"), "h:mm")))
    assert table.cells["x"].to_list() == ["12:00:00", "30:00:00", "48:00:00"]


@pytest.mark.parametrize("layout", ["%d/%m/%Y", "%m/%d/%Y"])
@pytest.mark.parametrize("half_converted", [True, False])
def test_date_cells_among_date_text(layout, half_converted, book, learnt, contents):
    days = [dt.date(2024, 1, 1) + dt.timedelta(7 * week) for week in range(30)]
    if half_converted:
        cells = [day.replace(month=day.day, day=day.month) if day.day <= 12 else day.strftime(layout) for day in days]
    else:
        cells = [day if week % 2 else day.strftime(layout) for week, day in enumerate(days)]
    schema, typed = learnt(book(with_labels(cells)))
    assert contents(typed)["x"] == [(day - dt.date(1970, 1, 1)).days for day in days]
    assert ("Swapped day and month" in " ".join(schema.notes)) == half_converted


def test_a_merged_cell_fills_its_rows_and_a_merged_title_stays_a_title(book):
    rows = [["Sales"], ["area", "n", "label"], ["north", 1, "a"], [None, 2, "b"], [None, 3, "a"], ["south", 4, "b"]]
    table = read(book([*rows, [None, 5, "a"]], merged=["A1:C1", "A3:A4", "A6:A9"]))
    assert table.cells["area"].to_list()[:5] == ["north", "north", None, "south", "south"]


def test_a_formula_with_no_stored_value_is_named(book, tmp_path):
    with pytest.raises(DataError, match="row 3, column 'x': this formula has no stored value"):
        read(book(with_labels([1, "=A2+1", 3])))
    rows = [["label", "x"], ["a", 1], ["b", 2], ["a", 4], ["Total", "=SUM(B2:B4)"]]
    assert read(book(rows)).cells["x"].to_list() == ["1", "2", "4"]

    def with_stored(*values):
        with xlsxwriter.Workbook(tmp_path / "b.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_row(0, 0, ["x", "label"])
            for row, value in enumerate(values, 1):
                sheet.write_formula(row, 0, "=ROW()-2", None, value)
                sheet.write(row, 1, "ab"[row % 2])
        return read(tmp_path / "b.xlsx").cells["x"].to_list()

    assert with_stored(0, 1) == ["0", "1"]
    with pytest.raises(DataError, match="row 2, column 'x': this formula has no stored value"):
        with_stored(0, 0)


@pytest.mark.parametrize("reference", ["XFD1048576", "XFD1", "A1048576", "B900", "Z3", "AZ70"])
def test_a_stray_cell_is_skipped(reference, book):
    rows = with_labels(range(12))
    table = read(book(rows, **{reference: "check"}))
    assert table.cells.rows() == [(str(x), label) for x, label in rows[1:]]
    assert "apart from the table" in " ".join(table.notes)


def test_values_scattered_over_a_vast_sheet_are_refused(book):
    with pytest.raises(DataError, match="scattered over"):
        read(book(with_labels([1, 2]), **{f"XFD{row}": 1 for row in range(10_000, 10**6, 10_000)}))


def test_an_empty_row_is_a_row_only_when_every_row_counts(book):
    path = book([["x", "label"], [1, "a"], [], [3, "b"]])
    assert [next(batches(path, every_row=every)).n_rows for every in (False, True)] == [2, 3]


@pytest.mark.parametrize("used", [False, True])
def test_shared_strings_cannot_expand_without_end(used, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "SMALL_UNPACKED_BYTES", 10**6)
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["a" * 30_000] * (200 if used else 1))
    if not used:
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/more.xml", "<si><t>a</t></si>" * 500_000)
    with pytest.raises(DataError, match="over 100 times its size"):
        read(path)


@pytest.mark.parametrize("layout", ["0%", "0.0%", '0.0"%"'])
def test_a_percentage_is_the_same_in_a_workbook_and_in_its_export(layout, book, saved, learnt):
    sheet = book(with_labels([0.05, 0.125, 0.5]), formats=dict.fromkeys(["A2", "A3", "A4"], layout))
    export, frame = saved("x,label\n5%,a\n12.5%,b\n50%,a\n"), {"x": [0.05, 0.125, 0.5], "label": list("aba")}
    for trained, asked in [(sheet, frame), (frame, sheet), (sheet, export), (export, sheet)]:
        schema, _ = learnt(trained)
        if '"' in layout and export in (trained, asked):  # a quoted sign is decoration: 0.05 shows as 0.1%
            with pytest.raises(DataError, match="percent sign"):
                schema.apply(read(asked))
        else:
            assert schema.apply(read(asked)).frame["x"].to_list() == [0.05, 0.125, 0.5]


@pytest.mark.parametrize("reference", ["XFD5", "ZZ5", "C900000"])
def test_a_stray_cell_is_found_in_a_long_sheet_too(reference, book):
    table = read(book(with_labels(range(2000)), **{reference: "note"}))
    assert table.cells.shape == (2000, 2)
    assert reference in str(list(table.notes))
