"""Sliding windows over channels-last images, for convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ttsim.graph.functions import concatenate
from ttsim.graph.layout import memoised
from ttsim.graph.nodes import Gaps
from ttsim.graph.value import Value
from ttsim.ir import Shape
from ttsim.ops.registry import Context, require

Sizes = Sequence[int]

_WORTH_SKIPPING = 0.02
_MOST_KINDS = 32
_FEWEST_CORNERS = 3


def require_window(rank: int, kernel: Sizes, stride: Sizes, dilation: Sizes) -> None:
    require(len(kernel) == len(stride) == len(dilation) == rank, f"its window is not of rank {rank}")
    require(min(*kernel, *stride, *dilation) > 0, "its kernel size, stride and dilation must be positive")


def require_result(on: Context, shape: Shape) -> None:
    """For an op whose graph grows with its attributes, before it is built."""
    require(
        shape == on.result.shape, f"its result has the shape {shape}, but is declared as {on.result}", "declared-type"
    )


def windows_of(image: Value, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Value:
    """(batch, *positions, *kernel, channels), from a padded (batch, *space, channels)."""
    rank = image.rank - 2
    require_window(rank, kernel, stride, dilation)
    for axis in reversed(range(rank)):
        count = (image.shape[axis + 1] - (kernel[axis] - 1) * dilation[axis] - 1) // stride[axis] + 1
        image = image.windows(axis + 1, count, stride[axis], kernel[axis], dilation[axis])
    return image.permute(0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1)


@memoised
def gaps_of(
    batch: int, space: Shape, sides: tuple[tuple[int, int], ...], kernel: Shape, stride: Shape, dilation: Shape
) -> Gaps | None:
    """Which taps of each window lie in the padding, if enough do to be worth skipping."""
    patterns, kinds, inside = np.zeros((1, 1), bool), np.zeros(1, np.int64), 1.0
    for size, (before, after), taps, step, spacing in zip(space, sides, kernel, stride, dilation, strict=True):
        starts = np.arange(-before, size + after - (taps - 1) * spacing, step)
        # A window's kind along one axis is how many of its taps come before the image, and how many before its end.
        first, end = (np.clip(-((starts - edge) // spacing), 0, taps) for edge in (0, size))
        keys, along = np.unique(first * (taps + 1) + end, return_inverse=True)
        if len(patterns) * len(keys) > _MOST_KINDS:
            return None
        outside = (np.arange(taps) < keys[:, None] // (taps + 1)) | (np.arange(taps) >= keys[:, None] % (taps + 1))
        # Too few corners to fill a tile go with an edge.
        is_split = (patterns.sum(1) == 0) | (batch >= _FEWEST_CORNERS)
        both = patterns[:, None, :, None] | (outside[:, None, :] & is_split[:, None, None, None])
        patterns = both.reshape(len(patterns) * len(keys), -1)
        kinds = (kinds[:, None] * len(keys) + along * is_split[kinds, None]).ravel()
        inside *= np.mean(end - first) / taps
    return Gaps(patterns, kinds) if inside < 1 - _WORTH_SKIPPING else None


def with_edges(image: Value, axis: int, width: int) -> Value:
    """Padded on both sides of an axis with copies of the outermost elements."""
    first, last = (image.along(axis, *end).repeat(axis, width, interleave=True) for end in ((0, 1), (-1, None)))
    return concatenate([first, image, last], axis) if width else image
