"""`ttsim.diff`."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ttsim.analysis.diff.builds import BuildStudy
from ttsim.analysis.diff.flow import Recorder
from ttsim.analysis.diff.matching import match_ports
from ttsim.analysis.diff.precision import PrecisionStudy
from ttsim.analysis.diff.report import DiffReport, conclude
from ttsim.analysis.diff.study import Study
from ttsim.arguments import check_integers, check_numbers, check_type
from ttsim.errors import InputError
from ttsim.loader import Loadable, read_binary
from ttsim.ops.registry import Numerics
from ttsim.runtime.calls.model import Model
from ttsim.tensors.api import bind
from ttsim.tensors.drawing import draw_inputs


def diff(
    model: Loadable,
    other: Loadable | None = None,
    *,
    inputs: Sequence[Any] | Mapping[str, Any] | str | os.PathLike[str] | None = None,
    seed: int = 0,
    ideal: str | Sequence[str] = (),
    output: str | None = None,
    suspects: int = 8,
    min_pcc: float = 0.99,
    board: str | None = None,
    **options: Any,
) -> DiffReport:
    """Find the ops to blame for an output's error against ideal numerics, or for its difference in `other`.

    `inputs` are what `ttsim.bind` takes, for `model`; without them they are drawn. `options` are `Model`'s.
    """
    check_integers(seed=seed, suspects=suspects)
    check_numbers(min_pcc=min_pcc)
    if seed < 0:
        raise InputError(f"seed must not be negative, but is {seed}")
    check_type("ideal", ideal, Collection, "a pattern or a list of them")
    patterns = [ideal] if isinstance(ideal, str) else list(ideal)
    for pattern in patterns:
        check_type("a pattern", pattern, str, 'text, such as "13" or "matmul"')
    if unusable := sorted(options.keys() & {"hooks", "mesh"}):
        raise InputError(f"diff runs a model on a mesh and with hooks of its own, so it takes no `{unusable[0]}`")
    binaries = [read_binary(build, board) for build in ([model] if other is None else [model, other])]

    def arrays_for(first: Model) -> Sequence[Any]:
        if inputs is None:
            return draw_inputs(first.binary, first.program, seed)
        return bind(first, *inputs) if isinstance(inputs, list | tuple) else bind(first, inputs)

    loaders = [lambda hooks, binary=binary: Model(binary, hooks=hooks, **options) for binary in binaries]
    study = prepare(loaders, arrays_for, patterns)
    return conclude(study, output, suspects, min_pcc, options.get("progress") or (lambda _: None))


def prepare(
    loaders: Sequence[Callable[[Recorder], Model]], arrays_for: Callable[[Model], Sequence[Any]], ideal: Sequence[str]
) -> Study:
    """For one build or two, each loaded with the hooks given."""
    recorders = [Recorder() for _ in loaders]
    first, *others = (load(recorder) for load, recorder in zip(loaders, recorders, strict=True))
    if not others:
        if first.numerics is Numerics.IDEAL:
            raise InputError("one binary is compared with its ideal run, so its numerics must be device or exact")
        return PrecisionStudy(recorders[0].record(first, arrays_for(first)), ideal)
    if ideal:
        raise InputError("single ops are made ideal only in a diff of one binary; two can both have ideal numerics")
    places = match_ports(first.program.inputs, others[0].program.inputs, "input")
    arrays = arrays_for(first)
    return BuildStudy(recorders[0].record(first, arrays), recorders[1].record(others[0], [arrays[p] for p in places]))
