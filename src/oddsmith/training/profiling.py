"""What a model remembers of its training rows, so that new rows can be checked for drift.

Training rows flatter a model: it is surer of them, and knows more of their words. Held-out rows do the opposite, as the
folds' fits saw less. So a profile keeps both histograms, and new rows may follow any that lies between them.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from oddsmith.data.notes import Notes
from oddsmith.data.repeats import hash_rows
from oddsmith.model.drift.measures import (
    VOCABULARIES,
    exposure_measure,
    matrix_measures,
    prediction_measures,
    predictions,
)
from oddsmith.model.profiles import Profile, profile_columns, sampled_rows
from oddsmith.support.types import Array
from oddsmith.training.problem import Problem, Trained

_SCORED_ROWS, _MATRIX_ROWS, _VOCABULARY_ROWS, _PAIRS = 2000, 2000, 4000, 2000
_MOST_MATRIX_COLUMNS, _MOST_FAMILIAR = 32, 4096
_QUANTILES = np.r_[0.02, np.arange(1, 10) / 10, 0.98]
_MANY_OTHERS = 0.05  # if fewer rows have unlisted levels, a column's own histogram shows new ones well enough
_TOLD_APART = 1e-4, 0.999  # probabilities beyond these are as good as certain


def profile_rows(trained: Trained, importances: dict[str, float]) -> tuple[tuple[Profile, ...], tuple[Profile, ...]]:
    """A summary's `profiles` and `derived_profiles`."""
    rows, schema = _Rows(trained.problem), trained.problem.schema
    if schema.indices is None:
        columns = rows.described(profile_columns(rows.inputs, schema.kinds()), rows.inputs, sampled_rows(rows.count))
        measures = [found for own in columns if (found := _vocabulary(own, rows))]
        measures += _exposure_profiles(trained.problem, rows)
    else:
        columns, measures = [], _matrix_profiles(rows, schema.indices, importances)
    design_effect = max(own.design_effect for own in (*columns, *measures))
    measures += [replace(own, design_effect=design_effect) for own in _prediction_profiles(trained, rows)]
    return tuple(columns), tuple(measures)


class _Rows:
    """The rows as they were read, with their weights and with the groups or copies that tie them together."""

    def __init__(self, problem: Problem) -> None:
        self.inputs, self.count = problem.as_read, problem.as_read.shape[0]
        weights = np.bincount(problem.positions, problem.weights, self.count)
        self._weights = weights if np.ptp(weights) else None
        self._sampled_share = self.count / problem.population.n_rows
        self.groups = problem.clusters
        if self.groups is None and (problem.groups.any() or len(problem.targets) < self.count):
            self.groups = np.unique(hash_rows(self.inputs), return_inverse=True)[1]

    def variants(self, bins: Array, positions: Array, n_bins: int) -> list[Array]:
        """The histogram of these rows and, as new rows may stand for the weights or not, any weighted one."""
        weighted = [] if self._weights is None or not self._weights[positions].any() else [self._weights[positions]]
        return [np.bincount(bins, weights, n_bins) for weights in (None, *weighted)]

    def effective(self, positions: Array) -> float:
        """Kish's effective number of these rows."""
        if self._weights is None or not (weights := self._weights[positions]).any():
            return float(len(positions))
        return float(weights.sum() ** 2 / (weights @ weights))

    def described(self, profiles: tuple[Profile, ...], cells: Any, positions: Array) -> list[Profile]:
        """The profiles, which count the rows at `positions`, with what weights and groups do to them."""
        if self._weights is not None:
            sample, rows = _rows_at(cells, positions), self.effective(positions)
            weighted = (self.variants(own.bins_of(sample[own.name]), positions, len(own.counts)) for own in profiles)
            profiles = tuple(
                replace(own, variants=np.array(found[-1:]), effective_rows=rows)
                for own, found in zip(profiles, weighted, strict=True)
            )
        groups = self.groups if self.groups is None or len(cells) == self.count else self.groups[positions]
        if groups is None or not (pairs := _pairs_within(groups)).size:
            return list(profiles)
        others = (np.bincount(self.groups)[self.groups].mean() - 1) / self._sampled_share  # type: ignore[arg-type]
        paired = cells[pairs]
        return [replace(own, design_effect=1 + others * _likeness(own, paired[own.name])) for own in profiles]


def _rows_at(inputs: Any, positions: Array) -> Any:
    """The `positions` are distinct, and ascend."""
    return inputs[positions] if len(positions) < inputs.shape[0] else inputs


def _pairs_within(groups: Array) -> Array:
    """The positions of some rows, then those of another row in the group of each."""
    shuffled = np.random.default_rng(0).permutation(len(groups))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    firsts = np.flatnonzero(groups[order[1:]] == groups[order[:-1]])
    firsts = firsts[sampled_rows(len(firsts), _PAIRS)]
    return order[np.r_[firsts, firsts + 1]]


def _likeness(profile: Profile, paired: pl.Series) -> float:
    """The correlation within a group: of being in one bin (Cohen's kappa) or, if that is higher, of the bin's place."""
    bins = profile.bins_of(paired)
    (first, second), by_chance = bins.reshape(2, -1), np.square(np.bincount(bins) / len(bins)).sum()
    if by_chance == 1:
        return 1.0
    kappa = (np.mean(first == second) - by_chance) / (1 - by_chance)
    return float(
        max(kappa, 0.0 if profile.has_levels else 1 - np.mean(np.square(first - second)) / (2 * bins.var()), 0)
    )


def _vocabulary(column: Profile, rows: _Rows) -> Profile | None:
    """Half of the rows say which words or levels are familiar, and the other half how many new ones to expect."""
    if column.kind != "text" and not (column.has_levels and column.counts[-1] > _MANY_OTHERS * column.counts.sum()):
        return None
    kind, chosen = "words" if column.kind == "text" else "levels", sampled_rows(rows.count, _VOCABULARY_ROWS)
    units = np.arange(len(chosen)) if rows.groups is None else np.unique(rows.groups[chosen], return_inverse=True)[1]
    if not units.any():
        return None
    sides = np.random.default_rng(0).permutation(units.max() + 1)[units] % 2
    halves = [chosen[sides == side] for side in (0, 1)]
    held, taught = (VOCABULARIES[kind](rows.inputs[column.name].gather(half)) for half in halves)
    familiar = np.unique(taught.checksums[np.argsort(-taught.counts(), kind="stable")[:_MOST_FAMILIAR]])
    samples = [(own.unfamiliar(familiar), half) for own, half in zip((held, taught), halves, strict=True)]
    edges = np.array([100.0]) if kind == "levels" else np.unique(np.ceil(_quantiles(samples[0][0])).clip(1))
    found = _between(Profile(column.name, kind, edges, (), np.zeros(len(edges) + 2), familiar=familiar), samples, rows)
    return replace(found, design_effect=column.design_effect)


def _exposure_profiles(problem: Problem, rows: _Rows) -> list[Profile]:
    if problem.schema.exposure is None or problem.offsets is None:
        return []
    positions, firsts = np.unique(problem.positions, return_index=True)
    name, chosen = problem.schema.exposure.name, sampled_rows(len(positions))
    cells = exposure_measure(name, np.exp(problem.offsets[firsts[chosen], 0])).to_frame()
    return rows.described(profile_columns(cells, {name: "number"}), cells, positions[chosen])


def _matrix_profiles(rows: _Rows, indices: Array, importances: dict[str, float]) -> list[Profile]:
    """Of each row's totals, and of the columns that matter most."""
    chosen = sampled_rows(rows.count, _MATRIX_ROWS)
    places = np.sort(indices.searchsorted([int(name) for name in importances][:_MOST_MATRIX_COLUMNS]))
    cells = pl.DataFrame(matrix_measures(sample := rows.inputs[chosen], places, indices))
    profiles = rows.described(profile_columns(cells, dict.fromkeys(cells.columns, "number")), cells, chosen)
    if isinstance(sample, np.ndarray):
        return profiles
    # A new row loses the values whose columns training never saw, as a training row would lose those that only it has.
    shared = sample.copy()
    shared.data *= np.bincount(rows.inputs.indices, minlength=len(indices))[shared.indices] > 1
    left = matrix_measures(shared, places, indices)
    return [
        replace(own, variants=np.vstack([own.histograms[1:], own.count(left[own.name])]), span=(-np.inf, own.span[1]))
        for own in profiles
    ]


def _prediction_profiles(trained: Trained, rows: _Rows) -> Iterator[Profile]:
    problem, label = trained.problem, trained.problem.schema.label
    chosen, held = sampled_rows(rows.count, _SCORED_ROWS), np.flatnonzero(~np.isnan(trained.held_out[:, 0]))
    scored = [(trained.predictor.scores(_rows_at(rows.inputs, chosen), Notes()), chosen)]
    if len(held := held[sampled_rows(len(held), _SCORED_ROWS)]):
        scored.insert(0, (trained.held_out[held] - problem.offsets_at(held), problem.positions[held]))
    measured = [(prediction_measures(predictions(own, label, problem.response), label), at) for own, at in scored]
    for kind, values in measured[0][0].items():
        if kind == "class":
            blank = Profile("", kind, np.empty(0), tuple(label.classes), np.zeros(len(label.classes) + 1))
        else:
            limits = (-np.inf, np.inf) if kind == "estimate" else _TOLD_APART
            edges = np.unique(_rounded(_quantiles(values.clip(*limits))).clip(*limits))
            blank = Profile("", kind, edges, (), np.zeros(len(edges) + 2))
        yield _between(blank, [(own[kind], positions) for own, positions in measured], rows)


def _between(blank: Profile, samples: list[tuple[Array, Array]], rows: _Rows) -> Profile:
    """The profile of some samples, each of which is the values and the positions of some rows."""
    counts = [own for values, at in samples for own in rows.variants(blank.bins_of(values), at, len(blank.counts))]
    fewest = min(rows.effective(positions) for _, positions in samples)
    return replace(blank, counts=counts[0], variants=np.array(counts)[1:], effective_rows=fewest)


def _quantiles(values: Array) -> Array:
    present = np.sort(values[np.isfinite(values)]).astype(np.float64)
    return np.unique(present[(_QUANTILES * len(present)).astype(np.intp)]) if len(present) else present


def _rounded(edges: Array) -> Array:
    """To about two digits of the distance to the next edge. They read better, and no common prediction sits on one."""
    gaps = np.minimum(np.diff(edges, prepend=-np.inf), np.diff(edges, append=np.inf))
    gaps = np.clip(gaps, 1e-5 * np.abs(edges) + 1e-30, np.abs(edges) + 1e-30)
    return np.unique(
        [round(edge, 1 - int(np.floor(np.log10(gap)))) for edge, gap in zip(edges.tolist(), gaps, strict=True)]
    )
