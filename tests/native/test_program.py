"""What `Program` assumes of Numba and Numba does not promise. If either changes, training would corrupt memory."""

from array import array
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.registry import cpu_target

from oddsmith.native.jit import kernel
from oddsmith.native.program import Program, Task, _lay_out, _numba_type


class Pair(NamedTuple):
    count: int
    rate: float


class Empty(NamedTuple):
    pass


ARGUMENTS = np.zeros((3, 5), np.float32), Empty(), Pair(-7, 0.25), (4, 9), np.zeros(2, np.int32)


def test_arguments_get_the_type_and_size_that_numba_gives_them():
    words, context = array("q"), cpu_target.target_context
    kind = _numba_type(_lay_out(ARGUMENTS, words))
    assert kind == numba.typeof(ARGUMENTS)
    assert context.get_abi_sizeof(context.get_data_type(kind)) == 8 * len(words)


def test_an_array_has_these_fields_in_this_order():
    model = cpu_target.target_context.data_model_manager[numba.float32[:, ::1]]
    fields = ["meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"]
    assert [model.get_field_position(field) for field in fields] == list(range(model.field_count))


@kernel
def _describe(task, turn):
    seen, matrix, _, pair, numbers, vector = task[0]
    seen[0:6] = matrix.size, matrix.itemsize, *matrix.shape, *matrix.strides
    seen[6:10] = pair.count, *numbers, turn
    seen[10], seen[11], seen[12] = pair.rate, matrix.ctypes.data, vector.ctypes.data


def test_a_kernel_sees_every_argument_and_the_turn():
    seen = np.zeros(13)
    Program([[[Task(_describe, (seen, *ARGUMENTS))]]])(41, 42)
    assert seen.tolist() == [15, 4, 3, 5, 20, 4, -7, 4, 9, 41, 0.25, ARGUMENTS[0].ctypes.data, ARGUMENTS[4].ctypes.data]


@kernel
def _fail_if_negative(task, turn):
    if task[0][0] < 0:
        raise ValueError


def test_a_kernel_takes_a_result_an_exception_and_its_own_arguments_and_returns_a_status():
    arguments = numba.types.CPointer(numba.typeof((1,))), numba.int64
    prototype = cpu_target.target_context.call_conv.get_function_type(numba.void, arguments)
    assert str(prototype.return_type) == "i32"
    assert [argument.is_pointer for argument in prototype.args] == [True, True, True, False]
    assert str(prototype.args[-1]) == "i64"


@pytest.mark.parametrize("run", [Task.run_alone, lambda task: Program([[[task]]])()])
def test_an_exception_in_a_kernel_is_noticed(run):
    run(Task(_fail_if_negative, (1,)))
    with pytest.raises(RuntimeError, match="kernel failed"):
        run(Task(_fail_if_negative, (-1,)))
