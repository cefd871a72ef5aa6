"""The loop that runs a program of lane instructions over blocks of an index space, and its transfers.

A register holds one block's elements as 32-bit lanes, row after row. It is small enough to stay in the first-level
cache, so a chain of ops reads and writes memory once. A row's last vector overlaps the one before, where there is one,
since masks are slow on many CPUs.
"""

from __future__ import annotations

from ttsim.kernels.memory import (
    call,
    copy_bytes,
    fence,
    fresh_word,
    load,
    read32,
    scalar_reader,
    scalar_writer,
    set_word,
    splat,
    store,
    stream_line,
    transposer,
    vector_reader,
    vector_writer,
    word,
    write32,
)
from ttsim.kernels.records import LANES, VECTOR_BYTES, Access, Frame, Instruction, Sweep
from ttsim.kernels.simd import Kernel, inlined


@inlined
def _run(record: int, part: int, lanes: int, scratch: int) -> None:
    instruction, end = record + word(record, part), record + word(record, part + 1)
    while instruction < end:
        call(word(instruction, Instruction.KERNEL), instruction, lanes, scratch)
        instruction += word(instruction, Instruction.BYTES)


@inlined
def _advance(record: int, scratch: int, loop: int, end: int) -> None:
    """Count the indices of these loops up by one, as an odometer does."""
    while loop < end:
        index = word(scratch, Frame.INDEX + loop) + 1
        if index < word(record, Sweep.COUNTS + loop):
            set_word(scratch, Frame.INDEX + loop, index)
            return
        set_word(scratch, Frame.INDEX + loop, 0)
        loop += 1


def sweep() -> Kernel:
    def kernel(record: int, task: int, scratch: int) -> int:
        reduced, loops = word(record, Sweep.REDUCED), word(record, Sweep.LOOPS)
        first = task * word(record, Sweep.BLOCKS_PER_TASK)
        rest = first
        set_word(scratch, Frame.LOOPS, loops)
        for loop in range(loops):
            count = word(record, Sweep.COUNTS + loop) if loop >= reduced else 1
            set_word(scratch, Frame.INDEX + loop, rest % count)
            rest //= count
        _run(record, Sweep.SETUP, 1, scratch)
        height, width = word(record, Sweep.BLOCK_ROWS), word(record, Sweep.BLOCK_COLUMNS)
        for _ in range(min(word(record, Sweep.BLOCKS_PER_TASK), word(record, Sweep.BLOCKS) - first)):
            columns = min(width, word(record, Sweep.COLUMNS) - width * word(scratch, Frame.INDEX + reduced))
            rows = min(height, word(record, Sweep.ROWS) - height * word(scratch, Frame.INDEX + reduced + 1))
            set_word(scratch, Frame.ROWS, rows)
            set_word(scratch, Frame.COLUMNS, columns)
            _run(record, Sweep.BEGIN, rows * columns, scratch)
            for _ in range(word(record, Sweep.POSITIONS)):
                _run(record, Sweep.BODY, rows * columns, scratch)
                _advance(record, scratch, 0, reduced)
            _run(record, Sweep.FINISH, rows * columns, scratch)
            _advance(record, scratch, reduced, loops)
        return 0

    return kernel


@inlined
def locate(access: int, scratch: int) -> tuple[int, int, int]:
    """This block's address, row stride and column stride."""
    address, loop = word(access, Access.ADDRESS), 0
    while loop < fresh_word(scratch, Frame.LOOPS):
        address += word(scratch, Frame.INDEX + loop) * word(access, Access.STRIDES + loop)
        loop += 1
    return address, word(access, Access.ROW_STRIDE), word(access, Access.COLUMN_STRIDE)


def fill() -> Kernel:
    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        register, value = (
            scratch + word(instruction, Instruction.REGISTER),
            splat(word(instruction, Instruction.OPERANDS)),
        )
        for lane in range(0, lanes, LANES):
            store(register + 4 * lane, value)
        return 0

    return kernel


def read_scalar(size: int) -> Kernel:
    """Fills one vector from an element that is the same for the whole sweep."""
    read, shift = scalar_reader(size), 32 - 8 * size

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        value = read(word(instruction, Instruction.OPERANDS)) << shift
        store(scratch + word(instruction, Instruction.REGISTER), splat(value))
        return 0

    return kernel


def read_block(size: int, transposes: bool) -> Kernel:
    """A row's last vector may spill into the next row's place, or the register's padding.

    One that `transposes` finds a column's elements side by side, and reads a vector's worth of rows at a time.
    """
    transpose = transposer(size)
    read, shift = scalar_reader(size), 32 - 8 * size
    read_vector, read_part = vector_reader(size), vector_reader(size, partial=True)

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        register, columns = scratch + word(instruction, Instruction.REGISTER), word(scratch, Frame.COLUMNS)
        address, row_stride, stride = locate(instruction + 8 * Instruction.OPERANDS, scratch)
        whole, last, rows = columns & -LANES, max(0, columns - LANES), word(scratch, Frame.ROWS)
        while transposes and rows >= LANES:
            for column in range(columns - 1 & -LANES, -1, -LANES):  # The one that spills goes first.
                transpose(address + stride * column, stride, columns - column, register + 4 * column, 4 * columns, -1)
            register, address, rows = register + 4 * LANES * columns, address + LANES * size, rows - LANES
        for _ in range(rows):
            if stride == size:
                for column in range(0, whole, LANES):
                    store(register + 4 * column, read_vector(address + size * column))
                if whole < columns:
                    store(register + 4 * last, read_part(address + size * last, columns - last))
            elif stride == 0:
                value = splat(read(address) << shift)
                for column in range(0, columns, LANES):
                    store(register + 4 * column, value)
            else:
                for column in range(columns):
                    write32(register + 4 * column, read(address + stride * column) << shift)
            register += 4 * columns
            address += row_stride
        return 0

    return kernel


def write_block(size: int) -> Kernel:
    write, shift = scalar_writer(size), 32 - 8 * size
    write_vector, write_part = vector_writer(size), vector_writer(size, partial=True)

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        register, columns = scratch + word(instruction, Instruction.REGISTER), word(scratch, Frame.COLUMNS)
        address, row_stride, stride = locate(instruction + 8 * Instruction.OPERANDS, scratch)
        whole, last = columns & -LANES, max(0, columns - LANES)
        for _ in range(word(scratch, Frame.ROWS)):
            if stride == size:
                for column in range(0, whole, LANES):
                    write_vector(address + size * column, load(register + 4 * column))
                if whole < columns:
                    write_part(address + size * last, load(register + 4 * last), columns - last)
            else:
                for column in range(columns):
                    write(address + stride * column, read32(register + 4 * column) >> shift)
            register += 4 * columns
            address += row_stride
        return 0

    return kernel


def copy_block() -> Kernel:
    """Moves contiguous rows from one access to another, past the registers: concatenation and all-gather.

    In the register's place is whether the target is too large for any cache.
    """

    def kernel(instruction: int, lanes: int, scratch: int) -> int:
        access = instruction + 8 * Instruction.OPERANDS
        source, source_stride, size = locate(access, scratch)
        target, target_stride, _ = locate(access + 8 * (Access.STRIDES + word(scratch, Frame.LOOPS)), scratch)
        size, streams = size * word(scratch, Frame.COLUMNS), word(instruction, Instruction.REGISTER)
        for _ in range(word(scratch, Frame.ROWS)):
            # A short row is two overlapping moves of fixed size, which need no call.
            if streams and (target | size) % VECTOR_BYTES == 0:
                for line in range(0, size, VECTOR_BYTES):
                    stream_line(target + line, source + line)
            elif 32 <= size <= 64:
                copy_bytes(target, source, 32)
                copy_bytes(target + size - 32, source + size - 32, 32)
            elif 64 < size <= 128:
                copy_bytes(target, source, 64)
                copy_bytes(target + size - 64, source + size - 64, 64)
            else:
                copy_bytes(target, source, size)
            source, target = source + source_stride, target + target_stride
        if streams:
            fence(0)
        return 0

    return kernel
