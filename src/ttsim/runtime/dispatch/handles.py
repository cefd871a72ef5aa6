"""Handles, and the lifetimes of the buffers behind them.

As in the real runtime there are three layers: a program's pool entry refers to a handle, and handles share a buffer.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ttsim.device.buffer import Buffer
from ttsim.device.memory import DeviceMemory
from ttsim.device.tenants import Tenant, explain, role_of
from ttsim.errors import DeviceFault, OutOfMemory
from ttsim.ir import Op, Port, TensorType
from ttsim.runtime.dispatch.observer import Observer

if TYPE_CHECKING:
    from ttsim.runtime.dispatch.traces import Trace


class Handle:
    """A tensor at run time. No program can free a `retained` one, and a `lasting` one outlives the call.

    The handle of a trace's id carries the trace.
    """

    __slots__ = ("buffer", "lasting", "on_destroy", "references", "retained", "trace", "type")

    def __init__(self, buffer: Buffer, type: TensorType) -> None:
        self.buffer = buffer
        self.type = type
        self.retained = False
        self.lasting = False
        self.references = 0
        self.on_destroy: dict[Hashable, Callable[[], None]] = {}
        self.trace: Trace | None = None
        buffer.owners += 1

    def hold(self) -> Handle:
        self.references += 1
        return self

    def retain(self, *, lasting: bool = True) -> Handle:
        self.retained, self.lasting = True, lasting
        return self.hold()

    def kept(self, *, lasting: bool = True) -> Handle:
        """A retained handle on the same buffer, held once."""
        handle = Handle(self.buffer, self.type).retain(lasting=lasting)
        handle.trace = self.trace
        return handle


class Heap:
    """Makes buffers, and frees each when its last owner and pin are gone.

    `resident` has those that hold device memory, each with the number of `allocations` before its own.
    """

    def __init__(self, memory: DeviceMemory) -> None:
        self.memory = memory
        self.observer: Observer | None = None
        self.resident: dict[Buffer, int] = {}
        self.allocations = 0
        self._unowned: list[Buffer] = []

    def new(self, type: TensorType, origin: Op | Port | None = None) -> Handle:
        buffer = Buffer(type, None, origin)
        try:
            buffer.allocation = self.memory.allocate(type) if type.memory else None
        except OutOfMemory as fault:
            request = Tenant.placed(self.memory.placement(type), 0, role_of(buffer), origin)
            explain(fault, request, map(Tenant.of, self.resident), self.memory.usage(request.memory).banks)
            raise
        self._admit(buffer)
        return Handle(buffer, type)

    def succeed(self, old: Buffer) -> Buffer:
        """A new buffer that takes over the contents of one which holds no memory, at the address that it names."""
        buffer = Buffer(old.type, old.allocation, old.origin)
        buffer.contents, buffer.is_incidental, old.contents = old.contents, old.is_incidental, None
        if buffer.allocation:
            self.memory.reserve(buffer.allocation)
        self._admit(buffer)
        return buffer

    def held(self, type: TensorType, port: Port, cleanup: ExitStack) -> Handle:
        """A new tensor for an input or output, which lives until `cleanup` closes."""
        try:
            handle = self.new(type, port).hold()
        except DeviceFault as fault:
            fault.blame("ttnn.to_device", port.name)
            raise
        cleanup.callback(self.release, handle)
        return handle

    def release(self, handle: Handle, by: Op | None = None) -> None:
        handle.references -= 1
        if handle.references == 0:
            handle.buffer.owners -= 1
            self._collect(handle.buffer, by)
            while handle.on_destroy:
                handle.on_destroy.popitem()[1]()

    def deallocate(self, handle: Handle, by: Op, *, force: bool) -> None:
        """What ttnn.deallocate does to the buffer. Unless forced, it spares one that has other owners."""
        buffer = handle.buffer
        if buffer.allocation and not handle.retained and not buffer.pins and (force or buffer.owners == 1):
            self._free(buffer, by)

    def consume(self, buffer: Buffer, by: Op) -> None:
        """An op frees its own operand. It knows nothing of handles, so being retained is no protection."""
        if not buffer.pins:
            self._free(buffer, by)

    def unpin(self, buffer: Buffer) -> None:
        buffer.pins -= 1
        self._collect(buffer, None)

    def sweep(self) -> None:
        """Drop the contents that nothing can read any more. Queued commands may still, so the queues must be empty."""
        for buffer in self._unowned:
            if not buffer.is_live:
                buffer.contents = None
        self._unowned.clear()

    def _admit(self, buffer: Buffer) -> None:
        if buffer.allocation:
            self.resident[buffer] = self.allocations
            self.allocations += 1
            if self.observer:
                self.observer.allocated(buffer)

    def _collect(self, buffer: Buffer, by: Op | None) -> None:
        if not buffer.owners:
            self._unowned.append(buffer)
            if not buffer.pins:
                self._free(buffer, by)

    def _free(self, buffer: Buffer, by: Op | None) -> None:
        if not buffer.freed:
            buffer.freed, buffer.freed_by = True, by
            if buffer.allocation:
                self.memory.free(buffer.allocation)
                del self.resident[buffer]
                if self.observer:
                    self.observer.freed(buffer)
