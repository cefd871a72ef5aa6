"""Weights that are held compressed give the same products, and come back with every bit."""

import ml_dtypes
import numpy as np
import pytest
from sketch import Sketch, on_device

from ttsim.graph.layout import contiguous
from ttsim.graph.nodes import Element
from ttsim.kernels.library import library
from ttsim.tape.packing import Packing

pytestmark = pytest.mark.skipif(not library().picks_bytes, reason="weights are compressed only with AVX2")

DEPTH, COLUMNS = 333, 470


def weights(kind):
    random = np.random.default_rng(0)
    values = random.normal(size=(DEPTH, COLUMNS))
    match kind:
        case "pruned":
            values *= random.random(values.shape) < 0.5
        case "scaled rows":
            values *= 2.0 ** random.integers(-140, 120, (DEPTH, 1))
        case "outliers":
            values *= np.where(random.random(values.shape) < 0.01, 1e6, 1)
        case "any bits":
            return random.integers(0, 1 << 16, values.shape, np.uint16).view(ml_dtypes.bfloat16)
        case "all bits in order":
            return np.resize(np.arange(1 << 16, dtype=np.uint16), values.shape).view(ml_dtypes.bfloat16)
    return values.astype(ml_dtypes.bfloat16)


@pytest.mark.parametrize("kind", ["normal", "pruned", "scaled rows", "outliers", "any bits", "all bits in order"])
def test_every_bit_comes_back(kind):
    array, packing = weights(kind), Packing(contiguous((1, DEPTH, COLUMNS)), Element.BF16, 32, 7, compressed=True)
    assert packing.unpack(packing.pack(array, library(), None)).tobytes() == array.tobytes()


@pytest.mark.parametrize("kind", ["normal", "pruned"])
def test_usual_weights_take_about_twelve_bits(kind):
    packing = Packing(contiguous((1, DEPTH, COLUMNS)), Element.BF16, 32, 7, compressed=True)
    starts = packing.pack(weights(kind), library(), None)[-8 * packing.all_panels :].view(np.int64)
    low_bytes, high_bytes, keys = packing.pitch, np.diff(starts).min(), packing.steps
    assert 12 <= 8 * (low_bytes + high_bytes + keys) / (DEPTH * 32) < 12.4


@pytest.mark.usefixtures("any_cpu")
@pytest.mark.parametrize("rows", range(1, 10))
@pytest.mark.parametrize("config", [{"math_fidelity": "hifi4", "fp32_dest_acc_en": True}, {"packer_l1_acc": True}])
def test_an_uploaded_weight_gives_the_bits_of_an_array(rows, config):
    main, weight = Sketch(), weights("outliers")
    a, b = main.input(on_device((rows, DEPTH))), main.input(on_device(weight.shape))
    model = main.model(main.op("matmul", on_device((rows, COLUMNS)), a=a, b=b, compute_config=config))
    x = np.random.default_rng(1).normal(size=(rows, DEPTH)).astype(ml_dtypes.bfloat16)
    resident = model.upload(arg1=weight)["arg1"]
    np.testing.assert_array_equal(model.run(x, resident)[0], model.run(x, weight)[0])
    np.testing.assert_array_equal(resident.numpy(), weight.astype(np.float32))
