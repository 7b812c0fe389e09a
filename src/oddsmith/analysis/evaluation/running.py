"""Evaluate any number of rows in bounded memory."""

import math
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from oddsmith.analysis.evaluation.metrics import Evaluation, Outcomes, evaluate, macro_f1_of
from oddsmith.support.types import Array

MOST_ROWS = 2_000_000


class OutcomeTally(Protocol):
    """Gathers the outcomes of one kind of label."""

    @property
    def knows_a_label(self) -> bool: ...

    def add(self, part: Any) -> None: ...

    def evaluation(self) -> Evaluation: ...


class RunningOutcomes:
    """Gathers outcomes, batch after batch.

    Past `most_rows`, only a uniform sample is kept. Means and the confusion table still count every row.
    """

    def __init__(self, rates: Array, costs: Array | None, most_rows: int | None = None) -> None:
        self._rates, self._costs, self._most_rows = rates, costs, most_rows or MOST_ROWS
        self._kept: list[Outcomes] = []
        self._share, self._random = 1.0, np.random.default_rng(0)
        self._n_rows = self._n_kept = 0
        self._sums = np.zeros(7 if len(rates) == 1 else 2)
        self._confusion = np.zeros((len(rates),) * 2)

    @property
    def knows_a_label(self) -> bool:
        return self._n_rows > 0 if len(self._rates) == 1 else bool(self._confusion.any())

    def add(self, part: Outcomes) -> None:
        self._count(part)
        self._kept.append(part if self._share == 1 else self._thinned(part, self._share))
        self._n_rows += len(part.targets)
        self._n_kept += len(self._kept[-1].targets)
        while self._n_kept > self._most_rows:
            self._kept, self._share = [self._thinned(kept, 0.5) for kept in self._kept], self._share / 2
            self._n_kept = sum(len(kept.targets) for kept in self._kept)

    def _thinned(self, part: Outcomes, share: float) -> Outcomes:
        return part.take(self._random.random(len(part.targets)) < share)

    def _count(self, part: Outcomes) -> None:
        if len(self._rates) == 1:
            offsets = part.targets - self._rates[0]  # from the training mean, which spares the variance cancellation
            values = [part.losses, np.sqrt(part.losses), offsets, offsets**2, part.deviances, part.predicted]
        else:
            known = part.targets >= 0
            values = [np.where(known, part.losses, 0.0)]
            np.add.at(self._confusion, (part.targets[known], part.predicted[known]), part.weights[known])
        self._sums += [np.sum(part.weights * column) for column in (1.0, *values)]

    def _means(self) -> dict[str, float]:
        if len(self._rates) == 1:
            squares, misses, offset, offset_squares, deviance, predicted = self._sums[1:] / self._sums[0]
            variance = offset_squares - offset**2
            ratio = predicted / (offset + self._rates[0] or math.nan)
            means = {"rmse": math.sqrt(squares), "mae": misses, "deviance": deviance, "total_ratio": ratio}
            return means | ({"r2": 1 - squares / variance} if variance > 0 else {})
        (weight, loss), known = self._sums, self._confusion.sum()
        means = {"accuracy": self._confusion.trace() / weight, "log_loss": loss / known}
        means["macro_f1"] = macro_f1_of(self._confusion)
        return means if self._costs is None else means | {"cost": np.vdot(self._costs, self._confusion) / known}

    def evaluation(self) -> Evaluation:
        kept = Outcomes.join(self._kept)
        found = evaluate(kept._replace(weights=kept.weights / self._share), self._rates, self._costs)
        if self._share == 1:
            return found
        means = {name: float(mean) for name, mean in self._means().items() if name in found.measures}
        narrowing = 1.0 if kept.sample().has_groups else math.sqrt(self._share)  # more rows need not be more groups
        intervals = found.intervals.copy()
        for name in means.keys() & intervals.keys():
            low, high = (means[name] + narrowing * (end - found.measures[name]) for end in intervals[name])
            intervals[name] = low, high
        note = (
            "Any AUC, top-3 accuracy, coverage, calibration, curves and baselines come from a random "
            f"{self._n_kept:,} of the rows. The other measures count them all."
        )
        confusion = None if found.confusion is None else self._confusion
        exact: dict[str, Any] = means | {"intervals": intervals, "confusion": confusion}
        return replace(found, rows=self._n_rows, notes=(*found.notes, note), **exact)
