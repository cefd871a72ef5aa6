"""The primitives that all ops lower to. A node is a flat array, computed from views of other nodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ttsim.ir import Shape
from ttsim.numpy_types import numpy_type

if TYPE_CHECKING:
    from ttsim.graph.value import Value

next_serial = itertools.count().__next__


class Element(Enum):
    """How a node's values are held. BF16 is any float known to lie on that grid, block floats included."""

    F32 = "float32"
    BF16 = "bfloat16"
    I32 = "int32"
    U32 = "uint32"

    def __init__(self, name: str) -> None:
        self.size = 2 if name == "bfloat16" else 4
        self.is_float = "float" in name

    @staticmethod
    @functools.cache
    def of(dtype: np.dtype) -> Element:
        return Element(dtype.name)

    @functools.cached_property
    def dtype(self) -> np.dtype:
        return numpy_type(self.value)

    __hash__ = object.__hash__


class Node:
    """Serial numbers follow the order of creation, so operands always come first.

    A `tainted` node may hold values that come from memory which nothing has written.
    """

    __slots__ = ("element", "operands", "serial", "size", "tainted")

    def __init__(self, element: Element, size: int, operands: tuple[Value, ...] = ()) -> None:
        self.element = element
        self.size = size
        self.operands = operands
        self.serial = next_serial()
        self.tainted = False
        for operand in operands:
            self.tainted |= operand.node.tainted


class Input(Node):
    """Memory that is supplied when the graph runs."""

    __slots__ = ()


class Fill(Node):
    """One element, as the 32-bit word that a register would hold."""

    __slots__ = ("word",)

    def __init__(self, element: Element, word: int) -> None:
        super().__init__(element, 1)
        self.word = word


class Literal(Node):
    __slots__ = ("array",)

    def __init__(self, array: np.ndarray) -> None:
        super().__init__(Element.of(array.dtype), array.size)
        self.array = np.require(array, requirements=["C", "A"])


class Map(Node):
    """A lane function of operands that all have this node's size, and then a rounding to bfloat16."""

    __slots__ = ("function", "rounding")

    def __init__(self, element: Element, operands: tuple[Value, ...], function: str, rounding: str = "none") -> None:
        super().__init__(element, operands[0].size, operands)
        self.function = function
        self.rounding = rounding


class Reduce(Node):
    """Joins the middle axis of an (outer, length, inner) operand. With no inner axis, length is at most LONGEST_ROW."""

    __slots__ = ("function", "neutral")
    LONGEST_ROW = 4096

    def __init__(self, element: Element, operand: Value, function: str, neutral: int) -> None:
        outer, _, inner = operand.dims
        super().__init__(element, outer * inner, (operand,))
        self.function = function
        self.neutral = neutral


class Assemble(Node):
    """An array of `dims` that its operands tile, each from its corner."""

    __slots__ = ("corners", "dims")

    def __init__(
        self, element: Element, size: int, dims: Shape, operands: tuple[Value, ...], corners: tuple[Shape, ...]
    ) -> None:
        super().__init__(element, size, operands)
        self.dims = dims
        self.corners = corners


class Accumulator(NamedTuple):
    """What a matmul loses on the way. Bits count the stored mantissa, and lengths are even numbers of K's elements.

    The right operand is truncated to `right_bits`. After every `cut_every` elements the running sum is cut to
    `cut_bits`: rounded if `cut_rounds`, and otherwise truncated, except at the end. After every `bank_every`, it is
    added to a total of `cut_bits` and starts again from zero. A length of 0 means never.
    `cut_bias` is added to the size of the running sum before each cut, in units of float32's last place.
    """

    right_bits: int = 23
    cut_every: int = 0
    cut_bits: int = 23
    cut_rounds: bool = False
    bank_every: int = 0
    cut_bias: int = 0


@dataclass(frozen=True, eq=False)
class Gaps:
    """Where a left operand is padding, which is then not multiplied. K is cut into parts of one even length.

    `patterns` has a row of flags, one a part, for each kind of row. `kinds` has each row's kind, and repeats.
    """

    patterns: np.ndarray
    kinds: np.ndarray


class Matmul(Node):
    """Operands (batch, M, K) and (batch, K, N) of one element type, and perhaps a bias (batch, M, N).

    A bfloat16 left operand has an even K, by a column of zeros if need be. A BF16 result is rounded ties away.
    """

    __slots__ = ("accumulator", "gaps")

    def __init__(
        self, element: Element, operands: tuple[Value, ...], accumulator: Accumulator, gaps: Gaps | None
    ) -> None:
        (batch, rows, _), columns = operands[0].dims, operands[1].dims[2]
        super().__init__(element, batch * rows * columns, operands)
        self.accumulator = accumulator
        self.gaps = gaps


class MatrixUnit(NamedTuple):
    """How the card runs a product. Its accumulator is float32 if `wide`, and otherwise bfloat16.

    The accumulator goes to L1 after every `block_tiles` tiles of K. Blocks within the first `summed_tiles` start from
    zero and are added up there. Later ones start from what L1 holds.
    """

    phases: int
    wide: bool
    wormhole: bool
    block_tiles: int
    summed_tiles: int


class UnitProduct(Node):
    """The bits that the matrix unit makes of operands (batch, M, K) and (batch, K, N) that are like a `Matmul`'s."""

    __slots__ = ("unit",)

    def __init__(self, operands: tuple[Value, ...], unit: MatrixUnit) -> None:
        (batch, rows, _), columns = operands[0].dims, operands[1].dims[2]
        super().__init__(Element.F32, batch * rows * columns, operands)
        self.unit = unit


class Take(Node):
    """Rows of a (chips, rows, width) table at (chips, ...) indices. An index out of range is a fault."""

    __slots__ = ()


class Put(Node):
    """A (chips, rows, width) table, with rows at (chips, ...) indices replaced in order. An index of -1 skips.

    If the indices are known to be `distinct`, the order does not matter.
    """

    __slots__ = ("distinct",)

    def __init__(self, element: Element, operands: tuple[Value, ...], distinct: bool) -> None:
        super().__init__(element, operands[0].size, operands)
        self.distinct = distinct


class Routine(Node):
    """A kernel, by its name and options, run as `tasks` tasks. One that `updates` starts from its first operand."""

    __slots__ = ("kernel", "sizes", "tasks", "updates")

    def __init__(
        self,
        element: Element,
        size: int,
        operands: tuple[Value, ...],
        kernel: tuple[Any, ...],
        sizes: Shape,
        tasks: int,
        *,
        updates: bool = False,
    ) -> None:
        super().__init__(element, size, operands)
        self.kernel = kernel
        self.sizes = sizes
        self.tasks = tasks
        self.updates = updates


class Host(Node):
    """A NumPy function, called for each chip. Its results lie one after another, each with the mesh axes first."""

    __slots__ = ("function", "results")

    def __init__(
        self, size: int, operands: tuple[Value, ...], function: Callable[..., Any], results: list[tuple[Shape, Element]]
    ) -> None:
        super().__init__(Element.U32, size, operands)
        self.function = function
        self.results = results


def reachable(outputs: Iterable[Value]) -> list[Node]:
    """In the order of creation."""
    seen = {value.node for value in outputs}
    pending = list(seen)
    while pending:
        for operand in pending.pop().operands:
            if operand.node not in seen:
                seen.add(operand.node)
                pending.append(operand.node)
    return sorted(seen, key=lambda node: node.serial)
