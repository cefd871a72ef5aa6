"""A function of one bfloat16, given as a table of all its results."""

from __future__ import annotations

from ttsim.kernels.memory import scalar_reader, scalar_writer
from ttsim.kernels.simd import Vector, inlined


def row_looker(result_size: int, size: int) -> Vector:
    """Plain loads are faster than gather instructions on most CPUs, and leave the vector units free."""
    read, write = scalar_reader(2), scalar_writer(result_size)

    @inlined
    def look_up_row(table: int, result: int, x: int, columns: int) -> None:
        for column in range(columns):
            found = read(table + 2 * read(x + size * column + size - 2))
            write(result + result_size * column, found << 8 * result_size - 16)

    return look_up_row
