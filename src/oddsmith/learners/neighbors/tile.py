"""Distances between a few queries and a panel of rows, in 16-bit integers, with every sum held in a register.

Numba's vectoriser cannot keep a tile of sums in registers, so this one loop is written in LLVM's portable vector
instructions. Two neighbouring coordinates share a 32-bit word, which x86 multiplies and adds in one instruction.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

QUERIES = 4
LANES = 64 if "+avx512bw" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 16  # rows in a panel

_INT = ir.IntType(32)
_SUMS = ir.VectorType(_INT, LANES)
_PAIRS = ir.VectorType(ir.IntType(16), 2 * LANES)
_WIDE_PAIRS = ir.VectorType(_INT, 2 * LANES)

Fold = Callable[[Any, Any, Any], Any]  # (builder, running sums, coordinate differences) -> running sums


def _spread(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_SUMS(ir.Undefined), word, _INT(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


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


def _tile(fold: Fold, finish: Callable[[Any, Any], Any] = lambda builder, sums: sums) -> Any:
    """A function, callable in kernels, that compares one panel with the `QUERIES` queries from `first` on.

    `panels` is (panels, words, LANES) and `queries` is (queries, words). It fills `bounds`, (QUERIES, LANES), and
    sets in each of `passed` one bit for each row whose bound is within that query's limit. It returns whether any is.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        panels, panel, queries, first, limits, bounds, passed = (
            context.make_array(kind)(context, builder, value) if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        n_words = builder.extract_value(queries.shape, 1)
        slots = [first.type(slot) for slot in range(QUERIES)]

        def vector_at(array: Any, position: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, _SUMS.as_pointer()), [position])

        totals = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in slots]
        with cgutils.for_range(builder, n_words) as word:
            rows = builder.load(vector_at(panels, builder.add(builder.mul(panel, n_words), word.index)), align=4)
            for slot, total in zip(slots, totals, strict=True):
                position = builder.add(builder.mul(builder.add(first, slot), n_words), word.index)
                query = _spread(builder, builder.load(builder.gep(queries.data, [position])))
                gaps = builder.sub(builder.bitcast(rows, _PAIRS), builder.bitcast(query, _PAIRS))
                builder.store(fold(builder, builder.load(total), gaps), total)

        any_bits = first.type(0)
        for slot, total in zip(slots, totals, strict=True):
            sums = finish(builder, builder.load(total))
            limit = _spread(builder, builder.load(builder.gep(limits.data, [builder.add(first, slot)])))
            bits = builder.zext(builder.bitcast(builder.icmp_signed("<=", sums, limit), ir.IntType(LANES)), first.type)
            builder.store(sums, vector_at(bounds, slot), align=4)
            builder.store(bits, builder.gep(passed.data, [slot]))
            any_bits = builder.or_(any_bits, bits)
        return builder.icmp_signed("!=", any_bits, first.type(0))

    def compare(
        _: Any, panels: Any, panel: Any, queries: Any, first: Any, limits: Any, bounds: Any, passed: Any
    ) -> Any:
        return types.boolean(panels, types.int64, queries, types.int64, limits, bounds, passed), generate

    return intrinsic(compare)


squared_tile = _tile(_add_squares)
manhattan_tile = _tile(_add_magnitudes)
hamming_tile = _tile(_count_mismatches, _both_halves)
chebyshev_tile = _tile(_keep_largest, _larger_half)
