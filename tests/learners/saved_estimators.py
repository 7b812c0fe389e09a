"""The synthetic cases in pickles/. Run this with a folder's name to save them from the installed release.

A folder that a release has written never changes.
"""

import pickle
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse

import oddsmith

FOLDER = Path(__file__).parent / "pickles"

_ROW = np.arange(48)
DENSE = np.c_[np.sin(_ROW), np.cos(3 * _ROW), np.sin(5 * _ROW + 1)]
RAW = DENSE * [1, 300, 0.1] + [0, 2000, 0]
NAMED = pd.DataFrame(DENSE, columns=["age", "dose", "mass"])
WIDE = sparse.csr_array((2 + np.sin(np.arange(96)), (np.repeat(_ROW, 2), np.arange(96) ** 2 % 89)), shape=(48, 90))
AMOUNT = DENSE @ [1, -2, 0.5] + np.sin(7 * _ROW)
TWO = np.where(DENSE[:, 0] + 2 * np.sin(7 * _ROW) > 0, "yes", "no")
THREE = np.digitize(AMOUNT, [-0.7, 0.7])
TEXTS = ["a fine warm film", "a dull cold film", "warm and fine", "the café was cold", "a dull, dull day"]

_FEW = {"max_iter": 3, "tol": None}
_SMALL = {"hidden_layer_sizes": (4,), "max_iter": 3, "batch_size": 16}
CASES = {  # the class, its settings, X and y
    "logistic": ("LogisticRegression", {}, NAMED, TWO),
    "logistic-unpenalised": ("LogisticRegression", {"C": np.inf}, DENSE, TWO),
    "logistic-auto": ("LogisticRegression", {"C": "auto"}, DENSE, THREE),
    "logistic-l1-sparsified": ("LogisticRegression", {"l1_ratio": 1, "C": 5}, WIDE, TWO),
    "logistic-routed": ("LogisticRegression", {"warm_start": True, "tol": 1e-12}, DENSE, TWO),
    "linear": ("LinearRegression", {}, NAMED, AMOUNT),
    "linear-auto": ("LinearRegression", {"C": "auto"}, DENSE, AMOUNT),
    "linear-lasso": ("LinearRegression", {"C": 1, "l1_ratio": 1}, WIDE, AMOUNT),
    "poisson": ("PoissonRegressor", {"alpha": 0}, NAMED, THREE),
    "gamma": ("GammaRegressor", {"alpha": "auto"}, DENSE, np.exp(AMOUNT)),
    "tweedie": ("TweedieRegressor", {"power": 1.5, "warm_start": True}, WIDE, AMOUNT.clip(0)),
    "sgd": ("SGDClassifier", {"batch_size": 8, **_FEW}, RAW, TWO),
    "sgd-sparse": ("SGDClassifier", {"solver": "momentum", "batch_size": 4, **_FEW}, WIDE, THREE),
    "sgd-hinge": ("SGDClassifier", {"loss": "hinge", "penalty": "l1", "eta0": 0.1, **_FEW}, NAMED, TWO),
    "sgd-perceptron": ("SGDClassifier", {"loss": "perceptron", "eta0": 0.1, **_FEW}, DENSE, THREE),
    "sgd-sigmoid": ("SGDClassifier", {"loss": "squared_sigmoid", "batch_size": None, **_FEW}, DENSE, TWO),
    "sgd-squared": ("SGDClassifier", {"loss": "squared_error", **_FEW}, DENSE, TWO),
    "sgd-regressor": ("SGDRegressor", {"solver": "adam", "batch_size": 8, "warm_start": True, **_FEW}, RAW, AMOUNT),
    "perceptron": ("Perceptron", {"average": True, **_FEW}, DENSE, THREE),
    "perceptron-sparse": ("Perceptron", {"max_iter": 1}, WIDE, TWO),
    "mlp": ("MLPClassifier", {"dropout": 0.2, **_SMALL}, RAW, TWO),
    "mlp-stopped": ("MLPClassifier", {"early_stopping": True, "warm_start": True, **_SMALL}, NAMED, THREE),
    "mlp-regressor": ("MLPRegressor", {"solver": "sgd", **_SMALL}, WIDE, AMOUNT),
    "neighbors": ("KNeighborsClassifier", {"n_neighbors": "auto", "weights": "distance"}, NAMED, THREE),
    "neighbors-sparse": ("KNeighborsClassifier", {"metric": "cosine"}, WIDE, TWO),
    "neighbors-regressor": ("KNeighborsRegressor", {"p": 1}, DENSE, AMOUNT),
    "recipe": ("Classifier", {"positive": "no"}, NAMED, TWO),
    "recipe-regressor": ("Regressor", {"C": 1}, WIDE, AMOUNT),
    "words": ("BagOfWords", {"ngram_range": (1, 2), "use_idf": True, "norm": "l2", "stop_words": ["a"]}, TEXTS, None),
    "words-characters": ("BagOfWords", {"analyzer": "char_wb", "ngram_range": (2, 3), "min_df": 2}, TEXTS, None),
    "words-preset": ("BagOfWords", {"vocabulary": {"Film": 1, "dull day": 0}}, TEXTS, None),
}


def fitted(name):
    kind, settings, X, y = CASES[name]
    model = getattr(oddsmith, kind)(**settings).fit(X, y)
    if name.endswith("sparsified"):
        model.sparsify()
    if name.endswith("routed"):
        with sklearn.config_context(enable_metadata_routing=True):
            model.set_fit_request(sample_weight="counts")
    return model


def _is_penalised(model):
    return model.alpha_ > 0 if hasattr(model, "alpha_") else np.isfinite(model.C_)


def observed(name, model):
    """What the estimator says, and then what it says after more training, if it can train on."""
    _, settings, X, y = CASES[name]
    if y is None:
        return {"matrix": model.transform(X).toarray(), "terms": np.array(list(model.vocabulary_))}
    method = next(each for each in ("decision_function", "predict_proba", "predict") if hasattr(model, each))
    found = {"scores": getattr(model, method)(X), "predicted": model.predict(X)}
    if hasattr(model, "summary") and not settings.get("l1_ratio"):
        found["errors"] = (model.summary(X, y) if _is_penalised(model) else model.summary()).std_errors
    if getattr(model, "leave_one_out_", None):
        found["left_out"] = model.leave_one_out_.errors
    if getattr(model, "rate_search_", None):
        found["rates"] = np.array(list(model.rate_search_.curves))
    if settings.get("warm_start"):
        found["resumed"] = getattr(model.fit(X, y), method)(X)
    elif hasattr(model, "partial_fit"):
        found["resumed"] = getattr(model.partial_fit(X, y).partial_fit(X[:24], y[:24]), method)(X)
    return found


def save(folder):
    folder.mkdir()
    models = {name: fitted(name) for name in CASES}
    joblib.dump(models, folder / "all.joblib")
    expected = {}
    for name, model in models.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(model))
        expected |= {f"{name}/{key}": value for key, value in observed(name, model).items()}
    np.savez_compressed(folder / "expected.npz", **expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore", oddsmith.ConvergenceWarning)
    save(FOLDER / sys.argv[1])
