"""Panels of bfloat16 weights in about 12 bits a value, without loss, for products that wait on memory.

Of a step's 64 values the low bytes are kept whole. The high bytes hold the sign and most of the exponent, which
neighbours nearly share, so each becomes a 4-bit code into a palette. Where no palette fits, they stay whole too.
Low bytes, high bytes and the palettes' keys lie apart, since a core reads several streams faster than one.
"""

from __future__ import annotations

import numpy as np

from ttsim.kernels.memory import call, load, scalar_reader, scalar_writer, set_word, store, vector_reader, word
from ttsim.kernels.records import Compressed
from ttsim.kernels.simd import Kernel, Vector, as_bytes, as_words, inlined, largest, pick_bytes, select, shuffler

_VALUES = 2 * Compressed.WIDTH
# A palette has both signs of the eight sizes up to its key. With this bit set, zero takes the place of the least.
_WITH_ZERO = 0x80
_WHOLE = 0
_PALETTES = np.array(
    [
        [
            sign | (0 if key & _WITH_ZERO and not code else key - 7 + code & 0x7F)
            for sign in (0, 0x80)
            for code in range(8)
        ]
        for key in range(256)
    ],
    np.uint8,
)
# Which of the low and then the high bytes each byte of a step is. CPUs interleave within 16 bytes in one instruction.
_PLACES = [
    plane + group + half + value
    for half in (0, 8)
    for group in range(0, _VALUES, 16)
    for value in range(8)
    for plane in (0, _VALUES)
]
_interleaved = shuffler(_PLACES)
_low_bytes, _high_bytes = (shuffler(map(_PLACES.index, range(start, start + _VALUES))) for start in (0, _VALUES))
_first_half, _second_half, _joined = shuffler(range(8)), shuffler(range(8, 16)), shuffler(range(16))
_four_times = shuffler(lane % 4 for lane in range(16))
_read_palette, _read_codes, _read_step = (vector_reader(4, lanes) for lanes in (4, 8, Compressed.WIDTH))
_read_byte, _write_byte = scalar_reader(1), scalar_writer(1)


@inlined
def _high_bytes_of(codes: Vector, key: int) -> Vector:
    palette = _read_palette(_PALETTES.ctypes.data + 16 * key)
    return pick_bytes(as_bytes(_four_times(palette, palette)), codes)


@inlined
def streams(panels: int, count: int, steps: int, panel: int) -> tuple[int, int, int, int]:
    """A panel's low bytes, its keys, the latest start of its high bytes, and the word with their real offset."""
    low, plane = panels + _VALUES * steps * panel, _VALUES * steps * count
    keys = panels + 2 * plane
    return low, keys + steps * panel, low + plane, keys + steps * count + 8 * panel


@inlined
def expanded(low_at: int, high_at: int, key_at: int) -> tuple[Vector, int]:
    """A step's words, and where the next step's high bytes start."""
    key = _read_byte(key_at)
    if key == _WHOLE:
        high, high_at = as_bytes(load(high_at)), high_at + _VALUES
    else:
        pairs = _read_codes(high_at)
        high, high_at = _high_bytes_of(as_bytes(_joined(pairs, pairs >> 4) & 0x0F0F0F0F), key), high_at + _VALUES // 2
    return as_words(_interleaved(as_bytes(load(low_at)), high)), high_at


@inlined
def _write_step(words: Vector, low_at: int, high_at: int, key_at: int) -> int:
    step = as_bytes(words)
    store(low_at, as_words(_low_bytes(step, step)))
    high = _high_bytes(step, step)
    sizes = high & 0x7F
    top = max(largest(sizes), 8)
    key = top | _WITH_ZERO if largest(sizes - 1) == 0xFF else top
    codes = select(sizes > top - 7, sizes - (top - 7), 0) | (high >> 4 & 8)
    if largest(_high_bytes_of(codes, key) ^ high):
        _write_byte(key_at, _WHOLE)
        store(high_at, as_words(high))
        return high_at + _VALUES
    pairs = as_words(codes)
    _write_byte(key_at, key)
    store(high_at, _first_half(pairs, pairs) | _second_half(pairs, pairs) << 4)
    return high_at + _VALUES // 2


def compress() -> Kernel:
    """A task packs a share of the panels, and writes their high bytes end to end."""

    def kernel(record: int, task: int, scratch: int) -> int:
        panels, steps = word(record, Compressed.PANELS), word(record, Compressed.STEPS)
        count, tasks = word(record, Compressed.COUNT), word(record, Compressed.TASKS)
        first = count * task // tasks
        high = streams(panels, count, steps, first)[2]
        for panel in range(first, count * (task + 1) // tasks):
            call(word(record, Compressed.PACK_KERNEL), word(record, Compressed.PLAIN), panel, scratch)
            low, keys, _, entry = streams(panels, count, steps, panel)
            set_word(entry, 0, high - panels)
            for step in range(steps):
                high = _write_step(_read_step(scratch + 2 * _VALUES * step), low + _VALUES * step, high, keys + step)
        return 0

    return kernel


def expand() -> Kernel:
    """A task is one panel."""

    def kernel(record: int, task: int, scratch: int) -> int:
        panels, steps = word(record, Compressed.PANELS), word(record, Compressed.STEPS)
        low, keys, _, entry = streams(panels, word(record, Compressed.COUNT), steps, task)
        high = panels + word(entry, 0)
        for step in range(steps):
            plain, high = expanded(low + _VALUES * step, high, keys + step)
            store(word(record, Compressed.PLAIN) + 2 * _VALUES * (task * steps + step), plain)
        return 0

    return kernel
