"""Kernels for the few ops that sweeps do badly. `graph/routines.py` says what each computes.

A record holds the result's address, then the operands', then sizes. Results are 32-bit words.
"""

from __future__ import annotations

from ttsim.kernels.lanes import lane_function
from ttsim.kernels.memory import load_part, read32, store_part, vector_reader, vector_writer, word, write32
from ttsim.kernels.records import LANES
from ttsim.kernels.simd import Kernel, floats, fma, splatter

_load_one, _store_one = vector_reader(4, lanes=1), vector_writer(4)


def scan(name: str, size: int) -> Kernel:
    """A task is one (length, inner) matrix."""
    join, _ = lane_function(name)
    read_one, read_part = vector_reader(size, lanes=1), vector_reader(size, partial=True)

    def kernel(record: int, task: int, scratch: int) -> int:
        length, inner = word(record, 2), word(record, 3)
        result, source = word(record, 0) + 4 * task * length * inner, word(record, 1) + size * task * length * inner
        if inner == 1:
            total = floats(read_one(source))
            _store_one(result, total)
            for at in range(1, length):
                total = join(total, read_one(source + size * at), total)
                _store_one(result + 4 * at, total)
            return 0
        for row in range(length):
            for column in range(0, inner, LANES):
                at, count = row * inner + column, inner - column
                lanes = floats(read_part(source + size * at, count))
                if row:
                    lanes = join(load_part(result + 4 * (at - inner), count), lanes, lanes)
                store_part(result + 4 * at, lanes, count)
        return 0

    return kernel


def join_rows(name: str, size: int) -> Kernel:
    """A task is one chip's rows. The result starts as the table."""
    join, _ = lane_function(name)
    read_one, read_part = vector_reader(size, lanes=1), vector_reader(size, partial=True)

    def kernel(record: int, task: int, scratch: int) -> int:
        height, count, width = word(record, 3), word(record, 4), word(record, 5)
        table = word(record, 0) + 4 * task * height * width
        indices, rows = word(record, 1) + 4 * task * count, word(record, 2) + size * task * count * width
        for row in range(count):
            target, source = table + 4 * width * read32(indices + 4 * row), rows + size * width * row
            if width == 1:
                one = read_one(source)
                _store_one(target, join(_load_one(target), one, one))
                continue
            for column in range(0, width, LANES):
                at, lanes = target + 4 * column, read_part(source + size * column, width - column)
                store_part(at, join(load_part(at, width - column), lanes, lanes), width - column)
        return 0

    return kernel


def least() -> Kernel:
    """A task is one row of unsigned keys. Each that belongs among the least so far is inserted after its equals."""

    def kernel(record: int, task: int, scratch: int) -> int:
        length, count = word(record, 2), word(record, 3)
        keys, source = word(record, 0) + 8 * task * count, word(record, 1) + 4 * task * length
        places, limit = keys + 4 * count, 1 << 32
        for place in range(length):
            key = read32(source + 4 * place)
            if key >= limit:
                continue
            at = 4 * min(place, count - 1)
            while at > 0:
                if read32(keys + at - 4) <= key:
                    break
                write32(keys + at, read32(keys + at - 4))
                write32(places + at, read32(places + at - 4))
                at -= 4
            write32(keys + at, key)
            write32(places + at, place)
            if place >= count - 1:
                limit = read32(places - 4)
        return 0

    return kernel


def depthwise(size: int) -> Kernel:
    """A task is one line of positions. Tables give, in elements, where each line and each tap starts."""
    read_part, read_weights = (vector_reader(each, 2 * LANES, partial=True) for each in (size, 4))
    zeros = splatter(2 * LANES)

    def kernel(record: int, task: int, scratch: int) -> int:
        lines, positions, step = word(record, 5), word(record, 6), word(record, 7)
        taps, channels, tap_table = word(record, 8), word(record, 9), word(record, 4)
        result = word(record, 0) + 4 * task * positions * channels
        line = word(record, 1) + size * read32(word(record, 3) + 4 * task)
        weights = word(record, 2) + 4 * (task // lines) * taps * channels
        # Four positions share each weight. Near the line's end, some of them are its last one.
        for a in range(0, positions, 4):
            b, c, d = min(a + 1, positions - 1), min(a + 2, positions - 1), min(a + 3, positions - 1)
            for channel in range(0, channels, 2 * LANES):
                count = channels - channel
                sum_a = sum_b = sum_c = sum_d = floats(zeros(0))
                for tap in range(taps):
                    pixels = line + size * (read32(tap_table + 4 * tap) + channel)
                    weight = floats(read_weights(weights + 4 * (tap * channels + channel), count))
                    sum_a = fma(floats(read_part(pixels + size * step * a, count)), weight, sum_a)
                    sum_b = fma(floats(read_part(pixels + size * step * b, count)), weight, sum_b)
                    sum_c = fma(floats(read_part(pixels + size * step * c, count)), weight, sum_c)
                    sum_d = fma(floats(read_part(pixels + size * step * d, count)), weight, sum_d)
                store_part(result + 4 * (a * channels + channel), sum_a, count)
                store_part(result + 4 * (b * channels + channel), sum_b, count)
                store_part(result + 4 * (c * channels + channel), sum_c, count)
                store_part(result + 4 * (d * channels + channel), sum_d, count)
        return 0

    return kernel
