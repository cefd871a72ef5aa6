"""A convolution as a product of a view of its input's windows with its weights."""

from __future__ import annotations

import math
from typing import NamedTuple

from ttsim.graph.nodes import Gaps
from ttsim.graph.routines import depthwise
from ttsim.graph.value import Value
from ttsim.ops.matrix_unit import Compute, product, tiles_in
from ttsim.ops.registry import Context, Numerics

# Skipping fewer channels than this saves less than breaking up the sum costs.
_SHORTEST_GAP = 32


class Weights(NamedTuple):
    """A filter of (taps, groups, in / groups, out / groups), a bias of (out,), and how they are multiplied."""

    filter: Value
    bias: Value | None
    compute: Compute


def convolve(on: Context, windows: Value, weights: Weights, gaps: Gaps | None = None) -> Value:
    """(batch, *positions, out). `gaps` says which taps are zeros of padding."""
    filter, bias, compute = weights
    taps, groups, inputs, outputs = filter.shape
    positions = windows.shape[: windows.rank // 2]
    keeps_operands = on.ideal or (on.numerics is Numerics.DEVICE and compute.math_fidelity == "hifi4")
    if groups > 1 == inputs == outputs and keeps_operands:
        # A product one column wide would waste the vector's other lanes.
        result = depthwise(
            windows.as_float().reshape(*positions, taps, groups), filter.as_float().reshape(taps, groups)
        )
        return result + bias if bias else result
    left = (
        windows.reshape(-1, taps, groups, inputs)
        .permute(2, 0, 1, 3)
        .reshape(groups, math.prod(positions), taps * inputs)
    )
    right = filter.swapaxes(0, 1).reshape(groups, taps * inputs, outputs)
    # The card takes a row of the window at a time.
    block_tiles = tiles_in(inputs * windows.shape[-2])
    gaps = gaps if inputs >= _SHORTEST_GAP and inputs % 2 == 0 else None
    result = product(on, left, right, bias and bias.reshape(groups, 1, outputs), compute, block_tiles, gaps=gaps)
    return result.swapaxes(0, 1).reshape(*positions, groups * outputs)
