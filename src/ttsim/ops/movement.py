"""Ops that change where values lie, or their type, and nothing else."""

from __future__ import annotations

from ttsim.graph import functions
from ttsim.graph.nodes import Element
from ttsim.graph.value import Value, apply
from ttsim.ir import TILE, DType, Op, TensorType
from ttsim.ops.formats import element_of
from ttsim.ops.registry import Context, op, require
from ttsim.ops.signature import results_like, typed


def _types(op: Op) -> tuple[TensorType, TensorType]:
    return next(op.inputs()).type, op.results[0].type


def _if_unchanged(op: Op) -> str | None:
    before, after = _types(op)
    return "input" if before == after else None


def _if_pages_unchanged(op: Op) -> str | None:
    """When TT-NN's reshape is a view."""
    before, after = _types(op)
    if (before.size, before.dtype, before.tiled) != (after.size, after.dtype, after.tiled):
        return None
    places = [memory and (memory.buffer_type, memory.shard_spec is None) for memory in (before.memory, after.memory)]
    (old_rows, old_width), (new_rows, new_width) = ((1, 1, *type.shape)[-2:] for type in (before, after))
    rows_agree = not before.tiled or old_rows == new_rows or old_rows % TILE == new_rows % TILE == 0
    return "input" if places[0] == places[1] and old_width == new_width and rows_agree else None


@op("ttnn.to_memory_config", "ttnn.to_device", "ttnn.from_device", shares=_if_unchanged)
def move(on: Context, input: Value) -> Value:
    results_like(on, "input")
    return input


@op("ttnn.to_layout", shares=_if_unchanged)
@op("ttnn.assign")
def convert(on: Context, input: Value) -> Value:
    """The declared result says it all."""
    return input


@op("ttnn.bitcast_convert")
def bitcast_convert(on: Context, input: Value) -> Value:
    before, after = on.type_of("input").dtype, on.result.dtype
    plain = not (before.is_block_float or after.is_block_float)
    require(plain and before.itemsize == after.itemsize > 1, f"it cannot read {before} as {after}", "operand-type")
    if before is after:
        return input
    if before is DType.BF16:
        return apply("shift_right", input.as_bfloat16().copied(Element.U32), 16)
    if after is DType.BF16:
        return apply("shift_left", input, 16).copied(Element.BF16)
    return input.copied(element_of(after))


@op("ttnn.copy", mutates=["dst"], replaces=True)
def copy(on: Context, src: Value, dst: Value) -> Value:
    return src


@op("ttnn.write_tensor", mutates=["device_tensor"], replaces=True, tuning=["blocking", "cq_id"])
def write_tensor(on: Context, host_tensor: Value, device_tensor: Value) -> Value:
    typed(on, [on.type_of("device_tensor").dtype], "host_tensor")
    return host_tensor


@op("ttnn.reshape", shares=_if_pages_unchanged)
def reshape(on: Context, input: Value) -> Value:
    results_like(on, "input")
    return input.reshape(*on.result.shape)


@op("ttnn.permute", tuning=["pad_value"])
def permute(on: Context, input: Value, *, permutation: tuple[int, ...]) -> Value:
    results_like(on, "input")
    return input.permute(*permutation)


@op("ttnn.transpose")
def transpose(on: Context, input: Value, *, dim0: int, dim1: int) -> Value:
    results_like(on, "input")
    return input.swapaxes(dim0, dim1)


@op("ttnn.concat")
def concat(on: Context, inputs: tuple[Value, ...], *, dim: int) -> Value:
    require(inputs, "it has no operands")
    dtypes = {ref.type.dtype for ref in on.op.inputs()}
    require(
        dtypes == {on.result.dtype}, f"it cannot join {' and '.join(sorted(dtypes))} into {on.result}", "operand-type"
    )
    return functions.concatenate(inputs, dim)


@op("ttnn.slice_static")
def slice_static(
    on: Context, input: Value, *, begins: tuple[int, ...], ends: tuple[int, ...], step: tuple[int, ...]
) -> Value:
    results_like(on, "input")
    require(len(begins) == len(ends) == len(step) == input.rank, f"its bounds do not match the shape {input.shape}")
    for axis, bounds in enumerate(zip(begins, ends, step, strict=True)):
        input = input.along(axis, *bounds)
    return input


@op("ttnn.pad", tuning=["use_multicore"])
def pad(on: Context, input: Value, *, padding: tuple[int, ...], value: float) -> Value:
    results_like(on, "input")
    require(len(padding) == 2 * input.rank, f"its padding does not match the shape {input.shape}")
    return functions.pad(input, list(zip(padding[::2], padding[1::2], strict=True)), value)


@op("ttnn.repeat")
def repeat(on: Context, input: Value, *, repeat_dims: tuple[int, ...]) -> Value:
    results_like(on, "input")
    input = input.reshape(*(1,) * (len(repeat_dims) - input.rank), *input.shape)
    for axis, times in enumerate(repeat_dims, -len(repeat_dims)):
        input = input.repeat(axis, times, interleave=False)
    return input


@op("ttnn.repeat_interleave")
def repeat_interleave(on: Context, input: Value, *, repeats: int, dim: int) -> Value:
    results_like(on, "input")
    return input.repeat(dim, repeats, interleave=True)
