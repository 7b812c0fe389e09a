"""An exported ONNX model against LightGBM's own `predict`, on Adult.

ONNX Runtime is given the categories as strings. LightGBM is given what it reads fastest: an array in which they are
already numbered.
"""

import logging
import os
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import Race
from benchmarks.suites.boosting import Predict, Table, fit_lightgbm


@cache
def _adult() -> Table:
    parts = [
        pd.read_csv(public(f"adult/adult.{part}.gz"), header=None, skipinitialspace=True, comment="|").add_prefix("x")
        for part in ("data", "test")
    ]
    rows = pd.concat(parts, ignore_index=True)
    rows["label"] = rows.pop("x14").str.startswith(">").astype(int)
    rows = rows.astype(dict.fromkeys(rows.select_dtypes(exclude="number"), "category"))
    return Table("Adult", rows[: len(parts[0])], rows[len(parts[0]) :], 2)


@cache
def _lightgbm() -> Predict:
    return fit_lightgbm(_adult())


def _races(model: str, target: float | None) -> Iterator[Race]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        oddsmith.train(_adult().training, "label", model=model).export(path := Path(folder, "adult.onnx"))
        session = onnxruntime.InferenceSession(path)

    test, labels = _adult().test.drop(columns="label"), _adult().test["label"]
    words = list(test.select_dtypes("category"))
    coded = test.assign(**{name: test[name].cat.codes for name in words}).to_numpy(float)
    typed = {own.name: test[own.name].to_numpy(object if own.name in words else float) for own in session.get_inputs()}
    ours, theirs = log_loss(labels, session.run(["probabilities"], typed)[0]), log_loss(labels, _lightgbm()(coded))

    for work, n_rows, calls in (("one row", 1, 1000), ("a million rows", 1_000_000, 1)):
        chosen = np.arange(n_rows) % len(test)
        yield Race(
            f"--model {model} as ONNX, {work}",
            partial(session.run, None, {name: cells[chosen] for name, cells in typed.items()}),
            {"LightGBM": partial(_lightgbm(), coded[chosen])},
            target=target,
            calls=calls,
            note=f"test log loss {ours:.4f}, against {theirs:.4f}".format,
        )


def linear() -> Iterator[Race]:
    yield from _races("linear", 2)


def network() -> Iterator[Race]:
    yield from _races("mlp", None)


CASES = [linear, network]
