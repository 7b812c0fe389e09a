"""What a scikit-learn user writes for each verb, run as a process: `python -m benchmarks.verb_peers VERB ARGUMENTS...`.

The label's column is `label`, any text is in `text`, and a label of numbers is a measurement.
"""

import json
import pickle
import pkgutil
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def _columns(rows: pd.DataFrame, text: dict[str, Any]) -> Any:
    from sklearn.compose import make_column_transformer
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    numbers = list(rows.select_dtypes("number"))
    categories = list(rows.columns.difference([*numbers, "text"]))
    parts = [(StandardScaler(), numbers), (OneHotEncoder(handle_unknown="ignore"), categories)]
    if "text" in rows:
        parts.append((TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, **text), "text"))
    return make_column_transformer(*parts)


def _learner(rows: pd.DataFrame, labels: pd.Series, settings: dict[str, Any]) -> Any:
    """Without a given C, five likely values are tried on three folds."""
    from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, RidgeCV

    if "learner" in settings:  # such as "linear_model.SGDClassifier", fitted once
        return pkgutil.resolve_name(f"sklearn.{settings.pop('learner')}")(**settings)
    if labels.dtype.kind == "f":
        return RidgeCV(np.logspace(-2, 2, 5))
    if "C" in settings:
        return LogisticRegression(max_iter=1000, **settings)
    likely = np.logspace(-1, 3, 5) if "text" in rows else np.logspace(-3, 1, 5)
    return LogisticRegressionCV(Cs=likely, cv=3, scoring="neg_log_loss", max_iter=1000, **settings)


def fit(table: pd.DataFrame, settings: dict[str, Any]) -> Any:
    """`settings` are the learner's arguments, and under "text" the vectoriser's."""
    from sklearn.pipeline import make_pipeline

    rows, labels, settings = table.drop(columns="label"), table["label"], dict(settings)
    pipeline = make_pipeline(_columns(rows, settings.pop("text", {})), _learner(rows, labels, settings))
    with warnings.catch_warnings(action="ignore"):
        return pipeline.fit(rows, labels)


def train(data: str, model: str, settings: str) -> None:
    Path(model).write_bytes(pickle.dumps(fit(pd.read_csv(data, engine="pyarrow"), json.loads(settings))))


def load(model: str | Path) -> Any:
    return pickle.loads(Path(model).read_bytes())


def predict(model: str, data: str, output: str) -> None:
    import polars as pl  # pandas takes several times as long to write

    pipeline = load(model)
    shares = pipeline.predict_proba(pd.read_csv(data, engine="pyarrow"))
    likeliest = pl.Series(pipeline.classes_.tolist()).gather(shares.argmax(axis=1))
    pl.DataFrame(shares, pipeline.classes_.tolist()).with_columns(prediction=likeliest).write_csv(output)


def test(model: str, data: str) -> None:
    from sklearn import metrics

    pipeline, rows = load(model), pd.read_csv(data, engine="pyarrow")
    shares, truth = pipeline.predict_proba(rows), pd.Categorical(rows["label"], pipeline.classes_).codes
    print(metrics.confusion_matrix(truth, shares.argmax(axis=1)), metrics.log_loss(truth, shares))
    if shares.shape[1] == 2:
        print(metrics.roc_auc_score(truth, shares[:, 1]))


def _reasons(columns: Any, learner: Any, rows: pd.DataFrame) -> None:
    """The four columns that add most to each row's score, and the rest. It does not quote their values."""
    import polars as pl

    owners, names = pd.factorize(pd.Index(columns.get_feature_names_out()).str.split("_").str[2])
    parts = columns.transform(rows) @ (learner.coef_.T * np.eye(len(names))[owners])
    scores = parts.sum(axis=1) + learner.intercept_
    strongest = np.argsort(-np.abs(parts), axis=1)[:, :4]
    sizes = np.take_along_axis(parts, strongest, axis=1)
    found = {"prediction": pl.Series(learner.classes_.tolist()).gather((scores > 0).astype(int)), "score": scores}
    for rank in range(4):
        found |= {f"reason {rank}": pl.Series(names.tolist()).gather(strongest[:, rank]), f"{rank}": sizes[:, rank]}
    found["the rest"] = scores - learner.intercept_ - sizes.sum(axis=1)
    pl.DataFrame(found).with_row_index().write_csv(sys.stdout, float_precision=3)


def explain(model: str, data: str | None = None) -> None:
    columns, learner = load(model)
    if data:
        _reasons(columns, learner, pd.read_csv(data, engine="pyarrow"))
        return
    weights = pd.DataFrame(learner.coef_.T, columns.get_feature_names_out())
    print(weights.loc[weights.abs().max(axis=1).nlargest(50).index].to_string())


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
