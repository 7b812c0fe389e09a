"""Each vector instruction against NumPy, at every alignment and length, with the memory around it watched."""

import numpy as np
import pytest

from oddsmith.data.formats.decimals import as_text, word_at
from oddsmith.native.intrinsics import FLOAT32_LANES, LANES, add_scaled, add_to, load, spread, total
from oddsmith.native.jit import kernel


@kernel
def _add_twice(target, source, at, count):
    lanes = load(source, at, count)
    add_to(target, at, count, lanes * spread(2.0))
    return total(lanes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_masked_loads_and_stores_touch_only_their_lanes(dtype):
    source = np.arange(1, 4 * LANES, dtype=dtype)
    for at in range(LANES):
        for count in (*range(LANES + 2), 2**40):
            target, expected = np.ones((2, len(source)))
            span = slice(at, at + min(count, LANES))
            expected[span] += 2 * source[span]
            assert _add_twice(target, source, at, count) == source[span].sum()
            assert target.tolist() == expected.tolist()


@kernel
def _add_half(target, to, source, start):
    add_scaled(target, to, source, start, 0.5)


def test_float32_lanes_are_added_at_any_alignment():
    source = np.arange(3 * FLOAT32_LANES, dtype=np.float32)
    for to, start in np.ndindex(FLOAT32_LANES, FLOAT32_LANES):
        target, expected = np.ones((2, len(source)), np.float32)
        expected[to:][:FLOAT32_LANES] += source[start:][:FLOAT32_LANES] / 2
        _add_half(target, to, source, start)
        assert target.tolist() == expected.tolist()


def test_a_word_is_padded_with_zeros_past_the_end_of_its_text():
    text = bytes(range(120, 140))
    for at in range(len(text) + 2):
        assert word_at(as_text(text), at) == int.from_bytes(text[at : at + 8].ljust(8, b"\0"), "little", signed=True)
