"""Op definitions, and the shared code that calls one: it binds operands, checks results and rounds them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

from ttsim.device.memory import Usage
from ttsim.errors import DeviceFault
from ttsim.graph.nodes import Put
from ttsim.graph.value import ShapeError, Value
from ttsim.ir import Arch, BufferType, ChipDesc, DType, Op, TensorRef, TensorType
from ttsim.ops import configs, formats
from ttsim.ops.host_access import HostAccess

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Numerics(StrEnum):
    DEVICE = "device"
    EXACT = "exact"
    IDEAL = "ideal"


class Context(NamedTuple):
    """What a definition knows besides its operands and attributes."""

    op: Op
    numerics: Numerics
    chip: ChipDesc
    mesh: tuple[int, int]
    host: HostAccess
    usage: tuple[tuple[BufferType, Usage], ...] = ()  # Only for a memory snapshot.
    only_counted: bool = False  # The graph is measured and never run, so it need not be cut to fit a cache.

    @property
    def arch(self) -> Arch:
        return self.chip.arch

    @property
    def exact(self) -> bool:
        return self.numerics is Numerics.EXACT

    @property
    def result(self) -> TensorType:
        return self.op.results[0].type

    @property
    def ideal(self) -> bool:
        return self.numerics is Numerics.IDEAL

    def type_of(self, operand: str) -> TensorType:
        ref = self.op.operands[operand]
        assert isinstance(ref, TensorRef)
        return ref.type

    def rounded(self, value: Value, dtype: DType, *, ties: str = "even", on_host: bool = False) -> Value:
        return formats.convert(value, dtype, ideal=self.ideal, ties=ties, on_host=on_host)


def require(condition: object, reason: str, rule: str = "invalid-op") -> None:
    """What the real op checks, or silently relies on."""
    if not condition:
        raise DeviceFault(reason, rule)


@dataclass(frozen=True, eq=False)
class Definition:
    """`function(on, **operands, **attributes)` gives the results, and then the new value of each operand it `mutates`.

    `tuning` attributes change no value, and are not passed. `shares` names the operand whose buffer the result is on
    the card, if any: as a view that needs no work or, with `overwrites`, as the place that the result is written to.
    An op that `replaces` what it mutates sets that whole, from its first operand, and never reads the old value.
    An `ordered` op acts on the host. It takes a `token` and gives a new one last, which keeps such ops in order.
    """

    function: Callable[..., Any]
    tuning: frozenset[str] = frozenset()
    mutates: tuple[str, ...] = ()
    replaces: bool = False
    shares: Callable[[Op], str | None] | None = None
    overwrites: bool = False
    ordered: bool = False
    parameters: frozenset[str] = frozenset()
    required: frozenset[str] = frozenset()

    def objections(self, op: Op) -> Iterator[str]:
        """Why this op cannot run, as far as names tell."""
        for name in sorted(op.attributes.keys() & self.parameters):
            yield from (f"{op.name} with {part}" for part in configs.unknown_parts(name, op.attributes[name]))
        given = op.operands.keys() | op.attributes.keys()
        for name in sorted(given - self.parameters - self.tuning):
            yield f"{op.name} with {name}"
        for name in sorted(self.required - given):
            yield f"{op.name} without {name}"

    def written(self, op: Op) -> list[TensorRef]:
        if not self.mutates:
            return list(op.results)
        mutated = (op.operands[name] for name in self.mutates if name in op.operands)
        return [*op.results, *(ref for ref in mutated if isinstance(ref, TensorRef))]

    def apply(self, on: Context, values: Sequence[Value]) -> list[Value]:
        """From the values of `op.inputs()` to those of `written(op)`."""
        op, remaining = on.op, iter(values)
        operands: list[tuple[Value, TensorType]] = []
        arguments = {name: value for name, value in op.attributes.items() if name not in self.tuning}
        try:
            for name, operand in op.operands.items():
                refs = (operand,) if isinstance(operand, TensorRef) else operand
                # Views share a buffer, so its value may come in another view's shape.
                shaped = tuple(next(remaining).reshape(*ref.type.shape) for ref in refs)
                operands += zip(shaped, (ref.type for ref in refs), strict=True)
                arguments[name] = shaped[0] if isinstance(operand, TensorRef) else shaped
            if self.ordered:
                arguments["token"] = next(remaining)
            returned = self.function(on, **arguments)
            results, refs = [returned] if isinstance(returned, Value) else list(returned), tuple(self.written(op))
            token = [results.pop()] if self.ordered else []
            require(len(results) == len(refs), f"it gives {len(results)} results, but {len(refs)} are declared")
            return [
                _as_declared(on, value, ref.type, operands) for value, ref in zip(results, refs, strict=True)
            ] + token
        except ShapeError as error:
            raise DeviceFault(str(error), "shape") from None


def _as_declared(on: Context, value: Value, declared: TensorType, operands: list[tuple[Value, TensorType]]) -> Value:
    if value.shape != declared.shape:
        raise DeviceFault(f"its result has the shape {value.shape}, but is declared as {declared}", "declared-type")
    if any(value is operand and type.dtype is declared.dtype for operand, type in operands):
        return value
    if declared.dtype.is_block_float and isinstance(value.node, Put):
        return value  # Whole rows, rounded by the op: rounding again would rewrite all of a cache for each update.
    return on.rounded(value, declared.dtype, on_host=not declared.memory)


DEFINITIONS: dict[str, Definition] = {}


def op(
    *names: str,
    tuning: Sequence[str] = (),
    mutates: Sequence[str] = (),
    replaces: bool = False,
    shares: Callable[[Op], str | None] | None = None,
    overwrites: bool = False,
    ordered: bool = False,
) -> Callable[[_Function], _Function]:
    """Define the ops with these names. The function's parameters, after the context, are the dialect's names."""

    def register(function: _Function) -> _Function:
        parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "token"][1:]
        required = frozenset(parameter.name for parameter in parameters if parameter.default is parameter.empty)
        known = frozenset(parameter.name for parameter in parameters)
        for name in names:
            DEFINITIONS[name] = Definition(
                function, frozenset(tuning), tuple(mutates), replaces, shares, overwrites, ordered, known, required
            )
        return function

    return register
