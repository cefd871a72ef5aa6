"""Every op family beside PyTorch. Operands are resident, and results come back as arrays on both sides."""

import functools

import families
import numpy as np
import pytest
from sketch import Sketch, on_device

from ttsim.ir import DType

SIZES = {"small": 1, "large": 30}
_DTYPES = {"bfloat16": DType.BF16, "float32": DType.F32, "int32": DType.I32, "uint32": DType.U32}
cases = functools.cache(families.cases)


def as_arrays(results):
    results = [] if results is None else results if isinstance(results, tuple) else [results]
    return [(result.float() if result.is_floating_point() else result).numpy() for result in results]


@pytest.mark.parametrize("family", families.cases(1))
@pytest.mark.parametrize("size", SIZES)
def test_op(table, torch, size, family):
    case, main = cases(SIZES[size])[family], Sketch()
    arrays = {name: value for name, value in case.arguments.items() if isinstance(value, np.ndarray)}
    tensors = [
        torch.from_numpy(a.astype(np.int64))
        if a.dtype.kind in "iu"
        else torch.tensor(a.astype(np.float32)).to(getattr(torch, a.dtype.name))
        for a in arrays.values()
    ]
    expected = as_arrays(case.in_torch(torch, *tensors))
    refs = {name: main.input(on_device(array.shape, _DTYPES[array.dtype.name])) for name, array in arrays.items()}
    main.op(case.op, *map(on_device, (array.shape for array in expected), case.results), **case.arguments | refs)
    model = main.model(*main.ops[0].results)
    resident = model.upload(*arrays.values())
    got = (model.run(*resident) or [resident[0].numpy()])[0].astype(float)
    wanted = (expected or as_arrays(tensors[0]))[0]
    assert np.linalg.norm(got - wanted) <= 0.05 * np.linalg.norm(wanted)
    # Most CPUs multiply bfloat16 slowly, so PyTorch gets the faster of that and float32.
    forms = tensors, [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]
    rivals = [lambda form=form: as_arrays(case.in_torch(torch, *form)) for form in forms]
    table.versus(lambda: model.run(*resident), "PyTorch", *rivals)
