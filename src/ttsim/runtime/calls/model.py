"""A loaded binary, and calling one of its programs."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import numpy as np

from ttsim.arguments import check_type
from ttsim.collector import collector_paused
from ttsim.device.buffer import Buffer
from ttsim.device.queue import CommandQueue
from ttsim.errors import InputError, UnsupportedError
from ttsim.ir import Binary
from ttsim.kernels.threads import pool
from ttsim.loader import Loadable, read_binary
from ttsim.ops.exactness import Inexact, inexact_ops
from ttsim.ops.host_access import HostAccess
from ttsim.ops.registry import Numerics
from ttsim.ops.supplied import Implementations
from ttsim.runtime.calls.arrays import viewed
from ttsim.runtime.calls.call import Call
from ttsim.runtime.calls.definitions import definitions_with
from ttsim.runtime.calls.hooks import Intercepting
from ttsim.runtime.calls.ports import Ports, entry_point
from ttsim.runtime.calls.relay import Relay, keep, remember, situation
from ttsim.runtime.calls.support import unsupported
from ttsim.runtime.calls.tensor import Tensor, collected
from ttsim.runtime.dispatch.dispatcher import Dispatcher
from ttsim.runtime.dispatch.distribution import Split
from ttsim.runtime.dispatch.handles import Handle
from ttsim.runtime.dispatch.hazards import Hazard
from ttsim.runtime.dispatch.mesh import Mesh
from ttsim.runtime.execution.executor import Batch
from ttsim.runtime.execution.storage import shared_value
from ttsim.tensors.footprint import check_host_tensors


class _Plan(NamedTuple):
    """A call that left the mesh as it found it, so that repeating its commands is as good as dispatching it."""

    arrays: dict[int, Buffer]
    batch: Batch
    results: list[Buffer]


class _Owner:
    """What a mesh caches is kept under this one's `key`, which does not keep the model alive, until both are gone."""

    def __init__(self, mesh: Mesh) -> None:
        self.key = object()
        self._mesh = mesh

    def __del__(self) -> None:
        self._mesh.drop(self.key)


def load(path: Loadable, numerics: str = "device", *, board: str | None = None, **options: Any) -> Model:
    """Read and check a binary or a module's text, for which `board` can name the system. The rest are `Model`'s."""
    return Model(read_binary(path, board), numerics, **options)


class Model:
    """One program of a binary, on a mesh of its own unless one is given.

    `split` maps the name of an input or output to the tensor axis that each mesh axis splits, where shapes leave that
    open. With `eager`, every call is dispatched and computed op by op. `progress` is told of long work.
    """

    def __init__(
        self,
        binary: Binary,
        numerics: str = "device",
        *,
        program: int | str = 0,
        mesh: Mesh | None = None,
        split: Mapping[str, Split] | None = None,
        eager: bool = False,
        hooks: Intercepting | None = None,
        host: HostAccess | None = None,
        ops: Implementations | None = None,
        progress: Callable[[str], None] | None = None,
    ) -> None:
        check_type("binary", binary, Binary, "a model's `.binary` (`ttsim.load` reads a file)")
        check_type("mesh", mesh, Mesh | None, "a `ttsim.Mesh`, such as another model's `.mesh`")
        check_type("hooks", hooks, Intercepting | None, "a `ttsim.Hooks`, such as `Hooks(after=function)`")
        check_type("host", host, HostAccess | None, "a `ttsim.HostAccess`")
        check_type("progress", progress, Callable | None, "a function")
        if numerics not in tuple(Numerics):
            raise InputError(f"numerics must be one of {', '.join(Numerics)}, not {numerics!r}")
        self._definitions = definitions_with(ops or {})
        if problems := unsupported(binary, self._definitions):
            raise UnsupportedError("the binary uses what ttsim does not implement: " + "; ".join(problems))
        check_host_tensors(binary)
        self.binary = binary
        self.numerics = Numerics(numerics)
        self.program = entry_point(binary, program)
        self.mesh = mesh or Mesh(binary.system, self.program.mesh_shape)
        if (self.mesh.shape, self.mesh.chip.arch) != (self.program.mesh_shape, binary.system.chips[0].arch):
            raise InputError(
                f"the program needs a {self.program.mesh_shape} mesh of {binary.system.chips[0].arch}, "
                f"but was given a {self.mesh.shape} mesh of {self.mesh.chip.arch}"
            )
        self._owner = _Owner(self.mesh)
        self._eager = eager or hooks is not None
        self._hooks = hooks
        self._host = dataclasses.replace(host or HostAccess())
        weakref.finalize(self, self._host.stop_libraries)
        self._progress = progress
        self._ideal = self.numerics is Numerics.IDEAL
        self._ports = Ports(self.program, split or {})

    @property
    def inexact_ops(self) -> list[Inexact]:
        """The ops of the binary that even exact numerics do not compute bit for bit, each with the reason."""
        return inexact_ops(self.binary)

    @property
    def hazards(self) -> list[Hazard]:
        """What the card might have silently got wrong in the calls so far on this model's mesh, each once."""
        return list(self.mesh.hazards.found.values())

    def run(self, /, *inputs: Any, **named: Any) -> list[np.ndarray]:
        """Call the program on arrays or tensors, and give its whole outputs."""
        given, mesh = self._ports.ordered(inputs, named), self.mesh
        key = self._owner.key, *[item.handle if type(item) is Tensor else None for item in given]
        with mesh:
            plan = mesh.plans.get(key)
            if plan and mesh.is_idle:
                return self._repeat(plan, given)
            before = mesh.state()
            with self._turn(mesh.queues[0]) as call:
                results = call.read(self._dispatch(call, given))
                call.cleanup.close()
                call.queue.finish()
                if mesh.is_idle and mesh.state() == before and len(mesh.batches) == 1 and not self._eager:
                    keep(mesh.plans, key, _Plan(call.arrays, mesh.batches[0], results))
            return _finished(call.arrays, results)

    def submit(self, /, *inputs: Any, **named: Any) -> list[Tensor]:
        """Like `run`, but the outputs stay on the mesh."""
        given, mesh = self._ports.ordered(inputs, named), self.mesh
        with mesh:
            key, before = (self._owner.key, situation(mesh, given)), mesh.changes
            may_repeat = mesh.is_idle and not self._eager
            if may_repeat and (relay := mesh.relays.get(key)):
                return self._relay(relay, given)
            with self._turn(mesh.queues[0]) as call:
                tensors = call.keep(self._dispatch(call, given))
                call.cleanup.close()
                commands = list(call.queue.pending)
                call.queue.finish()
                if may_repeat and mesh.changes == before:
                    remember(mesh, key, commands, given, call.arrays, tensors)
            _finished(call.arrays, [])
            return tensors

    def enqueue(self, queue: int, /, *inputs: Any, **named: Any) -> list[Tensor]:
        """Like `submit`, on command queue 0 or 1, and without waiting for the work to be done."""
        check_type("enqueue's first argument", queue, int | np.integer, "the queue's number")
        if queue not in range(len(self.mesh.queues)):
            raise InputError(f"a mesh has command queues 0 and 1, not {queue}")
        given = self._ports.ordered(inputs, named)
        with self.mesh, self._turn(self.mesh.queues[queue], waits=self._hooks is not None) as call:
            self.mesh.changed()
            tensors = call.keep(self._dispatch(call, given))
            for buffer in call.arrays.values():
                buffer.contents = shared_value(buffer.contents)
            self.mesh.enqueued_calls += 1
            if self._hooks:
                self.mesh.drain()
        return tensors

    def upload(self, /, *inputs: Any, **named: Any) -> Any:
        """Convert inputs once and keep them: all of them by position for a list, or any by name for a dict."""
        by_name = bool(named) and not inputs
        numbered = self._ports.numbered(named) if by_name else dict(enumerate(self._ports.ordered(inputs, named)))
        with self.mesh, self._turn(self.mesh.queues[0]) as call:
            self.mesh.changed()
            tensors = [
                call.tensor(call.argument(number, item, lasting=True), self._ports.inputs[number])
                for number, item in numbered.items()
            ]
            call.queue.finish()
        return dict(zip(named, tensors, strict=True)) if by_name else tensors

    def _repeat(self, plan: _Plan, given: Sequence[Any]) -> list[np.ndarray]:
        threads = pool() if plan.batch.is_shared else None
        try:
            if threads:
                threads.rouse()
            self._lend(plan.arrays, given)
            try:
                plan.batch.run()
            except BaseException:
                self.mesh.abandon(plan.batch)
                raise
        finally:
            if threads:
                threads.rest()
        return _finished(plan.arrays, plan.results)

    def _relay(self, relay: Relay, given: Sequence[Any]) -> list[Tensor]:
        self._lend(relay.arrays, given)
        mesh = self.mesh
        with mesh.interrupts.deferred():
            pairs = zip(relay.run(given), self._ports.outputs, strict=True)
            return [Tensor(mesh, handle, whole, mesh.queues[0], ideal=self._ideal) for handle, whole in pairs]

    def _lend(self, arrays: dict[int, Buffer], given: Sequence[Any]) -> None:
        for number, buffer in arrays.items():
            port, distribution = self.program.inputs[number], self._ports.inputs[number]
            buffer.contents = viewed(given[number], port, distribution, ideal=self._ideal)

    @contextmanager
    def _turn(self, queue: CommandQueue, *, waits: bool = True) -> Iterator[Call]:
        """Before a call that `waits`, earlier ones are done, so that neither its faults nor its hooks touch them."""
        mesh, executor = self.mesh, self.mesh.executor
        with collector_paused(not self._eager), mesh.turn(), ExitStack() as cleanup:
            if waits and not mesh.is_idle:
                mesh.drain()
            mesh.eager, executor.owner, executor.progress = self._eager, self._owner.key, self._progress
            executor.interceptor = self._hooks.for_call() if self._hooks else None
            try:
                yield Call(mesh, queue, cleanup, self.program, self._ports, ideal=self._ideal)
            finally:
                executor.interceptor = None

    def _dispatch(self, call: Call, given: Sequence[Any]) -> list[Handle]:
        handles = [call.argument(number, item) for number, item in enumerate(given)]
        dispatcher = Dispatcher(
            self.mesh, self.binary, self.numerics, self._host, call.queue, self._definitions, self._owner.key
        )
        outputs = dispatcher.enter(self.program, handles, call.cleanup)
        call.write_back()
        return outputs


def _finished(arrays: dict[int, Buffer], results: list[Buffer]) -> list[np.ndarray]:
    for buffer in arrays.values():
        buffer.contents = None
    return [collected(buffer)[0, 0, ...] for buffer in results]
