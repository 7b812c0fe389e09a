"""The Gram matrix of many narrow rows. Unlike BLAS, this packs them once and fetches the next as it works."""

import numpy as np

from oddsmith.native.gemm import HEIGHT, VECTOR, Tile, full_tile, narrow_tile
from oddsmith.native.intrinsics import prefetch
from oddsmith.native.jit import kernel
from oddsmith.support.types import Array

_SPAN = 2 * VECTOR // 8  # columns in a panel: two registers of float64
_DEPTH = 48  # rows packed at once, which stay in the first-level cache
_ROWS_PER_SUM = 100 * _DEPTH  # shorter sums round less
_WIDEST = 256


def suits_narrow_gram(n_columns: int) -> bool:
    """Whether whole tiles fill a panel, and a row of panels stays in cache."""
    return _SPAN % HEIGHT == 0 and n_columns <= _WIDEST


@kernel
def narrow_gram(values: Array, centre: Array, rows: Array, weights: Array) -> Array:
    """Σ weight · x xᵀ over `rows`, in float64, where x is a row less `centre`, with a 1 appended."""
    width = len(centre) + 1
    room = np.zeros((width + _SPAN) * _DEPTH + VECTOR)
    panels = room[-np.intp(room.ctypes.data) % VECTOR // 8 :]
    total = np.zeros((width, width))
    for start in range(0, len(rows), _ROWS_PER_SUM):
        chunk = slice(start, start + _ROWS_PER_SUM)
        upper = _upper_sums(values, centre, rows[chunk], weights[chunk], panels)
        for top in range(width):
            for left in range(top, width):
                total[left, top] = total[top, left] = total[top, left] + upper[top * width + left]
    return total


@kernel(inline=True)
def _pack(row: Array, centre: Array, scale: float, panels: Array, line: int) -> None:
    whole, rest = len(centre) // _SPAN, len(centre) % _SPAN
    for panel in range(whole):
        for place in range(_SPAN):  # a fixed length, so that it becomes two vector steps
            column = np.uint64(panel * _SPAN + place)
            panels[np.uint64((panel * _DEPTH + line) * _SPAN + place)] = (row[column] - centre[column]) * scale
    last = (whole * _DEPTH + line) * _SPAN
    for place in range(rest):
        column = np.uint64(whole * _SPAN + place)
        panels[np.uint64(last + place)] = (row[column] - centre[column]) * scale
    panels[last + rest] = scale


@kernel
def _upper_sums(values: Array, centre: Array, rows: Array, weights: Array, panels: Array) -> Array:
    width = len(centre) + 1
    total = np.zeros(width * width)
    down, across = values.strides[0] // values.itemsize, values.strides[1] // values.itemsize
    rows_per_tile = _DEPTH // ((width + _SPAN - 1) // _SPAN) ** 2 + 1
    for start in range(0, len(rows), _DEPTH):
        depth = min(_DEPTH, len(rows) - start)
        for line in range(depth):
            _pack(values[rows[start + line]], centre, np.sqrt(weights[start + line]), panels, line)
        fetched, wanted = start + depth, min(start + 2 * _DEPTH, len(rows))
        for left in range(0, width, _SPAN):
            columns = min(_SPAN, width - left)
            for top in range(0, left + columns, HEIGHT):
                for row in rows[fetched : min(fetched + rows_per_tile, wanted)]:  # these arrive during the arithmetic
                    for column in range(0, width, 8):
                        prefetch(values, row * down + column * across)
                fetched += rows_per_tile
                source = top // _SPAN * _DEPTH * _SPAN + top % _SPAN
                tile = Tile(top * width + left, width, source, 1, _SPAN, width - top, depth, columns, columns)
                if 2 * columns > _SPAN:
                    full_tile(total, panels, panels[left * _DEPTH :], tile, None)
                else:
                    narrow_tile(total, panels, panels[left * _DEPTH :], tile, None)
    return total
