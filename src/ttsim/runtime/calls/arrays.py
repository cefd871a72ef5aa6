"""Checks the caller's arrays against an input, and views them as the mesh will hold them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ttsim.errors import InputError
from ttsim.graph import layout as layouts
from ttsim.graph.nodes import Element
from ttsim.graph.value import Value
from ttsim.ir import DType, Port
from ttsim.numpy_types import is_bfloat16
from ttsim.ops.formats import element_of
from ttsim.runtime.dispatch.distribution import Distribution
from ttsim.runtime.execution.storage import borrowed


def _converted(array: np.ndarray, port: Port, ideal: bool) -> np.ndarray:
    dtype = port.ref.type.dtype
    if dtype.is_float:
        if array.dtype == Element.F32.dtype or is_bfloat16(array.dtype):
            return array
        if array.dtype.kind in "fb":
            # A float16 checkpoint would double in size on its way to being rounded.
            narrow = dtype is DType.BF16 and array.itemsize <= 2 and not ideal
            with np.errstate(over="ignore", invalid="ignore"):
                return array.astype((Element.BF16 if narrow else Element.F32).dtype, order="C")
    elif array.dtype.kind in "iub":
        if not np.can_cast(array.dtype, dtype.numpy_name) and array.size:
            limits = np.iinfo(dtype.numpy_name)
            for extreme in (int(array.min()), int(array.max())):
                if not limits.min <= extreme <= limits.max:
                    raise InputError(f"input {port.name} holds {extreme}, which does not fit its type {dtype}")
        return array.astype(element_of(dtype).dtype, order="C", copy=False)
    wanted = "floating-point values" if dtype.is_float else "integers"
    raise InputError(f"input {port.name} is {dtype} and takes {wanted}, but the array given holds {array.dtype}")


def viewed(given: Any, port: Port, distribution: Distribution, *, ideal: bool) -> Value:
    """From the whole tensor, or from one piece for each chip in row-major order. Nothing is copied that need not be."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"input {port.name} is not an array of one shape: {error}") from None
    mesh, local = distribution.mesh, distribution.local
    chips = math.prod(mesh)
    if array.shape == port.shape:
        layout = distribution.layout
    elif chips > 1 and array.shape in ((chips, *local), mesh + local):
        layout = layouts.contiguous(mesh + local)
    else:
        pieces = f", or {chips} pieces of {local}" if chips > 1 else ""
        raise InputError(f"input {port.name} must have the shape {port.shape}{pieces}, but has {array.shape}")
    array = _converted(array, port, ideal)
    flags = array.flags
    return Value(borrowed(array if flags.c_contiguous and flags.aligned else array.copy()), layout)
