"""Oddsmith: a labelled file in, a certified classifier out.

Names load on first use, so that `import oddsmith` and `oddsmith --help` pay for neither Numba nor Polars.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from oddsmith.support import machine as _machine

__version__ = "0.2.0"

_machine.limit_polars_threads()

_HOMES = {
    "support.errors": (
        "CollinearityWarning",
        "ConvergenceWarning",
        "DataError",
        "DivergenceError",
        "ModelFileError",
        "OddsmithError",
        "OptionError",
        "SeparationError",
    ),
    "support.threads": ("set_threads",),
    "learners.bag_of_words": ("BagOfWords",),
    "learners.glm": ("GammaRegressor", "PoissonRegressor", "TweedieRegressor"),
    "learners.logistic": ("LogisticRegression",),
    "learners.mlp": ("MLPClassifier", "MLPRegressor"),
    "learners.neighbors": ("KNeighborsClassifier", "KNeighborsRegressor"),
    "learners.perceptron": ("Perceptron",),
    "learners.regression": ("LinearRegression",),
    "learners.separate": ("separate",),
    "learners.sgd": ("SGDClassifier", "SGDRegressor"),
    "model.model": ("Model", "load"),
    "training.estimators": ("Classifier", "Regressor"),
    "training.train": ("train",),
    "optimize.gradient_check": ("check_gradient",),
}
_MODULES = ("autodiff", "plot")

if TYPE_CHECKING:  # the same names, for editors and type checkers; "as" marks them public
    from oddsmith import autodiff as autodiff
    from oddsmith import plot as plot
    from oddsmith.learners.bag_of_words import BagOfWords as BagOfWords
    from oddsmith.learners.glm import GammaRegressor as GammaRegressor
    from oddsmith.learners.glm import PoissonRegressor as PoissonRegressor
    from oddsmith.learners.glm import TweedieRegressor as TweedieRegressor
    from oddsmith.learners.logistic import LogisticRegression as LogisticRegression
    from oddsmith.learners.mlp import MLPClassifier as MLPClassifier
    from oddsmith.learners.mlp import MLPRegressor as MLPRegressor
    from oddsmith.learners.neighbors import KNeighborsClassifier as KNeighborsClassifier
    from oddsmith.learners.neighbors import KNeighborsRegressor as KNeighborsRegressor
    from oddsmith.learners.perceptron import Perceptron as Perceptron
    from oddsmith.learners.regression import LinearRegression as LinearRegression
    from oddsmith.learners.separate import separate as separate
    from oddsmith.learners.sgd import SGDClassifier as SGDClassifier
    from oddsmith.learners.sgd import SGDRegressor as SGDRegressor
    from oddsmith.model.model import Model as Model
    from oddsmith.model.model import load as load
    from oddsmith.optimize.gradient_check import check_gradient as check_gradient
    from oddsmith.support.errors import CollinearityWarning as CollinearityWarning
    from oddsmith.support.errors import ConvergenceWarning as ConvergenceWarning
    from oddsmith.support.errors import DataError as DataError
    from oddsmith.support.errors import DivergenceError as DivergenceError
    from oddsmith.support.errors import ModelFileError as ModelFileError
    from oddsmith.support.errors import OddsmithError as OddsmithError
    from oddsmith.support.errors import OptionError as OptionError
    from oddsmith.support.errors import SeparationError as SeparationError
    from oddsmith.support.threads import set_threads as set_threads
    from oddsmith.training.estimators import Classifier as Classifier
    from oddsmith.training.estimators import Regressor as Regressor
    from oddsmith.training.train import train as train
else:
    _HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
    __all__ = [*_HOME_OF, *_MODULES]

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"{__name__}.{name}")
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"{__name__}.{_HOME_OF[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted(__all__)
