"""Repeats a `submit` without dispatching it, even on other tensors, as when each call feeds the next."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ttsim.device.buffer import Buffer
from ttsim.device.queue import Command
from ttsim.runtime.calls.tensor import Tensor
from ttsim.runtime.dispatch.handles import Handle
from ttsim.runtime.dispatch.mesh import Mesh

# A loop of calls takes turns among a few states of the memory. Each plan or relay keeps memory for its outputs.
_MOST_KEPT = 16


def keep(kept: dict[Hashable, Any], key: Hashable, repeat: object) -> None:
    """Add a plan or a relay. If there are many, the oldest goes."""
    kept[key] = repeat
    if len(kept) > _MOST_KEPT:
        del kept[next(iter(kept))]


def situation(mesh: Mesh, given: Sequence[Any]) -> Hashable:
    """Calls in equal situations are dispatched alike. A tensor counts by its place, unless the mesh knows it."""
    return mesh.memory.state(), *[_place(mesh, item) if type(item) is Tensor else None for item in given]


def _place(mesh: Mesh, tensor: Tensor) -> Hashable:
    handle, buffer, hazards = tensor.handle, tensor.handle.buffer, mesh.hazards
    if buffer.pins or buffer in hazards.cached or buffer in hazards.overwritten:
        return handle
    if buffer.allocation is None or buffer.lost or buffer.freed or tensor.mesh is not mesh:
        return handle
    return handle.type, tensor.ideal, buffer.allocation.address


class Relay:
    """A call's commands, against buffers of its own in place of those of the caller's tensors and the outputs."""

    def __init__(
        self,
        mesh: Mesh,
        commands: Sequence[Command],
        given: Sequence[Any],
        arrays: dict[int, Buffer],
        outputs: Sequence[Tensor],
    ) -> None:
        self.arrays = arrays
        self._mesh = mesh
        stand_ins = {
            buffer: _stand_in(buffer) for buffer in (*_buffers(given), *(tensor.handle.buffer for tensor in outputs))
        }
        self._inputs = [stand_ins[buffer] for buffer in _buffers(given)]
        self._outputs = [(stand_ins[tensor.handle.buffer], tensor.type) for tensor in outputs]

        def replaced(buffers: tuple[Buffer, ...]) -> tuple[Buffer, ...]:
            return tuple([stand_ins.get(buffer, buffer) for buffer in buffers])

        commands = [Command(action, replaced(reads), replaced(writes)) for action, reads, writes, _ in commands]
        self._batches = mesh.executor.batches(commands, lambda buffer: buffer.is_live, eager=False)

    def run(self, given: Sequence[Any]) -> list[Handle]:
        """With `arrays` filled. Gives a retained handle for each output."""
        mesh, pairs = self._mesh, list(zip(self._inputs, _buffers(given), strict=True))
        for stand_in, buffer in pairs:
            stand_in.contents = buffer.contents
        try:
            for batch in self._batches:
                mesh.play(batch)
        finally:
            for stand_in, buffer in pairs:
                buffer.contents, buffer.lost = stand_in.contents, stand_in.lost
            for stand_in in (*self._inputs, *self.arrays.values()):
                stand_in.contents = None
        placed: dict[Buffer, Buffer] = {}
        for stand_in, _ in self._outputs:
            if stand_in not in placed:
                placed[stand_in] = mesh.heap.succeed(stand_in)
        return [Handle(placed[stand_in], type).retain() for stand_in, type in self._outputs]


def remember(
    mesh: Mesh,
    key: Hashable,
    commands: Sequence[object],
    given: Sequence[Any],
    arrays: dict[int, Buffer],
    outputs: Sequence[Tensor],
) -> None:
    """For a call that changed nothing on the mesh but to add its outputs. A situation must come twice to be kept."""
    work = [command for command in commands if isinstance(command, Command)]
    written, inputs = {buffer for command in work for buffer in command.writes}, _buffers(given)
    results = {tensor.handle.buffer for tensor in outputs}
    are_new = results <= written and results.isdisjoint(inputs) and not any(buffer.pins for buffer in results)
    if len(work) == len(commands) and are_new and not any(buffer.freed for buffer in inputs):
        keep(mesh.relays, key, Relay(mesh, work, given, arrays, outputs) if key in mesh.relays else None)


def _buffers(given: Sequence[Any]) -> list[Buffer]:
    return [item.handle.buffer for item in given if type(item) is Tensor]


def _stand_in(buffer: Buffer) -> Buffer:
    stand_in = Buffer(buffer.type, buffer.allocation, buffer.origin)
    stand_in.owners, stand_in.is_incidental = 1, buffer.is_incidental
    return stand_in
