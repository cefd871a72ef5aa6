"""Tile order, and the bytes that hold each element type.

Floats of every type are given and returned as float32. Nothing here rounds: bits that a type cannot hold are dropped.
"""

from __future__ import annotations

import numpy as np

from ttsim.ir import TILE, DType, Shape

FACE = 16
_TILE_ELEMENTS = TILE * TILE
_EXPONENTS_PER_TILE = _TILE_ELEMENTS // FACE
_FRACTION_BITS = 23
_HIDDEN_BIT = 1 << _FRACTION_BITS

_MAGNITUDE_BITS = {DType.BFP8: 7, DType.BFP4: 3}


def divide_up(count: int, divisor: int) -> int:
    return -(-count // divisor)


def round_up(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple


def padded_shape(shape: Shape) -> Shape:
    """`shape` in whole tiles. A scalar or a vector becomes the first row of a matrix."""
    *leading, height, width = _at_least_2d(shape)
    return (*leading, round_up(height, TILE), round_up(width, TILE))


def tilize(values: np.ndarray) -> np.ndarray:
    """`values`, padded with zeros, as a flat array: tiles row by row, each as four row-major faces."""
    padded = np.zeros(padded_shape(values.shape), values.dtype)
    padded[_unpadded(values.shape)] = values
    tiles_across = padded.shape[-1] // TILE
    if not padded.size:
        return padded.ravel()
    return padded.reshape(-1, 2, FACE, tiles_across, 2, FACE).transpose(0, 3, 1, 4, 2, 5).ravel()


def untilize(tiled: np.ndarray, shape: Shape) -> np.ndarray:
    """The tensor of `shape` that `tilize` turned into `tiled`."""
    padded = padded_shape(shape)
    if tiled.size:
        tiled = tiled.reshape(-1, padded[-1] // TILE, 2, 2, FACE, FACE).transpose(0, 2, 4, 1, 3, 5)
    return np.ascontiguousarray(tiled.reshape(padded)[_unpadded(shape)]).reshape(shape)


def encoded_size(elements: int, dtype: DType) -> int:
    """The bytes that `encode` makes of so many elements."""
    if dtype.is_block_float:
        return elements // FACE + elements * (_MAGNITUDE_BITS[dtype] + 1) // 8
    return elements * dtype.itemsize


def encode(values: np.ndarray, dtype: DType) -> bytes:
    """The bytes that hold `values` in the order given. Block floats must come as whole tiles, from `tilize`."""
    if dtype.is_block_float:
        return _pack_blocks(_float_bits(values), dtype).tobytes()
    if dtype is DType.BF16:
        values = _float_bits(values) >> 16
    return values.astype(_stored_as(dtype), copy=False).tobytes()


def decode(data: bytes | memoryview, dtype: DType) -> np.ndarray:
    """The flat array that `encode` turned into `data`."""
    if dtype.is_block_float:
        return _unpack_blocks(np.frombuffer(data, np.uint8), dtype).view(np.float32)
    stored = np.frombuffer(data, _stored_as(dtype))
    return (stored.astype(np.uint32) << 16).view(np.float32) if dtype is DType.BF16 else stored.copy()


def _stored_as(dtype: DType) -> np.dtype:
    """bfloat16 is handled as its bits."""
    return np.dtype((DType.U16 if dtype is DType.BF16 else dtype).numpy_name).newbyteorder("<")


def _at_least_2d(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


def _unpadded(shape: Shape) -> tuple[slice, ...]:
    return tuple(map(slice, _at_least_2d(shape)))


def _float_bits(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32, copy=False).view(np.uint32)


def _pack_blocks(bits: np.ndarray, dtype: DType) -> np.ndarray:
    """Each tile as the largest exponent of every face row, then a sign and magnitude for every element."""
    width = _MAGNITUDE_BITS[dtype]
    bits = bits.reshape(-1, _EXPONENTS_PER_TILE, FACE)
    exponents = bits >> _FRACTION_BITS & 0xFF
    shared = exponents.max(axis=2, keepdims=True)
    significands = np.where(exponents, bits & (_HIDDEN_BIT - 1) | _HIDDEN_BIT, 0)
    magnitudes = significands >> (shared - exponents + (_FRACTION_BITS + 1 - width))
    codes = np.where(magnitudes, bits >> 31 << width | magnitudes, 0).reshape(-1, _TILE_ELEMENTS)
    packed = codes[:, 0::2] | codes[:, 1::2] << 4 if dtype is DType.BFP4 else codes
    return np.concatenate([shared[:, :, 0], packed], axis=1).astype(np.uint8)


def _unpack_blocks(data: np.ndarray, dtype: DType) -> np.ndarray:
    width = _MAGNITUDE_BITS[dtype]
    tiles = data.reshape(-1, encoded_size(_TILE_ELEMENTS, dtype))
    shared, codes = tiles[:, :_EXPONENTS_PER_TILE, None].astype(np.int32), tiles[:, _EXPONENTS_PER_TILE:]
    if dtype is DType.BFP4:
        codes = np.stack([codes & 0xF, codes >> 4], axis=2)
    codes = codes.reshape(-1, _EXPONENTS_PER_TILE, FACE)
    magnitudes = codes & ((1 << width) - 1)
    # Scaling by adding to the exponent field keeps the infinities and NaNs that a multiplication would lose.
    bits = magnitudes.astype(np.float32).view(np.int32) + ((shared - (126 + width)) << _FRACTION_BITS)
    normal = (magnitudes != 0) & (bits >= _HIDDEN_BIT)
    return (np.where(normal, bits, 0).astype(np.uint32) | (codes >> width).astype(np.uint32) << 31).ravel()
