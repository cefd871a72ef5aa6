"""Ops that the user defines, as NumPy functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ttsim.errors import InputError
from ttsim.graph.functions import on_host
from ttsim.graph.value import Value
from ttsim.ir import Op, TensorRef
from ttsim.ops.formats import element_of
from ttsim.ops.registry import DEFINITIONS, Context, Definition

Implementations = Mapping[str, Callable[..., Any]]


class Supplied(Definition):
    """`function(**operands, **attributes)` gives one chip's results as arrays.

    It may write to the operands that the op updates in place, which for an op without results are all of them.
    """

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> Supplied:
        if not callable(function):
            raise InputError(f"the implementation of {name} must be a function, not {type(function).__name__}")
        mutates = DEFINITIONS[name].mutates if name in DEFINITIONS else ()
        return cls(function, mutates=mutates)

    def objections(self, op: Op) -> Iterator[str]:
        return iter(())

    def written(self, op: Op) -> list[TensorRef]:
        return super().written(op) or list(op.inputs())

    def apply(self, on: Context, values: Sequence[Value]) -> list[Value]:
        op, written = on.op, self.written(on.op)
        inputs, updated = list(op.inputs()), written[len(op.results) :]

        def run(*given: np.ndarray) -> tuple[np.ndarray, ...]:
            # Copies, since the function may keep or change them.
            arrays = {ref: array.copy() for ref, array in zip(inputs, given, strict=True)}
            operands = {
                name: arrays[operand] if isinstance(operand, TensorRef) else tuple(map(arrays.get, operand))
                for name, operand in op.operands.items()
            }
            returned = self.function(**operands, **op.attributes)
            return *_checked(op, returned), *(arrays[ref] for ref in updated)

        operands = [value.reshape(*ref.type.shape) for value, ref in zip(values, inputs, strict=True)]
        results = on_host(run, operands, [(ref.type.shape, element_of(ref.type.dtype)) for ref in written])
        return [on.rounded(value, ref.type.dtype) for value, ref in zip(results, written, strict=True)]


def _checked(op: Op, returned: Any) -> list[np.ndarray]:
    several = isinstance(returned, tuple | list)
    arrays = [np.asarray(item) for item in (returned if several else [] if returned is None else [returned])]
    declared = [ref.type for ref in op.results]
    if [array.shape for array in arrays] != [type.shape for type in declared] or any(
        array.dtype.kind not in ("biuf" if type.dtype.is_float else "biu")
        for array, type in zip(arrays, declared, strict=True)
    ):
        given = ", ".join("x".join([*map(str, array.shape), array.dtype.name]) for array in arrays)
        raise InputError(
            f"the implementation of {op.name} returned {given or 'nothing'}, "
            f"but the binary declares {', '.join(map(str, declared)) or 'no results'}"
        )
    return arrays
