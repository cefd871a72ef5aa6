"""The numbers behind every estimate, and the file that holds them."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from ttsim.arguments import check_type
from ttsim.errors import InputError
from ttsim.ir import Arch

VERSION = 1
_SHIPPED = Path(__file__).with_name("constants.json")
_MOST_BYTES = 1 << 20
_LEAST, _MOST = 1e-6, 1e12


class Silicon(NamedTuple):
    """What differs between architectures. A rate in GB/s is also one in bytes per nanosecond."""

    clock_ghz: float
    noc_bytes_per_cycle: float
    dram_bank_peak_gb_per_s: float
    dram_bank_gb_per_s: float
    ethernet_gb_per_s: float
    ethernet_hop_ns: float


class Kernels(NamedTuple):
    """How well kernels use any chip. docs/timing.md explains each."""

    launch_cycles: float
    product_extra_cycles: float
    pass_cycles: float
    function_cycles: float
    request_cycles: float
    round_trip_cycles: float
    noc_efficiency: float
    dram_write_factor: float
    exposed_share: float


class Host(NamedTuple):
    """Assumed, not fitted: profiling slows the host too much to measure it."""

    dispatch_ns: float
    bookkeeping_ns: float
    program_gap_ns: float
    pcie_gb_per_s: float
    conversion_gb_per_s: float


class Spread(NamedTuple):
    """The factors by which kernel times and host times may be off, either way."""

    kernels: float
    host: float


class Constants(NamedTuple):
    silicon: dict[Arch, Silicon]
    kernels: Kernels
    host: Host
    spread: Spread

    def to_json(self) -> str:
        groups = {name: getattr(self, name)._asdict() for name in ("kernels", "host", "spread")}
        chips = {arch.value: silicon._asdict() for arch, silicon in self.silicon.items()}
        return json.dumps({"version": VERSION} | chips | groups, indent=2) + "\n"


def read_constants(path: str | os.PathLike[str] | None = None) -> Constants:
    """Those in `path`, or else ttsim's own."""
    check_type("constants", path, str | os.PathLike | None, "a path")
    path = _SHIPPED if path is None else Path(path)
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return _parsed(json.loads(text))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a file of timing constants: {error}") from None


def _parsed(document: Any) -> Constants:
    version = document.get("version") if isinstance(document, dict) else None
    if version != VERSION:
        raise ValueError(f"its version is {version!r}, and ttsim reads version {VERSION}")
    _check_names("it", document, ("version", *Arch, "kernels", "host", "spread"))
    constants = Constants(
        {arch: Silicon(**_numbers(document, arch, Silicon._fields)) for arch in Arch},
        Kernels(**_numbers(document, "kernels", Kernels._fields)),
        Host(**_numbers(document, "host", Host._fields)),
        Spread(**_numbers(document, "spread", Spread._fields)),
    )
    if min(constants.spread) < 1:
        raise ValueError("a spread is below 1")
    return constants


def _numbers(document: dict[str, Any], group: str, names: tuple[str, ...]) -> dict[str, float]:
    numbers = document[group] if isinstance(document[group], dict) else {}
    _check_names(group, numbers, names)
    for name, number in numbers.items():
        if type(number) not in (int, float) or not _LEAST <= number <= _MOST:
            raise ValueError(f"{group}.{name} is not a number from {_LEAST:g} to {_MOST:g}")
    return numbers


def _check_names(owner: str, given: dict[str, Any], names: tuple[str, ...]) -> None:
    if missing := [name for name in names if name not in given]:
        raise ValueError(f"{owner} lacks {', '.join(missing)}")
    if extra := [name for name in given if name not in names]:
        raise ValueError(f"{owner} has the unknown {', '.join(extra)}")
