"""A symbolic tensor on a mesh, with NumPy's manners."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.layout import Layout
from ttsim.graph.nodes import Element, Fill, Literal, Map, Node
from ttsim.ir import Shape

UNDEFINED_INTEGER = 0xDEADBEEF
_LOWEST = -(2**31)
_COMPARISONS = frozenset({"equal", "not_equal", "differing_number", "less", "less_equal"})
_BITWISE = frozenset({"and", "or", "xor", "shift_left", "shift_right"})
_ON_INTEGERS = _COMPARISONS | {"add", "subtract", "multiply", "maximum", "minimum", "remainder"}
# These take the bfloat16 grid to itself.
_CLOSED = frozenset({"copy", "maximum", "minimum", "negative", "abs", "floor", "ceil", "rint", "trunc"})
# Given bfloat16 operands, these make no NaN that rounding could carry into a number.
_TAME = frozenset({"add", "subtract", "multiply", "divide", "sqrt", "rsqrt", "exp"})


class ShapeError(Exception):
    """An op's operands and attributes do not fit together."""


class Value:
    """A view of a node.

    `dims` starts with the mesh's two axes, and `shape` is the rest: what one chip holds. A mesh axis of size one means
    that the chips along it hold equal data, which is then stored and computed once. Axes given to a method count within
    `shape`, unless it says otherwise. Arithmetic is in float32 or 32-bit integers, and rounds only when asked to.
    """

    __slots__ = ("dims", "element", "layout", "node", "size")

    def __init__(self, node: Node, layout: Layout) -> None:
        self.dims = layout.dims
        self.size = math.prod(layout.dims)
        self.element = node.element
        self.node = node if self.size else Fill(node.element, 0)
        self.layout = layout if self.size else layouts.uniform(layout.dims)

    @property
    def shape(self) -> Shape:
        return self.dims[2:]

    @property
    def mesh(self) -> Shape:
        return self.dims[:2]

    @property
    def rank(self) -> int:
        return len(self.dims) - 2

    @property
    def is_whole(self) -> bool:
        """Whether this is all of its node, in order."""
        return self.size == self.node.size and layouts.is_contiguous(self.layout)

    def axis(self, axis: int) -> int:
        """An axis that may be negative, checked and counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise ShapeError(f"axis {axis} is outside the shape {self.shape}")
        return axis % self.rank

    # Views over all of `dims`, for collectives and for primitives.

    def with_dims(self, dims: Shape) -> Value:
        if dims == self.dims:
            return self
        if math.prod(dims) != self.size or min(dims, default=0) < 0:
            raise ShapeError(f"the shape {self.shape} cannot become {dims[2:]}")
        layout = layouts.reshaped(self.layout, dims) if self.size else layouts.uniform(dims)
        return Value(self.node, layout) if layout else self.copied().with_dims(dims)

    def with_order(self, order: Sequence[int]) -> Value:
        return Value(self.node, layouts.permuted(self.layout, tuple(order)))

    def expanded(self, dims: Shape) -> Value:
        if dims == self.dims:
            return self
        if len(dims) < len(self.dims):
            raise ShapeError(f"the shape {self.shape} does not broadcast to {dims[2:]}")
        value = self.with_dims(self.mesh + (1,) * (len(dims) - len(self.dims)) + self.shape)
        if any(old not in (1, new) or new < 0 for old, new in zip(value.dims, dims, strict=True)):
            raise ShapeError(f"the shape {self.shape} does not broadcast to {dims[2:]}")
        return Value(value.node, layouts.expanded(value.layout, dims))

    def cut(self, dim: int, part: range) -> Value:
        if not part or not self.size:
            return Value(self.node, layouts.uniform((*self.dims[:dim], len(part), *self.dims[dim + 1 :])))
        if not (0 <= part[0] < self.dims[dim] and 0 <= part[-1] < self.dims[dim]):
            raise ShapeError(f"elements {part[0]} to {part[-1]} lie outside an axis of {self.dims[dim]}")
        if len(part) == self.dims[dim] and part.step == 1:
            return self
        layout = layouts.sliced(self.layout, dim, part.start, len(part), part.step)
        return Value(self.node, layout) if layout else self.copied().cut(dim, part)

    # Views of what each chip holds.

    def reshape(self, *shape: int) -> Value:
        if -1 in shape:
            known = -math.prod(shape)
            shape = tuple(math.prod(self.shape) // max(known, 1) if size == -1 else size for size in shape)
        return self.with_dims(self.mesh + shape)

    def permute(self, *order: int) -> Value:
        axes = [self.axis(axis) for axis in order]
        if sorted(axes) != list(range(self.rank)):
            raise ShapeError(f"{order} is no permutation of the axes of {self.shape}")
        return self.with_order([0, 1, *(axis + 2 for axis in axes)])

    def swapaxes(self, first: int, second: int) -> Value:
        order = list(range(self.rank))
        first, second = self.axis(first), self.axis(second)
        order[first], order[second] = second, first
        return self.permute(*order)

    def moveaxis(self, source: int, target: int) -> Value:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(target), source)
        return self.permute(*order)

    def broadcast_to(self, shape: Shape) -> Value:
        return self.expanded(self.mesh + tuple(shape))

    def along(self, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        """A slice of one axis, by Python's rules."""
        if step == 0:
            raise ShapeError("a slice's step is 0")
        axis = self.axis(axis)
        return self.cut(axis + 2, range(self.shape[axis])[start:stop:step])

    def repeat(self, axis: int, times: int, *, interleave: bool) -> Value:
        """Each element `times` over, or else the whole axis."""
        axis = self.axis(axis)
        before, size, after = self.shape[:axis], self.shape[axis], self.shape[axis + 1 :]
        old, new = ((size, 1), (size, times)) if interleave else ((1, size), (times, size))
        return (
            self.reshape(*before, *old, *after)
            .broadcast_to(before + new + after)
            .reshape(*before, size * times, *after)
        )

    def windows(self, axis: int, count: int, step: int, size: int, dilation: int = 1) -> Value:
        """This axis as two: `count` windows, and the `size` elements of each."""
        axis = self.axis(axis)
        if min(count, step, size, dilation) < 1 or (count - 1) * step + (size - 1) * dilation >= self.shape[axis]:
            raise ShapeError(f"{count} windows of {size} with stride {step} do not fit an axis of {self.shape[axis]}")
        layout = layouts.windowed(self.layout, axis + 2, count, step, size, dilation)
        return Value(self.node, layout) if layout else self.copied().windows(axis, count, step, size, dilation)

    # Conversions.

    def copied(self, element: Element | None = None) -> Value:
        """The same 32-bit words in a node of their own, perhaps read as another element type."""
        return _mapped("copy", element or self.element, [self])

    def dense(self, element: Element | None = None) -> Value:
        """Like `copied`, unless this is such a node already."""
        return self if self.is_whole and element in (None, self.element) else self.copied(element)

    def as_float(self) -> Value:
        if self.element.is_float:
            return self
        return _mapped("from_i32" if self.element is Element.I32 else "from_u32", Element.F32, [self])

    def as_integer(self, element: Element = Element.I32) -> Value:
        """Floats are truncated, and integers keep their bits."""
        if self.element.is_float:
            return _mapped("to_i32" if element is Element.I32 else "to_u32", element, [self])
        return self if self.element is element else self.copied(element)

    def as_bfloat16(self, ties: str = "even") -> Value:
        """Rounded to nearest, with ties to "even" or "away" from zero."""
        value = self.as_float()
        node = value.node
        if value.element is Element.BF16:
            return value
        if isinstance(node, Fill) and ties == "even" and not node.tainted:
            is_nan = node.word & 0x7FFFFFFF > 0x7F800000
            word = 0x7FC00000 if is_nan else (node.word + 0x7FFF + (node.word >> 16 & 1)) & 0xFFFF0000
            return Value(Fill(Element.BF16, word), value.layout)
        if not (isinstance(node, Map) and value.is_whole):
            return whole(Map(Element.BF16, (value,), "copy", ties), value.dims)
        if node.function in _TAME and all(operand.element is Element.BF16 for operand in node.operands):
            ties += "_tame"
        return whole(Map(Element.BF16, node.operands, node.function, ties), value.dims)

    def truncated(self, bits: int) -> Value:
        """With only this many bits of the stored mantissa."""
        if bits >= (7 if self.element is Element.BF16 else 23):
            return self
        if self.size > self.node.size:  # Windows and repeats stay views.
            return Value(whole(self.node, (1, 1, self.node.size)).truncated(bits).node, self.layout)
        mask = full((), -1 << (23 - bits), Element.I32).expanded(self.dims)
        return whole(Map(Element.BF16 if bits <= 7 else Element.F32, (self, mask), "and"), self.dims)

    # Arithmetic.

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("divide", other, self)

    def __neg__(self) -> Value:
        return apply("negative", self) if self.element.is_float else 0 - self

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return apply("less_equal", other, self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Value | float


def whole(node: Node, dims: Shape) -> Value:
    return Value(node, layouts.contiguous(dims))


def word_of(number: float, element: Element) -> int:
    if element.is_float:
        with np.errstate(over="ignore"):
            return int(np.float32(number).view(np.uint32))
    if not math.isfinite(number):
        raise ShapeError(f"{number} is no integer")
    return int(number) & 0xFFFFFFFF


def full(shape: Shape, number: float, element: Element = Element.F32) -> Value:
    """One number everywhere. A float is held as BF16 if it lies on that grid, and is not rounded otherwise."""
    word = word_of(number, element)
    if element.is_float:
        element = Element.F32 if word & 0xFFFF else Element.BF16
    return Value(Fill(element, word), layouts.uniform((1, 1, *shape)))


def constant(array: np.ndarray) -> Value:
    """The same array on every chip. Its type is one of `Element`'s."""
    return whole(Literal(array), (1, 1, *array.shape))


@layouts.memoised
def common_dims(*all_dims: Shape) -> Shape:
    """What these broadcast to, by NumPy's rules for the mesh and for the shape apart."""
    try:
        return np.broadcast_shapes(*(dims[:2] for dims in all_dims)) + np.broadcast_shapes(
            *(dims[2:] for dims in all_dims)
        )
    except ValueError:
        raise ShapeError(f"the shapes {' and '.join(str(dims[2:]) for dims in all_dims)} do not broadcast") from None


def common_element(values: Sequence[Value]) -> Element:
    """Floats win over integers, and float32 over bfloat16."""
    elements = {value.element for value in values}
    return Element.F32 if len(elements) > 1 and any(e.is_float for e in elements) else values[0].element


def _matched(operands: Sequence[Operand], *, as_floats: bool) -> list[Value]:
    """All floats or all integers. A number counts as a float only if it has a fraction."""
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    numbers = [operand for operand in operands if not isinstance(operand, Value)]
    if (
        as_floats
        or not tensors
        or any(t.element.is_float for t in tensors)
        or not all(float(n).is_integer() for n in numbers)
    ):
        return [operand.as_float() if isinstance(operand, Value) else full((), operand) for operand in operands]
    return [operand if isinstance(operand, Value) else full((), operand, tensors[0].element) for operand in operands]


def _raw(function: str, element: Element, *values: Value) -> Value:
    dims = values[0].dims if len(values) == 1 else common_dims(*[value.dims for value in values])
    return whole(Map(element, tuple([value.expanded(dims) for value in values]), function), dims)


def _mapped(function: str, element: Element, values: Sequence[Value]) -> Value:
    """Float arithmetic hands a NaN on by itself. Every other function is made to hand on what is undefined."""
    result = _raw(function, element, *values)
    if result.node.tainted:
        for value in values[:1] if function == "where" else values:
            floats = value.element.is_float, element.is_float
            kept = floats == (True, True) or (floats == (False, False) and function == "copy")
            if value.node.tainted and (not kept or function in _COMPARISONS or function == "where"):
                result = spoiled(result, is_undefined(value))
    return result


def undefined(shape: Shape, element: Element) -> Value:
    """What memory holds before it is written: NaN, or an integer that is out of range as any index."""
    value = full(shape, math.nan if element.is_float else UNDEFINED_INTEGER, element)
    value.node.tainted = True
    return value


def is_undefined(value: Value) -> Value:
    """For a tainted value: 1.0 where it is undefined, and 0.0 elsewhere."""
    if value.element.is_float:
        return _raw("not_equal", Element.BF16, value, value)
    return _raw("i32_equal", Element.BF16, value, full((), UNDEFINED_INTEGER, value.element))


def spoiled(value: Value, flags: Value) -> Value:
    """Undefined wherever a flag is set."""
    return _raw("where", value.element, flags, undefined((), value.element), value)


def apply(function: str, *operands: Operand) -> Value:
    """One of the kernels' lane functions, or the C library's, with broadcasting. Comparisons give 0.0 or 1.0."""
    values = _matched(operands, as_floats=function not in _ON_INTEGERS and function not in _BITWISE)
    element = common_element(values)
    if function in _BITWISE:
        if element.is_float:
            raise ShapeError("bitwise ops take integers")
        return _mapped(function, element, values)
    if element.is_float:
        exact = function in _COMPARISONS or (function in _CLOSED and element is Element.BF16)
        return _mapped(function, Element.BF16 if exact else Element.F32, values)
    if element is Element.U32 and function in ("less", "less_equal", "maximum", "minimum"):
        result = apply(function, *map(signed_order, values))
        return result if function in _COMPARISONS else signed_order(result)
    return _mapped(f"i32_{function}", Element.BF16 if function in _COMPARISONS else element, values)


def signed_order(value: Value) -> Value:
    """Unsigned integers as signed ones in the same order, and back."""
    other = Element.I32 if value.element is Element.U32 else Element.U32
    return _mapped("xor", other, [value, full((), _LOWEST, Element.I32)])


def where(condition: Value, chosen: Operand, other: Operand) -> Value:
    values = _matched((chosen, other), as_floats=False)
    flag = condition if condition.element.is_float else apply("not_equal", condition, 0)
    return _mapped("where", common_element(values), [flag, *values])
