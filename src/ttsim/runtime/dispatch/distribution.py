"""How a whole tensor is split over the mesh, as far as its shapes tell."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ttsim.arguments import as_pair, check_type
from ttsim.errors import FormatError, InputError
from ttsim.graph.layout import Layout
from ttsim.graph.nodes import Element, Input
from ttsim.graph.value import Value, whole
from ttsim.ir import Shape
from ttsim.ops.collectives import divided, joined

# For each mesh axis, the tensor axis that it splits, or None where the chips along it hold copies.
Split = tuple[int | None, int | None]

Chip = int | tuple[int, int]


def place_of(chip: Chip, mesh: tuple[int, int]) -> tuple[int, int]:
    """A chip is its (row, column), or its number in row-major order."""
    rows, columns = mesh
    place = divmod(chip, columns) if isinstance(chip, int | np.integer) else chip
    row, column = as_pair("a chip", place, "its (row, column) or its number")
    if not (0 <= row < rows and 0 <= column < columns):
        raise InputError(f"the {rows}x{columns} mesh has no chip {chip}")
    return row, column


@dataclass(frozen=True)
class Distribution:
    """Where both mesh axes split one tensor axis, the pieces go to the chips in row-major order."""

    name: str
    whole: Shape
    local: Shape
    mesh: tuple[int, int]
    choices: tuple[Split, ...]

    @classmethod
    def of(
        cls, name: str, whole: Shape, local: Shape, mesh: tuple[int, int], chosen: Split | None = None
    ) -> Distribution:
        options = [[None, *range(len(local))] if size > 1 else [None] for size in mesh]
        choices = tuple((a, b) for a, b in itertools.product(*options) if _whole_shape(local, mesh, (a, b)) == whole)
        if not choices:
            raise FormatError(
                f"{name} has the shape {whole}, which a {mesh[0]}x{mesh[1]} mesh cannot split into {local}"
            )
        found = cls(name, whole, local, mesh, choices)
        if chosen is None:
            return found
        check_type(f"the split of {name}", chosen, Collection, "a pair, with a tensor axis or None for each mesh axis")
        given = tuple(axis if size > 1 else None for axis, size in zip(chosen, mesh, strict=False))
        if len(chosen) != 2 or given not in choices:
            raise InputError(f"{name} cannot be split as {chosen}: its shapes allow {found._options()}")
        return cls(name, whole, local, mesh, (choices[choices.index(given)],))

    @cached_property
    def layout(self) -> Layout:
        """Each chip's piece, within the whole tensor's row-major array."""
        value = whole(Input(Element.F32, math.prod(self.whole)), (1, 1, *self.whole))
        for mesh_axis, axis in enumerate(self._settled(self.choices, ", or pass one array for each chip")):
            value = value if axis is None else divided(value, mesh_axis, axis, self.mesh[mesh_axis])
        return value.layout

    def merged(self, value: Value) -> Value:
        """Of copies, the first chip's is taken."""
        varies = [size > 1 for size in value.mesh]
        split = self._settled(
            tuple(s for s in self.choices if [axis is not None for axis in s] == varies) or self.choices
        )
        value = value.expanded(self.mesh + value.shape)
        for mesh_axis in (1, 0):
            axis = split[mesh_axis]
            value = value.cut(mesh_axis, range(1)) if axis is None else joined(value, mesh_axis, axis)
        return value

    def _settled(self, choices: tuple[Split, ...], alternative: str = "") -> Split:
        if len(choices) > 1:
            raise InputError(
                f"the binary does not say how {self.name}, of shape {self.whole}, is split over the "
                f"{self.mesh[0]}x{self.mesh[1]} mesh. Give the tensor axis that each mesh axis splits, with "
                f"{self._options()} (`split=` in Python){alternative}"
            )
        return choices[0]

    def _options(self) -> str:
        spelled = (",".join("-" if axis is None else str(axis) for axis in split) for split in self.choices)
        return " or ".join(f"--split {self.name}={split}" for split in spelled)


def _whole_shape(local: Shape, mesh: tuple[int, int], split: Split) -> Shape:
    return tuple(
        size * math.prod(n for n, chosen in zip(mesh, split, strict=True) if chosen == axis)
        for axis, size in enumerate(local)
    )
