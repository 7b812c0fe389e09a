"""`--embed`: accuracy on short texts, and the time from a file to a tuned model."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from huggingface_hub import snapshot_download
from sklearn.linear_model import LogisticRegressionCV

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Figure, Race
from benchmarks.suites.text import _official, _sst2, _trec
from oddsmith.training.pretrained import load_encoder

FEW_ROWS, DRAWS = 1000, 3
PEER_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
PEER = f"""
import pickle, sys
import pandas
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegressionCV

rows = pandas.read_csv(sys.argv[1])
vectors = SentenceTransformer("{PEER_MODEL}", device="cpu").encode(rows["text"].tolist())
with open(sys.argv[2], "wb") as file:
    pickle.dump(LogisticRegressionCV().fit(vectors, rows["label"]), file)
"""


def accuracy() -> Iterator[Figure]:
    for name, (training, test) in {
        "SST-2": _sst2(),
        "TREC, 6 classes": _trec(),
        "banking77": _official("banking77"),
        "clinc150": _official("clinc150"),
    }.items():
        scores = oddsmith.train(training, embed=True).test(test)
        yield Figure(
            f"{name}, `--embed`",
            f"accuracy {scores.accuracy:.2%}, log loss {scores.log_loss:.3f}, "
            f"calibration error {scores.calibration_error:.3f}",
        )
        draws = (np.random.default_rng(seed).permutation(len(training))[:FEW_ROWS] for seed in range(DRAWS))
        found = [oddsmith.train(training[rows], embed=True).test(test).accuracy for rows in draws]
        yield Figure(f"The same, on {FEW_ROWS:,} random rows", f"accuracy {np.mean(found):.2%} over {DRAWS} draws")


def whole_process() -> Iterator[Race]:
    snapshot_download(PEER_MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])  # so that it is not timed
    training, test = public("banking77/train.csv.gz"), public("banking77/test.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "model.odds"), Path(folder, "pickle")
        yield Race(
            "banking77, `train --embed`, tuning included",
            (*ODDSMITH, "train", training, "--embed", "-o", ours),
            {"sentence-transformers and LogisticRegressionCV": (sys.executable, "-c", PEER, training, theirs)},
            target=2,
            note=lambda: f"accuracy {oddsmith.load(ours).test(test).accuracy:.1%}",
        )


def tuning_on_vectors() -> Iterator[Race]:
    rows = pl.read_csv(public("banking77/train.csv.gz"))
    X, y = load_encoder(None).embed(rows["text"].to_list()), rows["label"].to_numpy()
    yield Race(
        '`LogisticRegression(C="auto")` on the 384 dense columns and 77 classes of banking77',
        lambda: oddsmith.LogisticRegression(C="auto").fit(X, y),
        {"LogisticRegressionCV": lambda: LogisticRegressionCV().fit(X, y)},
        target=2,
    )


CASES = [accuracy, whole_process, tuning_on_vectors]
