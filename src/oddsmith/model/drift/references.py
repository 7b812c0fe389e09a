"""What new rows are compared with: a model's profiles, and what follows from them."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from oddsmith.analysis.evaluation.calibration import N_BINS
from oddsmith.data.cells.words import NULLS
from oddsmith.model.profiles import MAX_LEVELS, MIN_LEVEL_ROWS, Profile
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.model import Model


def reference_profiles(model: "Model") -> list[Profile]:
    summary = model.summary
    columns = [_for_levels(own) if own.has_levels else _with_range(own) for own in summary.profiles]
    return [
        *columns,
        *(map(_with_range, summary.derived_profiles) if summary.derived_profiles else _from_validation(model)),
    ]


def _rebinned(profile: Profile, counts: Array, **changes: object) -> Profile:
    """`counts` takes the place of the profile's `histograms`."""
    return replace(profile, counts=counts[0], variants=counts[1:], **changes)  # type: ignore[arg-type]


def _with_range(profile: Profile) -> Profile:
    """With an empty bin beyond each end of the training rows' span, where a change of unit shows."""
    (low, high), edges, counts = profile.span, profile.edges, profile.histograms
    if not edges.size or high == math.inf:
        return profile
    if high >= edges[-1]:
        edges, counts = np.append(edges, math.nextafter(high, math.inf)), np.insert(counts, -1, 0, axis=1)
    if -math.inf < low < edges[0]:
        edges, counts = np.insert(edges, 0, low), np.insert(counts, 0, 0, axis=1)
    return _rebinned(profile, counts, edges=edges)


def _for_levels(profile: Profile) -> Profile:
    """With a bin for empty cells, and allowing for the levels that were listed only by luck.

    Those are rarer in new rows than they were. So, as in Good-Turing estimation, a row may also count among the others
    if its level would not have been listed without it and its group.
    """
    levels, counts = profile.levels, profile.histograms
    fewest = profile.counts[-2] + 1 if len(levels) == MAX_LEVELS and profile.counts[-1] else MIN_LEVEL_ROWS
    unlucky = counts * np.append(profile.counts[:-1] - profile.design_effect >= fewest, False)
    unlucky[:, -1] = counts.sum(axis=1) - unlucky.sum(axis=1)
    counts = np.vstack([counts, unlucky])
    if NULLS.isdisjoint(levels) and (profile.empty_share >= 0 or not profile.counts[-1]):
        empty = np.minimum(np.nan_to_num(profile.empty_share) * counts.sum(axis=1), counts[:, -1])
        levels, counts = (*levels, ""), np.c_[counts[:, :-1], empty, counts[:, -1] - empty]
    return _rebinned(profile, counts, levels=levels)


def _from_validation(model: "Model") -> list[Profile]:
    """All that format 1 holds of a classifier's predictions is in its calibration bins.

    They are those of the folds' fits, so the model's own may lie a bin higher or lower.
    """
    validation = model.summary.validation
    if not (model.schema.label.task == "classify" and validation and (bins := validation.reliability)):
        return []
    places = np.minimum(bins.predicted * N_BINS, N_BINS - 1).astype(np.intp)
    counts = np.array([np.bincount((places + by).clip(0, N_BINS - 1), bins.weight, N_BINS + 1) for by in (0, -1, 1)])
    kind, edges = "probability" if len(model.classes) == 2 else "confidence", np.arange(1, N_BINS) / N_BINS
    return [Profile("", kind, edges.round(3), (), counts[0], variants=counts[1:], effective_rows=validation.rows)]
