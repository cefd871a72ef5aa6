"""Walks programs as the real runtime does: it keeps the tensor pools, allocates, and queues each op's command.

It sees types and never values, so it finds the faults of lifetime and memory before any arithmetic is done.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from ttsim.device.buffer import Buffer
from ttsim.device.queue import Command, CommandQueue
from ttsim.errors import DeviceFault
from ttsim.ir import Binary, BufferType, Op, Program, TensorRef
from ttsim.ops import DEFINITIONS
from ttsim.ops.host_access import HostAccess
from ttsim.ops.registry import Context, Definition, Numerics, require
from ttsim.runtime.dispatch import traces
from ttsim.runtime.dispatch.actions import Compute
from ttsim.runtime.dispatch.checks import check_attributes, check_for
from ttsim.runtime.dispatch.declarations import check_result
from ttsim.runtime.dispatch.handles import Handle
from ttsim.runtime.dispatch.mesh import ConstantKey, Mesh
from ttsim.runtime.dispatch.observer import Dispatched, Phase, Work
from ttsim.runtime.dispatch.pool import Pool
from ttsim.runtime.execution.script import FORWARD

# Stands for an op that ttsim cannot compute. Only a dry run gets as far as one, and it needs just the declared results.
_UNDEFINED = Definition(lambda on: ())
_FILE_OPS = ("ttnn.dump_tensor", "ttnn.load_tensor")
_CONVOLUTIONS = ("ttnn.conv1d", "ttnn.conv2d", "ttnn.conv_transpose2d")


class Dispatcher:
    """For one call, whose commands go to `queue` unless an op names another. What it caches is the `owner`'s."""

    def __init__(
        self,
        mesh: Mesh,
        binary: Binary,
        numerics: Numerics,
        host: HostAccess,
        queue: CommandQueue,
        definitions: Mapping[str, Definition] = DEFINITIONS,
        owner: object = None,
    ) -> None:
        self.mesh = mesh
        self.binary = binary
        self.numerics = numerics
        self.host = host
        self.definitions = definitions
        self.owner = owner
        self.queue = queue
        self.stand_ins: dict[Buffer, Buffer] = {}
        self.phase = Phase.MAIN
        self.recorded: list[Dispatched] = []
        self._lasting = False

    def enter(self, program: Program, arguments: Sequence[Handle], cleanup: ExitStack) -> list[Handle]:
        """Call a program from the host. Its outputs live until `cleanup` closes."""
        outputs = self.call(program, arguments)
        for handle in outputs:
            cleanup.callback(self.mesh.heap.release, handle)
        for queue in self.mesh.queues:
            queue.refuse_in_capture("the program ends")
        return outputs

    def call(self, program: Program, arguments: Sequence[Handle]) -> list[Handle]:
        """Run a program in a pool of its own. The caller must release each handle returned."""
        require(
            len(arguments) == len(program.inputs),
            f"{program.name} takes {len(program.inputs)} tensors, not {len(arguments)}",
        )
        with Pool(self.mesh.heap) as pool:
            pool.put([port.ref for port in program.inputs], arguments)
            for op in program.ops:
                self.mesh.interrupts.deliver()
                try:
                    if control := CONTROL_OPS.get(op.name):
                        self.announce(op, Work.CONTROL)
                        control(self, op, pool)
                    else:
                        self.compute(op, pool)
                except DeviceFault as fault:
                    fault.blame(op.name, op.location)
                    raise
            try:
                results = [pool.get(port.ref) for port in program.outputs]
            except DeviceFault as fault:
                fault.blame("func.return")
                raise
            return [handle.hold() for handle in results]

    def queue_of(self, op: Op) -> CommandQueue:
        """Ops name queues relative to the call's own, which they know as queue 0."""
        if "cq_id" not in op.attributes:
            return self.queue
        index, queues = op.attributes["cq_id"], self.mesh.queues
        require(0 <= index < len(queues), f"it names command queue {index}, but a mesh has {len(queues)}", "queue")
        return queues[index ^ self.queue.index]

    def enqueue(self, queue: CommandQueue, command: Command) -> None:
        """A program has no events of its own, so its commands keep their order across queues."""
        if queue is self.queue:
            queue.enqueue(command)
        else:
            queue.wait_for(self.queue.record_event())
            queue.enqueue(command)
            self.queue.wait_for(queue.record_event())

    def announce(self, op: Op, work: Work, reads: tuple[Buffer, ...] = (), writes: tuple[Buffer, ...] = ()) -> None:
        """Tell the observer of an op, if there is one. It hears of those that a trace captures again at each replay."""
        if observer := self.mesh.heap.observer:
            queue = self.queue_of(op)
            captured = queue.captured is not None
            phase = Phase.CAPTURE if captured else self.phase
            step = Dispatched(self._context(op), queue.index, phase, work, reads, writes)
            if captured and work is Work.DEVICE:
                self.recorded.append(step)
            observer.dispatched(step)

    def compute(self, op: Op, pool: Pool) -> None:
        definition, mesh = self.definitions.get(op.name, _UNDEFINED), self.mesh
        reads = tuple([pool.get(ref).buffer for ref in op.inputs()])
        check_result(op)
        check_attributes(mesh.hazards, op)
        shared = op.operands[name] if definition.shares and (name := definition.shares(op)) else None
        if isinstance(shared, TensorRef):
            pool.put(op.results, [Handle(pool.get(shared).buffer, op.results[0].type)])
            if not definition.overwrites:
                self.announce(op, Work.VIEW, reads)
                return
        else:
            if op.name in _CONVOLUTIONS:
                self._consume(op, pool)
            for ref in op.results:
                pool.set(ref, mesh.heap.new(ref.type, op))
        writes = tuple([pool.get(ref).buffer for ref in definition.written(op)])
        queue = self.queue_of(op)
        work = _work_of(op, reads, writes, queue)
        self.announce(op, work, reads, writes)
        if definition.replaces:
            # What the target held plays no part, so the work that made it can be left out.
            reads = reads[:1] * len(reads)
        mesh.hazards.accessed(op.name, op.location, reads, writes)
        if definition.ordered:
            reads, writes = (*reads, mesh.host_token), (*writes, mesh.host_token)
        if definition.replaces and work is Work.TRANSFER and _operands_agree(op):
            command = Command(FORWARD, reads[:1], writes, self._lasting)
        else:
            on = self._context(op)
            check = check_for(on, reads)
            action = Compute(definition, on, (check, mesh.hazards) if check else None)
            command = Command(action, reads, writes, self._lasting)
        if work is Work.HOST:
            queue.pending.append(command)  # Work on the host is done at once, and is no part of a trace.
        else:
            self.enqueue(queue, command)

    def _context(self, op: Op) -> Context:
        on = Context(op, self.numerics, self.mesh.chip, self.mesh.shape, self.host)
        if op.name == "debug.memory_snapshot":
            return on._replace(usage=tuple((kind, self.mesh.memory.usage(kind)) for kind in BufferType))
        return on

    def _consume(self, op: Op, pool: Pool) -> None:
        """A convolution frees an activation in L1 once it has gathered the halo, before it allocates its result."""
        if not (op.attributes.get("conv2d_config") or {}).get("deallocate_activation"):
            return
        activation = pool.get(next(op.inputs()))
        memory = activation.type.memory
        if memory and memory.buffer_type is not BufferType.DRAM:
            self.mesh.heap.consume(activation.buffer, op)
            if activation.lasting:
                self.mesh.changed()

    def deallocate(self, op: Op, pool: Pool) -> None:
        pool.deallocate(next(op.inputs()), op, force=op.attributes.get("force", False))

    def get_device(self, op: Op, pool: Pool) -> None:
        rows, columns = op.attributes.get("mesh_shape", (1, 1))
        require(
            rows * columns <= self.mesh.shape[0] * self.mesh.shape[1],
            f"the mesh is smaller than {rows}x{columns}",
            "mesh-axis",
        )

    def function_call(self, op: Op, pool: Pool) -> None:
        results = self.call(self.binary.programs[op.attributes["callee"]], [pool.get(ref) for ref in op.inputs()])
        pool.put(op.results, results)
        for handle in results:
            self.mesh.heap.release(handle)

    def load_cached(self, op: Op, pool: Pool) -> None:
        """Results are kept by the identity of the input handles, until one of those is gone."""
        mesh, callee = self.mesh, self.binary.programs[op.attributes["callee"]]
        inputs = [pool.get(ref) for ref in op.inputs()]
        key = ConstantKey(self.owner, callee, tuple(inputs))
        if key not in mesh.constants:
            lasting, outer = all(handle.lasting for handle in inputs), (self._lasting, self.phase)
            self._lasting, self.phase = lasting, Phase.CONST_EVAL
            results = self.call(callee, inputs)
            self._lasting, self.phase = outer
            mesh.constants[key] = [handle.kept(lasting=lasting) for handle in results]
            for handle in results:
                handle.buffer.is_constant, handle.buffer.is_incidental = True, not lasting
                mesh.heap.release(handle)
            for handle in inputs:
                handle.on_destroy[key] = partial(mesh.evict, key)
                mesh.hazards.cached.setdefault(handle.buffer, {})[key] = op
            if lasting:
                mesh.changed()
        pool.put(op.results, mesh.constants[key])


def _work_of(op: Op, reads: tuple[Buffer, ...], writes: tuple[Buffer, ...], queue: CommandQueue) -> Work:
    """Whatever crosses between host and device is refused while `queue` captures."""
    on_device = [buffer.allocation is not None for buffer in reads + writes]
    if all(on_device) and op.name not in _FILE_OPS:
        return Work.DEVICE
    if not any(on_device):
        return Work.HOST
    queue.refuse_in_capture("a tensor moves between host and device")
    # An op that uploads a side operand, as a convolution does its weights, still computes on the device.
    return Work.DEVICE if all(buffer.allocation for buffer in reads[:1] + writes) else Work.TRANSFER


def _operands_agree(op: Op) -> bool:
    return len({(ref.type.shape, ref.type.dtype) for ref in op.inputs()}) == 1


CONTROL_OPS: dict[str, Callable[[Dispatcher, Op, Pool], None]] = {
    "func.call": Dispatcher.function_call,
    "ttcore.load_cached": Dispatcher.load_cached,
    "ttnn.deallocate": Dispatcher.deallocate,
    "ttnn.get_device": Dispatcher.get_device,
    "ttnn.begin_trace_capture": traces.begin_capture,
    "ttnn.end_trace_capture": traces.end_capture,
    "ttnn.execute_trace": traces.execute,
    "ttnn.capture_or_execute_trace": traces.capture_or_execute,
}
