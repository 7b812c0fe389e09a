"""Awkward files through the whole product, with the probabilities that they should give."""

import csv
import io
import json
import math
import random

import numpy as np
import pytest
from click.testing import CliRunner

import oddsmith
from oddsmith.cli import verbs


def run(*arguments):
    result = CliRunner().invoke(verbs.command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def test_libsvm_remembers_its_index_base(saved, caplog):
    model = oddsmith.train(saved("1 0:1 1:1\n1 1:2\n0 2:1\n0 0:1 2:2\n", "train"), C=1, tol=1e-12)
    expected = [0.659434, 0.315408, 0.659434]
    assert model.predict_proba(saved("1 1:1\n0 2:1\n", "test"))[:, 1] == pytest.approx(expected[:2], abs=1e-6)
    assert model.predict_proba(saved("1 1:1\n0 2:1\n1 1:1 7:5\n", "test"))[:, 1] == pytest.approx(expected, abs=1e-6)
    assert "Ignored indices not seen in training (1 row: '7')" in caplog.text


def test_a_libsvm_index_of_two_billion_makes_a_small_model(saved, tmp_path):
    model = oddsmith.train(saved("1 2000000000:1\n0 1:1\n" * 9, "train"), C=1)
    model.save(tmp_path / "m.odds")
    assert (tmp_path / "m.odds").stat().st_size < 20_000
    assert oddsmith.load(tmp_path / "m.odds").predict(saved("2000000000:1\n1:1\n", "new")).tolist() == [1, 0]


def test_fasttext_lines_sorted_by_label_or_shuffled(saved):
    counts = {"a red": 400, "a blue": 100, "b red": 100, "b blue": 400}
    lines = [f"__label__{line}\n" for line, count in counts.items() for _ in range(count)]
    for order in (lines, random.Random(0).sample(lines, len(lines))):
        model = oddsmith.train(saved("".join(order), "a.txt"))
        assert model.predict_proba(["red", "blue"]).diagonal() == pytest.approx([0.8, 0.8], abs=0.01)


def test_fasttext_with_a_byte_order_mark_has_both_classes(saved):
    model = oddsmith.train(saved("\ufeff__label__a red\n__label__b blue\n", "a.txt"))
    assert model.classes.tolist() == ["a", "b"]


@pytest.mark.parametrize("levels", [["NA", "", "EU"], ["007", "07", "7"]])
def test_na_and_leading_zeros_keep_their_own_probabilities(levels, saved):
    rows = [f"{c},{y}\n" for c, labels in zip(levels, ["1110", "1000", "1100"], strict=True) for y in labels]
    path = saved("c,y\n" + "".join(rows))
    model = oddsmith.train(path, "y", C=math.inf, plain=True, tol=1e-12)
    assert model.predict_proba(path)[::4, 1] == pytest.approx([0.75, 0.25, 0.5], abs=1e-6)
    assert model.predict_proba(saved(f"c\n{levels[2]}\n", "new.csv"))[0, 1] == pytest.approx(0.5, abs=1e-6)


def test_label_spellings_and_an_identifier(saved):
    labels = ["0", "0.0", "False", "0"] * 3 + ["1", "1.0", "True", "1"] * 3
    path = saved("id,x,y\n" + "".join(f"{100 + k},{k % 2},{v}\n" for k, v in enumerate(labels)))
    model = oddsmith.train(path, "y", tol=1e-12)
    assert model.classes.tolist() == [0, 1]
    assert model.predict_proba({"id": 124, "x": 0})[0, 1] == pytest.approx(0.5, abs=1e-6)


def test_a_spreadsheet_export_gives_the_model_of_its_clean_twin(saved):
    rng = np.random.default_rng(0)
    incomes, cities = rng.uniform(500, 5000, 200).round(2), rng.choice(["Köln", "Bonn"], 200)
    labels = np.where(incomes / 1000 + (cities == "Bonn") + rng.logistic(size=200) > 3, "yes", "no")
    rows = list(zip(incomes, cities, labels, strict=True))
    clean = saved("income,city,y\n" + "".join(f"{income},{city},{y}\n" for income, city, y in rows))
    german = str.maketrans(".,", ",.")
    lines = [f'"{city}" ;{f"{income:,.2f}".translate(german)} €;{y};' for income, city, y in rows]
    export = saved("\r\n".join(["\ufeffKunden;;;", ";;;", "City;Income;Y;", *lines, ";;;"]), "EXPORT (1).CSV")
    expected = oddsmith.train(clean, "y").predict_proba(clean)
    model = oddsmith.train(export, "y")
    for source in (clean, export):
        assert model.predict_proba(source) == pytest.approx(expected, abs=1e-4)


def test_lines_of_text_give_one_prediction_each(saved):
    model = oddsmith.train(saved("__label__a red hen\n__label__b blue fox\n" * 9, "a.txt"))
    lines = ["{ red }", "", "text", "blue"]
    assert model.predict_proba(saved("\n".join(lines), "new.txt")) == pytest.approx(model.predict_proba(lines))


@pytest.mark.parametrize("repeats", [1, 30])
def test_levels_in_another_letter_case_give_the_clean_model(repeats):
    labels = [1, 1, 0, 1, 0, 0, 1, 0] * repeats
    clean = {"plan": (["Yearly"] * 4 + ["No"] * 4) * repeats, "label": labels}
    typed = clean | {"plan": ["Yearly", "yearly", "Yearly", "YEARLY", "No", "No", "no", "NO"] * repeats}
    for rows in (clean, typed):
        model = oddsmith.train(rows, C=math.inf, tol=1e-12)
        assert model.predict_proba(typed)[:, 1] == pytest.approx(([0.75] * 4 + [0.25] * 4) * repeats, abs=1e-6)


def test_short_codes_keep_their_letter_case():
    rows = {"gene": ["AA"] * 4 + ["Aa"] * 4, "label": [1, 1, 0, 1, 0, 0, 1, 0]}
    model = oddsmith.train(rows, C=math.inf, tol=1e-12)
    assert model.predict_proba({"gene": ["AA", "Aa", "aa"]})[:, 1] == pytest.approx([0.75, 0.25, 0.5], abs=1e-6)


def test_units_and_months_are_read_alike_after_saving(tmp_path):
    rng = np.random.default_rng(0)
    masses, months = rng.integers(40, 120, 200), rng.integers(1, 13, 200)
    labels = masses + 10 * rng.logistic(size=200) > 80
    clean = {"mass": masses, "month": [f"2024-{month:02}-01" for month in months], "label": labels}
    typed = clean | {"mass": [f"{mass} kg" for mass in masses], "month": [day[:7] for day in clean["month"]]}
    oddsmith.train(typed, time="month").save(tmp_path / "m.odds")
    expected = oddsmith.train(clean, time="month").predict_proba(clean)
    for rows in (clean, typed):
        assert oddsmith.load(tmp_path / "m.odds").predict_proba(rows) == pytest.approx(expected)


def test_the_order_of_the_columns_does_not_change_what_is_tuned():
    rng = np.random.default_rng(3)
    rows = {name: rng.normal(size=150) for name in "abcde"}
    rows["label"] = np.sin(3 * rows["c"]) * 3 + rows["a"] + rng.logistic(size=150) > 0
    models = [oddsmith.train(columns) for columns in (rows, dict(reversed(rows.items())))]
    assert models[0].predict_proba(rows) == pytest.approx(models[1].predict_proba(rows), abs=1e-3)


def test_hostile_text_stays_text(saved, tmp_path):
    labels = ["=cmd()", "\x1b[2J[bold]"]
    path = saved("@x\x1b,label\n" + "".join(f"{n % 2 + n % 3},{labels[n % 2]}\n" for n in range(60)))
    trained = run("train", path, "-o", tmp_path / "m.odds")
    tested = run("test", tmp_path / "m.odds", path)
    assert "\x1b" not in trained.output + tested.output and "[2J[bold]" in tested.output
    run("predict", tmp_path / "m.odds", path, "--keep", "@x\x1b", "-o", tmp_path / "out.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert header[0] == "'@x\x1b" and {row[1] for row in rows} == {"'=cmd()", labels[1]}


@pytest.mark.parametrize(
    ("training", "label", "testing", "rows", "accuracy"),
    [
        ("adult/adult.data.gz", "15", "adult/adult.test.gz", (32_561, 16_281), 0.85),
        ("bank-marketing/bank-full.csv.gz", "y", None, (45_211, 45_211), 0.89),
        ("german-credit/german.data", "21", None, (1000, 1000), 0.75),
        ("sms-spam/SMSSpamCollection", "1", None, (5574, 5574), 0.98),
        ("mammography/mammography.csv", "7", None, (11_183, 11_183), 0.98),
        ("diabetes-130/diabetic_data.csv.gz", "readmitted", None, (101_766, 101_766), 0.56),
        ("libsvm/a9a.gz", None, "libsvm/a9a.t.gz", (32_561, 16_281), 0.84),
        (
            "mnist/train-images-idx3-ubyte.gz",
            "train-labels-idx1-ubyte.gz",
            "mnist/t10k-images-idx3-ubyte.gz",
            (60_000, 10_000),
            0.91,
        ),
    ],
)
def test_public_files_train_and_test_as_they_are(training, label, testing, rows, accuracy, public_data, tmp_path):
    """Each accuracy is above that of guessing, so the test file's columns and labels line up with training's."""
    path, model = public_data / training, tmp_path / "m.odds"
    named = ["--label", path.with_name(label) if "idx" in label else label] if label else []
    trained = json.loads(run("train", path, *named, "-o", model, "--json").stdout)
    tested = json.loads(run("test", model, public_data / (testing or training), "--json").stdout)
    assert (trained["rows"], tested["rows"]) == rows
    assert tested["accuracy"] > accuracy


@pytest.mark.parametrize("label", [None, "1"])
def test_a_label_that_only_a_space_parts_from_its_text_is_explained(saved, label):
    lines = "".join(f"{n % 2} a film{' that is' * (n % 7)} worth {n} stars\n" for n in range(60))
    with pytest.raises(oddsmith.DataError, match=r"(?s)only one column.*put __label__ before it"):
        oddsmith.train(saved(lines, "reviews.txt"), label)
