"""Public functions take what a user would plainly expect, and refuse the rest with one message."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sketch import Sketch, on_device

import ttsim

PATH = Path(__file__).parents[1] / "examples" / "mlp" / "model.ttnn"
X = np.arange(4.0)


@pytest.fixture(scope="module")
def model():
    return ttsim.load(PATH)


def tensor_of(model):
    return model.upload(b0=np.arange(128.0))["b0"]


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_the_bytes_of_a_file_load(model, kind):
    assert ttsim.load(kind(PATH.read_bytes())).program.inputs == model.program.inputs


def test_bytes_are_checked_as_a_file_is():
    with pytest.raises(ttsim.FormatError, match="the data given is truncated"):
        ttsim.load(PATH.read_bytes()[:100])
    with pytest.raises(ttsim.FormatError, match="the data given is not a TTNN binary"):
        ttsim.load(b"models/model.ttnn")


def test_a_binary_is_not_read_again(model):
    assert ttsim.load(model.binary).binary is model.binary


@pytest.mark.parametrize("report", [ttsim.memory, ttsim.profile])
def test_a_model_stands_for_its_own_program(report):
    sketch = Sketch()
    result = sketch.op("neg", on_device((32, 32)), input=sketch.input(on_device((32, 32))))
    model = sketch.model(result, callees=[replace(sketch.program(result), name="second")], program=1)
    assert report(model).program == "second"
    assert report(model, program=0).program == report(model.binary).program == "main"


def test_a_chip_may_be_a_list(model):
    assert tensor_of(model).on_chip([0, 0]).tolist() == list(range(128))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: ttsim.load(None), "a model must be a path, .* not NoneType"),
        (lambda m: ttsim.load(m), "`.binary`, not Model"),
        (lambda m: ttsim.load(PATH, board=["n150"]), "there is no board"),
        (lambda m: ttsim.load(PATH, program=m.program), "program must be an index or a name, not Program"),
        (lambda m: ttsim.load(PATH, split=(0, 1)), "split must be a dict"),
        (lambda m: ttsim.load(PATH, split={"arg0": 0}), "the split of arg0 must be a pair"),
        (lambda m: ttsim.load(PATH, split={0: (0, 1)}), "a split is given for 0, but"),
        (lambda m: ttsim.load(PATH, ops=["ttnn.add"]), "ops must be a dict"),
        (lambda m: ttsim.load(PATH, mesh=(1, 1)), "mesh must be a `ttsim.Mesh`"),
        (lambda m: ttsim.load(PATH, host="folder"), "host must be a `ttsim.HostAccess`"),
        (lambda m: ttsim.load(PATH, hooks=print), "hooks must be a `ttsim.Hooks`"),
        (lambda m: ttsim.load(PATH, progress=True), "progress must be a function"),
        (lambda m: ttsim.Model(PATH), "`ttsim.load` reads a file"),
        (lambda m: m.enqueue(X), "must be the queue's number"),
        (lambda m: ttsim.memory(3), "a model must be"),
        (lambda m: ttsim.profile(PATH, constants={}), "constants must be a path, not dict"),
        (lambda m: ttsim.diff(None), "a model must be"),
        (lambda m: ttsim.diff(PATH, seed="1"), "seed must be a whole number, not str"),
        (lambda m: ttsim.diff(PATH, seed=-1), "seed must not be negative"),
        (lambda m: ttsim.diff(PATH, ideal=3), "ideal must be a pattern or a list"),
        (lambda m: ttsim.diff(PATH, ideal=[3]), "a pattern must be text"),
        (lambda m: ttsim.diff(PATH, min_pcc=None), "min_pcc must be a number"),
        (lambda m: ttsim.bind(PATH, X), "first argument must be a model"),
        (lambda m: ttsim.assert_matches(X, X, atol="0.1"), "atol must be a number, not str"),
        (lambda m: ttsim.Mesh("n150"), "system must be a model's `.binary.system`, not str"),
        (lambda m: ttsim.Mesh(m.binary.system, 1), r"shape must be \(rows, columns\), not 1"),
        (lambda m: ttsim.Mesh(m.binary.system, l1_small_size=None), "l1_small_size must be a whole number"),
        (lambda m: ttsim.HostAccess(3), "folder must be a path, not int"),
        (lambda m: ttsim.HostAccess(cpu_seconds="3"), "cpu_seconds must be a number"),
        (lambda m: tensor_of(m).on_chip(0.0), "a chip must be"),
        (lambda m: tensor_of(m).raw(0), r"a core must be \(x, y\), not 0"),
        (lambda m: m.mesh.queues[0].wait_for(m.mesh.queues[1]), "event must be .*record_event.*, not CommandQueue"),
    ],
)
def test_a_wrong_type_gets_one_message(model, call, message):
    with pytest.raises(ttsim.InputError, match=message):
        call(model)
