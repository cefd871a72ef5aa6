"""Hazards: what the card would not refuse, but may silently get wrong. The run goes on, and they are reported."""

from __future__ import annotations

import warnings
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ttsim.device.buffer import Buffer
from ttsim.device.races import Access, Race
from ttsim.errors import Finding
from ttsim.ir import BufferType, Op, Port


class Hazard(Finding, UserWarning):
    """The card would go on, but might corrupt data."""


class Footprint:
    """The addresses that a trace writes on every replay, whatever has been allocated there since."""

    def __init__(self, written: Iterable[Buffer], allocations: int) -> None:
        self._buffers = [buffer for buffer in dict.fromkeys(written) if buffer.allocation]
        self._allocations = allocations

    @cached_property
    def _spans(self) -> np.ndarray:
        return np.array([_span(buffer) for buffer in self._buffers], np.int64).reshape(-1, 3).T

    def victims(self, resident: dict[Buffer, int], stand_ins: Mapping[Buffer, Buffer]) -> Iterable[Buffer]:
        """A stand-in is spared, since the real runtime would have copied it to the buffer that it stands for."""
        spared = set(stand_ins.values())
        for buffer, number in reversed(resident.items()):
            if number < self._allocations:
                break
            if not buffer.is_incidental and buffer not in spared and self._reaches(buffer, stand_ins):
                yield buffer

    def _reaches(self, buffer: Buffer, replaced: Container[Buffer]) -> bool:
        (in_dram, starts, ends), (is_in_dram, start, end) = self._spans, _span(buffer)
        overlaps = (in_dram == is_in_dram) & (np.maximum(starts, start) < np.minimum(ends, end))
        writers = (self._buffers[number] for number in np.flatnonzero(overlaps))
        return any(writer not in replaced and _share_a_bank(writer, buffer) for writer in writers)


def _span(buffer: Buffer) -> tuple[bool, int, int]:
    assert buffer.allocation
    address, buffer_type, size, _ = buffer.allocation
    return buffer_type is BufferType.DRAM, address, address + size


def _share_a_bank(first: Buffer, second: Buffer) -> bool:
    assert first.allocation and second.allocation
    return not set(first.allocation.placement.cores).isdisjoint(second.allocation.placement.cores)


class HazardLog:
    """The hazards of one mesh, each once. Unless it is `quiet`, a new one is also a Python warning."""

    def __init__(self) -> None:
        self.quiet = False
        self.found: dict[Hashable, Hazard] = {}
        # The replay that has overwritten each buffer, and the ops that keep a const-eval result of each.
        self.overwritten: dict[Buffer, Op] = {}
        self.cached: dict[Buffer, dict[Hashable, Op]] = {}

    def report(self, reason: str, rule: str, op: str, location: str) -> None:
        if (rule, op, location) not in self.found:
            hazard = self.found[rule, op, location] = Hazard(reason, rule, op, location)
            if not self.quiet:
                warnings.warn_explicit(hazard, Hazard, "<ttsim>", 0)

    def accessed(self, op: str, location: str, reads: Sequence[Buffer], writes: Sequence[Buffer] = ()) -> None:
        for buffer in reads if self.overwritten else ():
            if replay := self.overwritten.get(buffer):
                self.report(
                    f"it reads {_described(buffer)}, which was allocated after a trace was captured, at addresses that "
                    f"{_at(replay.name, replay.location)} has since overwritten. Allocate it before the capture",
                    "overwritten-by-replay",
                    op,
                    location,
                )
        for buffer in writes:
            self.overwritten.pop(buffer, None)
            for user in self.cached.get(buffer, {}).values():
                self.report(
                    f"it writes to {_described(buffer)}, but {_at(user.name, user.location)} keeps the result that it "
                    "computed from the old contents, and gives that again for as long as the tensor lives",
                    "stale-const-eval",
                    op,
                    location,
                )

    def uncache(self, buffer: Buffer, key: Hashable) -> None:
        users = self.cached.get(buffer, {})
        users.pop(key, None)
        if not users:
            self.cached.pop(buffer, None)

    def damaged(self) -> set[Buffer]:
        """The overwritten buffers that can still be read."""
        self.overwritten = {buffer: op for buffer, op in self.overwritten.items() if not buffer.freed}
        return set(self.overwritten)

    def raced(self, race: Race) -> None:
        buffer, first, second = race
        self.report(
            f"on queue {second.queue} it {_verb(second)} {_described(buffer)}, which {_at(*_culprit(first))} "
            f"{_verb(first)} on queue {first.queue}, with no event between them. On the card either may come first",
            "queue-race",
            *_culprit(second),
        )


def _verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def _culprit(access: Access) -> tuple[str, str]:
    op = getattr(access.command.action, "op", None)
    return (op.name, op.location) if op else ("a transfer or trace replay", "")


def _at(op: str, location: str) -> str:
    return f"{op} at {location}" if location else op


def _described(buffer: Buffer) -> str:
    origin = buffer.origin
    if isinstance(origin, Port):
        return f"the {buffer.type} tensor {origin.name}"
    return f"the {buffer.type} result of {_at(origin.name, origin.location)}" if origin else f"a {buffer.type} tensor"
