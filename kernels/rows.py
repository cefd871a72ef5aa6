"""Gathers rows from a table, or scatters them into it."""

from __future__ import annotations

from ttsim.kernels.memory import copy_bytes, read32, word
from ttsim.kernels.records import Rows
from ttsim.kernels.simd import Kernel

_SKIP = 0xFFFFFFFF


def move_rows(scatters: bool, known_size: int) -> Kernel:
    """Fails on an index outside the table. When scattering, an index of -1 skips its row.

    Rows of a `known_size` move without a call.
    """

    def kernel(record: int, task: int, scratch: int) -> int:
        group, part = divmod(task, word(record, Rows.GROUP_TASKS))
        rows, per_task = word(record, Rows.ROWS), word(record, Rows.ROWS_PER_TASK)
        size = known_size or word(record, Rows.ROW_BYTES)
        offsets = word(record, Rows.GROUP_TABLE) + 24 * group
        table = word(record, Rows.TABLE) + word(offsets, 0)
        dense, indices = word(record, Rows.DENSE) + word(offsets, 1), word(record, Rows.INDICES) + word(offsets, 2)
        limit, stride = word(record, Rows.TABLE_ROWS), word(record, Rows.TABLE_STRIDE)
        for row in range(part * per_task, min(rows, (part + 1) * per_task)):
            index = read32(indices + 4 * row)
            if index < limit:
                target, source = dense + size * row, table + stride * index
                if scatters:
                    target, source = source, target
                copy_bytes(target, source, size)
            elif not (scatters and index == _SKIP):
                return 1
        return 0

    return kernel
