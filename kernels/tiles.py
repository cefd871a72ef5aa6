"""A matmul's inner loop: a few rows times one panel, summed in registers, with the card's cuts along K."""

from __future__ import annotations

from ttsim.kernels.compression import expanded
from ttsim.kernels.memory import prefetch, read32, set_word, store, vector_reader, word
from ttsim.kernels.records import Backlog, Matmul, Segment, Tile
from ttsim.kernels.simd import Vector, bits, dot_pairs, floats, fma, inlined, splatter
from ttsim.kernels.tables import row_looker

_UPPER = -0x10000
_look_up_row = row_looker(2, 2)


@inlined
def _dot_singles(total: Vector, left: Vector, right: Vector) -> Vector:
    return fma(floats(left), floats(right), total)


@inlined
def _raised(total: Vector, add: int) -> Vector:
    return floats(bits(total) + add)


@inlined
def _cut(total: Vector, keep: int) -> Vector:
    return floats(bits(total) & keep)


@inlined
def rows_of(record: int, tile: int) -> int:
    """Where a tile's entries start in the row table."""
    return word(record, Matmul.ROW_TABLE) + Matmul.ENTRY_BYTES * word(tile, Tile.FIRST_ROW)


@inlined
def _next_row(backlog: int) -> tuple[int, int]:
    """Where it starts and ends, if there is one."""
    entry = word(backlog, Backlog.NEXT)
    if entry == word(backlog, Backlog.END):
        return 0, 0
    set_word(backlog, Backlog.NEXT, entry + Matmul.ENTRY_BYTES)
    start = word(backlog, Backlog.RESULT) + word(entry, 1)
    return start, start + 2 * word(backlog, Backlog.COLUMNS)


@inlined
def clear(backlog: int) -> None:
    while word(backlog, Backlog.NEXT) != word(backlog, Backlog.END):
        found, _ = _next_row(backlog)
        _look_up_row(word(backlog, Backlog.TABLE), found, found, word(backlog, Backlog.COLUMNS))


def tile_multiplier(left_size: int, size: int, width: int, compressed: bool, looks_up: bool) -> Vector:
    """One that `looks_up` works off a row of its backlog in each segment, on units that multiplying leaves idle.

    With float32 on the left of bfloat16, a step's pairs are split. The upper halves come first, as in `dot_pairs`.
    """
    dot, parts = dot_pairs if left_size == 2 else _dot_singles, left_size // size
    splat, load, step_bytes = splatter(width), vector_reader(4, width), 4 * width
    lines = step_bytes // 64

    @inlined
    def summed(sums: Vector, lefts: Vector, at: int, words: Vector) -> Vector:
        """Rows that are never banked are dead code, and cost nothing."""
        return (
            dot(sums[0], splat(read32(lefts[0] + at)), words),
            dot(sums[1], splat(read32(lefts[1] + at)), words),
            dot(sums[2], splat(read32(lefts[2] + at)), words),
            dot(sums[3], splat(read32(lefts[3] + at)), words),
            dot(sums[4], splat(read32(lefts[4] + at)), words),
            dot(sums[5], splat(read32(lefts[5] + at)), words),
            dot(sums[6], splat(read32(lefts[6] + at)), words),
            dot(sums[7], splat(read32(lefts[7] + at)), words),
        )

    @inlined
    def bank(at: int, total: Vector, record: int, is_first: bool) -> None:
        """Add a block of K to a row's running totals, as the packer does in L1."""
        if not is_first:
            total = _cut(
                _raised(floats(load(at)) + total, word(record, Matmul.SPILL_ADD)), word(record, Matmul.SPILL_KEEP)
            )
        store(at, total)

    @inlined
    def multiply(rows: int, record: int, tile: int, left: int, right: int, ahead: int, pace: int, scratch: int) -> int:
        """Sum a tile into the start of scratch. `rows` is a constant wherever this is inlined, and at least the tile's.

        `ahead` is the next address to prefetch, and is returned. In a compressed panel, `right`, `ahead` and `pace` are
        where its low bytes, high bytes and keys start.
        """
        table, last = rows_of(record, tile), word(tile, Tile.ROWS) - 1
        a0, a1 = left + word(table, 0), left + word(table, 3 * min(1, last))
        a2, a3 = left + word(table, 3 * min(2, last)), left + word(table, 3 * min(3, last))
        a4, a5 = left + word(table, 3 * min(4, last)), left + word(table, 3 * min(5, last))
        a6, a7 = left + word(table, 3 * min(6, last)), left + word(table, 3 * min(7, last))
        lefts = a0, a1, a2, a3, a4, a5, a6, a7
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = floats(splat(0))
        segment = word(record, Matmul.SEGMENTS) + 8 * Segment.WORDS * word(tile, Tile.FIRST_SEGMENT)
        end_segment = word(record, Matmul.SEGMENTS) + 8 * Segment.WORDS * word(tile, Tile.END_SEGMENT)
        backlog, is_first = scratch + Matmul.TILE_BYTES, True
        while segment < end_segment:
            at = word(segment, Segment.OFFSET)
            if not compressed:
                right += step_bytes * word(segment, Segment.SKIPPED)
            end = at + 4 * parts * word(segment, Segment.STEPS)
            found, found_end = _next_row(backlog) if looks_up else (0, 0)
            while at < end:
                if looks_up and found + 4 <= found_end:
                    _look_up_row(word(backlog, Backlog.TABLE), found, found, 2)
                    found += 4
                if compressed:
                    prefetch(right + Matmul.STREAM_AHEAD // 2)
                    prefetch(ahead + Matmul.STREAM_AHEAD // 4)
                    (words, ahead), right, pace = expanded(right, ahead, pace), right + step_bytes // 2, pace + 1
                else:
                    for line in range(lines):
                        prefetch(ahead + line * pace)
                    words, right, ahead = load(right), right + step_bytes, ahead + lines * pace
                if parts == 1:
                    c0, c1, c2, c3, c4, c5, c6, c7 = summed((c0, c1, c2, c3, c4, c5, c6, c7), lefts, at, words)
                else:
                    sums = summed((c0, c1, c2, c3, c4, c5, c6, c7), lefts, at + 4, words & _UPPER)
                    # A shift would take a multiplier's turn, and keeping the words would take registers.
                    lower = words << 16 if compressed else load(right - step_bytes - 2) & _UPPER
                    c0, c1, c2, c3, c4, c5, c6, c7 = summed(sums, lefts, at, lower)
                at += 4 * parts
            add, keep = word(segment, Segment.ADD), word(segment, Segment.KEEP)
            if add:
                c0, c1, c2, c3 = _raised(c0, add), _raised(c1, add), _raised(c2, add), _raised(c3, add)
                c4, c5, c6, c7 = _raised(c4, add), _raised(c5, add), _raised(c6, add), _raised(c7, add)
            c0, c1, c2, c3 = _cut(c0, keep), _cut(c1, keep), _cut(c2, keep), _cut(c3, keep)
            c4, c5, c6, c7 = _cut(c4, keep), _cut(c5, keep), _cut(c6, keep), _cut(c7, keep)
            if word(segment, Segment.BANK):
                bank(scratch, c0, record, is_first)
                if rows > 1:
                    bank(scratch + step_bytes, c1, record, is_first)
                if rows > 2:
                    bank(scratch + 2 * step_bytes, c2, record, is_first)
                if rows > 3:
                    bank(scratch + 3 * step_bytes, c3, record, is_first)
                if rows > 4:
                    bank(scratch + 4 * step_bytes, c4, record, is_first)
                if rows > 5:
                    bank(scratch + 5 * step_bytes, c5, record, is_first)
                if rows > 6:
                    bank(scratch + 6 * step_bytes, c6, record, is_first)
                    bank(scratch + 7 * step_bytes, c7, record, is_first)
                c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = floats(splat(0))
                is_first = False
            if looks_up:
                _look_up_row(word(backlog, Backlog.TABLE), found, found, (found_end - found) >> 1)
            segment += 8 * Segment.WORDS
        return ahead

    return multiply
