"""From a source to a `Problem`: all its rows if they fit in memory, or else a sample that knows of the rest."""

from contextlib import ExitStack
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np

from oddsmith.core.memory import Budget
from oddsmith.data.inference import learn_schema
from oddsmith.data.options import Reading, Roles
from oddsmith.data.portion import Portion, plain_numbers, stayed_numbers
from oddsmith.data.sources import can_read_again, stored_bytes
from oddsmith.data.table import concatenate
from oddsmith.model.large.footprint import drained, read_while_fitting
from oddsmith.model.options import Options, size_in_bytes
from oddsmith.model.problem import Problem
from oddsmith.model.splitting import problem_of

_WORTH_A_GLANCE = 8e6  # bytes; in less, finding the columns of numbers costs more than it saves


def read_problem(data: Any, options: Options, reading: Reading, closing: ExitStack) -> Problem:
    """Any cluster is held until `closing` ends."""
    roles = Roles(**{role.name: getattr(options, role.name) for role in fields(Roles)})
    whole = Portion(data, reading, roles, Budget.of(size_in_bytes(options.memory) if options.memory else None))
    if options.cluster is None:
        plain = plain_numbers(whole.first_rows(), roles) if stored_bytes(data, reading) > _WORTH_A_GLANCE else ()
        if isinstance(found := _read_whole(whole, options, plain), Problem):
            return found
        whole = found
    from oddsmith.model.large.reading import sample_problem

    return sample_problem(whole, options, closing)


def _read_whole(whole: Portion, options: Options, plain: tuple[str, ...]) -> Problem | Portion:
    """If the rows do not fit, the portion to go on with."""
    tables, room = whole.tables(plain), whole.budget.work if options.memory or not options.needing_memory else np.inf
    head, is_all = read_while_fitting(tables, room, options.label)
    if not is_all:
        return whole if can_read_again(whole.source) else replace(whole, begun=chain(drained(head), tables))
    table = concatenate(list(drained(head)))
    if stayed_numbers(plain, schema := learn_schema(table, whole.roles)):
        return problem_of(schema.apply(table, labelled=True), schema, options)
    del table
    return _read_whole(whole, options, ())
