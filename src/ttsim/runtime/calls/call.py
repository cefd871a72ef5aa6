"""The host's side of one call: it places the caller's inputs on the mesh, and hands the outputs over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from ttsim.device.buffer import Buffer
from ttsim.device.queue import Command, CommandQueue
from ttsim.errors import InputError
from ttsim.ir import Port, Program
from ttsim.runtime.calls.arrays import viewed
from ttsim.runtime.calls.ports import Ports
from ttsim.runtime.calls.tensor import Tensor, read_back
from ttsim.runtime.dispatch.actions import Import
from ttsim.runtime.dispatch.distribution import Distribution
from ttsim.runtime.dispatch.handles import Handle
from ttsim.runtime.dispatch.mesh import Mesh
from ttsim.runtime.execution.script import FORWARD


class Call:
    """What it allocates lives until `cleanup` closes. `arrays` has a buffer for each input given as an array."""

    def __init__(
        self, mesh: Mesh, queue: CommandQueue, cleanup: ExitStack, program: Program, ports: Ports, *, ideal: bool
    ) -> None:
        self.queue = queue
        self.cleanup = cleanup
        self.arrays: dict[int, Buffer] = {}
        self._handles: list[Handle] = []
        self._relaid: list[tuple[Buffer, Handle, Port]] = []
        self._mesh = mesh
        self._program = program
        self._ports = ports
        self._ideal = ideal

    def argument(self, number: int, item: Any, *, lasting: bool = False) -> Handle:
        """A handle of the input's very type."""
        port = self._program.inputs[number]
        if type(item) is Tensor:
            self._check(item, port)
            if item.type == port.ref.type:
                return item.handle
            handle = self._moved(item.handle, port)
            self._relaid.append((handle.buffer, item.handle, port))
            return handle
        array = Buffer(port.ref.type)
        array.contents = viewed(item, port, self._ports.inputs[number], ideal=self._ideal)
        self.arrays[number] = array
        handle = self._new(port)
        handle.buffer.is_incidental = port.role != "input" and not lasting
        action = Import(port.ref.type.dtype, self._ideal, lasting, number)
        self.queue.enqueue(Command(action, (array,), (handle.buffer,), lasting))
        return handle

    def write_back(self) -> None:
        """A tensor of another layout than its input's was copied. It gets what the program wrote to the copy."""
        if self._relaid:
            commands = (item for queue in self._mesh.queues for item in queue.pending if isinstance(item, Command))
            writes = Counter(buffer for command in commands for buffer in command.writes)
            for copy, original, port in self._relaid:
                if writes[copy] > 1:
                    self._copy(copy, original.buffer, port)

    def read(self, outputs: Sequence[Handle]) -> list[Buffer]:
        """Queue the outputs' copies to the host."""
        pairs = zip(outputs, self._ports.outputs, strict=True)
        return [read_back(self._mesh, handle, distribution, self.queue) for handle, distribution in pairs]

    def keep(self, outputs: Sequence[Handle]) -> list[Tensor]:
        """Leave the outputs on the mesh."""
        # What others own too, such as a trace's output slot or a view of one, may change with the next call.
        own = Counter(handle.buffer for handle in {*outputs, *self._handles} if not handle.retained)
        shared = {handle.buffer for handle in outputs if handle.buffer.owners > own[handle.buffer]}
        tensors = []
        for handle, port, distribution in zip(outputs, self._program.outputs, self._ports.outputs, strict=True):
            if handle.buffer in shared:
                handle = self._moved(handle, port)
                handle.buffer.is_incidental = True
            tensors.append(self.tensor(handle, distribution))
        return tensors

    def tensor(self, handle: Handle, distribution: Distribution) -> Tensor:
        return Tensor(self._mesh, handle.kept(), distribution, self.queue, ideal=self._ideal)

    def _check(self, tensor: Tensor, port: Port) -> None:
        wanted = port.ref.type
        if tensor.mesh is not self._mesh:
            raise InputError(f"input {port.name} is a tensor on another mesh; load both models with one `mesh=`")
        if (tensor.type.shape, tensor.type.dtype) != (wanted.shape, wanted.dtype):
            raise InputError(f"input {port.name} must be {wanted} on each chip, but the tensor given is {tensor.type}")
        if tensor.ideal != self._ideal:
            made = "ideal" if tensor.ideal else "the card's"
            raise InputError(f"input {port.name} was made with other numerics than this model's, namely {made}")
        tensor.check_intact(f"input {port.name}")

    def _new(self, port: Port) -> Handle:
        self._handles.append(self._mesh.heap.held(port.ref.type, port, self.cleanup))
        return self._handles[-1]

    def _moved(self, source: Handle, port: Port) -> Handle:
        handle = self._new(port)
        self._copy(source.buffer, handle.buffer, port)
        return handle

    def _copy(self, source: Buffer, target: Buffer, port: Port) -> None:
        self._mesh.hazards.accessed("a copy", port.name, (source,), (target,))
        self.queue.enqueue(Command(FORWARD, (source,), (target,)))
