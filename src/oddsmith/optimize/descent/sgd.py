"""A run of gradient descent: what it decides from its first rows, and its course from epoch to epoch.

Given a rate, it takes textbook steps on the raw columns. Otherwise it scales the columns, searches for a rate, and
anneals and averages if its steps are noisy. It holds no rows, so it can be saved and resumed exactly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from oddsmith.core.shards import Shard, add_up
from oddsmith.optimize.descent.attainable import attainable_objective
from oddsmith.optimize.descent.curves import (
    SETTLED,
    Diagnosis,
    describe_divergence,
    diagnose,
    has_stalled,
    is_diverging,
    smoothed,
)
from oddsmith.optimize.descent.objective import Coefficients, Epoch, MeanObjective
from oddsmith.optimize.descent.rows import ROW_WORK
from oddsmith.optimize.descent.scaling import Scaler, Scaling, shard_moments
from oddsmith.optimize.descent.schedules import Schedule, epoch_order
from oddsmith.optimize.descent.stepper import Stepper
from oddsmith.optimize.descent.steps import FULL_BATCH, NEVER, EpochPlan
from oddsmith.optimize.descent.updates import ADAM, PLAIN, Rule
from oddsmith.support.errors import DivergenceError
from oddsmith.support.threads import parallel_map

_CACHED_CELLS = 2**16
_MOST_RETREATS = 30  # times that one epoch may be undone and taken again at a lower rate
_ROUNDING = 1e-14  # of the starting objective
_GROWTH = 1.1  # of exact steps, after one that gained
_YOUNG_ROWS = 100  # a stream that has seen fewer may start again
_WORTH_THREADS = 400_000  # entries in a trial's epoch; on fewer, threads only wait for each other's Python
_ANNEALING_STEPS, _WARMING_STEPS = 300, 1000
_NEGLIGIBLE = 1e-6  # of the objective without weights; where the optimum is 0, no share of it can be reached
_TRIAL_STEPS = 20
_MOST_TRIALS = 80


class RateSearch(NamedTuple):
    rate: float
    curves: dict[float, list[float]]  # for each rate tried, from high to low, the objective over a short run


class RowTotals(NamedTuple):
    n_rows: int
    n_entries: int
    weight: float
    target_sum: float

    @staticmethod
    def of(shards: Sequence[Shard]) -> "RowTotals":
        each = ((len(s.targets), s.matrix.n_entries, s.weights.sum(), s.weights @ s.targets) for s in shards)
        return RowTotals(*add_up(each))


@dataclass(frozen=True)
class SGDSettings:
    """What the user has asked of a descent. None leaves a choice to the run."""

    objective: MeanObjective
    rule: Rule
    batch_size: int = 100  # or FULL_BATCH
    rate: float | None = None
    schedule: str | None = None
    horizon: float | None = None  # in epochs
    average_after: int | None = None  # rows; NEVER for no averaging
    weight_decay: float = 0.0
    intercept: bool = True
    sampling: str = "shuffle"
    seed: int = 0

    def continues(self, earlier: "SGDSettings") -> bool:
        """Whether nothing but the seed has changed. Losses of different types can be equal tuples."""
        return type(self.objective.loss) is type(earlier.objective.loss) and replace(self, seed=earlier.seed) == earlier

    @property
    def inertia(self) -> float:
        """How much further than its rate a steady gradient moves the weights."""
        return 1.0 if self.rule.kind in (PLAIN, ADAM) else 1 / (1 - self.rule.momentum)

    def batch_rows(self, totals: RowTotals) -> int:
        return min(self.batch_size or totals.n_rows, totals.n_rows)

    def settles_at_a_fixed_rate(self, totals: RowTotals) -> bool:
        """Whether the steps are exact ones on a smooth loss, so that they need neither annealing nor averaging."""
        exact = self.batch_rows(totals) == totals.n_rows and self.sampling != "replace"
        return exact and self.rule.kind != ADAM and self.objective.curvature > 0

    def count_eager(self, totals: RowTotals, n_columns: int) -> int:
        """All columns, if that costs no more than a batch's entries do; else the few that most need scaling."""
        batch_entries = self.batch_rows(totals) * totals.n_entries // totals.n_rows
        in_cache = n_columns * self.objective.n_outputs <= _CACHED_CELLS
        room = max(batch_entries * (4 if in_cache else 1), 1024 if self.rule.kind == ADAM else 64)
        if n_columns <= room or self.batch_size == FULL_BATCH:
            return n_columns
        return min(room, max(batch_entries // 64, 256)) if self.rate is None else 0

    def scaler(self, totals: RowTotals) -> Scaler:
        objective = self.objective
        caution = 1.0 if objective.is_quadratic else 0.1  # with a bounded slope, an overshoot cannot grow
        peak_share = caution * totals.n_rows / totals.weight / self.batch_rows(totals)
        return Scaler(objective.curvature or 1.0, objective.l2, peak_share)


class SGDRun:
    """Everything is fixed by the first `shards`, which may be read from disk as they are indexed."""

    attainable = math.inf  # an objective that other weights are known to reach on the latest rows

    def __init__(self, settings: SGDSettings, shards: Sequence[Shard], start: Coefficients | None = None) -> None:
        self.settings, objective = settings, settings.objective
        totals, n_columns = RowTotals.of(shards), shards[0].matrix.n_terms
        self._automatic = settings.rate is None
        self._row_scale = totals.n_rows / totals.weight
        self._batch_size = min(settings.batch_size, totals.n_rows) if self._automatic else settings.batch_size
        self._batch_rows = settings.batch_rows(totals)
        self._scaler = settings.scaler(totals)
        self._epoch_steps = -(-totals.n_rows // self._batch_rows)
        self._noisy_from = NEVER if settings.settles_at_a_fixed_rate(totals) else 0

        self._origin = Coefficients(np.zeros((n_columns, objective.n_outputs)).T, np.zeros(objective.n_outputs))
        if self._automatic and settings.intercept and objective.is_quadratic and objective.n_outputs == 1:
            self._origin.intercept[:] = totals.target_sum / totals.weight  # as if the targets were centred too
        if start and not settings.intercept:
            start = start._replace(intercept=self._origin.intercept)
        self.coefficients = start or self._origin
        baseline = objective.value_without_weights(shards, self._origin.intercept)
        self.curve = [objective.value(shards, start) if start else baseline]
        self._baseline = 1.0 if objective.counts_mistakes else baseline
        self._recent = self.curve.copy()  # the curve since the rows last changed

        n_eager = settings.count_eager(totals, n_columns)
        scaling = Scaling.identity(n_eager)
        if self._automatic:
            scaling = self._scaler.fit(shard_moments(shards), n_eager, settings.intercept)
        self._stepper = self._new_stepper(scaling, self.coefficients)
        self.search = self._search(shards, *self._likely_rates(n_eager)) if self._automatic else None
        self.rate: float = self.search.rate if self.search else settings.rate or 0.0
        self._stretch = 1.0  # a factor on the rate of exact steps, which grows while they go downhill

    @property
    def steps(self) -> int:
        return self._stepper.steps

    @property
    def n_epochs(self) -> int:
        return len(self.curve) - 1

    @property
    def epochs_on_latest_rows(self) -> int:
        return len(self._recent) - 1

    @property
    def is_noisy(self) -> bool:
        return self._noisy_from != NEVER

    @property
    def settling_epochs(self) -> int:
        """The epochs that annealing needs to damp the noise. A shorter pause in progress may be only chance."""
        return _ANNEALING_STEPS // self._epoch_steps if self._automatic and self.is_noisy else 0

    def epochs(self, shards: Sequence[Shard], tol: float | None, patience: int) -> Iterator[Epoch]:
        """The present state, then the state after each further epoch."""
        stalled, rule = False, self.settings.rule
        if rule.kind != PLAIN:  # momentum can carry the objective uphill for this long
            patience = max(patience, math.ceil(4 / (1 - rule.momentum) / self._epoch_steps))
        while True:
            yield Epoch(self.curve[-1], 0.0 if stalled else math.inf)
            with np.errstate(all="ignore"):
                self._advance(shards)
            stalled = tol is not None and has_stalled(self._recent, tol, patience)

    def move_to(self, coefficients: Coefficients) -> None:
        """Go on from there, with no momentum."""
        self.coefficients = coefficients
        self._stepper.place(coefficients)

    def adapt_to(self, shards: Sequence[Shard]) -> None:
        """Prepare to go on with rows that may not be those of the last epoch."""
        objective = self.settings.objective
        value = objective.value(shards, self.coefficients)
        if math.isclose(value, self.curve[-1], rel_tol=1e-13):
            return
        self._recent, self._stretch, self.attainable = [value], 1.0, math.inf
        self._noisy_from = min(self._noisy_from, self.steps)
        self._baseline = max(self._baseline, objective.value_without_weights(shards, self._origin.intercept))
        if self._automatic:  # the first rows may have been too few, or their values too small, to show a stable rate
            scaling, trace = self._scaler.widen(self._stepper.scaling, shard_moments(shards))
            self._stepper.rescale(scaling)
            if self.steps * self._batch_rows < _YOUNG_ROWS and value > 2 * self._baseline:
                self.move_to(self._origin)  # the weights overfit the first few rows, so start again
                self._recent = [self._baseline]
            if self.settings.rule.kind != ADAM:
                self.rate = min(self.rate, min(1.0, self._batch_rows / trace) / self.settings.inertia)

    def compare_with_optimum(self, shards: Sequence[Shard]) -> None:
        """Find what is `attainable` on these rows, once their curve has levelled off."""
        settings = self.settings
        minimises = not (settings.weight_decay or settings.objective.counts_mistakes)
        if minimises and self.attainable == math.inf and self._read_curve() == "converged":
            found = attainable_objective(settings.objective, shards, self.coefficients, settings.intercept)
            self.attainable = min(found, self.curve[-1])

    def diagnosis(self) -> Diagnosis:
        """What the curve shows. But a level curve is too slow if it lies well above what is `attainable`."""
        verdict = self._read_curve()
        falls_short = self.curve[-1] > (1 + SETTLED) * self.attainable + _NEGLIGIBLE * self._baseline
        return "too slow" if verdict == "converged" and falls_short else verdict

    def _read_curve(self) -> Diagnosis:
        """A stream's curve is smoothed first, since each point is measured on other rows."""
        if len(self._recent) == len(self.curve):
            nothing_to_gain = self._automatic and math.isclose(self.curve[0], self.curve[-1], rel_tol=1e-9)
            return "converged" if nothing_to_gain else diagnose(self.curve)
        if len(self._recent) > 2:
            return diagnose([max(self._baseline, self._recent[0]), *self._recent[1:]])
        return diagnose([self._baseline, *smoothed(self.curve[1:])])

    def _advance(self, shards: Sequence[Shard]) -> None:
        """One epoch. At a searched rate, one that goes wrong is undone and taken again more gently."""
        settings, worst = self.settings, max(self._baseline, self._recent[0])
        must_fall = self._automatic and not self.is_noisy and settings.rule.kind == PLAIN and not settings.weight_decay
        ceiling = self.curve[-1] + _ROUNDING * worst if must_fall else 2 * worst + 1e-300
        for _ in range(_MOST_RETREATS):
            plan = self._plan(self.rate * self._stretch)
            reached = self._stepper.epoch(shards, plan, settings.sampling, settings.seed)
            value = settings.objective.value(shards, reached)
            if not self._automatic or value <= ceiling:
                break
            self.move_to(self.coefficients)
            if must_fall:  # rounding at the optimum can cause a rise, so keep the rate itself for later rows
                self._stretch /= 3
            else:
                self.rate /= 3
        if is_diverging([worst, *self._recent[1:][-3:], value]):
            self.move_to(self.coefficients)
            raise self._divergence(shards, [worst, *self.curve[1:], value])
        if must_fall and settings.schedule is None and value < self.curve[-1] - _ROUNDING * worst:
            self._stretch *= _GROWTH
        self.coefficients = reached
        self.curve.append(value)
        self._recent.append(value)

    def _divergence(self, shards: Sequence[Shard], curve: list[float]) -> DivergenceError:
        proposal = self._search(shards, self.rate / 10, self.rate / 3).rate
        remedy = f"Try a rate of {proposal:g}, or leave the rate out to have one found on scaled columns."
        return DivergenceError(f"{describe_divergence(curve, self.rate)} {remedy}")

    def _likely_rates(self, n_eager: int) -> tuple[float, float]:
        """A first guess at the rate, and the highest rate that is worth a trial."""
        if self.settings.rule.kind == ADAM:  # its steps do not grow with the targets, so its rate must
            reach = math.sqrt(2 * self._baseline) or 1.0
            return 0.03 * reach, reach
        guess = min(0.3, self._batch_rows / (n_eager + 1)) if self.is_noisy else 1.0
        return guess / self.settings.inertia, 3.0 if self.is_noisy else 30.0

    def _new_stepper(self, scaling: Scaling, start: Coefficients) -> Stepper:
        average_lazy = self.settings.average_after not in (None, NEVER)
        return Stepper(self.settings.objective, self.settings.rule, scaling, start, average_lazy)

    def _flattening(self) -> float:
        """By what factor the loss's curvature has fallen since the start. That of cross-entropy falls with its value.

        Adam makes up for this by itself, and the loss on a stream's chunk says too little.
        """
        fades = self.settings.objective.is_cross_entropy and self.settings.rule.kind != ADAM
        same_rows = len(self._recent) == len(self.curve)
        return max(self._baseline / self.curve[-1], 1.0) if fades and same_rows and self.curve[-1] > 0 else 1.0

    def _rule(self) -> Rule:
        """On wide sparse rows, raise Adam's ε to a gradient's noise, or it would magnify that of rare columns."""
        if not (self._automatic and self._stepper.any_lazy):
            return self.settings.rule
        return self.settings.rule._replace(epsilon=math.sqrt((2 * self._baseline or 1.0) / self._batch_rows))

    def _plan(self, rate: float) -> EpochPlan:
        settings, objective = self.settings, self.settings.objective
        anneal = self._automatic and self.is_noisy and settings.schedule is None
        damped = anneal and settings.rule.kind == PLAIN
        horizon: float = max(10 * self._epoch_steps, 1000)
        if settings.horizon is not None:
            horizon = settings.horizon * self._epoch_steps
        elif anneal:
            # Where the loss has flattened, the rate must stay higher in proportion. A longer horizon does that.
            # Damped steps stay stable, so they take part of the factor at once, as a higher starting rate.
            flattening = self._flattening()
            boost = min(math.sqrt(flattening), 1 + self.steps / _WARMING_STEPS) if damped else 1.0
            rate, horizon = rate * boost, max(self._epoch_steps, _ANNEALING_STEPS) * flattening / boost
        average_from, average_bias = NEVER, 0.0
        if settings.average_after is None and self._automatic and not objective.l1:  # an average has no exact zeros
            average_from, average_bias = self._noisy_from, 3.0
        elif settings.average_after not in (None, NEVER):
            average_from = (settings.average_after or 0) // self._batch_rows
        return EpochPlan(
            self._rule(),
            Schedule.of(settings.schedule or ("inverse_time" if anneal else "constant"), rate, horizon),
            self._batch_size,
            objective.l2,
            objective.l1,
            settings.weight_decay,
            settings.intercept,
            self._row_scale,
            average_from,
            average_bias,
            prorated=self._automatic and self._batch_size != FULL_BATCH,
            damped=damped,
        )

    def _search(self, shards: Sequence[Shard], guess: float, highest: float) -> RateSearch:
        """Search for a rate, by short runs from zero on a sample of the rows."""
        settings, objective = self.settings, self.settings.objective
        sample = _trial_rows(shards, self._epoch_steps * self._batch_rows, self._batch_rows, settings.seed)
        steps = -(-sum(len(shard.targets) for shard in sample) // self._batch_rows)
        work = sum(shard.matrix.n_entries + ROW_WORK * len(shard.targets) for shard in sample) * objective.n_outputs
        start = objective.value_without_weights(sample, self._origin.intercept)

        def trial(rate: float) -> list[float]:
            stepper, plan, curve = self._new_stepper(self._stepper.scaling, self._origin), self._plan(rate), [start]
            with np.errstate(all="ignore"):
                while len(curve) <= -(-_TRIAL_STEPS // steps) and not is_diverging(curve):
                    curve.append(objective.value(sample, stepper.epoch(sample, plan, settings.sampling, settings.seed)))
            return curve

        return _search_rate(trial, guess, highest, threaded=work > _WORTH_THREADS)


def _trial_rows(shards: Sequence[Shard], n_rows: int, batch_rows: int, seed: int) -> Sequence[Shard]:
    """A sample that is enough for a trial's steps."""
    share = max(_TRIAL_STEPS * batch_rows, 1000, min(n_rows // 50, 20_000)) / n_rows
    if share > 0.5:
        return shards
    parts = []
    for number, shard in enumerate(shards):
        rows = epoch_order(len(shard.targets), seed, 0, shard=number)[: math.ceil(share * len(shard.targets))]
        parts.append(shard.take(rows))
    return parts


def _search_rate(trial: Callable[[float], list[float]], guess: float, highest: float, threaded: bool) -> RateSearch:
    """Walk the ladder …, 0.3, 0.1, 0.03, … from `guess`, until the rate that ends lowest has a worse on each side."""
    curves: dict[int, list[float]] = {}

    def standing(rung: int) -> tuple[float, int]:
        """Rates that do no better than the start are all too high, as far as can be told, so the lowest leads."""
        start, *_, end = curves[rung]
        return (end, -rung) if end <= start else (math.inf, rung)

    top = _rung(highest)
    best = min(_rung(guess), top)
    while len(curves) < _MOST_TRIALS:
        untried = [rung for rung in (best + 1, best, best - 1) if rung <= top and rung not in curves]
        if not untried:
            break
        curves |= zip(untried, (parallel_map if threaded else map)(trial, map(_rate, untried)), strict=True)
        best = min(curves, key=standing)
    return RateSearch(_rate(best), {_rate(rung): curves[rung] for rung in sorted(curves, reverse=True)})


def _rate(rung: int) -> float:
    return float(f"{3 if rung % 2 else 1}e{rung // 2}")


def _rung(rate: float) -> int:
    return round(2 * math.log10(rate))
