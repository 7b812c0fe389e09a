"""Text: `BagOfWords`, the default model's accuracy, and whole processes from file to file."""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.feature_extraction.text import CountVectorizer

import oddsmith
from benchmarks.datasets import public, texts
from benchmarks.harness import ODDSMITH, Figure, Race

PEER = (sys.executable, "-m", "benchmarks.text_peers")
Split = tuple[pl.DataFrame, pl.DataFrame]  # training and test rows, with columns `label` and `text`


def _lines(name: str, encoding: str = "utf-8") -> list[str]:
    return public(name).read_bytes().decode(encoding).rstrip("\n").split("\n")


def _frame(rows: list) -> pl.DataFrame:
    return pl.DataFrame(rows, ["label", "text"], orient="row")


def _every_fifth(rows: pl.DataFrame) -> Split:
    tested = np.arange(len(rows)) % 5 == 4
    return rows.filter(~tested), rows.filter(tested)


def _official(name: str) -> Split:
    return tuple(pl.read_csv(public(f"{name}/{part}.csv.gz")) for part in ("train", "test"))


def _sst2() -> Split:
    parts = (_lines(f"sst2/stsa.binary.{part}") for part in ("train", "test"))
    return tuple(_frame([line.split(" ", 1) for line in lines]) for lines in parts)


def _rt_polarity() -> Split:
    rows = [(label, line) for label in ("pos", "neg") for line in _lines(f"rt-polarity/rt-polarity.{label}", "cp1252")]
    return _every_fifth(_frame(rows))


def _trec() -> Split:
    parts = (_lines(f"trec/{name}.label", "latin-1") for name in ("train_5500", "TREC_10"))
    return tuple(_frame([(line.split(":")[0], line.split(" ", 1)[1]) for line in lines]) for lines in parts)


def _waimai() -> Split:
    return _every_fifth(pl.read_csv(public("waimai/waimai_10k.csv")).rename({"review": "text"}))


def _sms_spam() -> Split:
    return _every_fifth(_frame([line.split("\t", 1) for line in _lines("sms-spam/SMSSpamCollection")]))


def bag_of_words() -> Iterator[Race]:
    reviews, _ = texts()
    for work, lengths in (("words", (1, 1)), ("1-2-grams", (1, 2))):
        yield Race(
            f"`BagOfWords` on IMDb, {work}",
            lambda lengths=lengths: oddsmith.BagOfWords(ngram_range=lengths).fit_transform(reviews),
            {"CountVectorizer": lambda lengths=lengths: CountVectorizer(ngram_range=lengths).fit_transform(reviews)},
            target=10,
        )


def accuracy() -> Iterator[Figure]:
    for name, (training, test) in {
        "IMDb": _official("imdb"),
        "SST-2": _sst2(),
        "rt-polarity": _rt_polarity(),
        "20 Newsgroups": _official("20news"),
        "TREC, 6 classes": _trec(),
        "waimai": _waimai(),
        "SMS spam": _sms_spam(),
    }.items():
        start = time.perf_counter()
        model = oddsmith.train(training)
        seconds, scores = time.perf_counter() - start, model.test(test)
        yield Figure(
            f"{name}, default options",
            f"accuracy {scores.accuracy:.2%}, log loss {scores.log_loss:.3f}, "
            f"calibration error {scores.calibration_error:.3f}, trained in {seconds:.2g} s",
        )


def _tokenised_files(folder: Path, part: str) -> tuple[Path, Path]:
    """IMDb for fastText and for Vowpal Wabbit. Both need it shuffled and tokenised, which is not timed."""
    reviews, labels = texts("imdb", part)
    order = np.random.default_rng(0).permutation(len(reviews))
    rows = [(labels[row], " ".join(re.findall(r"[\w']+|[^\w\s:|]", reviews[row].lower()))) for row in order]
    (folder / f"{part}.txt").write_text("".join(f"__label__{label} {words}\n" for label, words in rows))
    (folder / f"{part}.vw").write_text("".join(f"{2 * label - 1} | {words}\n" for label, words in rows))
    return folder / f"{part}.txt", folder / f"{part}.vw"


def _our_result(model: Path) -> str:
    accuracy = oddsmith.load(model).test(public("imdb/test.csv.gz")).accuracy
    return f"accuracy {accuracy:.1%}, model file {model.stat().st_size / 1e6:.0f} MB"


def _sklearn_accuracy(predictions: Path) -> float:
    return np.mean((pl.read_csv(predictions)["pos"].to_numpy() > 0.5) == texts("imdb", "test")[1])


def _fasttext_accuracy(model: Path, test: Path) -> float:
    import fasttext

    return fasttext.load_model(str(model)).test(str(test))[1]


def _vowpal_wabbit_accuracy(model: Path, test: Path) -> float:
    import vowpalwabbit

    run = vowpalwabbit.Workspace(arg_list=["--testonly", "--binary", "--quiet", "-i", str(model), "--data", str(test)])
    return 1 - run.get_sum_loss() / run.get_weighted_examples()


def whole_process() -> Iterator[Race]:
    training, test = public("imdb/train.csv.gz"), public("imdb/test.csv.gz")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours, bigrams, pickled, theirs = (folder / name for name in ("a.odds", "b.odds", "pickle", "model"))
        (fasttext_rows, vw_rows), (fasttext_test, vw_test) = (_tokenised_files(folder, p) for p in ("train", "test"))
        yield Race(
            "IMDb, `train` with default options, tuning included",
            (*ODDSMITH, "train", training, "-o", ours),
            {
                "scikit-learn, untuned": (*PEER, "sklearn_train", training, pickled),
                "fastText with bigrams": (*PEER, "fasttext_train", fasttext_rows, theirs),
            },
            target=2,
            note=lambda: f"{_our_result(ours)}; fastText {_fasttext_accuracy(theirs, fasttext_test):.1%}",
        )
        yield Race(
            "The same, beside fastText set for speed",
            (*ODDSMITH, "train", training, "-o", ours),
            {"fastText, `-dim 10 -lr 0.5`": (*PEER, "fasttext_train", fasttext_rows, theirs, "10", "0.5")},
            note=lambda: f"fastText's accuracy {_fasttext_accuracy(theirs, fasttext_test):.1%}",
            warm_up=False,
        )
        yield Race(
            "IMDb, `train --ngrams 2 --C 10`",
            (*ODDSMITH, "train", training, "--ngrams", "2", "--C", "10", "-o", bigrams),
            {"Vowpal Wabbit, 5 passes": (*PEER, "vowpal_wabbit_train", vw_rows, theirs)},
            target=1,
            note=lambda: f"{_our_result(bigrams)}; Vowpal Wabbit {_vowpal_wabbit_accuracy(theirs, vw_test):.1%}",
        )
        yield Race(
            "IMDb, `predict` on 25,000 reviews",
            (*ODDSMITH, "predict", ours, test, "-o", folder / "ours.csv"),
            {"scikit-learn": (*PEER, "sklearn_predict", pickled, test, folder / "theirs.csv")},
            target=5,
            note=lambda: f"scikit-learn's accuracy {_sklearn_accuracy(folder / 'theirs.csv'):.1%}",
        )


CASES = [bag_of_words, accuracy, whole_process]
