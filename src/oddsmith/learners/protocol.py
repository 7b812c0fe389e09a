"""scikit-learn's estimator protocol. scikit-learn is imported only in the methods that it alone calls."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from numbers import Integral, Real
from typing import Any, Self, TypeVar, cast

import numpy as np

import oddsmith
from oddsmith.analysis.evaluation.metrics import r_squared
from oddsmith.core.inputs import as_classes, as_matrix, as_measurements, as_weights, column_names
from oddsmith.core.losses import compiled_probabilities
from oddsmith.core.probabilities import log_probabilities
from oddsmith.learners import pickles
from oddsmith.support.errors import DataError, OptionError, not_fitted
from oddsmith.support.types import CSR, Array

Method = TypeVar("Method", bound=Callable[..., Any])


def unchanged_on_error(fit: Method) -> Method:
    """Restore an estimator's attributes if `fit` fails, so that no new columns or classes stay beside an old model."""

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
    _requests: Mapping[str, Mapping[str, bool | str | None]] = {}  # for each method, what routing should pass it

    def __init_subclass__(cls) -> None:
        """A public estimator goes by its public name, which is how pickles refer to it."""
        super().__init_subclass__()
        if cls.__module__.startswith("oddsmith.") and cls.__name__ in dir(oddsmith):
            cls.__module__ = "oddsmith"

    def __getstate__(self) -> dict[str, Any]:
        names = self._defaults()
        settings = {name: value for name, value in vars(self).items() if name in names}
        return pickles.stored(settings, {name: value for name, value in vars(self).items() if name not in names})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A setting that is newer than the pickle takes its default."""
        defaults = {name: value for name, value in self._defaults().items() if value is not inspect.Parameter.empty}
        vars(self).update(defaults | pickles.restored(state))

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

    def __sklearn_clone__(self) -> Self:
        from sklearn.base import clone

        twin = type(self)(**clone(self.get_params(deep=False), safe=False))
        if self._requests:
            twin._requests = self._requests
        return twin

    def _routable(self, method: str) -> list[str]:
        """The method's arguments that scikit-learn's routing may pass."""
        parameters = inspect.signature(getattr(self, method)).parameters if hasattr(self, method) else ()
        return [name for name in parameters if name not in ("X", "y")]

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        for method in ("fit", "partial_fit", "predict", "score"):
            for name in self._routable(method):
                getattr(routing, method).add_request(param=name, alias=self._requests.get(method, {}).get(name))
        return routing

    def _request(self, method: str, requests: Mapping[str, bool | str | None]) -> Self:
        if unknown := sorted(set(requests) - set(self._routable(method))):
            raise TypeError(f"{type(self).__name__}.{method} takes no {', '.join(unknown)}, so it cannot request that.")
        self._requests = {**self._requests, method: {**self._requests.get(method, {}), **requests}}
        return self

    def set_fit_request(self, **requests: bool | str | None) -> Self:
        """Say whether, or under which name, scikit-learn's routing passes each argument: `sample_weight=True`."""
        return self._request("fit", requests)

    def set_partial_fit_request(self, **requests: bool | str | None) -> Self:
        return self._request("partial_fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> Self:
        return self._request("score", requests)


class BaseClassifier(Estimator):
    classes_: Array

    def predict(self, X: Any) -> Array:
        raise NotImplementedError

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = self.predict(X)
        labels, codes = as_classes(y, len(predicted))
        if isinstance(labels[0], str) != isinstance(self.classes_[0], str):
            raise DataError(
                f"Mix of label input types: y holds {labels[:3].tolist()}, but the classes are "
                f"{self.classes_[:3].tolist()}. Give y the type that it had in fit."
            )
        right = predicted == labels[codes]
        return float(np.average(right, weights=as_weights(sample_weight, len(right))))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags, tags.target_tags.required = "classifier", ClassifierTags(), True
        return tags


class BaseRegressor(Estimator):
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


class ScoringClassifier(BaseClassifier):
    """Predicts from raw scores, whatever model makes them."""

    def _scores(self, X: Any) -> Array:
        """One column for two classes, else one per class."""
        raise NotImplementedError

    def decision_function(self, X: Any) -> Array:
        """The raw scores: one per row for two classes, else one per class."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """The class with the highest score. A tie, such as a score of 0 for two classes, goes to the first."""
        scores = self._scores(X)
        return self.classes_[(scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)]


class ProbabilisticClassifier(ScoringClassifier):
    def _log_odds(self, X: Any) -> Array:
        return self._scores(X)

    def predict_proba(self, X: Any) -> Array:
        return compiled_probabilities(self._log_odds(X))

    def predict_log_proba(self, X: Any) -> Array:
        return log_probabilities(self._log_odds(X))
