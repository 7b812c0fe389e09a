"""Name the values that lie far from all others in a column or the label, and stop where they would spoil the fit."""

import shlex

from oddsmith.features.table.far_values import looks_like_placeholder
from oddsmith.features.table.summaries import NumberSummary
from oddsmith.support.errors import DataError
from oddsmith.support.terminal import counted, quoted
from oddsmith.training.problem import Problem

_SPOILING = 1.2  # how many times far values must multiply a column's spread to decide a straight line
_RECURRING = 5  # rows, or times the weight of the rarest value
_MOST_NAMED = 3


def check_far_values(problem: Problem) -> list[str]:
    """Returns the notes. A column whose kind was declared, or a label whose task was, is taken as it is."""
    declared = {column.name for column in problem.schema.columns if column.declared}
    label_is_declared = problem.options.task is not None or problem.family.link_name == "log"
    notes = [] if problem.classes else _check_label(problem.label_summary, label_is_declared)
    for summary in problem.summaries:
        if isinstance(summary, NumberSummary) and summary.far.any():
            name, found = summary.source.column, f"Column {_describe(summary)}"
            if name in (*problem.options.increasing, *problem.options.decreasing) and not problem.options.is_plain:
                notes.append(f"{found}, and counts as the nearest of them. {_remedy(summary)} if it marks a gap.")
            elif not problem.options.is_plain:
                notes.append(f"{found}, so the model reads that as missing. {_remedy(summary)} to say so yourself.")
            elif _are_placeholders(summary) and _spoil(summary) and name not in declared:
                raise DataError(
                    f"{found}, which would decide its slope.\n"
                    f"{_remedy(summary)} if that marks a missing value, or --number {shlex.quote(name)} if it is real."
                )
            else:
                notes.append(f"{found}, which may decide its slope. {_remedy(summary)} if that is not a real value.")
    return notes


def _check_label(summary: NumberSummary, declared: bool) -> list[str]:
    if not summary.values[summary.far].any():  # 0 is a real amount, however far from the others
        return []
    found = f"The label {_describe(summary)}"
    if _spoil(summary) and not declared:
        raise DataError(
            f"{found}, which would decide the fit.\n"
            f"{_remedy(summary)} to leave out those rows, or --task regress if the value is real."
        )
    return [f"{found}. {_remedy(summary)} to leave out those rows."]


def _are_placeholders(summary: NumberSummary) -> bool:
    """Whether a far value looks like a placeholder, or recurs exactly, as a real outlier would not."""
    values, is_date = summary.values[summary.far], summary.source.aspect == "day"
    recurs = summary.counts[summary.far][values != 0] >= _RECURRING * max(summary.counts.min(), 1)
    return bool(recurs.any()) or any(looks_like_placeholder(value, is_date=is_date) for value in values.tolist())


def _spoil(summary: NumberSummary) -> bool:
    rest = summary.without_far_values()
    return summary.spread(summary.mean) > _SPOILING * rest.spread(rest.mean)


def _shown(summary: NumberSummary) -> list[str]:
    order = (-summary.counts[summary.far]).argsort(kind="stable")
    return [summary.source.show(value) for value in summary.values[summary.far][order[:_MOST_NAMED]]]


def _describe(summary: NumberSummary) -> str:
    far, (low, high) = summary.far, map(summary.source.show, summary.without_far_values().span)
    values = ", ".join(_shown(summary)) + f" and {far.sum() - _MOST_NAMED:,} more" * int(far.sum() > _MOST_NAMED)
    rows = counted(max(round(summary.counts[far].sum()), 1), "row")
    return f"{quoted(summary.source.column)} holds {values} in {rows}, far from its other values ({low} to {high})"


def _remedy(summary: NumberSummary) -> str:
    return "Pass " + " ".join(f"--missing {value}" for value in _shown(summary))
