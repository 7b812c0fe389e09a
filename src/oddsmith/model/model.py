"""A trained model: all that is needed to read new rows, score them and decide."""

import math
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from oddsmith.analysis.evaluation.decisions import cost_matrix, decide, likeliest
from oddsmith.analysis.evaluation.metrics import Evaluation, Outcomes
from oddsmith.analysis.evaluation.running import OutcomeTally, RunningOutcomes
from oddsmith.analysis.tables import Section, Tabular
from oddsmith.core.probabilities import outputs_for, probabilities
from oddsmith.data.notes import Notes, tell
from oddsmith.data.options import Reading
from oddsmith.data.schema.labels import Label
from oddsmith.data.schema.schema import Schema, TypedRows
from oddsmith.data.sources import batch_bytes, batches
from oddsmith.data.table import Table
from oddsmith.model.costs import cost_rules
from oddsmith.model.file import read_file, write_file
from oddsmith.model.groups import GroupTally
from oddsmith.model.outcomes import with_dependence
from oddsmith.model.predictors.predictor import Predictor, blank_row, inputs_of, labels_of, offsets_of
from oddsmith.model.profiles import ColumnWatch
from oddsmith.model.response import Response
from oddsmith.model.spread import Spread
from oddsmith.model.summary import Summary
from oddsmith.model.tables import training_sections
from oddsmith.support import progress
from oddsmith.support.errors import DataError, OptionError
from oddsmith.support.terminal import listed, quoted
from oddsmith.support.types import Array

if TYPE_CHECKING:
    from oddsmith.model.drift import Drift
    from oddsmith.model.explain.explainer import Explainer
    from oddsmith.model.explain.reasons import NeighborBatch, ReasonBatch

USUAL_LEVEL = 0.9  # of a prediction interval, and the one whose coverage `test` measures
_MOST_EXPLAINED = 50_000  # rows at a time; a frame comes as one batch, however long
_MOST_SHARES = 2**23  # likewise: rows × columns × classes
_OUTPUTS_IN_A_FULL_BATCH = 20  # with more classes, the scores would outgrow the rows that they are for


class Batch(NamedTuple):
    table: Table  # as it was written
    rows: TypedRows  # as the model reads it
    scores: Array  # the predictor's

    @property
    def whole_scores(self) -> Array:
        """The scores, with the offsets of any exposures."""
        return self.scores if (offsets := offsets_of(self.rows)) is None else self.scores + offsets


@dataclass(frozen=True, eq=False)
class HeldOutRows:
    """The validation rows of highest loss, for a report on the training table. None of their cells is kept."""

    positions: Array  # among the training rows
    scores: Array  # from the fits that did not see them, with any offsets

    def __post_init__(self) -> None:
        if self.positions.dtype.kind != "i" or self.scores.ndim != 2 or self.positions.shape != self.scores.shape[:1]:
            raise ValueError("the held-out scores do not match their rows")


@dataclass(frozen=True, repr=False, eq=False)
class Model(Tabular):
    """Made by `oddsmith.train` or `oddsmith.load`.

    Wherever a method takes `data`, that is a path or several, a Polars or pandas frame, a dict, a list of dicts or,
    for a model of one text column, a list of texts. `reading` holds the reading options, such as `separator`.
    """

    schema: Schema
    predictor: Predictor
    costs: Array | None  # by true and predicted class
    summary: Summary
    response: Response = field(default_factory=Response)
    spread: Spread | None = None
    worst_held_out: HeldOutRows | None = None

    def __post_init__(self) -> None:
        n_classes = len(self.schema.label.classes)
        if self.predictor.n_outputs != outputs_for(n_classes) or self.summary.base_rates.shape != (n_classes or 1,):
            raise ValueError("the weights do not match the classes")
        if self.costs is not None and self.costs.shape != (n_classes, n_classes):
            raise ValueError("the costs do not match the classes")
        self._require_profiles()

    def _require_profiles(self) -> None:
        if not {profile.name for profile in self.summary.profiles} <= set(self.schema.expected.needed):
            raise ValueError("the profiles do not match the columns")

    def sections(self) -> list[Section]:
        return list(training_sections(self))

    def to_frame(self) -> pl.DataFrame:
        """A row for each column, strongest first: how it is read, and its importance if training measured that."""
        importances = self.summary.findings.importances
        lines = [(name, kind, importances.get(name)) for name, kind in self.columns.items()]
        frame = pl.DataFrame(lines, {"column": str, "kind": str, "importance": float}, orient="row")
        return frame.sort("importance", descending=True, nulls_last=True, maintain_order=True)

    @cached_property
    def classes(self) -> Array:
        """In the order of `predict_proba`'s columns. Empty for a regression."""
        return self.schema.label.values()

    @property
    def link(self) -> str:
        """What turns a mean label into a score: identity, log or logit. For many classes, softmax's inverse."""
        if not len(self.classes):
            return self.response.family.link_name
        return "logit" if len(self.classes) == 2 else "softmax"

    @property
    def joiner(self) -> str:
        """What stands between a row's predictions in one cell of text, if it can have several."""
        return ""

    @property
    def columns(self) -> dict[str, str]:
        """How each column is read: number, category, date, text or ignored."""
        return self.schema.kinds()

    @property
    def validation(self) -> Evaluation | None:
        """Results on rows that were held out in training, unless there were too few."""
        found = self.summary.validation
        return found and replace(found, classes=tuple(self.schema.label.classes), split=self.summary.split)

    @property
    def gap(self) -> float | None:
        """A proven bound on (objective - optimum) / objective, or None if the method gives no certificate."""
        return self.summary.fit.gap

    @property
    def notes(self) -> tuple[str, ...]:
        return self.summary.notes

    def predict(self, data: Any, *, cost: Any = None, top: int | None = None, **reading: Any) -> Array:
        """Each row's class of least expected cost, or its estimate. `cost` overrides the stored costs.

        With `top`, it is (rows, top): that many of the likeliest classes, in order, whatever the costs.
        """
        costs = self.costs_for(cost)
        if top is not None:
            self.require_top(top)
            return self.classes[np.concatenate([self.top(own.scores, top)[0] for own in self._scored(data, reading)])]
        if not len(self.classes):
            return np.concatenate([self.estimates(batch) for batch in self._scored(data, reading)])
        return self.classes[np.concatenate([decide(batch.scores, costs) for batch in self._scored(data, reading)])]

    def predict_proba(self, data: Any, *, top: int | None = None, **reading: Any) -> Array:
        """(rows, classes) or, with `top`, those of the classes that `predict` then gives. Costs never change these."""
        if not len(self.classes):
            raise OptionError("A regression has no classes to give probabilities of. Use predict.")
        if top is not None:
            self.require_top(top)
            return np.concatenate([self.top(batch.scores, top)[1] for batch in self._scored(data, reading)])
        return np.concatenate([self.probabilities(batch.scores) for batch in self._scored(data, reading)])

    def probabilities(self, scores: Array) -> Array:
        return probabilities(scores)

    def top(self, scores: Array, count: int) -> tuple[Array, Array]:
        """The positions of each row's `count` likeliest classes, or of all if there are fewer; their probabilities."""
        positions = likeliest(scores, count)
        return positions, np.take_along_axis(self.probabilities(scores), positions, axis=1)

    def require_top(self, count: int) -> None:
        if not len(self.classes):
            raise OptionError("--top lists the likeliest classes, but this is a regression. Leave it out.")
        if not isinstance(count, int | np.integer) or count < 1:
            raise OptionError(f"--top must be a whole number, at least 1, not {count!r}.")

    def predict_interval(self, data: Any, level: float = USUAL_LEVEL, **reading: Any) -> Array:
        """(rows, 2): for each row of a regression, the range in which its label falls with this probability."""
        self.require_intervals(level)
        return np.concatenate([self.intervals(batch, level) for batch in self._scored(data, reading)])

    def require_intervals(self, level: float) -> None:
        if not 0 < level < 1:
            raise OptionError(f"--interval must be a probability between 0 and 1, such as 0.9, not {level:g}.")
        if len(self.classes):
            raise OptionError("Prediction intervals are for a regression. For classes, read the probabilities.")
        if self.spread is None:
            raise OptionError(
                "This model has no prediction intervals: it had too few rows to validate on, or was trained by "
                "Oddsmith 0.1.0. Train it again."
            )

    def estimates(self, batch: Batch) -> Array:
        return self.response(batch.whole_scores)[:, 0]

    def intervals(self, batch: Batch, level: float) -> Array:
        assert self.spread is not None
        return self.spread.interval(inputs_of(batch.rows), self.estimates(batch), self.response, level)

    def test(
        self, data: Any, *, cost: Any = None, label: str | None = None, by: str | None = None, **reading: Any
    ) -> Evaluation:
        """Measure the model on labelled rows. `label` names another column than training's, or IDX's labels file.

        `by` names any column of `data`. The result's `groups` then has an evaluation for each of its values.
        """
        if isinstance(by, list | tuple):
            raise OptionError("`by` names one column. To group by several, join them into one first.")
        costs, notes, classes = self.costs_for(cost), Notes(), tuple(self.schema.label.classes)
        outcomes = self.running_outcomes(costs)
        groups = None if by is None else GroupTally(str(by), self.schema, partial(self.running_outcomes, costs))
        for batch in self.batches(data, notes, labelled=True, label=label, **reading):
            outcomes.add(found := self.outcomes(batch, costs))
            if groups:
                groups.add(batch.table, batch.rows, found)
        _require_known_labels(outcomes, self.schema.label, label)
        evaluation = outcomes.evaluation()
        if groups:
            named = {name: replace(own, classes=classes) for name, own in groups.evaluations(notes).items()}
            evaluation = replace(evaluation, by=groups.by, groups=named)
        told = (*notes, *evaluation.notes)
        tell(told)
        return replace(evaluation, notes=told, classes=classes)

    def explain(self, data: Any = None, **reading: Any) -> Any:
        """What the model has learnt, as an `Explanation`; print it for tables.

        Given `data`, a sequence of each row's `Reasons` or, for k-NN, its `Neighbors`. A network has neither, and
        ranks its columns on those rows instead.
        """
        from oddsmith.model.explain.reasons import ExplainedRows

        if data is None:
            _refuse_without_rows(reading)
            return self.explainer.whole()
        if self.explainer.explains_rows:
            return ExplainedRows(self.explain_rows(data, **reading))
        notes = Notes()
        with closing(self.batches(data, notes, **reading)) as found:
            rows = next(found).rows
        tell(notes)
        return self.explainer.ranked_on(inputs_of(rows), np.ones(rows.n_rows))

    @cached_property
    def explainer(self) -> "Explainer":
        return replace(self.predictor.explainer(self.schema, self.summary.findings), link=self.link)

    def explain_rows(self, data: Any, **reading: Any) -> Iterator["ReasonBatch | NeighborBatch"]:
        """What `explain` gives for each row, a batch at a time."""
        return (found for _, _, found in self.explained_tables(data, **reading))

    def explained_tables(self, data: Any, **reading: Any) -> Iterator[tuple[Table, int, "ReasonBatch | NeighborBatch"]]:
        """For each batch of `explain_rows`: its source table, that table's first row number, and the batch."""
        notes, first = Notes(), 1
        shares_per_row = self.predictor.n_outputs * len(self.predictor.features.encoders)
        step = min(_MOST_EXPLAINED, _MOST_SHARES // shares_per_row + 1)
        for batch in self.batches(data, notes, **reading):
            for found in self._explain_batch(batch, first + np.arange(batch.rows.n_rows), step):
                yield batch.table, first, found
            first += batch.rows.n_rows
        tell(notes)

    def _explain_batch(self, batch: Batch, numbers: Array, step: int) -> Iterator["ReasonBatch | NeighborBatch"]:
        heads = pl.DataFrame({"row": numbers, "prediction": self.prediction_column(batch.whole_scores, self.costs)})
        for start in range(0, batch.rows.n_rows, step):
            own = slice(start, start + step)
            yield self.explainer.rows(heads[own], inputs_of(batch.rows)[own], batch.scores[own], self.costs)

    def prediction_column(self, scores: Array, costs: Array | None) -> pl.Series:
        """Each row's class or estimate, from `scores` that include any offsets."""
        if not len(self.classes):
            return pl.Series("prediction", self.response(scores)[:, 0])
        return pl.Series("prediction", self.classes.tolist()).gather(decide(scores, costs))

    def report(self, path: str | os.PathLike[str], data: Any = None, **options: Any) -> None:
        """Write one HTML page about the model and, given `data`, its mistakes and drift. `options` are `test`'s."""
        from oddsmith.model.reporting import write_report

        if data is None:
            _refuse_without_rows(options | {"cost": None})  # the report has a remedy of its own for that
        write_report(self, path, data, **options)

    def drift(self, data: Any, **reading: Any) -> "Drift":
        """How `data` differs from the training rows, and what that does to the predictions. It needs no labels."""
        from oddsmith.model.drift import measure_drift

        return measure_drift(self, data, **reading)

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        dialect: str | None = None,
        table: str | None = None,
        keep: str | Sequence[str] = (),
    ) -> None:
        """Write the model, with its encoding of the columns, as a .sql query or an .onnx graph.

        The query is in `dialect`, selects from `table`, and copies the columns in `keep` into its output.
        """
        from oddsmith.model.export import export

        export(self, Path(path).expanduser(), dialect=dialect, table=table, keep=keep)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_file(self, Path(path).expanduser())

    def costs_for(self, cost: Any) -> Array | None:
        """The matrix for rules such as "balanced" or "bad:good=5", or the stored one if there are none."""
        if cost is None or not (rules := cost_rules(cost)):
            return self.costs
        return cost_matrix(rules, self.schema.label, self.summary.base_rates)

    def running_outcomes(self, costs: Array | None, most_rows: int | None = None) -> OutcomeTally:
        """What gathers the `outcomes` of batch after batch."""
        return RunningOutcomes(self.summary.base_rates, costs, most_rows)

    def outcomes(self, batch: Batch, costs: Array | None) -> Outcomes:
        """How the model fared on each row of a labelled batch."""
        rows, rates = batch.rows, self.summary.base_rates
        found = self.response.outcomes(batch.whole_scores, offsets_of(rows), *labels_of(rows), rates, costs)
        if self.spread:
            low, high = self.intervals(batch, USUAL_LEVEL).T
            found = found._replace(covered=((low <= found.targets) & (found.targets <= high)).astype(np.float64))
        return with_dependence(found, self.schema, batch.table, batch.rows)

    def batches(
        self,
        data: Any,
        notes: Notes,
        *,
        labelled: bool | None = False,
        label: str | None = None,
        keep_blanks: bool = True,
        **reading: Any,
    ) -> Generator[Batch, None, None]:
        """Score `data` a piece at a time. What the user should hear about it is added to `notes` at the end.

        With `labelled=None`, labels are read if there are any. Blank rows are kept only where none are read.
        """
        schema = self.schema if label is None else self.schema.with_label(str(label))
        size = batch_bytes(schema) // math.ceil(self.predictor.n_outputs / _OUTPUTS_IN_A_FULL_BATCH)
        done, watch, lesser = 0, ColumnWatch(self.summary.profiles), Notes()
        every_row = keep_blanks and labelled is False
        try:
            for table in batches(data, Reading(**reading), label=label, schema=schema, size=size, every_row=every_row):
                rows = schema.apply(table, labelled=schema.has_labels(table) if labelled is None else labelled)
                lesser.update(rows.notes)
                if labelled and schema.group and rows.groups is None:
                    lesser.add(
                        f"There is no column {quoted(schema.group.name)}, so the intervals take rows as independent"
                    )
                if rows.n_rows:
                    watch.add(rows.frame)
                    yield Batch(table, rows, self.predictor.scores(inputs_of(rows), lesser))
                done += table.n_rows
                progress.report(f"{done:,} rows")
        finally:
            for alarm in watch.alarms():
                notes.add(alarm)
            notes.update(lesser)

    def _scored(self, data: Any, reading: dict[str, Any]) -> Iterator[Batch]:
        notes = Notes()
        yield from self.batches(data, notes, **reading)
        tell(notes)


def _refuse_without_rows(options: dict[str, Any]) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise OptionError(f"--{given[0]} is for the rows of DATA, but none are given. Leave it out.")


def _require_known_labels(outcomes: OutcomeTally, label: Label, column: str | None) -> None:
    if not outcomes.knows_a_label:
        known = f"one of {listed(label.classes)}" if label.classes else "a number"
        raise DataError(
            f"There is nothing to test on: no row has {known} in {column or label.name!r}. "
            "Check that the file and the model belong together, or use `predict`, which needs no labels."
        )


def load(path: str | os.PathLike[str]) -> Model:
    """Read a file written by `oddsmith train` or `Model.save`."""
    return read_file(Path(path).expanduser(), Model, _score_blank_row)


def _score_blank_row(model: Model) -> None:
    """Check that the encoders fit the columns. This also warms their caches for the first real row."""
    schema = model.schema
    if schema.indices is not None and schema.indices.shape != (model.predictor.features.n_terms,):
        raise ValueError("the terms do not match the columns")
    if model.predictor.scores(blank_row(schema), Notes()).shape != (1, model.predictor.n_outputs):
        raise ValueError("the scores do not match the classes")
    if model.spread:
        model.spread.interval(blank_row(schema), np.ones(1), model.response, USUAL_LEVEL)
