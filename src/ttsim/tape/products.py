"""Writes a matmul as one step."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.layout import Layout, Modes, memoised
from ttsim.graph.nodes import Accumulator, Matmul, Node
from ttsim.graph.value import Value
from ttsim.kernels import records
from ttsim.kernels.library import Library
from ttsim.tape.arena import Block
from ttsim.tape.builder import Address, Builder, View, Weights, Word
from ttsim.tape.packing import Packing, byte_offsets
from ttsim.tape.sweeps import write_copy

_SHORTEST_RUN = 8
_TASKS_PER_THREAD = 8
_SHORTEST_BAND = 16
# A task that packs its own panel should have enough rows to make that worth while.
_ROWS_PER_PACKING = 96
_WORTH_COMPRESSING = 1 << 17


def _run_length(depth: Modes, per_word: int) -> int:
    """How many elements of the left operand are neighbours along K, or 0 if the kernel cannot walk it."""
    count, stride = depth[-1] if depth else (1, 1)
    return count if stride == 1 and count % per_word == 0 and (len(depth) <= 1 or count >= _SHORTEST_RUN) else 0


def _cut(accumulator: Accumulator) -> tuple[int, int]:
    """What to add to a sum's bits, and which to keep then."""
    unit = 1 << (23 - accumulator.cut_bits)
    return unit // 2 * accumulator.cut_rounds, -unit


@memoised
def _segments(depth: Modes, size: int, accumulator: Accumulator) -> np.ndarray:
    length, run = math.prod(count for count, _ in depth), _run_length(depth, 4 // size)
    periods = [period for period in (run, accumulator.cut_every, accumulator.bank_every) if period]
    starts = np.array(sorted({start for period in periods for start in range(0, length, period)}))
    ends = np.append(starts[1:], length)
    last = ends == length

    def every(period: int) -> np.ndarray:
        return ends % period == 0 if period else np.zeros_like(last)

    cuts = np.where(last, accumulator.cut_rounds, every(accumulator.cut_every))
    add, keep = _cut(accumulator)
    offsets = byte_offsets(depth, size)[starts]
    return np.column_stack(
        [
            offsets,
            (ends - starts) * size // 4,
            cuts * (add + accumulator.cut_bias),
            np.where(cuts, keep, -1),
            last | every(accumulator.bank_every),
        ]
    )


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


def _rows_per_task(rows: int, batches: int, panels: int, threads: int, *, packed: bool) -> int:
    """Threads take bands of rows where they can, as sweeps do, so that activations stay in one core's cache."""
    bands = -(-threads // batches) if packed else 1
    bands *= -(-threads * _TASKS_PER_THREAD // (batches * bands * panels))
    bands = max(1, min(bands, rows // (_SHORTEST_BAND if packed else _ROWS_PER_PACKING)))
    bands -= bands % threads if bands > threads else 0
    return -(-rows // bands)


def _packing(layout: Layout, node: Matmul, rows: int, library: Library, *, is_weight: bool) -> Packing:
    element, bits = node.operands[1].element, node.accumulator.right_bits
    # So few rows that one tile holds them all take less time than the weights' way from memory.
    is_thin = rows <= records.Compressed.TILE_ROWS
    is_wide = library.has_wide_vectors and layout.dims[2] > 2 * records.LANES
    if is_weight and is_thin and is_wide and element.size == 2 and math.prod(layout.dims) >= _WORTH_COMPRESSING:
        return Packing(layout, element, records.Compressed.WIDTH, bits, compressed=True)
    return Packing(layout, element, records.LANES * (4 if is_wide else 1), bits)


def write_matmul(
    builder: Builder,
    node: Matmul,
    target: Block,
    view_of: Callable[[Value], View],
    weights: Collection[Node],
    packed_once: Callable[[Node, Packing], Block],
) -> None:
    left_value, right, *biases = node.operands
    size, columns = right.element.size, right.dims[2]
    left = (
        view_of(left_value)
        if _run_length(left_value.layout.axes[2], 4 // size)
        else write_copy(builder, left_value, view_of)
    )
    bias = None
    for value in biases:
        bias = view_of(value) if value.layout.axes[2] in ((), ((columns, 1),)) else write_copy(builder, value, view_of)
    bias_size = bias.element.size if bias else 0
    bias_layout = bias.layout if bias else layouts.uniform((*left.layout.dims[:2], columns))
    batch_table, row_table, right_layout = _tables(
        left.layout, right.layout, bias_layout, (size, node.element.size, bias_size)
    )

    rows = len(row_table)
    packing = _packing(right_layout, node, rows, builder.library, is_weight=right.node in weights)
    panels = packed_once(right.node, packing) if right.node in weights else None
    source = Address(panels) if panels else packing.record(builder, view_of(right).block, 0)
    builder.need_scratch(
        records.Matmul.SCRATCH_BYTES + (0 if panels else records.Pack.SCRATCH_BYTES + packing.panel_bytes)
    )

    nanoseconds = packing.all_panels * packing.steps * max(rows, records.Matmul.TILE_ROWS) * packing.width / 50
    rows_per_task = rows
    if builder.is_shared(nanoseconds):
        rows_per_task = _rows_per_task(rows, len(batch_table), packing.panels, builder.threads, packed=bool(panels))
    row_tasks = -(-rows // rows_per_task)
    segments = _segments(left.layout.axes[2], size, node.accumulator)
    first_segment = builder.table(segments)
    words: list[Word] = [left.address, source, Address(target), bias.address if bias else 0]
    words += [builder.table(batch_table), builder.table(row_table), first_segment, first_segment + segments.nbytes]
    words += [0 if panels else packing.kernel(builder), rows, columns, packing.panels, packing.panel_bytes]
    words += [rows_per_task, row_tasks, node.element.size, bias_size, *_cut(node.accumulator), packing.all_panels]
    kernel = builder.kernel("matmul.matmul", size, packing.width, builder.library.has_pair_dot, packing.compressed)
    record = builder.record(words)
    # Threads that take bands of one batch all start at its first panel.
    parts = packing.all_panels if row_tasks == 1 else len(batch_table)
    ahead = Weights(record.offset + 8 * records.Matmul.RIGHT, parts, packing.all_panels // parts * packing.panel_bytes)
    builder.step(kernel, record, packing.all_panels * row_tasks, nanoseconds, ahead if panels else None)
