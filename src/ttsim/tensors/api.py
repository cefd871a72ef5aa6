"""Reading and binding from Python, as the command line does them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ttsim.arguments import check_type
from ttsim.ir import Program
from ttsim.tensors.binding import bind_inputs
from ttsim.tensors.sources import open_given


@runtime_checkable
class _Loaded(Protocol):
    @property
    def program(self) -> Program: ...


class Inputs(list[np.ndarray]):
    """One array for each input, in the program's order.

    `unused` names what a checkpoint had to spare, and `notes` say what was inferred, such as a prefix or a tie.
    """

    def __init__(self, arrays: Sequence[np.ndarray], unused: list[str], notes: list[str]) -> None:
        super().__init__(arrays)
        self.unused = unused
        self.notes = notes


def bind(model: _Loaded, /, *sources: Any, **named: Any) -> Inputs:
    """The inputs for `model.run(*inputs)` or `upload`, from files, folders, state dicts and arrays."""
    check_type("bind's first argument", model, _Loaded, "a model from `ttsim.load`")
    chips = math.prod(model.program.mesh_shape)
    offers = [open_given(source, None, "input", chips) for source in sources]
    offers += [open_given(source, name, "input", chips) for name, source in named.items()]
    binding = bind_inputs(model.program.inputs, offers)
    return Inputs(list(binding.arrays.values()), [str(tensor.member) for tensor in binding.unused], binding.notes)


def read_tensors(path: Any, *, chips: int = 1) -> dict[str, np.ndarray]:
    """The tensors of a file or folder, by name. Those with none are named after their file."""
    tensors = [tensor for tensor in open_given(path, None, "input", chips).tensors if not tensor.tied]
    names = [tensor.member or tensor.path.stem for tensor in tensors]
    if len(set(names)) < len(names):
        names = [f"{name}.{index}" for index, name in enumerate(names)]
    return {name: tensor.array for name, tensor in zip(names, tensors, strict=True)}
