"""The check of `--expect`, as one call in a test."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ttsim.analysis.compare import Comparison, compare
from ttsim.arguments import check_numbers
from ttsim.errors import InputError
from ttsim.runtime.calls.tensor import Tensor
from ttsim.tensors.sources import open_given
from ttsim.tensors.stored import as_array


def assert_matches(
    actual: Any, expected: Any, *, pcc: float = 0.99, atol: float | None = None, rtol: float | None = None
) -> list[Comparison]:
    """Raise AssertionError unless every output passes, and otherwise give their figures.

    Each side is a tensor or a list of them. `expected`, or any item of it, may also be a file or a folder.
    """
    __tracebackhide__ = True
    check_numbers(pcc=pcc, atol=atol or 0, rtol=rtol or 0)
    outputs = [_array(item, "an output") for item in _items(actual)]
    references = [array for item in _items(expected) for array in _references(item)]
    if len(outputs) != len(references) or not outputs:
        raise AssertionError(f"there are {len(outputs)} outputs and {len(references)} references")
    checks = [compare(*pair, min_pcc=pcc, atol=atol, rtol=rtol) for pair in zip(outputs, references, strict=True)]
    if failures := [f"output{index}: {check}" for index, check in enumerate(checks) if not check.passed]:
        raise AssertionError("\n".join(failures))
    return checks


def _items(side: Any) -> list[Any]:
    """A list of plain numbers is one tensor."""
    several = isinstance(side, list | tuple) and not any(type(item) in (bool, int, float, list) for item in side)
    return list(side) if several else [side]


def _array(item: Any, source: str) -> np.ndarray:
    return item.numpy() if isinstance(item, Tensor) else as_array(item, source)


def _references(item: Any) -> list[np.ndarray]:
    if not isinstance(item, str | os.PathLike):
        return [_array(item, "a reference")]
    tensors = open_given(item, None, "output", 1).tensors
    numbered = {tensor.member: tensor.array for tensor in tensors}
    if all(f"output{index}" in numbered for index in range(len(tensors))):
        return [numbered[f"output{index}"] for index in range(len(tensors))]
    if len(tensors) > 1 and any(tensor.checkpoint for tensor in tensors):
        raise InputError(f"the tensors of {item} have no order: name them output0, output1 and so on, or list them")
    return [tensor.array for tensor in tensors]
