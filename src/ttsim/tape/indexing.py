"""Writes gathers and scatters of rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from ttsim.errors import DeviceFault
from ttsim.graph import layout as layouts
from ttsim.graph.nodes import Put, Take
from ttsim.graph.value import UNDEFINED_INTEGER, Value
from ttsim.tape.arena import Block
from ttsim.tape.builder import Builder, View, Word
from ttsim.tape.packing import byte_offsets
from ttsim.tape.player import Memory
from ttsim.tape.sweeps import write_copy

_TASKS_PER_THREAD = 4


def _dense_on_each_chip(
    builder: Builder, value: Value, view_of: Callable[[Value], View], *, any_row_stride: bool
) -> View:
    axes = value.layout.axes[2 if any_row_stride else 1 :]
    modes = layouts.coalesced(mode for axis in axes for mode in axis)
    walkable = len(modes) <= 1 and all(stride == 1 for _, stride in modes)
    if walkable and not (any_row_stride and len(value.layout.axes[1]) > 1):
        return view_of(value)
    return write_copy(builder, value, view_of)


def write_take(builder: Builder, node: Take, target: Block, view_of: Callable[[Value], View]) -> None:
    table, indices = node.operands
    dense = View(
        target, node.element, layouts.contiguous((table.dims[0], indices.size // table.dims[0], table.dims[2]))
    )
    _write_moves(builder, node, _dense_on_each_chip(builder, table, view_of, any_row_stride=True), dense, view_of)


def write_put(builder: Builder, node: Put, target: Block, view_of: Callable[[Value], View]) -> None:
    """`target` holds the old table already."""
    table, _, rows = node.operands
    dense = _dense_on_each_chip(builder, rows, view_of, any_row_stride=False)
    _write_moves(builder, node, View(target, node.element, layouts.contiguous(table.dims)), dense, view_of)


def _write_moves(
    builder: Builder, node: Take | Put, table: View, dense: View, view_of: Callable[[Value], View]
) -> None:
    scatters = isinstance(node, Put)
    (chips, limit, width), rows, size = table.layout.dims, dense.layout.dims[1], node.element.size
    if not rows:
        return
    indices = _dense_on_each_chip(builder, node.operands[1], view_of, any_row_stride=False)
    groups = np.column_stack([byte_offsets(view.layout.axes[0], view.element.size) for view in (table, dense, indices)])
    stride = table.layout.axes[1][0][1] * size if table.layout.axes[1] else 0
    nanoseconds = chips * rows * (5 + width * size / 16)
    # Rows scattered to one place must land in order, so one task has all of a chip's.
    in_order = isinstance(node, Put) and not node.distinct
    parts = builder.threads * _TASKS_PER_THREAD if builder.is_shared(nanoseconds) and not in_order else 1
    per_task = -(-rows // parts)
    addresses: list[Word] = [table.address, dense.address, indices.address, builder.table(groups)]
    record = builder.record([*addresses, rows, width * size, limit, stride, per_task, -(-rows // per_task)])
    kernel = builder.kernel("rows.move_rows", scatters, size if width == 1 else 0)
    builder.step(kernel, record, chips * -(-rows // per_task), nanoseconds)

    def diagnose(memory: Memory) -> NoReturn:
        shape = indices.layout.dims[1:]
        for start in groups[:, 2] + indices.block.offset + indices.address.offset:
            numbers = memory.array(indices.block.slot, int(start), (math.prod(shape),), np.dtype(np.int32))
            for at in np.flatnonzero((numbers < -scatters) | (numbers >= limit))[:1]:
                position = [int(i) for i in np.unravel_index(at, shape)]
                index = (
                    "an undefined index" if numbers[at].view(np.uint32) == UNDEFINED_INTEGER else f"index {numbers[at]}"
                )
                raise DeviceFault(
                    f"{index}, at position {position}, is outside the {limit} rows that it selects from; "
                    "the card would silently use unrelated memory",
                    "index-out-of-range",
                )
        raise AssertionError("the kernel found an index out of range")

    builder.on_failure(node.serial, diagnose)
