"""A file of many batches has its numbers parsed on a guess from the first. The model must not show it."""

import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith import DataError
from oddsmith.data.formats.delimited import scanner as delimited_scan

ROWS = 3000


@pytest.fixture
def both_ways(tmp_path, monkeypatch):
    """The models of a file whose last rows are changed: read as one batch, and as many."""

    def train(late, **columns):
        random = np.random.default_rng(0)
        x = random.normal(size=ROWS).round(2)
        numbers = {"x": x, "count": random.integers(500, size=ROWS), "label": x + random.logistic(size=ROWS) > 0}
        cells = pl.DataFrame(numbers | columns).cast(pl.String).to_dict(as_series=False)
        for name, values in late.items():
            cells[name][-len(values) :] = values
        pl.DataFrame(cells).write_csv(path := tmp_path / "rows.csv")
        whole, scans, split = oddsmith.train(path, plain=True, C=1), [], delimited_scan.scan_table
        monkeypatch.setattr("oddsmith.data.input_split.BATCH_BYTES", 2000)
        monkeypatch.setattr(delimited_scan, "scan_table", lambda *given: scans.append(1) or split(*given))
        batched = oddsmith.train(path, plain=True, C=1)
        assert scans and batched.schema.columns == whole.schema.columns and batched.notes == whole.notes
        np.testing.assert_array_equal(batched.predict_proba(path), whole.predict_proba(path))
        return batched.schema.kinds()

    return train


@pytest.mark.parametrize(
    ("late", "kind"),
    [
        ([], "number"),
        (["", "NA", "1e2", " 7 "], "number"),
        (["$1,200.50"], "number"),
        (["007"], "category"),
        (["V57", "V58", "E909", "E812"], "category"),
    ],
)
def test_late_cells_count_as_early_ones_do(both_ways, late, kind):
    assert both_ways({"count": late} if late else {})["count"] == kind


def test_parsed_columns_still_show_the_decimal_mark(both_ways):
    assert both_ways({}, pay=[f"{k % 90 + 1},{k % 900 + 100}" for k in range(ROWS)])["pay"] == "number"


def test_a_late_decimal_comma_among_whole_numbers(both_ways):
    assert both_ways({"count": ["6,5"]})["count"] == "number"


def test_a_late_word_is_named(both_ways, monkeypatch):
    monkeypatch.setattr("oddsmith.data.input_split.BATCH_BYTES", 2000)
    with pytest.raises(DataError, match=f"line {ROWS + 1}, column 'x': expected a number, found 'oops'"):
        both_ways({"x": ["oops"]})
