"""Every verb, from file to file, on synthetic inputs of unusual shapes, beside the script that a user would write."""

import json
import logging
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import log_loss, root_mean_squared_error

import oddsmith
from benchmarks import verb_peers
from benchmarks.harness import ODDSMITH, Race
from benchmarks.synthetic import CHINESE, CYRILLIC, documents, table, texts

PEER = (sys.executable, "-m", "benchmarks.verb_peers")
MOST_TESTED = 5000

# The solver that suits each shape.
NARROW, WIDE = {"solver": "newton-cholesky"}, {"solver": "lbfgs"}
TEXT = {"solver": "liblinear", "dual": True}


class Job:
    """Training rows, test rows and each side's model, in a folder that lasts as long as this does."""

    def __init__(self, rows: pl.DataFrame) -> None:
        logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
        self._folder = tempfile.TemporaryDirectory()
        names = "train.csv", "test.csv", "model.odds", "model.pickle", "output.csv"
        self.data, self.tested, self.ours, self.theirs, self.output = (Path(self._folder.name, name) for name in names)
        n_tested = min(len(rows) // 5, MOST_TESTED)
        rows[n_tested:].write_csv(self.data)
        rows[:n_tested].write_csv(self.tested)

    def command(self, *options: str) -> tuple[str | Path, ...]:
        return (*ODDSMITH, "train", self.data, "-o", self.ours, *options)

    def train(self, work: str, *options: str, **settings: Any) -> Race:
        """`options` are ours, and `settings` the peer's."""
        peers = {"scikit-learn": (*PEER, "train", self.data, self.theirs, json.dumps(settings))}
        return Race(f"`train`, {work}", self.command(*options), peers, note=self._quality, warm_up=False)

    def verb(self, work: str, name: str, *arguments: str | Path) -> Race:
        ours = (*ODDSMITH, name, self.ours, *arguments)
        theirs = (*PEER, name, self.theirs, *(argument for argument in arguments if argument != "-o"))
        return Race(f"`{name}`, {work}", ours, {"scikit-learn": theirs}, warm_up=False)

    def _quality(self) -> str:
        rows, peer = pd.read_csv(self.tested), verb_peers.load(self.theirs)
        if not hasattr(peer, "classes_"):
            ours, theirs = (
                oddsmith.load(self.ours).test(rows).rmse,
                root_mean_squared_error(rows.label, peer.predict(rows)),
            )
            return f"RMSE {ours:.3f} against {theirs:.3f}"
        rows = rows[rows.label.isin(peer.classes_)]
        theirs = log_loss(rows.label, peer.predict_proba(rows), labels=peer.classes_)
        return f"log loss {oddsmith.load(self.ours).test(rows).log_loss:.3g} against {theirs:.3g}"


def with_text(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(text=texts((rows["label"] == "yes").to_numpy().astype(int), 20))


def small() -> Iterator[Race]:
    job = Job(table(125))
    yield replace(job.train("100 rows", **NARROW), warm_up=True)
    job = Job(documents(125, 20))
    yield replace(job.train("100 texts", **TEXT), warm_up=True)


def penalties() -> Iterator[Race]:
    job = Job(table(55_000))
    yield job.train("50,000 rows", **NARROW)
    for C in ("1e-6", "1e6"):
        yield job.train(f"50,000 rows, `--C {C}`", "--C", C, C=float(C), **NARROW)
    yield job.train("50,000 rows, `--l1-ratio 1`", "--l1-ratio", "1", solver="liblinear", l1_ratios=[1])


def odd_tables() -> Iterator[Race]:
    job = Job(table(105_000, positives=0.001))
    yield job.train("100,000 rows, 1 positive in 1,000", **NARROW)
    job = Job(table(55_000, n_classes=0))
    yield job.train("50,000 rows, regression")
    job = Job(table(625, n_numbers=5000, n_categories=0))
    yield job.train("500 rows of 5,000 columns", **WIDE)
    yield job.verb("500 rows of 5,000 columns", "predict", job.data, "-o", job.output)


def many_classes() -> Iterator[Race]:
    job = Job(table(3750, n_classes=100))
    yield job.train("3,000 rows, 100 classes", **WIDE)
    job = Job(table(6250, n_classes=1000))
    yield job.train("5,000 rows, up to 1,000 classes, `--C 1`", "--C", "1", C=1, **WIDE)
    for n_classes in (100, 1000):
        job = Job(documents(3750, 20, n_classes))
        work = f"3,000 texts, up to {n_classes:,} classes, `--C 30 --ngrams 2`"
        yield job.train(work, "--C", "30", "--ngrams", "2", C=30, solver="newton-cg")


def odd_texts() -> Iterator[Race]:
    job = Job(with_text(table(25_000)))
    yield job.train("20,000 texts beside numbers and categories", solver="newton-cg")
    job = Job(documents(375, 10_000))
    yield job.train("300 texts of 10,000 words", **TEXT)
    job = Job(documents(25_000, 40, script=CHINESE))
    yield job.train("20,000 Chinese texts", text={"analyzer": "char"}, **TEXT)
    job = Job(documents(25_000, 40, script=CYRILLIC))
    yield job.train("20,000 Cyrillic texts", **TEXT)
    yield job.verb("20,000 Cyrillic texts", "predict", job.data, "-o", job.output)
    yield job.verb("that model", "explain")
    one_thread = {"`--threads 1`": job.command("--threads", "1")}
    yield Race("`train` on those texts, two threads", job.command("--threads", "2"), one_thread, warm_up=False)


def million_rows() -> Iterator[Race]:
    job = Job(table(1_000_000 + MOST_TESTED))
    yield job.train("a million rows", **NARROW)
    yield job.verb("a million rows", "predict", job.data, "-o", job.output)
    yield job.verb("a million rows", "test", job.data)
    yield job.verb("a million rows' reasons", "explain", job.data)
    yield job.verb("that model", "explain")
    report = (*ODDSMITH, "report", job.ours, job.data, "-o", job.output.with_suffix(".html"))
    yield Race("`report`, a million rows", report, {}, warm_up=False)
    one_thread = {"`--threads 1`": job.command("--threads", "1")}
    yield Race("`train` on those rows, two threads", job.command("--threads", "2"), one_thread, warm_up=False)

    rows, model, peer = pd.read_csv(job.data), oddsmith.load(job.ours), verb_peers.load(job.theirs)
    peers = {"scikit-learn": lambda: peer.predict_proba(rows)}
    yield Race("`Model.predict_proba`, a million rows of a pandas frame", lambda: model.predict_proba(rows), peers)


def in_python() -> Iterator[Race]:
    for n_rows in (100, 50_000):
        rows = table(n_rows).to_pandas()
        peers = {"scikit-learn": lambda rows=rows: verb_peers.fit(rows, NARROW)}
        yield Race(
            f"`oddsmith.train`, {n_rows:,} rows of a pandas frame", lambda rows=rows: oddsmith.train(rows), peers
        )


def recipe_estimators() -> Iterator[Race]:
    """They should add under 5% to `train`."""
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    for work, rows, kind in (
        ("2,000 rows", table(2000), oddsmith.Classifier),
        ("50,000 rows", table(50_000), oddsmith.Classifier),
        ("20,000 texts", documents(20_000, 40), oddsmith.Classifier),
        ("50,000 rows", table(50_000, n_classes=0), oddsmith.Regressor),
    ):
        whole = rows.to_pandas()
        fit = partial(kind().fit, whole.drop(columns="label"), whole["label"])
        peers = {"`oddsmith.train`": partial(oddsmith.train, whole)}
        yield Race(f"`{kind.__name__}.fit`, {work} of a pandas frame", fit, peers, target=0.95)


def bag_of_words() -> Iterator[Race]:
    for work, rows, settings in (
        ("100 short texts", documents(100, 20), {}),
        ("200,000 texts of 5 words", documents(200_000, 5), {}),
        ("100 texts of 10,000 words", documents(100, 10_000), {}),
        ("20,000 Cyrillic texts", documents(20_000, 40, script=CYRILLIC), {}),
        (
            "20,000 Chinese texts, pairs",
            documents(20_000, 40, script=CHINESE),
            {"analyzer": "char", "ngram_range": (1, 2)},
        ),
        ("5,000 texts, `char_wb` 3-5", documents(5000, 40), {"analyzer": "char_wb", "ngram_range": (3, 5)}),
    ):
        listed = rows["text"].to_list()
        ours, theirs = (
            partial(kind(**settings).fit_transform, listed) for kind in (oddsmith.BagOfWords, CountVectorizer)
        )
        yield Race(f"`BagOfWords`, {work}", ours, {"CountVectorizer": theirs})


CASES = [
    small,
    penalties,
    odd_tables,
    many_classes,
    odd_texts,
    million_rows,
    in_python,
    recipe_estimators,
    bag_of_words,
]
