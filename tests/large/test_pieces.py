from collections import Counter

import numpy as np
import polars as pl
import pytest

from oddsmith import OptionError
from oddsmith.data.formats.frames import from_frame
from oddsmith.support.partitions import OnePart
from oddsmith.support.store import Store
from oddsmith.training.options import Options, size_in_bytes
from oddsmith.training.out_of_core.census import RunningMoments, moments_of
from oddsmith.training.out_of_core.packing import Numbers, Packed
from oddsmith.training.out_of_core.tally import Tally, commonest


@pytest.mark.parametrize(("size", "expected"), [("500MB", 5e8), ("1.5 g", 1.5e9), ("2GiB", 2**31), ("3000000", 3e6)])
def test_sizes(size, expected):
    assert size_in_bytes(Options(memory=size).memory) == expected


@pytest.mark.parametrize("size", ["lots", "500", "-1GB", "1.2.3GB"])
def test_sizes_that_make_no_sense(size):
    with pytest.raises(OptionError, match="--memory must be a size"):
        Options(memory=size)


def test_releasing_one_object_spares_its_neighbours():
    store = Store()
    saved = [store.save((np.full(size, size), np.empty(0))) for size in (3, 5000, 700)]
    saved[1].release()
    assert [saved[place].load()[0].tolist() for place in (0, 2)] == [[3] * 3, [700] * 700]


@pytest.mark.parametrize("late", [0.5, np.nan, np.inf, -128.0, -(2.0**31), 1 / 3, 3e9, 128.0, -32768.01, 1e-300])
@pytest.mark.parametrize("digits", [0, 2, 7, 12])
def test_packing_numbers_loses_nothing(digits, late):
    values = np.append(np.random.default_rng(0).normal(size=1000).round(digits), late)
    np.testing.assert_array_equal(Numbers.of(values).unpacked(), values)
    packed = Packed.of(from_frame(pl.DataFrame({"x": values})), ())
    np.testing.assert_array_equal(packed.take(np.array([1000, 3])).cells["x"], values[[1000, 3]])


@pytest.mark.parametrize("n_levels", [1, 255, 256])
def test_packing_strings_loses_nothing(n_levels):
    cells = [None] * 200 + [""] * 200 + [str(level) for level in range(n_levels - 1)]
    table = from_frame(pl.DataFrame({"x": cells}))
    table.distinct(table.cells["x"])
    packed = Packed.of(table, ())
    assert packed.columns["x"][1].itemsize <= 2 and packed.table().cells["x"].to_list() == cells
    assert packed.take(np.array([len(cells) - 1, 0])).cells["x"].to_list() == [cells[-1], None]


def test_counts_that_spill_are_exact():
    keys, tally = np.random.default_rng(0).zipf(1.1, 100_000), Tally(room=0)
    for batch in np.split(keys, 20):
        tally.add(batch, np.ones(len(batch)))
    exact = Counter(keys.tolist())
    assert len(exact) > 3 * tally.capacity
    assert dict(commonest(OnePart(tally), lambda part: part, 0, len(exact))[0].iter_rows()) == exact
    kept, least = commonest(OnePart(tally), lambda part: part, 2, 500)
    assert dict(kept.iter_rows()) == {key: count for key, count in exact.items() if count >= least}
    assert len(kept) <= 500 < sum(count >= least - 1 for count in exact.values())


def test_moments_merge_without_cancellation():
    random = np.random.default_rng(0)
    values, weights = 1e9 + random.normal(size=900), random.random(900)
    values[:300] = np.nan
    merged = sum(map(moments_of, np.split(values, 3), np.split(weights, 3)), RunningMoments())
    assert merged.squares / merged.weight == pytest.approx(np.cov(values[300:], aweights=weights[300:], ddof=0), 1e-6)
    assert (merged.low, merged.high) == (np.nanmin(values), np.nanmax(values))
    assert merged.missing == pytest.approx(weights[:300].sum())
