import numpy as np
import pytest

from oddsmith.tuning.splits import ALWAYS_TRAINS, folds_needed, make_folds


def test_folds_are_stratified_and_seeded():
    classes = np.repeat([0, 1, 2], [900, 85, 15])
    folds = make_folds(1000, classes=classes, seed=1)
    assert [np.bincount(classes[folds == fold]).tolist() for fold in range(5)] == [[180, 17, 3]] * 5
    assert (folds == make_folds(1000, classes=classes, seed=1)).all()
    assert (folds != make_folds(1000, classes=classes, seed=2)).any()


@pytest.mark.parametrize("seed", range(30))
def test_groups_stay_whole_and_every_class_always_trains(seed):
    random = np.random.default_rng(seed)
    classes, groups = random.geometric(0.5, 40) - 1, random.integers(15, size=40)
    times = random.integers(20, size=40).astype(float) if seed % 2 else None
    folds = make_folds(40, classes=classes, groups=groups, times=times, seed=seed)
    assert all(len(set(folds[groups == group])) == 1 for group in groups)
    assert all(set(classes[folds != fold]) == set(classes) for fold in range(folds.max() + 1))


def test_time_validates_on_the_latest_rows():
    times = np.random.default_rng(0).permutation(100) // 2.0
    assert (make_folds(100, times=times) == np.where(times >= 40, 0, ALWAYS_TRAINS)).all()


@pytest.mark.parametrize(("n_rare", "enough", "needed"), [(500, 200, 1), (500, 201, 2), (25, 100, 2), (25, 900, 5)])
def test_folds_are_added_until_they_hold_enough_rows_and_enough_rare_ones(n_rare, enough, needed):
    classes = (np.arange(1000) < n_rare).astype(np.intp)
    assert folds_needed(make_folds(1000, classes=classes), classes, enough) == needed
    assert folds_needed(np.full(1000, ALWAYS_TRAINS), classes, enough) == 0
