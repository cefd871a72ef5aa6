"""Tensor types and memory configs from their tables."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ttsim import ir
from ttsim.errors import FormatError, UnsupportedError
from ttsim.loader import limits
from ttsim.loader.spelling import dtype, spelled
from ttsim.loader.wire import Record

SKIPPED = {
    # How a tensor is split over the mesh follows from the function signatures; these can mislead.
    "TensorDesc": ("mesh_shape", "shard_status", "local_shape", "runtime_tensor_sharding"),
    "LayoutDesc": ("oob_val", "strategy"),
    "MemoryDesc": ("size",),
    "TensorRef": ("address", "size"),
    # An op's copy, in February 2025, of a part of its result's descriptor.
    "MemoryConfigDesc": ("tensor_memory_layout", "buffer_type", "shard_spec"),
}
SHARED = ("TensorRef", "TensorDesc", "LayoutDesc")

_ON_DEVICE = ("Device", "MultiDevice")
_MEMORY_SPACES = {"DeviceDRAM": ir.BufferType.DRAM, "DeviceL1": ir.BufferType.L1}

_Storage = tuple[ir.DType, bool, ir.MemoryConfig | None]


def checked_shape(shape: ir.Shape) -> ir.Shape:
    if len(shape) > limits.RANK:
        raise FormatError(f"a tensor has {len(shape)} dimensions; the limit is {limits.RANK}")
    if min(shape, default=0) < 0:
        raise FormatError(f"a tensor has the negative shape {shape}")
    if math.prod(filter(None, shape)) > limits.ELEMENTS:
        raise FormatError(f"a tensor has the shape {shape}; the limit is {limits.ELEMENTS:,} elements")
    return shape


class Types:
    """The tensor types of one file. Equal ones are the same object."""

    def __init__(self) -> None:
        self._types: dict[tuple[ir.Shape, ir.DType, bool, int], ir.TensorType] = {}
        self._memories: dict[ir.MemoryConfig, ir.MemoryConfig] = {}
        self._stated: dict[tuple[Any, ...], ir.MemoryConfig] = {}  # By the fields of a table, which most ops repeat.

    def tensor(self, shape: ir.Shape, dtype: ir.DType, tiled: bool, memory: ir.MemoryConfig | None) -> ir.TensorType:
        """`memory` must come from this object too, so that its identity can stand for its value."""
        key = shape, dtype, tiled, id(memory)
        if key not in self._types:
            self._types[key] = ir.TensorType(checked_shape(shape), dtype, tiled, memory)
        return self._types[key]

    def memory(self, config: ir.MemoryConfig) -> ir.MemoryConfig:
        return self._memories.setdefault(config, config)

    def converters(self) -> dict[str, Callable[[Record], Any]]:
        return {
            "TensorRef": lambda ref: ir.TensorRef(ref.take("global_id"), ref.take("desc")),
            "TensorDesc": lambda desc: self.tensor(desc.take("shape"), *desc.take("layout")),
            "LayoutDesc": self._storage,
            "MemoryConfigDesc": lambda _: None,
            "MemoryConfig": self._memory_config,
            "ShardSpec": _shard_spec,
            "NDShardSpec": _shard_spec,
            "CoreRangeSet": lambda cores: _checked_ranges(cores.pop("core_ranges", ())),
            "CoreRange": lambda corners: ir.CoreRange(corners.take("start_coord"), corners.take("end_coord")),
            "CoreCoord": lambda core: ir.Core(core.take("x"), core.take("y")),
            "Dim2dRange": _rectangle,
            "Dim2d": lambda pair: (pair.take("y"), pair.take("x")),
        }

    def _memory_config(self, config: Record) -> ir.MemoryConfig | None:
        buffer_type = config.take("buffer_type")
        layout = config.take("tensor_memory_layout")
        flat, nd = config.pop("shard_spec", None), config.pop("nd_shard_spec", None)
        if buffer_type == "SystemMemory":
            return None
        if buffer_type == "Trace":
            raise UnsupportedError("a tensor is placed in the trace region; expected DRAM, L1 or L1Small")
        key = buffer_type, layout, flat, nd
        if key not in self._stated:
            # With only an ND spec, the runtime ignores the stated layout.
            layout = ir.MemoryLayout.ND_SHARDED if nd and not flat else _memory_layout(layout)
            self._stated[key] = self.memory(ir.MemoryConfig(ir.BufferType(spelled(buffer_type)), layout, flat or nd))
        return self._stated[key]

    def _storage(self, layout: Record) -> _Storage:
        desc = layout.take("memory_desc")
        tile = desc.take("tile_shape")
        if tile not in ((1, 1), (ir.TILE, ir.TILE)):
            raise UnsupportedError(f"the tile shape {tile[0]}x{tile[1]} cannot run; expected 32x32, or 1x1 (row-major)")
        if "memory_space" in desc:
            memory = self._memory_space(desc, layout.pop("core_range_set", ()), tile[0])
        else:  # A host tensor with a mesh attribute says "Device" too, but has no memory config.
            memory = desc.pop("memory_config", None)
            memory = memory if desc.take("storage_type") in _ON_DEVICE else None
        element = dtype(desc.take("data_type"))
        desc.finish()
        return element, tile != (1, 1), memory

    def _memory_space(self, desc: Record, cores: tuple[ir.CoreRange, ...], tile: int) -> ir.MemoryConfig | None:
        """Until February 2025 there was no memory config, and a shard's shape counted tiles."""
        space, stated, shard = desc.take("memory_space"), desc.take("memory_layout"), desc.pop("shape", ())
        if space not in _MEMORY_SPACES:
            return None
        layout, spec = _memory_layout(stated), None
        if layout is not ir.MemoryLayout.INTERLEAVED:
            spec = ir.ShardSpec(_checked_ranges(cores), checked_shape(tuple(size * tile for size in shard)))
        return self.memory(ir.MemoryConfig(_MEMORY_SPACES[space], layout, spec))


def _memory_layout(member: str) -> ir.MemoryLayout:
    if member in ("None", "SingleBank"):
        raise UnsupportedError(f"a device tensor has the memory layout {member}; expected it interleaved or sharded")
    return ir.MemoryLayout(spelled(member))


def _shard_spec(spec: Record) -> ir.ShardSpec:
    if "shard_shape" in spec:  # Until May 2025.
        return ir.ShardSpec(_checked_ranges(spec.pop("grid", ())), checked_shape(spec.take("shard_shape")))
    strategy, physical = spec.pop("distribution_strategy", None), spec.pop("physical_shard_shape", None)
    return ir.ShardSpec(
        spec.take("core_range_set"),
        checked_shape(spec.take("shape")),
        ir.Orientation(spelled(spec.take("orientation"))),
        ir.Distribution(spelled(strategy)) if strategy else None,
        spelled(spec.pop("mode", "Physical")),
        checked_shape(physical) if physical else None,
    )


def _rectangle(cores: Record) -> ir.CoreRange:
    (y, x), (height, width) = cores.take("loc"), cores.take("size")
    if min(x, y) < 0 or min(height, width) < 1:
        raise FormatError(f"a range of {width}x{height} cores starts at ({x}, {y})")
    return ir.CoreRange(ir.Core(x, y), ir.Core(x + width - 1, y + height - 1))


def _checked_ranges(ranges: tuple[ir.CoreRange, ...]) -> tuple[ir.CoreRange, ...]:
    if len(ranges) > limits.CORE_RANGES:
        raise FormatError(f"a set of cores has {len(ranges):,} ranges; the limit is {limits.CORE_RANGES:,}")
    return ranges
