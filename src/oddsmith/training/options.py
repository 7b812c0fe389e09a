"""The options of `train`, each defined once. The command line makes its flags from these fields."""

import math
import os
import re
import reprlib
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from oddsmith.data.options import SEPARATORS
from oddsmith.model.costs import cost_rules, one_or_more
from oddsmith.support.errors import OptionError

MODELS = ("linear", "mlp", "knn", "perceptron", "best")
FAMILIES = ("auto", "normal", "poisson", "gamma", "tweedie", "binomial")
SOLVERS = ("auto", "gd", "sgd", "minibatch", "momentum", "adam")
LOSSES = ("log_loss", "hinge", "perceptron", "squared_error", "squared_sigmoid")
SCHEDULES = ("constant", "step", "inverse_time", "cosine")
ERRORS = ("classical", "robust", "cluster")
METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "hamming")

Names = tuple[str, ...]
Parsed = TypeVar("Parsed")


class Kind(NamedTuple):
    """What an option takes. `parse` accepts the command line's text, or a Python value, and raises if it is wrong."""

    metavar: str
    expected: str
    parse: Callable[[Any], Any]


def _number(expected: str, allowed: Callable[[float], bool], *, whole: bool = False) -> Kind:
    def parse(given: Any) -> float:
        value = int(str(given)) if whole else float(given)
        if not allowed(value):
            raise ValueError
        return value

    return Kind("N" if whole else "NUMBER", expected, parse)


def _choice(names: tuple[str, ...]) -> Kind:
    return Kind("NAME", f"one of {', '.join(names)}", lambda given: names[names.index(given)])


def _parse_name(given: Any) -> str:
    if isinstance(given, Iterable) and not isinstance(given, str | tuple):
        raise TypeError  # these are the column's values, as scikit-learn would take them
    return str(given)


def _parse_separator(given: Any) -> str:
    if not (isinstance(given, str) and given):
        raise ValueError
    return SEPARATORS.get(given, given)


def _parse_switch(given: Any) -> bool:
    if given not in (False, True):
        raise ValueError
    return bool(given)


def _parse_strength(given: Any) -> float | None:
    if given == "auto":
        return None
    return math.inf if float(given) == math.inf else POSITIVE.parse(given)


def _parse_widths(given: Any) -> tuple[int, ...]:
    return tuple(map(COUNT.parse, given.split(",") if isinstance(given, str) else one_or_more(given)))


def size_in_bytes(size: str) -> float:
    """MB and GB are powers of 1000, and MiB and GiB of 1024."""
    if not (parts := re.fullmatch(r"([\d.]+) *(?:([kmgt])(i?))?b?", size.strip().lower())):
        raise ValueError
    return float(parts[1]) * (1024 if parts[3] else 1000) ** " kmgt".index(parts[2] or " ")


def _parse_size(given: Any) -> str:
    if size_in_bytes(str(given)) < 1e6:
        raise ValueError
    return str(given)


def _parse_pairs(given: Any) -> tuple[tuple[str, str], ...]:
    """One pair of names, or several."""
    pairs = one_or_more(given)
    pairs = (pairs,) if pairs and isinstance(pairs[0], str) else pairs
    return tuple((str(first), str(second)) for first, second in map(one_or_more, pairs))


def _parse_baselines(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        return tuple(f"{column}={level}" for column, level in given.items())
    if not all("=" in rule for rule in one_or_more(given)):
        raise ValueError
    return one_or_more(given)


COLUMN = Kind("COL", "a column's name", _parse_name)
COLUMNS = Kind("COL", "columns' names", lambda given: tuple(map(str, one_or_more(given))))
SWITCH = Kind("", "True or False", _parse_switch)
COUNT = _number("a whole number, at least 1", lambda value: value >= 1, whole=True)
POSITIVE = _number("a number above 0", lambda value: 0 < value < math.inf)
_SHARE = _number("a number from 0 to 1", lambda value: 0 <= value <= 1)
_PAIRS = Kind("COL COL", "pairs of columns' names", _parse_pairs)
_BASELINES = Kind("COL=LEVEL", "a column and one of its levels, as in plan=basic", _parse_baselines)
_CLASS = Kind("CLASS", "one of the label's classes", _parse_name)
_FROM_ZERO = _number("a whole number, at least 0", lambda value: value >= 0, whole=True)
_STRENGTH = Kind("auto|NUMBER|inf", "auto, a number above 0, or inf", _parse_strength)
_WIDTHS = Kind("N,N", "the widths of the layers, such as 256,128", _parse_widths)
_COSTS = Kind("RULE", "balanced, or TRUE:PREDICTED=NUMBER", cost_rules)
_SEPARATOR = Kind("SEPARATOR", "the text between two tags, such as '|'", _parse_separator)
_FILE = Kind("FILE", "a path", os.fspath)
_ENCODER = Kind("NAME|FOLDER", "a model's name or folder", os.fspath)
_SIZE = Kind("SIZE", "a size of 1MB or more, such as 500MB or 2GB", _parse_size)
_CLUSTER = Kind("ADDRESS", "an address or a Dask client", lambda given: given)


class Option(Generic[Parsed]):
    """A field of `Options`, which takes whatever its kind can parse and holds the result."""

    def __init__(self, section: str, kind: Kind, default: Parsed, meaning: str) -> None:
        self.section, self.kind, self.default = section, kind, default
        self.help = f"{kind.expected.capitalize()}. {meaning}" if kind.metavar == "NAME" else meaning

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: object, owner: type | None = None) -> Parsed:
        return self.default if options is None else vars(options)[self.name]

    def __set__(self, options: object, given: Any) -> None:
        try:
            vars(options)[self.name] = self.default if given is None else self.kind.parse(given)
        except (TypeError, ValueError):
            raise OptionError(f"{flag(self.name)} must be {self.kind.expected}, not {reprlib.repr(given)}.") from None


@dataclass(frozen=True)
class Options:
    """The options, parsed and checked against each other. None means "not given": the trainer chooses."""

    label: Option[str | None] = Option("Columns", COLUMN, None, "The column to predict. By default, label or target.")
    tags: Option[str | None] = Option("Columns", _SEPARATOR, None, "A row has several labels, with this between them.")
    drop: Option[Names] = Option("Columns", COLUMNS, (), "Leave this column out.")
    weight: Option[str | None] = Option("Columns", COLUMN, None, "The column of row weights.")
    exposure: Option[str | None] = Option("Columns", COLUMN, None, "The time or size that scales each row's mean.")
    group: Option[str | None] = Option("Columns", COLUMN, None, "Keep rows that share this on one side of each split.")
    time: Option[str | None] = Option("Columns", COLUMN, None, "Validate on the latest rows by this column.")
    number: Option[Names] = Option("Columns", COLUMNS, (), "Read this column as numbers.")
    category: Option[Names] = Option("Columns", COLUMNS, (), "Read this column as a category.")
    text: Option[Names] = Option("Columns", COLUMNS, (), "Read this column as text.")

    model: Option[str] = Option("Model", _choice(MODELS), "linear", "The last blends linear, mlp and knn.")
    task: Option[str | None] = Option("Model", _choice(("classify", "regress")), None, "By default the label decides.")
    family: Option[str] = Option("Model", _choice(FAMILIES), "auto", "How a measurement varies. By default, validated.")
    C: Option[float | None] = Option(
        "Model", _STRENGTH, None, "The inverse of the penalty's strength. By default, tuned."
    )
    l1_ratio: Option[float] = Option("Model", _SHARE, 0.0, "The share of the penalty that is L1, which zeroes weights.")
    plain: Option[bool] = Option("Model", SWITCH, False, "One straight-line term per column.")
    no_intercept: Option[bool] = Option("Model", SWITCH, False, "Fit no intercept.")
    firth: Option[bool] = Option("Model", SWITCH, False, "Firth's estimates, which stay finite under separation.")
    ngrams: Option[int | None] = Option("Model", COUNT, None, "Use word n-grams up to N, and nothing else.")
    vocabulary: Option[str | None] = Option("Model", _FILE, None, "Use only these words, one a line.")
    embed: Option[bool] = Option("Model", SWITCH, False, "Add each text's meaning, from a pretrained sentence encoder.")
    embed_model: Option[str | None] = Option(
        "Model", _ENCODER, None, "--embed, with this model of the hub or this folder."
    )
    hidden: Option[tuple[int, ...] | None] = Option(
        "Model", _WIDTHS, None, "The widths of the network's hidden layers."
    )
    k: Option[int | None] = Option("Model", COUNT, None, "The number of neighbours. By default, tuned.")
    metric: Option[str | None] = Option("Model", _choice(METRICS), None, "The distance between neighbours.")

    increasing: Option[Names] = Option("Shape", COLUMNS, (), "The prediction never falls as this column rises.")
    decreasing: Option[Names] = Option("Shape", COLUMNS, (), "The prediction never rises as this column rises.")
    pair: Option[tuple[tuple[str, str], ...]] = Option("Shape", _PAIRS, (), "Add the interaction of these two columns.")
    max_pairs: Option[int | None] = Option(
        "Shape", _FROM_ZERO, None, "Find at most this many more. 0 is an additive model."
    )

    positive: Option[str | None] = Option(
        "Inference", _CLASS, None, "Of two classes, the one that scores and odds are for."
    )
    baseline: Option[Names] = Option("Inference", _BASELINES, (), "With --C inf, the level to compare others with.")
    errors: Option[str | None] = Option(
        "Inference", _choice(ERRORS), None, "With --C inf, the kind of standard errors."
    )

    solver: Option[str] = Option("Solver", _choice(SOLVERS), "auto", "All but the first are gradient descent.")
    loss: Option[str | None] = Option("Solver", _choice(LOSSES), None, "What gradient descent minimises.")
    rate: Option[float | None] = Option("Solver", POSITIVE, None, "The learning rate. By default, searched for.")
    schedule: Option[str | None] = Option("Solver", _choice(SCHEDULES), None, "How the learning rate falls.")
    batch_size: Option[int | None] = Option("Solver", COUNT, None, "Rows per step.")
    epochs: Option[int | None] = Option("Solver", COUNT, None, "The most passes over the rows.")
    tol: Option[float] = Option("Solver", POSITIVE, 1e-6, "The relative gap to the optimum at which to stop.")
    seed: Option[int] = Option("Solver", _FROM_ZERO, 0, "Seeds the validation split and every shuffle.")

    cost: Option[Names] = Option(
        "Decision", _COSTS, (), "balanced, or TRUE:PREDICTED=NUMBER, repeated. Other mistakes cost 1."
    )

    held_out: Option[str | None] = Option(
        "Output", _FILE, None, "Write each row's out-of-fold prediction and loss here."
    )

    memory: Option[str | None] = Option(
        "Scale", _SIZE, None, "Stay within this much, such as 2GB. By default, 60% of what is free."
    )
    cluster: Option[Any] = Option(
        "Scale", _CLUSTER, None, "Train on a Dask cluster: its scheduler's address, or local."
    )

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        return {name: value for name, option in OPTIONS.items() if (value := getattr(self, name)) != option.default}

    @property
    def trainer(self) -> str:
        return "descent" if self.model == "linear" and self.solver != "auto" else self.model

    @property
    def is_unpenalised(self) -> bool:
        return self.trainer in ("linear", "best") and (self.firth or math.inf == self.C)

    @property
    def is_plain(self) -> bool:
        """Whether each column gets one straight line, and its values are taken as they are."""
        return self.plain or self.is_unpenalised

    @property
    def needing_memory(self) -> str | None:
        """The option, if any, whose method cannot work from disk."""
        if self.model in ("knn", "best"):
            return "model"
        if (self.model, self.solver) == ("mlp", "gd"):
            return "solver"
        if self.held_out or self.tags:
            return "held_out" if self.held_out else "tags"
        if self.embed or self.embed_model:
            return "embed" if self.embed else "embed_model"
        return "firth" if self.firth else "errors" if self.errors == "cluster" else None

    def spelled(self, name: str) -> str:
        """An option and its value, as on a command line."""
        value = getattr(self, name)
        if value is True or (name == "cluster" and not isinstance(value, str)):
            return flag(name)
        if isinstance(value, str):
            value = shlex.quote(value)
        if isinstance(value, tuple):
            value = ",".join(" ".join(each) if isinstance(each, tuple) else str(each) for each in value)
        return f"{flag(name)} {value:g}" if type(value) is float else f"{flag(name)} {value}"

    def require_suited_to_tags(self) -> None:
        for name, value in self.given.items():
            if (name not in _FOR_TAGS and (name, value) != ("max_pairs", 0)) or (name, value) == ("C", math.inf):
                tags = self.spelled("tags") if self.tags else "a label of tags"
                raise OptionError(
                    f"{self.spelled(name)} does not go with {tags}, for which each tag gets a logistic regression "
                    "with an L2 penalty and a threshold of its own. Leave it out."
                )

    def __post_init__(self) -> None:
        if self.tags:
            self.require_suited_to_tags()
        given = {name: value for name, value in self.given.items() if (name, value) != ("family", "normal")}
        for name, (trainers, remedy) in _USED_BY.items():
            if name in given and self.trainer not in trainers:
                solver_at_fault = self.model == "linear" and not {"linear", "descent"}.isdisjoint(trainers)
                raise self._conflict(name, "solver" if solver_at_fault else "model", f"It is for {remedy}.")
        for name in sorted(given.keys() & {"family", "exposure"}):
            if self.task == "classify" or self.firth:
                raise self._conflict(name, "firth" if self.firth else "task", "It is for a measurement.")
        if self.exposure and self.family in ("normal", "binomial"):
            raise self._conflict("exposure", "family", "It scales a count or an amount; for trials, use --weight.")
        self._require_sensible_shape()
        if self.firth and self.C not in (None, math.inf):
            raise self._conflict("firth", "C", "Firth's correction replaces the penalty, so leave out --C.")
        if self.cluster is not None and self.firth:
            raise self._conflict("cluster", "firth", "Firth's method needs all the rows in one place.")
        if self.cluster is not None and self.held_out:
            raise self._conflict("cluster", "held_out", "Validating every row needs them all in one place.")
        self._require_sensible_embedding()
        if self.l1_ratio and (self.firth or math.inf == self.C):
            raise self._conflict("l1_ratio", "firth" if self.firth else "C", "There is no penalty to divide.")
        if self.l1_ratio and self.solver in ("momentum", "adam"):
            raise self._conflict(
                "l1_ratio", "solver", "Only plain steps keep L1's exact zeros; use --solver minibatch."
            )
        if self.batch_size and (self.solver == "gd" or (self.solver == "sgd" and self.batch_size > 1)):
            raise self._conflict("batch_size", "solver", "That solver fixes the batch; use --solver minibatch.")

    def _require_sensible_embedding(self) -> None:
        for name in sorted(self.given.keys() & {"embed", "embed_model"}):
            if self.cluster is not None:
                raise self._conflict(name, "cluster", "Texts are embedded on one machine.")
            if self.is_unpenalised:
                raise self._conflict(name, "firth" if self.firth else "C", "Its hundreds of terms need a penalty.")

    def _require_sensible_shape(self) -> None:
        if both := sorted(set(self.increasing) & set(self.decreasing)):
            raise OptionError(f"Column {both[0]!r} is named by both --increasing and --decreasing. Choose one.")
        for name in sorted(self.given.keys() & {"increasing", "decreasing"}):
            if self.firth:
                raise self._conflict(name, "firth", "Firth's method takes no constraints.")
        if self.firth and "tol" in self.given:
            raise self._conflict("tol", "firth", "Firth's method has no gap, and always runs to full precision.")
        if self.max_pairs and (fixed := [name for name in ("plain", "firth", "C") if name in self.given]):
            raise self._conflict("max_pairs", fixed[0], "Only a tuned model looks for pairs; name them with --pair.")
        if self.errors == "classical" and not self.is_unpenalised:
            raise OptionError("--errors classical is for a fit with no penalty. Add --C inf.")
        if self.errors in ("robust", "cluster"):
            if math.inf != self.C or self.firth:
                raise OptionError(
                    f"{self.spelled('errors')} is for a fit with no penalty. Add --C inf, without --firth."
                )
            if self.errors == "cluster" and not self.group:
                raise OptionError("--errors cluster needs the column that names each row's cluster. Add --group COL.")
        if self.baseline and not self.is_unpenalised:
            raise OptionError("Under a penalty every level has a term, so there is no --baseline. Add --C inf.")

    def _conflict(self, first: str, second: str, remedy: str) -> OptionError:
        return OptionError(f"{self.spelled(first)} does not go with {self.spelled(second)}. {remedy}")


OPTIONS: dict[str, Option[Any]] = {name: own for name, own in vars(Options).items() if isinstance(own, Option)}

_DESCENT = "gradient descent, such as --solver minibatch"
_CERTIFIED = "the linear model with --solver auto"
_USED_BY = {  # for each option that only some trainers take: those trainers, and how an error names them
    "solver": (("descent", "mlp"), "--model linear or mlp"),
    "C": (("linear", "descent", "best"), "the linear model"),
    "l1_ratio": (("linear", "descent", "best"), "the linear model"),
    "plain": (("linear", "descent", "perceptron", "best"), "--model linear or perceptron"),
    "no_intercept": (("linear", "descent", "perceptron"), "--model linear or perceptron"),
    "family": (("linear", "mlp", "best"), "the linear model with --solver auto, or --model mlp"),
    "exposure": (("linear", "mlp", "best"), "the linear model with --solver auto, or --model mlp"),
    **dict.fromkeys(("increasing", "decreasing", "baseline", "errors"), (("linear",), _CERTIFIED)),
    **dict.fromkeys(("pair", "max_pairs"), (("linear", "best"), _CERTIFIED)),
    **dict.fromkeys(("embed", "embed_model"), (("linear", "descent", "mlp"), "--model linear or mlp")),
    "firth": (("linear",), _CERTIFIED),
    "cluster": (("linear",), f"{_CERTIFIED}; gradient descent can work from disk, with --memory"),
    "tol": (("linear", "descent", "best"), "the linear model"),
    "hidden": (("mlp", "best"), "--model mlp"),
    "k": (("knn", "best"), "--model knn"),
    "metric": (("knn", "best"), "--model knn"),
    "loss": (("descent",), f"the linear model with {_DESCENT}"),
    "rate": (("descent", "perceptron", "mlp", "best"), _DESCENT),
    "schedule": (("descent", "mlp", "best"), _DESCENT),
    "batch_size": (("descent", "mlp", "best"), _DESCENT),
    "epochs": (("descent", "perceptron", "mlp", "best"), _DESCENT),
}

_FOR_TAGS = {
    *("label", "tags", "drop", "weight", "group", "time", "number", "category", "text"),
    *("C", "plain", "ngrams", "vocabulary", "embed", "embed_model", "tol", "seed", "held_out", "memory"),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
