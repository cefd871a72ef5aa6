"""Cuts the index space that a sweep's operands share into blocks."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ttsim.graph.layout import Modes, memoised
from ttsim.kernels.records import LANES

_NARROW = LANES // 2
_TRANSPOSED_COLUMNS = 64
# A block of this many elements repays its bookkeeping, so a larger one is not worth walking memory out of order.
_AMPLE = 1024


class Loop(NamedTuple):
    """A count, and the stride of each operand along it."""

    size: int
    strides: tuple[int, ...]


class Geometry(NamedTuple):
    """`loops` are the reduced ones, column blocks, row blocks and the rest."""

    rows: Loop
    columns: Loop
    block_rows: int
    block_columns: int
    loops: tuple[Loop, ...]
    reduced: int


@memoised
def cuts(modes: Modes) -> frozenset[int]:
    """The flat positions at which one mode gives way to the next."""
    return frozenset(itertools.accumulate((count for count, _ in reversed(modes)), lambda a, b: a * b, initial=1))


def nest(positions: frozenset[int]) -> bool:
    """Whether one nest of loops can serve all operands that cut the space here."""
    return all(larger % smaller == 0 for smaller, larger in itertools.pairwise(sorted(positions)))


def _stride_at(modes: Modes, position: int) -> int:
    for count, stride in reversed(modes):
        if position < count:
            return stride * position
        position //= count
    raise AssertionError("the position lies beyond the operand")


@memoised
def plan(operands: tuple[Modes, ...], lanes: int, reduction: tuple[int, int], blocks_wanted: int) -> Geometry:
    """The last operand is the one written. `reduction` is the (length, inner) of a Reduce, and otherwise (1, 1)."""
    length, inner = reduction
    positions = sorted(frozenset().union(*map(cuts, operands), {inner, inner * length}))
    free: list[Loop] = []
    reduced: list[Loop] = []
    for start, end in itertools.pairwise(positions):
        loop = Loop(end // start, tuple(_stride_at(modes, start) for modes in operands))
        (reduced if inner <= start < inner * length else free).append(loop)
    folds_rows = length > 1 and inner == 1
    still = Loop(1, (0,) * len(operands))
    total = math.prod(loop.size for loop in free) * (length if folds_rows else 1)
    lanes = min(lanes, max(16 * LANES, -(-total // (blocks_wanted * LANES)) * LANES))

    def longest() -> Loop:
        return max(free, key=lambda loop: loop.size, default=still)

    def claim(loop: Loop) -> Loop:
        if loop is not still:
            free.remove(loop)
        return loop

    columns = reduced.pop() if folds_rows else claim(free[0] if free and free[0].size >= _NARROW else longest())
    # An operand that jumps from column to column should at least be walked in order from row to row.
    jumping = [operand for operand, stride in enumerate(columns.strides) if abs(stride) > LANES]
    across = [loop for loop in free if any(loop.strides[operand] == 1 for operand in jumping)]
    next_is_ample = free and free[0].size * columns.size >= min(lanes // 4, _AMPLE)
    rows = claim(across[0] if across else free[0] if next_is_ample else longest())
    width = columns.size if folds_rows else min(columns.size, _TRANSPOSED_COLUMNS if across else lanes)
    height = min(rows.size, max(1, lanes // width))

    def blocks(loop: Loop, size: int) -> Loop:
        return Loop(-(-loop.size // size), tuple(stride * size for stride in loop.strides))

    return Geometry(
        rows, columns, height, width, (*reduced, blocks(columns, width), blocks(rows, height), *free), len(reduced)
    )
