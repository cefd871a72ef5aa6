"""A finished tape, and playing it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from ttsim.errors import DeviceFault
from ttsim.kernels.records import Play, Step
from ttsim.kernels.threads import address_of, aligned_empty, pool

# The slots of the address table that every tape has; that of FIXED is 0. Its inputs and outputs follow.
FIXED, WORDS, ARENA, FIRST_FREE_SLOT = range(4)
Bases = ctypes.Array[ctypes.c_int64]
_STEP_BYTES = 8 * Step.WORDS


class Memory:
    """Lets Python read and write what a tape's addresses point at."""

    def __init__(self, bases: Bases) -> None:
        self._bases = bases

    def array(self, slot: int, offset: int, dims: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = int(np.prod(dims)) * dtype.itemsize
        address = self._bases[slot] + offset
        return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(dims)


class Interlude(NamedTuple):
    """Python code that runs before a step, for the node with this serial number."""

    step: int
    serial: int
    run: Callable[[Memory], None]


class Diagnosis(NamedTuple):
    """Raises the fault of a step that failed."""

    serial: int
    run: Callable[[Memory], NoReturn]


class Workspace:
    """The memory for temporaries. Tapes that never play at once share one."""

    def __init__(self) -> None:
        self._memory = aligned_empty(0)
        self._address = 0

    def reserve(self, size: int) -> int:
        if size > self._memory.size:
            self._memory = aligned_empty(size)
            self._address = address_of(self._memory)
        return self._address


@dataclass(eq=False)
class Tape:
    """Kernel calls whose addresses are relative to a table of `slots` bases."""

    words: np.ndarray
    steps: np.ndarray
    patches: np.ndarray
    slots: int
    arena_bytes: int
    scratch_bytes: int
    interludes: Sequence[Interlude]
    diagnoses: dict[int, Diagnosis]
    tables: Sequence[np.ndarray]

    def __post_init__(self) -> None:
        self.is_shared = bool(self.steps[:, Step.SHARED].any())
        self._first_step = address_of(self.steps)
        self._first_patch = address_of(self.patches)
        self._stretch = (ctypes.c_int64 * Play.WORDS)()
        self._stretch[Play.END_PATCH] = self._first_patch + self.patches.nbytes
        self._stretch[Play.SCRATCH_BYTES] = self.scratch_bytes
        self._address = ctypes.addressof(self._stretch)
        stops = [*((interlude.step, interlude) for interlude in self.interludes), (len(self.steps), None)]
        self._stops = [(self._first_step + _STEP_BYTES * step, interlude) for step, interlude in stops]

    @property
    def steps_begun(self) -> int:
        return int(self._stretch[Play.STEPS_BEGUN])

    @property
    def is_finished(self) -> bool:
        return int(self._stretch[Play.PLAYED]) == len(self._stops)

    def rewind(self) -> None:
        self._stretch[Play.STEPS_BEGUN] = self._stretch[Play.PLAYED] = 0

    def new_bases(self) -> Bases:
        bases = (ctypes.c_int64 * self.slots)()
        bases[WORDS] = address_of(self.words)
        return bases

    def play_alone(self) -> None:
        """For a tape whose addresses are all fixed, and which cannot fail."""
        self.play(self.new_bases(), Workspace(), lambda fault, serial: None)

    def play(self, bases: Bases, workspace: Workspace, blame: Callable[[DeviceFault, int], None]) -> None:
        """`blame` is told the serial number of the node that raised a fault."""
        threads, stretch = pool(), self._stretch
        bases[ARENA] = arena = workspace.reserve(self.arena_bytes + threads.size * self.scratch_bytes)
        stretch[Play.BASES], stretch[Play.SCRATCH] = ctypes.addressof(bases), arena + self.arena_bytes
        stretch[Play.FIRST_PATCH], first = self._first_patch, self._first_step
        for end, interlude in self._stops:
            stretch[Play.FIRST_STEP], stretch[Play.END_STEP] = first, end
            failed = threads.play(self._address, self.is_shared)
            if python := self.diagnoses[self.steps_begun - 1] if failed else interlude:
                try:
                    python.run(Memory(bases))
                except DeviceFault as fault:
                    blame(fault, python.serial)
                    raise
                first, stretch[Play.FIRST_PATCH] = end, stretch[Play.END_PATCH]
