"""Small jobs, where imports and overheads are all that there is to time."""

import logging
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import joblib
import pandas as pd

import oddsmith
from benchmarks.datasets import public
from benchmarks.harness import ODDSMITH, Race

# One untuned fit, where `oddsmith train` also tunes, validates and certifies.
TRAIN = """
import sys, joblib, pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
X = pd.read_csv(sys.argv[1]).drop(columns="alive")
y = X.pop("survived")
columns = make_column_transformer(
    (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore"),
)
joblib.dump(make_pipeline(columns, LogisticRegression()).fit(X, y), sys.argv[2])
"""
PREDICT = """
import sys, joblib, pandas as pd
pd.DataFrame(joblib.load(sys.argv[1]).predict_proba(pd.read_csv(sys.argv[2]))).to_csv(sys.stdout, index=False)
"""


def show_help() -> Iterator[Race]:
    peer = [sys.executable, "-c", "import sklearn.linear_model"]
    yield Race("`oddsmith --help`", [*ODDSMITH, "--help"], {"`import sklearn.linear_model`": peer}, target=5)


def titanic() -> Iterator[Race]:
    logging.getLogger("oddsmith.notes").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        data, ten_rows = public("titanic/titanic.csv"), Path(folder, "ten.csv")
        ours, theirs = Path(folder, "titanic.odds"), Path(folder, "titanic.joblib")
        pd.read_csv(data, nrows=10).to_csv(ten_rows, index=False)

        train = [*ODDSMITH, "train", data, "--label", "survived", "--drop", "alive", "-o", ours]
        script = [sys.executable, "-c", TRAIN, data, theirs]
        yield Race("`train` on titanic", train, {"scikit-learn script, untuned": script}, target=1)

        script = [sys.executable, "-c", PREDICT, theirs, ten_rows]
        yield Race("`predict` on ten rows", [*ODDSMITH, "predict", ours, ten_rows], {"scikit-learn script": script}, 2)

        model, pipeline, frame = oddsmith.load(ours), joblib.load(theirs), pd.read_csv(ten_rows)[1:2]
        row = frame.to_dict("records")[0]
        peers = {"scikit-learn pipeline": lambda: pipeline.predict(frame)}
        yield Race("`Model.predict` on one row", lambda: model.predict(row), peers, calls=50)

        peers = {"joblib and the pipeline": lambda: joblib.load(theirs).predict(frame)}
        yield Race("`oddsmith.load`, then one row", lambda: oddsmith.load(ours).predict(row), peers, calls=50)
        yield Race(
            "`oddsmith.load` alone", lambda: oddsmith.load(ours), {"joblib": lambda: joblib.load(theirs)}, calls=50
        )


CASES = [show_help, titanic]
