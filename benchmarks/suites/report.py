"""The HTML report, whose targets are 5 s and 2 MB; and `drift`, which may take twice as long as `predict`."""

import logging
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Race


def _race(name, training, testing, label):
    with tempfile.TemporaryDirectory() as folder:
        model, page = Path(folder, "model.odds"), Path(folder, "page.html")
        oddsmith.train(public(training), label).save(model)
        command = [*ODDSMITH, "report", model, public(testing), "-o", page]
        yield Race(f"`report`, {name}", command, {}, note=lambda: f"The page is {page.stat().st_size / 1e6:.2f} MB")


def adult():
    yield from _race("Adult", "adult/adult.data.gz", "adult/adult.test.gz", "15")


def imdb():
    yield from _race("IMDb", "imdb/train.csv.gz", "imdb/test.csv.gz", "label")


def _drift_races(name, model, data):
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.odds"))
        predict = [*ODDSMITH, "predict", path, data, "-o", Path(folder, "predictions.parquet")]
        yield Race(f"`drift`, {name}", [*ODDSMITH, "drift", path, data], {"`predict`": predict}, 0.5)
    yield Race(
        f"`Model.drift`, {name}", partial(model.drift, data), {"`Model.predict`": partial(model.predict, data)}, 0.5
    )


def drift():
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    census = oddsmith.train(public("adult/adult.data.gz"), "15")
    yield from _drift_races("Adult", census, public("adult/adult.test.gz"))
    with tempfile.TemporaryDirectory() as folder:
        rows = pl.read_csv(public("adult/adult.data.gz"), has_header=False).drop_nulls()
        rows = rows.sample(1_000_000, with_replacement=True, seed=0).with_columns(pl.first().cast(int) + 10)
        rows.write_csv(older := Path(folder, "older.csv"), include_header=False)
        yield from _drift_races("a million rows of Adult, ten years older", census, older)
    intents = oddsmith.train(public("banking77/train.csv.gz"), "label")
    yield from _drift_races("banking77's model on goemotions", intents, public("goemotions/train.csv.gz"))


CASES = [adult, imdb, drift]
