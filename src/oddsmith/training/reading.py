"""From a source to a `Problem`: all its rows if they fit in memory, or else a sample that knows of the rest."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np

from oddsmith.data.input_split import FloatGuess, InputSplit, written_size
from oddsmith.data.options import Reading, Roles
from oddsmith.data.schema.inference import learn_schema
from oddsmith.data.sources import can_read_again, stored_bytes
from oddsmith.data.table import Table, concatenate
from oddsmith.support.memory import Budget
from oddsmith.training.options import Options, size_in_bytes
from oddsmith.training.out_of_core.footprint import drained, read_while_fitting, score_bytes
from oddsmith.training.problem import Problem
from oddsmith.training.splitting import problem_of
from oddsmith.training.tags.problem import TagProblem

_WORTH_RESTARTING = 4  # times the size of the first batch


def read_problem(data: Any, options: Options, reading: Reading, closing: ExitStack) -> Problem:
    """Read the rows, whole if they fit in memory. Any cluster stays open until `closing` ends."""
    roles = Roles(**{role.name: getattr(options, role.name) for role in fields(Roles)})
    whole = InputSplit(data, reading, roles, Budget.of(size_in_bytes(options.memory) if options.memory else None))
    found = whole if options.cluster is not None else _read_whole(whole, options, *_quickest_reading(whole))
    if isinstance(found, Problem):
        return found
    from oddsmith.training.out_of_core.reading import sample_problem

    return sample_problem(found, options, closing)


def _quickest_reading(whole: InputSplit) -> tuple[Iterator[Table], FloatGuess]:
    """The batches, and which columns are guessed to be floats, by which a long file is read faster."""
    first = next(tables := whole.tables())
    is_long = stored_bytes(whole.source, whole.reading) > _WORTH_RESTARTING * written_size(first)
    guess = FloatGuess.of(first, whole.roles) if is_long else FloatGuess()
    return guess.tables(whole) if guess.columns else chain(drained([first]), tables), guess


def _read_whole(
    whole: InputSplit, options: Options, tables: Iterator[Table], guess: FloatGuess
) -> Problem | InputSplit:
    """The problem of all the rows or, if they do not fit in memory, the input to go on reading in pieces."""
    room = whole.budget.work if options.memory or not options.needing_memory else np.inf
    head, room = read_while_fitting(tables, room)
    if room >= 0:
        head = [table := concatenate(head)]
        if not guess.held(schema := learn_schema(table, whole.roles)):
            del head, table
            return _read_whole(whole, options, whole.tables(), FloatGuess())
        if room >= score_bytes(schema) * table.n_rows:
            make = TagProblem.of if schema.label.task == "tags" else problem_of
            places = table.places() if options.held_out else None
            return make(schema.apply(table, labelled=True), schema, options, places=places)
    return whole if can_read_again(whole.source) else replace(whole, begun=chain(drained(head), tables))
