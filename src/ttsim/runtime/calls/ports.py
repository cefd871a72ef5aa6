"""Choosing a program, and matching what the caller gives to its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, SupportsIndex

from ttsim.arguments import check_type
from ttsim.errors import InputError
from ttsim.ir import Binary, Port, Program
from ttsim.runtime.dispatch.distribution import Distribution, Split


def entry_point(binary: Binary, wanted: int | str) -> Program:
    """The public program with this index or name."""
    check_type("program", wanted, str | SupportsIndex, "an index or a name")
    numbered = list(enumerate(binary.programs))
    program = next((program for number, program in numbered if wanted in (number, program.name)), None)
    if program and not program.private:
        return program
    public = ", ".join(f"{number} ({program.name})" for number, program in numbered if not program.private)
    problem = (
        f"program {wanted} is private: only the binary's other programs call it"
        if program
        else f"the binary has no program {wanted}"
    )
    raise InputError(f"{problem}; its public programs are {public or 'none'}")


class Ports:
    """A program's inputs and outputs. Each goes by its name, and by its place, as `arg<i>` or `output<i>`."""

    def __init__(self, program: Program, split: Mapping[str, Split]) -> None:
        check_type("split", split, Mapping, 'a dict such as {"x": (0, 1)}')
        self._ports = program.inputs
        self._numbers, output_numbers = _numbers(program.inputs, "arg"), _numbers(program.outputs, "output")
        if unknown := split.keys() - self._numbers.keys() - output_numbers.keys():
            names = ", ".join(sorted(map(str, unknown)))
            raise InputError(f"a split is given for {names}, but no input or output has that name")

        def distributions(ports: Sequence[Port], numbers: Mapping[str, int]) -> list[Distribution]:
            placed = {numbers[name]: axes for name, axes in split.items() if name in numbers}
            chosen = (placed.get(number, split.get(port.name, port.split)) for number, port in enumerate(ports))
            return [
                Distribution.of(port.name, port.shape, port.ref.type.shape, program.mesh_shape, axes)
                for port, axes in zip(ports, chosen, strict=True)
            ]

        self.inputs = distributions(program.inputs, self._numbers)
        self.outputs = distributions(program.outputs, output_numbers)

    def numbered(self, named: Mapping[str, Any]) -> dict[int, Any]:
        if unknown := [name for name in named if name not in self._numbers]:
            raise InputError(f"the program has no input {unknown[0]}; it takes {_listed(self._ports)}")
        numbered = {self._numbers[name]: item for name, item in named.items()}
        if len(numbered) < len(named):
            raise InputError("an input is given under two names")
        return numbered

    def ordered(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> Sequence[Any]:
        """Inputs by position take the places that the named ones leave."""
        ports = self._ports
        if not named and len(inputs) == len(ports):
            return inputs
        numbered = self.numbered(named)
        others = [number for number in range(len(ports)) if number not in numbered]
        if len(inputs) != len(others):
            missing = [ports[number] for number in others[len(inputs) :]]
            detail = f"missing: {_listed(missing)}" if missing else _listed(ports)
            raise InputError(f"the program takes {len(ports)} inputs, but got {len(inputs) + len(named)} ({detail})")
        numbered.update(zip(others, inputs, strict=True))
        return [numbered[number] for number in range(len(ports))]


def _numbers(ports: Sequence[Port], prefix: str) -> dict[str, int]:
    return {f"{prefix}{n}": n for n in range(len(ports))} | {port.name: n for n, port in enumerate(ports)}


def _listed(ports: Sequence[Port], most: int = 8) -> str:
    shown = ", ".join(f"{port.name} {port.shape} {port.ref.type.dtype}" for port in ports[:most])
    return f"{shown} and {len(ports) - most} more" if len(ports) > most else shown or "none"
