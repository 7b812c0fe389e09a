"""Predictions line up with the input: one for each of its rows."""

import numpy as np
import polars as pl
import pytest

import oddsmith

RANDOM = np.random.default_rng(0)
ROWS = pl.DataFrame({"area": ["north", "Total"] * 20, "x": RANDOM.normal(size=40), "y": RANDOM.normal(size=40)})


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(ROWS, label="y", plain=True, C=1)


@pytest.mark.parametrize("write", ["write_csv", "write_ndjson", "write_parquet", "write_ipc", "write_excel"])
@pytest.mark.parametrize("last", [("Total", 5.0), (None, 21.0), (None, None)])
def test_rows_of_missing_values_and_rows_like_totals_are_predicted(model, write, last, tmp_path):
    rows = [(None, None), *(("north", float(x)) for x in range(1, 7)), (None, None), last]
    if write == "write_excel":  # a sheet ends at its last value
        rows += [("north", 1.0)] * (last == (None, None))
    frame = pl.DataFrame(rows, ["area", "x"], orient="row")
    getattr(frame, write)(path := tmp_path / ("new.xlsx" if write == "write_excel" else "new"))
    np.testing.assert_array_equal(model.predict(path), model.predict(frame))


def test_blank_lines_and_true_totals_are_still_no_rows(model, tmp_path):
    (path := tmp_path / "new.csv").write_text("area,x,n\n\n" + "north,2,1\n\n" * 6 + "Total,12,6\n\n")
    assert len(model.predict(path)) == 6


def test_a_file_with_no_header_may_start_with_a_row_of_missing_values(tmp_path):
    ROWS.write_csv(path := tmp_path / "rows.csv", include_header=False)
    model = oddsmith.train(path, label="3", plain=True, C=1)
    path.write_text(",\nnorth,1\nnorth,2\n")
    assert len(model.predict(path)) == 3


def test_a_blank_line_is_a_row_of_zeros_in_a_libsvm_file_with_no_labels(tmp_path):
    (path := tmp_path / "rows.svm").write_text("1 1:1\n0 2:1\n1 1:2\n0\n" * 5)
    model = oddsmith.train(path, C=1)
    path.write_text("0\n1 1:1\n\n0\n0 2:1\n0\n")
    labelled = model.predict_proba(path)
    path.write_text("# a comment\n\n1:1\n\n2:1\n\n")
    assert len(labelled) == 5 and np.array_equal(model.predict_proba(path), labelled)
