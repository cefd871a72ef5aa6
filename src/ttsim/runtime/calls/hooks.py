"""Callbacks around each op, which can read and replace its tensors."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ttsim.errors import InputError
from ttsim.graph.nodes import Element
from ttsim.graph.value import Value, whole
from ttsim.ir import Op, Port, TensorRef
from ttsim.runtime.calls.arrays import viewed
from ttsim.runtime.dispatch.actions import Compute, Import
from ttsim.runtime.dispatch.distribution import Chip, Distribution, place_of
from ttsim.runtime.execution.executor import Interceptor, Perform
from ttsim.runtime.execution.script import Action
from ttsim.runtime.execution.storage import Storage, to_numpy


@dataclass(frozen=True, slots=True)
class _Spread:
    """Writes a value out in order, as 32-bit elements."""

    op = None

    def __call__(self, values: Sequence[Value]) -> list[Value]:
        return [values[0].copied(Element.F32 if values[0].element.is_float else None)]


def array_of(value: Value, perform: Perform) -> np.ndarray:
    """With the mesh's two axes first. It may be the value's own memory."""
    if not (isinstance(value.node, Storage) and value.is_whole and value.element is not Element.BF16):
        (value,) = perform(_Spread(), [value], 1)
    return to_numpy(value)


def value_of(array: np.ndarray) -> Value:
    """The reverse of `array_of`. The array must not change afterwards."""
    return whole(Storage(Element.of(array.dtype), array.size, np.ascontiguousarray(array), shared=True), array.shape)


def selects(pattern: str, name: str, location: str, number: int | None) -> bool:
    """A pattern is a number, a range such as 10-20, a name with or without its dialect, or part of a location.

    Names and locations take the wildcards * and ?.
    """
    if numbers := re.fullmatch(r"#?([0-9]{1,12})(?:-([0-9]{1,12}))?", pattern):
        return number is not None and int(numbers[1]) <= number <= int(numbers[2] or numbers[1])
    glob = pattern.replace("[", "[[]")
    # A pattern that ends in a digit ends with its number, so that line 12 is not line 120.
    endings = ("", "[!0-9]*") if pattern[-1:].isdigit() else ("*",)
    in_location = bool(pattern) and any(fnmatchcase(location, f"*{glob}{ending}") for ending in endings)
    return in_location or fnmatchcase(name, glob) or fnmatchcase(name, f"ttnn.{glob}")


class HookedTensor:
    """An operand or result. `type` is what one chip holds. Nothing is copied until it is asked for."""

    def __init__(self, name: str, ref: TensorRef, value: Value, action: Compute, perform: Perform) -> None:
        self.name = name
        self.type = ref.type
        self._ref = ref
        self._value = value
        self._on = action.on
        self._perform = perform
        self._is_settled = False

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"

    def on_chip(self, chip: Chip = 0) -> np.ndarray:
        """A copy of what one chip holds. A chip is its (row, column), or its number in row-major order."""
        return self._pieces()[(*place_of(chip, self._on.mesh), ...)].astype(self._dtype)

    def on_chips(self) -> np.ndarray:
        """A copy of what every chip holds, along a leading axis in row-major order."""
        return self._pieces().astype(self._dtype, order="C").reshape(math.prod(self._on.mesh), *self.type.shape)

    def replace(self, array: Any, chip: Chip | None = None) -> None:
        """Put an array, rounded to the declared type, on one chip or on all. `on_chips`'s shape gives each its own."""
        op, mesh, shape = self._on.op, self._on.mesh if chip is None else (1, 1), self.type.shape
        title = f"{self.name} of {op.name}" + (f" at {op.location}" if op.location else "")
        if self._is_settled:
            raise InputError(f"it is too late to replace {title}: operands change in `before`, and results in `after`")
        try:
            copies = Distribution.of(title, shape, shape, mesh, (None, None))
            given = viewed(array, Port(title, self._ref, shape), copies, ideal=self._on.ideal)
        except InputError as error:
            raise InputError(f"a replacement for {str(error).removeprefix('input ')}") from None
        (value,) = self._perform(Import(self.type.dtype, self._on.ideal, keeps=True), [given], 1)
        if chip is not None:
            pieces = self._pieces().copy()
            pieces[place_of(chip, self._on.mesh)] = array_of(value, self._perform)[0, 0]
            value = value_of(pieces)
            if self._value.element is Element.BF16 and not self._on.ideal:
                value = value_of(pieces.astype(Element.BF16.dtype))
        self._value = value

    def settle(self) -> Value:
        self._is_settled = True
        return self._value

    @property
    def _dtype(self) -> str:
        return "float32" if self.type.dtype.is_float else self.type.dtype.numpy_name

    def _pieces(self) -> np.ndarray:
        array = array_of(self._value, self._perform)
        return np.broadcast_to(array.reshape(array.shape[:2] + self.type.shape), self._on.mesh + self.type.shape)


@dataclass
class HookedOp:
    """`number` counts the ops that the call has computed. `results` end with the operands written in place."""

    name: str
    location: str
    number: int
    attributes: Mapping[str, Any]
    operands: tuple[HookedTensor, ...]
    results: tuple[HookedTensor, ...] = field(default=())

    def matches(self, pattern: str) -> bool:
        """By the rules of the command line's `--dump`."""
        return selects(pattern, self.name, self.location, self.number)


@runtime_checkable
class Intercepting(Protocol):
    """What a model needs of its hooks."""

    def for_call(self) -> Interceptor: ...


@dataclass(frozen=True)
class Hooks:
    """For `ttsim.load(..., hooks=)`. Each function is called with a `HookedOp`, for every op that is computed."""

    before: Callable[[HookedOp], object] | None = None
    after: Callable[[HookedOp], object] | None = None

    def __post_init__(self) -> None:
        for hook in (self.before, self.after):
            if hook is not None and not callable(hook):
                raise InputError(f"a hook must be a function, not {type(hook).__name__}")

    def for_call(self) -> Interceptor:
        numbers = itertools.count()

        def intercept(action: Action, values: list[Value], count: int, perform: Perform) -> list[Value]:
            if not isinstance(action, Compute):
                return perform(action, values, count)

            def hooked(names: Sequence[str], refs: Sequence[TensorRef], given: list[Value]) -> tuple[HookedTensor, ...]:
                return tuple(HookedTensor(*each, action, perform) for each in zip(names, refs, given, strict=False))

            op, written = action.op, action.definition.written(action.op)
            operands = hooked(operand_names(op), list(op.inputs()), values)
            event = HookedOp(op.name, op.location, next(numbers), op.attributes, operands)
            results = perform(action, _after_hook(self.before, event, operands, values), count)
            event.results = hooked([f"result {number}" for number in range(len(written))], written, results)
            return _after_hook(self.after, event, event.results, results)

        return intercept


def _after_hook(
    hook: Callable[[HookedOp], object] | None, event: HookedOp, tensors: Sequence[HookedTensor], values: list[Value]
) -> list[Value]:
    """The values beyond the tensors are tokens, which keep ops on the host in order."""
    if hook:
        hook(event)
    return [tensor.settle() for tensor in tensors] + values[len(tensors) :]


def operand_names(op: Op) -> list[str]:
    """One for each of `op.inputs()`."""
    names = []
    for name, operand in op.operands.items():
        names += [name] if isinstance(operand, TensorRef) else [f"{name}[{index}]" for index in range(len(operand))]
    return names
