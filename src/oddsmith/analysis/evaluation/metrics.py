"""How good predictions are, with 95% intervals."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from oddsmith.analysis.evaluation.calibration import Reliability
from oddsmith.analysis.evaluation.class_curves import count_curves, grades_of
from oddsmith.analysis.evaluation.decisions import Thresholds, decide, threshold_for
from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH
from oddsmith.core.probabilities import log_probabilities, probabilities
from oddsmith.support.types import Array

MEASURES = ("accuracy", "log_loss", "auc", "cost", "calibration_error", "rmse", "mae", "r2")
_STUDENT_SERIES = (2.372271, 2.822499, 2.555850, 1.589534)

Interval = tuple[float, float]


@dataclass(frozen=True)
class Evaluation:
    """A model's results on labelled rows. Measures that do not apply are None."""

    rows: int
    accuracy: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    cost: float | None = None
    calibration_error: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict, repr=False)
    baseline: dict[str, float] = field(default_factory=dict, repr=False)  # of a model that knows only the labels
    costs: Array | None = field(default=None, repr=False)
    confusion: Array | None = field(default=None, repr=False)  # weight by true and predicted class
    thresholds: Thresholds | None = field(default=None, repr=False)
    class_curves: Array | None = field(default=None, repr=False)  # of over two classes; see `count_curves`
    reliability: Reliability | None = field(default=None, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)

    @property
    def measures(self) -> dict[str, float]:
        return {name: value for name in MEASURES if (value := getattr(self, name)) is not None}

    def to_dict(self) -> dict[str, Any]:
        """What `oddsmith test --json` prints."""
        plain = {"rows": self.rows, **self.measures, "intervals": self.intervals, "baseline": self.baseline}
        if self.confusion is not None:
            plain["confusion"] = self.confusion.tolist()
            if len(self.confusion) == 2:
                plain["auc"] = self.auc
        if self.thresholds is not None:
            plain["thresholds"] = self.thresholds.table(self.costs)
        return plain

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]


class Outcomes(NamedTuple):
    """The few numbers per row that the measures need."""

    targets: Array
    weights: Array
    predicted: Array  # the chosen class, or the estimate
    losses: Array  # log loss, or squared error
    confidence: Array  # the second of two classes' score; among more, the likeliest's probability
    likeliest: Array
    grades: Array  # each class's probability, roughly

    @classmethod
    def of(cls, scores: Array, targets: Array, weights: Array, rates: Array, costs: Array | None = None) -> "Outcomes":
        """`rates` is as for `evaluate`."""
        if len(rates) == 1:
            estimates = scores[:, 0]
            return cls(targets, weights, estimates, (estimates - targets) ** 2, estimates, estimates, grades_of(scores))
        classes, logs = targets.astype(np.intp), log_probabilities(scores)
        losses = -np.take_along_axis(logs, classes[:, None], axis=1)[:, 0]
        confidence = scores[:, 0] if scores.shape[1] == 1 else np.exp(logs.max(axis=1))
        likeliest = decide(scores)
        chosen = likeliest if costs is None else decide(scores, costs)
        return cls(classes, weights, chosen, losses, confidence, likeliest, grades_of(logs))

    @classmethod
    def join(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))


def _student_quantile(degrees: int) -> float:
    """Fisher's series, which is within 1% from 2 degrees of freedom on, and spares `test` the import of SciPy."""
    return NORMAL_REACH + sum(term / degrees**power for power, term in enumerate(_STUDENT_SERIES, 1))


class Sample:
    """Means over weighted rows, and their standard errors. Rows of one group need not be independent."""

    def __init__(self, weights: Array, groups: Array | None = None) -> None:
        self.weights, self.groups = weights, groups
        self.shares = weights / weights.sum()
        independent = self._by_group(self.shares)
        self.count = int(np.count_nonzero(independent))
        self.effective_count = 1 / float(np.sum(independent**2))
        self.reach = _student_quantile(max(self.count - 1, 1))  # standard errors to either end of an interval

    def _by_group(self, values: Array) -> Array:
        return values if self.groups is None else np.bincount(self.groups, values)

    def mean(self, values: Array) -> float:
        return float(np.sum(self.shares * values))  # BLAS would wake its threads, and round by their number

    def std_error(self, values: Array) -> float:
        deviations = self._by_group(self.shares * (values - self.mean(values)))
        return math.sqrt(np.sum(deviations**2) * self.count / max(self.count - 1, 1))

    def interval(self, values: Array, floor: float = 0.0) -> Interval:
        mean, margin = self.mean(values), self.reach * self.std_error(values)
        return max(mean - margin, floor), mean + margin

    def share(self, happened: Array) -> tuple[float, Interval]:
        share = float(self.weights[happened].sum() / self.weights.sum())  # exact for whole weights, unlike `mean`
        return share, self.share_interval(share, happened, self.effective_count)

    def share_interval(self, share: float, influence: Array, fallback: float) -> Interval:
        """Wilson's interval, at the number of trials that has this standard error, or `fallback` if that is 0."""
        spread, variance = share * (1 - share), self.std_error(influence) ** 2
        slack = self.reach**2 * (variance / spread if min(spread, variance) > 1e-14 else 1 / fallback)
        margin = math.sqrt(max(slack * spread, 0.0) + slack**2 / 4)
        low, high = ((share + slack / 2 + side * margin) / (1 + slack) for side in (-1, 1))
        return max(low, 0.0), min(high, 1.0)


def evaluate(outcomes: Outcomes, rates: Array, costs: Array | None = None, groups: Array | None = None) -> Evaluation:
    """`rates` is all that the baseline knows: each class's share in training or, alone, a regression's mean label.

    A target of -1 among classes is one that the model has never seen. It counts against the accuracy, and nowhere else.
    """
    if len(rates) == 1:
        return _evaluate_measurements(outcomes, rates[0], groups)
    if (known := outcomes.targets >= 0).all():
        return _evaluate_classes(outcomes, rates, costs, groups)
    rest = _evaluate_classes(outcomes.take(known), rates, costs, None if groups is None else groups[known])
    sample = Sample(outcomes.weights, groups)
    accuracy, interval = sample.share(outcomes.predicted == outcomes.targets)
    return replace(
        rest,
        rows=len(known),
        accuracy=accuracy,
        intervals=rest.intervals | {"accuracy": interval},
        baseline=rest.baseline | {"accuracy": sample.mean(outcomes.targets == rates.argmax())},
    )


def _evaluate_classes(outcomes: Outcomes, shares: Array, costs: Array | None, groups: Array | None) -> Evaluation:
    classes, weights, predicted, losses, confidence, likeliest, grades = outcomes
    sample, n_classes = Sample(weights, groups), len(shares)
    confusion = np.bincount(classes * n_classes + predicted, weights, n_classes**2).reshape(n_classes, n_classes)
    present = confusion.sum(axis=1) / confusion.sum()
    accuracy, interval = sample.share(predicted == classes)
    found: dict[str, Any] = {"accuracy": accuracy, "log_loss": sample.mean(losses)}
    intervals = {"accuracy": interval, "log_loss": sample.interval(losses)}
    baseline = {"accuracy": float(present[shares.argmax()]), "log_loss": float(-present @ np.log(shares))}
    if n_classes > 2:
        reliability = Reliability.of_probabilities(confidence, likeliest == classes, weights)
        found["class_curves"] = count_curves(grades, classes, weights) if grades.size else None
    else:
        reliability = Reliability.of_probabilities(probabilities(confidence[:, None])[:, 1], classes, weights)
        if present.all():
            found["auc"], intervals["auc"], found["thresholds"] = _rank(outcomes, sample, threshold_for(costs))
            baseline["auc"] = 0.5
    if costs is not None:
        paid = costs[classes, predicted]
        found["cost"], intervals["cost"] = sample.mean(paid), sample.interval(paid, floor=float(costs.min()))
        baseline["cost"] = float(present @ costs[:, (shares @ costs).argmin()])
    return Evaluation(
        len(classes),
        **found,
        calibration_error=reliability.error,
        intervals=intervals,
        baseline=baseline,
        costs=costs,
        confusion=confusion,
        reliability=reliability,
    )


def _rank(outcomes: Outcomes, sample: Sample, threshold: float | None) -> tuple[float, Interval, Thresholds]:
    """The area under the ROC curve with DeLong's standard error, and the counts at each threshold."""
    positive = outcomes.targets == 1
    distinct, place = np.unique(outcomes.confidence, return_inverse=True)
    positives, negatives = (np.bincount(place, outcomes.weights * side) for side in (positive, ~positive))
    beaten = (np.cumsum(negatives) - negatives / 2) / negatives.sum()  # a tie counts half
    beating = 1 - (np.cumsum(positives) - positives / 2) / positives.sum()
    auc, rate = min(float(np.sum(positives * beaten) / positives.sum()), 1.0), sample.mean(positive)
    influence = np.where(positive, (beaten[place] - auc) / rate, (beating[place] - auc) / (1 - rate))
    interval = sample.share_interval(auc, influence, sample.effective_count * min(rate, 1 - rate))
    return auc, interval, Thresholds.count(probabilities(distinct[:, None])[:, 1], positives, negatives, threshold)


def _evaluate_measurements(outcomes: Outcomes, usual: float, groups: Array | None) -> Evaluation:
    truth, weights, predicted, squares = outcomes[:4]
    sample, misses = Sample(weights, groups), np.abs(predicted - truth)
    r2, deviations = r_squared(truth, predicted, weights), (truth - sample.mean(truth)) ** 2
    low, high = sample.interval(squares)
    intervals = {"rmse": (math.sqrt(low), math.sqrt(high)), "mae": sample.interval(misses)}
    if (variance := sample.mean(deviations)) > 0:
        margin = sample.reach * sample.std_error(squares - (1 - r2) * deviations) / variance
        intervals["r2"] = (r2 - margin, min(r2 + margin, 1.0))
    baseline = {
        "rmse": math.sqrt(sample.mean((truth - usual) ** 2)),
        "mae": sample.mean(np.abs(truth - usual)),
        "r2": r_squared(truth, np.full_like(truth, usual), weights),
    }
    return Evaluation(
        len(truth),
        rmse=math.sqrt(sample.mean(squares)),
        mae=sample.mean(misses),
        r2=r2,
        intervals=intervals,
        baseline=baseline,
        reliability=Reliability.of_measurements(predicted, truth, weights),
    )


def r_squared(truth: Array, predicted: Array, weights: Array) -> float:
    """The share of the variance that is explained. A constant truth scores 1 if met exactly, else 0."""
    missed = weights @ (truth - predicted) ** 2
    spread = weights @ (truth - np.average(truth, weights=weights)) ** 2
    return float(1 - missed / spread) if spread > 0 else float(missed == 0)
