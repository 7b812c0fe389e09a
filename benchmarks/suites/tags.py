"""Several labels per row, and finding mislabelled rows."""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Figure, Race

PEER = (sys.executable, "-m", "benchmarks.text_peers")


def _for_fasttext(rows: pl.DataFrame, path: Path) -> Path:
    """Shuffled and tokenised, which is not timed."""
    lines = (
        " ".join([*(f"__label__{tag}" for tag in label.split("|")), *re.findall(r"[\w']+|[^\w\s]", text.lower())])
        for text, label in rows.sample(fraction=1, shuffle=True, seed=0).select("text", "label").iter_rows()
    )
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def _fasttext_micro_f1(model: Path, test: Path) -> float:
    import fasttext

    _, precision, recall = fasttext.load_model(str(model)).test(str(test), k=-1, threshold=0.5)
    return 2 * precision * recall / (precision + recall) if recall else 0.0


def _race(name: str, training: pl.DataFrame, test: pl.DataFrame) -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as folder:
        data, ours, pickled, tutored, plain = (Path(folder, own) for own in ("a.csv", "a.odds", "b", "c", "d"))
        training.write_csv(data)
        lines, test_lines = _for_fasttext(training, Path(folder, "a.txt")), _for_fasttext(test, Path(folder, "b.txt"))

        def note() -> str:
            found = oddsmith.load(ours).test(test)
            theirs = " and ".join(f"{_fasttext_micro_f1(model, test_lines):.3f}" for model in (tutored, plain))
            return f"micro F1 {found.micro_f1:.3f}, macro F1 {found.macro_f1:.3f}; fastText's micro F1 {theirs}"

        yield Race(
            f"{name}, `train --tags`, tuning included",
            (*ODDSMITH, "train", data, "--tags", "|", "-o", ours),
            {
                "scikit-learn, untuned": (*PEER, "sklearn_tags", data, pickled),
                "fastText `-loss ova`, as in its tutorial": (*PEER, "fasttext_tags", lines, tutored),
                "fastText `-loss ova`, defaults": (*PEER, "fasttext_tags_by_default", lines, plain),
            },
            target=2,
            note=note,
        )


def goemotions() -> Iterator[Race]:
    yield from _race("GoEmotions", *(pl.read_csv(public(f"goemotions/{part}.csv.gz")) for part in ("train", "test")))


def nlupp() -> Iterator[Race]:
    rows = pl.read_csv(public("nlupp/banking.csv.gz"))
    tested = np.arange(len(rows)) % 5 == 4
    yield from _race("NLU++ banking", rows.filter(~tested), rows.filter(tested))


def flipped_labels() -> Iterator[Figure]:
    rows, random = pl.read_csv(public("banking77/train.csv.gz")), np.random.default_rng(0)
    classes, codes = np.unique(rows["label"].to_list(), return_inverse=True)
    flipped = random.random(len(rows)) < 0.05
    codes = (codes + flipped * random.integers(1, len(classes), len(rows))) % len(classes)
    with tempfile.TemporaryDirectory() as folder:
        oddsmith.train(rows.with_columns(label=classes[codes]), held_out=(path := Path(folder, "held.csv")))
        worst = pl.read_csv(path).top_k(round(0.07 * len(rows)), by="loss")["line"]
    found = flipped[worst].sum() / flipped.sum()
    yield Figure("banking77 with 5% of labels flipped", f"{found:.1%} of them are in the 7% of highest held-out loss")


CASES = [goemotions, nlupp, flipped_labels]
