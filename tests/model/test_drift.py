import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner

import oddsmith
from oddsmith.cli import verbs
from tests import toy_encoder

FORMAT_1 = Path(__file__).parent / "fixtures/format-1"
EXAMPLES = Path(__file__).parents[2] / "examples"


def table(n_rows, seed):
    random = np.random.default_rng(seed)
    strong, weak, idle = random.normal(size=(3, n_rows))
    return pl.DataFrame(
        {
            "strong": strong,
            "weak": weak,
            "idle": idle,
            "rate": random.choice([0.1, 0.7, 1.3], n_rows),
            "plan": random.choice(["basic", "gold"], n_rows),
            "shop": [f"shop {k}" for k in random.integers(100, size=n_rows)],
            "label": 3 * strong + 0.5 * weak + random.normal(0, 0.1, n_rows),
        }
    )


def texts(n_rows, seed, topic="a"):
    """Words by Zipf's law, so that most of those in a small sample are rare. All topics' texts are equally long."""
    random = np.random.default_rng(seed)
    labels = random.integers(3, size=n_rows)
    words = (random.zipf(1.2, (n_rows, 8)) + labels[:, None]) % 10_000
    return pl.DataFrame({"text": [" ".join(f"{topic}{k:04}" for k in row) for row in words], "label": labels})


def alarms(model, draw, sizes=(10, 100, 3000), repeats=4):
    return [name for size in sizes for seed in range(repeats) for name in model.drift(draw(size, 100 + seed)).drifted]


@pytest.fixture(scope="module")
def model():
    return oddsmith.train(table(1000, 0), plain=True, C=100, category="shop")


def test_fresh_rows_raise_no_alarm(model):
    assert alarms(model, table) == []
    assert model.drift(table(100_000, 1)).drifted == []
    assert model.drift(table(1, 1)).drifted == []


def test_levels_that_were_common_by_luck_raise_no_alarm():
    assert alarms(oddsmith.train(table(300, 0), plain=True, C=100, category="shop"), table, [5000]) == []


def test_a_level_in_two_spellings_is_no_drift(model):
    rows = table(500, 1)
    shouted = rows.with_columns(
        plan=pl.when(pl.col("weak") < 0).then("plan").otherwise(pl.col("plan").str.to_uppercase())
    )
    assert model.drift(shouted).to_dict() == model.drift(rows).to_dict()


@pytest.mark.parametrize("n_levels", [5, 25, 150])
def test_training_in_two_letter_cases_raises_no_alarm(n_levels):
    def draw(n_rows, seed, shouted=0.3):
        random = np.random.default_rng(seed)
        codes = random.integers(n_levels, size=n_rows)
        towns = np.array([f"Town{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in range(n_levels)])[codes]
        towns = np.where(random.random(n_rows) < shouted, np.char.upper(towns), towns)
        return pl.DataFrame({"town": towns, "label": np.sin(codes) + random.normal(size=n_rows)})

    model = oddsmith.train(draw(4000, 0), plain=True, C=1, category="town")
    found = model.drift(draw(5000, 1))
    assert found.drifted == [] and found.to_dict() == model.drift(draw(5000, 1, shouted=0)).to_dict()


def test_values_that_gained_with_the_gaps_are_named_as_they_are():
    rows = table(1000, 0).with_columns(idle=pl.when(pl.int_range(1000) % 50 > 0).then(pl.int_range(1000) % 10))
    new = rows.with_columns(idle=pl.when(pl.int_range(1000) % 5 > 0).then(7 + pl.int_range(1000) % 3))
    assert oddsmith.train(rows, plain=True, C=1, drop="shop").drift(new).columns[0].gained == "from 7, or (missing)"


def test_float32_is_no_drift(model):
    narrowed = table(1000, 0).with_columns(pl.col("rate").cast(pl.Float32))
    assert model.drift(narrowed).drifted == []
    assert oddsmith.train(narrowed, plain=True, C=100).drift(table(3000, 1)).drifted == []


@pytest.mark.parametrize(
    ("change", "gained"),
    [
        (pl.col("idle") + 1, "from"),
        (pl.col("idle") / 3, "to <"),
        (pl.col("rate") * 100, "over 1.3"),
        (pl.when(pl.col("weak") < 1).then("idle"), "(missing)"),
        (pl.when(pl.col("weak") < 1).then("plan"), "(missing)"),
        (pl.when(pl.col("weak") < 1).then("plan").otherwise(pl.lit("trial")), "such as 'trial'"),
        (pl.when(pl.col("weak") < 1).then("shop").otherwise(pl.col("shop") + " new"), "rare or unseen"),
    ],
)
def test_only_the_changed_column_has_drifted(model, change, gained):
    found = model.drift(table(500, 1).drop("label").with_columns(change))
    assert found.drifted == [change.meta.output_name()]
    assert gained in found.columns[0].gained
    assert found.columns[0].share_after > found.columns[0].share_before


def test_columns_are_ranked_by_their_effect_and_not_by_their_shift(model):
    rows = table(4000, 1).with_columns(pl.col("strong") + 0.5, pl.col("weak") - 1, pl.col("idle") + 2)
    found = model.drift(rows)
    assert found.drifted == ["strong", "weak", "idle"]
    assert [shift.effect for shift in found.columns[:3]] == pytest.approx([3 * 0.5, 0.5 * 1, 0], rel=0.2, abs=0.05)


def test_predictions_can_drift_while_no_column_does():
    rows = table(3000, 0).select("strong", "weak", label=pl.col("strong") - pl.col("weak"))
    found = oddsmith.train(rows, plain=True, C=100).drift(rows.with_columns(weak="strong"))
    assert found.drifted == ["(predictions)"]


def test_a_few_distinct_predictions_raise_no_alarm():
    def draw(n_rows, seed):
        return table(n_rows, seed).select("plan", "rate", label=pl.col("strong") > pl.col("rate"))

    assert alarms(oddsmith.train(draw(300, 0)), draw, [3000]) == []


def test_new_rows_may_stand_for_the_weights_or_not():
    rows = table(3000, 0).with_columns(times=pl.when(pl.col("plan") == "gold").then(6).otherwise(1))
    weighted, fresh = oddsmith.train(rows, weight="times", plain=True, C=100), table(2000, 1)
    gold = fresh.filter(plan="gold")
    assert (
        weighted.drift(fresh).drifted
        == weighted.drift(pl.concat([gold, fresh[:330].filter(plan="basic")])).drifted
        == []
    )
    assert weighted.drift(gold).drifted == ["plan"]


@pytest.mark.parametrize("options", [{"group": "person"}, {"drop": "person"}], ids=["groups", "copies"])
def test_rows_that_come_together_count_as_fewer(options):
    def draw(n_rows, seed):
        return table(n_rows // 20 + 1, seed).with_row_index("person")[np.arange(n_rows) // 20]

    grouped = oddsmith.train(draw(2000, 0), plain=True, C=100, **options)
    assert alarms(grouped, draw, [100, 2000]) == []
    assert grouped.drift(draw(2000, 1).with_columns(pl.col("idle") + 2)).drifted == ["idle"]


@pytest.mark.parametrize("options", [{}, {"model": "knn"}, {"tags": "|"}], ids=str)
def test_text_is_judged_by_its_words_and_not_flattered_by_training(options):
    reader = oddsmith.train(texts(300, 0), text="text", ngrams=1, **options)
    assert alarms(reader, texts, repeats=2) == []
    found = reader.drift(texts(20, 1, topic="b"))
    assert (found.drifted, found.columns[0].measure, found.columns[0].share_after) == (["text"], "new words", 1)


def test_familiar_words_in_another_mix_show_in_the_predictions():
    reader = oddsmith.train(texts(600, 0), text="text", ngrams=1)
    assert reader.drift(texts(900, 1).filter(label=2)).drifted == ["text"]


def test_a_text_beside_a_table_has_an_effect(tmp_path):
    rows = texts(400, 0).hstack(table(400, 0).select("idle"))
    toy_encoder.write(tmp_path)
    reader = oddsmith.train(rows, text="text", ngrams=1, embed_model=tmp_path)
    found = reader.drift(texts(200, 1, topic="b").hstack(table(200, 1).select(pl.col("idle") + 2)))
    assert found.drifted == ["text", "idle"]


def test_a_sparse_row_is_not_blamed_for_the_columns_that_training_never_saw(tmp_path):
    def draw(n_rows, seed, value=1):
        lines = (
            f"{label} " + " ".join(f"{k + 1}:{value}" for k in sorted({int(word[1:]) for word in text.split()}))
            for text, label in texts(n_rows, seed).iter_rows()
        )
        (path := tmp_path / "rows.svm").write_text("\n".join(lines))
        return path

    sparse = oddsmith.train(draw(300, 0), C=1)
    assert alarms(sparse, draw, repeats=2) == []
    assert "(sum of sizes)" in sparse.drift(draw(100, 1, value=5)).drifted


def test_a_model_trained_from_disk_knows_its_population(tmp_path):
    def draw(n_rows, seed):
        return table(n_rows, seed).with_columns(label=pl.col("label") > 8)  # so rare that the sample favours it

    draw(40_000, 0).write_csv(tmp_path / "rows.csv")
    streamed = oddsmith.train(tmp_path / "rows.csv", plain=True, C=1, memory="1MB")
    assert "sample" in streamed.summary.split
    assert alarms(streamed, draw, [5000]) == []
    assert streamed.drift(draw(500, 1).with_columns(pl.col("weak") + 1)).drifted == ["weak"]


def test_every_batch_of_a_stream_counts_by_its_rows(model, tmp_path):
    paths = [tmp_path / "long.parquet", tmp_path / "short.parquet"]
    table(27_000, 1).write_parquet(paths[0])
    table(3000, 2).with_columns(pl.lit(None, pl.Float64).alias("weak")).write_parquet(paths[1])
    found = model.drift(paths)
    assert (found.rows, found.drifted) == (30_000, ["weak"])
    assert (found.columns[0].missing_before, found.columns[0].missing_after) == (0, pytest.approx(0.1))


def test_the_verb_prints_what_python_shows(model, tmp_path):
    model.save(path := str(tmp_path / "model.odds"))
    rows = table(300, 1).with_columns(plan=pl.lit("<b>\x1b[2J")).write_csv()
    (tmp_path / "rows.csv").write_text(rows)
    found = model.drift(tmp_path / "rows.csv")
    printed, as_json = (
        CliRunner().invoke(verbs.command, ["drift", path, "-", *flags], input=rows) for flags in ([], ["--json"])
    )
    assert json.loads(as_json.stdout)["drifted"] == found.drifted == ["plan"]
    assert str(found).startswith(printed.stdout.rstrip())
    assert "<table" in found._repr_html_() and "<b>" not in found._repr_html_() and "\x1b" not in printed.output
    assert found.to_frame().filter("drifted")["column"].to_list() == ["plan"]


def test_format_1_is_compared_by_what_it_holds():
    old, rows = oddsmith.load(FORMAT_1 / "table.odds"), pl.read_csv(EXAMPLES / "new-customers.csv")
    assert old.drift(rows).drifted == []
    found = old.drift(rows.with_columns(pl.col("bill") + 20, plan=pl.lit("monthly")))
    assert set(found.drifted) == {"bill", "plan"}
    assert any("Train it again" in note for note in found.notes)


def test_blank_rows_are_no_drift(model, tmp_path):
    rows = table(200, 1)
    (path := tmp_path / "padded.csv").write_text(rows.write_csv() + ",,,,,,\n" * 100)
    assert model.drift(path).rows == 200
    assert model.drift(path).drifted == []


@pytest.mark.parametrize("weighted", [False, True])
def test_an_exposure_is_compared_and_its_effect_is_for_one_unit(weighted):
    def policies(n_rows, seed):
        random = np.random.default_rng(seed)
        days = np.minimum(random.integers(1, 700, n_rows), 365)
        cells = {"x": random.normal(size=n_rows), "days": days, "label": random.poisson(0.01 * days)}
        return pl.DataFrame(cells | {"w": random.uniform(1, 2, n_rows)} if weighted else cells)

    model = oddsmith.train(policies(3000, 0), "label", exposure="days", weight="w" if weighted else None)
    assert not alarms(model, policies)
    drift = model.drift(policies(2000, 1).with_columns(pl.col("days") * 24))
    assert list(drift.drifted) == ["days"]
    assert drift.columns[0].effect == pytest.approx(0.01 * 23 / 24, rel=0.05)
