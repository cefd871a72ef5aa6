"""Reductions, assembly, products, indexing and NumPy steps on values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ttsim.graph import layout as layouts
from ttsim.graph.nodes import (
    Accumulator,
    Assemble,
    Element,
    Gaps,
    Host,
    Matmul,
    MatrixUnit,
    Put,
    Reduce,
    Take,
    UnitProduct,
)
from ttsim.graph.value import (
    ShapeError,
    Value,
    apply,
    common_dims,
    common_element,
    full,
    is_undefined,
    signed_order,
    spoiled,
    whole,
    word_of,
)
from ttsim.ir import Shape

_NEUTRAL_FLOAT = {"add": 0.0, "multiply": 1.0, "maximum": -math.inf, "minimum": math.inf}
_NEUTRAL_INTEGER = {"add": 0, "multiply": 1, "maximum": -(2**31), "minimum": 2**31 - 1}
_NEUTRAL_BITS = {"and": -1, "or": 0, "xor": 0}
_NARROW = 16
# With few results there is too little to share between threads, unless long columns are summed in pieces.
_FEW_RESULTS, _LONGEST_COLUMN = 4096, 256


def reduce(function: str, value: Value, axes: Iterable[int], *, keep: bool = False) -> Value:
    """Join these axes with "add", "multiply", "maximum" or "minimum", and integers also with "and", "or" or "xor"."""
    return reduce_dims(function, value, {value.axis(axis) + 2 for axis in axes}, keep=keep)


def reduce_dims(function: str, value: Value, chosen: set[int], *, keep: bool) -> Value:
    """Like `reduce`, over any of `dims`. The order of the arithmetic depends on the dims alone."""
    if value.element is Element.U32 and function in ("maximum", "minimum"):
        return signed_order(reduce_dims(function, signed_order(value), chosen, keep=keep))
    dims = value.dims
    result = tuple(1 if dim in chosen else size for dim, size in enumerate(dims) if keep or dim not in chosen)
    length, last = math.prod(dims[dim] for dim in chosen), max(chosen, default=0)
    inner = math.prod(dims[last + 1 :])
    if inner < _NARROW < length:
        last, inner = len(dims), 1
    kept = [dim for dim in range(len(dims)) if dim not in chosen]
    order = [dim for dim in kept if dim < last] + sorted(chosen) + [dim for dim in kept if dim > last]
    outer = math.prod(dims[dim] for dim in kept if dim < last)
    return _reduce_middle(function, value.with_order(order).with_dims((outer, length, inner))).with_dims(result)


def _reduce_middle(function: str, value: Value) -> Value:
    outer, length, inner = value.dims
    if length == 1:
        return value.with_dims((outer, inner))
    is_float = value.element.is_float
    neutral = (_NEUTRAL_FLOAT if is_float else _NEUTRAL_INTEGER | _NEUTRAL_BITS)[function]
    if not value.size:
        return full((), neutral, value.element).expanded((outer, inner))
    longest = Reduce.LONGEST_ROW if inner == 1 else _LONGEST_COLUMN if outer * inner < _FEW_RESULTS else length
    if length > longest:
        # Pieces that divide the length leave no rest, so the maps before them stay fused.
        piece = next((size for size in range(longest, longest // 8, -1) if length % size == 0), longest)
        pieces, rest = divmod(length, piece)
        head = value.cut(1, range(length - rest)).with_dims((outer * pieces, piece, inner))
        total = _reduce_middle(function, _reduce_middle(function, head).with_dims((outer, pieces, inner)))
        if rest:
            total = apply(function, total, _reduce_middle(function, value.cut(1, range(length - rest, length))))
        return total
    element = Element.F32 if is_float and function in ("add", "multiply") else value.element
    lane_function = function if is_float or function in _NEUTRAL_BITS else f"i32_{function}"
    node = Reduce(element, value, lane_function, word_of(neutral, element))
    result = whole(node, (outer, inner))
    return spoiled(result, _reduce_middle("maximum", is_undefined(value))) if node.tainted and not is_float else result


def _assemble(dims: Shape, pieces: Iterable[tuple[Shape, Value]]) -> Value:
    corners, values = zip(*pieces, strict=True)
    element = common_element(values)
    values = tuple(value.as_float() if element.is_float else value for value in values)
    return whole(Assemble(element, math.prod(dims), dims, values, corners), dims)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    mesh = common_dims(*(value.mesh for value in values))
    return concatenate_dims([value.expanded(mesh + value.shape) for value in values], values[0].axis(axis) + 2)


def concatenate_dims(values: Sequence[Value], dim: int) -> Value:
    before, after = values[0].dims[:dim], values[0].dims[dim + 1 :]
    if any(len(v.dims) <= dim or (v.dims[:dim], v.dims[dim + 1 :]) != (before, after) for v in values):
        raise ShapeError(f"the shapes {', '.join(str(value.shape) for value in values)} cannot be concatenated")
    pieces, start = [], 0
    for value in values:
        pieces.append(((0,) * dim + (start,) + (0,) * len(after), value))
        start += value.dims[dim]
    return values[0] if len(values) == 1 else _assemble((*before, start, *after), pieces)


def pad(value: Value, widths: Sequence[tuple[int, int]], number: float = 0) -> Value:
    """With (before, after) elements of `number` on each of the last axes."""
    if len(widths) > value.rank or any(min(width) < 0 for width in widths):
        raise ShapeError(f"the shape {value.shape} cannot be padded by {tuple(widths)}")
    if not any(map(any, widths)):
        return value
    widths = [(0, 0)] * (len(value.dims) - len(widths)) + list(widths)
    dims = tuple(before + size + after for size, (before, after) in zip(value.dims, widths, strict=True))
    corner, filler = tuple(before for before, _ in widths), full((), number, value.element)
    pieces = [(corner, value)]
    for dim, (before, after) in enumerate(widths):
        for start, size in ((0, before), (dims[dim] - after, after)):
            slab = filler.expanded((*value.dims[:dim], size, *dims[dim + 1 :]))
            pieces.append(((*corner[:dim], start) + (0,) * (len(dims) - dim - 1), slab))
    return _assemble(dims, pieces)


def _factors(left: Value, right: Value, mesh: Shape = (1, 1)) -> tuple[Shape, Value, Value]:
    """The product's dims, and its operands as (batch, M, K) and (batch, K, N) of one element type."""
    if min(left.rank, right.rank) < 2 or left.shape[-1] != right.shape[-2]:
        raise ShapeError(f"the shapes {left.shape} and {right.shape} cannot be multiplied")
    batch = common_dims(left.dims[:-2], right.dims[:-2], mesh)
    left, right = left.as_float(), right.as_float()
    if left.element is not right.element:
        left, right = (side if side.element is Element.F32 else side.copied(Element.F32) for side in (left, right))
    if left.element is Element.BF16:
        left = pad(left, [(0, left.shape[-1] % 2)])
    left, right = (
        side.expanded(batch + side.dims[-2:]).with_dims((math.prod(batch), *side.dims[-2:])) for side in (left, right)
    )
    return (*batch, left.dims[1], right.dims[2]), left, right


def matmul(
    left: Value,
    right: Value,
    bias: Value | None = None,
    *,
    accumulator: Accumulator = Accumulator(),  # noqa: B008
    result: Element = Element.F32,
    gaps: Gaps | None = None,
) -> Value:
    """The product of the last two axes, with the others broadcast, plus a bias that broadcasts to it."""
    dims, *operands = _factors(left, right, bias.mesh if bias else (1, 1))
    if not left.shape[-1]:
        return (bias or full((), 0)).expanded(dims)
    if bias:
        operands.append(bias.as_float().expanded(dims).with_dims((operands[0].dims[0], *dims[-2:])))
    return whole(Matmul(result, tuple(operands), accumulator, gaps), dims)


def unit_product(left: Value, right: Value, unit: MatrixUnit) -> Value:
    """Like `matmul`, with the very bits that the card's accumulator ends with."""
    dims, *operands = _factors(left, right)
    if not left.shape[-1]:
        return full((), 0).expanded(dims)
    result = whole(UnitProduct(tuple(operands), unit), dims)
    # The matrix unit takes a NaN for a number.
    for side, depth in ((left, -1), (right, -2)):
        if side.node.tainted:
            result = spoiled(result, reduce("maximum", is_undefined(side), [depth], keep=True))
    return result


def _by_chip(value: Value, mesh: Shape, *shape: int) -> Value:
    return value.expanded(mesh + value.shape).with_dims((math.prod(mesh), *shape))


def _index_words(indices: Value, mesh: Shape) -> Value:
    """Signed or not, integers serve as they are."""
    return _by_chip(indices.as_integer() if indices.element.is_float else indices, mesh, *indices.shape)


def take(table: Value, indices: Value) -> Value:
    """`table[indices]`, along the first axis."""
    mesh, rest = common_dims(table.mesh, indices.mesh), table.shape[1:]
    dims = mesh + indices.shape + rest
    operands = (
        _by_chip(table, mesh, table.shape[0], math.prod(rest)),
        _index_words(indices, mesh),
    )
    return whole(Take(table.element, math.prod(dims), operands), dims)


def put(table: Value, indices: Value, rows: Value, *, distinct: bool = False) -> Value:
    """`table` after `table[indices] = rows`, in place where nothing reads the old one later. -1 skips a row."""
    if not indices.size:
        return table
    mesh, width = common_dims(table.mesh, indices.mesh, rows.mesh), math.prod(table.shape[1:])
    element = common_element([table, rows])
    table, rows = (value if value.element is element else value.copied(element) for value in (table, rows))
    operands = (
        _by_chip(table, mesh, table.shape[0], width),
        _index_words(indices, mesh),
        _by_chip(rows.broadcast_to(indices.shape + table.shape[1:]), mesh, math.prod(indices.shape), width),
    )
    return whole(Put(element, operands, distinct), mesh + table.shape)


def on_host(
    function: Callable[..., Any], operands: Sequence[Value], results: Sequence[tuple[Shape, Element]]
) -> list[Value]:
    """A NumPy step, for rare ops. For each chip, `function` gets read-only arrays and returns one array a result.

    Floats arrive as float32. A result declared BF16 must lie on that grid already. It may raise a DeviceFault.
    """
    if not operands:  # A node without operands is taken for an input.
        return on_host(lambda _: function(), [full((), 0)], results)
    mesh = common_dims(*(operand.mesh for operand in operands))
    wide = {Element.BF16: Element.F32}
    arrays = tuple(operand.dense(wide.get(operand.element)) for operand in operands)
    parts = [(mesh + shape, wide.get(element, element)) for shape, element in results]
    node = Host(max(1, sum(math.prod(dims) for dims, _ in parts)), arrays, function, parts)
    values, start = [], 0
    for (dims, _), (_, element) in zip(parts, results, strict=True):
        values.append(Value(node, layouts.contiguous(dims)._replace(offset=start)).copied(element))
        start += math.prod(dims)
    # A NumPy function hands NaNs on, but would make ordinary integers of what is undefined.
    for operand in operands:
        if operand.node.tainted:
            flag = reduce("maximum", is_undefined(operand), range(operand.rank))
            values = [value if value.element.is_float else spoiled(value, flag) for value in values]
    return values
