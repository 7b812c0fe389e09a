"""Synthetic rows whose repeats are known to be copies, or known to be chance."""

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from oddsmith.data.repeats import find_repeats


def verdict(inputs, labels, weights=None):
    found = find_repeats(inputs, np.asarray(labels, float), np.ones(len(labels)) if weights is None else weights)
    return "copies" if found.are_copies else "chance" if found.found else "none"


def frame(values):
    return pl.DataFrame(np.asarray(values, float))


def noisy(scores, random):
    return random.random(len(scores)) < expit(scores)


FINE = {
    "numbers": lambda random: frame(random.normal(size=(400, 8))),
    "one rounded number": lambda random: frame(random.normal(size=(400, 1)).round(3)),
    "many flags": lambda random: frame(random.integers(2, size=(400, 30))),
    "a few levels": lambda random: frame(random.integers(3, size=(400, 8))),
    "texts": lambda random: pl.DataFrame(
        {"t": [" ".join(map(str, random.integers(9000, size=6))) for _ in range(400)]}
    ),
    "sparse": lambda random: csr_array((random.random((400, 200)) < 0.05) * 1.0),
    "images": lambda random: random.integers(256, size=(400, 64)).astype(np.float32),
}
COPYING = {
    "five times": lambda random: np.tile(np.arange(400), 5),
    "bootstrap": lambda random: random.integers(400, size=400),
    "oversampled": lambda random: np.r_[np.arange(400), np.tile(np.arange(50), 5)],
}


@pytest.mark.parametrize("copying", COPYING)
@pytest.mark.parametrize("kind", FINE)
def test_copies_are_found_whatever_their_share(kind, copying):
    random = np.random.default_rng(0)
    inputs, labels, chosen = FINE[kind](random), random.integers(2, size=400), COPYING[copying](random)
    assert verdict(inputs[chosen], labels[chosen]) == "copies"


@pytest.mark.parametrize(
    ("n_columns", "n_levels", "n_rows"), [(1, 300, 2000), (2, 3, 3000), (5, 4, 400), (10, 2, 2000)]
)
@pytest.mark.parametrize("label", ["noisy", "exact", "measured"])
def test_coarse_columns_coincide_by_chance(n_columns, n_levels, n_rows, label):
    random = np.random.default_rng(0)
    values = random.integers(n_levels, size=(n_rows, n_columns))
    labels = {
        "noisy": noisy(values[:, 0] % 3 - 1.0, random),
        "exact": values.sum(axis=1) % 2,
        "measured": (values[:, 0] + random.normal(size=n_rows)).round(),
    }
    assert verdict(frame(values), labels[label]) == "chance"


def test_related_columns_coincide_more_often_and_still_by_chance():
    random = np.random.default_rng(0)
    trait = random.normal(size=(2000, 1))
    assert (
        verdict(frame((trait + 0.5 * random.normal(size=(2000, 6))).round()), noisy(3 * trait[:, 0], random))
        == "chance"
    )


def test_one_repeated_row_is_a_copy_unless_it_is_blank_or_its_labels_vary():
    random = np.random.default_rng(0)
    values, labels = random.normal(size=(1000, 5)), random.integers(2, size=1000)
    assert verdict(frame(values), labels) == "none"
    values[:600] = values[0]
    assert verdict(frame(values), labels) == "chance"
    labels[:600] = 1
    assert verdict(frame(values), labels) == "copies"
    values[:600] = np.nan
    assert verdict(frame(values), labels) == "chance"


def test_a_fine_label_shows_up_copies_among_coarse_columns():
    random = np.random.default_rng(0)
    values, labels = random.integers(3, size=(500, 2)), random.normal(size=500)
    assert verdict(frame(values), np.maximum(labels, 0)) == "chance"
    assert verdict(frame(np.tile(values, (4, 1))), np.tile(labels, 4)) == "copies"


def test_whole_weights_are_judged_as_the_rows_that_they_count():
    random = np.random.default_rng(0)
    cells, labels = np.indices((3, 4, 2)).reshape(3, -1).T[:, :2], np.arange(24) % 2
    assert verdict(frame(cells), labels, random.integers(5, 90, 24) * 1.0) == "chance"
    assert verdict(frame(random.normal(size=(24, 2))), labels, random.integers(5, 90, 24) * 1.0) == "copies"


def passengers(random):
    """Mostly unlike each other, but many travel alike: one ticket, no family, and an age that was not recorded."""
    values = np.c_[random.integers(70, size=900), random.integers(300, size=900), random.integers(3, size=(900, 3))]
    values[:250] = np.c_[np.zeros(250), np.tile(values[300:325, 1:4], (10, 1)), random.integers(6, size=250)]
    return values, noisy(values[:, 2] - 3.0, random)


def test_identical_inputs_whose_labels_differ_as_near_matches_do_are_independent():
    values, labels = passengers(random := np.random.default_rng(0))
    assert verdict(frame(values), labels) == "chance"
    chosen = random.integers(900, size=900)
    assert verdict(frame(values[chosen]), labels[chosen]) == "copies"


def test_a_coarse_table_that_was_appended_to_itself_is_as_many_rows_as_before():
    random = np.random.default_rng(0)
    values, labels = random.integers(4, size=(500, 3)), random.integers(2, size=500) * 1.0
    found = find_repeats(frame(np.tile(values, (3, 1))), np.tile(labels, 3), np.ones(1500))
    assert found.are_copies
    assert np.unique(found.keys, return_counts=True)[1].tolist() == [3] * 500


@pytest.mark.parametrize(
    ("name", "label", "expected"), [("titanic/titanic", "survived", "chance"), ("repeats/heart", "target", "copies")]
)
def test_public_files_whose_repeats_are_known(name, label, expected, public_data, learnt):
    _, rows = learnt(public_data / f"{name}.csv", label, drop=("alive",) * (label == "survived"))
    assert verdict(rows.frame, rows.targets) == expected
