"""How good predictions of tags are. Each tag has a score of its own, which is its log odds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oddsmith.analysis import formats
from oddsmith.analysis.evaluation.calibration import Reliability
from oddsmith.analysis.evaluation.intervals import ALONE, Sample
from oddsmith.analysis.evaluation.metrics import Evaluation, macro_f1, macro_f1_interval
from oddsmith.analysis.tables import Section
from oddsmith.support.types import Array

_MOST_TAG_LINES = 100
_LEAST_SCORE = -80.0  # whose odds against still fit in a float32


def tag_probabilities(scores: Array) -> Array:
    return 1 / (1 + np.exp(-np.maximum(scores, _LEAST_SCORE)))


def tag_losses(scores: Array, truth: Array) -> Array:
    """Each row's log loss, summed over the tags."""
    against = np.where(truth, -scores, scores)
    return (np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))).sum(axis=1)


@dataclass(frozen=True, repr=False, kw_only=True)
class TagEvaluation(Evaluation):
    """Its `accuracy` is the share of rows whose tags are all right, and its `log_loss` is summed over the tags."""

    titles = Evaluation.titles | {"accuracy": "exact match"}
    _of_groups = ("micro_f1", "macro_f1", "log_loss")
    _not_in_brief = ()

    tags: tuple[str, ...]
    counts: Array  # (3, tags), the weight of rows: rightly given the tag, having it, and given it
    tag_thresholds: Array

    def __post_init__(self) -> None:
        if self.counts.shape != (3, len(self.tags)) or self.tag_thresholds.shape != (len(self.tags),):
            raise ValueError("the counts do not match the tags")

    @property
    def by_tag(self) -> list[dict[str, Any]]:
        """Each tag's measures. One whose denominator is 0 is None."""
        return [
            {
                "tag": tag,
                "rows": actual,
                "precision": hits / called if called else None,
                "recall": hits / actual if actual else None,
                "f1": 2 * hits / (actual + called) if actual + called else None,
                "threshold": threshold,
            }
            for tag, hits, actual, called, threshold in zip(
                self.tags, *self.counts.tolist(), self.tag_thresholds.tolist(), strict=True
            )
        ]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"by_tag": self.by_tag}

    def _details(self) -> Iterator[Section]:
        shown = sorted(self.by_tag, key=lambda line: -line["rows"])[:_MOST_TAG_LINES]
        detail = (
            f"the {len(shown)} commonest (--json has them all)" if len(shown) < len(self.tags) else "commonest first"
        )
        lines = [[line["tag"], *formats.tag_cells(line)] for line in shown]
        yield Section("Tags", detail, ["", "rows", "precision", "recall", "F1", "threshold"], "<>>>>>", lines)


class TagOutcomes(NamedTuple):
    """A few numbers for each row, and for each *mention*: a tag that a row has, or is given, or both."""

    weights: Array
    losses: Array
    n_unseen: Array  # of the row's tags, those that the model has never seen
    groups: Array  # these two are as for `Sample`
    counts: Array
    n_mentions: Array
    tags: Array  # these three are by mention, one row's after another's
    actual: Array
    called: Array
    predicted: Array  # these three are the bins of a `Reliability`
    observed: Array
    bin_weights: Array

    @classmethod
    def of(cls, scores: Array, targets: Array, weights: Array, thresholds: Array) -> "TagOutcomes":
        """Of independent rows. `targets` are those of a label of tags. `thresholds` may differ by row."""
        chances, truth = tag_probabilities(scores), targets[:, :-1] > 0
        called = chances >= thresholds
        mentioned = truth | called
        bins = Reliability.of_probabilities(chances.ravel(), truth.ravel(), weights.repeat(scores.shape[1]))
        return cls(
            weights,
            tag_losses(scores, truth),
            targets[:, -1].copy(),
            np.full(len(scores), ALONE, np.uint64),
            np.ones(len(scores)),
            mentioned.sum(axis=1),
            np.nonzero(mentioned)[1].astype(np.int32),
            truth[mentioned],
            called[mentioned],
            bins.predicted,
            bins.observed,
            bins.weight,
        )

    @classmethod
    def join(cls, parts: Iterable["TagOutcomes"]) -> "TagOutcomes":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: Array) -> "TagOutcomes":
        """The outcomes of some rows, without the calibration bins, which cannot be split by row."""
        ends, sizes = self.n_mentions.cumsum()[rows], self.n_mentions[rows]
        mentions = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
        by_row, by_mention, bins = self[:6], self[6:9], self[9:]
        return TagOutcomes(
            *(own[rows] for own in by_row), *(own[mentions] for own in by_mention), *(own[:0] for own in bins)
        )


class TagTally:
    """The outcomes of batch after batch. `rates` is all that the baseline knows: each tag's share in training."""

    def __init__(self, tags: tuple[str, ...], rates: Array, thresholds: Array) -> None:
        self._tags, self._rates, self._thresholds = tags, rates, thresholds
        self._parts: list[TagOutcomes] = []

    @property
    def knows_a_label(self) -> bool:
        return any(part.actual.any() for part in self._parts)

    def add(self, part: TagOutcomes) -> None:
        self._parts.append(part)

    def evaluation(self, *, crossed: bool = False) -> TagEvaluation:
        """A tag that training never saw is a miss in the micro F1 and the accuracy. `crossed` is as for `Sample`."""
        found = TagOutcomes.join(self._parts)
        sample, n_rows = Sample(found.weights, found.groups, found.counts, crossed=crossed), len(found.weights)
        owners, is_hit = np.arange(n_rows).repeat(found.n_mentions), found.actual & found.called
        hits, actual, called = counts = np.array(
            [
                np.bincount(found.tags, found.weights[owners] * kind, len(self._tags))
                for kind in (is_hit, found.actual, found.called)
            ]
        )

        def by_row(values: Array) -> Array:
            return np.bincount(owners, values, n_rows)

        row_hits, row_mentions = by_row(is_hit), by_row(1.0 + is_hit) + found.n_unseen
        micro_f1 = 2 * sample.mean(row_hits) / (usual := sample.mean(row_mentions))
        accuracy, of_accuracy = sample.share(2 * row_hits == row_mentions)
        of_micro_f1 = (2 * row_hits - micro_f1 * row_mentions) / usual
        intervals = {
            "accuracy": of_accuracy,
            "micro_f1": sample.share_interval(micro_f1, of_micro_f1, sample.effective_count),
            "macro_f1": macro_f1_interval(
                sample,
                (hits, actual, called),
                lambda of_hit, of_mention: by_row(of_hit[found.tags] * is_hit - of_mention[found.tags] * (1 + is_hit)),
            ),
            "log_loss": sample.loss_interval(found.losses),
        }
        guessed = self._best_guess()
        agreed, n_tags = by_row(found.actual & guessed[found.tags]), by_row(found.actual) + found.n_unseen
        shares, rates = actual / found.weights.sum(), self._rates.clip(1e-12, 1 - 1e-12)
        baseline = {
            "accuracy": sample.mean(2 * agreed == n_tags + guessed.sum()),
            "micro_f1": 2 * sample.mean(agreed) / sample.mean(n_tags + guessed.sum()),
            "macro_f1": macro_f1(shares * guessed, shares, guessed),
            "log_loss": float(-shares @ np.log(rates) - (1 - shares) @ np.log1p(-rates)),
        }
        bins = found.predicted, found.observed, found.bin_weights
        reliability = Reliability.of_probabilities(*bins) if len(found.predicted) else None
        return TagEvaluation(
            n_rows,
            accuracy=accuracy,
            micro_f1=micro_f1,
            macro_f1=macro_f1(hits, actual, called),
            log_loss=sample.mean(found.losses),
            calibration_error=reliability.error if reliability else None,
            intervals=intervals,
            baseline=baseline,
            reliability=reliability,
            tags=self._tags,
            counts=counts,
            tag_thresholds=self._thresholds,
        )

    def _best_guess(self) -> Array:
        """The commonest few tags, as many as give the best micro F1 if every row is given them."""
        order = np.argsort(-self._rates, kind="stable")
        scores = self._rates[order].cumsum() / (self._rates.sum() + np.arange(1, len(order) + 1))
        return np.isin(np.arange(len(order)), order[: scores.argmax() + 1])
