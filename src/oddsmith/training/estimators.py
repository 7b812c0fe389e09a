"""The whole recipe of `train`, as scikit-learn estimators."""

import json
import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.decisions import decide
from oddsmith.core.inputs import as_classes, as_matrix, as_measurements, as_weights, present_classes
from oddsmith.core.probabilities import log_probabilities
from oddsmith.data.formats.arrays import EstimatorInput, as_inputs
from oddsmith.data.names import match_names, name_key
from oddsmith.data.notes import Notes, tell
from oddsmith.data.schema.labels import Label
from oddsmith.data.table import Table
from oddsmith.learners.protocol import BaseClassifier, BaseRegressor, Estimator, unchanged_on_error
from oddsmith.model.codec import decode, encode
from oddsmith.model.file import FORMAT
from oddsmith.model.model import Batch, Model
from oddsmith.support.errors import DataError, ModelFileError, OptionError, not_fitted
from oddsmith.support.forks import require_live_polars
from oddsmith.support.terminal import quoted
from oddsmith.support.types import Array
from oddsmith.training.held_out import require_held_out_path
from oddsmith.training.keywords import KEYWORDS, Keywords, require_known, show_keywords, typed_as_method
from oddsmith.training.leaks import LEAST_VALIDATED
from oddsmith.training.options import Options
from oddsmith.training.reading import read_problem
from oddsmith.training.train import train_on

_NOT_FOR_X_AND_Y = ("label", "task", "tags", "format", "encoding", "separator", "header")
_PARTICULARS = re.compile(r" \([^()]*\)|(?<![\w'])\d[\d.,]*")  # of a note: its counts, values and examples
_told: set[str] = set()


def _options_without(*unsuited: str) -> list[str]:
    return [name for name in KEYWORDS if name not in (*_NOT_FOR_X_AND_Y, *unsuited)]


class _Recipe(Estimator):
    model_: Model
    _options: ClassVar[list[str]]

    def _keep(self, options: dict[str, Any]) -> None:
        require_known(options, self._options, type(self).__name__)
        vars(self).update({name: KEYWORDS[name].default for name in self._options} | options)

    def _train(
        self, inputs: EstimatorInput, y: Any, targets: Array, weights: Array | None, label: Label | None = None
    ) -> None:
        """`targets` are measurements, or positions among the classes of `label`."""
        options, reading = Keywords(**{name: getattr(self, name) for name in self._options}).split()
        require_held_out_path((), options)
        require_live_polars()
        if len(targets) == 1:
            raise DataError("X has only 1 sample, which is too few to learn from. Pass more rows.")
        _refuse_copies(inputs, y, options)
        name = _unused(_name_of(y) or "label", inputs.frame.columns)
        beside = [pl.Series(name, targets if label is None else _stand_ins(len(label.classes)).gather(targets))]
        options = replace(options, label=name, task="classify" if label else "regress", positive=None)
        if weights is not None:
            if options.weight:
                raise OptionError(f"Both sample_weight and weight={options.weight!r} weigh the rows. Give only one.")
            beside.append(pl.Series(_unused("sample_weight", [name, *inputs.frame.columns]), weights))
            options = replace(options, weight=beside[-1].name)
        with ExitStack() as closing:
            problem = read_problem(inputs.table(*beside), options, reading, closing)
            if label:
                named = replace(label, name=problem.schema.label.name)
                problem = replace(problem, schema=replace(problem.schema, label=named))
            self.model_ = train_on(problem, stop_at_leaks=False)
        self.n_features_in_, self._columns = inputs.shape[1], inputs.frame.columns
        vars(self).pop("feature_names_in_", None)
        if inputs.is_named:
            self.feature_names_in_ = np.array(self._columns, object)
        _tell_once(self.model_.notes)

    def _table(self, X: Any) -> Table:
        """Columns are matched by name if both X and training's have names, and otherwise by position."""
        inputs = as_inputs(X)
        if inputs.is_named and hasattr(self, "feature_names_in_"):
            return inputs.table()
        if inputs.shape[1] != self.n_features_in_:
            raise DataError(
                f"X has {inputs.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if self.model_.schema.layout == "sparse":
            from scipy.sparse import csr_array

            return EstimatorInput(pl.DataFrame(), csr_array(as_matrix(X))).table()
        frame = inputs.frame if inputs.matrix is None else as_inputs(inputs.matrix.toarray()).frame
        return EstimatorInput(
            pl.DataFrame([cells.alias(name) for cells, name in zip(frame, self._columns, strict=True)])
        ).table()

    def _scored(self, X: Any) -> Batch:
        if not hasattr(self, "model_"):
            raise not_fitted(self)
        notes = Notes()
        (batch,) = self.model_.batches(self._table(X), notes)
        _tell_once(notes)
        return batch

    def __getstate__(self) -> dict[str, Any]:
        """The model is held as in a model file, which every later release opens."""
        state = super().__getstate__()
        if "model_" in state["learnt"]:
            arrays: list[Array] = []
            index = json.dumps(encode(self.model_, arrays))
            state["learnt"]["model_"] = {"format": FORMAT, "model": index, "arrays": arrays}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if stored := vars(self).get("model_"):
            if stored["format"] > FORMAT:
                raise ModelFileError("This estimator was pickled by a newer release of Oddsmith. Upgrade to load it.")
            arrays = [np.array(array) for array in stored["arrays"]]  # joblib's are read-only
            self.model_ = decode(json.loads(stored["model"]), Model, arrays)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


class Classifier(_Recipe, BaseClassifier):
    """`oddsmith.train` for classes, as an estimator: it reads raw columns, tunes itself and calibrates.

    X is a frame, an array, a list of rows or of texts, or a sparse matrix. An array's columns are named x0, x1 and so
    on. After `fit`, `classes_` holds y's own labels, sorted, and `model_` the `Model`, to explain, save or export.
    """

    _options = _options_without("family", "exposure")

    @typed_as_method(Keywords)
    def __init__(self, **options: Any) -> None:
        if TYPE_CHECKING:  # for editors such as jedi, which follow **options to where they are passed
            Keywords(**options)
        self._keep(options)

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows are paired by position. A weight counts as that many copies of its row."""
        inputs = as_inputs(X)
        found, codes = as_classes(y, inputs.shape[0])
        weights = None if sample_weight is None else as_weights(sample_weight, len(codes))
        self.classes_, positions = present_classes(found, np.bincount(codes, weights))
        names = [_spelt(label) for label in self.classes_.tolist()]
        label = _label_of(names, vars(self)["positive"])
        self._places = np.array([label.classes.index(name) for name in names])  # of each class in the model
        self._train(inputs, y, self._places[positions.astype(np.intp)][codes], weights, label)
        return self

    def predict(self, X: Any) -> Array:
        """The likeliest class or, given `cost`, that of least expected cost."""
        chosen = decide(self._scored(X).scores, self.model_.costs)
        return self.classes_[self._places.argsort()][chosen]

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        scores = self._scored(X).scores
        return self.model_.probabilities(scores).take(self._places, axis=1)

    def predict_log_proba(self, X: Any) -> Array:
        return log_probabilities(self._scored(X).scores).take(self._places, axis=1)


class Regressor(_Recipe, BaseRegressor):
    """`oddsmith.train` for a measurement, as an estimator: it reads raw columns, and chooses its family and penalty.

    X is a frame, an array, a list of rows or of texts, or a sparse matrix. An array's columns are named x0, x1 and so
    on. After `fit`, `model_` holds the `Model`, to explain, save or export.
    """

    _options = _options_without("firth", "positive", "cost")

    @typed_as_method(Keywords)
    def __init__(self, **options: Any) -> None:
        if TYPE_CHECKING:  # for editors such as jedi, which follow **options to where they are passed
            Keywords(**options)
        self._keep(options)

    @unchanged_on_error
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Rows are paired by position. A weight counts as that many copies of its row."""
        inputs = as_inputs(X)
        targets = as_measurements(y, inputs.shape[0])
        self._train(inputs, y, targets, None if sample_weight is None else as_weights(sample_weight, len(targets)))
        return self

    def predict(self, X: Any) -> Array:
        batch = self._scored(X)
        return self.model_.estimates(batch)


for _kind in (Classifier, Regressor):
    show_keywords(_kind.__init__, _kind._options, _kind)


def _spelt(label: Any) -> str:
    return str(int(label)) if isinstance(label, float) else str(label)


def _label_of(names: list[str], positive: Any) -> Label:
    """In a file, `Yes` would be the class `yes`. That still holds for the model, unless y has both."""
    label = Label("y", "classify", names)
    if len(set(map(label.position, names))) < len(names):
        label = replace(label, match="exact")
    return label if positive is None else label.with_positive(str(positive))


def _stand_ins(n_classes: int) -> pl.Series:
    """What the reader sees in place of the classes: words in order, which it can neither merge nor take for gaps."""
    return pl.Series([f"class {place:06}" for place in range(n_classes)])


def _name_of(y: Any) -> str | None:
    name = getattr(y, "name", None)
    return name.strip() if isinstance(name, str) else None


def _unused(name: str, taken: Iterable[str]) -> str:
    keys = set(map(name_key, taken))
    return next(own for own in (f"{name} {n}" if n > 1 else name for n in count(1)) if name_key(own) not in keys)


def _refuse_copies(inputs: EstimatorInput, y: Any, options: Options) -> None:
    """Stop if y was left among the columns. Other leaks get a note, lest they stop only some of a search's folds."""
    if not inputs.is_named:
        return
    roles = options.weight, options.exposure, options.group
    named = filter(None, (*options.drop, *options.number, *options.category, *options.text, *roles))
    vouched, labels = match_names(named, inputs.frame.columns).values(), np.asarray(y).ravel()
    for cells in inputs.frame:
        is_suspect = cells.name not in vouched and (cells.name == _name_of(y) or len(labels) >= LEAST_VALIDATED)
        if is_suspect and all(cells[:end].to_list() == labels[:end].tolist() for end in (LEAST_VALIDATED, None)):
            raise DataError(
                f"Column {quoted(cells.name)} of X is the same as y, so it gives the answer away. "
                f"Leave it out of X, or pass drop={cells.name!r}."
            )


def _tell_once(notes: Iterable[str]) -> None:
    """Each kind of note once in a process, since a search would repeat them for every fold and setting."""
    fresh = {kind: note for note in notes if (kind := _PARTICULARS.sub("", note)) not in _told}
    _told.update(fresh)
    tell(fresh.values())
