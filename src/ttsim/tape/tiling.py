"""Cuts a matmul's rows into bands and tiles, and its K into segments."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ttsim.graph.layout import Modes, memoised
from ttsim.graph.nodes import Accumulator, Gaps
from ttsim.kernels.records import VECTOR_BYTES, Segment
from ttsim.tape.packing import byte_offsets

_SHORTEST_RUN = 8
_NO_GAPS = Gaps(np.zeros((1, 1), bool), np.zeros(1, np.int64))


class Tiling(NamedTuple):
    """Tables for the kernel. Tiles count rows in `order`, which brings rows with the same gaps together."""

    order: np.ndarray
    bands: np.ndarray
    tiles: np.ndarray
    segments: np.ndarray


def run_length(depth: Modes, per_word: int) -> int:
    """How many elements of the left operand are neighbours along K, or 0 if the kernel cannot walk it."""
    count, stride = depth[-1] if depth else (1, 1)
    return count if stride == 1 and count % per_word == 0 and (len(depth) <= 1 or count >= _SHORTEST_RUN) else 0


def cut_of(accumulator: Accumulator) -> tuple[int, int]:
    """What to add to a sum's bits, and which to keep then."""
    unit = 1 << (23 - accumulator.cut_bits)
    return unit // 2 * accumulator.cut_rounds, -unit


@memoised
def tiling(
    rows: int,
    bands: int,
    tile_rows: int,
    depth: Modes,
    sizes: tuple[int, int],
    accumulator: Accumulator,
    gaps: Gaps | None,
) -> Tiling:
    """`sizes` are those of the left and the right operand's elements."""
    gaps = gaps or _NO_GAPS
    segments = _segments(depth, sizes, accumulator, gaps.patterns)
    kind_count, length, _ = segments.shape
    groups = np.arange(rows) * bands // rows * kind_count + np.resize(gaps.kinds, rows)
    # A group's tiles share its rows evenly, since a tile of one or two rows would wait for its panel.
    group_rows = np.bincount(groups)
    group_tiles = -(-group_rows // tile_rows)
    group = np.repeat(np.arange(len(group_rows)), group_tiles)
    number = np.arange(len(group)) - (np.cumsum(group_tiles) - group_tiles)[group]
    counts = (group_rows[group] + number) // group_tiles[group]
    band, kind = np.divmod(group, kind_count)

    # A band's tiles share the prefetching of one panel by the time that each takes.
    steps = segments[..., Segment.STEPS].sum(1)
    panel_steps = steps[0] + segments[0, :, Segment.SKIPPED].sum()
    work = np.maximum(np.bincount(band, steps[kind] * counts).astype(np.int64)[band], panel_steps * counts)
    pace = -(-VECTOR_BYTES * panel_steps * counts // work)
    tiles = np.column_stack([np.cumsum(counts) - counts, counts, kind * length, (kind + 1) * length, pace])
    return Tiling(np.argsort(groups, kind="stable"), np.searchsorted(band, np.arange(bands + 1)), tiles, segments)


def _segments(depth: Modes, sizes: tuple[int, int], accumulator: Accumulator, patterns: np.ndarray) -> np.ndarray:
    """A list for each pattern of gaps."""
    (left_size, size), length = sizes, math.prod(count for count, _ in depth)
    part = length // patterns.shape[1]
    periods = filter(None, (run_length(depth, 4 // size), part, accumulator.cut_every, accumulator.bank_every))
    starts = np.array(sorted({start for period in periods for start in range(0, length, period)}))
    ends = np.append(starts[1:], length)
    last = ends == length

    def every(period: int) -> np.ndarray:
        return ends % period == 0 if period else np.zeros_like(last)

    cuts = np.where(last, accumulator.cut_rounds, every(accumulator.cut_every))
    add, keep = cut_of(accumulator)
    steps, skips = (ends - starts) * size // 4, patterns[:, starts // part]
    columns = (
        byte_offsets(depth, left_size)[starts],
        steps * ~skips,
        steps * skips,
        cuts * (add + accumulator.cut_bias),
        np.where(cuts, keep, -1),
        last | every(accumulator.bank_every),
    )
    return np.ascontiguousarray(np.stack(np.broadcast_arrays(*columns), -1))
