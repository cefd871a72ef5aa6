"""Runs the commands that leave the queues: as one tape, or one op at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from ttsim.device.buffer import Buffer
from ttsim.device.queue import Command
from ttsim.graph.value import Value, undefined
from ttsim.kernels.library import library
from ttsim.ops.formats import element_of
from ttsim.runtime.execution.compiled import Binding, Compiled, Progress, signature
from ttsim.runtime.execution.script import Action, Condensed, Script, Step, condense
from ttsim.runtime.execution.storage import Storage, shared_value
from ttsim.tape.player import Workspace

# Tapes are forgotten, the longest unused first, beyond this many.
_MOST_TAPES = 64

# From an action, its operands and its number of results to those. An interceptor stands between an action and that.
Perform = Callable[[Action, list[Value], int], list[Value]]
Interceptor = Callable[[Action, list[Value], int, Perform], Sequence[Value]]


class Executor:
    """Keeps each tape with the `owner` for whom it was first compiled."""

    def __init__(self, portable: bool) -> None:
        self.owner: object = None
        self.is_running = False
        self.progress: Progress = None
        self.interceptor: Interceptor | None = None
        self.workspace = Workspace()
        self._portable = portable
        self._tapes: dict[Hashable, tuple[object, Compiled]] = {}
        self._op_tapes: dict[Hashable, tuple[object, Compiled]] = {}

    def bind(self, script: Script, inputs: list[Value], expendable: tuple[bool, ...]) -> Binding:
        key = script, tuple(map(signature, inputs))
        kept = self._tapes.pop(key, None)
        _, compiled = self._tapes[key] = kept or self._compile(script, inputs, expendable)
        if len(self._tapes) > _MOST_TAPES:
            del self._tapes[next(iter(self._tapes))]
        return Binding(compiled, inputs, expendable, self.progress)

    def step(self, action: Action, operands: list[Value], result_count: int) -> Sequence[Value]:
        if self.interceptor:
            return self.interceptor(action, operands, result_count, self.perform)
        return self.perform(action, operands, result_count)

    def perform(self, action: Action, operands: list[Value], result_count: int) -> list[Value]:
        """One action, on a tape of its own."""
        key, expendable = (action, tuple(map(signature, operands))), (False,) * len(operands)
        if key not in self._op_tapes:
            script = Script(
                (Step(action, tuple(range(-1, -1 - len(operands), -1)), result_count),), tuple(range(result_count))
            )
            self._op_tapes[key] = self._compile(script, operands, expendable)
        binding = Binding(self._op_tapes[key][1], operands, expendable, self.progress)
        return binding.results(operands, self.workspace)

    def forget(self, owner: object) -> None:
        for tapes in (self._tapes, self._op_tapes):
            for key in [key for key, (its_owner, _) in tapes.items() if its_owner is owner]:
                del tapes[key]
        self.workspace = Workspace()

    def _compile(self, script: Script, inputs: list[Value], expendable: tuple[bool, ...]) -> tuple[object, Compiled]:
        if self.progress and len(script.steps) > 1:
            self.progress("Planning the run")
        return self.owner, Compiled(script, inputs, expendable, library(self._portable), self.progress)

    def batches(self, commands: list[Command], is_wanted: Callable[[Buffer], bool], *, eager: bool) -> list[Batch]:
        """Where order allows, lasting commands go first and apart, so that the rest sees their results as weights."""
        lasting, others = [], []
        written: set[Buffer] = set()
        for command in commands:
            if command.lasting and written.isdisjoint(command.reads):
                lasting.append(command)
            else:
                others.append(command)
                written.update(command.writes)
        read_later = {buffer for command in others for buffer in command.reads} if lasting else set()
        parts = (lasting, lambda buffer: buffer in read_later or is_wanted(buffer), True), (others, is_wanted, False)
        return [Batch(self, condense(part, wanted), wanted, lasts, eager) for part, wanted, lasts in parts if part]


class Batch:
    """Commands against fixed buffers. Running it again repeats them, with no Python for each op."""

    def __init__(
        self, executor: Executor, work: Condensed, is_wanted: Callable[[Buffer], bool], lasts: bool, eager: bool
    ) -> None:
        self._executor = executor
        self._work = work
        self._lasts = lasts
        self._eager = eager
        self._binding: Binding | None = None
        self._moved = [source for source, _ in work.moves]
        self._targets = [*work.writes, *(target for _, target in work.moves)]
        replaced, moved = set(self._targets), set(self._moved)
        self._expendable = tuple(b not in moved and (b in replaced or not is_wanted(b)) for b in work.reads)

    def run(self) -> None:
        script, executor, inputs = self._work.script, self._executor, _contents(self._work.reads)
        moved = list(map(shared_value, _contents(self._moved))) if self._moved else []

        def store(results: list[Value]) -> None:
            for buffer, value in zip(self._targets, results + moved, strict=True):
                buffer.contents = value
                if self._lasts and isinstance(value.node, Storage):
                    value.node.is_weight = True

        try:
            executor.is_running = True
            if self._eager:
                store(list(map(shared_value, script.evaluate(inputs, executor.step))))
                return
            if not (self._binding and self._binding.accept(inputs)):
                self._binding = executor.bind(script, inputs, self._expendable)
            self._binding.run(inputs, executor.workspace, store)
        finally:
            executor.is_running = False

    @property
    def is_shared(self) -> bool:
        """Whether its last run used several threads."""
        return self._binding is not None and self._binding.is_shared

    def half_written(self) -> list[Buffer]:
        """After `run` has failed: the buffers that may hold part old contents and part new."""
        reads = self._work.reads
        return [reads[number] for number in self._binding.updated_in_place(_contents(reads))] if self._binding else []


def _contents(buffers: Sequence[Buffer]) -> list[Value]:
    return [buffer.contents or undefined(buffer.type.shape, element_of(buffer.type.dtype)) for buffer in buffers]
