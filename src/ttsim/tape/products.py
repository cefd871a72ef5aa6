"""Writes a matmul as one step."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.layout import Layout, memoised
from ttsim.graph.nodes import Element, Map, Matmul, Node
from ttsim.graph.value import Value, whole
from ttsim.kernels import records
from ttsim.kernels.library import Library
from ttsim.tape.arena import Block
from ttsim.tape.builder import Address, Builder, View, Weights, Word
from ttsim.tape.packing import Packing, byte_offsets
from ttsim.tape.sweeps import all_results, write_copy
from ttsim.tape.terms import is_relu
from ttsim.tape.tiling import cut_of, run_length, tiling

_TASKS_PER_THREAD = 8
_TILE_ROWS = 6
# Each band reads the weights again, so short ones are made only where a thread would have no task.
_USUAL_BAND, _SHORTEST_BAND = 64, 16
# A task that packs its own panel should have enough rows to make that worth while.
_ROWS_PER_PACKING = 96
_WORTH_COMPRESSING = 1 << 17


@memoised
def _tables(
    left: Layout, right: Layout, bias: Layout, sizes: tuple[int, int, int]
) -> tuple[np.ndarray, np.ndarray, Layout]:
    """The batch and row tables, and the right operand's layout.

    Batches that share a right operand become further rows of one batch, so that it is packed and read once.
    """
    (batch, rows, _), columns = left.dims, right.dims[2]
    operands = list(zip((left, layouts.contiguous((batch, rows, columns)), bias), sizes, strict=True))
    batches, row_table = (
        np.column_stack([byte_offsets(layout.axes[axis], size) for layout, size in operands]) for axis in (0, 1)
    )
    modes = right.axes[0]
    distinct = [at for at, (_, stride) in enumerate(modes) if stride]
    order = [*distinct, *(at for at in range(len(modes)) if at not in distinct), len(modes)]
    count = math.prod(modes[at][0] for at in distinct)
    groups = batches.reshape(*(size for size, _ in modes), 3).transpose(order).reshape(count, -1, 3)
    within = groups - groups[:, :1]
    if not (within == within[0]).all():
        return batches, row_table, right
    folded = Layout((count, *right.dims[1:]), (tuple(modes[at] for at in distinct), *right.axes[1:]), right.offset)
    return groups[:, 0].copy(), (within[0][:, None] + row_table).reshape(-1, 3), folded


def _bands(rows: int, batches: int, panels: int, threads: int, *, packed: bool) -> int:
    """Threads take bands of rows where they can, as sweeps do, so that activations stay in one core's cache."""
    bands = -(-threads // batches) if packed else 1
    bands *= -(-threads * _TASKS_PER_THREAD // (batches * bands * panels))
    busy = min(-(-threads // (batches * panels)), rows // _SHORTEST_BAND)
    bands = max(1, busy, min(bands, rows // (_USUAL_BAND if packed else _ROWS_PER_PACKING)))
    return bands - bands % threads if bands > threads else bands


def _tile_rows(library: Library, *, compressed: bool) -> int:
    """As many as the CPU's registers hold."""
    return (8 if library.has_wide_vectors else 2) if compressed else _TILE_ROWS


def _packing(layout: Layout, node: Matmul, rows: int, library: Library, *, is_weight: bool) -> Packing:
    element, bits = node.operands[1].element, node.accumulator.right_bits
    # So few rows that one tile holds them all take less time than the weights' way from memory.
    is_thin = rows <= _tile_rows(library, compressed=True) and not node.gaps and library.picks_bytes
    is_wide = layout.dims[2] > 2 * records.LANES
    if is_weight and is_thin and is_wide and element.size == 2 and math.prod(layout.dims) >= _WORTH_COMPRESSING:
        return Packing(layout, element, records.Compressed.WIDTH, bits, compressed=True)
    return Packing(layout, element, records.LANES * (4 if is_wide and library.has_wide_vectors else 1), bits)


def _left_operand(builder: Builder, value: Value, view_of: Callable[[Value], View]) -> View:
    """In a layout that the kernel can walk, and as float32 unless the CPU multiplies bfloat16."""
    element = value.element if builder.library.has_pair_dot else Element.F32
    if run_length(value.layout.axes[2], 4 // value.element.size):
        if (view := view_of(value)).element is element:
            return view
        if value.node.size < value.size:  # Windows and repeats stay views.
            array = write_copy(builder, whole(value.node, (value.node.size,)), view_of, element)
            return array._replace(layout=value.layout)
    return write_copy(builder, value, view_of, element)


def write_matmul(
    builder: Builder,
    node: Matmul,
    target: View,
    view_of: Callable[[Value], View],
    weights: Collection[Node],
    packed_once: Callable[[Node, Packing], Block],
    activation: Map | None = None,
) -> None:
    """An `activation` is a ReLU, or has a table."""
    left_value, right, *biases = node.operands
    size, columns = right.element.size, right.dims[2]
    left = _left_operand(builder, left_value, view_of)
    bias = None
    for value in biases:
        bias = view_of(value) if value.layout.axes[2] in ((), ((columns, 1),)) else write_copy(builder, value, view_of)
    bias_size = bias.element.size if bias else 0
    bias_layout = bias.layout if bias else layouts.uniform((*left.layout.dims[:2], columns))
    batch_table, row_table, right_layout = _tables(
        left.layout, right.layout, bias_layout, (left.element.size, target.element.size, bias_size)
    )

    rows = len(row_table)
    packing = _packing(right_layout, node, rows, builder.library, is_weight=right.node in weights)
    panels = packed_once(right.node, packing) if right.node in weights else None
    source = Address(panels) if panels else packing.record(builder, view_of(right).block, 0)
    builder.need_scratch(records.Matmul.SCRATCH_BYTES + (0 if panels else packing.panel_bytes))

    nanoseconds = packing.all_panels * packing.steps * max(rows, _TILE_ROWS) * packing.width / 50
    bands = 1
    if builder.is_shared(nanoseconds):
        bands = _bands(rows, len(batch_table), packing.panels, builder.threads, packed=bool(panels))
    tile_rows = _tile_rows(builder.library, compressed=packing.compressed)
    sizes = left.element.size, size
    order, *tables = tiling(rows, bands, tile_rows, left.layout.axes[2], sizes, node.accumulator, node.gaps)
    words: list[Word] = [left.address, source, target.address, bias.address if bias else 0]
    words += map(builder.table, (batch_table, row_table[order] if node.gaps else row_table, *tables))
    words += [0 if panels else packing.kernel(builder), bands, columns, packing.panels, packing.all_panels]
    words += [packing.panel_bytes, target.element.size, bias_size, *cut_of(node.accumulator)]
    rectifies, table = activation is not None and is_relu(activation), 0
    if activation and not rectifies:
        table = builder.table(all_results(activation.function, activation.rounding, builder.library))
    words += [node.element is Element.BF16, rectifies, table]
    kernel = builder.kernel("matmul.matmul", *sizes, packing.width, tile_rows, packing.compressed, bool(table))
    record = builder.record(words)
    # Threads that take bands of one batch all start at its first panel.
    parts = packing.all_panels if bands == 1 else len(batch_table)
    ahead = Weights(record.offset + 8 * records.Matmul.RIGHT, parts, packing.all_panels // parts * packing.pitch)
    builder.step(kernel, record, packing.all_panels * bands, nanoseconds, ahead if panels else None)
