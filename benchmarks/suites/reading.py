"""Reading files: CSV beside bare Polars, LIBSVM beside scikit-learn, and growth with ten times the data."""

import gzip
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import datasets
from benchmarks.harness import Figure, Race, measure
from oddsmith.data.options import Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import read

WEATHER, IMDB = "weather-aus/weatherAUS.csv.gz", "imdb/train.csv.gz"
WITHIN_HALF_AGAIN = round(1 / 1.5, 2)

# Run as a command, so that the peak memory is this work's alone.
PREPARE = """
import sys
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.options import Roles
from oddsmith.data.sources import batches, read
label, path, whole = sys.argv[1:]
if whole == "whole":
    table = read(path, label=label)
    learn_schema(table, Roles(label)).apply(table, labelled=True)
else:
    schema = learn_schema(batches(path, label=label), Roles(label))
    for table in batches(path, schema=schema):
        schema.apply(table, labelled=True)
"""


def unpacked(name, folder, times=1):
    header, _, rows = gzip.decompress(datasets.public(name).read_bytes()).partition(b"\n")
    path = Path(folder, f"{times}-{Path(name).stem}")
    path.write_bytes(header + b"\n" + rows * times)
    return path


def csv_races(title, path, label, **polars_options):
    """Polars is told what it needs to succeed. It does not check rows, nor find lines, dates or spellings."""
    schema = learn_schema(read(path, label=label), Roles(label))
    peer = {"polars.read_csv": partial(pl.read_csv, path, **polars_options)}
    yield Race(f"{title}: read and check", partial(read, path, label=label), peer, WITHIN_HALF_AGAIN)
    yield Race(f"{title}: also tidy and type every cell", lambda: schema.apply(read(path, schema=schema)), peer)


def csv_files():
    weather = {"null_values": "NA", "schema_overrides": dict.fromkeys(("Evaporation", "Sunshine"), pl.Float64)}
    with tempfile.TemporaryDirectory() as folder:
        yield from csv_races("weather-aus", unpacked(WEATHER, folder), "RainTomorrow", **weather)
        yield from csv_races("weather-aus, gzipped", datasets.public(WEATHER), "RainTomorrow", **weather)
        yield from csv_races("IMDb", unpacked(IMDB, folder), "label")
        yield from csv_races("IMDb, gzipped", datasets.public(IMDB), "label")
        bank = unpacked("bank-marketing/bank-full.csv.gz", folder)
        yield from csv_races("bank-full, quoted", bank, "y", separator=";")
        X, y = datasets.gaussian(200_000)
        pl.DataFrame(X.round(6)).with_columns(label=y).write_csv(path := Path(folder, "gaussian.csv"))
        yield from csv_races("Gaussian 200,000 × 50", path, "label")


def libsvm_files():
    with tempfile.TemporaryDirectory() as folder:
        a9a, words = Path(folder, "a9a"), Path(folder, "words")
        a9a.write_bytes(gzip.decompress(datasets.public("libsvm/a9a.gz").read_bytes()))
        X, y = datasets.imdb_counts()
        X = X[:10_000].multiply(1 / np.sqrt(X[:10_000].power(2).sum(axis=1))).tocsr()
        dump_svmlight_file(X, y[:10_000], str(words))
        for title, path in (("a9a", a9a), ("10,000 IMDb reviews as unit rows, 16 digits", words)):
            yield Race(f"LIBSVM: {title}", partial(read, path), {"scikit-learn": partial(load_svmlight_file, path)}, 5)


def growth():
    """Learning the kinds and typing every row, less the cost of doing so for next to no rows."""
    with tempfile.TemporaryDirectory() as folder:
        (tiny := Path(folder, "tiny.csv")).write_text("x,label\n1,a\n2,b\n")

        def cost(label, path, mode):
            return min(measure([sys.executable, "-c", PREPARE, label, path, mode]) for _ in range(2))

        idle = cost("label", tiny, "whole")
        for title, name, label in (("weather-aus", WEATHER, "RainTomorrow"), ("IMDb", IMDB, "label")):
            small, large = (unpacked(name, folder, times) for times in (1, 10))
            for mode in ("whole", "in batches"):
                once, tenfold = (cost(label, path, mode) for path in (small, large))
                time, memory = ((b - zero) / (a - zero) for zero, a, b in zip(idle, once, tenfold, strict=True))
                result = f"{once} → {tenfold}; beyond start-up, {time:.1f}× the time and {memory:.1f}× the memory"
                yield Figure(f"{title} × 10, read {mode}", result)


CASES = [csv_files, libsvm_files, growth]
