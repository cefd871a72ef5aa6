"""Fused maps as a straight-line program, and its registers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from ttsim.graph import layout as layouts
from ttsim.graph.nodes import Element, Fill, Map, Node
from ttsim.graph.value import Value
from ttsim.kernels.records import MOST_OPERANDS, Link

_CHEAP = frozenset({"copy", "add", "subtract", "multiply", "multiply_add", "maximum", "minimum", "negative", "abs"})
_CHEAP |= {"where", "differing_number", "i32_minimum"}
_SHORT = _CHEAP | {"sqrt", "divide"}
_QUICKER_THAN_A_TABLE = _CHEAP | {"floor", "ceil", "rint", "trunc", "sqrt"}
# Each chain is a kernel to compile, so longer ones would seldom be met again.
_MOST_LINKS = 3


class Apply(NamedTuple):
    """A chain of lane functions, of the terms with these numbers."""

    links: tuple[Link, ...]
    operands: tuple[int, ...]
    has_table: bool = False

    @classmethod
    def of(cls, function: str, rounding: str, *operands: int, has_table: bool = False) -> Apply:
        return cls(((function, rounding, (1, 2, 3)[: len(operands)]),), operands, has_table)

    @property
    def is_cheap(self) -> bool:
        return self.links[-1][0] in _CHEAP


# A value is read from memory.
Term = Apply | Value | None


def has_table(node: Map) -> bool:
    """Whether it takes one bfloat16 to another, and looking its results up is quicker than computing them."""
    is_narrow = len(node.operands) == 1 and node.element is node.operands[0].element is Element.BF16
    return is_narrow and node.function not in _QUICKER_THAN_A_TABLE


def is_relu(node: Map) -> bool:
    floor = node.operands[-1].node
    keeps_bits = node.rounding == "none" and node.element is node.operands[0].element
    return node.function == "maximum" and keeps_bits and isinstance(floor, Fill) and floor.word == 0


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
            terms.append(Apply.of(node.function, node.rounding, *operands, has_table=has_table(node)))
    number_of(result)
    return terms, {known[node]: node for node in maps if node in kept}


def chained(terms: Sequence[Term], kept: Collection[int]) -> list[Term]:
    """Each short function that only the next one uses becomes a link of that one, and leaves None in its place."""
    uses = Counter(operand for term in terms if isinstance(term, Apply) for operand in set(term.operands))
    result, before = list(terms), -1
    for at, term in enumerate(terms):
        if isinstance(term, Apply):
            is_only_use = before in term.operands and uses[before] == 1 and before not in kept
            if is_only_use and (chain := joined(cast(Apply, result[before]), before, term)):
                result[before], result[at] = None, chain
            before = at
    return result


def joined(first: Apply, number: int, second: Apply) -> Apply | None:
    """One chain, if both are short enough. `second` knows `first` by this number."""
    operands = (*first.operands, *(at for at in dict.fromkeys(second.operands) if at not in (number, *first.operands)))
    ((function, rounding, _),) = second.links
    if len(first.links) == _MOST_LINKS or len(operands) > MOST_OPERANDS or not {first.links[-1][0], function} <= _SHORT:
        return None
    places = tuple(0 if at == number else 1 + operands.index(at) for at in second.operands)
    return Apply((*first.links, (function, rounding, places)), operands)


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
        if term is not None and at not in without:
            registers[at] = free.pop() if free else count
            count = max(count, registers[at] + 1)
    return registers
