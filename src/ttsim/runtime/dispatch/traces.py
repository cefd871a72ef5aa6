"""Capturing commands against fixed buffers, and replaying them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from ttsim.device.buffer import Buffer
from ttsim.device.queue import Command
from ttsim.graph.nodes import Element
from ttsim.graph.value import full
from ttsim.ir import Op, TensorRef
from ttsim.ops.registry import require
from ttsim.runtime.dispatch.actions import Compute
from ttsim.runtime.dispatch.handles import Handle, Heap
from ttsim.runtime.dispatch.hazards import Footprint
from ttsim.runtime.dispatch.observer import Dispatched, Phase, Work
from ttsim.runtime.dispatch.pool import Pool, use_after_free
from ttsim.runtime.execution.script import FORWARD, Condensed, Replay, condense

if TYPE_CHECKING:
    from ttsim.runtime.dispatch.dispatcher import Dispatcher


class Trace(NamedTuple):
    """It has `steps` only on a mesh with an observer."""

    replay: Replay
    work: Condensed
    steps: list[Dispatched]
    footprint: Footprint


def begin_capture(dispatcher: Dispatcher, op: Op, pool: Pool) -> None:
    dispatcher.queue_of(op).begin_capture(op)
    identifier = dispatcher.mesh.heap.new(op.results[0].type, op)
    identifier.buffer.contents = full(identifier.type.shape, dispatcher.mesh.trace_generation, Element.U32)
    pool.put(op.results, [identifier])


def end_capture(dispatcher: Dispatcher, op: Op, pool: Pool) -> None:
    commands = dispatcher.queue_of(op).end_capture()
    work = condense(commands, lambda buffer: buffer.is_live or buffer.pins > 0)
    steps, dispatcher.recorded = [step._replace(phase=Phase.REPLAY) for step in dispatcher.recorded], []
    written = (buffer for command in commands if not _only_allocates(command) for buffer in command.writes)
    footprint = Footprint(written, dispatcher.mesh.heap.allocations)
    pool.get(next(op.inputs())).trace = Trace(Replay(work), work, steps, footprint)


def _only_allocates(command: Command) -> bool:
    return isinstance(command.action, Compute) and command.action.op.name == "ttnn.empty"


def execute(dispatcher: Dispatcher, op: Op, pool: Pool) -> None:
    trace = pool.get(next(op.inputs())).trace
    require(trace, "its id names no trace that was captured on this mesh", "capture")
    assert trace
    queue, (replay, work, steps, footprint) = dispatcher.queue_of(op), trace
    queue.refuse_in_capture("a trace is replayed")
    reads, writes = (tuple(dispatcher.stand_ins.get(b, b) for b in buffers) for buffers in (work.reads, work.writes))
    for buffer in reads:
        if buffer.freed:
            raise use_after_free(f"a {buffer.type} tensor", buffer.freed_by)
    heap, hazards = dispatcher.mesh.heap, dispatcher.mesh.hazards
    hazards.accessed(op.name, op.location, reads, writes)
    hazards.overwritten.update(dict.fromkeys(footprint.victims(heap.resident, dispatcher.stand_ins), op))
    if heap.observer:
        for step in steps:
            heap.observer.dispatched(step)
    dispatcher.enqueue(queue, Command(replay, reads, writes))


class CachedTrace:
    """The slots and the trace of one capture_or_execute_trace op.

    A host input is written to its slot, unless that very handle was the last one written. A device input is its own
    slot. Where another is passed in its place the real runtime overwrites the first; here the newcomer stands in.
    """

    def __init__(self, slots: Sequence[Handle], input_count: int) -> None:
        self.inputs = [(slot.buffer, slot.type) for slot in slots[:input_count]]
        self.outputs = [slot.kept(lasting=False) for slot in slots[input_count:]]
        self.identifier: Handle | None = None
        self.captured_on: list[Buffer] = []
        self.generation = -1
        self.has_run = False
        self._filled: dict[int, tuple[Handle, Handle]] = {}
        for buffer, _ in self.inputs:
            buffer.pins += 1

    def slot_for(self, number: int, source: Handle, dispatcher: Dispatcher) -> tuple[Handle, bool]:
        """A handle on a host input's slot, which the caller releases, and whether it must be written first."""
        mesh, (last_source, last_slot) = dispatcher.mesh, self._filled.get(number, (None, None))
        if last_slot and last_source is source:
            return last_slot.hold(), False
        slot = Handle(*self.inputs[number]).hold()
        slot.retained = True
        if last_slot:
            mesh.heap.release(self._filled.pop(number)[1])
        if source.lasting:
            self._filled[number] = source, slot.hold()
        if last_slot or source.lasting:
            mesh.changed()
        return slot, True

    def suits(self, inputs: Sequence[Handle], on_host: Sequence[bool]) -> bool:
        """Not if a buffer would have two stand-ins, or if one that the trace writes would share its stand-in."""
        assert self.identifier and self.identifier.trace
        places = zip(self.captured_on, inputs, on_host, strict=True)
        pairs = {(old, new.buffer) for old, new, host in places if not host}
        olds, news = Counter(old for old, _ in pairs), Counter(new for _, new in pairs)
        written = set(self.identifier.trace.work.writes)
        return all(olds[old] == 1 and (news[new] == 1 or old not in written) for old, new in pairs)

    def captured(self, identifier: Handle, buffers: list[Buffer], generation: int, heap: Heap) -> None:
        if self.identifier:
            heap.release(self.identifier)
        self.identifier, self.captured_on, self.generation = identifier.hold(), buffers, generation
        self.has_run = False

    def forget_slots(self, heap: Heap) -> None:
        """Have every host input written again."""
        while self._filled:
            heap.release(self._filled.popitem()[1][1])

    def release(self, heap: Heap) -> None:
        self.forget_slots(heap)
        for handle in (*self.outputs, *filter(None, [self.identifier])):
            heap.release(handle)
        for buffer, _ in self.inputs:
            heap.unpin(buffer)


def _fill(dispatcher: Dispatcher, op: Op, source: Handle, slot: Handle) -> None:
    """The write that the runtime itself makes before a replay."""
    operands = {"host_tensor": TensorRef(0, source.type), "device_tensor": TensorRef(1, slot.type)}
    write = Op("ttnn.write_tensor", operands, (), location=op.location)
    reads, writes = (source.buffer,), (slot.buffer,)
    dispatcher.announce(write, Work.TRANSFER, reads, writes)
    dispatcher.mesh.hazards.accessed(write.name, op.location, reads, writes)
    dispatcher.queue.enqueue(Command(FORWARD, reads, writes))


def capture_or_execute(dispatcher: Dispatcher, op: Op, pool: Pool) -> None:
    mesh, key = dispatcher.mesh, (dispatcher.owner, op)
    inputs = [pool.get(ref) for ref in op.inputs()]
    on_host = [ref.type.memory is None for ref in op.inputs()]
    with ExitStack() as cleanup:

        def call(role: str, arguments: Sequence[Handle]) -> list[Handle]:
            outer, dispatcher.phase = dispatcher.phase, dispatcher.phase if role == "execute" else Phase.WARM_UP
            results = dispatcher.call(dispatcher.binary.programs[op.attributes[f"{role}_callee"]], arguments)
            dispatcher.phase = outer
            for handle in results:
                cleanup.callback(mesh.heap.release, handle)
            return results

        if key not in mesh.traces:
            slots = call("allocate_slots", [handle for handle, host in zip(inputs, on_host, strict=True) if not host])
            require(len(slots) == len(inputs) + len(op.results), f"{len(slots)} slots are allocated for its tensors")
            mesh.trace_generation += 1
            mesh.traces[key] = CachedTrace(slots, len(inputs))
        cached = mesh.traces[key]
        # A trace from before another's slots were allocated may have used their addresses, so it is captured anew.
        captures = cached.generation < mesh.trace_generation or not cached.suits(inputs, on_host)
        slots = []
        for number, (handle, host) in enumerate(zip(inputs, on_host, strict=True)):
            slot, is_stale = (
                cached.slot_for(number, handle, dispatcher) if host else (handle.kept(lasting=False), False)
            )
            cleanup.callback(mesh.heap.release, slot)
            slots.append(slot)
            if is_stale and not captures:
                _fill(dispatcher, op, handle, slot)
        if captures:
            mesh.changed()
            host_inputs = [handle for handle, host in zip(inputs, on_host, strict=True) if host]
            results = call("capture", [*host_inputs, *slots, *cached.outputs])
            require(len(results) == 1 and results[0].trace, "its capture program returns no trace", "capture")
            cached.captured(results[0], [slot.buffer for slot in slots], mesh.trace_generation, mesh.heap)
        else:
            assert cached.identifier
            dispatcher.stand_ins = {old: slot.buffer for old, slot in zip(cached.captured_on, slots, strict=True)}
            call("execute", [cached.identifier])
            dispatcher.stand_ins = {}
        pool.put(op.results, cached.outputs)
