"""Fused maps as a straight-line program, and its registers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ttsim.graph import layout as layouts
from ttsim.graph.nodes import Element, Map, Node
from ttsim.graph.value import Value

CHEAP = frozenset({"copy", "add", "subtract", "multiply", "maximum", "minimum", "where", "negative", "abs"})
_QUICKER_THAN_A_TABLE = CHEAP | {"floor", "ceil", "rint", "trunc", "sqrt"}


class Apply(NamedTuple):
    """A lane function of the terms with these numbers."""

    function: str
    rounding: str
    operands: tuple[int, ...]
    has_table: bool = False


# A value is read from memory.
Term = Apply | Value


def has_table(node: Map) -> bool:
    """Whether it takes one bfloat16 to another, and looking its results up is quicker than computing them."""
    is_narrow = len(node.operands) == 1 and node.element is node.operands[0].element is Element.BF16
    return is_narrow and node.function not in _QUICKER_THAN_A_TABLE


def terms_of(maps: Sequence[Map], result: Value, kept: Collection[Node] = ()) -> tuple[list[Term], dict[int, Map]]:
    """Each term refers to earlier ones, and the last is the result. Equal reads are made once.

    The maps that are `kept` are given too, by the numbers of their terms.
    """
    terms: list[Term] = []
    known: dict[Node | tuple[Node, layouts.Modes, int], int] = {}

    def number_of(value: Value) -> int:
        if value.node in known:
            return known[value.node]
        number = known.setdefault((value.node, layouts.flat(value.layout), value.layout.offset), len(terms))
        if number == len(terms):
            terms.append(value)
        return number

    for node in maps:
        operands = tuple([number_of(operand) for operand in node.operands])
        if node.function == "copy" and node.rounding == "none" and node not in kept:
            known[node] = operands[0]
        else:
            known[node] = len(terms)
            terms.append(Apply(node.function, node.rounding, operands, has_table(node)))
    number_of(result)
    return terms, {known[node]: node for node in maps if node in kept}


def last_uses(terms: Sequence[Term]) -> dict[int, int]:
    """The number of the last term that uses each, but for the result."""
    return {operand: at for at, term in enumerate(terms) if isinstance(term, Apply) for operand in term.operands}


def registers_of(terms: Sequence[Term], without: Collection[int]) -> dict[int, int]:
    """A register number for each term but these. A result may take the place of its operand."""
    last_use = last_uses(terms)
    registers: dict[int, int] = {}
    free: list[int] = []
    count = 0
    for at, term in enumerate(terms):
        if isinstance(term, Apply):
            free += {
                registers[operand] for operand in term.operands if last_use[operand] == at and operand in registers
            }
        if at not in without:
            registers[at] = free.pop() if free else count
            count = max(count, registers[at] + 1)
    return registers
