"""What in a binary ttsim cannot run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ttsim.device.sharding import unplaceable
from ttsim.ir import Binary, Program, TensorRef
from ttsim.ops import DEFINITIONS
from ttsim.ops.refused import REFUSED
from ttsim.ops.registry import Definition
from ttsim.runtime.dispatch.dispatcher import CONTROL_OPS


def unsupported(binary: Binary, definitions: Mapping[str, Definition] = DEFINITIONS) -> list[str]:
    """One line for each op, or use of an op, that has no implementation."""
    counts = Counter(line for program in binary.programs for line in _objections(program, definitions))
    return [what if count == 1 else f"{what} ({count} times)" for what, count in sorted(counts.items())]


def _objections(program: Program, definitions: Mapping[str, Definition]) -> Iterator[str]:
    yield from _shard_objections("an input", (port.ref for port in program.inputs))
    for op in program.ops:
        yield from _shard_objections(op.name, op.results)
        if op.name in definitions:
            yield from definitions[op.name].objections(op)
        elif op.name not in CONTROL_OPS:
            yield f"{op.name}, as {REFUSED[op.name]}" if op.name in REFUSED else op.name


def _shard_objections(owner: str, refs: Iterable[TensorRef]) -> Iterator[str]:
    for ref in refs:
        if ref.type.memory and (reason := unplaceable(ref.type.memory.shard_spec)):
            yield f"{owner} with {reason}"
