"""Builds small programs by hand, and runs graphs without a program."""

import itertools

import ml_dtypes
import numpy as np

import ttsim
from ttsim.graph.nodes import Element
from ttsim.graph.value import whole
from ttsim.ir import (
    Arch,
    Binary,
    ChipDesc,
    Core,
    DType,
    MemoryConfig,
    Op,
    Port,
    Program,
    SystemDesc,
    TensorRef,
    TensorType,
)
from ttsim.runtime.execution.executor import Executor
from ttsim.runtime.execution.script import Script, Step
from ttsim.runtime.execution.storage import borrowed, to_numpy

WORMHOLE = ChipDesc(Arch.WORMHOLE, Core(8, 8), 1499136, 105664, 16, 12, 1 << 30, 2968640, 1073107840, 32)
_ids = itertools.count()


def bfloat16(values):
    """Rounded to that grid by ml_dtypes, as float32."""
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def on_device(shape, dtype=DType.BF16, memory=MemoryConfig(), tiled=True):  # noqa: B008
    return TensorType(tuple(shape), dtype, tiled, memory)


def on_host(shape, dtype=DType.BF16):
    return TensorType(tuple(shape), dtype)


class Sketch:
    """A program under construction."""

    def __init__(self, mesh=(1, 1)):
        self.mesh, self.inputs, self.ops = mesh, [], []

    def input(self, type, whole=None, name=None):
        ref = TensorRef(next(_ids), type)
        self.inputs.append(Port(name or f"arg{len(self.inputs)}", ref, whole or type.shape))
        return ref

    def op(self, name, *types, **arguments):
        """Arguments that are refs, or tuples of them, become operands. Gives the one result, or all."""
        operands = {key: value for key, value in arguments.items() if isinstance(value, TensorRef) or key == "inputs"}
        attributes = {key: value for key, value in arguments.items() if key not in operands}
        results = tuple(TensorRef(next(_ids), type) for type in types)
        self.ops.append(
            Op(name if "." in name else f"ttnn.{name}", operands, results, attributes, f"line {len(self.ops)}")
        )
        return results[0] if len(results) == 1 else results

    def program(self, *outputs):
        """An output is a ref, or a pair of a ref and its whole shape."""
        pairs = [(output, output.type.shape) if isinstance(output, TensorRef) else output for output in outputs]
        ports = tuple(Port(f"output{number}", *pair) for number, pair in enumerate(pairs))
        return Program("main", tuple(self.inputs), ports, tuple(self.ops), self.mesh)

    def model(self, *outputs, callees=(), chip=WORMHOLE, **options):
        """`callees` become programs 1, 2 and so on."""
        system = SystemDesc((chip,) * (self.mesh[0] * self.mesh[1]))
        return ttsim.Model(Binary("0.0.0", "", "", system, (self.program(*outputs), *callees)), **options)


def run_op(name, results, *, numerics="device", dtypes=None, **arguments):
    """One op on one chip. Array arguments are its operands: f32 or si32, unless `dtypes` names another type."""
    sketch, arrays = Sketch(), []
    for key, value in arguments.items():
        if isinstance(value, np.ndarray):
            dtype = (dtypes or {}).get(key, DType.F32 if value.dtype.kind == "f" else DType.I32)
            arguments[key] = sketch.input(on_device(value.shape, dtype))
            arrays.append(value)
    several = isinstance(results, list)
    refs = sketch.op(name, *(results if several else [results]), **arguments)
    outputs = sketch.model(*([refs] if isinstance(refs, TensorRef) else refs), numerics=numerics).run(*arrays)
    return outputs if several else outputs[0]


class _Graph:
    op = None

    def __init__(self, function):
        self.function = function

    def __call__(self, values):
        result = self.function(*values)
        return [result.copied(Element.F32 if result.element.is_float else None)]


def evaluate(function, *arrays, portable=False):
    """`function` of one chip's values, on these arrays."""
    arrays = [np.asarray(array, order="C") for array in arrays]
    inputs = [whole(borrowed(array), (1, 1, *array.shape)) for array in arrays]
    script = Script((Step(_Graph(function), tuple(range(-1, -1 - len(arrays), -1)), 1),), (0,))
    executor = Executor(portable)
    (result,) = executor.bind(script, inputs, (False,) * len(inputs)).results(inputs, executor.workspace)
    return to_numpy(result)[0, 0, ...]
