"""Raw memory for numba: scalars, vectors, atomics and calls, all by address."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ttsim.kernels.records import LANES
from ttsim.kernels.simd import INT32, VectorType, broadcast, call_named, shuffled, splatter

INT64 = ir.IntType(64)
_BYTE = ir.IntType(8)
# This only chooses between forms of code that give the same results on any CPU.
HOST_IS_WIDE = bool(binding.get_host_cpu_features().get("avx512bw"))


def _pointer(builder: Any, address: Any, target: Any = _BYTE) -> Any:
    return builder.inttoptr(address, target.as_pointer())


def _on_words(emit: Callable[..., Any], count: int, result: Any = types.int64) -> Any:
    """An intrinsic whose operands are all 64-bit integers."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(builder, *values)
        return context.get_dummy_value() if result == types.none else value

    typed = result(*[types.int64] * count), lower
    by_count = {
        1: lambda _, a: typed,
        2: lambda _, a, b: typed,
        3: lambda _, a, b, c: typed,
        4: lambda _, a, b, c, d: typed,
        6: lambda _, a, b, c, d, e, f: typed,
    }
    return intrinsic(by_count[count])


def _word_at(builder: Any, record: Any, position: Any) -> Any:
    return builder.gep(_pointer(builder, record, INT64), [position])


word = _on_words(lambda builder, *at: builder.load(_word_at(builder, *at)), 2)
set_word = _on_words(lambda builder, a, b, value: builder.store(value, _word_at(builder, a, b)), 3, types.none)
# Read anew each time. As a loop's bound, it keeps LLVM from unrolling a loop that has only a few turns.
fresh_word = _on_words(lambda builder, *at: builder.load_atomic(_word_at(builder, *at), "monotonic", 8), 2)
shared_word = _on_words(lambda builder, *at: builder.load_atomic(_word_at(builder, *at), "acquire", 8), 2)
publish = _on_words(
    lambda builder, a, b, value: builder.store_atomic(value, _word_at(builder, a, b), "release", 8), 3, types.none
)
fetch_add = _on_words(
    lambda builder, a, b, value: builder.atomic_rmw("add", _word_at(builder, a, b), value, "acq_rel"), 3
)


def scalar_reader(size: int) -> Any:
    """A function that reads an unsigned number of this many bytes."""
    element = ir.IntType(8 * size)
    return _on_words(lambda builder, address: builder.zext(builder.load(_pointer(builder, address, element)), INT64), 1)


def scalar_writer(size: int) -> Any:
    element = ir.IntType(8 * size)
    return _on_words(
        lambda builder, address, value: builder.store(
            builder.trunc(value, element), _pointer(builder, address, element)
        ),
        2,
        types.none,
    )


read32, write32 = scalar_reader(4), scalar_writer(4)


def _call(builder: Any, kernel: Any, *arguments: Any) -> Any:
    return builder.call(_pointer(builder, kernel, ir.FunctionType(INT64, [INT64] * 3)), arguments)


def _copy(builder: Any, target: Any, source: Any, size: Any) -> Any:
    operands = _pointer(builder, target), _pointer(builder, source), size, ir.IntType(1)(0)
    return call_named(builder, "llvm.memcpy.p0.p0.i64", ir.VoidType(), *operands)


def _prefetch(builder: Any, address: Any) -> Any:
    for_reading, into_level_2, data = INT32(0), INT32(2), INT32(1)
    return call_named(
        builder, "llvm.prefetch.p0", ir.VoidType(), _pointer(builder, address), for_reading, into_level_2, data
    )


def _file_call(name: str) -> Any:
    return _on_words(
        lambda builder, file, address, size: call_named(
            builder, name, INT64, builder.trunc(file, INT32), _pointer(builder, address), size
        ),
        3,
    )


def _stream_line(builder: Any, target: Any, source: Any) -> None:
    line = ir.VectorType(INT32, LANES)
    stored = builder.store(builder.load(_pointer(builder, source, line), align=1), _pointer(builder, target, line), 64)
    stored.set_metadata("nontemporal", builder.module.add_metadata([INT32(1)]))


call = _on_words(_call, 4)
# Copies to a whole cache line, without first fetching what that held. Other threads see it after a `fence`.
stream_line = _on_words(_stream_line, 2, types.none)
fence = _on_words(lambda builder, _: builder.fence("seq_cst"), 1, types.none)
copy_bytes = _on_words(_copy, 3, types.none)
prefetch = _on_words(_prefetch, 1, types.none)
read_file, write_file = _file_call("read"), _file_call("write")
yield_cpu = _on_words(lambda builder, _: call_named(builder, "sched_yield", INT32), 1, types.none)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    numbers = ir.Constant(ir.VectorType(INT32, lanes), list(range(lanes)))
    return builder.icmp_signed("<", numbers, broadcast(builder, builder.trunc(count, INT32), lanes))


def _masked(builder: Any, name: str, result: Any, before: list[Any], address: Any, after: list[Any]) -> Any:
    # This form, with an alignment operand, is read by every LLVM: newer ones upgrade it.
    return call_named(builder, name, result, *before, _pointer(builder, address), INT32(1), *after)


def _load_part(builder: Any, stored: Any, address: Any, count: Any) -> Any:
    """Only AVX-512 masks halves, or masks cheaply. So halves go in pairs, and whole vectors unmasked."""
    words = ir.VectorType(INT32, stored.count * stored.element.width // 32)
    result, whole_words = cgutils.alloca_once(builder, words), _whole_words(builder, stored, count)
    with builder.if_else(builder.icmp_signed("<", count, INT64(stored.count))) as (some, every):
        with every:
            builder.store(builder.load(_pointer(builder, address, words), align=1), result)
        with some:
            mask, rest = _first_lanes(builder, whole_words, words.count), ir.Constant(words, None)
            value = _masked(builder, f"llvm.masked.load.v{words.count}i32.p0", words, [], address, [mask, rest])
            builder.store(value, result)
            with builder.if_then(_has_odd_half(builder, stored, count)):
                last = builder.zext(builder.load(_last_half(builder, address, count)), INT32)
                place = builder.xor(mask, _first_lanes(builder, builder.add(whole_words, INT64(1)), words.count))
                builder.store(builder.select(place, broadcast(builder, last, words.count), value), result)
    return builder.bitcast(builder.load(result), stored)


def _store_part(builder: Any, value: Any, address: Any, count: Any) -> None:
    stored = value.type
    words = builder.bitcast(value, ir.VectorType(INT32, stored.count * stored.element.width // 32))
    with builder.if_else(builder.icmp_signed("<", count, INT64(stored.count))) as (some, every):
        with every:
            builder.store(value, _pointer(builder, address, stored), align=1)
        with some:
            mask = _first_lanes(builder, _whole_words(builder, stored, count), words.type.count)
            _masked(builder, f"llvm.masked.store.v{words.type.count}i32.p0", ir.VoidType(), [words], address, [mask])
            if stored.element != INT32:
                with builder.if_then(_has_odd_half(builder, stored, count)):
                    last = builder.extract_element(value, builder.sub(count, INT64(1)))
                    builder.store(last, _last_half(builder, address, count))


def _whole_words(builder: Any, stored: Any, count: Any) -> Any:
    return builder.ashr(count, INT64(int(stored.element != INT32)))


def _has_odd_half(builder: Any, stored: Any, count: Any) -> Any:
    return builder.icmp_signed("==", builder.srem(count, INT64(32 // stored.element.width)), INT64(1))


def _last_half(builder: Any, address: Any, count: Any) -> Any:
    return builder.gep(_pointer(builder, address, ir.IntType(16)), [builder.sub(count, INT64(1))])


def _widened(builder: Any, value: Any) -> Any:
    if value.type.element == INT32:
        return value
    lanes = value.type.count
    if not HOST_IS_WIDE:  # Only AVX-512 has one shuffle for this.
        return builder.shl(builder.zext(value, ir.VectorType(INT32, lanes)), broadcast(builder, INT32(16), lanes))
    zero_then_half = (half for lane in range(lanes) for half in (lanes, lane))
    halves = shuffled(builder, value, ir.Constant(value.type, None), zero_then_half)
    return builder.bitcast(halves, ir.VectorType(INT32, lanes))


def vector_reader(size: int, lanes: int = LANES, partial: bool = False) -> Any:
    """A function that reads elements of 4 bytes, or of 2 into the upper half of each lane, as bfloat16 belongs.

    A partial one takes a count too, touches no memory beyond it, and gives zeros there.
    """
    stored, wide = ir.VectorType(ir.IntType(8 * size), lanes), VectorType("i32", lanes)

    def emit(builder: Any, address: Any, *count: Any) -> Any:
        if partial:
            value = _load_part(builder, stored, address, *count)
        else:
            value = builder.load(_pointer(builder, address, stored), align=1)
        return _widened(builder, value)

    return _on_words(emit, 1 + partial, wide)


def _zips(run: int, within: int) -> list[list[int]]:
    """The two orders that take runs of lanes from two vectors in turn, within each part of this many lanes."""
    starts = range(0, LANES, within)
    return [
        [
            side + start + half + first + lane
            for start in starts
            for first in range(0, within // 2, run)
            for side in (0, LANES)
            for lane in range(run)
        ]
        for half in (0, within // 2)
    ]


# How far apart the vectors of a pair are, and their shuffles. Each is one instruction, or none, at any register width.
_TRANSPOSITION = (2, _zips(1, 4)), (1, _zips(1, 4)), (4, _zips(4, 8)), (8, _zips(8, 16))


def transposer(size: int, by_table: bool = False) -> Any:
    """A function that reads a vector from each of 16 lines, and stores the `keep` bits of their transpose as words.

    `lines` is their stride, or a table of their offsets. Lines beyond `count` repeat the last one.
    """
    stored = ir.VectorType(ir.IntType(8 * size), LANES)

    def emit(builder: Any, address: Any, lines: Any, count: Any, target: Any, stride: Any, keep: Any) -> None:
        vectors = []
        for lane in map(INT64, range(LANES)):
            line = builder.select(builder.icmp_signed("<", lane, count), lane, builder.sub(count, INT64(1)))
            offset = builder.load(_word_at(builder, lines, line)) if by_table else builder.mul(lines, line)
            start = _pointer(builder, builder.add(address, offset), stored)
            vectors.append(_widened(builder, builder.load(start, align=1)))
        for apart, orders in _TRANSPOSITION:
            vectors = [
                shuffled(builder, vectors[at & ~apart], vectors[at | apart], orders[bool(at & apart)])
                for at in range(LANES)
            ]
        mask = broadcast(builder, builder.trunc(keep, INT32), LANES)
        for vector in vectors:
            builder.store(builder.and_(vector, mask), _pointer(builder, target, vector.type), align=1)
            target = builder.add(target, stride)

    return _on_words(emit, 6, types.none)


def vector_writer(size: int, partial: bool = False) -> Any:
    """The reverse of `vector_reader`, for any number of lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = signature.args[1].lanes
        stored = ir.VectorType(ir.IntType(8 * size), lanes)
        address, value = values[0], builder.bitcast(values[1], ir.VectorType(stored.element, 4 // size * lanes))
        if size == 2:
            value = shuffled(builder, value, value, range(1, 2 * lanes, 2))
        if partial:
            _store_part(builder, value, address, values[2])
        else:
            builder.store(value, _pointer(builder, address, stored), align=1)
        return context.get_dummy_value()

    if partial:
        return intrinsic(lambda _, address, vector, count: (types.none(types.int64, vector, types.int64), emit))
    return intrinsic(lambda _, address, vector: (types.none(types.int64, vector), emit))


splat = splatter(LANES)
first_lanes = _on_words(lambda builder, count: _first_lanes(builder, count, LANES), 1, VectorType("i1", LANES))
load, load_part = vector_reader(4), vector_reader(4, partial=True)
store, store_part = vector_writer(4), vector_writer(4, partial=True)
