"""The convolution ops: their padding, weights and configs."""

from __future__ import annotations

from ttsim.graph.functions import pad
from ttsim.graph.nodes import Element
from ttsim.graph.value import Value
from ttsim.ir import TILE, DType
from ttsim.ops.configs import Config
from ttsim.ops.convolution_core import Weights, convolve
from ttsim.ops.elementwise import on_vector_unit
from ttsim.ops.matrix_unit import Compute, compute_of
from ttsim.ops.prepared_weights import (
    filter_shape,
    plain_filter,
    prepared_conv3d_filter,
    prepared_filter,
    transposed_filter,
)
from ttsim.ops.registry import Context, op, require
from ttsim.ops.transposed_convolution import convolve_transposed
from ttsim.ops.windows import Sizes, gaps_of, windows_of, with_edges


def _sides(padding: Sizes, rank: int) -> list[tuple[int, int]]:
    """From one width an axis, or from (top, bottom, left, right)."""
    require(len(padding) in (rank, 2 * rank), f"its padding has {len(padding)} values")
    return (
        list(zip(padding[::2], padding[1::2], strict=True))
        if len(padding) > rank
        else [(width, width) for width in padding]
    )


def _bias_row(bias: Value, out: int) -> Value:
    """A prepared one may be padded."""
    require(bias.rank and bias.shape[-1] >= out, f"its bias has the shape {bias.shape}, for {out} channels", "shape")
    return bias.reshape(-1).along(0, 0, out)


def _weights(
    on: Context, weight: Value, bias: Value | None, shape: tuple[int, ...], config: Config, compute_config: Config
) -> Weights:
    """TT-NN converts a weight that is not prepared yet, and a bias on the host, to the config's `weights_dtype`."""
    dtype, filter = on.type_of("weight").dtype, prepared_filter(on, weight, shape)
    if filter is None:
        filter = (transposed_filter if on.op.name == "ttnn.conv_transpose2d" else plain_filter)(weight, shape)
        if (wanted := DType((config or {}).get("weights_dtype", dtype))) is not dtype:
            dtype, filter = wanted, on.rounded(filter, wanted, on_host=True)
    if bias:
        bias = _bias_row(bias, shape[1] * shape[3])
        bias = bias if on.type_of("bias").memory else on.rounded(bias, dtype, on_host=True)
    wide = on.type_of("input").dtype is dtype is DType.F32
    return Weights(filter, bias, compute_of(compute_config, Compute("hifi4", fp32_dest_acc_en=wide)))


def _convolved(on: Context, image: Value, weights: Weights, sides: list[tuple[int, int]], *window: Sizes) -> Value:
    """Padded with zeros. `window` is the kernel's size, the stride and the dilation."""
    padded = pad(image, [*sides, (0, 0)])
    windows, (_, groups, inputs, outputs), width = windows_of(padded, *window), weights.filter.shape, window[0][-1]
    if groups > 1 or width * inputs % 2 == 0 or image.element is not Element.BF16 or image.rank == 3 or on.exact:
        gaps = gaps_of(image.shape[0], image.shape[1:-1], tuple(sides), *map(tuple, window))
        return convolve(on, windows, weights, gaps)
    # bfloat16 is multiplied in pairs. A window's rows of odd length, as of an RGB image, are copied once and made even.
    rows = padded.windows(-2, windows.shape[image.rank - 2], window[1][-1], width, window[2][-1])
    rows = pad(rows.reshape(*rows.shape[:-2], -1), [(0, 1)])
    filter = pad(weights.filter.reshape(-1, 1, width * inputs, outputs), [(0, 1), (0, 0)])
    return convolve(on, windows_of(rows, *((*sizes[:-1], 1) for sizes in window)), weights._replace(filter=filter))


def _flattened(on: Context, result: Value, config: Config) -> Value:
    result, activation = result.reshape(1, 1, -1, result.shape[-1]), (config or {}).get("activation")
    return on_vector_unit(on, result, activation, on.result.dtype) if activation else result


@op("ttnn.conv2d", "ttnn.conv_transpose2d", tuning=["conv2d_slice_config"])
def conv2d(
    on: Context,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_height: int,
    input_width: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes = (),
    conv2d_config: Config = None,
    compute_config: Config = None,
) -> Value:
    shape = filter_shape(in_channels, out_channels, kernel_size, groups)
    weights = _weights(on, weight, bias, shape, conv2d_config, compute_config)
    image = input.reshape(batch_size, input_height, input_width, in_channels)
    if on.op.name == "ttnn.conv2d":
        require(not output_padding, "it is not transposed, and so takes no output padding")
        result = _convolved(on, image, weights, _sides(padding, 2), kernel_size, stride, dilation)
        return _flattened(on, result, conv2d_config)
    # Only the libtt fork gives four widths here, and as (top, left, bottom, right).
    sides = _sides((*padding[::2], *padding[1::2]), 2)
    result = convolve_transposed(on, image, weights, kernel_size, stride, dilation, sides, output_padding)
    return _flattened(on, result, conv2d_config)


@op("ttnn.conv1d", tuning=["conv2d_slice_config"])
def conv1d(
    on: Context,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_length: int,
    kernel_size: int,
    stride: int,
    padding: Sizes,
    dilation: int,
    groups: int,
    conv2d_config: Config = None,
    compute_config: Config = None,
) -> Value:
    shape = filter_shape(in_channels, out_channels, [kernel_size], groups)
    weights = _weights(on, weight, bias, shape, conv2d_config, compute_config)
    line = input.reshape(batch_size, input_length, in_channels)
    result = _convolved(on, line, weights, _sides(padding, 1), [kernel_size], [stride], [dilation])
    return _flattened(on, result, conv2d_config)


@op("ttnn.conv3d")
def conv3d(
    on: Context,
    input: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    in_channels: int,
    out_channels: int,
    batch_size: int,
    input_depth: int,
    input_height: int,
    input_width: int,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes = (1, 1, 1),
    padding_mode: str = "zeros",
    groups: int = 1,
    conv3d_config: Config = None,
    compute_config: Config = None,
) -> Value:
    require(padding_mode in ("zeros", "replicate"), f"it cannot pad by {padding_mode}")
    require(len(padding) == 3 and min(padding) >= 0, f"its padding is {tuple(padding)}")
    shape = filter_shape(in_channels, out_channels, kernel_size, groups)
    c_in_block = TILE if conv3d_config is None else conv3d_config.get("c_in_block", 0)
    filter = plain_filter(weight, shape) if weight.rank == 5 else prepared_conv3d_filter(weight, shape, c_in_block)
    volume = input.reshape(batch_size, input_depth, input_height, input_width, in_channels)
    if padding_mode == "replicate":
        for axis, width in enumerate(padding, 1):
            volume = with_edges(volume, axis, width)
        padding = (0, 0, 0)
    compute = compute_of(compute_config, Compute("hifi4", fp32_dest_acc_en=True))
    weights = Weights(filter, bias and _bias_row(bias, out_channels), compute)
    return _convolved(on, volume, weights, _sides(padding, 3), kernel_size, stride, dilation)
