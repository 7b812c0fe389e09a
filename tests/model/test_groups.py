"""`test(by=)`, on synthetic rows. A group's scores are those of its rows alone."""

import numpy as np
import polars as pl
import pytest

import oddsmith
from oddsmith.analysis.evaluation import running
from oddsmith.model import groups

RANDOM, N = np.random.default_rng(0), 600
X = RANDOM.normal(size=N)
NOISY = X + RANDOM.logistic(size=N)
ROWS = pl.DataFrame({"x": X, "kind": RANDOM.choice(["small", "large"], N), "w": RANDOM.random(N) + 0.1})
SITES = pl.Series("site", RANDOM.choice(np.array(["b", "a", "NA", None], object), N).tolist())
LABELS = {
    "two": (np.where(NOISY > 0, "yes", "no"), {}),
    "three": (np.digitize(NOISY, [-1, 1]), {}),
    "amount": (NOISY, {}),
    "tags": (np.array(["p", "p|q", "q", "q|r"])[np.digitize(NOISY, [-1, 0, 1])], {"tags": "|"}),
}


def trained(name):
    labels, options = LABELS[name]
    rows = ROWS.with_columns(label=labels)
    return oddsmith.train(rows, weight="w", plain=True, C=1, **options), rows.with_columns(SITES)


@pytest.fixture(scope="module")
def two():
    return trained("two")


@pytest.mark.parametrize("name", LABELS)
def test_a_groups_scores_are_those_of_its_rows(name):
    model, rows = trained(name)
    rows = rows.with_columns(label=pl.when(pl.int_range(N) % 7 > 0).then("label"))
    found = model.test(rows, by="SITE")
    assert found.measures == model.test(rows).measures
    assert list(found.groups) == ["NA", "a", "b", "(missing)"]
    for site, own in found.groups.items():
        alone = model.test(rows.filter(pl.col("site").fill_null("(missing)") == site))
        assert own.rows == alone.rows and np.allclose([*own.intervals.values()], [*alone.intervals.values()])
        assert own.measures == pytest.approx({measure: alone.measures[measure] for measure in own.measures})
    assert found.to_frame()["group"].n_unique() == len(found.to_dict()["groups"]) == 4


def test_a_quantity_is_cut_into_bands_and_codes_are_not(two):
    model, rows = two
    rows = rows.with_columns(shop=pl.int_range(N) % 60, size=pl.Series(["NA", *map(str, X[1:])]))
    bands = model.test(rows, by="x").groups
    first, own = next(iter(bands.items()))
    assert [band.rows for band in bands.values()] == [60] * 10
    assert own.accuracy == model.test(rows.filter(pl.col("x") <= float(first.removeprefix("up to ")))).accuracy
    assert list(model.test(rows, by="shop").groups) == list(map(str, range(60)))
    assert list(model.test(rows, by="size").groups)[10:] == ["(missing)"]


def test_a_band_ends_at_a_short_number_that_parts_the_same_rows(two):
    model, rows = two
    bands = model.test(rows.with_columns(share=pl.int_range(N) / 365), by="share").groups
    assert list(bands)[:2] == ["up to 0.1617", "over 0.1617, up to 0.3261"]  # 59 and 119 days
    close = model.test(rows.with_columns(share=1 + pl.int_range(N) / 3e9), by="share").groups
    assert [band.rows for band in (*bands.values(), *close.values())] == [60] * 20


def test_a_categorys_spellings_are_one_group_as_in_the_model(two):
    model, rows = two
    shouted = rows.with_columns(
        kind=pl.when(pl.int_range(N) < 9).then(pl.col("kind").str.to_uppercase()).otherwise("kind")
    )
    assert model.test(shouted, by="kind").to_dict() == model.test(rows, by="kind").to_dict()


def test_tiny_unknown_and_countless_groups(two, monkeypatch):
    monkeypatch.setattr(groups, "MOST_GROUPS", 60)
    model, rows = two
    rows = rows.with_columns(name=pl.format("n{}", pl.int_range(N) + 1000), blank=None)
    found = model.test(rows.with_columns(label=pl.Series(["new", *rows["label"][1:]])), by="name")
    assert [own.rows for own in found.groups.values()] == [1] * 60 + [540]
    assert found.groups["n1000"].measures == {}
    low, high = found.groups["n1001"].intervals["accuracy"]
    assert high - low > 0.9
    assert "and 11 smaller" in str(found) and "under 30 rows" in str(found)
    assert list(model.test(rows, by="blank").groups) == ["(missing)"]
    with pytest.raises(oddsmith.DataError, match="Did you mean 'site'"):
        model.test(rows, by="sight")


def test_streamed_groups_count_every_row(two, tmp_path, monkeypatch):
    model, rows = two
    rows = rows.sort("site")
    whole = model.test(rows, by="site").groups
    for at, part in enumerate(rows.iter_slices(50)):
        part.write_parquet(tmp_path / f"{at:02}.parquet")
    monkeypatch.setattr(running, "MOST_ROWS", 80)
    monkeypatch.setattr(groups, "_LEAST_KEPT", 60)
    streamed = model.test(sorted(tmp_path.iterdir()), by="site").groups
    assert list(streamed) == list(whole)
    for own, truth in zip(streamed.values(), whole.values(), strict=True):
        assert (own.rows, own.accuracy, own.log_loss) == pytest.approx((truth.rows, truth.accuracy, truth.log_loss))


def test_several_columns_are_refused_by_name():
    model = oddsmith.train({"x": [1, 2, 3, 4] * 9, "label": [0, 1, 1] * 12}, C=1)
    with pytest.raises(oddsmith.OptionError, match="one column"):
        model.test({"x": [1], "label": [0]}, by=["x", "label"])
