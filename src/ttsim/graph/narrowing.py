"""Leaves out the rows that nothing reads, as when a model ends by taking one token of each sequence.

Each element that is left is computed as before, so no bit changes.
"""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ttsim.graph import layout as layouts
from ttsim.graph.layout import Layout
from ttsim.graph.nodes import Map, Matmul, Node, Reduce, reachable
from ttsim.graph.value import Value

# Picking from shorter periods costs more than computing all of them.
_SHORTEST_PERIOD = 16


class _Window(NamedTuple):
    """Of every `period` elements, `length` from `start` on."""

    period: int
    start: int
    length: int


def narrowed(outputs: list[Value]) -> list[Value]:
    """The same values, from a graph in which no map, reduction or product is much larger than what is read of it."""
    nodes = reachable(outputs)
    all_read = {value.node for value in outputs}
    reads: dict[Node, list[Layout]] = defaultdict(list)
    parts: dict[Node, tuple[_Window, Sequence[Value]]] = {}
    for node in reversed(nodes):
        if node not in all_read and (part := _part(node, reads[node])):
            parts[node] = part
            for operand in part[1]:
                reads[operand.node].append(operand.layout)
            continue
        for operand in node.operands:
            if 2 * operand.size > operand.node.size:
                all_read.add(operand.node)
            else:
                reads[operand.node].append(operand.layout)
    if not parts:
        return outputs

    rebuilt: dict[Node, Node] = {}

    def moved(value: Value) -> Value:
        layout = _within(value.layout, parts[value.node][0]) if value.node in parts else value.layout
        return Value(rebuilt[value.node], layout) if value.node in rebuilt else value

    for node in nodes:
        window, operands = parts.get(node, (None, node.operands))
        if window or any(operand.node in rebuilt for operand in operands):
            rebuilt[node] = copy.copy(node)
            rebuilt[node].operands = tuple(map(moved, operands))
            if window:
                rebuilt[node].size = node.size // window.period * window.length
    return list(map(moved, outputs))


def _part(node: Node, reads: list[Layout]) -> tuple[_Window, Sequence[Value]] | None:
    """A window that covers these reads and at most half of the node, and the operands that it takes."""
    match node:
        case Map():
            row = 1
        case Reduce():
            row = node.operands[0].dims[2]
        case Matmul(gaps=None):
            row = node.operands[1].dims[2]
        case _:
            return None
    strides = {abs(stride) for layout in reads for modes in layout.axes for _, stride in modes}
    periods = [p for p in {node.size, *strides} if p >= _SHORTEST_PERIOD and node.size % p == p % row == 0]
    for window in sorted((_covering(reads, period, row) for period in periods), key=lambda w: (w.length / w.period, w)):
        if 2 * window.length > window.period:
            break
        rows = _Window(*(number // row for number in window))
        operands: list[Value | None]
        if isinstance(node, Matmul):
            operands = [value if at == 1 else _picked(value, 1, rows) for at, value in enumerate(node.operands)]
        else:
            operands = [_picked(value, None if isinstance(node, Map) else 0, rows) for value in node.operands]
        if all(operands):
            return window, list(filter(None, operands))
    return None


def _covering(reads: list[Layout], period: int, row: int) -> _Window:
    """The least window of whole rows."""
    lowest, highest = period, 0
    for layout in reads:
        reaches = [(count - 1) * stride for modes in layout.axes for count, stride in modes if stride % period]
        lowest = min(lowest, layout.offset % period + sum(reach for reach in reaches if reach < 0))
        highest = max(highest, layout.offset % period + sum(reach for reach in reaches if reach > 0))
    if lowest < 0 or highest >= period:
        return _Window(period, 0, period)
    return _Window(period, lowest // row * row, (highest // row - lowest // row + 1) * row)


def _picked(value: Value, axis: int | None, window: _Window) -> Value | None:
    """The window along one axis, or along all elements in order. None where that is no view."""
    before, after = ((), ()) if axis is None else (value.dims[:axis], value.dims[axis + 1 :])
    periods, rest = divmod(value.size // math.prod(before + after), window.period)
    split = None if rest else layouts.reshaped(value.layout, (*before, periods, window.period, *after))
    cut = split and layouts.sliced(split, len(before) + 1, window.start, window.length, 1)
    joined = cut and layouts.reshaped(cut, (*before, periods * window.length, *after))
    return joined and Value(value.node, joined)


def _within(layout: Layout, window: _Window) -> Layout:
    """The same view, of a node that holds only the window."""
    period, start, length = window
    axes = tuple(
        layouts.coalesced((count, stride if stride % period else stride // period * length) for count, stride in modes)
        for modes in layout.axes
    )
    return Layout(layout.dims, axes, layout.offset // period * length + layout.offset % period - start)
