"""Compare new rows with what a model remembers of its training rows. No labels are needed."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from oddsmith.analysis.drift import Drift
from oddsmith.data.notes import Notes, tell
from oddsmith.model.drift.watch import DriftWatch
from oddsmith.support.errors import OptionError

if TYPE_CHECKING:
    from oddsmith.model.model import Model

__all__ = ["Drift", "measure_drift"]


def measure_drift(model: "Model", data: Any, **reading: Any) -> Drift:
    """One pass over `data`, which may be a stream of any size."""
    watch, notes = DriftWatch(model), Notes()
    if not watch.profiles:
        raise OptionError(
            "This model keeps nothing of its training rows to compare with, as it was trained by Oddsmith 0.1.0. "
            "Train it again."
        )
    for batch in model.batches(data, notes, keep_blanks=False, **reading):  # training skips them too
        watch.add(batch)
    found = watch.drift()
    tell(told := (*found.notes, *notes))
    return replace(found, notes=told)
