"""The instructions of a sweep that apply a lane function."""

from __future__ import annotations

from ttsim.kernels.lanes import lane_function
from ttsim.kernels.memory import (
    HOST_IS_WIDE,
    first_lanes,
    load,
    scalar_reader,
    set_word,
    splat,
    store,
    store_part,
    vector_reader,
    vector_writer,
    word,
)
from ttsim.kernels.records import LANES, MOST_OPERANDS, VECTOR_BYTES, Access, Frame, Instruction, Link
from ttsim.kernels.rounding import ROUNDINGS
from ttsim.kernels.simd import Kernel, Vector, bits, inlined, select, shuffler, splatter
from ttsim.kernels.sweep import locate
from ttsim.kernels.tables import row_looker

# Two registers at a time, since one long function alone leaves the CPU waiting on its own results.
_WIDE = 2 * LANES if HOST_IS_WIDE else LANES
_SIZES = {"h": 2, "w": 4}


def apply(name: str, rounding: str) -> Kernel:
    """From registers to a register. An operand is its register, and the bytes from one vector to the next."""
    function, arity = lane_function(name)
    finish = ROUNDINGS[rounding]
    first, second, third = (Instruction.OPERANDS + 2 * min(operand, arity - 1) for operand in range(3))

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        result = scratch + word(instruction, Instruction.REGISTER)
        x, x_step = scratch + word(instruction, first), word(instruction, first + 1)
        y, y_step = scratch + word(instruction, second), word(instruction, second + 1)
        z, z_step = scratch + word(instruction, third), word(instruction, third + 1)
        end = result + 4 * lanes
        while result < end:
            store(result, finish(function(load(x), load(y), load(z))))
            result, x, y, z = result + VECTOR_BYTES, x + x_step, y + y_step, z + z_step
        return 0

    return kernel


@inlined
def _rows_of(instruction: int, number: int, scratch: int) -> tuple[int, int]:
    """Where the instruction's access with this number starts in this block, and its row stride."""
    access = instruction + 8 * (Instruction.OPERANDS + number * (Access.STRIDES + word(scratch, Frame.LOOPS)))
    address, row_stride, stride = locate(access, scratch)
    if stride == Access.IN_SCRATCH:
        return scratch + address, row_stride * word(scratch, Frame.COLUMNS)
    return address, row_stride


def _reader(kind: str, lanes: int) -> Vector:
    """Reads `count` lanes at a column of a row. Where this is inlined with a count of `lanes`, no mask is left."""
    size, repeat = _SIZES[kind.lower()], splatter(lanes)
    read, read_part = scalar_reader(size), vector_reader(size, lanes, partial=True)
    if kind.isupper():
        return inlined(lambda row, column, count: repeat(read(row) << 32 - 8 * size))
    return inlined(lambda row, column, count: read_part(row + size * column, count))


def _chain(links: tuple[Link, ...]) -> Vector:
    """A function from a tuple of the operands' words to the last link's."""
    if not links:
        return inlined(lambda operands: operands[0])
    before, (name, rounding, places) = _chain(links[:-1]), links[-1]
    (function, _), finish = lane_function(name), ROUNDINGS[rounding]
    first, second, third = (*places, *places, *places)[:3]

    @inlined
    def chain(operands: Vector) -> Vector:
        known = (before(operands), *operands)
        return bits(finish(function(known[first], known[second], known[third])))

    return chain


def apply_in_place(links: tuple[Link, ...], kinds: str) -> Kernel:
    """Like `apply`, for a short chain of functions, on rows wherever they lie. That saves a large sweep most passes.

    Its accesses are the result and then the operands. Each has a letter in `kinds`: "h" for halves and "w" for words,
    or their capitals for one element a row.
    """
    chain, size, count = _chain(links), _SIZES[kinds[0]], len(kinds) - 1
    write = vector_writer(size, partial=True)
    readers = {kind: _reader(kind, _WIDE) for kind in set(kinds[1:])}
    read_a, read_b, read_c, read_d, read_e = (readers[kind] for kind in kinds[1:].ljust(MOST_OPERANDS, kinds[1]))

    @inlined
    def computed(a: int, b: int, c: int, d: int, e: int, at: int, lanes: int) -> Vector:
        operands = (
            read_a(a, at, lanes),
            read_b(b, at, lanes),
            read_c(c, at, lanes),
            read_d(d, at, lanes),
            read_e(e, at, lanes),
        )
        return chain(operands)

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        columns = word(scratch, Frame.COLUMNS)
        last = columns - _WIDE
        result, result_stride = _rows_of(instruction, 0, scratch)
        a, a_stride = _rows_of(instruction, 1, scratch)
        b, b_stride = _rows_of(instruction, 2, scratch) if count > 1 else (a, a_stride)
        c, c_stride = _rows_of(instruction, 3, scratch) if count > 2 else (a, a_stride)
        d, d_stride = _rows_of(instruction, 4, scratch) if count > 3 else (a, a_stride)
        e, e_stride = _rows_of(instruction, 5, scratch) if count > 4 else (a, a_stride)
        for _ in range(word(scratch, Frame.ROWS)):
            if last < 0:
                write(result, computed(a, b, c, d, e, 0, columns), columns)
            else:
                # The last vector may overlap others, whose results may take the place of their operands.
                column, end = 0, computed(a, b, c, d, e, last, _WIDE)
                while column < last:
                    write(result + size * column, computed(a, b, c, d, e, column, _WIDE), _WIDE)
                    column += _WIDE
                write(result + size * last, end, _WIDE)
            result, a, b = result + result_stride, a + a_stride, b + b_stride
            c, d, e = c + c_stride, d + d_stride, e + e_stride
        return 0

    return kernel


def look_up(kinds: str) -> Kernel:
    """Like `apply_in_place`, for a function that is given as a table. Its address takes the register's place."""
    look_up_row = row_looker(*(_SIZES[kind] for kind in kinds))

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        table, columns = word(instruction, Instruction.REGISTER), word(scratch, Frame.COLUMNS)
        result, result_stride = _rows_of(instruction, 0, scratch)
        x, x_stride = _rows_of(instruction, 1, scratch)
        for _ in range(word(scratch, Frame.ROWS)):
            look_up_row(table, result, x, columns)
            result, x = result + result_stride, x + x_stride
        return 0

    return kernel


def fold(name: str, kind: str) -> Kernel:
    """Reduces each row of its access to one lane of its register, in an order that depends only on the row's length.

    The function's neutral word follows the access. The block is one column wide afterwards.
    """
    function, _ = lane_function(name)
    read = _reader(kind, LANES)
    by_8, by_4, by_2, by_1 = (shuffler((lane + step) % LANES for lane in range(LANES)) for step in (8, 4, 2, 1))

    @inlined
    def join(x: Vector, y: Vector) -> Vector:
        return bits(function(x, y, y))

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        result, columns = scratch + word(instruction, Instruction.REGISTER), word(scratch, Frame.COLUMNS)
        row, row_stride = _rows_of(instruction, 0, scratch)
        neutral = splat(word(instruction, Instruction.OPERANDS + Access.STRIDES + word(scratch, Frame.LOOPS)))
        for _ in range(word(scratch, Frame.ROWS)):
            a, b, c, d, column = neutral, neutral, neutral, neutral, 0
            while column + 4 * LANES <= columns:
                a, b = join(a, read(row, column, LANES)), join(b, read(row, column + LANES, LANES))
                c, d = join(c, read(row, column + 2 * LANES, LANES)), join(d, read(row, column + 3 * LANES, LANES))
                column += 4 * LANES
            while column < columns:
                a = join(a, select(first_lanes(columns - column), read(row, column, columns - column), neutral))
                column += LANES
            total = join(join(a, b), join(c, d))
            total = join(total, by_8(total, total))
            total = join(total, by_4(total, total))
            total = join(total, by_2(total, total))
            store_part(result, join(total, by_1(total, total)), 1)
            result, row = result + 4, row + row_stride
        set_word(scratch, Frame.COLUMNS, 1)
        return 0

    return kernel
