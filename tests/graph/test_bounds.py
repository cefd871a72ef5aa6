"""Kernels touch nothing beside a caller's array. If one does, the process dies at a page that cannot be read."""

import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest
from sketch import evaluate

from ttsim.graph import functions


def fenced(array, side):
    """A copy that starts or ends where the readable memory does."""
    room = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for fence in (pages, pages[-mmap.PAGESIZE :]):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    start = mmap.PAGESIZE + (room - array.nbytes) * (side == "end")
    copy = pages[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("columns", [1, 2, 7, 16, 17, 21, 30, 33, 70])
@pytest.mark.parametrize("rows", [3, 600])
def test_rows_of_any_length_are_read_to_their_last_element(rows, columns, dtype, side):
    plain = np.random.default_rng(0).integers(-4, 5, (rows, columns)).astype(np.float32)
    x = fenced(plain.astype(dtype), side)
    for function, expected in (
        (lambda v: (v + v.along(0, 0, 1)).as_bfloat16(), plain + plain[:1]),
        (lambda v: v.swapaxes(0, 1) + 1, plain.T + 1),
        (lambda v: functions.reduce("add", v, [1]), plain.sum(1)),
        (lambda v: functions.matmul(v, v.swapaxes(0, 1)), plain @ plain.T),
        (lambda v: functions.matmul(v.swapaxes(0, 1), v), plain.T @ plain),
    ):
        np.testing.assert_array_equal(evaluate(function, x), expected)
