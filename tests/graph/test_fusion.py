"""Sweeps that store several maps, and results that take over the memory of what is spent."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sketch import Sketch, on_device

import ttsim
from ttsim.graph import functions
from ttsim.graph.nodes import Element
from ttsim.graph.value import apply, whole
from ttsim.ir import DType
from ttsim.runtime.execution.executor import Executor
from ttsim.runtime.execution.script import Script, Step
from ttsim.runtime.execution.storage import Storage, to_numpy

# Each in NumPy and on values. All keep small integers exact.
STEPS = {
    "maximum": (np.maximum, lambda a, b: apply("maximum", a, b)),
    "difference": (lambda a, b: abs(a) - abs(b), lambda a, b: apply("abs", a) - apply("abs", b)),
    "narrowed": (lambda a, b: -a, lambda a, b: (-a).as_bfloat16()),
    "copied": (lambda a, b: a, lambda a, b: a.copied()),
    "transposed": (lambda a, b: np.minimum(a.T, b), lambda a, b: apply("minimum", a.swapaxes(0, 1), b)),
    "rows": (
        lambda a, b: np.minimum(a.max(1, keepdims=True), b),
        lambda a, b: apply("minimum", functions.reduce("maximum", a, [1], keep=True), b),
    ),
    "columns": (
        lambda a, b: np.maximum(a.min(0), b),
        lambda a, b: apply("maximum", functions.reduce("minimum", a, [0]), b),
    ),
    "joined": (
        lambda a, b: np.concatenate([a, b, a])[1 : len(a) + 1],
        lambda a, b: functions.concatenate([a, b, a], 0).along(0, 1, a.shape[0] + 1),
    ),
}
earlier = st.integers(-4, -1)


class Graph:
    op = None

    def __init__(self, steps, outputs):
        self.steps, self.outputs = steps, outputs

    def walk(self, inputs, side):
        values = list(inputs) * 2
        for name, a, b in self.steps:
            values.append(STEPS[name][side](values[a], values[b]))
        return [values[at] for at in self.outputs]

    def __call__(self, values):
        return [value.dense() for value in self.walk(values, 1)]


@settings(max_examples=300)
@given(
    st.sampled_from([5, 100]),
    st.lists(st.tuples(st.sampled_from(sorted(STEPS)), earlier, earlier), min_size=1, max_size=10),
    st.lists(earlier, min_size=1, max_size=3),
    st.tuples(st.booleans(), st.booleans()),
)
def test_random_graphs_match_numpy(side, steps, outputs, expendable):
    graph, random = Graph(steps, outputs), np.random.default_rng(0)
    arrays = [random.integers(-8, 9, (side, side)).astype(dtype) for dtype in (np.float32, ml_dtypes.bfloat16)]
    inputs = [whole(Storage(Element.of(a.dtype), a.size, a.copy()), (1, 1, side, side)) for a in arrays]
    script, executor = Script((Step(graph, (-1, -2), len(outputs)),), tuple(range(len(outputs)))), Executor(False)
    results = executor.bind(script, inputs, expendable).results(inputs, executor.workspace)
    for result, expected in zip(results, graph.walk([a.astype(np.float32) for a in arrays], 0), strict=True):
        np.testing.assert_array_equal(to_numpy(result)[0, 0].astype(np.float32), expected)
    for value, array, may_change in zip(inputs, arrays, expendable, strict=True):
        assert may_change or value.node.array().tobytes() == array.tobytes()


def test_a_later_fault_leaves_a_tensor_that_a_map_replaces_as_it_was():
    main, tensor = Sketch(), on_device((32, 32))
    state, index = main.input(tensor), main.input(on_device((1,), DType.U32))
    main.op("copy", src=main.op("neg", tensor, input=state), dst=state)
    model = main.model(main.op("embedding", on_device((1, 32)), input=index, weight=state))
    resident = model.upload(arg0=np.ones((32, 32), np.float32))["arg0"]
    assert (model.run(resident, [3])[0] == -1).all()
    with pytest.raises(ttsim.DeviceFault, match="index 32"):
        model.run(resident, [32])
    assert (resident.numpy() == -1).all()
