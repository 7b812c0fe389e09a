"""`test --by`, `explain -o`, and the likeness of what the verbs and Python print."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import oddsmith

FIXTURES = Path(__file__).parents[1] / "model" / "fixtures"


def test_python_prints_the_verbs_tables(shell):
    model = oddsmith.load("churn.odds")
    printed = shell("test churn.odds new-customers.csv --by plan").stdout
    assert "Groups by plan" in printed
    assert str(model.test("new-customers.csv", by="plan")).startswith(printed)
    printed = shell("train customers.csv --label churned --plain --C 1 --weight seats").stdout
    assert "  weight    seats\n" in printed
    assert str(oddsmith.load("customers.odds")).startswith(printed[: printed.index("Saved")])


def test_groups_in_json(shell):
    found, rows = shell.json("test churn.odds new-customers.csv --by region"), pl.read_csv("new-customers.csv")
    right = rows.with_columns(right=rows["churned"] == pl.Series(oddsmith.load("churn.odds").predict(rows)))
    truth = right.group_by("region").agg(pl.len(), pl.mean("right")).sort("region")
    assert found["by"] == "region"
    assert [(own["group"], own["rows"], own["accuracy"]) for own in found["groups"]] == truth.rows()


def test_terms_are_written(shell):
    shell("explain churn.odds -o terms.jsonl")
    assert pl.read_ndjson("terms.jsonl").to_dicts() == shell.json("explain churn.odds")["terms"]


def test_reasons_follow_their_kept_cells_across_batches(shell, monkeypatch):
    monkeypatch.setattr("oddsmith.model.model._MOST_EXPLAINED", 170)
    shutil.copy("customers.csv", "more.csv")
    shell("explain churn.odds new-customers.csv more.csv --keep id -o reasons.parquet")
    found, ids = (
        pl.read_parquet("reasons.parquet"),
        pl.concat(map(pl.read_csv, ("new-customers.csv", "more.csv")))["id"],
    )
    assert found.columns == ["id", "row", "prediction", "output", "score", "base", "term", "value", "contribution"]
    assert found["id"].to_list() == ids.gather(found["row"] - 1).to_list()
    rows = shell.json("explain churn.odds new-customers.csv more.csv")["rows"]
    truth = [(row["row"], own["term"], own["contribution"]) for row in rows for own in row["reasons"]]
    assert found.select("row", "term", "contribution").rows() == truth


def test_cells_stay_text_in_a_spreadsheet(shell):
    random = np.random.default_rng(0)
    rows = {"=x": random.choice(["=1+1", "@a"], 60), "id": "+cmd", "label": random.choice(["-a", "=b"], 60)}
    pl.DataFrame(rows).write_csv("odd.csv")
    shell("train odd.csv --plain --C 1")
    for command in ("explain odd.odds -o out.csv", "explain odd.odds odd.csv --keep id -o out.csv"):
        shell(command)
        words = pl.read_csv("out.csv").select(pl.col(pl.String)).unpivot(value_name="cell")["cell"]
        assert words.str.starts_with("'=").any() and not words.str.contains("^[-+=@]").any()


@pytest.mark.parametrize(
    ("name", "whole", "by_row"),
    [
        ("format-1/table-and-text", "term", "contribution"),
        ("format-1/three-classes", "term", "contribution"),
        ("format-1/regression", "term", "contribution"),
        ("format-1/neighbours", "importance", "distance"),
        ("format-1/network", "importance", "importance"),
        ("format-2/blend", "importance", "importance"),
        ("format-2/tags", "term", "contribution"),
    ],
)
def test_every_kind_of_model_writes_the_frame_of_its_explanation(shell, name, whole, by_row):
    shutil.copy(FIXTURES / f"{name}.odds", "model.odds")
    shutil.copy(FIXTURES / "rows.csv", "rows.csv")
    for data, column in (("", whole), ("rows.csv", by_row)):
        shell(f"explain model.odds {data} -o out.parquet")
        found = pl.read_parquet("out.parquet")
        assert column in found.columns and found.height
        assert_frame_equal(found, oddsmith.load("model.odds").explain(data or None).to_frame())


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("explain churn.odds new-customers.csv --keep id", "-o reasons.csv"),
        ("explain churn.odds --keep id -o out.csv", "no DATA"),
        ("explain churn.odds new-customers.csv -o new-customers.csv", "would overwrite"),
        ("explain churn.odds --separator tab", "none are given"),
        ("train customers.csv --model mlp --plain", "--plain does not go with --model mlp"),
        ("train customers.csv --C 1 --max-pairs 3", "--max-pairs 3 does not go with --C 1"),
        ("report churn.odds --label churned", "none are given"),
        ("train customers.csv --firth --tol 0.1", "--tol 0.1 does not go with --firth"),
        ("train customers.csv --errors classical", "Add --C inf"),
    ],
)
def test_an_option_that_would_do_nothing_or_harm_is_refused(shell, command, message):
    assert message in shell.refusal(command)
    assert not Path("out.csv").exists()
