"""What export refuses, and what its options do."""

import json
import sqlite3
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
import sqlglot
from click.testing import CliRunner

import oddsmith
from oddsmith.cli import verbs
from oddsmith.model.export.sql.dialects import _NOT_RUN
from oddsmith.model.predictors.blend import BlendPredictor, Mixture
from tests.model.export.engines import assert_matches, run_query

FIXTURES = Path(__file__).parents[1] / "fixtures"
TABLE = FIXTURES / "format-1/table.odds"


@pytest.mark.parametrize(
    ("name", "suffix", "message"),
    [
        ("format-1/text", "sql", "reads text.*'review'"),
        ("format-1/table-and-text", "onnx", "reads text.*'review'"),
        ("format-2/meaning", "onnx", "reads text"),
        ("format-1/neighbours", "sql", "k-NN"),
        ("format-1/neighbours", "onnx", "k-NN"),
        ("format-2/blend", "sql", "blend"),
        ("format-1/network", "sql", r"network.*\.onnx"),
        ("format-1/tfidf", "onnx", "LIBSVM"),
    ],
)
def test_a_refusal_names_the_part_and_leaves_the_old_file(name, suffix, message, tmp_path):
    path = tmp_path / f"model.{suffix}"
    path.write_text("old")
    with pytest.raises(oddsmith.OddsmithError, match=f"{message}.*docs/deploying.md"):
        oddsmith.load(FIXTURES / f"{name}.odds").export(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_blend_with_neighbours_is_refused(tmp_path):
    model, neighbours = oddsmith.load(TABLE), oddsmith.load(FIXTURES / "format-1/neighbours.odds")
    blend = BlendPredictor((model.predictor, neighbours.predictor), Mixture(np.array([0.9, 0.1]), None))
    with pytest.raises(oddsmith.OddsmithError, match="k-NN, alone or in a blend"):
        replace(model, predictor=blend).export(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("model.txt", {}, r"\.sql or \.onnx"),
        ("model.onnx", {"keep": "id"}, "are for SQL"),
        ("model.sql", {"dialect": "dbase"}, "one of duckdb, postgres, sqlite"),
        ("model.sql", {"table": "a..b"}, "--table"),
        ("model.sql", {"table": ""}, "--table"),
        ("model.sql", {"keep": "Prediction"}, "output's own"),
        ("absent/model.sql", {}, "folder does not exist"),
    ],
)
def test_bad_options(name, options, message, tmp_path):
    with pytest.raises(oddsmith.OptionError, match=message):
        oddsmith.load(TABLE).export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_names_that_the_target_cannot_hold(tmp_path):
    rows = pl.DataFrame(np.random.default_rng(0).random((30, 4)), ["age", "Age", "prediction", "label"])
    model = oddsmith.train(rows, "label", plain=True, C=1)
    with pytest.raises(oddsmith.OptionError, match="cannot tell the columns 'age' and 'Age' apart"):
        model.export(tmp_path / "model.sql", dialect="sqlite")
    with pytest.raises(oddsmith.OptionError, match="'prediction' has the name of an ONNX output"):
        model.export(tmp_path / "model.onnx")
    model.export(tmp_path / "model.sql", dialect="postgres")


def test_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "oddsmith.model.export.sql.query", None)
    with pytest.raises(oddsmith.OptionError, match=r"\[export\]"):
        oddsmith.load(TABLE).export(tmp_path / "model.sql")


def test_the_verb_keeps_columns_of_a_table_in_a_schema(tmp_path):
    arguments = ["export", str(TABLE), "-o", str(tmp_path / "q.sql"), "--dialect", "sqlite", "--table", 'temp."a.b"']
    assert CliRunner().invoke(verbs.command, [*arguments, "--keep", "plan", "--keep", "review"]).exit_code == 0
    rows = pl.read_csv(FIXTURES / "rows.csv", try_parse_dates=True)
    found = run_query((tmp_path / "q.sql").read_text(), rows, "sqlite", table="a.b")
    assert list(found) == ["plan", "review", "prediction", "p_no", "p_yes"]
    assert found["review"] == rows["review"].to_list()
    assert found["p_yes"] == pytest.approx(oddsmith.load(TABLE).predict_proba(rows)[:, 1], abs=1e-9)


def test_sqlite_reads_a_file_that_was_imported_as_text(tmp_path):
    model, rows = oddsmith.load(TABLE), pl.read_csv(FIXTURES / "rows.csv", infer_schema=False).fill_null("")
    assert_matches(model, rows, tmp_path, "sqlite")
    model.export(tmp_path / "model.sql", dialect="sqlite")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_query((tmp_path / "model.sql").read_text(), rows.drop("region"), "sqlite")


@pytest.mark.parametrize("dialect", [database.name for database in _NOT_RUN])
def test_other_dialects_parse(dialect, tmp_path):
    oddsmith.load(FIXTURES / "format-2/time.odds").export(tmp_path / "model.sql", dialect=dialect)
    query = sqlglot.parse_one((tmp_path / "model.sql").read_text(), read=dialect)
    assert query.named_selects == ["prediction", "p_no", "p_yes"]
    assert "SECOND" in query.sql(dialect).upper()


def test_a_graph_has_the_promised_inputs_and_only_standard_operators(tmp_path):
    model = oddsmith.load(TABLE)
    model.export(tmp_path / "model.onnx")
    written = onnx.load(tmp_path / "model.onnx")
    types = {"number": "DOUBLE", "date": "DOUBLE", "category": "STRING"}
    wanted = [f"%{name}[{types[kind]}, N]" for name, kind in model.columns.items() if kind != "ignored"]
    assert list(map(onnx.helper.printable_value_info, written.graph.input)) == wanted
    assert {own.domain for own in written.opset_import} == {"", "ai.onnx.ml"}
    assert json.loads(written.metadata_props[0].value) == ["no", "yes"]
