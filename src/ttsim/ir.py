"""The internal form of a binary: immutable records that use the TTNN dialect's names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from string import ascii_lowercase
from typing import Any, NamedTuple

Shape = tuple[int, ...]
TILE = 32


class DType(StrEnum):
    """The element types that a card can hold."""

    F32 = "f32"
    BF16 = "bf16"
    BFP8 = "bfp_bf8"
    BFP4 = "bfp_bf4"
    I32 = "si32"
    U32 = "u32"
    U16 = "u16"
    U8 = "u8"

    @cached_property
    def is_float(self) -> bool:
        return self in (DType.F32, DType.BF16) or self.is_block_float

    @cached_property
    def is_block_float(self) -> bool:
        return self in (DType.BFP8, DType.BFP4)

    @property
    def numpy_name(self) -> str:
        """The NumPy type with the same bytes. Block floats have none."""
        return _NUMPY_NAMES[self]

    @property
    def itemsize(self) -> int:
        """The bytes of one element. Block floats have no such number."""
        return int(self.numpy_name.lstrip(ascii_lowercase)) // 8


_NUMPY_NAMES = {
    DType.F32: "float32",
    DType.BF16: "bfloat16",
    DType.I32: "int32",
    DType.U32: "uint32",
    DType.U16: "uint16",
    DType.U8: "uint8",
}


class Arch(StrEnum):
    WORMHOLE = "wormhole_b0"
    BLACKHOLE = "blackhole"


class BufferType(StrEnum):
    DRAM = "dram"
    L1 = "l1"
    L1_SMALL = "l1_small"


class MemoryLayout(StrEnum):
    INTERLEAVED = "interleaved"
    HEIGHT_SHARDED = "height_sharded"
    WIDTH_SHARDED = "width_sharded"
    BLOCK_SHARDED = "block_sharded"
    ND_SHARDED = "nd_sharded"


class Orientation(StrEnum):
    ROW_MAJOR = "row_major"
    COL_MAJOR = "col_major"


class Distribution(StrEnum):
    ROUND_ROBIN_1D = "round_robin_1d"
    GRID_2D = "grid_2d"


class Core(NamedTuple):
    x: int
    y: int


class CoreRange(NamedTuple):
    """A rectangle of cores. Both corners belong to it."""

    start: Core
    end: Core


@dataclass(frozen=True, slots=True)
class ShardSpec:
    """How a tensor is cut over cores. `shape` is in elements; only ND sharding has a `distribution`.

    Only binaries from May to September 2025 can state another `mode` or a `physical_shard_shape`.
    """

    core_range_set: tuple[CoreRange, ...]
    shape: Shape
    orientation: Orientation = Orientation.ROW_MAJOR
    distribution: Distribution | None = None
    mode: str = "physical"
    physical_shard_shape: Shape | None = None


@dataclass(frozen=True, slots=True)
class MemoryConfig:
    buffer_type: BufferType = BufferType.DRAM
    layout: MemoryLayout = MemoryLayout.INTERLEAVED
    shard_spec: ShardSpec | None = None


@dataclass(frozen=True, slots=True)
class TensorType:
    """What one chip holds of a tensor. `shape` is unpadded; a host tensor has no `memory`."""

    shape: Shape
    dtype: DType
    tiled: bool = False
    memory: MemoryConfig | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.dtype])


class TensorRef(NamedTuple):
    """A tensor as a program names it. Ids are unique within a program."""

    id: int
    type: TensorType


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """One operation, such as "ttnn.add".

    `operands` has the dialect's operand names, in its order; a variadic operand is a tuple, and an absent one is left
    out. Devices and semaphores are not operands. `attributes` has the dialect's attribute names with plain values:
    numbers, booleans, strings (enumerations too, as the dialect spells them), bytes, tuples, and mappings for
    configs. What the results' types already say (shape, dtype, layout, memory config) is not repeated there, and a
    called program is given by its index.
    """

    name: str
    operands: Mapping[str, TensorRef | tuple[TensorRef, ...]]
    results: tuple[TensorRef, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    location: str = ""

    def inputs(self) -> Iterator[TensorRef]:
        """Every operand in order, with variadic ones spread out."""
        for operand in self.operands.values():
            if isinstance(operand, TensorRef):
                yield operand
            else:
                yield from operand


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of a program.

    `shape` is that of the whole tensor, which differs from `ref.type.shape` where the mesh splits it. `name` is the
    compiler's, or else `arg<i>` or `output<i>`. `role` is "input", "parameter" or "constant". `split` has the tensor
    axis that each mesh axis splits, where the binary states it.
    """

    name: str
    ref: TensorRef
    shape: Shape
    role: str = "input"
    split: tuple[int | None, int | None] | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    name: str
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    ops: tuple[Op, ...]
    mesh_shape: tuple[int, int] = (1, 1)
    private: bool = False


@dataclass(frozen=True, slots=True)
class ChipDesc:
    """One chip's geometry. `grid` is the number of worker cores along x and y."""

    arch: Arch
    grid: Core
    l1_size: int
    l1_unreserved_base: int
    l1_alignment: int
    dram_banks: int
    dram_bank_size: int
    dram_unreserved_base: int
    dram_unreserved_end: int
    dram_alignment: int


@dataclass(frozen=True, slots=True)
class SystemDesc:
    """The machine that a binary was compiled for. `links` has one pair of chip indices per Ethernet channel."""

    chips: tuple[ChipDesc, ...]
    links: tuple[tuple[int, int], ...] = ()


class Golden(NamedTuple):
    """A reference tensor that a binary embeds. `data` is row-major, and `dtype` is NumPy's name, or "bfloat16"."""

    shape: Shape
    dtype: str
    data: bytes


@dataclass(frozen=True, slots=True, eq=False)
class Binary:
    """`goldens` has the embedded references by key (`input_0`, `output_0` or an op's location), then by device."""

    version: str
    git_hash: str
    schema_hash: str
    system: SystemDesc
    programs: tuple[Program, ...]
    read_from_text: bool = False
    upgraded: Mapping[str, int] = field(default_factory=dict)  # How many ops of each old form were rewritten.
    goldens: Mapping[str, Mapping[int, Golden]] = field(default_factory=dict)
