import numpy as np
import pytest
from op_checks import assert_same, model_of, run, run_on
from sketch import Sketch, bfloat16, on_device

import ttsim

X = np.float32([[1, 2, 3], [4, 5, 6]])


def generic_model(**options):
    sketch = Sketch()
    tensors = sketch.input(on_device(X.shape)), sketch.op("empty", on_device(X.shape))
    sketch.ops.append(ttsim.ir.Op("ttnn.generic", {"inputs_and_outputs": tensors}, ()))
    return sketch.model(tensors[1], **options)


def test_a_refused_op_is_named_with_its_reason_at_load():
    with pytest.raises(ttsim.UnsupportedError, match=r"ttnn\.generic, as it holds kernels"):
        generic_model()


@pytest.mark.parametrize("eager", [False, True])
def test_an_op_without_results_writes_in_place_on_every_call(eager):
    def thirds(inputs_and_outputs):
        source, target = inputs_and_outputs
        target[...] = source / 3

    model = generic_model(ops={"ttnn.generic": thirds}, eager=eager)
    for x in X, X + 1, X + 2:
        assert_same(model.run(x)[0], bfloat16(x / 3))


def test_a_function_gets_each_chips_operands_and_the_attributes_and_serves_one_model():
    options = {"ops": {"ttnn.leaky_relu": lambda input, parameter: input + input.max() * parameter}}
    assert_same(run_on((1, 2), "leaky_relu", (3,), input=X, parameter=2.0, options=options), [[7, 8, 9], [16, 17, 18]])
    assert_same(run("leaky_relu", X.shape, input=X, parameter=2.0), X)


@pytest.mark.parametrize(
    ("ops", "match"),
    [
        ({"ttnn.neg": lambda input: input[0]}, "returned 3xfloat32, but the binary declares 2x3xbf16"),
        ({"ttnn.neg": lambda input: None}, "returned nothing"),
        ({"ttnn.neg": 3}, "must be a function"),
        ({"neg": abs}, "'neg' is not an op"),
        ({"ttnn.deallocate": abs}, "cannot be replaced"),
    ],
)
def test_mistakes_are_named(ops, match):
    with pytest.raises(ttsim.InputError, match=match):
        model_of("neg", [X.shape], input=X, options={"ops": ops})[0].run(X)


def test_a_supplied_copy_sees_what_its_target_holds():
    def accumulate(src, dst):
        dst += src

    sketch = Sketch()
    source, target = sketch.input(on_device(X.shape)), sketch.input(on_device(X.shape))
    sketch.op("copy", src=source, dst=target)
    assert_same(sketch.model(target, ops={"ttnn.copy": accumulate}).run(X, 10 * X)[0], 11 * X)
