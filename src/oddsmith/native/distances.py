"""Distances between a few queries and a panel of rows, in 16-bit integers, with every sum held in a register.

Numba's vectoriser cannot keep a tile of sums in registers, so this one loop is written in LLVM's portable vector
instructions. Two neighbouring coordinates share a 32-bit word, which x86 multiplies and adds in one instruction.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from oddsmith.native.intrinsics import broadcast

QUERIES = 4
LANES = 64 if "+avx512bw" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 16  # rows in a panel

_INT, _LONG = ir.IntType(32), ir.IntType(64)
_SUMS = ir.VectorType(_INT, LANES)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_WIDE_PAIRS = ir.VectorType(_INT, 2 * LANES)

Fold = Callable[[Any, Any, Any], Any]  # (builder, running sums, coordinate differences) -> running sums


def _halves(builder: Any, pairs: Any) -> list[Any]:
    return [builder.shuffle_vector(pairs, pairs, _SUMS(list(range(half, 2 * LANES, 2)))) for half in (0, 1)]


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed(">", left, right), left, right)


def _magnitudes(builder: Any, gaps: Any) -> Any:
    return _larger(builder, gaps, builder.sub(_PAIRS(None), gaps))


def _add_squares(builder: Any, sums: Any, gaps: Any) -> Any:
    wide = builder.sext(gaps, _WIDE_PAIRS)
    return builder.add(sums, builder.add(*_halves(builder, builder.mul(wide, wide))))


def _add_magnitudes(builder: Any, sums: Any, gaps: Any) -> Any:
    return builder.add(sums, builder.add(*_halves(builder, builder.sext(_magnitudes(builder, gaps), _WIDE_PAIRS))))


def _count_mismatches(builder: Any, sums: Any, gaps: Any) -> Any:
    """A count that wraps around is too low, which leaves it a lower bound."""
    mismatches = builder.zext(builder.icmp_signed("!=", gaps, _PAIRS(None)), _PAIRS)
    return builder.bitcast(builder.add(builder.bitcast(sums, _PAIRS), mismatches), _SUMS)


def _both_halves(builder: Any, sums: Any) -> Any:
    return builder.add(*_halves(builder, builder.zext(builder.bitcast(sums, _PAIRS), _WIDE_PAIRS)))


def _keep_largest(builder: Any, sums: Any, gaps: Any) -> Any:
    return builder.bitcast(_larger(builder, builder.bitcast(sums, _PAIRS), _magnitudes(builder, gaps)), _SUMS)


def _larger_half(builder: Any, sums: Any) -> Any:
    return _larger(builder, *_halves(builder, builder.sext(builder.bitcast(sums, _PAIRS), _WIDE_PAIRS)))


def _unchanged(builder: Any, sums: Any) -> Any:
    return sums


_NORMS = {  # how each folds differences into its sums, and turns those into distances
    2.0: (_add_squares, _unchanged),
    1.0: (_add_magnitudes, _unchanged),
    0.0: (_count_mismatches, _both_halves),
    math.inf: (_keep_largest, _larger_half),
}


def _vector_at(builder: Any, array: Any, position: Any) -> Any:
    return builder.gep(builder.bitcast(array.data, _SUMS.as_pointer()), [position])


def _fold_panel(builder: Any, fold: Fold, panels: Any, panel: Any, queries: Any, first: Any) -> list[Any]:
    n_words = builder.extract_value(queries.shape, 1)
    totals = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(QUERIES)]
    with cgutils.for_range(builder, n_words) as word:
        rows = builder.load(_vector_at(builder, panels, builder.add(builder.mul(panel, n_words), word.index)), align=4)
        for slot, total in enumerate(totals):
            position = builder.add(builder.mul(builder.add(first, _LONG(slot)), n_words), word.index)
            query = broadcast(builder, builder.load(builder.gep(queries.data, [position])), LANES)
            gaps = builder.sub(builder.bitcast(rows, _PAIRS), builder.bitcast(query, _PAIRS))
            builder.store(fold(builder, builder.load(total), gaps), total)
    return [builder.load(total) for total in totals]


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    norm, panels, panel, queries, first, limits, bounds, passed = (
        context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    any_bits = cgutils.alloca_once_value(builder, _LONG(0))
    for choice, (fold, finish) in _NORMS.items():
        with builder.if_then(builder.fcmp_ordered("==", norm, norm.type(choice))):
            for slot, sums in enumerate(_fold_panel(builder, fold, panels, panel, queries, first)):
                distances = finish(builder, sums)
                limit = broadcast(
                    builder, builder.load(builder.gep(limits.data, [builder.add(first, _LONG(slot))])), LANES
                )
                within = builder.icmp_signed("<=", distances, limit)
                bits = builder.zext(builder.bitcast(within, ir.IntType(LANES)), _LONG)
                builder.store(distances, _vector_at(builder, bounds, _LONG(slot)), align=4)
                builder.store(bits, builder.gep(passed.data, [_LONG(slot)]))
                builder.store(builder.or_(builder.load(any_bits), bits), any_bits)
    return builder.icmp_signed("!=", builder.load(any_bits), _LONG(0))


@intrinsic  # type: ignore[untyped-decorator]
def compare(
    _: Any, norm: Any, panels: Any, panel: Any, queries: Any, first: Any, limits: Any, bounds: Any, passed: Any
) -> Any:
    """In a kernel, compare one panel with the `QUERIES` queries from `first` on. The 2-norm is left squared.

    `panels` is (panels, words, LANES) and `queries` is (queries, words). Fills `bounds`, (QUERIES, LANES), and sets in
    each of `passed` one bit for each row whose bound is within that query's limit. Returns whether any is.
    """
    return types.boolean(types.float64, panels, types.int64, queries, types.int64, limits, bounds, passed), _generate
