"""Decides which nodes reach memory.

A map joins the first sweep that reads it, if that reads it element for element. Unless others read it too, it then
stays in registers.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple, cast

from ttsim.graph.nodes import Assemble, Map, Matmul, Node, Reduce, reachable
from ttsim.graph.value import Value
from ttsim.tape.terms import has_table, is_relu

_LARGE_PRODUCT = 1 << 15

# A sweep is named by the node that it writes and, for an assembly, by which piece.
SweepName = tuple[Node, int]


class Schedule(NamedTuple):
    """`stored` and each list in `fused` are in the order of work. A node that is an output has no `last_reader`.

    `kept` has the fused maps that their sweep also stores, beside its own result. `activations` has the stored maps
    that a product's step computes, and that product, which is not stored. The `widened` nodes are stored as float32.
    """

    stored: list[Node]
    fused: dict[SweepName, list[Map]]
    kept: set[Node]
    activations: dict[Node, Matmul]
    last_reader: dict[Node, Node | None]
    widened: set[Node]


def _preparations(nodes: list[Node]) -> set[Node]:
    """Nodes that only convert or arrange inputs. They wait until needed, or all weights would be held twice."""
    found: set[Node] = set()
    for node in nodes:
        if isinstance(node, Map | Assemble) and all(not v.node.operands or v.node in found for v in node.operands):
            found.add(node)
    return found


def _activations(nodes: list[Node], outputs: list[Value]) -> dict[Node, Matmul]:
    """The maps that alone read a product, and that its step can compute: ReLUs, and large ones with a table."""
    maps = (node for node in nodes if isinstance(node, Map) and isinstance(node.operands[0].node, Matmul))
    suited = (node for node in maps if is_relu(node) or (node.size >= _LARGE_PRODUCT and has_table(node)))
    found: dict[Node, Matmul] = {n: cast(Matmul, n.operands[0].node) for n in suited if n.operands[0].is_whole}
    if not found:
        return found
    reads = Counter(value.node for values in (outputs, *(node.operands for node in nodes)) for value in values)
    return {node: product for node, product in found.items() if reads[product] == 1}


def _left_operands(nodes: list[Node], outputs: list[Value], activations: dict[Node, Matmul]) -> set[Node]:
    """The nodes that products read much of from the left, and that their writer and all readers can take as float32."""
    lefts = (node.operands[0] for node in nodes if isinstance(node, Matmul))
    found = {value.node for value in lefts if 2 * value.size >= value.node.size} - {value.node for value in outputs}
    for node in nodes:
        if not isinstance(node, Map | Reduce | Assemble):
            found.difference_update(value.node for value in node.operands[isinstance(node, Matmul) :])
    found -= {node for node in activations if not is_relu(cast(Map, node))}
    return {node for node in found if isinstance(node, Map | Assemble | Matmul)}


class _Use(NamedTuple):
    """A sweep or other step that reads a node. It `can_fuse` if it is a sweep that reads it only in order."""

    place: tuple[int, int, int]
    user: SweepName
    can_fuse: bool


def schedule(outputs: list[Value], *, widens: bool) -> Schedule:
    """It `widens` for a CPU that multiplies no bfloat16, to save products a copy of their left operands."""
    nodes = reachable(outputs)
    preparations, activations = _preparations(nodes), _activations(nodes, outputs)
    last_reader: dict[Node, Node | None] = {value.node: None for value in outputs}
    kept = set(last_reader)
    first_use: dict[Node, _Use] = {}
    places: dict[Node, tuple[int, int]] = {}
    fused: dict[SweepName, list[Map]] = defaultdict(list)
    for node in reversed(nodes):
        first = first_use.get(node)
        joins = isinstance(node, Map) and node not in activations
        if first and ((joins and first.can_fuse) or activations.get(first.user[0]) is node):
            sweep = first.user
        else:
            places[node] = first.place[0] if first and node in preparations else node.serial, node.serial
            sweep = node, 0
        if isinstance(node, Map):
            fused[sweep].append(node)
        place, is_sweep = places[sweep[0]], isinstance(node, Map | Reduce | Assemble)
        for piece, operand in enumerate(node.operands):
            source, user = operand.node, (node, piece) if isinstance(node, Assemble) else sweep
            use = _Use((*place, user[1]), user, is_sweep and operand.is_whole)
            other = first_use.setdefault(source, use)
            if other.user != user:
                kept.add(source)
            first_use[source] = min(use, other)
            latest = last_reader.setdefault(source, sweep[0])
            if latest is not None and places[latest] < place:
                last_reader[source] = sweep[0]
    in_order = {name: maps[::-1] for name, maps in fused.items()}
    stored = sorted(places, key=places.__getitem__)
    widened = _left_operands(nodes, outputs, activations) if widens else set()
    return Schedule(stored, in_order, kept - places.keys(), activations, last_reader, widened)
