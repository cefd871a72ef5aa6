"""Copies a matmul's right operand into panels, in the order that the multiply reads.

A panel is a few vectors of columns wide. Each step of it holds one 32-bit word a column: a float32, or two bfloat16
that are neighbours along K. Beyond the operand, K is zero and columns hold any of its values.
"""

from __future__ import annotations

from ttsim.kernels.memory import prefetch, scalar_reader, splat, store, transposer, vector_reader, word, write32
from ttsim.kernels.records import LANES, VECTOR_BYTES, Pack
from ttsim.kernels.simd import Kernel

_ROWS_AHEAD = 32
_transpose = transposer(4, by_table=True)


def pack(size: int, width: int, contiguous: str) -> Kernel:
    """`contiguous` names the operand's axis whose elements are neighbours: "columns", "depth" or "neither".

    A task is one panel of one batch. Without a TARGET it goes to scratch.
    """
    per_word, step_bytes = 4 // size, 4 * width
    by_columns, by_depth = contiguous == "columns", contiguous == "depth"
    read, read_row = scalar_reader(size), vector_reader(size, width, partial=True)

    def kernel(record: int, task: int, scratch: int) -> int:
        batch, panel = divmod(task, word(record, Pack.PANELS))
        source = word(record, Pack.SOURCE) + word(word(record, Pack.BATCH_TABLE), batch)
        target = word(record, Pack.TARGET)
        target = target + task * word(record, Pack.PANEL_BYTES) if target else scratch
        depths, offsets = word(record, Pack.DEPTH_TABLE), word(record, Pack.COLUMN_TABLE) + 8 * width * panel
        depth, columns = word(record, Pack.DEPTH), min(width, word(record, Pack.COLUMNS) - width * panel)
        keep, steps, done = word(record, Pack.KEEP_BITS), (depth + per_word - 1) // per_word, 0
        if by_columns:
            source += word(offsets, 0)
            for step in range(steps):
                # Rows lie far apart, where the CPU does not look ahead by itself.
                for part in range(per_word):
                    ahead = source + word(depths, min(per_word * step + part + _ROWS_AHEAD, depth - 1))
                    for line in range(0, size * width + 1, VECTOR_BYTES):
                        prefetch(ahead + line)
                words = read_row(source + word(depths, per_word * step), columns)
                if per_word == 2:
                    words = words >> 16
                    if 2 * step + 1 < depth:
                        words = words | read_row(source + word(depths, 2 * step + 1), columns)
                store(target + step_bytes * step, words & keep)
            return 0
        if by_depth:
            done = depth // per_word & -LANES
            for column in range(columns):
                prefetch(source + word(offsets, column))
                prefetch(source + word(offsets, column) + VECTOR_BYTES)
            for first in range(0, width, LANES):
                for step in range(0, done, LANES):
                    at = target + step_bytes * step + 4 * first
                    if first < columns:
                        _transpose(source + 4 * step, offsets + 8 * first, columns - first, at, step_bytes, keep)
                    else:
                        for lane in range(LANES):
                            store(at + step_bytes * lane, splat(0))
        for step in range(done, steps):
            for column in range(width):
                value = 0
                if column < columns:
                    for part in range(min(per_word, depth - per_word * step)):
                        value |= (
                            read(source + word(offsets, column) + word(depths, per_word * step + part)) << 16 * part
                        )
                write32(target + step_bytes * step + 4 * column, value & keep)
        return 0

    return kernel
