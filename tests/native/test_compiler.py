import numba
import numpy as np

from oddsmith.native.intrinsics import flattened
from oddsmith.native.jit import kernel


def uncached(function):
    """So that it is compiled in this process, where its code can be read."""
    compiled = kernel(function)
    compiled._cache = numba.core.caching.NullCache()
    return compiled


@uncached
def clipped(value, limit):
    return min(max(value, -limit), limit)


@uncached
def clip_all(values, limit):
    flat = flattened(values)
    for i in range(len(flat)):
        flat[i] = clipped(flat[i], limit)


def test_a_kernel_serves_python_and_other_kernels_alike():
    values = np.arange(-6.0, 6.0).reshape(3, 4)
    expected = values.clip(-2, 2)
    clip_all(values, 2.0)
    assert (values == expected).all()
    assert not clipped.signatures  # it has no machine code of its own yet
    assert clipped(5.0, 2.0) == 2.0


def test_a_loop_is_vectorised_through_its_callees():
    clip_all(np.zeros((1, 1)), 2.0)
    assert " x double>" in clip_all.inspect_llvm(clip_all.signatures[0])


def test_a_users_own_numba_code_may_call_what_kernels_have_called():
    clip_all(np.zeros((1, 1)), 2.0)
    assert numba.njit(nogil=True, error_model="numpy")(lambda x: min(x, 1.0) + clipped(x, 2.0))(5.0) == 3.0
