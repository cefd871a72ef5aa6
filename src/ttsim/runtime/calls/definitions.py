"""The op definitions of one model: ttsim's own, and those that its user supplies."""

from __future__ import annotations

from collections.abc import Mapping

from ttsim.arguments import check_type
from ttsim.errors import InputError
from ttsim.ops import DEFINITIONS
from ttsim.ops.refused import REFUSED
from ttsim.ops.registry import Definition
from ttsim.ops.supplied import Implementations, Supplied


def definitions_with(supplied: Implementations) -> Mapping[str, Definition]:
    check_type("ops", supplied, Mapping, "a dict of functions, by the op's name")
    for name in supplied:
        if name not in DEFINITIONS and name not in REFUSED:
            raise InputError(f"{name!r} is not an op that computes, such as 'ttnn.add', so it cannot be replaced")
    return DEFINITIONS | {name: Supplied.of(name, function) for name, function in supplied.items()}
