"""The public data sets, found through ODDSMITH_DATA, and the synthetic ones, as arrays."""

import gzip
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer


def public(name: str) -> Path:
    if not (folder := os.environ.get("ODDSMITH_DATA")):
        raise SystemExit("Set ODDSMITH_DATA to the folder of public data sets.")
    return Path(folder, name)


def adult(*, scaled: bool, part: str = "data") -> tuple[np.ndarray, np.ndarray]:
    """One-hot, 108 columns."""

    def read(part: str) -> pd.DataFrame:
        return pd.read_csv(public(f"adult/adult.{part}.gz"), header=None, skipinitialspace=True, comment="|")

    training, table = pd.get_dummies(read("data").iloc[:, :-1]), read(part)
    X = pd.get_dummies(table.iloc[:, :-1]).reindex(columns=training.columns, fill_value=False).astype(float)
    if scaled:
        numbers = training.select_dtypes("number")
        X[numbers.columns] = (X[numbers.columns] - numbers.mean()) / numbers.std()
    return np.ascontiguousarray(X), table.iloc[:, -1].str.startswith(">").to_numpy(int)


def gaussian(rows: int = 1_000_000, columns: int = 50, classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Synthetic: columns i and j correlate by 0.9^|i − j|, and labels follow a softmax model."""
    random = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(np.arange(columns), np.arange(columns)))
    X = random.standard_normal((rows, columns)) @ np.linalg.cholesky(0.9**lags).T
    scores = X @ random.standard_normal((columns, classes)) * 1.5 / np.sqrt(columns)
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def images(name: str, part: str = "train", dtype: type = np.float64) -> tuple[np.ndarray, np.ndarray]:
    """Pixels / 255 of "mnist" or "fashion-mnist". `part` is "train" or "t10k"."""

    def read(kind: str, header: int) -> np.ndarray:
        return np.frombuffer(
            gzip.decompress(public(f"{name}/{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, -1, header
        )

    return read("images-idx3", 16).reshape(-1, 784).astype(dtype) / dtype(255), read("labels-idx1", 8).astype(int)


@cache
def texts(name: str = "imdb", part: str = "train") -> tuple[list[str], np.ndarray]:
    table = pd.read_csv(public(f"{name}/{part}.csv.gz"))
    return table["text"].tolist(), np.unique(table["label"], return_inverse=True)[1]


def short_texts() -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Sets of a sentence or two, each with its name and a label of 0 or 1."""

    def labelled_lines(name: str, separator: str, positive: str) -> tuple[list[str], np.ndarray]:
        lines = [line.split(separator, 1) for line in public(name).read_text().split("\n")[:-1]]
        return [text for _, text in lines], np.array([label == positive for label, _ in lines], int)

    yield "SST-2", *labelled_lines("sst2/stsa.binary.train", " ", "1")
    yield "SMS spam", *labelled_lines("sms-spam/SMSSpamCollection", "\t", "spam")
    comments = pd.read_csv(public("goemotions/train.csv.gz"))
    yield "goemotions, neutral or not", comments["text"].tolist(), comments["label"].eq("neutral").to_numpy(int)
    reviews, labels = texts()
    yield "IMDb's first 140 characters", [review[:140] for review in reviews], labels


@cache
def imdb_tfidf() -> tuple[object, np.ndarray]:
    """1- and 2-grams that occur in at least two reviews."""
    reviews, labels = texts()
    return TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(reviews).sorted_indices(), labels


@cache
def imdb_counts() -> tuple[object, np.ndarray]:
    reviews, labels = texts()
    return CountVectorizer(dtype=np.float64).fit_transform(reviews).sorted_indices(), labels
