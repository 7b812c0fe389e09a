"""The errors and warnings that users meet. Each message gives the cause and the remedy."""

import sys
from collections.abc import Sequence


class OddsmithError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback and exits 2."""


class DataError(OddsmithError):
    """A file, frame or array cannot be used as it is."""


class DataTypeError(DataError, TypeError):
    """An array holds objects that are not numbers. scikit-learn's protocol expects a TypeError."""


class OptionError(OddsmithError):
    """A setting is out of range, or two settings contradict each other."""


class ExportError(OddsmithError):
    """A model has a part that SQL or ONNX cannot hold exactly."""

    def __init__(self, part: str, remedy: str) -> None:
        super().__init__(part, remedy)

    def __str__(self) -> str:
        return "{} cannot be exported. {}, or serve the model from Python: see docs/deploying.md.".format(*self.args)


class ModelFileError(OddsmithError):
    """A model file is missing, damaged or from a newer release."""


class DivergenceError(OddsmithError):
    """Gradient descent blew up."""


class SeparationError(OddsmithError):
    """An unpenalised fit has no optimum, because `columns` separate the classes."""

    def __init__(self, message: str, columns: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.columns = tuple(columns)


class NotFittedError(OddsmithError, AttributeError):
    """An estimator was used before `fit`."""


class ConvergenceWarning(UserWarning):
    """A fit ended before it could certify its answer."""


class CollinearityWarning(UserWarning):
    """An unpenalised fit has many optima, which all give the same predictions."""


class DataConversionWarning(UserWarning):
    """Input was accepted after a change of shape."""


def not_fitted(estimator: object) -> Exception:
    """The error for an unfitted estimator: scikit-learn's own where that is loaded, since its tools catch no other."""
    kind = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
    return kind(f"This {type(estimator).__name__} is not fitted yet. Call fit first.")
