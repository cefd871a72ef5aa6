"""Ops from their tables."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from ttsim import ir
from ttsim.errors import FormatError, UnsupportedError
from ttsim.loader.attributes import attribute
from ttsim.loader.builds import Build
from ttsim.loader.descriptors import Types
from ttsim.loader.forms import FORMS, OLD_FORMS, Form
from ttsim.loader.locations import describe
from ttsim.loader.old_tables import modernise
from ttsim.loader.spelling import dtype
from ttsim.loader.wire import Record

SKIPPED = {
    "Operation": ("debug_info",),
    # Kernels for the cores themselves, which an op-level simulator cannot run.
    "GenericOp": ("additional_args", "program"),
}
_NOT_TENSORS = ("device", "semaphore", "semaphore_inputs", "cross_device_semaphore")
_PARAMETER_GROUPS = ("params", "extra_params")
_RESULT_FIELDS = ("dtype", "output_dtype", "layout", "memcfg", "memory_config", "output_memory_config", "shape", "size")
# Commits that changed a meaning, but no schema.
_REDUCE_SCATTER_ALWAYS_SUMS = "b72940885f"
_CPU_RETURNS_OUTPUTS = "175c33bd68"


class OpReader:
    """Reads the ops of one program, in order."""

    def __init__(self, types: Types, libraries: Mapping[int, bytes], build: Build) -> None:
        self._build = build
        self._types = types
        self._libraries = libraries
        self._describe = cache(describe)
        # By id, the results whose op overrules their descriptor: the type described, and the tensor as it really is.
        self._overruled: dict[int, tuple[ir.TensorType, ir.TensorRef]] = {}

    def op(self, operation: Record) -> ir.Op:
        fields: Record = operation.take("type")
        location = self._describe(operation.pop("loc_info", ""))
        operation.finish()
        modernise(fields)
        form = _form_of(fields)
        for group in _PARAMETER_GROUPS:
            if group in fields:
                fields.update(fields.pop(group))

        operands: dict[str, ir.TensorRef | tuple[ir.TensorRef, ...]] = {}
        for name, field, optional in form.operands:
            if optional and not isinstance(fields.get(field), ir.TensorRef):
                continue
            operands[name] = self._operand(fields.take(field), form, name)
        attributes = {
            name: _plain(attribute(field, fields.take(field)), form, name)
            for name, field, optional in form.attributes
            if not optional or field in fields
        }
        results: list[ir.TensorRef] = []
        for _, field, optional in form.results:
            result = fields.pop(field, ()) if optional else fields.take(field)
            results += [result] if isinstance(result, ir.TensorRef) else result

        for result in results:  # Early revisions gave a result the id of its destination.
            self._overruled.pop(result.id, None)
        if fields:
            for field in (*form.ignored, *_NOT_TENSORS):
                fields.pop(field, None)
            stated = {field: fields.take(field) for field in _RESULT_FIELDS if field in fields}
            # One memory config cannot describe several results; the op derives theirs, as the compiler did.
            if stated and len(results) == 1:
                results[0] = self._overrule(results[0], stated, form)
            fields.finish()
        if form.name == "ttnn.constant":
            _check_constant(results[0].type, **attributes)
        op = ir.Op(form.name, operands, tuple(results), attributes, location)
        if form.name == "ttnn.reduce_scatter" and not self._build.includes(_REDUCE_SCATTER_ALWAYS_SUMS):
            _check_sum(op)
        # The default block became one tile on the day that this table arrived.
        if form.name == "ttnn.conv3d" and "RMSNormPreAllGatherOp" not in self._build.layout:
            return replace(op, attributes={"conv3d_config": {"c_in_block": 0}, **attributes})
        return self._cpu(op) if form.name == "ttnn.cpu" else op

    def _cpu(self, op: ir.Op) -> ir.Op:
        library, returns_outputs = op.attributes["library"], self._build.includes(_CPU_RETURNS_OUTPUTS)
        if library not in self._libraries:
            raise FormatError(f"ttnn.cpu calls into library {library}, which is missing")
        inputs = tuple(op.inputs())
        if not returns_outputs:
            count = max(len(inputs) - len(op.results), 0)
            inputs, destinations = inputs[:count], inputs[count:]
            if [str(ref.type) for ref in destinations] != [str(ref.type) for ref in op.results]:
                raise FormatError("ttnn.cpu writes into its last operands, but they differ from its results")
        attributes = {**op.attributes, "library": self._libraries[library], "returns_outputs": returns_outputs}
        return replace(op, operands={"inputs": inputs}, attributes=attributes)

    def actual(self, refs: Iterable[ir.TensorRef]) -> tuple[ir.TensorRef, ...]:
        """These tensors with the types that the ops so far really gave them."""
        return tuple(map(self._actual, refs))

    def _actual(self, ref: ir.TensorRef) -> ir.TensorRef:
        described, actual = self._overruled.get(ref.id, (None, ref))
        return actual if ref.type is described else ref

    def _operand(self, value: Any, form: Form, name: str) -> ir.TensorRef | tuple[ir.TensorRef, ...]:
        if isinstance(value, ir.TensorRef):
            return self._actual(value)
        if isinstance(value, tuple) and name.startswith("inputs"):
            return self.actual(value)
        raise FormatError(f"{form.name} has no tensor for its operand {name}")

    def _overrule(self, result: ir.TensorRef, stated: dict[str, Any], form: Form) -> ir.TensorRef:
        """The runtime passes an op's own fields to TT-NN, so they win over the result's descriptor."""
        described = result.type
        element, tiled, memory = described.dtype, described.tiled, described.memory
        for field, value in stated.items():
            if field in ("shape", "size"):
                _check_shape(value, described, form)
            elif field == "layout":
                tiled = {"Tile": True, "RowMajor": False}.get(value, tiled)
            elif field.endswith("dtype"):
                element = dtype(value)
            elif memory and value:
                memory = value
        actual = ir.TensorRef(result.id, self._types.tensor(described.shape, element, tiled, memory))
        if actual.type is not described:
            self._overruled[result.id] = described, actual
        return actual


def _form_of(fields: Record) -> Form:
    form = FORMS.get(fields.kind) or OLD_FORMS.get(fields.kind)
    if form is None:
        raise UnsupportedError(f"ttsim does not know the op {fields.kind}")
    if isinstance(form, Form):
        return form
    member = fields.take("type")
    if member not in form:
        raise UnsupportedError(f"ttsim does not know the op {member} of {fields.kind}")
    return form[member]


def _plain(value: Any, form: Form, name: str) -> Any:
    """A union can hold a tensor where the op's kind calls for numbers."""
    if isinstance(value, ir.TensorRef):
        raise FormatError(f"{form.name} has a tensor for its attribute {name}")
    return value


def _check_shape(shape: ir.Shape, result: ir.TensorType, form: Form) -> None:
    same_rank = len(shape) == len(result.shape)
    if not same_rank or any(stated not in (-1, size) for stated, size in zip(shape, result.shape, strict=True)):
        raise FormatError(f"{form.name} states a shape that differs from that of its result, {result}")


def _check_sum(op: ir.Op) -> None:
    kind = op.attributes["reduce_type"]
    if kind != "sum":
        raise UnsupportedError(f"{op.name} has the reduce type {kind}, which its runtime passed on; ttsim only sums")


def _check_constant(result: ir.TensorType, value: bytes, value_dtype: ir.DType) -> None:
    if value_dtype.is_block_float:
        plain = ", ".join(each for each in ir.DType if not each.is_block_float)
        raise UnsupportedError(f"ttnn.constant holds {value_dtype} data; expected one of {plain}")
    expected = result.size * value_dtype.itemsize
    if len(value) != expected:
        raise FormatError(f"ttnn.constant of {result} holds {len(value):,} bytes; expected {expected:,}")
