"""What a run of descent is asked to do, and the choices that follow from that and from the size of its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from oddsmith.core.losses import Hinge, Softmax, Squared
from oddsmith.core.shards.shards import Shard, add_up
from oddsmith.optimize.descent.objective import MeanObjective
from oddsmith.optimize.descent.scaling import Scaler
from oddsmith.optimize.descent.step import FULL_BATCH
from oddsmith.optimize.descent.updates import ADAM, PLAIN, Rule

_CACHED_CELLS = 2**16


class Totals(NamedTuple):
    n_rows: int
    n_entries: int
    mass: float
    target_sum: float

    @staticmethod
    def of(shards: Sequence[Shard]) -> "Totals":
        each = ((len(s.targets), s.matrix.n_entries, s.weights.sum(), s.weights @ s.targets) for s in shards)
        return Totals(*add_up(each))


@dataclass(frozen=True)
class Settings:
    """None leaves a choice to the run."""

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

    def continues(self, earlier: "Settings") -> bool:
        """Whether nothing but the seed has changed. Losses of different types can be equal tuples."""
        return type(self.objective.loss) is type(earlier.objective.loss) and replace(self, seed=earlier.seed) == earlier

    @property
    def inertia(self) -> float:
        """How much further than its rate a steady gradient moves the weights."""
        return 1.0 if self.rule.kind in (PLAIN, ADAM) else 1 / (1 - self.rule.momentum)

    def batch_rows(self, totals: Totals) -> int:
        return min(self.batch_size or totals.n_rows, totals.n_rows)

    def settles_at_a_fixed_rate(self, totals: Totals) -> bool:
        exact = self.batch_rows(totals) == totals.n_rows and self.sampling != "replace"
        return exact and self.rule.kind != ADAM and not isinstance(self.objective.loss, Hinge)

    def count_eager(self, totals: Totals, n_columns: int) -> int:
        """All columns, if that costs no more than a batch's entries do; else the few that most need scaling."""
        batch_entries = self.batch_rows(totals) * totals.n_entries // totals.n_rows
        in_cache = n_columns * self.objective.n_outputs <= _CACHED_CELLS
        room = max(batch_entries * (4 if in_cache else 1), 1024 if self.rule.kind == ADAM else 64)
        if n_columns <= room or self.batch_size == FULL_BATCH:
            return n_columns
        return min(room, max(batch_entries // 64, 256)) if self.rate is None else 0

    def scaler(self, totals: Totals) -> Scaler:
        loss = self.objective.loss
        curvature = 0.25 if isinstance(loss, Softmax) else loss.terms(0.0, 1.0)[2] or 1.0
        caution = 1.0 if isinstance(loss, Squared) else 0.1  # a bounded slope cannot feed on its own overshoot
        return Scaler(curvature, self.objective.l2, caution * totals.n_rows / totals.mass / self.batch_rows(totals))
