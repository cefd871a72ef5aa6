"""Collects a tape's steps and records."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple, NoReturn

import numpy as np

from ttsim.graph.layout import Layout
from ttsim.graph.nodes import Element
from ttsim.kernels.library import Library
from ttsim.kernels.records import Frame, Step
from ttsim.kernels.threads import address_of, pool
from ttsim.tape.arena import Block, plan_arena
from ttsim.tape.player import ARENA, FIRST_FREE_SLOT, FIXED, WORDS, Diagnosis, Interlude, Memory, Tape

# Below this estimate of a step's time on one core, handing it out costs more than it saves.
_SHARED_NANOSECONDS = 4000


class Address(NamedTuple):
    block: Block
    offset: int = 0


class View(NamedTuple):
    """A value in memory."""

    block: Block
    element: Element
    layout: Layout

    @property
    def address(self) -> Address:
        return Address(self.block, self.layout.offset * self.element.size)

    def array(self, memory: Memory) -> np.ndarray:
        """For a contiguous view, while the tape plays."""
        return memory.array(
            self.block.slot, self.block.offset + self.address.offset, self.layout.dims, self.element.dtype
        )


Word = int | Address


class Weights(NamedTuple):
    """What a step reads from memory, as `Step` describes it. `at` is an offset into the records."""

    at: int
    parts: int
    pitch: int


class Builder:
    def __init__(self, library: Library, progress: Callable[[str], None] | None) -> None:
        self.library = library
        self.threads = pool().size
        self._progress = progress
        self._words: list[int] = []
        self._records = Block(0, WORDS)
        self._patches: list[tuple[int, Block, int]] = []
        self._steps: list[tuple[int, int, int, bool]] = []
        self._aheads: list[Weights] = []
        self._blocks: list[Block] = []
        self._time = 0
        self._slots = FIRST_FREE_SLOT
        self._scratch_bytes: int = Frame.BYTES
        self._interludes: list[Interlude] = []
        self._diagnoses: dict[int, Diagnosis] = {}
        self._tables: list[np.ndarray] = []

    def kernel(self, name: str, *options: object) -> int:
        return self.library.address(name, *options, progress=self._progress)

    def new_slot(self) -> int:
        self._slots += 1
        return self._slots - 1

    @property
    def step_count(self) -> int:
        return len(self._steps)

    def table(self, array: np.ndarray) -> int:
        """The address of a contiguous array, which the tape keeps."""
        self._tables.append(array)
        return address_of(array)

    def fixed(self, array: np.ndarray) -> Block:
        """A block whose bytes are those of an array that the tape keeps."""
        block = Block(array.nbytes, FIXED)
        block.offset = self.table(array)
        return block

    def need_scratch(self, size: int) -> None:
        self._scratch_bytes = max(self._scratch_bytes, -(-size // 4096) * 4096)

    def is_shared(self, nanoseconds: float) -> bool:
        return self.threads > 1 and nanoseconds > _SHARED_NANOSECONDS

    def record(self, words: Iterable[Word]) -> Address:
        """Store parameters for the next step."""
        stored, start = self._words, 8 * len(self._words)
        for word in words:
            if isinstance(word, Address):
                self._touch(word.block)
                self._patches.append((8 * len(stored), *word))
                stored.append(0)
            else:
                stored.append(word)
        return Address(self._records, start)

    def step(
        self, kernel: int, record: Address, tasks: int, nanoseconds: float, weights: Weights | None = None
    ) -> None:
        if weights:
            self._aheads += [weights] * (len(self._steps) - len(self._aheads))
        self._steps.append((kernel, record.offset, tasks, tasks > 1 and self.is_shared(nanoseconds)))
        self._time += 1

    def on_failure(self, serial: int, diagnose: Callable[[Memory], NoReturn]) -> None:
        """For the step just added."""
        self._diagnoses[len(self._steps) - 1] = Diagnosis(serial, diagnose)

    def interlude(self, serial: int, run: Callable[[Memory], None], views: Iterable[View]) -> None:
        for view in views:
            self._touch(view.block)
        self._interludes.append(Interlude(len(self._steps), serial, run))
        self._time += 1

    def finish(self) -> Tape:
        arena_bytes = plan_arena([block for block in self._blocks if block.slot == ARENA])
        words = np.array(self._words, np.int64)
        start = address_of(words)
        steps = np.zeros((len(self._steps), Step.WORDS), np.int64)
        steps[:, : Step.AHEAD] = np.reshape(self._steps, (-1, Step.AHEAD))
        steps[: len(self._aheads), Step.AHEAD :] = np.reshape(self._aheads, (-1, len(Weights._fields)))
        steps[:, Step.RECORD] += start
        steps[: len(self._aheads), Step.AHEAD] += start
        patches = [(start + at, block.slot, block.offset + offset) for at, block, offset in self._patches]
        return Tape(
            words,
            steps,
            np.array(patches, np.int64),
            self._slots,
            arena_bytes,
            self._scratch_bytes,
            self._interludes,
            self._diagnoses,
            self._tables,
        )

    def _touch(self, block: Block) -> None:
        if block.first < 0:
            block.first = self._time
            self._blocks.append(block)
        block.last = self._time
