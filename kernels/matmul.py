"""Matrix multiplication on packed panels, with the card's cuts of the accumulator along K.

Every result element is summed in the order of K alone, so the bits depend on no tile size, layout or thread count.
"""

from __future__ import annotations

from ttsim.kernels.compression import expanded
from ttsim.kernels.memory import call, prefetch, read32, store, store_part, vector_reader, vector_writer, word
from ttsim.kernels.records import Band, Compressed, Matmul, Segment, Tile
from ttsim.kernels.rounding import away
from ttsim.kernels.simd import Kernel, Vector, bits, dot_pairs, floats, fma, inlined, splatter

_ENTRY_BYTES = 24
_SEGMENT_BYTES = 8 * Segment.WORDS
_STREAM_AHEAD = 4096


@inlined
def _dot_singles(total: Vector, left: Vector, right: Vector) -> Vector:
    return fma(floats(left), floats(right), total)


@inlined
def _dot_pairs_portably(total: Vector, left: Vector, right: Vector) -> Vector:
    """The upper halves come first, as in the instruction."""
    return _dot_singles(_dot_singles(total, left & -0x10000, right & -0x10000), left << 16, right << 16)


@inlined
def _raised(total: Vector, add: int) -> Vector:
    return floats(bits(total) + add)


@inlined
def _cut(total: Vector, keep: int) -> Vector:
    return floats(bits(total) & keep)


def _tile_multiplier(dot: Vector, width: int, compressed: bool) -> Vector:
    splat, load, step_bytes = splatter(width), vector_reader(4, width), 4 * width
    lines = step_bytes // 64

    @inlined
    def multiply(
        rows: int, count: int, left: int, table: int, right: int, segment: int, tile: int, ahead: int, pace: int
    ) -> tuple[int, int, int]:
        """Sum `rows` rows in registers until a segment banks them, into `tile`; returns where K has got to.

        `rows` is a constant wherever this is inlined. Rows beyond `count` repeat the last one. `ahead` is the next
        address to prefetch or, in a compressed panel, that of the next step's key.
        """
        last = count - 1
        a0, a1 = left + word(table, 0), left + word(table, 3 * min(1, last))
        a2, a3 = left + word(table, 3 * min(2, last)), left + word(table, 3 * min(3, last))
        a4, a5 = left + word(table, 3 * min(4, last)), left + word(table, 3 * min(5, last))
        a6, a7 = left + word(table, 3 * min(6, last)), left + word(table, 3 * min(7, last))
        c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = floats(splat(0))
        banked = 0
        while not banked:
            at = word(segment, Segment.OFFSET)
            if not compressed:
                right += step_bytes * word(segment, Segment.SKIPPED)
            end = at + 4 * word(segment, Segment.STEPS)
            while at < end:
                for line in range(lines):
                    prefetch(right + _STREAM_AHEAD + 64 * line if compressed else ahead + line * pace)
                if compressed:
                    (b, right), ahead = expanded(right, ahead), ahead + 1
                else:
                    b, right, ahead = load(right), right + step_bytes, ahead + lines * pace
                c0 = dot(c0, splat(read32(a0 + at)), b)
                if rows > 1:
                    c1 = dot(c1, splat(read32(a1 + at)), b)
                if rows > 2:
                    c2, c3 = dot(c2, splat(read32(a2 + at)), b), dot(c3, splat(read32(a3 + at)), b)
                if rows > 4:
                    c4 = dot(c4, splat(read32(a4 + at)), b)
                if rows > 5:
                    c5 = dot(c5, splat(read32(a5 + at)), b)
                if rows > 6:
                    c6, c7 = dot(c6, splat(read32(a6 + at)), b), dot(c7, splat(read32(a7 + at)), b)
                at += 4
            add, keep, banked = word(segment, Segment.ADD), word(segment, Segment.KEEP), word(segment, Segment.BANK)
            if add:
                c0, c1, c2, c3 = _raised(c0, add), _raised(c1, add), _raised(c2, add), _raised(c3, add)
                c4, c5, c6, c7 = _raised(c4, add), _raised(c5, add), _raised(c6, add), _raised(c7, add)
            c0, c1, c2, c3 = _cut(c0, keep), _cut(c1, keep), _cut(c2, keep), _cut(c3, keep)
            c4, c5, c6, c7 = _cut(c4, keep), _cut(c5, keep), _cut(c6, keep), _cut(c7, keep)
            segment += _SEGMENT_BYTES
        store(tile, c0)
        if rows > 1:
            store(tile + step_bytes, c1)
        if rows > 2:
            store(tile + 2 * step_bytes, c2)
            store(tile + 3 * step_bytes, c3)
        if rows > 4:
            store(tile + 4 * step_bytes, c4)
        if rows > 5:
            store(tile + 5 * step_bytes, c5)
        if rows > 6:
            store(tile + 6 * step_bytes, c6)
            store(tile + 7 * step_bytes, c7)
        return right, segment, ahead

    return multiply


def matmul(size: int, width: int, has_pair_dot: bool, compressed: bool) -> Kernel:
    """Multiplies elements of `size` bytes, on panels that are `width` columns wide."""
    dot = _dot_singles if size == 4 else dot_pairs if has_pair_dot else _dot_pairs_portably
    multiply = _tile_multiplier(dot, width, compressed)
    load, step_bytes = vector_reader(4, width), 4 * width
    read_words, read_halves = vector_reader(4, width, partial=True), vector_reader(2, width, partial=True)
    write_halves, write_some_halves = vector_writer(2), vector_writer(2, partial=True)

    @inlined
    def bank(record: int, totals: int, tile: int, count: int) -> None:
        """Add a block of K to the running totals, as the packer does in L1."""
        for at in range(0, count * step_bytes, step_bytes):
            total = bits(floats(load(totals + at)) + floats(load(tile + at)))
            store(totals + at, (total + word(record, Matmul.SPILL_ADD)) & word(record, Matmul.SPILL_KEEP))

    @inlined
    def finish(record: int, totals: int, table: int, count: int, result: int, bias: int, columns: int) -> None:
        result_bytes, bias_bytes = word(record, Matmul.RESULT_BYTES), word(record, Matmul.BIAS_BYTES)
        for row in range(count):
            total, target = floats(load(totals + row * step_bytes)), result + word(table, 3 * row + 1)
            if bias_bytes == 2:
                total = total + floats(read_halves(bias + word(table, 3 * row + 2), columns))
            elif bias_bytes == 4:
                total = total + floats(read_words(bias + word(table, 3 * row + 2), columns))
            if result_bytes == 4:
                store_part(target, total, columns)
            elif columns == width:
                write_halves(target, away(total))
            else:
                write_some_halves(target, away(total), columns)

    def kernel(record: int, task: int, scratch: int) -> int:
        band, panel = divmod(task, word(record, Matmul.PANELS))
        batch, part = divmod(band, word(record, Matmul.BANDS))
        slot = batch * word(record, Matmul.PANELS) + panel
        panel_bytes, packer = word(record, Matmul.PANEL_BYTES), word(record, Matmul.PACK_KERNEL)
        panel_start = word(record, Matmul.RIGHT) + slot * panel_bytes
        if packer:
            call(packer, word(record, Matmul.RIGHT), slot, scratch + Matmul.SCRATCH_BYTES)
            panel_start = scratch + Matmul.SCRATCH_BYTES
        offsets, column = word(record, Matmul.BATCH_TABLE) + _ENTRY_BYTES * batch, width * panel
        left = word(record, Matmul.LEFT) + word(offsets, 0)
        result = word(record, Matmul.RESULT) + word(offsets, 1) + column * word(record, Matmul.RESULT_BYTES)
        bias = word(record, Matmul.BIAS) + word(offsets, 2) + column * word(record, Matmul.BIAS_BYTES)
        columns = min(width, word(record, Matmul.COLUMNS) - column)

        # One tile streams the panel from memory. Several share the work of fetching the next panel, in time for it.
        entry = word(record, Matmul.BAND_TABLE) + 8 * Band.WORDS * part
        first, end = word(entry, Band.FIRST_TILE), word(entry, Band.END_TILE)
        pace = 0 if packer else word(entry, Band.PACE)
        ahead = panel_start + (0 if packer else _STREAM_AHEAD if end - first == 1 else panel_bytes)
        if compressed:
            directory = word(record, Matmul.RIGHT) + word(record, Matmul.ALL_PANELS) * panel_bytes
            ahead = word(record, Matmul.RIGHT) + word(directory, slot)
            panel_start = ahead + panel_bytes // Compressed.LONGEST_STEP
        for number in range(first, end):
            tile = word(record, Matmul.TILE_TABLE) + 8 * Tile.WORDS * number
            count, table = (
                word(tile, Tile.ROWS),
                word(record, Matmul.ROW_TABLE) + _ENTRY_BYTES * word(tile, Tile.FIRST_ROW),
            )
            segment = word(record, Matmul.SEGMENTS) + _SEGMENT_BYTES * word(tile, Tile.FIRST_SEGMENT)
            end_segment = word(record, Matmul.SEGMENTS) + _SEGMENT_BYTES * word(tile, Tile.END_SEGMENT)
            right, sums = panel_start, scratch
            for row in range(count):  # Results lie too far apart for the CPU to foresee.
                prefetch(result + word(table, 3 * row + 1))
                prefetch(result + word(table, 3 * row + 1) + 64)
            while segment < end_segment:
                if compressed and count > 6:
                    right, segment, ahead = multiply(8, count, left, table, right, segment, sums, ahead, pace)
                elif count > 5:
                    right, segment, ahead = multiply(6, count, left, table, right, segment, sums, ahead, pace)
                elif count > 4:
                    right, segment, ahead = multiply(5, count, left, table, right, segment, sums, ahead, pace)
                elif count > 2:
                    right, segment, ahead = multiply(4, count, left, table, right, segment, sums, ahead, pace)
                elif count > 1:
                    right, segment, ahead = multiply(2, count, left, table, right, segment, sums, ahead, pace)
                else:
                    right, segment, ahead = multiply(1, count, left, table, right, segment, sums, ahead, pace)
                if sums != scratch:
                    bank(record, scratch, sums, count)
                sums = scratch + Matmul.TILE_BYTES
            finish(record, scratch, table, count, result, bias, columns)
        return 0

    return kernel
