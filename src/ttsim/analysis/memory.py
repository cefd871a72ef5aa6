"""Whether a program fits on its card, from shapes alone."""

from __future__ import annotations

from dataclasses import dataclass

from ttsim.analysis.memory_ledger import Bookkeeper, Ledger, Moment
from ttsim.analysis.subject import dry_run_of
from ttsim.collector import collector_paused
from ttsim.device.tenants import Tenant
from ttsim.errors import OutOfMemory
from ttsim.ir import Arch, BufferType, Core
from ttsim.loader import Loadable
from ttsim.runtime.calls.model import Model


@dataclass(frozen=True)
class Region:
    """DRAM, L1 or L1_SMALL at its fullest. Sizes are bytes per bank.

    `moment` is the peak's place among the report's `moments`, or None if the region is never used. `tensors` are
    those alive then, the largest first. `levels` has the most that is allocated in each moment.
    """

    banks: int
    capacity: int
    peak: int
    headroom: int
    largest_free: int
    moment: int | None
    tensors: list[Tenant]
    levels: list[int]


@dataclass(frozen=True)
class Shortage:
    """An allocation that fails: an `OutOfMemory` as plain data. It is `steady` if the first call got through."""

    steady: bool
    op: str
    location: str
    reason: str
    causes: list[str]
    requested: int
    allocated: int
    free: int
    largest_free: int


@dataclass(frozen=True)
class Account:
    """Each region's use, up to the `shortage` if there is one."""

    regions: dict[BufferType, Region]
    shortage: Shortage | None


@dataclass(frozen=True)
class MemoryReport:
    """One chip's memory over a first and a steady-state call. All chips of a mesh allocate alike.

    `declared` counts the tensors that the binary names, and decides whether it `fits`. `estimated` adds what ops are
    thought to allocate inside.
    """

    program: str
    arch: Arch
    mesh: tuple[int, int]
    grid: Core
    fits: bool
    declared: Account
    estimated: Account
    moments: list[Moment]


def memory(
    model: Loadable | Model,
    *,
    program: int | str | None = None,
    board: str | None = None,
    keep_inputs: bool = False,
) -> MemoryReport:
    """Report on a binary, on the system that it was compiled for or on `board`.

    With `keep_inputs` the caller holds on to every input, so the program's own frees of them do nothing. A fault
    other than a lack of memory is raised.
    """
    run = dry_run_of(model, program, board, keep_inputs=keep_inputs)
    books, fault = Bookkeeper(run.mesh.memory), None
    try:
        with collector_paused():
            run.run(books)
    except OutOfMemory as error:
        fault = error
    return MemoryReport(
        program=run.program.name,
        arch=run.mesh.chip.arch,
        mesh=run.mesh.shape,
        grid=run.mesh.chip.grid,
        fits=fault is None,
        declared=_account(books.declared, fault, steady=books.steady),
        estimated=_account(books.estimate.ledger, books.estimate.fault or fault, steady=books.estimate.steady),
        moments=books.moments,
    )


def _account(ledger: Ledger, fault: OutOfMemory | None, *, steady: bool) -> Account:
    regions = {
        kind: Region(
            banks=usage.banks,
            capacity=usage.capacity,
            peak=usage.allocated,
            headroom=usage.free,
            largest_free=usage.largest_free,
            moment=moment,
            tensors=ledger.at_peak(kind),
            levels=ledger.levels[kind],
        )
        for kind, (usage, moment, _) in ledger.peaks.items()
    }
    if fault is None:
        return Account(regions, None)
    figures = fault.requested, fault.allocated, fault.free, fault.largest_free
    return Account(regions, Shortage(steady, fault.op, fault.location, fault.reason, fault.causes, *figures))
