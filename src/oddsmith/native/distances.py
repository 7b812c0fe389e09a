"""Distances between a few queries and a panel of rows, in 16-bit integers, with every sum held in a register.

Numba's vectoriser cannot keep a tile of sums in registers, so this one loop is written in LLVM's portable vector
instructions. Two neighbouring coordinates share a 32-bit word, which x86 multiplies and adds in one instruction.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from oddsmith.native.emit import INT32, INT64, broadcast, load_vector, on_addresses, shuffle, store_vector, target_has

QUERIES = 4
LANES = 64 if target_has("avx512bw") else 16  # rows in a panel

_SUMS = ir.VectorType(INT32, LANES)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_WIDE_PAIRS = ir.VectorType(INT32, 2 * LANES)

Fold = Callable[[Any, Any, Any], Any]  # (builder, running sums, coordinate differences) -> running sums


def _halves(builder: Any, pairs: Any) -> list[Any]:
    return [shuffle(builder, pairs, pairs, list(range(half, 2 * LANES, 2))) for half in (0, 1)]


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.icmp_signed(">", left, right), left, right)


def _magnitudes(builder: Any, differences: Any) -> Any:
    return _larger(builder, differences, builder.sub(_PAIRS(None), differences))


def _add_squares(builder: Any, sums: Any, differences: Any) -> Any:
    wide = builder.sext(differences, _WIDE_PAIRS)
    return builder.add(sums, builder.add(*_halves(builder, builder.mul(wide, wide))))


def _add_magnitudes(builder: Any, sums: Any, differences: Any) -> Any:
    return builder.add(
        sums, builder.add(*_halves(builder, builder.sext(_magnitudes(builder, differences), _WIDE_PAIRS)))
    )


def _count_mismatches(builder: Any, sums: Any, differences: Any) -> Any:
    """A count that wraps around is too low, which leaves it a lower bound."""
    mismatches = builder.zext(builder.icmp_signed("!=", differences, _PAIRS(None)), _PAIRS)
    return builder.bitcast(builder.add(builder.bitcast(sums, _PAIRS), mismatches), _SUMS)


def _both_halves(builder: Any, sums: Any) -> Any:
    return builder.add(*_halves(builder, builder.zext(builder.bitcast(sums, _PAIRS), _WIDE_PAIRS)))


def _keep_largest(builder: Any, sums: Any, differences: Any) -> Any:
    return builder.bitcast(_larger(builder, builder.bitcast(sums, _PAIRS), _magnitudes(builder, differences)), _SUMS)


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


def _fold_panel(builder: Any, fold: Fold, panel: Any, queries: Any, n_words: Any) -> list[Any]:
    totals = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(QUERIES)]
    with cgutils.for_range(builder, n_words) as (word, _):
        rows = load_vector(builder, builder.gep(panel, [builder.mul(word, INT64(LANES))]), LANES)
        for slot, total in enumerate(totals):
            position = builder.add(builder.mul(INT64(slot), n_words), word)
            query = broadcast(builder, builder.load(builder.gep(queries, [position])), LANES)
            differences = builder.sub(builder.bitcast(rows, _PAIRS), builder.bitcast(query, _PAIRS))
            builder.store(fold(builder, builder.load(total), differences), total)
    return [builder.load(total) for total in totals]


def _generate(
    builder: Any, norm: Any, panel: Any, queries: Any, n_words: Any, limits: Any, bounds: Any, passed: Any
) -> Any:
    any_bits = cgutils.alloca_once_value(builder, INT64(0))
    for choice, (fold, finish) in _NORMS.items():
        with builder.if_then(builder.fcmp_ordered("==", norm, norm.type(choice))):
            for slot, sums in enumerate(_fold_panel(builder, fold, panel, queries, n_words)):
                distances = finish(builder, sums)
                limit = broadcast(builder, builder.load(builder.gep(limits, [INT64(slot)])), LANES)
                within = builder.icmp_signed("<=", distances, limit)
                bits = builder.zext(builder.bitcast(within, ir.IntType(LANES)), INT64)
                store_vector(builder, distances, builder.gep(bounds, [INT64(slot * LANES)]))
                builder.store(bits, builder.gep(passed, [INT64(slot)]))
                builder.store(builder.or_(builder.load(any_bits), bits), any_bits)
    return builder.icmp_signed("!=", builder.load(any_bits), INT64(0))


@intrinsic  # type: ignore[untyped-decorator]
def compare(_: Any, norm: Any, panel: Any, queries: Any, n_words: Any, limits: Any, bounds: Any, passed: Any) -> Any:
    """In a kernel, compare a panel of rows with `QUERIES` queries. The 2-norm is left squared.

    `panel` is (n_words, LANES), and `queries` begins with (QUERIES, n_words). Fills `bounds`, (QUERIES, LANES), and
    sets in each of `passed` one bit for each row whose bound is within that query's limit. Returns whether any is.
    """
    return types.boolean(types.float64, panel, queries, types.int64, limits, bounds, passed), on_addresses(_generate)
