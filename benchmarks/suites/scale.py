"""Data larger than memory, on one machine and on two worker processes.

It needs 20 GB in the temporary folder, and as much memory for the fit in memory that it compares with.
"""

import atexit
import os
import pickle
import shutil
import sys
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np

import oddsmith
from benchmarks import datasets, large_data
from benchmarks.harness import ODDSMITH, Figure, Race, measure

LIMIT, FIXED = ("--memory", "1GB"), ("--plain", "--C", "1")
TEST_ROWS = 20_000
TABLES = {"400MB.csv": 4e8, "4GB.csv": 4e9, "4GB.vw": 4e9}


@cache
def _folder() -> Path:
    """Set ODDSMITH_SCRATCH to keep the generated files between runs."""
    if kept := os.environ.get("ODDSMITH_SCRATCH"):
        return Path(kept)
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return Path(folder)


def _file(name: str) -> Path:
    if (path := _folder() / name).exists():
        return path
    if name in TABLES:
        return large_data.write_table(path, TABLES[name])
    return large_data.write_texts(path, datasets.public("imdb/train.csv.gz"), 10)


def _train(name: str, *options: str, model: str = "model") -> list:
    return [*ODDSMITH, "train", _file(name), *options, "-o", _folder() / f"{model}.odds"]


def _model(name: str = "model") -> oddsmith.Model:
    return oddsmith.load(_folder() / f"{name}.odds")


def _objectives_apart(name: str) -> str:
    """Each objective is worked out afresh, from the saved model's predictions and weights."""
    ours, whole = (
        model.test(_file(name)).log_loss * model.summary.rows + np.square(model.predictor.weights).sum() / 2
        for model in (_model(), _model("whole"))
    )
    return f"objectives differ by {abs(ours / whole - 1):.0e}"


def table_against_streaming_peers():
    def losses() -> str:
        test = large_data.table_block(TEST_ROWS, 0)
        signs = test["label"].to_numpy() * 2 - 1
        theirs = (f"{name} {np.logaddexp(0, -signs * np.loadtxt(_folder() / name)).mean():.5f}" for name in files)
        return f"log loss on new rows {_model().test(test).log_loss:.5f}; {', '.join(theirs)}"

    files = {"partial_fit": "4GB.csv", "vowpal_wabbit": "4GB.vw"}
    peers = {
        name: [sys.executable, "-m", large_data.__name__, name, _file(file), _folder() / name, str(TEST_ROWS)]
        for name, file in files.items()
    }
    measure(_train("400MB.csv", *FIXED, *LIMIT))
    yield Figure("400 MB table, plain, in 1 GB", str(measure(_train("400MB.csv", *FIXED, *LIMIT))))
    yield Race("4 GB table, plain, in 1 GB", _train("4GB.csv", *FIXED, *LIMIT), peers, 2, note=losses, warm_up=False)


def against_memory():
    for title, name in (("4 GB table", "4GB.csv"), ("IMDb × 10", "imdb10.csv")):
        peers = {"in memory": _train(name, *FIXED, "--memory", "1TB", model="whole")}
        ours = _train(name, *FIXED, *LIMIT)
        yield Race(
            f"{title}, plain, in 1 GB", ours, peers, 0.5, note=lambda n=name: _objectives_apart(n), warm_up=False
        )


def _on_workers(title: str, name: str):
    ours, threads = _train(name, *LIMIT, "--cluster", "local"), {"threads": _train(name, *LIMIT)}
    yield Race(title, ours, threads, 0.67, note=lambda: f"gap {_model().gap:.0e}", warm_up=False)


def tuned_table():
    yield from _on_workers("4 GB table, tuned, on 2 workers of 1 GB", "4GB.csv")


def tuned_text():
    yield from _on_workers("IMDb × 10, tuned, on 2 workers of 1 GB", "imdb10.csv")


def against_dask_ml():
    import dask.array
    from dask_ml.linear_model import LogisticRegression

    from oddsmith.support.cluster import connect

    X, y = datasets.gaussian(2_000_000)
    models = {"ours": oddsmith.LogisticRegression()} | {
        solver: LogisticRegression(solver=solver, tol=1e-6) for solver in ("lbfgs", "newton")
    }

    def excess() -> str:
        values = {
            name: np.logaddexp(0, (1 - 2 * y) * (X @ model.coef_.ravel() + model.intercept_)).sum()
            + np.square(model.coef_).sum() / 2
            for name, model in models.items()
        }
        return "above the least objective: " + ", ".join(
            f"{n} {v / min(values.values()) - 1:.0e}" for n, v in values.items()
        )

    with connect("local") as client, client.as_current(), dask.config.set(scheduler=client):
        rows = client.persist([dask.array.from_array(array, (250_000, -1)[: array.ndim]) for array in (X, y)])
        fits = {name: lambda model=model: model.fit(*rows) for name, model in models.items()}
        ours = fits.pop("ours")
        peers = {f"dask-ml {solver}": fit for solver, fit in fits.items()}
        yield Race("Dask array 2,000,000 × 50, on 2 workers", ours, peers, 5, note=excess)


def traffic():
    from oddsmith.core.shards import ShardGroup
    from oddsmith.support.cluster import ClusterParts

    each, seen = ClusterParts.each, Counter()

    def counted(parts, function, *arguments):
        stage = "fit" if function is ShardGroup.sum else "before"
        seen[f"{stage} rounds"] += 1
        for result in each(parts, function, *arguments):
            seen[stage] += (len(pickle.dumps(arguments)) + len(pickle.dumps(result))) / 1e6
            yield result

    for title, name, options in (
        ("400 MB table, plain", "400MB.csv", {"plain": True, "C": 1}),
        ("400 MB table, tuned", "400MB.csv", {}),
        ("IMDb × 10, plain", "imdb10.csv", {"plain": True, "C": 1}),
    ):
        seen.clear()
        with patch.object(ClusterParts, "each", counted):
            terms = oddsmith.train(_file(name), cluster="local", memory="1GB", **options).predictor.features.n_terms
        yield Figure(
            f"{title}: traffic with 2 workers",
            f"{terms:,} terms; {seen['fit rounds']} passes exchange {seen['fit']:.1f} MB, "
            f"after {seen['before']:.0f} MB of counts and sampled rows",
        )


CASES = [table_against_streaming_peers, against_memory, tuned_table, tuned_text, against_dask_ml, traffic]
