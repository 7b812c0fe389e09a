"""Values that lie far from all the others: placeholders such as −999, and lone outliers."""

import re

import numpy as np

from oddsmith.support.types import Array

_CODES = re.compile(r"-?(9+[6-9](\.9+)?|77+|88+)|-[1-9]|255|65535|-?3276[78]|-?214748364[78]|4294967295")
_EMPTY_DATES = np.array(["0001-01-01", "1753-01-01", "1899-12-30", "1899-12-31", "1900-01-01"], "datetime64[D]")
_LAST_REAL_DAY = float(np.datetime64("2900-01-01").astype(np.int64))
_EPOCH_OR_CENTURY_END = np.array(["1970-01-01", "2099-12-31"], "datetime64[D]")
# The gap to the other values, as a multiple of their range, from which a value is far.
_GAP_FOR_SURE_PLACEHOLDER, _GAP_FOR_PLACEHOLDER, _GAP_FOR_OUTLIER = 0.25, 2.0, 5.0
_GAP_FOR_LONE_NEGATIVE = 0.1  # such as −1 among the ages of adults
_LEAST_OTHERS = 8  # distinct values, for an outlier to stand out from
_OUTLIER_SHARE = 0.02


def looks_like_placeholder(value: float, *, is_date: bool) -> bool:
    """Whether it is a survey's code for no answer, the limit of a type of integer, or a system's empty date."""
    if is_date:
        return _is_sure_placeholder(value, is_date) or np.floor(value) in _EPOCH_OR_CENTURY_END.astype(np.int64)
    return _CODES.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}") is not None


def _is_sure_placeholder(value: float, is_date: bool) -> bool:
    if is_date:
        return value > _LAST_REAL_DAY or np.floor(value) in _EMPTY_DATES.astype(np.int64)
    return value < -9 and looks_like_placeholder(value, is_date=False)


def find_far_values(values: Array, counts: Array, *, is_date: bool = False) -> Array:
    """Whether each of the ascending distinct `values` is far from the rest."""
    far = np.zeros(len(values), bool)
    n_doubtful = min(3 + len(values) // 100, (len(values) - 1) // 2)  # at each end
    if n_doubtful < 1:
        return far
    for side in (slice(None), slice(None, None, -1)):
        n_far = _count_far_at_end(values[side], counts[side], n_doubtful, is_date)
        far[side][len(values) - n_far :] = True
    return far if np.count_nonzero(~far) > 1 else np.zeros_like(far)


def _count_far_at_end(values: Array, counts: Array, n_doubtful: int, is_date: bool) -> int:
    """Walks outwards to the first gap that is too wide. The heavier the tail so far, the wider that must be."""
    start = n_doubtful if len(values) > 2 * _LEAST_OTHERS else 0  # the other end may be far too
    inner, outer = values[-n_doubtful - 1 : -1], values[-n_doubtful:]
    gaps, ranges = np.abs(outer - inner), np.abs(inner - values[start])
    central = abs(values[max(len(values) // 10, start)] - values[-max(len(values) // 10, n_doubtful) - 1])
    of_another_sign = (outer < 0) & (inner >= 0)
    for at in np.flatnonzero((gaps > _GAP_FOR_SURE_PLACEHOLDER * ranges) | of_another_sign).tolist():
        beyond, n_far = outer[at:].tolist(), n_doubtful - at
        if all(_is_sure_placeholder(value, is_date) for value in beyond):
            return n_far
        if all(looks_like_placeholder(value, is_date=is_date) for value in beyond):
            is_lone_negative = of_another_sign[at] and len(values) > 2 * _LEAST_OTHERS
            needed = _GAP_FOR_LONE_NEGATIVE if is_lone_negative else _GAP_FOR_PLACEHOLDER
        elif len(values) - n_far < _LEAST_OTHERS:
            continue
        elif n_far == 1 or counts[-n_far:].sum() <= max(_OUTLIER_SHARE * counts.sum(), 2):
            needed = _GAP_FOR_OUTLIER * max(ranges[at] / central / 3, 1)
        else:
            continue
        if gaps[at] > needed * ranges[at]:
            return n_far
    return 0
