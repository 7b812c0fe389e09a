"""How good predictions are, with 95% intervals."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from oddsmith.analysis.evaluation import tables
from oddsmith.analysis.evaluation.calibration import Reliability
from oddsmith.analysis.evaluation.class_curves import count_curves, grades_of
from oddsmith.analysis.evaluation.decisions import Thresholds, decide, threshold_for
from oddsmith.analysis.evaluation.intervals import ALONE, Interval, Sample
from oddsmith.analysis.tables import Section, Tabular
from oddsmith.core.probabilities import log_probabilities, probabilities
from oddsmith.support.types import Array

if TYPE_CHECKING:
    import polars as pl

MEASURES = (
    "accuracy",
    "top_3_accuracy",
    "micro_f1",
    "macro_f1",
    "log_loss",
    "auc",
    "cost",
    "calibration_error",
    "rmse",
    "mae",
    "r2",
    "deviance",
    "total_ratio",
    "coverage",
)
_REQUIRED_CONFIDENCES = (0.0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True, repr=False)
class Evaluation(Tabular):
    """A model's results on labelled rows. Measures that do not apply are None."""

    titles = tables.TITLES
    _of_groups: ClassVar[tuple[str, ...]] = ("accuracy", "log_loss", "auc", "cost", "rmse", "mae", "total_ratio")
    _not_in_brief: ClassVar[tuple[str, ...]] = ("top_3_accuracy", "macro_f1")

    rows: int
    accuracy: float | None = None
    log_loss: float | None = None
    auc: float | None = None
    cost: float | None = None
    calibration_error: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    deviance: float | None = None  # the mean, by the model's family
    total_ratio: float | None = None  # the total predicted over the total observed
    coverage: float | None = None  # the share of labels inside their prediction intervals
    top_3_accuracy: float | None = None  # the share of labels among the three likeliest, of over three classes
    micro_f1: float | None = None  # of tags, all counted together
    macro_f1: float | None = None  # the mean over the classes or tags that occur or are predicted
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    baseline: dict[str, float] = field(default_factory=dict)  # of a model that knows only the labels
    costs: Array | None = None
    confusion: Array | None = None  # weight by true and predicted class
    thresholds: Thresholds | None = None
    class_curves: Array | None = None  # of over two classes; see `count_curves`
    reliability: Reliability | None = None
    by_confidence: Array | None = None  # of over two classes; see `_by_confidence`
    notes: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()  # in the order of `confusion`
    split: str = ""  # how the rows were held out, if they are training's
    by: str = ""  # the column whose values name the `groups`
    groups: dict[str, "Evaluation"] = field(default_factory=dict)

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
        if self.by_confidence is not None:
            names = "confidence", "kept", "accuracy"
            plain["by_confidence"] = [dict(zip(names, line, strict=True)) for line in self.by_confidence.tolist()]
        if self.by:
            plain |= {"by": self.by, "groups": [{"group": name, **own.to_dict()} for name, own in self.groups.items()]}
        return plain

    def to_frame(self) -> "pl.DataFrame":
        """A row for each measure, with its 95% interval and baseline. With `by`, those of each group."""
        import polars as pl

        lines = [
            (group, own.rows, name, value, *own.intervals.get(name, (None, None)), own.baseline.get(name))
            for group, own in (self.groups or {"": self}).items()
            for name, value in own.measures.items()
        ]
        figures = dict.fromkeys(("value", "low", "high", "baseline"), float)
        frame = pl.DataFrame(lines, {"group": str, "rows": int, "measure": str, **figures}, orient="row")
        return frame if self.by else frame.drop("group", "rows")

    def brief(self) -> Section:
        """The main measures, as `train` prints them."""
        return tables.measures_section(self, self._not_in_brief)

    def sections(self) -> list[Section]:
        sections = [tables.measures_section(self), *self._details()]
        if self.by:
            shown = [name for name in self._of_groups if name in self.measures]
            sections.append(tables.groups_section(self.by, self.groups, shown))
        return sections

    def _details(self) -> Iterator[Section]:
        if self.confusion is None:
            return
        classes = self.classes or tuple(map(str, range(len(self.confusion))))
        yield tables.confusion_section(self.confusion, classes)
        if self.by_confidence is not None:
            yield tables.confidence_section(self.by_confidence)
        if self.thresholds is not None:
            yield tables.thresholds_section(self.thresholds.table(self.costs), threshold_for(self.costs), classes[1])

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
    groups: Array  # these two are as for `Sample`
    counts: Array
    guesses: Array  # the rest are for a regression. This is the baseline's estimate
    deviances: Array
    guess_deviances: Array
    covered: Array  # 1 if the label is inside its prediction interval, 0 if not, and NaN if there is none
    ranks: Array  # for classes again: how many others are at least as likely as the true one

    @classmethod
    def of(cls, scores: Array, targets: Array, weights: Array, rates: Array, costs: Array | None = None) -> "Outcomes":
        """The outcomes of independent rows. `rates` is as for `evaluate`; a regression's `scores` are estimates."""
        groups, counts = np.full(len(targets), ALONE, np.uint64), np.ones(len(targets))
        unused = np.empty((len(targets), 0))  # takes no memory, yet can be indexed and joined by row
        if len(rates) == 1:
            estimates = scores[:, 0]
            squares = (estimates - targets) ** 2
            guesses, covered = np.full(len(targets), rates[0]), np.full(len(targets), np.nan)
            return cls(
                targets=targets,
                weights=weights,
                predicted=estimates,
                losses=squares,
                confidence=estimates,
                likeliest=estimates,
                grades=grades_of(scores),
                groups=groups,
                counts=counts,
                guesses=guesses,
                deviances=squares,
                guess_deviances=(guesses - targets) ** 2,
                covered=covered,
                ranks=unused,
            )
        classes, logs = targets.astype(np.intp), log_probabilities(scores)
        losses = -np.take_along_axis(logs, classes[:, None], axis=1)[:, 0]
        confidence = scores[:, 0] if scores.shape[1] == 1 else np.exp(logs.max(axis=1))
        likeliest = decide(scores)
        chosen = likeliest if costs is None else decide(scores, costs)
        ranks = np.count_nonzero(logs >= -losses[:, None], axis=1) - 1
        return cls(
            targets=classes,
            weights=weights,
            predicted=chosen,
            losses=losses,
            confidence=confidence,
            likeliest=likeliest,
            grades=grades_of(logs),
            groups=groups,
            counts=counts,
            guesses=unused,
            deviances=unused,
            guess_deviances=unused,
            covered=unused,
            ranks=ranks,
        )

    def sample(self, *, crossed: bool = False) -> Sample:
        return Sample(self.weights, self.groups, self.counts, crossed=crossed)

    @classmethod
    def join(cls, parts: Iterable["Outcomes"]) -> "Outcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self))


def evaluate(outcomes: Outcomes, rates: Array, costs: Array | None = None, *, crossed: bool = False) -> Evaluation:
    """Measure the outcomes, and those of a baseline.

    `rates` is all that the baseline knows: each class's share in training or, alone, a regression's mean label.
    A target of -1 among classes is one that the model has never seen. It counts against the accuracies alone.
    `crossed` is as for `Sample`.
    """
    sample = outcomes.sample(crossed=crossed)
    if len(rates) == 1:
        return _evaluate_measurements(outcomes, sample)
    if (known := outcomes.targets >= 0).all():
        rest = _evaluate_classes(outcomes, sample, rates, costs)
    else:
        of_known = outcomes.take(known)
        rest = _evaluate_classes(of_known, of_known.sample(crossed=crossed), rates, costs)
    found: dict[str, Any] = {}
    intervals, baseline, commonest = {}, {}, np.argsort(-rates, kind="stable")
    found["accuracy"], intervals["accuracy"] = sample.share(outcomes.predicted == outcomes.targets)
    baseline["accuracy"] = sample.share(outcomes.targets == commonest[0])[0]
    if len(rates) > 2:
        found["by_confidence"] = _by_confidence(outcomes)
    if len(rates) > 3:
        found["top_3_accuracy"], intervals["top_3_accuracy"] = sample.share(known & (outcomes.ranks < 3))
        baseline["top_3_accuracy"] = sample.mean(np.isin(outcomes.targets, commonest[:3]))
    return replace(
        rest, rows=len(known), **found, intervals=intervals | rest.intervals, baseline=baseline | rest.baseline
    )


def _by_confidence(outcomes: Outcomes) -> Array:
    """A line for each probability that the likeliest class must reach: that, the share of rows kept, their accuracy."""
    right, lines = outcomes.likeliest == outcomes.targets, []
    for required in _REQUIRED_CONFIDENCES:
        if (kept := outcomes.confidence >= required).any():
            weight = outcomes.weights[kept].sum()
            lines.append([required, weight / outcomes.weights.sum(), outcomes.weights[kept & right].sum() / weight])
    return np.array(lines)


def macro_f1(hits: Array, actual: Array, called: Array) -> float:
    """From each class's weight of rows: rightly predicted, truly of it, and predicted to be. It skips absent ones."""
    present = actual + called > 0
    return float(np.mean(2 * hits[present] / (actual + called)[present]))


def macro_f1_of(confusion: Array) -> float:
    return macro_f1(confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0))


def macro_f1_interval(
    sample: Sample, counts: tuple[Array, Array, Array], summed: Callable[[Array, Array], Array]
) -> Interval:
    """The interval of the macro F1, by the delta method. `counts` are as for `macro_f1`.

    Given what a hit of each class adds to the score and what each mention of it, as a label or as a prediction, takes
    away, `summed` gives each row's part.
    """
    hits, mentions = counts[0], counts[1] + counts[2]
    scale = sample.weights.sum() / np.count_nonzero(mentions) / np.where(mentions > 0, mentions, np.inf)
    scores = 2 * hits / np.where(mentions > 0, mentions, np.inf)
    return sample.share_interval(macro_f1(*counts), summed(2 * scale, scores * scale), sample.effective_count)


def _evaluate_classes(outcomes: Outcomes, sample: Sample, shares: Array, costs: Array | None) -> Evaluation:
    classes, weights, predicted, losses, confidence, likeliest, grades, *_ = outcomes
    n_classes = len(shares)
    confusion = np.bincount(classes * n_classes + predicted, weights, n_classes**2).reshape(n_classes, n_classes)
    present = confusion.sum(axis=1) / confusion.sum()
    found: dict[str, Any] = {"macro_f1": macro_f1_of(confusion), "log_loss": sample.mean(losses)}
    of_a_miss = -math.log(max(-math.expm1(-found["log_loss"]), 1e-300))  # at the usual confidence
    intervals = {"log_loss": sample.loss_interval(losses, max(of_a_miss, found["log_loss"] + 1))}
    intervals["macro_f1"] = macro_f1_interval(
        sample,
        (confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)),
        lambda of_hit, of_mention: (
            of_hit[classes] * (predicted == classes) - of_mention[classes] - of_mention[predicted]
        ),
    )
    guessed = np.arange(n_classes) == shares.argmax()
    baseline = {"macro_f1": macro_f1(present * guessed, present, guessed), "log_loss": float(-present @ np.log(shares))}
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
        found["cost"], intervals["cost"] = sample.mean(paid), sample.bounded_interval(paid, costs.min(), costs.max())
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


def _evaluate_measurements(outcomes: Outcomes, sample: Sample) -> Evaluation:
    truth, weights, predicted, squares = outcomes[:4]
    misses = np.abs(predicted - truth)
    r2, deviations = r_squared(truth, predicted, weights), (truth - sample.mean(truth)) ** 2
    low, high = sample.loss_interval(squares)
    intervals = {"rmse": (math.sqrt(low), math.sqrt(high)), "mae": sample.interval(misses)}
    if (variance := sample.mean(deviations)) > 0:
        margin = sample.reach * sample.std_error(squares - (1 - r2) * deviations) / variance
        # Near R² = 0 that margin vanishes, and what is left is the squared error of the labels' own mean.
        margin = math.hypot(margin, sample.reach**2 / sample.effective_count)
        intervals["r2"] = (r2 - margin, min(r2 + margin, 1.0))
    usual = outcomes.guesses
    baseline = {
        "rmse": math.sqrt(sample.mean((truth - usual) ** 2)),
        "mae": sample.mean(np.abs(truth - usual)),
        "r2": r_squared(truth, usual, weights),
    }
    found: dict[str, Any] = {}
    if np.isfinite(outcomes.deviances).all():
        found["deviance"], baseline["deviance"] = sample.mean(outcomes.deviances), sample.mean(outcomes.guess_deviances)
        intervals["deviance"] = sample.loss_interval(outcomes.deviances)
    else:
        found["notes"] = ("There is no deviance, since some labels lie outside the domain of the model's family.",)
    if truth.min() >= 0 and (observed := sample.mean(truth)) > 0:
        found["total_ratio"] = ratio = sample.mean(predicted) / observed
        margin = sample.reach * sample.std_error(predicted - ratio * truth) / observed
        intervals["total_ratio"] = max(ratio - margin, 0.0), ratio + margin
        baseline["total_ratio"] = sample.mean(usual) / observed
    if not np.isnan(outcomes.covered).any():
        found["coverage"], intervals["coverage"] = sample.share(outcomes.covered == 1)
    return Evaluation(
        len(truth),
        **found,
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
