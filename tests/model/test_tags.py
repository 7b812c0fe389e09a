"""Several labels per row."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from click.testing import CliRunner
from scipy.special import expit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import oddsmith
from oddsmith import DataError, OptionError
from oddsmith.cli.verbs import command
from oddsmith.training.tags import terms, trainer

TAGS = np.array(["bill", "card", "fraud"])


def table(n_rows, seed=0, signal=2.0):
    """Synthetic rows, each tag's truth, and its true probability."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(n_rows, 3))
    chances = expit(signal * values - [0, 1, 2.5])
    truth = random.random(chances.shape) < chances
    rows = pl.DataFrame(values, schema=list("xyz")).with_columns(
        label=pl.Series(["|".join(TAGS[own]) for own in truth])
    )
    return rows, truth, chances


def texts(n_rows, seed=0):
    random = np.random.default_rng(seed)
    truth = random.random((n_rows, 3)) < 0.35
    cues = np.array(["invoice", "plastic", "stolen"])
    lines = [" ".join([*cues[own], *(f"w{word}" for word in random.integers(150, size=6))]) for own in truth]
    return lines, [TAGS[own].tolist() for own in truth]


def flags(lists):
    return np.array([np.isin(TAGS, own) for own in lists])


def run(*words):
    result = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(table(1500)[0], tags="|")


def test_each_tag_gets_its_true_probability(model):
    rows, _, chances = table(500, 1)
    assert model.classes.tolist() == TAGS.tolist()
    assert model.gap <= 1e-6
    assert np.abs(model.predict_proba(rows) - chances).mean() < 0.025
    assert (flags(model.predict(rows)) == (model.predict_proba(rows) >= model.thresholds)).all()
    assert model.predict(rows, top=2) == TAGS[np.argsort(-model.predict_proba(rows), axis=1)[:, :2]].tolist()


def test_measures_match_scikit_learn(model):
    rows, truth, _ = table(400, 2)
    found, predicted = model.test(rows), flags(model.predict(rows))
    assert found.micro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="micro"))
    assert found.macro_f1 == pytest.approx(metrics.f1_score(truth, predicted, average="macro"))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(truth, predicted))
    assert found.log_loss == pytest.approx(3 * metrics.log_loss(truth.ravel(), model.predict_proba(rows).ravel()))
    assert [line["recall"] for line in found["by_tag"]] == pytest.approx(
        metrics.recall_score(truth, predicted, average=None)
    )
    draws = np.random.default_rng(0).integers(400, size=(400, 400))
    hits, mentions = (truth & predicted)[draws].sum(axis=1), (1 * truth + predicted)[draws].sum(axis=1)
    resampled = {
        "micro_f1": 2 * hits.sum(axis=1) / mentions.sum(axis=1),
        "macro_f1": (2 * hits / mentions).mean(axis=1),
    }
    for name, values in resampled.items():
        assert np.ptp(found.intervals[name]) == pytest.approx(2 * 1.96 * values.std(), rel=0.15)


def test_a_new_tag_is_a_miss(model):
    rows, truth, _ = table(100, 3)
    found, predicted = model.test(rows.with_columns(pl.col("label") + "|new")), flags(model.predict(rows))
    assert found.micro_f1 == pytest.approx(2 * (truth & predicted).sum() / (truth.sum() + predicted.sum() + 100))
    assert found.accuracy == 0


def test_thresholds_beat_one_half_and_do_not_flatter_the_validation():
    model = oddsmith.train(table(2000, signal=0.7)[0], tags="|", plain=True)
    rows, truth, _ = table(10_000, 1, signal=0.7)
    fresh = model.test(rows)
    assert fresh.macro_f1 > metrics.f1_score(truth, model.predict_proba(rows) >= 0.5, average="macro") + 0.08
    for name in ("micro_f1", "macro_f1"):
        assert model.validation.intervals[name][0] < fresh.measures[name] < model.validation.intervals[name][1]


def test_libsvm_lines_reach_scikit_learns_optimum_for_each_tag(tmp_path):
    random = np.random.default_rng(0)
    values = (random.random((300, 700)) < 0.02) * random.integers(1, 9, (300, 700)) / 16
    truth = values @ random.normal(size=(700, 18)) + random.logistic(size=(300, 18)) > 1
    truth[:5] = False
    lines = [
        ",".join(map(str, np.flatnonzero(tags))) + "".join(f" {at + 1}:{row[at]}" for at in np.flatnonzero(row))
        for tags, row in zip(truth, values, strict=True)
    ]
    (path := tmp_path / "rows.svm").write_text("\n".join(lines))
    model = oddsmith.train(path, C=2, tol=1e-10)
    assert (model.summary.rows, model.classes.tolist()) == (300, list(range(18)))
    assert model.gap <= 1e-10
    for tag in (0, 8, 17):
        exact = LogisticRegression(C=2, tol=1e-10).fit(values, truth[:, tag]).predict_proba(values)[:, 1]
        assert model.predict_proba(path)[:, tag] == pytest.approx(exact, abs=1e-4)


def test_every_way_of_writing_tags_gives_one_model(tmp_path):
    lines, lists = texts(120)
    frame = pl.DataFrame({"text": lines, "label": lists})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.write_ndjson(tmp_path / "a.jsonl")
    frame.with_columns(pl.col("label").list.join(" ; ")).write_csv(tmp_path / "a.csv")
    pd.DataFrame({"text": lines, "label": lists}).to_csv(tmp_path / "pandas.csv", index=False)
    marked = ("".join(f"__label__{tag} " for tag in own) + line for own, line in zip(lists, lines, strict=True))
    (tmp_path / "a.txt").write_text("\n".join(marked))
    expected = oddsmith.train(frame, C=10).predict_proba(lines)
    sources = [(tmp_path / name, tags) for name, tags in {"a.csv": ";", "pandas.csv": ","}.items()]
    sources += [(tmp_path / name, None) for name in ("a.parquet", "a.jsonl", "a.txt")]
    sources += [
        (pd.DataFrame({"text": lines, "label": list(map(kind, lists))}), None) for kind in (list, np.array, set)
    ]
    for source, tags in sources:
        model = oddsmith.train(source, tags=tags, C=10)
        assert model.predict_proba(lines) == pytest.approx(expected)
        assert model.test(source).rows == 120


def test_a_row_marked_as_missing_is_left_out_and_an_empty_one_is_not():
    rows, truth, _ = table(100)
    rows = rows.with_columns(label=pl.when(pl.int_range(100) < 10).then(pl.lit("todo")).otherwise("label"))
    model = oddsmith.train(rows, tags="|", missing="todo", plain=True, C=1)
    assert model.summary.rows == model.test(rows).rows == 90
    assert model.summary.base_rates == pytest.approx(truth[10:].mean(axis=0))


def test_thresholds_are_not_judged_on_the_rows_that_set_them(monkeypatch):
    """Thresholds that call nothing unless they were tuned on every row must score nothing in validation."""
    monkeypatch.setattr(trainer, "tune_thresholds", lambda held: np.full(3, 0.5 if len(held.scores) == 300 else 2.0))
    model = oddsmith.train(table(300)[0], tags="|", plain=True, C=1)
    assert model.thresholds.tolist() == [0.5] * 3
    assert model.validation.micro_f1 == 0


def test_a_cut_vocabulary_scores_rows_as_training_did(monkeypatch):
    monkeypatch.setattr(terms, "_ALWAYS_KEPT", 200)
    lines, lists = texts(300)
    model = oddsmith.train({"text": lines, "label": lists}, C=10, tol=1e-10)
    assert model.summary.fit.settings["terms"] < 400
    assert model.predict_proba(lines).sum(axis=0) == pytest.approx(flags(lists).sum(axis=0), abs=1e-2)
    fresh, expected = texts(100, 1)
    assert model.predict(fresh) == expected


def test_the_verbs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines, lists = texts(250)
    lists[7] = sorted(set(TAGS.tolist()) - set(lists[7]))
    rows = pl.DataFrame({"text": lines, "size": np.arange(250) % 7, "label": [";".join(own) for own in lists]})
    rows.write_csv("a.csv")
    assert "macro F1" in run("train", "a.csv", "--tags", ";", "--held-out", "held.csv")
    worst = pl.read_csv("held.csv").top_k(1, by="loss")
    assert worst.select("line", "label").row(0) == (9, ";".join(lists[7]))
    predicted = pl.read_csv(run("predict", "a.odds", "a.csv").encode())
    assert predicted.columns == ["prediction", "p_bill", "p_card", "p_fraud"]
    assert predicted["prediction"].fill_null("")[8:].equals(rows["label"][8:])
    assert json.loads(run("predict", "a.odds", "a.csv", "--json"))["predictions"][9]["prediction"] == lists[9]
    assert re.search(r"fraud +\d+ +[\d.]+% +[\d.]+%", run("test", "a.odds", "a.csv"))
    assert re.search(r"fraud +\[?.*stolen", run("explain", "a.odds"))
    assert "card" in run("explain", "a.odds", "a.csv")
    run("report", "a.odds", "a.csv")
    assert re.findall(r"a\.csv, line (\d+)", (tmp_path / "a.html").read_text())[0] == "9"


def test_reasons_sum_to_the_log_odds_of_each_predicted_tag(model):
    rows = table(40, 4)[0]
    chances, found = model.predict_proba(rows), model.explain(rows)
    assert [
        [own.output for own in found if own.row == row and own.prediction == own.output] for row in range(1, 41)
    ] == model.predict(rows)
    assert {own.row for own in found} == set(range(1, 41))
    for own in found:
        total = own.base + sum(reason.contribution for reason in own.reasons)
        assert expit(total) == pytest.approx(chances[own.row - 1, TAGS.tolist().index(own.output)])


def test_two_tags_a_lone_tag_and_a_tag_on_every_row():
    lines, lists = texts(60)
    two = oddsmith.train({"text": lines, "label": [[tag for tag in own if tag != "fraud"] for own in lists]})
    assert two.predict(["invoice plastic", "w1 w2 w3 w4"]) == [["bill", "card"], []]
    assert {phrase.output for phrase in two.explain().phrases if phrase.phrase == "invoice" and phrase.weight > 1} == {
        "bill"
    }
    odd = oddsmith.train(
        {"text": lines, "label": [["all", *own, *["lone"] * (not at)] for at, own in enumerate(lists)]}
    )
    assert odd.predict(["stolen w1 w2"]) == [["all", "fraud"]]
    assert odd.summary.fit.converged
    assert oddsmith.train(
        {"text": ["a b", "b c"], "label": [["x", "y"], ["y", "z"]]}, text="text"
    ).classes.tolist() == list("xyz")


@pytest.mark.parametrize("separator", ["|", ";", ", "])
def test_joined_tags_stop_the_run(separator):
    rows = table(60)[0].with_columns(pl.col("label").str.replace_all("|", separator, literal=True))
    with pytest.raises(DataError, match=f"Pass --tags '?{re.escape(separator[0])}'? to learn each tag"):
        oddsmith.train(rows)
    assert len(oddsmith.train(rows, task="classify", C=1).classes) > 3


@pytest.mark.parametrize(
    "classes",
    [
        ("news", "news|local", "news|world", "sport|golf"),
        ("Lee, Ann", "Lee, Bo", "Wu, Ann", "Wu, Bo"),
        ("good", "very good", "bad", "very bad"),
        ("yes", "no", "yes, often", "no, never"),
        ("A", "B", "A+B", "O+"),
    ],
)
def test_classes_with_a_separator_in_their_names_stay_classes(classes):
    assert sorted(oddsmith.train(table(40)[0].with_columns(label=pl.Series(classes * 10)), C=1).classes) == sorted(
        classes
    )


@pytest.mark.parametrize(
    "option", [{"model": "knn"}, {"cost": "balanced"}, {"C": "inf"}, {"task": "regress"}, {"positive": "bill"}]
)
def test_options_that_cannot_go_with_tags_are_named(option):
    rows = table(20)[0]
    for data, tags in ((rows, "|"), (rows.with_columns(pl.col("label").str.split("|")), None)):
        with pytest.raises(OptionError, match=f"--{next(iter(option))} .*does not go with .*tags"):
            oddsmith.train(data, tags=tags, **option)


def test_tags_that_do_not_fit_in_memory_are_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "".join(f"__label__a __label__{n % 3} some long text, number {n}\n" for n in range(20_000))
    )
    with pytest.raises(OptionError, match="Tags need all the rows"):
        oddsmith.train(path, memory="1MB")
