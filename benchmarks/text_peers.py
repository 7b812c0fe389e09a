"""The scripts that users of the peers write, each run as a process: `python -m benchmarks.text_peers NAME PATHS...`."""

import pickle
import sys
from pathlib import Path


def sklearn_train(data: str, model: str) -> None:
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    table = pd.read_csv(data)
    steps = TfidfVectorizer(ngram_range=(1, 2), min_df=2), LogisticRegression(C=10, solver="liblinear", dual=True)
    Path(model).write_bytes(pickle.dumps(make_pipeline(*steps).fit(table["text"], table["label"])))


def sklearn_predict(model: str, data: str, predictions: str) -> None:
    import pandas as pd

    pipeline = pickle.loads(Path(model).read_bytes())
    pd.DataFrame(pipeline.predict_proba(pd.read_csv(data)["text"]), columns=pipeline.classes_).to_csv(predictions)


def fasttext_train(data: str, model: str, dim: str = "100", rate: str = "0.1") -> None:
    import os

    import fasttext

    settings = {"dim": int(dim), "lr": float(rate), "wordNgrams": 2, "thread": os.cpu_count(), "verbose": 0}
    fasttext.train_supervised(data, **settings).save_model(model)


def sklearn_tags(data: str, model: str) -> None:
    import pandas as pd
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.pipeline import make_pipeline

    table = pd.read_csv(data)
    each = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear", dual=True))
    pipeline = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), min_df=2), each)
    Path(model).write_bytes(pickle.dumps(pipeline.fit(table["text"], table["label"].str.get_dummies("|"))))


def fasttext_tags(data: str, model: str) -> None:
    """With the settings of its tutorial on several labels."""
    import os

    import fasttext

    settings = {"lr": 0.5, "epoch": 25, "wordNgrams": 2, "bucket": 200_000, "dim": 50, "loss": "ova"}
    fasttext.train_supervised(data, **settings, thread=os.cpu_count(), verbose=0).save_model(model)


def fasttext_tags_by_default(data: str, model: str) -> None:
    import os

    import fasttext

    fasttext.train_supervised(data, loss="ova", thread=os.cpu_count(), verbose=0).save_model(model)


def vowpal_wabbit_train(data: str, model: str) -> None:
    import vowpalwabbit

    options = "--ngram 2 --passes 5 --cache --kill_cache --holdout_off --loss_function logistic -b 22 --quiet"
    vowpalwabbit.Workspace(arg_list=[*options.split(), "--data", data, "--final_regressor", model]).finish()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
