"""The HTML report from the command line, with the test set as its data. The targets are 5 s and 2 MB."""

import tempfile
from pathlib import Path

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


CASES = [adult, imdb]
