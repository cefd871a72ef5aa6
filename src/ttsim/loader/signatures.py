"""Names, roles and whole shapes of inputs and outputs, which only the embedded MLIR has."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Sequence
from typing import NamedTuple

from ttsim import ir
from ttsim.errors import FormatError
from ttsim.loader.descriptors import checked_shape
from ttsim.loader.mlir_text import STRING, split_list, unquoted

_PUBLIC_FUNCTION = re.compile(r'\n *+func\.func (?:public )?@("[^"\n]*+"|[\w$.-]++)(\(.*)')
_NOT_A_TENSOR = re.compile(r"(?:%[\w$.-]++: )?!ttnn\.(?:global_semaphore|device)\b")
_NAME = re.compile(rf"\bttir\.name\s*+=\s*+({STRING})")
_ROLE = re.compile(r"\btt(?:core)?\.argument_type<(parameter|constant)>")
_SHAPE = re.compile(r"\bttcore\.local_shape\s*+=[^=]{0,80}=\s*+tensor<((?:[0-9]{1,18}x)*+)")


class Signature(NamedTuple):
    """The text of each argument and result of a function."""

    arguments: list[str]
    results: list[str]


def public_signatures(module: str) -> dict[str, Signature]:
    """The printer puts a signature on one line, so function bodies need no parsing."""
    signatures: dict[str, Signature] = {}
    for name, line in _PUBLIC_FUNCTION.findall("\n" + module):  # A line end is found much faster than ^.
        arguments, rest = split_list(line)
        if rest.startswith("-> ("):
            results, _ = split_list(rest.removeprefix("-> "))
        else:  # A lone result with no attributes has no brackets.
            results = [""] if rest.startswith("->") else []
        signature = Signature(_tensors(arguments), _tensors(results))
        signatures.setdefault(unquoted(name) if name.startswith('"') else name, signature)
    return signatures


def ports(refs: Sequence[ir.TensorRef], declarations: Sequence[str] | None, prefix: str) -> tuple[ir.Port, ...]:
    """Describe inputs or outputs. One with no name of its own is called `prefix` and its position."""
    if declarations is None:
        declarations = [""] * len(refs)
    if len(declarations) != len(refs):
        raise FormatError(f"it has {len(refs)} {prefix}s, but its embedded MLIR declares {len(declarations)}")
    named: dict[str, ir.Port] = {}
    for position, (ref, declaration) in enumerate(zip(refs, declarations, strict=True)):
        stated, role = _NAME.search(declaration), _ROLE.search(declaration)
        name = unquoted(stated[1]) if stated else ""
        if not name or name in named:
            name = f"{prefix}{position}"
        while name in named:
            name += "_"
        named[name] = ir.Port(name, ref, _whole_shape(ref.type.shape, declaration), role[1] if role else "input")
    return tuple(named.values())


def _tensors(declarations: list[str]) -> list[str]:
    return [declaration for declaration in declarations if not _NOT_A_TENSOR.match(declaration)]


def _whole_shape(shape: ir.Shape, declaration: str) -> ir.Shape:
    """Despite its name, `local_shape` holds the whole shape in binaries from JAX: the larger one is the whole."""
    match = _SHAPE.search(declaration)
    if not match:
        return shape
    whole = max(shape, checked_shape(tuple(map(int, match[1].split("x")[:-1]))), key=math.prod)
    if len(whole) != len(shape) or any(map(operator.lt, whole, shape)):
        raise FormatError(f"its embedded MLIR calls a tensor of shape {shape} a part of one of shape {whole}")
    return whole
