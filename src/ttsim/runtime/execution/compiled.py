"""A script's tape, and binding it to the values of one run."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import compress
from operator import is_not
from typing import NamedTuple

from ttsim.errors import DeviceFault
from ttsim.graph.layout import Layout
from ttsim.graph.narrowing import narrowed
from ttsim.graph.nodes import Element, Fill, Input, Literal, Node, next_serial
from ttsim.graph.value import Value
from ttsim.ir import Op
from ttsim.kernels.library import Library
from ttsim.kernels.threads import address_of
from ttsim.runtime.execution.recycling import Recycler
from ttsim.runtime.execution.script import Action, Script
from ttsim.runtime.execution.storage import Storage, is_weight, shared
from ttsim.tape.lowering import lower
from ttsim.tape.packing import Packing
from ttsim.tape.player import Workspace

Progress = Callable[[str], None] | None


def signature(value: Value) -> Hashable:
    """All that a tape assumes about an input."""
    node = value.node
    if isinstance(node, Storage):
        return value.layout, node.element, node.size, node.tainted, node.is_weight
    assert isinstance(node, Fill)
    return value.layout, node.element, node.tainted, node.word


class _Written(NamedTuple):
    """A storage that the tape fills: a new one in `slot`, or else that of the input which it overwrites."""

    element: Element
    size: int
    shared: bool
    tainted: bool
    slot: int | None
    overwrites: int | None


class Compiled:
    """For inputs with the same signatures as these. Which are `expendable` only guides where results are put."""

    def __init__(
        self, script: Script, inputs: Sequence[Value], expendable: Sequence[bool], library: Library, progress: Progress
    ) -> None:
        self.library = library
        self._first_serials: list[int] = []
        self._ops: list[Op | None] = []
        stand_ins = [_stand_in(value) for value in inputs]
        numbers: dict[Node, int] = {
            value.node: number for number, value in enumerate(stand_ins) if isinstance(value.node, Input)
        }
        results = narrowed([_compact(value, numbers) for value in script.evaluate(stand_ins, self._build)])
        lowered = lower(
            results,
            library,
            weights={node for node, number in numbers.items() if is_weight(inputs[number])},
            donated={node for node, number in numbers.items() if expendable[number] and _is_own(inputs[number])},
            progress=progress,
        )
        self.tape = lowered.tape
        self.slots: dict[int, int] = {}
        self.packed_slots: dict[int, list[tuple[Packing, int]]] = {}
        for (node, packing), slot in lowered.reads.items():
            if packing:
                self.packed_slots.setdefault(numbers[node], []).append((packing, slot))
            else:
                self.slots[numbers[node]] = slot
        uses = Counter(value.node for value in results if value.node.operands)
        self.written = [
            _Written(
                node.element,
                node.size,
                count > 1,
                node.tainted,
                lowered.fresh.get(node),
                numbers.get(lowered.overwrites.get(node, node)),
            )
            for node, count in uses.items()
        ]
        # For each input that is updated in place, the first step that writes to it.
        self.overwritten = {numbers[node]: step for node, step in lowered.overwritten.items()}
        # A result is a view of a constant, or of the input or written storage with this number.
        numbers |= {node: number for number, node in enumerate(uses, len(inputs))}
        self.results: list[tuple[int | Node, Layout]] = [
            (numbers.get(v.node, _kept(v.node)), v.layout) for v in results
        ]

    def _build(self, action: Action, operands: list[Value], result_count: int) -> Sequence[Value]:
        self._first_serials.append(next_serial())
        self._ops.append(action.op)
        return action(operands)

    def blame(self, fault: DeviceFault, serial: int) -> None:
        if op := self._ops[bisect.bisect(self._first_serials, serial) - 1]:
            fault.blame(op.name, op.location)


def _is_own(value: Value) -> bool:
    return isinstance(value.node, Storage) and not value.node.shared


def _stand_in(value: Value) -> Value:
    if isinstance(value.node, Fill):
        return value
    node = Input(value.element, value.node.size)
    node.tainted = value.node.tainted
    return Value(node, value.layout)


def _compact(value: Value, inputs: dict[Node, int]) -> Value:
    """A small view should not keep a large temporary alive."""
    return value.copied() if value.node not in inputs and 2 * value.size < value.node.size else value


def _kept(node: Node) -> Node:
    return Storage(node.element, node.size, node.array, shared=True) if isinstance(node, Literal) else node


class Binding:
    """Plays a compiled script, looking again only at the inputs that changed since its last run.

    An input that the tape updates in place is copied first, unless it is `expendable` and no other buffer holds it.
    """

    def __init__(
        self, compiled: Compiled, inputs: Sequence[Value], expendable: Sequence[bool], progress: Progress
    ) -> None:
        self._compiled = compiled
        self._expendable = expendable
        self._progress = progress
        self._signatures = [signature(value) for value in inputs]
        self._bound: list[Value | None] = [None] * len(inputs)
        self._changed = self._numbers = list(range(len(inputs)))
        self.is_shared = compiled.tape.is_shared
        compiled.tape.rewind()
        self._bases = compiled.tape.new_bases()
        self._memory = [Recycler(written.size * written.element.size) for written in compiled.written]

    def accept(self, inputs: list[Value]) -> bool:
        """Whether the tape suits other inputs than the first. If so, they are the next to be run."""
        self._compiled.tape.rewind()
        self._changed = list(compress(self._numbers, map(is_not, inputs, self._bound)))
        return all(signature(inputs[number]) == self._signatures[number] for number in self._changed)

    def run(self, inputs: list[Value], workspace: Workspace, store: Callable[[list[Value]], object]) -> None:
        """If the tape gets to its end, `store` is given the results, even if Ctrl-C then ends the call."""
        compiled, bound, bases, changed = self._compiled, self._bound, self._bases, self._changed
        storages: dict = {number: inputs[number].node for number in changed}
        for number in compiled.overwritten:
            if storages[number].shared or not self._expendable[number]:
                storages[number] = storages[number].copy()
        self._point_at(storages)
        for number in changed:
            is_kept = number not in compiled.overwritten and not getattr(storages[number], "borrowed", False)
            bound[number] = inputs[number] if is_kept else None
        written = []
        for (element, size, is_shared, tainted, slot, overwrites), memory in zip(
            compiled.written, self._memory, strict=True
        ):
            if slot is None:
                array = storages[overwrites].array()
            else:
                array, bases[slot] = memory.array()
            written.append(Storage(element, size, array, shared=is_shared, tainted=tainted))
        results = []
        for source, layout in compiled.results:
            if isinstance(source, int):
                source = written[source - len(inputs)] if source >= len(inputs) else shared(inputs[source].node)
            results.append(Value(source, layout))
        try:
            compiled.tape.play(bases, workspace, compiled.blame)
            store(results)
        except BaseException:
            if compiled.tape.is_finished:
                store(results)
            raise

    def results(self, inputs: list[Value], workspace: Workspace) -> list[Value]:
        results: list[Value] = []
        self.run(inputs, workspace, results.extend)
        return results

    def updated_in_place(self, inputs: Sequence[Value]) -> list[int]:
        """The inputs whose own memory the last run has left half written."""
        compiled = self._compiled
        if compiled.tape.is_finished:
            return []
        begun = (number for number, step in compiled.overwritten.items() if step < compiled.tape.steps_begun)
        expendable = (number for number in begun if self._expendable[number])
        return [number for number in expendable if _is_own(inputs[number])]

    def _point_at(self, storages: dict[int, Storage]) -> None:
        # Plain reads come first, since a storage that has only been packed gives up its array.
        compiled = self._compiled
        for number, storage in storages.items():
            if number in compiled.slots:
                self._bases[compiled.slots[number]] = address_of(storage.array())
        for number, storage in storages.items():
            for packing, slot in compiled.packed_slots.get(number, ()):
                self._bases[slot] = address_of(storage.panels(packing, compiled.library, self._progress))
