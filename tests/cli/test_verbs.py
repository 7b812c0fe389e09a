import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from sklearn import metrics

CHURN = "train customers.csv --label churned"


def frame_of(result):
    return pl.read_csv(io.StringIO(result.stdout))


def test_train_prints_columns_validation_and_gap(shell):
    result = shell(CHURN)
    for expected in ("1,500 rows", "churned: no", "region, plan", "joined", "accuracy", "always guessing", "certified"):
        assert expected in result.stdout
    assert "Saved customers.odds" in result.stdout
    assert "'id'" in result.stderr
    assert "Replaced customers.odds" in shell(f"{CHURN} --plain --C 1").stdout


def test_train_json(shell):
    found = shell.json(CHURN)
    assert (found["rows"], found["classes"]) == (1500, ["no", "yes"])
    assert found["columns"].items() >= {"id": "ignored", "age": "number", "plan": "category", "joined": "date"}.items()
    assert 0 <= found["gap"] <= 1e-6
    assert found["validation"]["log_loss"] < found["validation"]["baseline"]["log_loss"] - 0.1
    assert found["validation"]["tuned"]
    assert any("'id'" in note for note in found["notes"])
    assert Path("customers.odds").read_bytes() == Path("churn.odds").read_bytes()


def test_test_agrees_with_what_predict_writes(shell):
    written = frame_of(shell("predict churn.odds new-customers.csv --keep id --keep churned"))
    assert written.columns == ["id", "churned", "prediction", "p_no", "p_yes"]
    assert written["id"].equals(pl.read_csv("new-customers.csv")["id"])
    found = shell.json("test churn.odds new-customers.csv")
    assert found["rows"] == 500
    assert found["accuracy"] == (written["churned"] == written["prediction"]).mean()
    assert found["log_loss"] == pytest.approx(metrics.log_loss(written["churned"], written["p_yes"]), rel=1e-5)
    assert found["auc"] == pytest.approx(metrics.roc_auc_score(written["churned"], written["p_yes"]), rel=1e-4)
    printed = shell("test churn.odds new-customers.csv").stdout
    assert all(part in printed for part in (f"{found['accuracy']:.2%}", "Confusion", "lift", "<- in use"))


def test_test_takes_the_labels_from_another_column(shell):
    rows = pl.read_csv("new-customers.csv")
    rows.with_columns(opposite=rows["churned"].replace({"yes": "no", "no": "yes"})).write_csv("both.csv")
    usual, opposite = (shell.json(f"test churn.odds both.csv {option}") for option in ("", "--label opposite"))
    assert usual["accuracy"] + opposite["accuracy"] == pytest.approx(1)


def test_the_demo_reads_negation(shell):
    shell("train reviews.csv --label sentiment")
    predicted = frame_of(shell("predict reviews.odds new-reviews.csv"))["prediction"]
    assert predicted[:4].to_list() == ["positive", "negative", "negative", "positive"]


@pytest.mark.parametrize(
    ("name", "read"), [("p.csv", pl.read_csv), ("p.parquet", pl.read_parquet), ("p.jsonl", pl.read_ndjson)]
)
def test_every_way_of_predicting_gives_the_same_rows(shell, name, read):
    expected = pl.DataFrame(shell.json("predict churn.odds new-customers.csv")["predictions"])
    assert shell.json(f"predict churn.odds new-customers.csv -o {name}")["rows"] == 500
    piped = frame_of(shell("predict churn.odds -", stdin=Path("new-customers.csv").read_bytes()))
    for found in (read(name), piped):
        assert found["prediction"].equals(expected["prediction"])
        np.testing.assert_allclose(found["p_yes"], expected["p_yes"], rtol=1e-6)


def test_a_measurement_is_a_regression(shell):
    assert "regression" in shell("train customers.csv --label bill -o bill.odds").stdout
    found = shell.json("test bill.odds new-customers.csv")
    assert found["rmse"] == pytest.approx(6, rel=0.1)  # the noise that the example was made with
    assert found["r2"] > 0.7
    assert frame_of(shell("predict bill.odds new-customers.csv")).columns == ["prediction"]
    assert "regression" in shell.refusal("predict bill.odds new-customers.csv --cost balanced")


def test_many_classes_are_listed_rather_than_crossed(shell):
    classes = np.arange(600) % 15
    pl.DataFrame({"x": [f"x{k // 2}" for k in classes], "label": [f"c{k}" for k in classes]}).write_csv("many.csv")
    assert "15 classes" in shell("train many.csv --C 1").stdout
    assert "most often taken for" in shell("test many.odds many.csv").stdout


def test_balanced_costs_move_the_threshold_and_leave_the_probabilities(shell):
    pl.DataFrame({"x": [0] * 100 + [1] * 100, "label": [1] * 2 + [0] * 98 + [1] * 10 + [0] * 90}).write_csv("rare.csv")
    assert "from a probability of 0.06" in shell("train rare.csv --plain --C inf --tol 1e-12 --cost balanced").stdout
    ends = frame_of(shell("predict rare.odds rare.csv"))[[0, -1]]
    assert ends["prediction"].to_list() == [0, 1]
    assert ends["p_1"].to_list() == pytest.approx([0.02, 0.10], abs=1e-6)
    overridden = frame_of(shell("predict rare.odds rare.csv --cost 1:0=1"))[[0, -1]]
    assert overridden["prediction"].to_list() == [0, 0]
    assert overridden["p_1"].equals(ends["p_1"])


def test_published_costs_lower_the_mean_cost_on_german_credit(shell, public_data):
    lines = (public_data / "german-credit/german.data").read_text().splitlines(keepends=True)
    Path("train.txt").write_text("".join(line for row, line in enumerate(lines) if row % 5 != 4))
    Path("test.txt").write_text("".join(lines[4::5]))
    shell("train train.txt --label 21")
    (_, false_alarms), (misses, _) = shell.json("test train.odds test.txt")["confusion"]
    assert shell.json("test train.odds test.txt --cost 2:1=5")["cost"] < 0.8 * (false_alarms + 5 * misses) / 200


@pytest.mark.parametrize(
    "options",
    [
        "--solver gd --C 1",
        "--solver sgd --C 1",
        "--solver minibatch",
        "--solver momentum --C 1 --batch-size 32 --schedule cosine --epochs 30",
        "--solver adam --C inf --rate 0.01",
        "--solver minibatch --C 1 --l1-ratio 0.5",
        "--solver minibatch --C 1 --loss hinge",
        "--solver minibatch --C 1 --loss squared_error",
        "--solver minibatch --C 1 --loss squared_sigmoid",
        "--model perceptron",
    ],
)
def test_descent_comes_close_to_the_certified_fit(shell, options):
    shell(f"{CHURN} --plain --C 1 -o exact.odds")
    assert shell.json(f"{CHURN} {options}")["gap"] is None
    exact, found = (shell.json(f"test {name}.odds new-customers.csv") for name in ("exact", "customers"))
    assert found["log_loss"] == pytest.approx(exact["log_loss"], abs=0.02)


def test_descent_does_regression_and_text(shell):
    assert shell.json("train customers.csv --label bill --solver minibatch")["validation"]["rmse"] < 6.5
    assert shell.json("train reviews.csv --label sentiment --solver sgd")["validation"]["accuracy"] > 0.8


def test_quiet_hides_notes_but_not_results(shell):
    result = shell(f"{CHURN} --plain --C 1 --quiet")
    assert result.stderr == ""
    assert "accuracy" in result.stdout


def test_control_codes_and_markup_stay_text(shell):
    labels = ["\x1b]0;title\x07", "[red]好[/red]"] * 20
    pl.DataFrame({"\x1b[2Jx": [0, 1, 1, 0, 1] * 8, "\x1b[8msame": 1, "label": labels}).write_csv("odd.csv")
    printed = [shell(line).output for line in ("train odd.csv", "test odd.odds odd.csv", "train odd.csv --json")]
    printed.append(shell.refusal("train odd.csv --label none"))
    assert not any(code in text for text in printed for code in "\x1b\x07")
    assert "[red]好[/red]" in printed[0]
    assert "[2Jx" in printed[0]
