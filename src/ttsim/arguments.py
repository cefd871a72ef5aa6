"""Refuses an argument of the wrong type where it is given, before it fails obscurely somewhere else."""

from __future__ import annotations

import operator
from typing import Any, SupportsFloat, SupportsIndex

from ttsim.errors import InputError


def check_type(name: str, value: object, types: Any, wanted: str) -> None:
    """`types` is what `isinstance` takes, and `wanted` says the same in words."""
    if not isinstance(value, types):
        raise InputError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_numbers(**values: object) -> None:
    for name, value in values.items():
        check_type(name, value, SupportsFloat, "a number")


def check_integers(**values: object) -> None:
    for name, value in values.items():
        check_type(name, value, SupportsIndex, "a whole number")


def as_pair(name: str, value: Any, wanted: str) -> tuple[int, int]:
    """Two whole numbers, from any sequence of them."""
    try:
        first, second = map(operator.index, value)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {wanted}, not {value!r:.60}") from None
    return first, second
