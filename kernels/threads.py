"""The one pool of threads, shared by every mesh in the process."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import threading

import numpy as np

from ttsim.kernels.library import library
from ttsim.kernels.records import Team

_MOST_THREADS = 32
_read_pointer = ctypes.c_size_t.from_address
_Kernel = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


def aligned_empty(size: int) -> np.ndarray:
    """Untouched bytes that start on a cache line. The two before them can be read too, as a matmul needs."""
    padded = np.empty(size + 64, np.uint8)
    start = 64 - address_of(padded) % 64
    return padded[start : start + size]


def address_of(array: np.ndarray) -> int:
    """As NumPy's C interface reads it. `array.ctypes.data` takes ten times as long, which small models would feel."""
    return _read_pointer(id(array) + object.__basicsize__).value


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    def __init__(self) -> None:
        self.size = min(_usable_cpus(), _MOST_THREADS)
        self._play = _Kernel(library().address("player.play"))
        self._wake = _Kernel(library().address("player.wake"))
        self._team = aligned_empty(8 * (Team.TICKETS + self.size * Team.TICKET_WORDS)).view(np.int64)
        self._team[:] = 0
        self._team[Team.THREADS] = self.size
        self._address = address_of(self._team)
        self._busy = threading.Lock()
        self._helpers: list[threading.Thread] = []
        self._process = os.getpid()

    def play(self, stretch: int, shared: bool) -> int:
        """Play a stretch of tape, alone if it is small or another thread has the helpers."""
        if not shared or self.size == 1 or self._busy.locked():
            return int(self._play(stretch, 0, 0))
        with self._busy:
            if not self._helpers:
                self._start()
            return int(self._play(stretch, self._address, 0))

    def rouse(self) -> None:
        """Wake the helpers for a tape that is about to play, since they take a while. `rest` must follow."""
        if self._helpers:
            self._wake(self._address, 0, 0)

    def rest(self) -> None:
        """Helpers that another thread's tape still needs are woken by its next step."""
        self._team[Team.PLAYING] = 0

    def _start(self) -> None:
        assist = _Kernel(library().address("player.assist"))
        self._team[[Team.WAKE_READ, Team.WAKE_WRITE]] = os.pipe()
        for thread in range(1, self.size):
            inbox = self._address + 8 * (Team.TICKETS + thread * Team.TICKET_WORDS + 1)
            helper = threading.Thread(target=assist, args=(self._address, thread, inbox), name="ttsim", daemon=True)
            helper.start()
            self._helpers.append(helper)
        atexit.register(self._stop)

    def _stop(self) -> None:
        if os.getpid() == self._process:
            self._team[Team.STOPPED] = 1
            os.write(self._team[Team.WAKE_WRITE], bytes(self.size))
            for helper in self._helpers:
                helper.join(1)


@functools.cache
def pool() -> Pool:
    return Pool()


os.register_at_fork(after_in_child=pool.cache_clear)
