"""The moments that are gathered batch by batch are those of all the rows."""

from fractions import Fraction

import numpy as np
import pytest

from oddsmith.training.out_of_core.census import RunningMoments, moments_of


@pytest.mark.parametrize("offset", [0.0, 1e12])
def test_batches_add_up_to_the_exact_moments(offset):
    random = np.random.default_rng(0)
    values, weights = offset + random.normal(size=1003), random.integers(4, size=1003).astype(float)
    values[(gaps := random.random(1003) < 0.1) | (first := np.arange(1003) < 5)] = np.nan
    batches = slice(0), slice(5), slice(5, 600), slice(600, None)
    found = sum((moments_of(values[batch], weights[batch]) for batch in batches), RunningMoments())

    present = ~(gaps | first)
    pairs = [(Fraction(value), int(weight)) for value, weight in zip(values[present], weights[present], strict=True)]
    mean = sum(value * weight for value, weight in pairs) / int(weights[present].sum())
    assert (found.weight, found.missing) == (weights[present].sum(), weights[~present].sum())
    assert (found.low, found.high) == (np.nanmin(values), np.nanmax(values))
    assert found.mean == pytest.approx(float(mean), rel=1e-15, abs=1e-15)
    assert found.squares == pytest.approx(float(sum(weight * (value - mean) ** 2 for value, weight in pairs)), rel=1e-5)
