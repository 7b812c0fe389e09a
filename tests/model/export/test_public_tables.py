"""Models of real tables, as `train` makes them by default."""

from functools import cache

import polars as pl
import pytest

import oddsmith


@cache
def trained(path):
    rows = pl.read_csv(path, infer_schema_length=None).sample(400, seed=0, shuffle=True)
    return oddsmith.train(rows[:250], "label"), rows[250:]


@pytest.mark.parametrize("name", ["credit-approval", "bike-sharing"])
def test_the_default_model(name, public_data, check):
    check(*trained(public_data / f"tables/{name}.csv.gz"))
