"""Finds commands of the two queues that touch one buffer with nothing to order them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ttsim.device.buffer import Buffer

if TYPE_CHECKING:
    from ttsim.device.queue import Command


class Access(NamedTuple):
    """`number` is the command's place on its queue, from 1."""

    queue: int
    number: int
    command: Command
    writes: bool


class Race(NamedTuple):
    buffer: Buffer
    first: Access
    second: Access


class RaceFinder:
    """Keeps each queue's last read and write of every buffer, until the other queue is known to come after them.

    While only one queue is busy its commands are just listed, as most are ordered before anything could race them.
    """

    def __init__(self) -> None:
        self.counts = [0, 0]
        self.found: list[Race] = []
        self._open: list[dict[tuple[Buffer, bool], Access]] = [{}, {}]
        self._listed: list[list[tuple[int, Command]]] = [[], []]

    def ran(self, queue: int, command: Command) -> None:
        self.counts[queue] += 1
        self._listed[queue].append((self.counts[queue], command))
        if self._open[1 - queue] or self._listed[1 - queue]:
            self._examine(1 - queue)
            self._examine(queue)

    def ordered(self, queue: int, count: int) -> None:
        """All that the other queue does from now on comes after this queue's first `count` commands."""
        self._open[queue] = {key: access for key, access in self._open[queue].items() if access.number > count}
        self._listed[queue] = [(number, command) for number, command in self._listed[queue] if number > count]

    def forget_freed(self) -> None:
        self._examine(0)
        self._examine(1)
        self._open = [{key: access for key, access in each.items() if not key[0].freed} for each in self._open]

    def _examine(self, queue: int) -> None:
        own, others = self._open[queue], self._open[1 - queue]
        for number, command in self._listed[queue]:
            for buffers, writes in ((command.writes, True), (command.reads, False)):
                access = Access(queue, number, command, writes)
                for buffer in buffers:
                    if buffer.allocation:
                        own[buffer, writes] = access
                        if first := others.get((buffer, True)) or (writes and others.get((buffer, False))):
                            self.found.append(Race(buffer, first, access))
        self._listed[queue].clear()
