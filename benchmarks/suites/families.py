"""`train` on insurance counts and amounts, and how often prediction intervals hold the label."""

import logging
from collections.abc import Iterator

import numpy as np
import polars as pl

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import Figure

INSURANCE = {
    "be-mtpl-frequency": {"exposure": "expo"},
    "aus-car-frequency": {"exposure": "Exposure"},
    "be-mtpl-severity": {"family": "gamma", "weight": "nclaims"},
    "aus-car-premium": {"exposure": "Exposure"},
}


def _split(path: str, every: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    rows = pl.read_csv(public(f"{path}.csv.gz"), infer_schema_length=None)
    tested = np.arange(len(rows)) % every == every - 1
    return rows.filter(~tested), rows.filter(tested)


def insurance() -> Iterator[Figure]:
    for name, options in INSURANCE.items():
        training, test = _split(f"insurance/{name}", every=5)
        model = oddsmith.train(training, **options)
        found = model.test(test)
        yield Figure(
            f"{name}, {model.response.family}",
            f"deviance {found.deviance:.4f}, a constant's {found.baseline['deviance']:.4f}; "
            f"ratio of totals {found.total_ratio:.3f}",
        )


def prediction_intervals() -> Iterator[Figure]:
    for name in pl.read_csv(public("tables/INDEX.csv")).filter(task="regression")["name"]:
        training, test = _split(f"tables/{name}", every=4)
        found = oddsmith.train(training, task="regress").test(test)
        yield Figure(f"{name}, 90% intervals", f"{found.coverage:.1%} hold the label")


CASES = [insurance, prediction_intervals]
