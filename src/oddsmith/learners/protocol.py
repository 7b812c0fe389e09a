"""scikit-learn's estimator protocol. scikit-learn is imported only in the methods that it alone calls."""

import inspect
from collections.abc import Callable, Collection
from copy import deepcopy
from functools import wraps
from numbers import Integral, Real
from typing import Any, Self, TypeVar, cast

import numpy as np

from oddsmith.analysis.evaluation.metrics import r_squared
from oddsmith.core.inputs import as_matrix, as_measurements, as_weights, column_names
from oddsmith.support.errors import DataError, OptionError, not_fitted
from oddsmith.support.types import CSR, Array

Method = TypeVar("Method", bound=Callable[..., Any])


def unchanged_on_error(fit: Method) -> Method:
    """A fit that fails must not leave its own columns or classes beside an older model."""

    @wraps(fit)
    def guarded(estimator: Any, /, *arguments: Any, **named: Any) -> Any:
        before = dict(vars(estimator))
        try:
            return fit(estimator, *arguments, **named)
        except BaseException:
            estimator.__dict__ = before
            raise

    return cast(Method, guarded)


def with_settings_of(parent: type) -> Callable[[Method], Method]:
    """For an `__init__` that hands settings on to `parent`'s. scikit-learn and help() read them from its signature."""

    def decorate(init: Any) -> Any:
        own = inspect.signature(init).parameters.items()
        named = {name: each for name, each in own if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}
        merged = {"self": named["self"], **inspect.signature(parent).parameters, **named}
        init.__signature__ = inspect.Signature(list(merged.values()))
        return init

    return decorate


class Estimator:
    """Settings are the constructor's arguments, kept as given and checked by `fit`. What is learnt ends in `_`."""

    n_features_in_: int
    feature_names_in_: Array
    _metadata_request: Any

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._defaults()}

    def set_params(self, **settings: Any) -> Self:
        known = self._defaults()
        for name, value in settings.items():
            if name not in known:
                raise OptionError(f"Invalid parameter {name!r} for {type(self).__name__}. It has: {', '.join(known)}.")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.get_params().items()}
        changed = (f"{name}={shown[name]}" for name, usual in self._defaults().items() if shown[name] != repr(usual))
        return f"{type(self).__name__}({', '.join(changed)})"

    def _require_number(
        self, name: str, low: float, high: float = np.inf, *, whole: bool = False, above: bool = False
    ) -> None:
        """Check that a setting is from `low` (or strictly `above` it) to `high`."""
        value: Any = getattr(self, name)
        numeric = isinstance(value, Integral if whole else Real)
        if not (numeric and low <= value <= high) or (above and value == low):
            span = f"{'above' if above else 'at least'} {low:g}" + (f" and at most {high:g}" if high < np.inf else "")
            raise OptionError(f"{name} must be a {'whole ' * whole}number {span}, not {value!r}.")

    def _require_choice(self, name: str, choices: Collection[Any]) -> None:
        if (value := getattr(self, name)) not in tuple(choices):
            raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")

    def _training_matrix(self, X: Any, *, check_finite: bool = True) -> Array | CSR:
        """Convert X for `fit`, and remember its columns in place of all that was learnt before."""
        matrix = as_matrix(X, check_finite=check_finite)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.n_features_in_ = matrix.shape[1]
        if (names := column_names(X)) is not None:
            self.feature_names_in_ = names
        return matrix

    def _fitted_matrix(self, X: Any, *, check_finite: bool = True) -> Array | CSR:
        """Convert X for a fitted estimator. Named columns must be those of training, in order."""
        if not hasattr(self, "n_features_in_"):
            raise not_fitted(self)
        if hasattr(self, "feature_names_in_") and (names := column_names(X)) is not None:
            expected = self.feature_names_in_.tolist()
            if names.tolist() != expected:
                raise DataError(
                    f"The feature names should match those that were passed during fit, {expected}, "
                    f"but X has {names.tolist()}. Select those columns, in that order."
                )
        matrix = as_matrix(X, check_finite=check_finite)
        if matrix.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return matrix

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=InputTags(sparse=True))

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):  # the name under which `clone` passes it on
            return deepcopy(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "partial_fit", "score"):
            if hasattr(self, method) and "sample_weight" in inspect.signature(getattr(self, method)).parameters:
                getattr(request, method).add_request(param="sample_weight", alias=True)
        return request

    def _request(self, method: str, sample_weight: bool | str | None) -> Self:
        self._metadata_request = self.get_metadata_routing()
        getattr(self._metadata_request, method).add_request(param="sample_weight", alias=sample_weight)
        return self

    def set_fit_request(self, *, sample_weight: bool | str | None = True) -> Self:
        """Whether, or under which name, scikit-learn's routing passes weights. By default it does."""
        return self._request("fit", sample_weight)

    def set_score_request(self, *, sample_weight: bool | str | None = True) -> Self:
        return self._request("score", sample_weight)


class Classifier(Estimator):
    classes_: Array

    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        right = predicted == np.asarray(y).reshape(len(predicted))
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags, tags.target_tags.required = "classifier", ClassifierTags(), True
        return tags


class Regressor(Estimator):
    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²."""
        predicted = self.predict(X)
        truth, weights = as_measurements(y, len(predicted)), as_weights(sample_weight, len(predicted))
        return r_squared(truth, predicted, weights)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags, tags.target_tags.required = "regressor", RegressorTags(), True
        return tags
