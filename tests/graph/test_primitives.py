"""The primitives, through tape and kernels, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sketch import bfloat16, evaluate

from ttsim import DeviceFault
from ttsim.graph import functions
from ttsim.graph.nodes import Accumulator, Element
from ttsim.graph.value import apply, where

shapes = st.lists(st.sampled_from([1, 2, 3, 4, 6, 17, 40, 77, 128]), min_size=1, max_size=4).filter(
    lambda s: math.prod(s) < 60000
)
narrow = st.booleans()


def numbers(shape, narrow=False, seed=0):
    """Small integers, which every type and every order of addition keeps exact."""
    values = np.random.default_rng(seed).integers(-8, 9, shape)
    return values.astype(ml_dtypes.bfloat16 if narrow else np.float32)


def random_view(data, array):
    """A function on values, and what it makes of this array."""
    axis = data.draw(st.integers(0, array.ndim - 1))
    size = array.shape[axis]
    match data.draw(st.sampled_from(["permute", "slice", "reshape", "repeat", "tile", "negate"])):
        case "permute":
            order = data.draw(st.permutations(range(array.ndim)))
            return lambda v: v.permute(*order), array.transpose(order)
        case "slice":
            part = data.draw(st.slices(size))
            return lambda v: v.along(axis, part.start, part.stop, part.step or 1), array[
                (slice(None),) * axis + (part,)
            ]
        case "reshape":
            shape = data.draw(st.sampled_from([array.shape[::-1], (size, array.size // max(size, 1)), (array.size,)]))
            return lambda v: v.reshape(*shape), array.reshape(shape)
        case "repeat":
            return lambda v: v.repeat(axis, 2, interleave=True), array.repeat(2, axis)
        case "tile":
            return lambda v: v.repeat(axis, 3, interleave=False), np.concatenate([array] * 3, axis)
    return lambda v: -v, -array


@given(shapes, narrow, st.data())
def test_chains_of_views_match_numpy(shape, narrow, data):
    source = numbers(shape, narrow)
    expected, steps = source.astype(np.float32), []
    for _ in range(data.draw(st.integers(1, 5))):
        step, expected = random_view(data, expected)
        steps.append(step)
    axes = data.draw(st.sets(st.integers(0, expected.ndim - 1)))

    def chain(value):
        for step in steps:
            value = step(value)
        return value

    np.testing.assert_array_equal(evaluate(chain, source), expected)
    total = evaluate(lambda v: functions.reduce("add", chain(v) * 2, axes), source)
    np.testing.assert_array_equal(total, (2 * expected).sum(tuple(axes)))


@given(shapes, st.data())
def test_fused_maps_broadcast_as_numpy_does(shape, data):
    x, y, z = (numbers([n if data.draw(st.booleans()) else 1 for n in shape], seed == 1, seed) for seed in range(3))
    got = evaluate(lambda a, b, c: where(a < c, a * b + c, apply("maximum", b, c) - a), x, y, z)
    y = y.astype(np.float32)
    np.testing.assert_array_equal(got, np.where(x < z, x * y + z, np.maximum(y, z) - x))


def test_operands_whose_loops_do_not_nest():
    x, y = numbers((2, 3)), numbers((3, 2), seed=1)
    got = evaluate(lambda a, b: a.permute(1, 0).reshape(6) + b.permute(1, 0).reshape(6), x, y)
    np.testing.assert_array_equal(got, x.T.ravel() + y.T.ravel())


@pytest.mark.parametrize("shape", [(3, 10_000), (70_001,), (5000, 3), (300, 2000)])
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.uint32])
def test_long_reductions(shape, dtype):
    x = numbers(shape).astype(np.int32).astype(dtype)
    for axis in range(len(shape)):
        for function, reference in (("add", np.add), ("maximum", np.maximum), ("minimum", np.minimum)):
            got = evaluate(lambda v: functions.reduce(function, v, [axis]), x)  # noqa: B023
            np.testing.assert_array_equal(got, reference.reduce(x, axis, dtype))


@given(shapes, st.data())
def test_padding_and_concatenation(shape, data):
    x, axis = numbers(shape, narrow=True), data.draw(st.integers(0, len(shape) - 1))
    widths = [data.draw(st.tuples(st.integers(0, 2), st.integers(0, 2))) for _ in shape]
    got = evaluate(lambda v: functions.pad(functions.concatenate([v, v + 0.5, v], axis), widths, 0.1), x)
    x = x.astype(np.float32)
    np.testing.assert_array_equal(got, np.pad(np.concatenate([x, x + 0.5, x], axis), widths, constant_values=0.1))


@pytest.mark.parametrize("columns", [2048, 2051])
def test_a_copy_too_large_for_the_caches(columns):
    x = np.arange(2100 * columns, dtype=np.int32).reshape(-1, columns)
    got = evaluate(lambda v: functions.concatenate([v, v.along(0, None, None, -1)], 1), x)
    np.testing.assert_array_equal(got, np.concatenate([x, x[::-1]], 1))


@pytest.mark.parametrize("shape", [(16, 513), (131, 77), (1000, 9), (9, 1000)])
@pytest.mark.parametrize("narrow", [False, True])
def test_large_transposes(shape, narrow):
    x = numbers((2, *shape), narrow)
    np.testing.assert_array_equal(evaluate(lambda v: v.swapaxes(1, 2) + 1, x), x.astype(np.float32).mT + 1)


sizes = st.sampled_from([1, 2, 3, 5, 8, 13, 31, 64, 70, 133])


@pytest.mark.parametrize("portable", [False, True])
@given(sizes, sizes, sizes, narrow, st.tuples(*[st.booleans()] * 5))
def test_products_match_numpy(portable, rows, depth, columns, narrow, flags):
    flip_left, flip_right, batch_left, batch_right, biased = flags
    left, right = (
        numbers((2, 1 + 2 * batch_left, rows, depth), narrow),
        numbers((1 + 2 * batch_right, depth, columns), narrow, 1),
    )
    bias = numbers((columns,), narrow, 2)

    def product(a, b, c):
        a, b = a.swapaxes(-1, -2) if flip_left else a, b.swapaxes(-1, -2) if flip_right else b
        return functions.matmul(a, b, c if biased else None)

    stored = left.mT if flip_left else left, right.mT if flip_right else right
    expected = left.astype(np.float32) @ right.astype(np.float32) + biased * bias.astype(np.float32)
    np.testing.assert_array_equal(evaluate(product, *stored, bias, portable=portable), expected)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(("depth", "cut_every", "bank_every"), [(6, 0, 0), (500, 64, 0), (330, 16, 32), (900, 200, 0)])
def test_a_function_that_a_product_looks_up_has_the_bits_of_a_step_of_its_own(portable, depth, cut_every, bank_every):
    random, cuts = np.random.default_rng(0), Accumulator(cut_every=cut_every, cut_bits=10, bank_every=bank_every)
    left, right = (random.normal(0, 0.3, shape).astype(ml_dtypes.bfloat16) for shape in ((2, 131, depth), (depth, 139)))

    def product(a, b):
        return functions.matmul(a, b, accumulator=cuts, result=Element.BF16)

    def activated(v):
        return apply("gelu", v).as_bfloat16()

    expected = evaluate(activated, evaluate(product, left, right).astype(ml_dtypes.bfloat16))
    got = evaluate(lambda a, b: activated(product(a, b)), left, right, portable=portable)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("result", [Element.BF16, Element.F32])
def test_a_product_that_rectifies_keeps_nans_and_gives_positive_zeros(result):
    left, right = numbers((9, 4), narrow=True), numbers((4, 70), narrow=True, seed=1)
    left[3, 1] = np.nan
    product = left.astype(np.float32) @ right.astype(np.float32)
    got = evaluate(lambda a, b: apply("maximum", functions.matmul(a, b, result=result), 0), left, right)
    np.testing.assert_array_equal(got, np.maximum(product, 0))
    assert not np.signbit(got[product <= 0]).any()


@pytest.mark.usefixtures("any_cpu")
@pytest.mark.parametrize("also_right", [False, True])
@pytest.mark.parametrize("rows", [3, 150])
def test_what_products_read_from_the_left_is_rounded_and_serves_its_other_readers(rows, also_right):
    x, w = numbers((rows, 70), narrow=True), numbers((70, 70), narrow=True, seed=1) / ml_dtypes.bfloat16(8)

    def layers(a, b):
        first = apply("maximum", functions.matmul(a, b, result=Element.BF16), 0)
        second = functions.pad((first + a).as_bfloat16(), [(1, 2), (0, 0)])
        third = functions.matmul(second, b).along(0, 1, -2) + functions.matmul(first, b) + first
        return functions.matmul(first.swapaxes(0, 1), first).along(0, 0, 1) + third if also_right else third

    a, b = x.astype(np.float64), w.astype(np.float64)
    ties_away = (((a @ b).astype(np.float32).view(np.uint32) + 0x8000) & 0xFFFF0000).view(np.float32)
    first = np.maximum(ties_away, 0).astype(np.float64)
    expected = bfloat16(first + a) @ b + first @ b + first + also_right * (first.T @ first)[:1]
    np.testing.assert_array_equal(evaluate(layers, x, w), expected)


def test_the_portable_product_has_the_same_bits():
    left, right = (np.random.default_rng(n).normal(size=(200, 200)).astype(ml_dtypes.bfloat16) for n in range(2))
    np.testing.assert_array_equal(*(evaluate(functions.matmul, left, right, portable=p) for p in (False, True)))


def test_the_accumulator_is_truncated_between_blocks_only():
    # 2048 + 1 needs 11 stored bits, so the 1 is lost at the first block's end and kept in the last block.
    left = np.zeros((1, 64), np.float32)
    left[0, [0, 1, 40]] = 2048, 1, 1
    cut = Accumulator(cut_every=32, cut_bits=10)
    assert evaluate(lambda a, b: functions.matmul(a, b, accumulator=cut), left, np.ones((64, 1), np.float32)) == 2049


def test_take_and_put():
    table, rows, at = numbers((9, 5)), numbers((3, 5), seed=1), np.array([7, -1, 2], np.int32)
    expected = table.copy()
    expected[[7, 2]] = rows[[0, 2]]
    np.testing.assert_array_equal(evaluate(functions.put, table, at, rows), expected)
    np.testing.assert_array_equal(evaluate(functions.take, table, abs(at)), table[abs(at)])

    def old_and_new(t, i, r):
        doubled = t * 2
        return functions.put(doubled, i, r * 2) - doubled

    np.testing.assert_array_equal(evaluate(old_and_new, table, at, rows), 2 * (expected - table))
    with pytest.raises(DeviceFault, match=r"index -1, at position \[1\]"):
        evaluate(functions.take, table, at)


def test_a_put_that_is_no_output_leaves_the_input_alone():
    table, at, rows = np.zeros((4, 3), np.float32), np.array([1], np.int32), np.ones((1, 3), np.float32)
    assert evaluate(lambda *operands: functions.reduce("add", functions.put(*operands), [0, 1]), table, at, rows) == 3
    assert not table.any()


def test_a_numpy_step_needs_no_operand():
    got = evaluate(lambda: functions.on_host(lambda: np.arange(3), [], [((3,), Element.I32)])[0])
    np.testing.assert_array_equal(got, [0, 1, 2])


def test_rounding_to_bfloat16_matches_ml_dtypes():
    bits = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32)
    bits[:5000] = bits[:5000] & 0xFFFF0000 | 0x8000
    bits[-2:] = 0x7FFFFFFF, 0x7F7FFFFF
    x = bits.view(np.float32)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(lambda v: v.as_bfloat16(), x), bfloat16(x))


CURVES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "gelu": lambda x: x * np.vectorize(math.erfc)(-x / 2**0.5) / 2,
}


@pytest.mark.parametrize("name", CURVES)
def test_curves_are_accurate(name):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 100, 20_000), [np.inf, np.nan]])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)
    with np.errstate(all="ignore"):
        expected = CURVES[name](x.astype(np.float64)).astype(np.float32)
    # Far out, the tails of the normal distribution carry the rounding of their squared operand.
    tolerance = 3e-5 if name in ("erfc", "gelu") else 5e-7
    np.testing.assert_allclose(evaluate(lambda v: apply(name, v), x), expected, rtol=tolerance, atol=1e-36)


@pytest.mark.parametrize("columns", [16, 31, 64, 777, 9001])
@pytest.mark.parametrize("narrow", [False, True])
def test_large_sweeps_work_on_memory_in_place(columns, narrow):
    rows = 20_000 // columns + 1
    x, column, row = (
        numbers(shape, narrow, seed) for seed, shape in enumerate([(rows, columns + 3), (rows, 1), (columns,)])
    )

    def function(a, b, c):
        a = a.along(1, 3, None)
        centred = a - functions.reduce("maximum", a, [1], keep=True)
        return (where(b, centred * c, a) + functions.reduce("add", a * b, [0])).as_bfloat16()

    a, b, c = (array.astype(np.float32) for array in (x[:, 3:], column, row))
    expected = bfloat16(np.where(b, (a - a.max(1, keepdims=True)) * c, a) + (a * b).sum(0))
    np.testing.assert_array_equal(evaluate(function, x, column, row), expected)


@pytest.mark.parametrize("name", ["exp", "gelu", "tan"])
def test_a_large_sweep_has_the_bits_of_small_ones(name):
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)

    def function(v):
        return apply(name, apply(name, v).as_bfloat16()).as_bfloat16()

    pieces = [evaluate(function, piece) for piece in np.split(x, 16)]
    assert evaluate(function, x).tobytes() == np.concatenate(pieces).tobytes()


def test_a_large_put_keeps_the_last_write_to_each_row():
    table, rows = numbers((3000, 40)), numbers((9000, 40), seed=1)
    at = np.random.default_rng(0).integers(-1, 3000, 9000, np.int32)
    expected = table.copy()
    for index, row in zip(at, rows, strict=True):
        if index >= 0:
            expected[index] = row
    np.testing.assert_array_equal(evaluate(functions.put, table, at, rows), expected)


def test_runs_of_rows_move_whole_and_stop_at_the_tables_end():
    table, at = numbers((3000, 40)), np.r_[5:1500, 700:3000].astype(np.int32)
    np.testing.assert_array_equal(evaluate(functions.take, table, at), table[at])
    expected = np.where(np.arange(3000)[:, None] < 5, table, -table)
    np.testing.assert_array_equal(evaluate(functions.put, table, at, -table[at]), expected)
    with pytest.raises(DeviceFault, match="index 3000"):
        evaluate(functions.take, table, at + 1)
