"""One op of each family, at odd shapes that grow with `n`, and the same in PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ttsim.ir import DType

HIFI4 = {"math_fidelity": "hifi4", "fp32_dest_acc_en": True}


ADAMW = {
    "lr": 1e-3,
    "beta1": 0.9,
    "beta2": 0.99,
    "beta1_pow": 0.9,
    "beta2_pow": 0.99,
    "epsilon": 1e-8,
    "weight_decay": 0.01,
}


class Case(NamedTuple):
    """`in_torch` takes the module and the arrays among `arguments`. With no results, the first is updated."""

    op: str
    arguments: dict
    in_torch: Callable
    results: tuple = (DType.BF16,)


def floats(*shape, scale=1.0):
    return (np.random.default_rng(sum(shape)).standard_normal(shape, np.float32) * scale).astype(ml_dtypes.bfloat16)


def indices(limit, *shape, dtype=np.uint32):
    return np.random.default_rng(0).integers(0, limit, shape, dtype)


def _image(x, side):
    """PyTorch's view of a flat image, with channels last in memory."""
    return x.view(1, side, side, -1).permute(0, 3, 1, 2)


def _flat(image):
    return image.permute(0, 2, 3, 1).flatten(1, 2)[None]


def _convolution(name, side, channels, groups, in_torch, **more):
    window = {"kernel_size": (3, 3), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": groups}
    sizes = {
        "batch_size": 1,
        "input_height": side,
        "input_width": side,
        "in_channels": channels,
        "out_channels": channels,
    }
    tensors = {
        "input": floats(1, 1, side * side, channels),
        "weight": floats(channels, channels // groups, 3, 3, scale=0.1),
    }
    arguments = {**tensors, **window, **sizes, "compute_config": HIFI4, **more}
    return Case(name, arguments, lambda t, x, w: _flat(in_torch(t.nn.functional, _image(x, side), w)))


def _pool(name, side, channels):
    sizes = {"batch_size": 1, "input_height": side, "input_width": side, "channels": channels}
    window = {"kernel_size": (3, 3), "stride": (2, 2), "padding": (1, 1), "dilation": (1, 1)}
    arguments = {"input": floats(1, 1, side * side, channels), **sizes, **window}
    return Case(name, arguments, lambda t, x: _flat(getattr(t.nn.functional, name)(_image(x, side), 3, 2, 1)))


def _rotated(t, x, cos, sin):
    return x * cos + t.cat([-x[..., 32:], x[..., :32]], -1) * sin


def _attention(t, *tensors, **options):
    return t.nn.functional.scaled_dot_product_attention(*tensors, enable_gqa=True, **options)


def _adamw(t, *tensors):
    rates = {name: ADAMW[name] for name in ("lr", "beta1", "beta2", "weight_decay")}
    t._fused_adamw_(
        *([tensor] for tensor in tensors), [], [t.ones(())], **rates, eps=1e-8, amsgrad=False, maximize=False
    )


def _store(cache, where, values):
    cache[where] = values


def cases(n):
    """With `n` = 1 a tensor has some thousand elements, and with 30 some million."""
    rows, columns, side, channels, length = 33 * n + 2, 70 * n + 1, 4 * n + 3, 24 + n, 32 * n
    x, row, image = floats(rows, columns), floats(columns), floats(1, 1, side * side, 4 * channels)
    heads, cache, gain = floats(1, 12, rows, 64), floats(5, 3, length, 64), floats(1, 4 * channels, 1, 1)
    places, few = indices(columns, rows, columns // 3), {"query": floats(1, 5, 12, 64), "key": cache, "value": cache}
    wide = x.astype(np.float32)
    keys = {"key": heads[:, :4], "value": heads[:, 4:8]}
    return {
        "relu": Case("relu", {"input": x}, lambda t, x: x.relu()),
        "exp": Case("exp", {"input": x}, lambda t, x: x.exp()),
        "gelu": Case("gelu", {"input": x}, lambda t, x: t.nn.functional.gelu(x)),
        "sin_f32": Case("sin", {"input": wide}, lambda t, x: x.sin(), (DType.F32,)),
        "add": Case("add", {"lhs": x, "rhs": row}, lambda t, x, y: x + y),
        "where": Case(
            "where",
            {"first": (x > 0).astype(x.dtype), "second": x, "third": -x},
            lambda t, c, x, y: t.where(c != 0, x, y),
        ),
        "typecast": Case("typecast", {"input": wide}, lambda t, x: x.bfloat16()),
        "transpose": Case("permute", {"input": x, "permutation": (1, 0)}, lambda t, x: x.T.contiguous()),
        "repeat": Case(
            "repeat_interleave", {"input": heads, "repeats": 3, "dim": 1}, lambda t, x: x.repeat_interleave(3, 1)
        ),
        "pad": Case(
            "pad",
            {"input": x, "padding": (1, 2, 3, 4), "value": 0.0},
            lambda t, x: t.nn.functional.pad(x, (3, 4, 1, 2)),
        ),
        "sum_rows": Case("sum", {"input": x, "dim_arg": (1,), "keep_dim": False}, lambda t, x: x.sum(1)),
        "max_columns": Case("max", {"input": x, "dim_arg": (0,), "keep_dim": False}, lambda t, x: x.amax(0)),
        "argmax": Case("argmax", {"input": x, "dim": 1, "keep_dim": False}, lambda t, x: x.argmax(1), (DType.U32,)),
        "cumsum": Case("cumsum", {"input": x, "dim": 1}, lambda t, x: x.cumsum(1)),
        "sort": Case("sort", {"input": x, "dim": 1}, lambda t, x: x.sort(dim=1, stable=True), (DType.BF16, DType.U32)),
        "topk": Case("topk", {"input_tensor": x, "k": 7}, lambda t, x: x.topk(7), (DType.BF16, DType.U32)),
        "embedding": Case(
            "embedding", {"input": indices(rows, 3, rows // 2), "weight": x}, lambda t, i, w: t.embedding(w, i)
        ),
        "gather": Case("gather", {"input": x, "index": places, "dim": 1}, lambda t, x, i: x.gather(1, i)),
        "scatter": Case(
            "scatter",
            {"input": x, "index": places, "source": x[:, : columns // 3], "dim": 1, "scatter_reduce_type": "sum"},
            lambda t, x, i, s: x.scatter_add(1, i, s),
        ),
        "softmax": Case("softmax", {"input": x, "dimension": 1, "numericStable": True}, lambda t, x: x.softmax(1)),
        "layer_norm": Case(
            "layer_norm",
            {"input": x, "weight": row, "bias": row, "epsilon": 1e-5},
            lambda t, x, w, b: t.layer_norm(x, w.shape, w, b),
        ),
        "rms_norm": Case(
            "rms_norm", {"input": x, "weight": row, "epsilon": 1e-5}, lambda t, x, w: t.rms_norm(x, w.shape, w, 1e-5)
        ),
        "group_norm": Case(
            "group_norm",
            {"input": image, "num_groups": 4, "epsilon": 1e-5},
            lambda t, x: _flat(t.group_norm(_image(x, side), 4)),
        ),
        "batch_norm": Case(
            "batch_norm_inference",
            {
                "input": floats(1, 4 * channels, side, side),
                "running_mean": gain,
                "running_var": abs(gain) + gain.dtype.type(1),
                "epsilon": 1e-5,
            },
            lambda t, x, mean, variance: t.nn.functional.batch_norm(x, mean.flatten(), variance.flatten()),
        ),
        "matmul": Case("matmul", {"a": x, "b": floats(columns, rows), "compute_config": HIFI4}, lambda t, a, b: a @ b),
        "matmul_hifi2": Case("matmul", {"a": x, "b": floats(columns, rows)}, lambda t, a, b: a @ b),
        "matmul_f32": Case(
            "matmul",
            {"a": wide, "b": floats(columns, rows).astype(np.float32), "compute_config": HIFI4},
            lambda t, a, b: a @ b,
            (DType.F32,),
        ),
        "matmul_batched": Case(
            "matmul",
            {"a": heads, "b": heads[:, :, :77], "transpose_b": True, "compute_config": HIFI4},
            lambda t, a, b: a @ b.mT,
        ),
        "conv2d": _convolution("conv2d", side, 2 * channels, 1, lambda f, x, w: f.conv2d(x, w, padding=1)),
        "depthwise": _convolution(
            "conv2d", side, 4 * channels, 4 * channels, lambda f, x, w: f.conv2d(x, w, padding=1, groups=len(w))
        ),
        "conv_transpose2d": _convolution(
            "conv_transpose2d",
            side,
            channels,
            1,
            lambda f, x, w: f.conv_transpose2d(x, w, None, 2, 1),
            stride=(2, 2),
            output_padding=(0, 0),
        ),
        "max_pool": _pool("max_pool2d", side, 4 * channels),
        "max_pool_indices": _pool("max_pool2d", side, 4 * channels)._replace(
            op="max_pool2d_with_indices",
            in_torch=lambda t, x: tuple(
                map(_flat, t.nn.functional.max_pool2d(_image(x, side), 3, 2, 1, return_indices=True))
            ),
            results=(DType.BF16, DType.U32),
        ),
        "global_pool": Case(
            "global_avg_pool2d", {"input": image.reshape(1, side, side, -1)}, lambda t, x: x.mean((1, 2), keepdim=True)
        ),
        "avg_pool": _pool("avg_pool2d", side, 4 * channels),
        "upsample": Case(
            "upsample",
            {"input": floats(1, side, side, channels), "scale_factor": 2, "mode": "bilinear"},
            lambda t, x: t.nn.functional.interpolate(x.permute(0, 3, 1, 2), scale_factor=2, mode="bilinear").permute(
                0, 2, 3, 1
            ),
        ),
        "quantize": Case(
            "quantize",
            {"input": wide, "scale": 0.1, "zero_point": 3},
            lambda t, x: (x / 0.1 + 3).round().clamp(-127, 127).int(),
            (DType.I32,),
        ),
        "gelu_backward": Case(
            "gelu_bw", {"lhs": x, "rhs": -x, "approximate": "none"}, lambda t, g, x: t.ops.aten.gelu_backward(g, x)
        ),
        "adamw": Case(
            "adamw",
            {"param": wide, "grad": wide, "exp_avg": wide, "exp_avg_sq": wide * wide, **ADAMW},
            _adamw,
            (),
        ),
        "attention": Case(
            "scaled_dot_product_attention",
            {"query": heads, **keys, "is_causal": True},
            lambda t, *qkv: _attention(t, *qkv, is_causal=True),
        ),
        "attention_decode": Case(
            "scaled_dot_product_attention_decode",
            {**few, "cur_pos_tensor": np.full(5, length - 1, np.int32), "is_causal": True},
            lambda t, q, k, v, _: _attention(t, q.permute(1, 2, 0, 3), k, v).permute(2, 0, 1, 3),
        ),
        "rotary": Case(
            "rotary_embedding",
            {"input": floats(1, 12, length, 64), "cos_cache": cache[:1, :1], "sin_cache": cache[:1, 1:2]},
            _rotated,
        ),
        "concatenate_heads": Case("concatenate_heads", {"input": heads}, lambda t, x: x.transpose(1, 2).flatten(2)),
        "fill_cache": Case(
            "fill_cache",
            {"cache": floats(2, 32, length, 64), "input": floats(1, 32, length, 64), "batch_offset": 1},
            lambda t, cache, x: _store(cache, slice(1, 2), x),
            (),
        ),
        "update_cache": Case(
            "paged_update_cache",
            {
                "cache": floats(n, 8, length, 128),
                "input": floats(1, n, 8, 128),
                "update_index": indices(length, n, dtype=np.int32),
            },
            lambda t, cache, x, at: _store(cache, (t.arange(n), slice(None), at), x[0]),
            (),
        ),
    }
