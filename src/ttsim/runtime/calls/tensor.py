"""A tensor that stays on the mesh."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from ttsim.arguments import as_pair
from ttsim.device.buffer import Buffer
from ttsim.device.memory import Allocation
from ttsim.device.queue import Command, CommandQueue
from ttsim.errors import InputError
from ttsim.ir import Core, DType, Shape, TensorType
from ttsim.runtime.dispatch.actions import Export
from ttsim.runtime.dispatch.distribution import Chip, Distribution, place_of
from ttsim.runtime.dispatch.handles import Handle
from ttsim.runtime.dispatch.mesh import Mesh
from ttsim.runtime.dispatch.pool import use_after_free
from ttsim.runtime.execution.storage import to_numpy


def read_back(mesh: Mesh, handle: Handle, distribution: Distribution | None, queue: CommandQueue) -> Buffer:
    """Queue a copy to the host, and give the buffer that `collected` takes it from."""
    landing = Buffer(handle.type)
    landing.owners = 1
    mesh.hazards.accessed("ttnn.from_device", distribution.name if distribution else "", (handle.buffer,))
    export = Export(handle.type.shape, handle.type.dtype, distribution, mesh.hazards)
    queue.enqueue(Command(export, (handle.buffer,), (landing,)))
    return landing


def collected(landing: Buffer) -> np.ndarray:
    array, landing.contents = to_numpy(landing.contents), None
    dtype = landing.type.dtype
    return array.astype(dtype.numpy_name) if dtype in (DType.U8, DType.U16) else array


def _core(given: tuple[int, int]) -> Core:
    return Core(*as_pair("a core", given, "(x, y)"))


class Tensor:
    """From `Model.upload`, `submit` or `enqueue`. Its memory is given back when it is no longer referred to."""

    def __init__(
        self, mesh: Mesh, handle: Handle, distribution: Distribution, queue: CommandQueue, *, ideal: bool
    ) -> None:
        self.mesh = mesh
        self.handle = handle
        self.ideal = ideal
        self._distribution = distribution
        self._queue = queue
        mesh.plans.clear()

    def __del__(self) -> None:
        self.mesh.drop(self.handle)

    def __reduce__(self) -> NoReturn:
        raise InputError("a tensor on a mesh cannot be copied or pickled: use its `numpy()`")

    def __repr__(self) -> str:
        memory = self.type.memory
        return f"<ttsim.Tensor {self.shape} {self.type.dtype} in {memory.buffer_type if memory else 'host memory'}>"

    @property
    def shape(self) -> Shape:
        """That of the whole tensor. `type.shape` is what one chip holds."""
        return self._distribution.whole

    @property
    def type(self) -> TensorType:
        return self.handle.type

    @property
    def allocation(self) -> Allocation:
        """Its address, and in `placement` its pages and shards. These are the same on every chip."""
        if self.handle.buffer.allocation is None:
            raise InputError("the program takes this tensor on the host, so it has no place on a chip")
        return self.handle.buffer.allocation

    def numpy(self) -> np.ndarray:
        """The whole tensor."""
        return self._read(self._distribution)[0, 0, ...]

    def on_chip(self, chip: Chip = 0) -> np.ndarray:
        """What one chip holds. A chip is its (row, column), or its number in row-major order."""
        row, column = place_of(chip, self.mesh.shape)
        return np.broadcast_to(self._read(None), self.mesh.shape + self.type.shape)[row, column, ...].copy()

    def on_chips(self) -> np.ndarray:
        """What every chip holds, along a leading axis in row-major order."""
        pieces = np.broadcast_to(self._read(None), self.mesh.shape + self.type.shape)
        return np.concatenate(pieces)

    def shard(self, core: tuple[int, int], chip: Chip = 0) -> np.ndarray:
        """The values that the core at (x, y) holds of a sharded tensor. DRAM bank n is (n, 0)."""
        return self.allocation.placement.shard(self.on_chip(chip), _core(core))

    def raw(self, core: tuple[int, int], chip: Chip = 0) -> bytes:
        """The bytes from the tensor's address on, in that core's L1 or that DRAM bank, in hardware order."""
        if self.ideal:
            raise InputError("with ideal numerics values are not rounded, so they have no bytes on the card")
        return self.allocation.placement.raw(self.on_chip(chip), _core(core))

    def check_intact(self, name: str) -> None:
        buffer = self.handle.buffer
        if buffer.freed:
            fault = use_after_free(f"a {self.type} tensor", buffer.freed_by)
            fault.blame(name)
            raise fault
        if buffer.lost:
            raise InputError(f"{name} has no contents: a call failed while it was to write them. Upload it again")

    def _read(self, distribution: Distribution | None) -> np.ndarray:
        with self.mesh, self.mesh.turn():
            self._queue.finish()
            self.check_intact(f"tensor {self._distribution.name}")
            landing = read_back(self.mesh, self.handle, distribution, self._queue)
            self._queue.finish()
            return collected(landing)
