"""Writes the call of a routine's kernel."""

from __future__ import annotations

from collections.abc import Callable

from ttsim.graph.nodes import Routine
from ttsim.graph.value import Value
from ttsim.tape.builder import Builder, View
from ttsim.tape.sweeps import write_sweep


def write_routine(builder: Builder, node: Routine, target: View, view_of: Callable[[Value], View]) -> None:
    if node.updates:
        write_sweep(builder, [node.operands[0]], target, view_of)
    operands = node.operands[node.updates :]
    record = builder.record([target.address, *(view_of(operand).address for operand in operands), *node.sizes])
    builder.step(builder.kernel(*node.kernel), record, node.tasks, max(operand.size for operand in operands) / 2)
