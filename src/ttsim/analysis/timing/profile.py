"""A program's estimated time on its card: op by op, and call by call."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ttsim.analysis.subject import dry_run_of
from ttsim.analysis.timing.constants import Constants, read_constants
from ttsim.analysis.timing.costs import Cost, Estimator
from ttsim.analysis.timing.demand import Bound
from ttsim.analysis.timing.fabric import Traffic
from ttsim.analysis.timing.timeline import Recorder, Slot, Step, Total, schedule, total
from ttsim.collector import collector_paused
from ttsim.ir import ChipDesc, Op
from ttsim.loader import Loadable
from ttsim.runtime.calls.model import Model
from ttsim.runtime.dispatch.observer import Phase

FIDELITIES = ("", "LoFi", "HiFi2", "HiFi3", "HiFi4")
TOTALS = {
    "steady": "Steady state",
    "kernels": "Kernels alone",
    "traced": "If all traced",
    "untraced": "If none traced",
    "first_call": "First call",
}


class Entry(NamedTuple):
    """An op that takes time or whose time is unknown, at its place in a call."""

    op: Op
    phase: Phase
    queue: int
    cost: Cost
    slot: Slot

    @property
    def tensors(self) -> str:
        reads, writes = (", ".join(str(ref.type) for ref in refs) for refs in (self.op.inputs(), self.op.results))
        return f"{reads} -> {writes}".strip() if writes else reads

    def as_dict(self) -> dict[str, Any]:
        op, cost = self.op, self.cost
        return {
            "op": op.name,
            "location": op.location,
            "tensors": self.tensors,
            "phase": self.phase,
            "queue": self.queue,
            "bound": cost.bound,
            "ns": None if cost.unknown else round(cost.ns),
            "start_ns": round(self.slot.start),
            "idle_ns": round(self.slot.idle),
            "programs": cost.programs,
            "cores": cost.cores,
            "fidelity": FIDELITIES[cost.phases] or None,
            "flops": round(cost.flops),
            "dram_bytes": round(cost.dram_bytes),
        }


class Group(NamedTuple):
    """Entries of one name and, unless `tensors` is empty, of the same tensors."""

    op: str
    tensors: str
    entries: list[Entry]

    @property
    def ns(self) -> float:
        return sum(entry.cost.ns for entry in self.entries)

    @property
    def is_unknown(self) -> bool:
        return any(entry.cost.unknown for entry in self.entries)

    @property
    def bound(self) -> Bound:
        return Bound.UNKNOWN if self.is_unknown else next(iter(by_bound(self.entries)))


@dataclass(frozen=True)
class Profile:
    """`ops` are those of a call in the steady state, and `first_ops` those of the first call.

    `kernels` is the steady call's time in device programs. `traced` and `untraced` are that call if every op were
    replayed from a trace, or none. Ops that are `unknown`, each with its reason, make totals partial.
    """

    program: str
    chip: ChipDesc
    mesh: tuple[int, int]
    constants: Constants
    first_call: Total
    steady: Total
    traced: Total
    untraced: Total
    kernels: Total
    unknown: dict[str, str]
    first_ops: list[Entry]
    ops: list[Entry]

    @property
    def totals(self) -> dict[str, Total]:
        return {name: getattr(self, name) for name in TOTALS}

    @property
    def idle_share(self) -> float:
        """How much of a steady call the card spends waiting, for the host or between programs."""
        busy = sum(entry.slot.end - entry.slot.start for entry in self.ops)
        return max(0, 1 - busy / self.steady.ns) if self.steady.ns else 0

    @property
    def traffic(self) -> Traffic:
        """Over a steady call."""
        links: Traffic = defaultdict(float)
        for entry in self.ops:
            for link, size in entry.cost.traffic.items():
                links[link] += size
        return dict(links)

    def groups(self, *, by_tensors: bool = False) -> list[Group]:
        """Of a steady call, the slowest first."""
        found: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in self.ops:
            found[entry.op.name, entry.tensors if by_tensors else ""].append(entry)
        groups = (Group(*key, entries) for key, entries in found.items())
        return sorted(groups, key=lambda group: (not group.is_unknown, -group.ns))

    def as_dict(self) -> dict[str, Any]:
        return {
            "program": self.program,
            "arch": self.chip.arch,
            "mesh": self.mesh,
            "grid": self.chip.grid,
            "totals": {name: total._asdict() for name, total in self.totals.items()},
            "idle_share": self.idle_share,
            "unknown": self.unknown,
            "links": [{"from": a, "to": b, "bytes": round(size)} for (a, b), size in self.traffic.items()],
            "ops": [entry.as_dict() for entry in self.ops],
            "first_ops": [entry.as_dict() for entry in self.first_ops],
        }


def profile(
    model: Loadable | Model,
    *,
    program: int | str | None = None,
    board: str | None = None,
    constants: str | os.PathLike[str] | None = None,
) -> Profile:
    """Estimate a binary's time, on the system that it was compiled for or on `board`.

    `constants` is a file from a recalibration. A fault that shapes alone show, such as a lack of memory, is raised.
    """
    numbers = read_constants(constants)
    run = dry_run_of(model, program, board)
    recorder = Recorder(Estimator(run.mesh.system, numbers))
    with collector_paused():
        run.run(recorder)
        first, steady = recorder.calls
        ops = _entries(steady, numbers)
        kernels, spread = sum(entry.cost.kernel_ns for entry in ops), numbers.spread.kernels
        return Profile(
            program=run.program.name,
            chip=run.mesh.chip,
            mesh=run.mesh.shape,
            constants=numbers,
            first_call=total(first, numbers),
            steady=total(steady, numbers),
            traced=total(steady, numbers, traced=True),
            untraced=total(steady, numbers, traced=False),
            kernels=Total(kernels, kernels / spread, kernels * spread, any(entry.cost.unknown for entry in ops)),
            unknown={step.op.name: step.cost.unknown for step in first + steady if step.cost.unknown},
            first_ops=_entries(first, numbers),
            ops=ops,
        )


def _entries(steps: list[Step], constants: Constants) -> list[Entry]:
    entries = (Entry(*step, slot) for step, slot in zip(steps, schedule(steps, constants), strict=True))
    return [entry for entry in entries if (entry.cost.ns or entry.cost.unknown) and entry.phase is not Phase.CAPTURE]


def by_bound(entries: Iterable[Entry]) -> dict[Bound, float]:
    """The time of the ops that each resource bounds, the most first."""
    times: dict[Bound, float] = defaultdict(float)
    for entry in entries:
        times[entry.cost.bound] += entry.cost.ns
    return dict(Counter(times).most_common())


class Change(NamedTuple):
    """A group in two profiles. Its time is None where it is unknown."""

    op: str
    tensors: str
    counts: tuple[int, int]
    before: float | None
    after: float | None

    @property
    def ns(self) -> float | None:
        return None if self.before is None or self.after is None else self.after - self.before


def changes(before: Profile, after: Profile, *, by_tensors: bool = False) -> list[Change]:
    """The groups that differ between two steady calls, the largest difference first."""
    sides = [{group[:2]: group for group in side.groups(by_tensors=by_tensors)} for side in (before, after)]
    found = []
    for key in sides[0] | sides[1]:
        old, new = (side.get(key, Group(*key, [])) for side in sides)
        times = (None if group.is_unknown else group.ns for group in (old, new))
        found.append(Change(*key, (len(old.entries), len(new.entries)), *times))
    differing = (change for change in found if change.ns is None or round(change.ns) or len(set(change.counts)) > 1)
    return sorted(differing, key=lambda change: (change.ns is not None, -abs(change.ns or 0)))
