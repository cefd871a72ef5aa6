"""A mesh's two command queues.

Each runs its commands in order. Work is put off until something blocks on it, and the queues are then merged in one
fixed order: the first runs until it has to wait for an event, then the second, and so on. A run is therefore
repeatable, and a wait that cannot end is a fault rather than a hang.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from ttsim.arguments import check_type
from ttsim.device.buffer import Buffer
from ttsim.device.races import RaceFinder
from ttsim.errors import DeviceFault
from ttsim.ir import Op

QUEUE_COUNT = 2


class Command(NamedTuple):
    """Sets the buffers it writes from those it reads. What a `lasting` one writes will serve many calls."""

    action: Hashable
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    lasting: bool = False


class Event:
    """Happens when the queue that records it gets that far: `place` is that queue, and how many commands it had run."""

    def __init__(self) -> None:
        self.place: tuple[int, int] | None = None

    @property
    def happened(self) -> bool:
        return self.place is not None


class _Wait(NamedTuple):
    event: Event


class CommandQueue:
    def __init__(self, index: int, drain: Callable[[CommandQueue], None]) -> None:
        self.index = index
        self.pending: deque[Command | Event | _Wait] = deque()
        self.captured: list[Command] | None = None
        self._capture_place = ""
        self._drain = drain

    def enqueue(self, command: Command) -> None:
        """While a trace is captured, the command is recorded instead."""
        (self.pending if self.captured is None else self.captured).append(command)

    def record_event(self, event: Event | None = None) -> Event:
        """Mark this point of the queue, with a new event unless one is given."""
        self.refuse_in_capture("an event is recorded")
        event = event or Event()
        self.pending.append(event)
        return event

    def wait_for(self, event: Event) -> None:
        """Hold back this queue's later commands, but not the host, until the event happens."""
        check_type("an event", event, Event, "what a queue's `record_event()` gave")
        self.refuse_in_capture("an event is waited for")
        self.pending.append(_Wait(event))

    def finish(self) -> None:
        """Block until this queue is empty."""
        self.refuse_in_capture("the host waits for the queue")
        self._drain(self)
        if self.pending:
            raise DeviceFault(f"queue {self.index} waits for an event that no queue can reach", "deadlock")

    def begin_capture(self, op: Op) -> None:
        self.refuse_in_capture("another capture begins")
        self.captured, self._capture_place = [], f", begun at {op.location}" if op.location else ""

    def end_capture(self) -> list[Command]:
        if self.captured is None:
            raise DeviceFault(f"queue {self.index} is not capturing a trace", "capture")
        commands, self.captured = self.captured, None
        return commands

    def refuse_in_capture(self, what: str) -> None:
        if self.captured is not None:
            raise DeviceFault(
                f"{what} while queue {self.index} captures a trace{self._capture_place}, when commands are recorded",
                "capture",
            )

    def withdraw(self, earlier: Iterable[object]) -> None:
        """Give up any capture, and everything pending but these very items."""
        self.captured, kept = None, set(map(id, earlier))
        self.pending = deque(item for item in self.pending if id(item) in kept)

    def ready(self) -> Iterator[Command | Event | _Wait]:
        """Take what can run now."""
        while self.pending and not (isinstance(head := self.pending[0], _Wait) and not head.event.happened):
            yield self.pending.popleft()


def merged(queues: tuple[CommandQueue, ...], races: RaceFinder) -> list[Command]:
    """Take every command that can run, in the order in which it runs."""
    commands: list[Command] = []
    unblocked = True
    while unblocked:
        unblocked = False
        for queue in queues:
            for item in queue.ready():
                if isinstance(item, Command):
                    commands.append(item)
                    races.ran(queue.index, item)
                elif isinstance(item, Event):
                    item.place, unblocked = (queue.index, races.counts[queue.index]), True
                elif item.event.place and item.event.place[0] != queue.index:
                    races.ordered(*item.event.place)
    return commands
