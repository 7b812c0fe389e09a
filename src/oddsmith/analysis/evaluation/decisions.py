"""Which class to choose, given the probabilities and what each mistake costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from oddsmith.core.probabilities import probabilities
from oddsmith.support.errors import OptionError
from oddsmith.support.types import Array

BALANCED = "balanced"
_ROUND_THRESHOLDS = np.arange(101) / 100
_RANKED_THRESHOLDS = 200  # these follow the scores, so that curves keep their detail when one class is rare
_TABLE_THRESHOLDS = np.arange(1, 10) / 10
_TABLE_SHARES = (0.01, 0.05, 0.1)


class Classes(Protocol):
    @property
    def classes(self) -> Sequence[str]: ...

    def position(self, text: str) -> int | None:
        """Which class this is a spelling of, if any."""


def cost_matrix(rules: Sequence[str], label: Classes, shares: Array) -> Array | None:
    """costs[true, predicted] from rules of the form TRUE:PREDICTED=NUMBER, or None if there are no rules.

    Other mistakes cost 1. "balanced" prices them so that every class counts alike, whatever its share of the rows.
    """
    if not rules:
        return None
    if not label.classes:
        raise OptionError("--cost prices mistakes between classes, but this is a regression. Leave out --cost.")
    costs = 1.0 - np.eye(len(shares))
    if BALANCED in rules:
        costs /= len(shares) * shares[:, None]
    for rule in rules:
        if rule != BALANCED:
            pair, _, price = rule.rpartition("=")
            mistake = _parse_pair(pair, rule, label)
            costs[mistake] = _parse_price(price, rule)
    return costs


def _parse_pair(pair: str, rule: str, label: Classes) -> tuple[int, int]:
    """A class's name may hold colons itself, so every colon is tried."""
    for colon in (at for at, mark in enumerate(pair) if mark == ":"):
        true, predicted = label.position(pair[:colon].strip()), label.position(pair[colon + 1 :].strip())
        if true is not None and predicted is not None:
            return true, predicted
    classes = label.classes
    raise OptionError(
        f"--cost {rule!r} does not name two classes. Write {BALANCED}, or TRUE:PREDICTED=NUMBER, such as "
        f"'{classes[-1]}:{classes[0]}=5'. The classes are: {', '.join(classes[:30])}{', ...' * (len(classes) > 30)}."
    )


def _parse_price(price: str, rule: str) -> float:
    try:
        if math.isfinite(value := float(price)):
            return value
    except ValueError:
        pass
    raise OptionError(f"--cost {rule!r} must end in a finite number, not {price!r}.")


def decide(scores: Array, costs: Array | None = None) -> Array:
    """Each row's class: the likeliest, or that of least expected cost. Of two that tie, the second is chosen."""
    if costs is None:
        return (scores[:, 0] >= 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)
    expected = probabilities(scores) @ costs
    return (expected[:, 1] <= expected[:, 0]).astype(np.intp) if len(costs) == 2 else expected.argmin(axis=1)


def likeliest(scores: Array, count: int) -> Array:
    """(rows, count): each row's likeliest classes, in order. The first is the one that `decide` picks with no costs."""
    if scores.shape[1] == 1:
        return np.column_stack([first := decide(scores), 1 - first])[:, :count]
    return np.argsort(-scores, axis=1, kind="stable")[:, :count]


def threshold_for(costs: Array | None) -> float | None:
    """The probability of the second of two classes from which `decide` picks it, if the costs amount to one."""
    if costs is None:
        return 0.5
    false_alarm, miss = costs[0, 1] - costs[0, 0], costs[1, 0] - costs[1, 1]
    return float(false_alarm / (false_alarm + miss)) if false_alarm > 0 and miss > 0 else None


@dataclass(frozen=True)
class Thresholds:
    """What happens when the second of two classes is chosen from each of a rising series of probabilities, 0 first.

    The counts are exact, and enough for ROC and precision-recall curves without keeping any row.
    """

    threshold: Array
    true_positives: Array
    false_positives: Array

    def __post_init__(self) -> None:
        if not self.threshold.shape == self.true_positives.shape == self.false_positives.shape == (len(self),):
            raise ValueError("thresholds and their counts differ in shape")

    def __len__(self) -> int:
        return len(self.threshold)

    @classmethod
    def count(cls, ascending: Array, positives: Array, negatives: Array, own: float | None) -> "Thresholds":
        """From sorted probabilities and the weight of each class at each. `own` is the threshold in use."""
        ranks = np.linspace(0, len(ascending) - 1, _RANKED_THRESHOLDS + 1).astype(np.intp)
        threshold = np.union1d(_ROUND_THRESHOLDS, np.append(ascending[ranks], own or 0.5))
        first = np.searchsorted(ascending, threshold)
        return cls(threshold, *(np.append(np.cumsum(part[::-1])[::-1], 0.0)[first] for part in (positives, negatives)))

    @property
    def flagged(self) -> Array:
        """The share of rows that are called positive."""
        called = self.true_positives + self.false_positives
        return called / called[0]

    @property
    def precision(self) -> Array:
        """NaN where nothing is flagged."""
        with np.errstate(invalid="ignore"):
            return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def recall(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self.true_positives / self.true_positives[0]

    @property
    def lift(self) -> Array:
        """How many times commoner the positive class is among the flagged rows than among all."""
        with np.errstate(invalid="ignore"):
            return self.precision / self.precision[0]

    def mean_cost(self, costs: Array) -> Array:
        hits, alarms = self.true_positives, self.false_positives
        misses, passes = hits[0] - hits, alarms[0] - alarms
        return costs.ravel() @ np.array([passes, alarms, misses, hits]) / (hits[0] + alarms[0])

    def table(self, costs: Array | None) -> list[dict[str, float]]:
        """The lines worth reading: round thresholds, the one in use, and those that flag only the top rows."""
        columns = {name: getattr(self, name) for name in ("threshold", "flagged", "precision", "recall", "lift")}
        if costs is not None:
            columns["cost"] = self.mean_cost(costs)
        shown = np.isin(self.threshold, np.append(_TABLE_THRESHOLDS, threshold_for(costs) or 0.5))
        if self.precision[0] < _TABLE_THRESHOLDS[0]:  # a rare class, whose rows round thresholds would all miss
            shown[[np.abs(self.flagged - share).argmin() for share in _TABLE_SHARES]] = True
        lines = np.flatnonzero(shown & np.isfinite(self.lift))
        return [{name: float(column[line]) for name, column in columns.items()} for line in lines]
