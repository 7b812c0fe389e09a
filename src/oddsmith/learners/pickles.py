"""What an estimator's pickle holds: its public name, a format number and plain data.

An object that a fit has made is stored as a record: a dict of its fields, and a tag in place of its class. So a class
may move or be renamed freely. The tags and the fields' names are the format: a new field needs a default, and a renamed
one a new `FORMAT`, which `restored` must then tell from the older ones.
"""

import sys
from dataclasses import fields
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from oddsmith.support.errors import ModelFileError

FORMAT = 1
_TAG = "__record__"

# Each tag's class: where it is now, and where it was in 0.1.0, whose pickles name it so.
_CLASSES = {
    "posterior": ("analysis.uncertainty.posterior:Posterior", "analysis.posterior:Posterior"),
    "curvature": ("analysis.uncertainty.posterior:Curvature", "analysis.posterior:Curvature"),
    "centring": ("optimize.factor:Centring", "optimize.factor:Centring"),
    "leave-one-out": ("tuning.strength:LeaveOneOut", "tuning.regression:LeaveOneOut"),
    "logistic": ("core.families:Logistic", "core.losses:Logistic"),
    "softmax": ("core.families:Softmax", "core.losses:Softmax"),
    "squared": ("core.families:Squared", "core.losses:Squared"),
    "squared-sigmoid": ("core.losses:SquaredSigmoid", "core.losses:SquaredSigmoid"),
    "hinge": ("core.losses:Hinge", "core.losses:Hinge"),
    "rule": ("optimize.descent.updates:Rule", "optimize.updates:Rule"),
    "schedule": ("optimize.descent.schedules:Schedule", "optimize.schedules:Schedule"),
    "coefficients": ("optimize.descent.objective:Coefficients", "optimize.descent.objective:Coefficients"),
    "sgd-run": ("optimize.descent.sgd:SGDRun", "optimize.descent.run:Run"),
    "sgd-settings": ("optimize.descent.sgd:SGDSettings", "optimize.descent.settings:Settings"),
    "sgd-objective": ("optimize.descent.objective:MeanObjective", "optimize.descent.objective:MeanObjective"),
    "sgd-scaler": ("optimize.descent.scaling:Scaler", "optimize.descent.scaling:Scaler"),
    "sgd-scaling": ("optimize.descent.scaling:Scaling", "optimize.descent.scaling:Scaling"),
    "sgd-stepper": ("optimize.descent.stepper:Stepper", "optimize.descent.stepper:Stepper"),
    "sgd-buffers": ("optimize.descent.steps:Buffers", "optimize.descent.step:State"),
    "rate-search": ("optimize.descent.sgd:RateSearch", "optimize.descent.rates:RateSearch"),
    "perceptron-run": ("optimize.descent.perceptron:PerceptronRun", "optimize.descent.perceptron:PerceptronRun"),
    "network": ("learners.mlp.network:Network", "learners.mlp.network:Network"),
    "network-run": ("learners.mlp.training:NetworkRun", "learners.mlp.stopping:Run"),
    "network-descent": ("learners.mlp.training:Descent", "learners.mlp.descent:Descent"),
    "network-settings": ("learners.mlp.training:NetworkSettings", "learners.mlp.descent:Settings"),
    "network-scaling": ("learners.mlp.scaling:NetworkScaling", "learners.mlp.origin:Origin"),
    "network-input-scaling": ("learners.mlp.scaling:InputScaling", "learners.mlp.origin:Columns"),
    "neighbor-index": ("learners.neighbors.index:Index", "learners.neighbors.index:Index"),
    "vocabulary": ("features.text.vocabulary:Vocabulary", "features.text.vocabulary:Vocabulary"),
    "tokenizer": ("features.text.tokens:Tokenizer", "features.text.tokens:Tokenizer"),
    "bag-of-words": ("learners.bag_of_words:BagOfWords", "features.text.bag_of_words:BagOfWords"),
}
_TAGS = {f"oddsmith.{now}": tag for tag, (now, _) in _CLASSES.items()}


def stored(settings: dict[str, Any], learnt: dict[str, Any]) -> dict[str, Any]:
    """An estimator's attributes as its pickle holds them. Settings are the user's own objects, and stay as given."""
    return {"format": FORMAT, "settings": settings, "learnt": _plain(learnt)}


def restored(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an estimator that any release has pickled."""
    if "format" not in state:
        return _from_first_release(state)
    if state["format"] > FORMAT:
        raise ModelFileError("This estimator was pickled by a newer release of Oddsmith. Upgrade Oddsmith to load it.")
    return {**state["settings"], **_rebuilt(state["learnt"])}


def _plain(value: Any) -> Any:
    kind = type(value)
    if tag := _TAGS.get(f"{kind.__module__}:{kind.__qualname__}"):
        return {_TAG: tag, **_plain(_fields_of(value))}
    if kind is dict:
        return {key: _plain(item) for key, item in value.items()}
    return kind(map(_plain, value)) if kind in (list, tuple) else value


def _rebuilt(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        items = {key: _rebuilt(item) for key, item in value.items()}
        is_record = isinstance(items.get(_TAG), str)  # a vocabulary may hold that very word, with its column's number
        return _instance(_class_of(items.pop(_TAG)), items) if is_record else items
    return kind(map(_rebuilt, value)) if kind in (list, tuple) else value


def _class_of(tag: str) -> Any:
    return resolve_name(f"oddsmith.{_CLASSES[tag][0]}")


def _is_frozen_dataclass(kind: Any) -> bool:
    return hasattr(kind, "__dataclass_params__") and kind.__dataclass_params__.frozen


def _fields_of(record: Any) -> dict[str, Any]:
    if _is_frozen_dataclass(type(record)):
        return {field.name: getattr(record, field.name) for field in fields(record)}
    return record._asdict() if hasattr(record, "_asdict") else record.__getstate__()


def _instance(kind: Any, items: dict[str, Any]) -> Any:
    """An immutable object is built from its fields. A run's constructor would start it again, so it is bypassed."""
    if issubclass(kind, tuple) or _is_frozen_dataclass(kind):
        return kind(**items)
    record = kind.__new__(kind)
    vars(record).update(items)
    return record


def _from_first_release(attributes: dict[str, Any]) -> dict[str, Any]:
    """0.1.0 pickled an estimator's attributes as they were, scikit-learn's routing object among them."""
    if routing := attributes.pop("_metadata_request", None):
        requests = {method: getattr(routing, method).requests for method in ("fit", "partial_fit", "score")}
        attributes["_requests"] = {method: asked for method, asked in requests.items() if asked}
    if curvature := attributes.pop("_curvature", None):  # an unpenalised logistic fit
        attributes["_posterior"] = curvature.posterior()
    if "_origin" in attributes:  # a network
        run = attributes["_run_"]
        run.baseline = vars(run).pop("blank")
        attributes["_scaling"] = attributes.pop("_origin")._replace(family=run.descent.settings.loss)  # was a count
    return attributes


class _FormerModules(MetaPathFinder, Loader):
    """Stands in for those modules of 0.1.0 that its pickles name and that no longer exist."""

    def __init__(self) -> None:
        self._tags: dict[str, dict[str, str]] = {}  # by module, then by class
        for tag, (_, former) in _CLASSES.items():
            module, name = former.split(":")
            self._tags.setdefault(f"oddsmith.{module}", {})[name] = tag

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._tags else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update({name: _class_of(tag) for name, tag in self._tags[module.__name__].items()})


sys.meta_path.append(_FormerModules())  # last, so that a module which exists is found first
