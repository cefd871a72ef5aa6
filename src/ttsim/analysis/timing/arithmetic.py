"""Reads an op's work off the graph of primitives that its definition builds."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from ttsim.device.tiles import padded_shape
from ttsim.graph.nodes import Element, Fill, Host, Input, Map, Matmul, Node, Put, Reduce, Take, reachable
from ttsim.graph.value import whole
from ttsim.ir import TILE, TensorType
from ttsim.ops import DEFINITIONS
from ttsim.ops.formats import element_of
from ttsim.ops.matrix_unit import tiles_in
from ttsim.ops.registry import Context, Numerics

# The vector unit takes these in a few instructions, and any other function by a polynomial or an iteration.
_SIMPLE = frozenset(
    {
        *("add", "subtract", "multiply", "multiply_add", "negative", "abs", "maximum", "minimum", "where"),
        *("equal", "not_equal", "less", "less_equal", "and", "or", "xor", "shift_left", "shift_right"),
        *("floor", "ceil", "rint", "trunc", "from_i32", "from_u32", "to_i32", "to_u32"),
    }
)


class Arithmetic(NamedTuple):
    """Counts are of tiles, on one chip. `read` and `written` have the share of each tensor that is touched."""

    products: float
    passes: float
    functions: float
    read: list[float]
    written: list[float]


def arithmetic_of(on: Context) -> Arithmetic:
    """Ideal numerics leave out the steps that only imitate the card's rounding."""
    definition, types = DEFINITIONS[on.op.name], [ref.type for ref in on.op.inputs()]
    inputs = [Input(Element.F32 if t.dtype.is_float else element_of(t.dtype), t.size) for t in types]
    values = [whole(node, (1, 1, *type.shape)) for node, type in zip(inputs, types, strict=True)]
    results = definition.apply(on._replace(numerics=Numerics.IDEAL, only_counted=True), values)
    written = [ref.type for ref in definition.written(on.op)]
    chips = max((math.prod(result.mesh) for result in results), default=1)
    nodes = reachable(results)

    needed: dict[Node, float] = defaultdict(float)
    for result in results:
        needed[result.node] += result.size / math.prod(result.mesh)
    for node in reversed(nodes):
        share = min(1.0, needed[node] / max(node.size, 1))
        for place, operand in enumerate(node.operands):
            is_table = place == 0 and isinstance(node, Take | Put)
            needed[operand.node] += share * (node.size * isinstance(node, Take) if is_table else operand.size)
    put = sum(node.operands[2].size for node in nodes if isinstance(node, Put)) / chips

    products, passes, functions = _tiles(nodes, max(types + written, key=lambda type: type.size))
    return Arithmetic(
        products / chips,
        passes / chips,
        functions / chips,
        [min(1.0, needed[node] / max(node.size, 1)) for node in inputs],
        [min(1.0, put / type.size) if put and n >= len(on.op.results) else 1.0 for n, type in enumerate(written)],
    )


def _tiles(nodes: list[Node], largest: TensorType) -> tuple[float, float, float]:
    """Every step is taken to be padded like the largest tensor, but a statistic fills only one column of its tiles."""
    per_element = math.prod(padded_shape(largest.shape)) / max(largest.size, 1) / TILE**2
    products = passes = functions = 0.0
    statistics: set[Node] = set()
    for node in nodes:
        tiles = node.size * per_element
        if isinstance(node, Matmul):
            (batch, rows, depth), columns = node.operands[0].dims, node.operands[1].dims[2]
            products += batch * tiles_in(rows) * tiles_in(depth) * tiles_in(columns)
        elif isinstance(node, Reduce):
            passes += node.operands[0].size * per_element
            statistics.add(node)
        elif isinstance(node, Host):
            functions += max(node.size, *(operand.size for operand in node.operands)) * per_element
        elif isinstance(node, Map):
            sources = [operand.node for operand in node.operands if not isinstance(operand.node, Fill)]
            if all(source in statistics and source.size == node.size for source in sources):
                statistics.add(node)
                tiles = min(tiles_in(node.size), largest.size * per_element)
            by_reciprocal = node.function == "divide" and node.operands[1].node.size < node.size
            if by_reciprocal or node.function.removeprefix("i32_") in _SIMPLE:
                passes += tiles
            elif node.function != "copy":
                functions += tiles
    return products, passes, functions
