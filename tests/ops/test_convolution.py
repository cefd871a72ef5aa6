import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, reject
from hypothesis import strategies as st
from op_checks import assert_faults, assert_near, assert_same, floats, run, run_on, seeds, values
from sketch import Sketch, on_device, on_host

import ttsim
from ttsim.ir import DType

FAITHFUL = {"math_fidelity": "hifi4", "fp32_dest_acc_en": True}


def convolved(x, weight, stride, sides, dilation, groups, mode="constant"):
    """One output position at a time. `x` is channels-last."""
    x, kernel = np.pad(x.astype(float), [(0, 0), *sides, (0, 0)], mode), weight.shape[2:]
    spans = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)]
    counts = [(size - span) // step + 1 for size, span, step in zip(x.shape[1:-1], spans, stride, strict=True)]
    if min(counts) < 1:
        reject()
    result = np.zeros((len(x), *counts, len(weight)))
    by_group = weight.reshape(groups, -1, weight.shape[1], math.prod(kernel))
    for at in np.ndindex(*counts):
        cuts = [slice(i * s, i * s + span, gap) for i, s, span, gap in zip(at, stride, spans, dilation, strict=True)]
        window = x[:, *cuts].reshape(len(x), math.prod(kernel), groups, -1)
        result[:, *at] = np.einsum("ntgc,goct->ngo", window, by_group).reshape(len(x), -1)
    return result


def stamped(x, weight, stride, padding, extra, dilation, groups):
    """Each input pixel adds its multiple of the kernel to the output."""
    sizes = [(x.shape[1 + a] - 1) * stride[a] + (weight.shape[2 + a] - 1) * dilation[a] + 1 + extra[a] for a in (0, 1)]
    assume(all(size > 2 * width for size, width in zip(sizes, padding, strict=True)))
    result = np.zeros((len(x), *sizes, weight.shape[1] * groups))
    for row, column, i, j in np.ndindex(*x.shape[1:3], *weight.shape[2:]):
        pixel, tap = (
            x[:, row, column].reshape(len(x), groups, -1),
            weight[:, :, i, j].reshape(groups, -1, weight.shape[1]),
        )
        part = np.einsum("ngc,gco->ngo", pixel.astype(float), tap).reshape(len(x), -1)
        result[:, row * stride[0] + i * dilation[0], column * stride[1] + j * dilation[1]] += part
    return result[:, padding[0] : sizes[0] - padding[0], padding[1] : sizes[1] - padding[1]]


@st.composite
def problems(draw, rank, transposed=False, widths=(1, 2, 3)):
    """Small whole numbers, so that every mode gives the exact result."""

    def sizes(low, high, count=rank):
        return tuple(draw(st.integers(low, high)) for _ in range(count))

    random, (groups, outputs), kernel = draw(seeds), sizes(1, 3, 2), sizes(1, 3)
    inputs = draw(st.sampled_from(widths))
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    x, weight, bias = (
        random.integers(-2, 3, shape).astype(np.float32)
        for shape in ((*sizes(1, 2, 1), *sizes(1, 6), groups * inputs), channels + kernel, (1, groups * outputs))
    )
    attributes = {"in_channels": groups * inputs, "out_channels": groups * outputs, "batch_size": len(x)}
    attributes |= {"groups": groups, "kernel_size": kernel, "stride": sizes(1, 3), "compute_config": FAITHFUL}
    attributes |= dict(zip(("input_width", "input_height", "input_depth"), x.shape[-2:0:-1], strict=False))
    return SimpleNamespace(
        x=x,
        weight=weight,
        bias=bias * (has_bias := draw(st.booleans())),
        operands={"weight": weight, "bias": bias} if has_bias else {"weight": weight},
        attributes=attributes,
        groups=groups,
        stride=attributes["stride"],
        dilation=sizes(1, 3),
        padding=sizes(0, 2),
        after=sizes(0, 2),
        numerics=draw(st.sampled_from(["device", "exact", "ideal"])),
    )


def flat(image):
    return image.reshape(1, 1, -1, image.shape[-1])


def check(name, p, wanted, **attributes):
    options = {"numerics": p.numerics, "types": {"weight": on_host(p.operands["weight"].shape)}}
    options["input"] = p.x if name == "conv3d" else flat(p.x)
    assert_same(run(name, wanted.shape, **options, **p.operands, **p.attributes | attributes), wanted)


@pytest.mark.parametrize("rank", [2, 3])
@given(data=st.data())
def test_taps_that_lie_in_the_padding_add_nothing(rank, data):
    p = data.draw(problems(rank, widths=(32, 34)))
    p.x *= np.random.default_rng(0).random(p.x.shape) < 0.1  # So that sums stay exact in bfloat16.
    wanted = convolved(p.x, p.weight, p.stride, [(width, width) for width in p.padding], p.dilation, p.groups) + p.bias
    check(f"conv{rank}d", p, flat(wanted) if rank == 2 else wanted, padding=p.padding, dilation=p.dilation)


@pytest.mark.parametrize(("channels", "side"), [(3, 45), (64, 19)])
def test_a_convolution_that_threads_share_keeps_an_infinity_to_its_own_windows(channels, side):
    random = np.random.default_rng(0)
    x, weight = (random.choice([-1.0, 1.0], shape) for shape in ((2, side, side, channels), (70, channels, 3, 3)))
    x[1, 4, 7, 0] = np.inf
    wanted = flat(convolved(x, weight, (1, 1), [(1, 1)] * 2, (1, 1), 1))
    sizes = {"in_channels": channels, "out_channels": 70, "batch_size": 2, "input_height": side, "input_width": side}
    window = {"kernel_size": (3, 3), "stride": (1, 1), "padding": (1, 1), "dilation": (1, 1), "groups": 1}
    tensors = {"input": flat(x).astype(np.float32), "weight": weight.astype(np.float32)}
    types = {"weight": on_host(weight.shape)}
    assert_same(run("conv2d", wanted.shape, types=types, **tensors, **sizes, **window, compute_config=FAITHFUL), wanted)


@given(problems(2), st.booleans())
def test_conv2d(p, relu):
    sides = list(zip(p.padding, p.after, strict=True))
    wanted = flat(convolved(p.x, p.weight, p.stride, sides, p.dilation, p.groups) + p.bias)
    config = {"activation": {"op_type": "relu", "params": ()}} if relu else {"shard_layout": "block_sharded"}
    padding = sides[0] + sides[1]
    check("conv2d", p, wanted.clip(0) if relu else wanted, padding=padding, dilation=p.dilation, conv2d_config=config)


@given(problems(1))
def test_conv1d(p):
    sides = p.padding + p.after
    wanted = flat(convolved(p.x, p.weight, p.stride, [sides], p.dilation, p.groups) + p.bias)
    scalars = {"kernel_size": p.weight.shape[2], "stride": p.stride[0], "dilation": p.dilation[0]}
    scalars["input_length"] = p.attributes.pop("input_width")
    check("conv1d", p, wanted, padding=sides, **scalars)


@given(problems(2, transposed=True))
def test_four_widths_of_a_transposed_convolution_are_top_left_bottom_right(p):
    wanted = (stamped(p.x, p.weight, p.stride, (0, 0), p.after, p.dilation, p.groups) + p.bias)[:, 1:-3, 2:]
    assume(wanted.size)
    check("conv_transpose2d", p, flat(wanted), padding=(1, 2, 3, 0), output_padding=p.after, dilation=p.dilation)


@given(problems(2, transposed=True))
def test_conv_transpose2d(p):
    wanted = flat(stamped(p.x, p.weight, p.stride, p.padding, p.after, p.dilation, p.groups) + p.bias)
    check("conv_transpose2d", p, wanted, padding=p.padding, output_padding=p.after, dilation=p.dilation)


@given(problems(3), st.sampled_from(["zeros", "replicate"]), st.sampled_from([None, 0, 2, 4]))
def test_conv3d_reads_raw_weights_and_the_cards_layout(p, mode, block):
    sides, fill = [(width, width) for width in p.padding], {"zeros": "constant", "replicate": "edge"}[mode]
    wanted = convolved(p.x, p.weight, p.stride, sides, (1, 1, 1), p.groups, fill) + p.bias
    if block is not None:
        (out, inputs), taps = p.weight.shape[:2], math.prod(p.weight.shape[2:])
        aligned = -(-inputs * p.groups // 4) * 4
        size, matrix = block or aligned, np.zeros((taps * aligned, out), np.float32)
        for (o, c, tap), value in np.ndenumerate(p.weight.reshape(out, inputs, taps)):
            channel = o // (out // p.groups) * inputs + c
            matrix[(channel // size * taps + tap) * size + channel % size, o] = value
        options = {"groups": p.groups, "c_in_block": block, "alignment": 4}
        assert_same(run("prepare_conv3d_weights", matrix.shape, weight_tensor=p.weight, **options), matrix)
        p.operands["weight"], p.attributes["conv3d_config"] = matrix, {"c_in_block": block}
    check("conv3d", p, wanted, padding=p.padding, padding_mode=mode)


@given(problems(2), st.sampled_from([2, 16, 37]), floats)
def test_depthwise_on_chips_with_different_weights(p, channels, dtype):
    random, sides = np.random.default_rng(channels), [(width, width) for width in p.padding]
    x, weight = (values(random, (2, *shape), dtype) for shape in ((*p.x.shape[:3], channels), (channels, 1, 3, 2)))
    wanted = np.array(
        [flat(convolved(*pair, p.stride, sides, p.dilation, channels)) for pair in zip(x, weight, strict=True)]
    )
    attributes = p.attributes | dict.fromkeys(("in_channels", "out_channels", "groups"), channels)
    attributes |= {"kernel_size": (3, 2), "padding": p.padding, "dilation": p.dilation, "dtype": dtype}
    operands = {"input": x.reshape(2, 1, 1, -1, channels), "weight": weight}
    assert_near(run_on((1, 2), "conv2d", wanted.shape[1:], **operands, **attributes), wanted, dtype)


def prepared(name, x, weight, bias, matrix, result, attributes, dtype=DType.BF16, **options):
    """The weights go to the host and back between their preparation and their use."""
    sketch, config = Sketch(), {"conv2d_config": {"weights_dtype": dtype}}
    image, raw, offsets = sketch.input(on_device(x.shape)), *(sketch.input(on_host(a.shape)) for a in (weight, bias))
    options |= {"weights_format": "IOHW" if "transpose" in name else "OIHW", **attributes, **config}
    ready = sketch.op(f"prepare_{name}_weights", on_device(matrix, dtype), weight_tensor=raw, **options)
    parked = sketch.op("from_device", on_device(matrix, dtype, None), input=ready)
    ready = sketch.op("to_device", ready.type, input=parked)
    row = on_device((1, 1, 1, matrix[-1]), dtype)
    offsets = sketch.op(f"prepare_{name}_bias", row, bias_tensor=offsets, out_channels=bias.size)
    output = sketch.op(name, on_device(result), input=image, weight=ready, bias=offsets, **attributes, **config)
    return sketch.model(output).run(x, weight, bias)[0]


@given(st.data(), st.sampled_from(["plain", "mirrored", "unmirrored"]), st.booleans(), st.integers(0, 2))
def test_prepared_weights_fit_any_declared_matrix_that_holds_them(data, kind, compact, spare):
    p = data.draw(problems(2, transposed=kind != "plain"))
    attributes, options = p.attributes | {"padding": p.padding, "dilation": p.dilation}, {}
    if kind == "plain":
        name, wanted = "conv2d", convolved(p.x, p.weight, p.stride, [(n, n) for n in p.padding], p.dilation, p.groups)
    else:
        weight = p.weight if kind == "mirrored" else p.weight[:, :, ::-1, ::-1]
        name, wanted = "conv_transpose2d", stamped(p.x, weight, p.stride, p.padding, p.after, p.dilation, p.groups)
        attributes["output_padding"], options["mirror_kernel"] = p.after, kind == "mirrored"
    rows = math.prod(p.weight.shape[2:]) * p.x.shape[-1] // (p.groups if compact else 1)
    matrix, wanted = (1, 1, rows + spare, p.bias.size + spare), flat(wanted + p.bias)
    assert_same(prepared(name, flat(p.x), p.weight, p.bias, matrix, wanted.shape, attributes, **options), wanted)


def pointwise(inputs, outputs, pixels, groups=1, **attributes):
    sizes = {"in_channels": inputs, "out_channels": outputs, "batch_size": 1, "input_height": 1, "input_width": pixels}
    ones = dict.fromkeys(("kernel_size", "stride", "dilation"), (1, 1))
    return sizes | ones | {"padding": (0, 0), "groups": groups, "compute_config": FAITHFUL} | attributes


def test_block_float_weights_share_exponents_among_output_channels():
    weight = np.array([[64, 1], [1, 0.5]], np.float32).reshape(2, 2, 1, 1)
    x, bias, wanted = flat(np.eye(2, dtype=np.float32)), np.zeros((1, 2), np.float32), [[[[64, 0], [1, 0.5]]]]
    assert_same(prepared("conv2d", x, weight, bias, (1, 1, 2, 2), x.shape, pointwise(2, 2, 2), DType.BFP4), wanted)
    attributes = pointwise(2, 2, 2, conv2d_config={"weights_dtype": DType.BFP4})
    assert_same(run("conv2d", x.shape, input=x, weight=weight, **attributes), wanted)


@pytest.mark.parametrize("groups", [1, 8])
def test_low_fidelity_loses_the_weights_last_bits(groups):
    x = np.ones((1, 1, 4, 8), np.float32)
    weight = np.full((8, 8 // groups, 1, 1), 1 + 2**-6, np.float32)
    for fidelity, each in ("lofi", 1), ("hifi4", 1 + 2**-6):
        attributes = pointwise(8, 8, 4, groups, compute_config={"math_fidelity": fidelity})
        assert_same(run("conv2d", x.shape, input=x, weight=weight, **attributes), x * each * 8 / groups)


def test_fractions_in_float32():
    random = np.random.default_rng(0)
    x, weight = values(random, (1, 1, 40, 70), DType.F32), values(random, (35, 70, 1, 1), DType.F32)
    got = run("conv2d", (1, 1, 40, 35), input=x, weight=weight, numerics="ideal", **pointwise(70, 35, 40))
    assert_near(got, x.astype(float) @ weight[:, :, 0, 0].T)


@pytest.mark.parametrize(
    ("match", "changes"),
    [
        ("groups", {"groups": 3}),
        ("must start with", {"weight": np.zeros((4, 2, 1, 1), np.float32)}),
        ("positive", {"stride": (0, 1)}),
        ("padding", {"padding": (1, 1, 1)}),
        ("bias", {"bias": np.zeros((1, 1), np.float32)}),
    ],
)
def test_what_does_not_fit_is_a_fault(match, changes):
    operands = {"input": np.zeros((1, 1, 3, 4), np.float32), "weight": np.zeros((2, 4, 1, 1), np.float32)}
    assert_faults(match, "conv2d", (1, 1, 3, 2), **operands | pointwise(4, 2, 3) | changes)


def test_a_stride_far_beyond_the_result_costs_nothing():
    x, attributes = np.full((1, 1, 1, 1), 3, np.float32), pointwise(1, 1, 1, stride=(2**30, 2**30))
    assert_same(run("conv_transpose2d", x.shape, input=x, weight=x, output_padding=(0, 0), **attributes), x * x)


def test_an_unknown_config_field_is_refused():
    x = np.zeros((1, 1, 1, 1), np.float32)
    with pytest.raises(ttsim.UnsupportedError, match="winograd"):
        run("conv2d", x.shape, input=x, weight=x, **pointwise(1, 1, 1, conv2d_config={"winograd": True}))


def test_conv3d_without_a_config_has_blocks_of_a_tile():
    random, channels = np.random.default_rng(0), 64
    x, weight = (random.integers(-1, 2, (*shape, channels)).astype(np.float32) for shape in ((1, 2, 1, 1), (2,)))
    matrix = weight.reshape(2, -1, 32).swapaxes(0, 1).reshape(-1, 1)
    sizes = {"in_channels": channels, "out_channels": 1, "batch_size": 1, "input_depth": 2, "input_height": 1}
    window = {"input_width": 1, "kernel_size": (2, 1, 1), "stride": (1, 1, 1), "padding": (0, 0, 0)}
    assert run("conv3d", (1,) * 5, input=x, weight=matrix, **sizes, **window).item() == np.vdot(x, weight)
