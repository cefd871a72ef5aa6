import json
import lzma
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from corpus_folder import shared_or_skip
from hypothesis import HealthCheck, settings

CASES = Path(__file__).parent / "data" / "cases"

# The first example of a test may wait for a kernel to compile, so nothing is timed.
settings.register_profile(
    "ttsim",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("ttsim")


@pytest.fixture(scope="session")
def shared():
    return shared_or_skip()


@dataclass
class Case:
    """A compiled program, its inputs, and the outputs that JAX gives for them."""

    path: Path
    inputs: list[np.ndarray]
    expected: list[np.ndarray]
    allowed_error: float
    numerics: str = "device"


def _stored(folder, name):
    with np.load(folder / "inputs.npz") as arrays:
        return arrays[name]


def _draw(random, shape, dtype, kind, *parameters):
    if kind == "normal":
        values = random.standard_normal(shape) * parameters[0]
    else:
        values = {"uniform": random.uniform, "int": random.randint}[kind](*parameters, shape)
    if dtype == "bfloat16":
        return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)
    return np.asarray(values, dtype)


@pytest.fixture
def open_case(tmp_path):
    """A function that unpacks a folder of tests/data/cases, given as "group/case"."""

    def unpack(name):
        folder = CASES / name
        path = tmp_path / f"{folder.name}.ttnn"
        path.write_bytes(lzma.decompress((folder / "model.ttnn.xz").read_bytes()))
        facts = json.loads((folder / "case.json").read_text())
        random = np.random.RandomState(facts["seed"])
        inputs = [
            _stored(folder, spec["name"])
            if spec["draw"] == ["given"]
            else _draw(random, tuple(spec["shape"]), spec["dtype"], *spec["draw"])
            for spec in facts["inputs"]
        ]
        with np.load(folder / "expected.npz") as expected:
            return Case(path, inputs, list(expected.values()), facts["error"], facts.get("numerics", "device"))

    return unpack


@pytest.fixture(params=sorted(path.parent.relative_to(CASES).as_posix() for path in CASES.glob("*/*/case.json")))
def case(request, open_case):
    """Each compiled case in turn."""
    return open_case(request.param)
