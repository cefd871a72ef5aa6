"""The op tables of earlier revisions, put into today's terms by name.

An op that no single op of today stands for keeps a form of its own, which `upgrades` rewrites.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ttsim import ir
from ttsim.errors import FormatError
from ttsim.loader.forms import FORMS
from ttsim.loader.spelling import dtype_member
from ttsim.loader.wire import Record

# Tuning and bookkeeping that changed no value, and that upstream has dropped.
SKIPPED = {
    "AllToAllDispatchMetadataOp": ("drain_core",),
    "Conv2dConfig": (
        "always_preprocess_weights",
        "enable_split_reader",
        "enable_subblock_padding",
        "in_place",
        "input_channels_alignment",
        "preprocess_weights_on_device",
    ),
    "EmptyOp": ("num_shards", "strategy"),
    "FullOp": ("num_shards", "strategy"),
    "GroupNormOp": ("core_grid",),
    "MaxPool2dWithIndicesOp": ("in_place_halo",),
    "MoeComputeOp": ("bh_ring_size",),
    "PagedScaledDotProductAttentionDecodeOp": ("core_grid",),
    "Pool2dOp": ("in_place_halo",),
    "PrepareMoEComputeW0W1WeightsOp": ("bh_ring_size",),
    "PrepareMoEComputeW2WeightsOp": ("bh_ring_size",),
    "ReductionArgMaxOp": ("use_multicore",),
}
# Today's table for an old one, and the member that it stands for there.
_TABLES = {
    "ConstructTensorOp": ("EmptyOp", None),
    "MaxPool2dOp": ("Pool2dOp", "MaxPool2d"),
    "MorehCumSumOp": ("CumSumOp", None),
    "OnesOp": ("NamedFullOp", "Ones"),
    "ToDTypeOp": ("TypecastOp", None),
    "ZerosOp": ("NamedFullOp", "Zeros"),
}
_RENAMED = {
    "LinearOp": {"in0": "a", "in1": "b"},
    "MatmulOp": {"in0": "a", "in1": "b"},
    "ReduceScatterOp": {"scatter_split_dim": "scatter_dim", "math_op": "reduce_type"},
}
_POOL = {"reallocate_halo_output": True, "config_tensors_in_dram": False}
_UNTRANSPOSED = {"transpose_a": False, "transpose_b": False}
# What the runtime did before it had these fields.
_ASSUMED: Mapping[str, Mapping[str, Any]] = {
    "AllToAllCombineOp": {"output_shard_dim": 1},
    "LinearOp": _UNTRANSPOSED,
    "MatmulOp": _UNTRANSPOSED,
    "MaxPool2dWithIndicesOp": _POOL,
    "Pool2dOp": _POOL,
    "PrepareConvTranspose2dWeightsOp": {"output_padding": (0, 0)},
    "ReduceScatterOp": {"cluster_axis": 1},
    "ScatterOp": {"scatter_reduce_type": "Invalid"},
    "SliceOp": {"type": "SliceStaticOp"},
    "SoftmaxOp": {"numeric_stable": False},
}
_ELEMENTWISE_MEMBERS = {"Clamp": "ClampScalar", "Div": "Divide", "Power": "Pow"}
_ELEMENTWISE_OPERANDS = {
    "EltwiseUnaryOp": ("in",),
    "EltwiseUnaryCompositeOp": ("in",),
    "EltwiseQuantizationOp": ("in",),
    "EltwiseBinaryOp": ("lhs", "rhs"),
    "EltwiseBinaryCompositeOp": ("lhs", "rhs"),
    "TypecastOp": ("in",),
    "EltwiseTernaryWhereOp": ("first", "second", "third"),
}
_ELEMENTWISE_ALONE = {"Typecast": "TypecastOp", "Where": "EltwiseTernaryWhereOp"}
_WINDOW = {"kernel": "kernel_size", "stride": "stride", "padding": "padding", "dilation": "dilation"}


def modernise(fields: Record) -> None:
    """Today's tables pass through unchanged."""
    if fields.kind not in _EVER_CHANGED:
        return
    if fields.kind in _TABLES:
        fields.kind, member = _TABLES[fields.kind]
        fields.update({"type": member} if member else {})
    for old, new in _RENAMED.get(fields.kind, {}).items():
        if old in fields:
            fields[new] = fields.take(old)
    for name, value in _ASSUMED.get(fields.kind, {}).items():
        fields.setdefault(name, value)
    for restructure in _RESTRUCTURED.get(fields.kind, ()):
        restructure(fields)


def _elementwise(fields: Record) -> None:
    """One table held every elementwise op, with its operands in a list."""
    member = _ELEMENTWISE_MEMBERS.get(fields["type"], fields["type"])
    if member in _ELEMENTWISE_ALONE:
        fields.kind = _ELEMENTWISE_ALONE[fields.take("type")]
    else:
        families = ((table, FORMS[table]) for table in _ELEMENTWISE_OPERANDS)
        found = (table for table, family in families if member in family)
        fields.kind, fields["type"] = next(found, "EltwiseBinaryCompositeOp"), member
    names, operands = _ELEMENTWISE_OPERANDS[fields.kind], fields.take("ins")
    if len(operands) != len(names):
        raise FormatError(f"the elementwise op {member} has {len(operands)} operands; expected {len(names)}")
    fields.update(zip(names, operands, strict=True))
    _indexless_scatter(fields)


def _indexless_scatter(fields: Record) -> None:
    if fields.get("type") == "Scatter":
        fields.kind = "IndexlessScatter"
        del fields["type"]


def _window(fields: Record) -> None:
    """Heights and widths had a field each."""
    for prefix, name in _WINDOW.items():
        if f"{prefix}_height" in fields:
            fields[name] = fields.take(f"{prefix}_height"), fields.take(f"{prefix}_width")


def _convolution_config(fields: Record) -> None:
    config = fields.get("conv2d_config", {})
    if "dtype" in config:
        fields.setdefault("output_dtype", config.pop("dtype"))
    if isinstance(config.get("core_grid"), bool):
        del config["core_grid"]
    if isinstance(config.get("activation"), str) and (name := config.pop("activation")):
        config["activation"] = {"op_type": name, "params": ()}


def _preparation(fields: Record) -> None:
    """The activations' type, which only decides padding, was taken to be bfloat16."""
    fields.setdefault("input_dtype", "BFloat16")


def _pool(fields: Record) -> None:
    if fields["type"] == "AvgPool2d":
        fields.setdefault("count_include_pad", True)


def _constant(fields: Record) -> None:
    if "data" in fields:
        fields.update(input=fields.take("data"), input_dtype=dtype_member(fields["out"].type.dtype))


def _argmax(fields: Record) -> None:
    fields.setdefault("keep_dim", len(fields["out"].type.shape) == len(fields["in"].type.shape))


def _product(fields: Record) -> None:
    if fields.pop("all_dimensions", False):
        del fields["dim_arg"]


def _sparse_matmul(fields: Record) -> None:
    if fields.get("nnz") == 0:
        del fields["nnz"]


def _batch_norm(fields: Record) -> None:
    if fields.take("training"):
        fields.kind = "BatchNormTrainingOp"
    else:
        fields.kind = "BatchNormInferenceOp"
        del fields["momentum"]


def _cpu(fields: Record) -> None:
    if isinstance(fields.get("out"), ir.TensorRef):
        fields["outs"] = (fields.take("out"),)


def _told_by(field: str, kind: str, *, present: bool = True) -> Callable[[Record], None]:
    """For a table that kept its name when its meaning changed."""

    def restructure(fields: Record) -> None:
        if (field in fields) == present:
            fields.kind = kind

    return restructure


_RESTRUCTURED: Mapping[str, tuple[Callable[[Record], None], ...]] = {
    "BatchNormOp": (_batch_norm,),
    "BreakpointOp": (_told_by("result", "ForwardingBreakpoint"),),
    "CaptureOrExecuteTraceOp": (_told_by("allocate_slots_program_id", "SelfAllocatingTrace", present=False),),
    "ConstantOp": (_constant,),
    "Conv2dOp": (_window, _convolution_config),
    "ConvTranspose2dOp": (_convolution_config,),
    "CpuOp": (_cpu,),
    "EltwiseBinaryCompositeOp": (_indexless_scatter,),
    "EltwiseOp": (_elementwise,),
    "MemorySnapshotOp": (_told_by("result", "ForwardingMemorySnapshot"),),
    "MoeComputeOp": (_told_by("compute_only", "StagedMoeCompute"),),
    "PointToPointOp": (_told_by("send_coord", "CopyingPointToPoint"),),
    "Pool2dOp": (_window, _pool),
    "PrepareConv2dBiasOp": (_convolution_config, _preparation),
    "PrepareConv2dWeightsOp": (_convolution_config, _preparation),
    "ReductionArgMaxOp": (_argmax,),
    "ReductionProdOp": (_product,),
    "SparseMatmulOp": (_sparse_matmul,),
}
_EVER_CHANGED = {*_TABLES, *_RENAMED, *_ASSUMED, *_RESTRUCTURED}
