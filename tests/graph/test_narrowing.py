"""Rows that nothing reads are not computed, and those that are read keep their bits."""

import ml_dtypes
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sketch import evaluate

from ttsim.graph import functions
from ttsim.graph.narrowing import narrowed
from ttsim.graph.nodes import Element, Input, Matmul, reachable
from ttsim.graph.value import apply, whole


def layer(x, weight, bias):
    """Attention within each sequence, a projection, a residual and a norm."""
    scores = apply("tanh", functions.matmul(x, x.swapaxes(-1, -2))).as_bfloat16()
    mixed = functions.matmul(scores, x, result=Element.BF16)
    y = functions.matmul(mixed, weight, bias) + x
    return y / apply("sqrt", functions.reduce("add", y * y, [-1], keep=True))


@given(st.sampled_from([1, 3]), st.sampled_from([5, 16, 40]), st.sampled_from([6, 48]), st.data())
def test_parts_of_a_result_have_the_bits_of_the_whole(batch, tokens, width, data):
    shape, random = (batch, tokens, width), np.random.default_rng(0)
    arrays = [random.normal(size=size).astype(ml_dtypes.bfloat16) for size in (shape, (width, width), width)]
    few = st.builds(lambda start, length: slice(start, start + length), st.integers(0, 4), st.integers(1, 3))
    parts = [[data.draw(st.one_of(st.just(slice(None)), few, st.slices(size))) for size in shape] for _ in range(2)]

    def picked(*values):
        pieces = [layer(*values)] * len(parts)
        for axis in range(3):
            pieces = [
                v.along(axis, p[axis].start, p[axis].stop, p[axis].step or 1)
                for v, p in zip(pieces, parts, strict=True)
            ]
        return functions.concatenate([piece.reshape(piece.size) for piece in pieces], 0)

    everything = evaluate(layer, *arrays)
    expected = np.concatenate([everything[tuple(part)].ravel() for part in parts])
    np.testing.assert_array_equal(evaluate(picked, *arrays), expected)


def test_only_the_last_token_of_each_sequence_is_multiplied():
    shapes = (3, 40, 48), (48, 48), (48,)
    inputs = [whole(Input(Element.BF16, int(np.prod(shape))), (1, 1, *shape)) for shape in shapes]
    outputs = narrowed([layer(*inputs).along(1, -1, None).copied()])
    assert [node.size for node in reachable(outputs) if isinstance(node, Matmul)] == [3 * 40, 3 * 48, 3 * 48]
