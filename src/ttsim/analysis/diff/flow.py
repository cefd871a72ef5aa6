"""One call as a graph of steps, which can be computed again in any numerics and in any order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ttsim.errors import DeviceFault, UnsupportedError
from ttsim.graph.nodes import Element, Input, Node
from ttsim.graph.value import Value, full, whole
from ttsim.ir import Op, TensorType
from ttsim.ops.registry import Numerics
from ttsim.runtime.calls.hooks import Perform, array_of, selects
from ttsim.runtime.calls.model import Model
from ttsim.runtime.dispatch.actions import Compute, Export, Import
from ttsim.runtime.execution.executor import Interceptor
from ttsim.runtime.execution.script import Action
from ttsim.runtime.execution.storage import Storage

T = TypeVar("T")

# These keep a tensor's values, as far as the new type can hold them.
CASTS = frozenset(
    f"ttnn.{name}" for name in ("typecast", "to_dtype", "to_layout", "to_memory_config", "to_device", "from_device")
)
_ACTIVATIONS = ("activation", "activations", "fused_activation")


class Result(NamedTuple):
    step: int
    position: int = 0


@dataclass(frozen=True, eq=False)
class Step:
    """An op with the `number` that hooks give it, or the conversion of an "input" or "output", located by its name."""

    index: int
    action: Action
    reads: tuple[Result | Value, ...]
    result_count: int
    name: str
    location: str
    number: int | None
    types: tuple[TensorType, ...]

    @property
    def op(self) -> Op | None:
        return self.action.op

    @property
    def sources(self) -> list[int]:
        return [read.step for read in self.reads if isinstance(read, Result)]

    @property
    def is_activated(self) -> bool:
        """Whether an activation is fused to its result."""
        attributes = self.op.attributes if self.op else {}
        configs = (value for value in attributes.values() if isinstance(value, Mapping))
        return any(each.get(name) for each in (attributes, *configs) for name in _ACTIVATIONS)

    def matches(self, pattern: str) -> bool:
        return selects(pattern, self.name, self.location, self.number)

    def made_ideal(self) -> Action:
        action = self.action
        if isinstance(action, Compute):
            return Compute(action.definition, action.on._replace(numerics=Numerics.IDEAL))
        return replace(action, ideal=True) if isinstance(action, Import) else action


@dataclass(frozen=True)
class Flow:
    """`steps` are in the order of a run. `inputs` gives an input's step by its place, if the outputs depend on it."""

    model: Model
    steps: list[Step]
    inputs: dict[int, int]
    outputs: list[int]

    def perform(self, step: Step, operands: list[Value], action: Action | None = None) -> list[Value]:
        try:
            return self.model.mesh.executor.perform(action or step.action, operands, step.result_count)
        except DeviceFault as fault:
            fault.blame(step.name, step.location)
            raise

    def array(self, value: Value) -> np.ndarray:
        return array_of(value, self.model.mesh.executor.perform)

    def ancestry(self, wanted: Iterable[int]) -> list[Step]:
        """These steps and all that they depend on, in order."""
        needed = set(wanted)
        for step in reversed(self.steps):
            if step.index in needed:
                needed.update(step.sources)
        return [step for step in self.steps if step.index in needed]


class Recorder:
    """Given to a model as its hooks, it notes each action and computes nothing. The model is then good for no run."""

    def __init__(self) -> None:
        self._actions: list[tuple[Action, tuple[Result | Value, ...], int]] = []
        self._results: dict[Node, Result] = {}

    def for_call(self) -> Interceptor:
        return self._note

    def _note(self, action: Action, operands: list[Value], count: int, perform: Perform) -> list[Value]:
        reads = tuple(self._results.get(value.node) or _lasting(value) for value in operands)
        nodes = [Input(Element.F32, 1) for _ in range(count)]
        self._results |= {node: Result(len(self._actions), position) for position, node in enumerate(nodes)}
        self._actions.append((action, reads, count))
        return [full((0,), 0)] if isinstance(action, Export) else [whole(node, (1, 1)) for node in nodes]

    def record(self, model: Model, arrays: Sequence[Any]) -> Flow:
        model.run(*arrays)
        flow, program, number = Flow(model, [], {}, []), model.program, 0
        for index, (action, reads, count) in enumerate(self._actions):
            if isinstance(action, Compute):
                op, types = action.op, tuple(ref.type for ref in action.definition.written(action.op))
                flow.steps.append(Step(index, action, reads, count, op.name, op.location, number, types))
                number += 1
                continue
            if isinstance(action, Import):
                name, port = "input", program.inputs[action.place]
                flow.inputs[action.place] = index
            else:
                name, port = "output", program.outputs[len(flow.outputs)]
                flow.outputs.append(index)
            flow.steps.append(Step(index, action, reads, count, name, port.name, None, (port.ref.type,)))
        if any(step.name == "ttnn.dump_tensor" for step in flow.ancestry(flow.outputs)):
            raise UnsupportedError("diff cannot follow a program that writes tensor files and then reads such files")
        return flow


def _lasting(value: Value) -> Value:
    """The caller's array stays as it is for all of a diff, so ops that hand it on need not copy it."""
    node = value.node
    if isinstance(node, Storage) and node.borrowed:
        return Value(Storage(node.element, node.size, node.array(), shared=True), value.layout)
    return value


class Evaluation(Generic[T]):
    """Computes steps when they are asked for, and drops each result after its last use.

    `wanted` has a step once for each time that it will be taken. A `T` is whatever `compute` keeps of a tensor, and
    `given` makes one of a value that no step computes.
    """

    def __init__(
        self,
        flow: Flow,
        wanted: Sequence[int],
        compute: Callable[[Step, list[T]], list[T]],
        given: Callable[[Value], T],
    ) -> None:
        self._steps = flow.steps
        self._compute = compute
        self._given = given
        self._uses = Counter(wanted) + Counter(source for step in flow.ancestry(wanted) for source in step.sources)
        self._live: dict[int, list[T]] = {}

    def take(self, index: int) -> list[T]:
        pending = [index]
        while pending:
            step = self._steps[pending[-1]]
            if step.index in self._live or not self._uses[step.index]:
                pending.pop()
            elif missing := sorted({source for source in step.sources if source not in self._live}):
                pending += missing  # The latest goes first, so that a weight is converted just before its use.
            else:
                self._live[step.index] = self._compute(step, [self.read(read) for read in step.reads])
        return self._used(index)

    def read(self, read: Result | Value) -> T:
        if not isinstance(read, Result):
            return self._given(read)
        return (self._used if read.step in self._live else self.take)(read.step)[read.position]

    def _used(self, index: int) -> list[T]:
        self._uses[index] -= 1
        return self._live[index] if self._uses[index] else self._live.pop(index)


def evaluation(flow: Flow, wanted: Sequence[int], actions: Sequence[Action] | None = None) -> Evaluation[Value]:
    """A plain run, with each step's own action or else the one at its index."""
    return Evaluation(
        flow,
        wanted,
        lambda step, operands: flow.perform(step, operands, actions[step.index] if actions else None),
        lambda value: value,
    )


def same(first: Value, second: Value) -> bool:
    """Whether they are one view of one array."""
    return first.node is second.node and first.layout == second.layout
