import subprocess
import sys
from pathlib import Path

import pytest

CHURN = "train customers.csv --label churned"


@pytest.mark.parametrize(
    ("command", "phrases"),
    [
        ("train absent.csv", ["absent.csv"]),
        ("train empty.csv", ["empty.csv"]),
        ("train one.csv", ["one class"]),
        ("train customers.csv", ["--label", "churned"]),
        ("train customers.csv --label churn", ["'churn'", "churned"]),
        ("train absent.csv -o nowhere/m.odds", ["nowhere"]),
        (f"{CHURN} -o customers.csv", ["would overwrite"]),
        (f"{CHURN} -o reviews.csv", ["reviews.csv exists and is not a model"]),
        (f"{CHURN} --drop age,plan", ["repeat the option"]),
        (f"{CHURN} --C -1", ["--C must be"]),
        (f"{CHURN} --group", ["requires an argument"]),
        (f"{CHURN} --task regress", ["--task regress needs numbers"]),
        (f"{CHURN} --C 0", ["--C must be auto, a number above 0, or inf"]),
        (f"{CHURN} --C nan", ["--C must be"]),
        (f"{CHURN} --model forest", ["--model must be one of linear"]),
        (f"{CHURN} --model mlp --hidden 10,x", ["--hidden must be"]),
        (f"{CHURN} --cost maybe:no=2", ["maybe:no=2", "no, yes"]),
        ("predict absent.odds customers.csv", ["absent.odds", "oddsmith train"]),
        ("predict customers.csv churn.odds", ["customers.csv is not an Oddsmith model"]),
        ("predict churn.odds reviews.csv", ["age"]),
        ("predict churn.odds customers.csv --keep name", ["'name'"]),
        ("predict churn.odds customers.csv -o customers.csv", ["would overwrite"]),
        ("predict churn.odds '*customers.csv' -o customers.csv", ["would overwrite"]),
        ("predict churn.odds customers.csv -o churn.odds", ["would overwrite"]),
        ("predict churn.odds . -o customers.csv", ["would overwrite"]),
        ("test churn.odds customers.csv --label plan", ["--label cannot be 'plan'"]),
        ("test churn.odds customers.csv --label id", ["nothing to test on", "'id'"]),
        ("test churn.odds unlabelled.csv", ["churned"]),
        ("test churn.odds foreign.csv", ["churned"]),
    ],
)
def test_a_mistake_names_its_cause_and_changes_no_file(shell, command, phrases):
    header, first, *_ = Path("customers.csv").read_text().splitlines()
    Path("empty.csv").touch()
    Path("one.csv").write_text("x,label\n1,a\n2,a\n3,a\n")
    Path("unlabelled.csv").write_text(f"{header.rpartition(',')[0]}\n{first.rpartition(',')[0]}\n")
    Path("foreign.csv").write_text(f"{header}\n{first.rpartition(',')[0]},perhaps\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    message = shell.refusal(command)
    assert all(phrase in message for phrase in phrases), message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("--k 3", "--model linear"),
        ("--hidden 8,4", "--model knn"),
        ("--solver adam", "--model knn"),
        ("--rate 0.1", "--solver auto"),
        ("--loss hinge", "--solver auto"),
        ("--loss hinge", "--model perceptron"),
        ("--C 2", "--model perceptron"),
        ("--firth", "--solver sgd"),
        ("--firth", "--C 2"),
        ("--l1-ratio 0.5", "--C inf"),
        ("--batch-size 10", "--solver gd"),
        ("--model perceptron", "--task regress"),
        ("--loss hinge", "--task regress --solver sgd"),
    ],
)
def test_settings_that_clash_are_both_named(shell, first, second):
    message = shell.refusal(f"train customers.csv --label bill {first} {second}")
    assert f"{first} does not go with {' '.join(second.split()[:2])}" in message


def test_a_diverging_rate_gets_a_proposal_in_the_command_lines_words(shell):
    assert "--rate" in shell.refusal("train customers.csv --label bill --solver gd --rate 1000")


def test_files_that_differ_after_a_dot_get_models_of_their_own(shell):
    for name in ("sales.2023.csv", "sales.2024.CSV"):
        Path(name).write_bytes(Path("customers.csv").read_bytes())
        assert shell.json(f"train {name} --label churned --C 1")["output"] == f"{name[:10]}.odds"


def test_standard_input_is_not_overwritten(shell):
    with Path("customers.csv").open() as rows:
        command = [sys.executable, "-m", "oddsmith", "predict", "churn.odds", "-", "-o", "customers.csv"]
        result = subprocess.run(command, stdin=rows, capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "would overwrite" in result.stderr
