"""From a graph to a tape, and to the list of what the tape must be given."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.nodes import (
    Assemble,
    Element,
    Fill,
    Host,
    Literal,
    Map,
    Matmul,
    Node,
    Put,
    Reduce,
    Routine,
    Take,
    UnitProduct,
)
from ttsim.graph.value import Value, whole
from ttsim.kernels.library import Library
from ttsim.tape.arena import Block
from ttsim.tape.builder import Builder, View
from ttsim.tape.fusion import schedule
from ttsim.tape.indexing import write_put, write_take
from ttsim.tape.packing import Packing
from ttsim.tape.player import ARENA, Memory, Tape
from ttsim.tape.products import write_matmul
from ttsim.tape.routines import write_routine
from ttsim.tape.sweeps import write_sweep
from ttsim.tape.terms import Term, last_uses, terms_of
from ttsim.tape.unit_products import write_unit_product


class Lowered(NamedTuple):
    """A tape, and what goes in the slots of its address table.

    `reads` has the slot of each input, as it is or packed. `fresh` has the slot of each output that needs new memory,
    and `overwrites` the input whose memory each other computed output takes over. `overwritten` has every input that
    the tape writes to, whether or not an output ends up there, with the first step that does.
    """

    tape: Tape
    reads: dict[tuple[Node, Packing | None], int]
    fresh: dict[Node, int]
    overwrites: dict[Node, Node]
    overwritten: dict[Node, int]


def lower(
    outputs: list[Value],
    library: Library,
    *,
    weights: Collection[Node] = (),
    donated: Collection[Node] = (),
    progress: Callable[[str], None] | None = None,
) -> Lowered:
    """`weights` are the inputs that are worth packing ahead, and `donated` those whose memory is likely to be free."""
    return _Lowering(outputs, Builder(library, progress), weights, donated).run()


class _Lowering:
    def __init__(
        self, outputs: list[Value], builder: Builder, weights: Collection[Node], donated: Collection[Node]
    ) -> None:
        self.outputs = outputs
        self.builder = builder
        self.weights = weights
        self.schedule = schedule(outputs, widens=not builder.library.has_pair_dot)
        # Python steps can fail, and Ctrl-C does not wait for them.
        self.donated = () if any(isinstance(node, Host) for node in self.schedule.stored) else donated
        self.may_fail = {node for node in self.schedule.stored if isinstance(node, Take | Put)}
        self.blocks: dict[Node, Block] = {}
        self.first_writes: dict[Block, int] = {}
        self.reads: dict[tuple[Node, Packing | None], Block] = {}

    def run(self) -> Lowered:
        for node in self.schedule.stored:
            if node.operands:
                self.write(node)
                self.may_fail.discard(node)
        inputs = {block: node for (node, _), block in self.reads.items()}
        fresh, overwrites = {}, {}
        for node in dict.fromkeys(value.node for value in self.outputs if value.node.operands):
            block = self.blocks[node]
            if block.slot == ARENA:
                block.slot = fresh[node] = self.builder.new_slot()
            else:
                overwrites[node] = inputs[block]
        overwritten = {inputs[block]: step for block, step in self.first_writes.items() if block in inputs}
        reads = {key: block.slot for key, block in self.reads.items()}
        return Lowered(self.builder.finish(), reads, fresh, overwrites, overwritten)

    def read(self, node: Node, packing: Packing | None) -> Block:
        if (node, packing) not in self.reads:
            self.reads[node, packing] = Block(0, self.builder.new_slot())
        return self.reads[node, packing]

    def view_of(self, value: Value) -> View:
        node = value.node
        if node not in self.blocks:
            if isinstance(node, Fill):
                halves = np.array([node.word >> (32 - 8 * node.element.size)], np.uint32)
                self.blocks[node] = self.builder.fixed(halves)
            else:
                self.blocks[node] = (
                    self.builder.fixed(node.array) if isinstance(node, Literal) else self.read(node, None)
                )
        return View(self.blocks[node], self.element_of(node), value.layout)

    def element_of(self, node: Node) -> Element:
        return Element.F32 if node in self.schedule.widened else node.element

    def new_view(self, node: Node) -> View:
        element = self.element_of(node)
        return View(Block(node.size * element.size), element, layouts.contiguous((node.size,)))

    def write(self, node: Node) -> None:
        builder, view_of = self.builder, self.view_of
        target = self.new_view(node)
        block = target.block
        match node:
            case Map() if product := self.schedule.activations.get(node):
                write_matmul(builder, product, target, view_of, self.weights, self.read, node)
            case Map():
                block = self.sweep(node, 0, whole(node, (node.size,)), None)
            case Reduce():
                self.sweep(node, 0, node.operands[0], target)
            case Assemble():
                for piece, (value, corner) in enumerate(zip(node.operands, node.corners, strict=True)):
                    if value.size:
                        self.sweep(node, piece, value, target._replace(layout=_box(node.dims, corner, value.dims)))
            case Matmul():
                write_matmul(builder, node, target, view_of, self.weights, self.read)
            case UnitProduct():
                write_unit_product(builder, node, block, view_of)
            case Take():
                write_take(builder, node, block, view_of)
            case Put():
                if self.may_overwrite(node):
                    block = view_of(node.operands[0]).block
                else:
                    write_sweep(builder, [node.operands[0]], target, view_of)
                self.first_writes.setdefault(block, builder.step_count)
                write_put(builder, node, block, view_of)
            case Routine():
                write_routine(builder, node, target, view_of)
            case Host():
                self.write_host(node, block)
        self.blocks[node] = block

    def sweep(self, node: Node, piece: int, result: Value, target: View | None) -> Block:
        """Without a `target`, the result gets a block as the kept maps do."""
        terms, kept = terms_of(self.schedule.fused.get((node, piece), ()), result, self.schedule.kept)
        spent = {} if isinstance(node, Assemble) else self.spent(node, terms)
        views = {at: self.placed(part, at, spent) for at, part in kept.items()}
        target = target or self.placed(node, len(terms), spent)
        write_sweep(self.builder, terms, target, self.view_of, node if isinstance(node, Reduce) else None, views)
        return target.block

    def spent(self, node: Node, terms: list[Term]) -> dict[Value, int]:
        """What this node's sweep is the last to read, element for element, and the term that last uses each."""
        last_reader, last_use = self.schedule.last_reader, last_uses(terms)
        reads = {
            term: at for at, term in enumerate(terms) if isinstance(term, Value) and last_reader[term.node] is node
        }
        rearranged = {value.node for value in reads if not value.is_whole}
        return {value: last_use.get(at, len(terms)) for value, at in reads.items() if value.node not in rearranged}

    def placed(self, node: Node, at: int, spent: dict[Value, int]) -> View:
        """A term takes over memory that is spent by then, which is in cache already.

        An output may take a donated input, but only where no later step can fail and leave the caller with neither.
        """
        may_take_input = self.schedule.last_reader[node] is None and not self.may_fail
        view = self.new_view(node)
        for value, last_use in spent.items():
            if last_use <= at and self.element_of(value.node).size == view.element.size:
                old = self.view_of(value).block
                if old.slot == ARENA or (may_take_input and value.node in self.donated):
                    self.first_writes.setdefault(old, self.builder.step_count)
                    view = view._replace(block=old)
                    del spent[value]
                    break
        self.blocks[node] = view.block
        return view

    def may_overwrite(self, node: Put) -> bool:
        table, *others = node.operands
        alone = self.schedule.last_reader[table.node] is node and all(other.node is not table.node for other in others)
        return not isinstance(table.node, Fill | Literal) and alone and table.is_whole

    def write_host(self, node: Host, block: Block) -> None:
        operands, results, start = [self.view_of(operand) for operand in node.operands], [], 0
        for dims, element in node.results:
            results.append(View(block, element, layouts.contiguous(dims)._replace(offset=start)))
            start += math.prod(dims)
        function, mesh = node.function, node.results[0][0][:2]

        def run(memory: Memory) -> None:
            sources = [np.broadcast_to(view.array(memory), mesh + view.layout.dims[2:]) for view in operands]
            targets = [view.array(memory) for view in results]
            for chip in np.ndindex(mesh):
                with np.errstate(all="ignore"):
                    arrays = function(*(source[(*chip, ...)] for source in sources))
                for target, array in zip(targets, arrays if isinstance(arrays, tuple) else (arrays,), strict=True):
                    target[chip] = array

        self.builder.interlude(node.serial, run, [*operands, *results])


def _box(dims: tuple[int, ...], corner: tuple[int, ...], extent: tuple[int, ...]) -> layouts.Layout:
    """Part of a contiguous array."""
    strides = [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]
    axes = tuple(layouts.coalesced([mode]) for mode in zip(extent, strides, strict=True))
    return layouts.Layout(extent, axes, sum(start * stride for start, stride in zip(corner, strides, strict=True)))
