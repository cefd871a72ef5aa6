"""Matrix multiplication on packed panels.

Every result element is summed in the order of K alone, so the bits depend on no tile size, layout or thread count.
"""

from __future__ import annotations

from ttsim.kernels.compression import streams
from ttsim.kernels.memory import call, prefetch, set_word, store_part, vector_reader, vector_writer, word
from ttsim.kernels.records import Backlog, Compressed, Matmul, Tile
from ttsim.kernels.rounding import away
from ttsim.kernels.simd import Kernel, floats, inlined, select
from ttsim.kernels.tiles import clear, rows_of, tile_multiplier


def matmul(left_size: int, size: int, width: int, rows: int, compressed: bool, looks_up: bool) -> Kernel:
    """Multiplies elements of `left_size` bytes by panels of elements of `size`, in tiles of up to `rows` by `width`."""
    multiply = tile_multiplier(left_size, size, width, compressed, looks_up)
    load, step_bytes = vector_reader(4, width), 4 * width
    read_words, read_halves = vector_reader(4, width, partial=True), vector_reader(2, width, partial=True)
    write_halves = vector_writer(2, partial=True)

    @inlined
    def finish(record: int, totals: int, table: int, count: int, result: int, bias: int, columns: int) -> None:
        result_bytes, bias_bytes = word(record, Matmul.RESULT_BYTES), word(record, Matmul.BIAS_BYTES)
        for row in range(count):
            total, target = floats(load(totals + row * step_bytes)), result + word(table, 3 * row + 1)
            if bias_bytes == 2:
                total = total + floats(read_halves(bias + word(table, 3 * row + 2), columns))
            elif bias_bytes == 4:
                total = total + floats(read_words(bias + word(table, 3 * row + 2), columns))
            if word(record, Matmul.RECTIFIES):
                total = select(total <= 0.0, 0.0, total)
            if word(record, Matmul.ROUNDS):
                total = away(total)
            if result_bytes == 4:
                store_part(target, total, columns)
            else:
                write_halves(target, total, columns)

    def kernel(record: int, task: int, scratch: int) -> int:
        band, panel = divmod(task, word(record, Matmul.PANELS))
        batch, part = divmod(band, word(record, Matmul.BANDS))
        slot = batch * word(record, Matmul.PANELS) + panel
        panel_bytes, packer = word(record, Matmul.PANEL_BYTES), word(record, Matmul.PACK_KERNEL)
        panel_start = word(record, Matmul.RIGHT) + slot * panel_bytes
        if packer:
            call(packer, word(record, Matmul.RIGHT), slot, scratch + Matmul.SCRATCH_BYTES)
            panel_start = scratch + Matmul.SCRATCH_BYTES
        offsets, column = word(record, Matmul.BATCH_TABLE) + Matmul.ENTRY_BYTES * batch, width * panel
        left = word(record, Matmul.LEFT) + word(offsets, 0)
        result = word(record, Matmul.RESULT) + word(offsets, 1) + column * word(record, Matmul.RESULT_BYTES)
        bias = word(record, Matmul.BIAS) + word(offsets, 2) + column * word(record, Matmul.BIAS_BYTES)
        columns = min(width, word(record, Matmul.COLUMNS) - column)

        # One tile streams the panel from memory. Several share the work of fetching the next panel, in time for it.
        first, end = word(word(record, Matmul.BAND_TABLE), part), word(word(record, Matmul.BAND_TABLE), part + 1)
        ahead = panel_start + (0 if packer else Matmul.STREAM_AHEAD if end - first == 1 else panel_bytes)
        if compressed:
            panels, steps = word(record, Matmul.RIGHT), panel_bytes // Compressed.LONGEST_STEP
            panel_start, keys, _, entry = streams(panels, word(record, Matmul.ALL_PANELS), steps, slot)
            ahead = panels + word(entry, 0)
        tiles, backlog = word(record, Matmul.TILE_TABLE), scratch + Matmul.TILE_BYTES
        if looks_up:
            set_word(backlog, Backlog.NEXT, rows_of(record, tiles + 8 * Tile.WORDS * first))
            set_word(backlog, Backlog.END, word(backlog, Backlog.NEXT))
            set_word(backlog, Backlog.RESULT, result)
            set_word(backlog, Backlog.COLUMNS, columns)
            set_word(backlog, Backlog.TABLE, word(record, Matmul.TABLE))
        for number in range(first, end):
            tile = tiles + 8 * Tile.WORDS * number
            count, table = word(tile, Tile.ROWS), rows_of(record, tile)
            pace = keys if compressed else 0 if packer else word(tile, Tile.PACE)
            for row in range(count):  # Results lie too far apart for the CPU to foresee.
                prefetch(result + word(table, 3 * row + 1))
                prefetch(result + word(table, 3 * row + 1) + 64)
            if rows > 6 and count > 6:
                ahead = multiply(8, record, tile, left, panel_start, ahead, pace, scratch)
            elif rows > 5 and count > 5:
                ahead = multiply(6, record, tile, left, panel_start, ahead, pace, scratch)
            elif rows > 4 and count > 4:
                ahead = multiply(5, record, tile, left, panel_start, ahead, pace, scratch)
            elif rows > 3 and count > 3:
                ahead = multiply(4, record, tile, left, panel_start, ahead, pace, scratch)
            elif rows > 2 and count > 2:
                ahead = multiply(3, record, tile, left, panel_start, ahead, pace, scratch)
            elif count > 1:
                ahead = multiply(2, record, tile, left, panel_start, ahead, pace, scratch)
            else:
                ahead = multiply(1, record, tile, left, panel_start, ahead, pace, scratch)
            finish(record, scratch, table, count, result, bias, columns)
            set_word(backlog, Backlog.END, table + Matmul.ENTRY_BYTES * count)
        if looks_up:
            clear(backlog)
        return 0

    return kernel
