"""The panels that a matmul reads its right operand from."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.layout import Layout, memoised
from ttsim.graph.nodes import Element
from ttsim.kernels.library import Library, library
from ttsim.kernels.records import Compressed
from ttsim.kernels.threads import address_of, aligned_empty
from ttsim.tape.arena import Block
from ttsim.tape.builder import Address, Builder, Word


@memoised
def byte_offsets(modes: layouts.Modes, size: int) -> np.ndarray:
    return layouts.offsets(modes) * size


class Packing(NamedTuple):
    """How to pack a (batch, K, N) view, whose batch repeats nothing, into panels of `width` columns."""

    layout: Layout
    element: Element
    width: int
    mantissa_bits: int
    compressed: bool = False

    @property
    def steps(self) -> int:
        return -(-self.layout.dims[1] * self.element.size // 4)

    @property
    def panels(self) -> int:
        return -(-self.layout.dims[2] // self.width)

    @property
    def panel_bytes(self) -> int:
        """At most."""
        return self.steps * (Compressed.LONGEST_STEP if self.compressed else 4 * self.width)

    @property
    def pitch(self) -> int:
        """From a panel's start to the next one's. Compressed ones start with their low bytes."""
        return self.steps * self.width * (2 if self.compressed else 4)

    @property
    def all_panels(self) -> int:
        return self.layout.dims[0] * self.panels

    def keeps_all_of(self, size: int) -> bool:
        """Whether an array of this size can be had back from the panels."""
        modes = sorted(layouts.flat(self.layout), key=lambda mode: -mode[1])
        return layouts.coalesced(modes) == ((size, 1),) and self._keep_bits() == 0xFFFFFFFF

    def _keep_bits(self) -> int:
        mask = (-1 << (23 - self.mantissa_bits)) & 0xFFFFFFFF
        return mask if self.element is Element.F32 else (mask >> 16) * 0x10001

    def kernel(self, builder: Builder) -> int:
        _, depth, columns = self.layout.axes
        by_columns, by_depth = (
            len(modes) <= 1 and all(stride == 1 for _, stride in modes) for modes in (columns, depth)
        )
        contiguous = "columns" if by_columns and (columns or not by_depth) else "depth" if by_depth else "neither"
        return builder.kernel("pack.pack", self.element.size, self.width, contiguous)

    def record(self, builder: Builder, source: Block, target: Word) -> Address:
        size = self.element.size
        tables = [builder.table(byte_offsets(modes, size)) for modes in self.layout.axes]
        start = Address(source, self.layout.offset * size)
        return builder.record(
            [start, target, *tables, *self.layout.dims[1:], self.panels, self.panel_bytes, self._keep_bits()]
        )

    def pack(self, array: np.ndarray, library: Library, progress: Callable[[str], None] | None) -> np.ndarray:
        panels = aligned_empty(self.all_panels * (self.panel_bytes + 8 * self.compressed))
        builder = Builder(library, progress)
        builder.need_scratch(self.panel_bytes * self.compressed)
        kernel, tasks = self.kernel(builder), self.all_panels
        record = self.record(builder, builder.fixed(array), 0 if self.compressed else address_of(panels))
        if self.compressed:
            # Each thread of a matmul then finds its panels end to end.
            tasks = builder.threads
            record = builder.record([address_of(panels), record, self.steps, self.all_panels, tasks, kernel])
            kernel = builder.kernel("compression.compress")
        builder.step(kernel, record, tasks, panels.size / 8)
        builder.finish().play_alone()
        return panels

    def unpack(self, panels: np.ndarray) -> np.ndarray:
        if self.compressed:
            plain, builder = aligned_empty(self.all_panels * self.steps * 4 * self.width), Builder(library(), None)
            record = builder.record([address_of(panels), address_of(plain), self.steps, self.all_panels])
            builder.step(builder.kernel("compression.expand"), record, self.all_panels, plain.size / 8)
            builder.finish().play_alone()
            panels = plain
        batch, depth, columns = self.layout.dims
        size = self.element.size
        steps = panels.view(f"u{size}").reshape(batch, self.panels, self.steps, self.width, 4 // size)
        values = steps.transpose(0, 2, 4, 1, 3).reshape(batch, -1, self.panels * self.width)[:, :depth, :columns]
        array = aligned_empty(values.nbytes)
        counts, strides = zip(*(mode for modes in self.layout.axes for mode in modes), strict=True)
        scattered = np.lib.stride_tricks.as_strided(
            array.view(values.dtype), counts, [size * stride for stride in strides]
        )
        scattered[...] = values.reshape(counts)
        return array
