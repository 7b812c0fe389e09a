"""Means over weighted rows that may come in groups, and their 95% intervals."""

import math

import numpy as np

from oddsmith.analysis.uncertainty.estimates import NORMAL_REACH
from oddsmith.support.types import Array

ALONE = 0  # the group of a row that is in none
_STUDENT_SERIES = (2.372271, 2.822499, 2.555850, 1.589534)
# Cross-validated errors are correlated, so the usual intervals are too narrow, and most so on few rows (Bates, Hastie
# and Tibshirani, 2024). They are widened by up to this share, which fades from about this many rows.
_CROSS_WIDENING, _CROSS_ROWS = 0.4, 200

Interval = tuple[float, float]


def _student_quantile(degrees: float) -> float:
    """Fisher's series, which is within 1% from 2 degrees of freedom on, and spares `test` the import of SciPy."""
    return NORMAL_REACH + sum(term / degrees**power for power, term in enumerate(_STUDENT_SERIES, 1))


class Sample:
    """Weighted rows, seen as independent draws.

    The rows that share one of `groups` are one draw together. A row that is `ALONE` is as many draws as its count.
    `crossed` says that each row also trained the models that scored the others, as in cross-validation.
    """

    def __init__(self, weights: Array, groups: Array, counts: Array, *, crossed: bool = False) -> None:
        self.weights, self.shares = weights, weights / weights.sum()
        self._units = _number_units(groups)
        self._counts = counts if self._units is None else np.ones(self._units.max() + 1)
        if self._units is not None:
            self._counts[self._units[groups == ALONE]] = counts[groups == ALONE]
        self._unit_shares = self._by_unit(self.shares)
        self._leverages = self._unit_shares / self._counts  # one draw's share of the weight
        self.count = float(self._counts.sum())
        self.effective_count = 1 / float(np.sum(self._unit_shares * self._leverages))  # Kish's effective sample size
        self.reach = _student_quantile(max(self.effective_count - 1, 1))  # standard errors to either end of an interval
        if crossed:
            self.reach *= 1 + _CROSS_WIDENING / math.sqrt(1 + self.effective_count / _CROSS_ROWS)

    @property
    def has_groups(self) -> bool:
        return self._units is not None

    def _by_unit(self, values: Array) -> Array:
        return values if self._units is None else np.bincount(self._units, values)

    def mean(self, values: Array) -> float:
        return float(np.sum(self.shares * values))  # BLAS would wake its threads, and round by their number

    def std_error(self, values: Array) -> float:
        """The jackknife standard error of the mean.

        A dominant draw always lies near the mean, so it is taken to vary as much as the others.
        """
        deviations = self._by_unit(self.shares * (values - self.mean(values)))
        left_out = deviations / np.maximum(1 - self._leverages, 1e-12)
        jackknife = np.sum(left_out**2 / self._counts) * (1 - 1 / self.count)
        of_dominant = np.var(deviations / self._unit_shares) * self._leverages.max() ** 2
        return math.sqrt(max(jackknife, of_dominant))

    def interval(self, values: Array) -> Interval:
        """Student's interval for the mean, cut off below at 0."""
        mean, margin = self.mean(values), self.reach * self.std_error(values)
        return max(mean - margin, 0.0), mean + margin

    def loss_interval(self, losses: Array, worst: float = 0.0) -> Interval:
        """Student's, with room above for one more loss as large as the largest, or as `worst` (Fay and Feuer, 1997).

        A few large losses make up much of the mean, and a small sample often lacks them.
        """
        mean, error = self.mean(losses), self.std_error(losses)
        unseen = (max(float(losses.max()), worst) - mean) / (self.effective_count + 1)
        return max(mean - self.reach * error, 0.0), mean + unseen + self.reach * math.hypot(error, unseen)

    def bounded_interval(self, values: Array, least: float, most: float) -> Interval:
        """Wilson's, for the mean of values within these bounds. It leaves room for those that the sample lacks."""
        shares = (values - least) / (most - least or 1.0)
        low, high = self.share_interval(self.mean(shares), shares, self.effective_count)
        return float(least + low * (most - least)), float(least + high * (most - least))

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


def _number_units(groups: Array) -> Array | None:
    """A number for each group and each lone row, in order of appearance. None if no two rows share a group."""
    grouped = np.flatnonzero(groups != ALONE)
    ascending = np.sort(groups[grouped])
    if (ascending[1:] != ascending[:-1]).all():
        return None
    _, firsts, codes = np.unique(groups[grouped], return_index=True, return_inverse=True)
    leaders = np.arange(len(groups))
    leaders[grouped] = grouped[firsts][codes]
    return (np.cumsum(leaders == np.arange(len(groups))) - 1)[leaders]
