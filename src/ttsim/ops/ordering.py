"""Ops that rank elements along an axis. Of equal ones, the first comes first."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ttsim.graph import routines
from ttsim.graph.functions import on_host, reduce
from ttsim.graph.nodes import Element
from ttsim.graph.value import Value, apply, is_undefined, signed_order, spoiled, where
from ttsim.ir import DType
from ttsim.ops.indices import counting
from ttsim.ops.reduction import with_declared_rank
from ttsim.ops.registry import Context, op, require
from ttsim.ops.signature import results_like

_INDEX_LIMITS = {DType.U16: 2**16, DType.U32: 2**32, DType.I32: 2**31}
# Up to this many, the first of a row are found by insertion, and beyond it by sorting.
_FEW = 64
_LARGEST = 2**31 - 1


def require_room_for_indices(on: Context, result: int, count: int) -> None:
    for ref in on.op.results[result : result + 1]:
        fits = count <= _INDEX_LIMITS.get(ref.type.dtype, 0)
        require(fits, f"its indices count to {count}, but are declared as {ref.type}", "declared-type")


def first_at_peak(values: Value, peak: Value, places: Value, axes: Iterable[int], *, keep: bool = False) -> Value:
    """The least of the `places` where the values reach their maximum. A NaN is larger than any number."""
    behind = apply("differing_number" if values.element.is_float else "not_equal", values, peak)
    return reduce("minimum", where(behind, _LARGEST, places), axes, keep=keep)


@op("ttnn.argmax")
def argmax(on: Context, input: Value, *, keep_dim: bool, dim: int | None = None) -> Value:
    values, axis = (input.reshape(-1), 0) if dim is None else (input, input.axis(dim))
    require(values.shape[axis], "it has no elements to choose from", "shape")
    require_room_for_indices(on, 0, values.shape[axis])
    places = counting(values.shape[axis]).reshape(-1, *(1,) * (values.rank - axis - 1))
    peak = reduce("maximum", values, [axis], keep=True)
    return with_declared_rank(on, first_at_peak(values, peak, places, [axis], keep=keep_dim))


def _signed_by_magnitude(words: Value) -> Value:
    """Between a float's bits and the signed integer that has the same rank."""
    return apply("xor", words, apply("shift_right", -apply("shift_right", words, 31), 1))


def _least(keys: np.ndarray, count: int) -> np.ndarray:
    return np.sort(keys if count == keys.shape[-1] else np.partition(keys, count)[..., :count])


def _least_with_places(keys: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each key takes its place along in its lower half. That makes NumPy's fastest sort a stable one."""
    pairs = np.empty((*keys.shape, 2), "<i4")
    pairs[..., 0], pairs[..., 1] = np.arange(keys.shape[-1], dtype=np.int32), keys
    least = _least(pairs.view("<i8")[..., 0], count)[..., None].view("<i4")
    return least[..., 1], least[..., 0]


def ranked(rows: Value, count: int, *, descending: bool) -> tuple[Value, Value]:
    """The first values in each row, and their indices. As on the card, -0 is below +0, and NaNs lie at the ends."""
    element, length, shape = rows.element, rows.shape[-1], (*rows.shape[:-1], count)
    require(0 <= count <= length, f"it cannot take {count} of {length} elements")
    gaps = is_undefined(rows) if rows.node.tainted else None
    rows = where(gaps, 0, rows) if gaps else rows
    keys = signed_order(rows) if element is Element.U32 else rows.copied(Element.I32)
    keys = apply("xor", _signed_by_magnitude(keys) if element.is_float else keys, -descending)
    if 0 < count <= min(_FEW, length // 8):
        keys, places = routines.least(signed_order(keys), count)
        keys = signed_order(keys)
    elif element is Element.BF16 and length <= 2**16:
        packed = (keys & -0x10000) + counting(length)
        (keys,) = on_host(lambda keys: _least(keys, count), [packed], [(shape, Element.I32)])
        places = keys & 0xFFFF
    else:
        keys, places = on_host(lambda keys: _least_with_places(keys, count), [keys], [(shape, Element.I32)] * 2)
    keys = apply("xor", keys, -descending)
    if element.is_float:
        values = (_signed_by_magnitude(keys) & (-0x10000 if element is Element.BF16 else -1)).copied(element)
    else:
        values = signed_order(keys) if element is Element.U32 else keys
    if gaps:
        gaps = reduce("maximum", gaps, [-1], keep=True)
        return spoiled(values, gaps), spoiled(places, gaps)
    return values, places


def _ranked_along(on: Context, input: Value, dim: int, count: int, *, descending: bool) -> list[Value]:
    axis = input.axis(dim)
    require_room_for_indices(on, 1, input.shape[axis])
    return [result.swapaxes(axis, -1) for result in ranked(input.swapaxes(axis, -1), count, descending=descending)]


@op("ttnn.sort", tuning=["stable"])
def sort(on: Context, input: Value, *, dim: int = -1, descending: bool = False) -> list[Value]:
    results_like(on, "input")
    return _ranked_along(on, input, dim, input.shape[input.axis(dim)], descending=descending)


@op("ttnn.topk", tuning=["sorted"])
def topk(on: Context, input_tensor: Value, *, k: int, dim: int = -1, largest: bool = True) -> list[Value]:
    results_like(on, "input_tensor")
    return _ranked_along(on, input_tensor, dim, k, descending=largest)
