"""Oddsmith: a labelled file in, a certified classifier out.

Names load on first use, so that `import oddsmith` and `oddsmith --help` pay for neither Numba nor Polars.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "train": "model.training",
    "load": "model.model",
    "Model": "model.model",
    "BagOfWords": "features.text.bag_of_words",
    "KNeighborsClassifier": "learners.neighbors",
    "KNeighborsRegressor": "learners.neighbors",
    "LinearRegression": "learners.regression",
    "LogisticRegression": "learners.logistic",
    "MLPClassifier": "learners.mlp",
    "MLPRegressor": "learners.mlp",
    "Perceptron": "learners.perceptron",
    "SGDClassifier": "learners.sgd",
    "SGDRegressor": "learners.sgd",
    "check_gradient": "optimize.gradient_check",
    "separate": "learners.separate",
    "set_threads": "core.threads",
    "ConvergenceWarning": "core.errors",
    "DataError": "core.errors",
    "DivergenceError": "core.errors",
    "ModelFileError": "core.errors",
    "OddsmithError": "core.errors",
    "OptionError": "core.errors",
    "SeparationError": "core.errors",
}
_MODULES = ("autodiff", "plot")

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
