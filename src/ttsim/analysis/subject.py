"""The program that a report from shapes alone is about."""

from __future__ import annotations

from ttsim.boards import system_of
from ttsim.loader import Loadable, read_binary
from ttsim.runtime.calls.dry_run import DryRun
from ttsim.runtime.calls.model import Model


def dry_run_of(
    model: Loadable | Model, program: int | str | None, board: str | None, *, keep_inputs: bool = False
) -> DryRun:
    """With no `program`, a `Model` stands for its own, and anything else for its first."""
    if isinstance(model, Model):
        binary, default = model.binary, model.binary.programs.index(model.program)
    else:
        binary, default = read_binary(model, board), 0
    system = system_of(board) if board else None
    return DryRun(binary, default if program is None else program, system=system, keep_inputs=keep_inputs)
