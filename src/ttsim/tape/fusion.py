"""Decides which nodes reach memory. A map that feeds one sweep only, element for element, stays in its registers."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ttsim.graph.nodes import Assemble, Map, Node, Reduce, reachable
from ttsim.graph.value import Value

# A sweep is named by the node that it writes and, for an assembly, by which piece.
SweepName = tuple[Node, int]


class Schedule(NamedTuple):
    """`stored` and each list in `fused` are in the order of work. A node that is an output has no `last_reader`."""

    stored: list[Node]
    fused: dict[SweepName, list[Map]]
    last_reader: dict[Node, Node | None]


def _preparations(nodes: list[Node]) -> set[Node]:
    """Nodes that only convert or arrange inputs. They wait until needed, or all weights would be held twice."""
    found: set[Node] = set()
    for node in nodes:
        if isinstance(node, Map | Assemble) and all(not v.node.operands or v.node in found for v in node.operands):
            found.add(node)
    return found


def schedule(outputs: list[Value]) -> Schedule:
    nodes = reachable(outputs)
    preparations = _preparations(nodes)
    only_user: dict[Node, SweepName | None] = {value.node: None for value in outputs}
    last_reader: dict[Node, Node | None] = {value.node: None for value in outputs}
    first_needed: dict[Node, int] = {}
    places: dict[Node, tuple[int, int]] = {}
    fused: dict[SweepName, list[Map]] = defaultdict(list)
    for node in reversed(nodes):
        sweep = only_user[node] if isinstance(node, Map) else None
        if sweep is None:
            places[node] = first_needed.get(node, node.serial) if node in preparations else node.serial, node.serial
            sweep = node, 0
        if isinstance(node, Map):
            fused[sweep].append(node)
        place, can_fuse = places[sweep[0]], isinstance(node, Map | Reduce | Assemble)
        for piece, operand in enumerate(node.operands):
            source, user = operand.node, (node, piece) if isinstance(node, Assemble) else sweep
            only_user[source] = user if can_fuse and only_user.get(source, user) == user and operand.is_whole else None
            first_needed[source] = min(place[0], first_needed.get(source, place[0]))
            latest = last_reader.setdefault(source, sweep[0])
            if latest is not None and places[latest] < place:
                last_reader[source] = sweep[0]
    return Schedule(
        sorted(places, key=places.__getitem__), {name: maps[::-1] for name, maps in fused.items()}, last_reader
    )
