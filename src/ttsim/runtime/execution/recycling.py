"""Reuses the memory of a tape's earlier results, since touching new pages takes longer than most ops."""

from __future__ import annotations

import sys

import numpy as np

from ttsim.kernels.threads import address_of, aligned_empty

# One may be the caller's or the next run's input while the other is written.
_KEPT = 2


class Recycler:
    """Hands out arrays of one size. The first is never kept, as most tapes that make weights run once."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._kept: list[tuple[np.ndarray, int]] | None = None
        self._unused_count = 0

    def array(self) -> tuple[np.ndarray, int]:
        """With its address."""
        # Every view refers to the array that owns its memory, so that one's count tells whether any is left.
        for array, address in self._kept or ():
            if sys.getrefcount(array.base) == self._unused_count:
                return array[:], address
        array = aligned_empty(self._size)
        address, self._unused_count = address_of(array), sys.getrefcount(array.base)
        self._kept = [] if self._kept is None else [*self._kept[1 - _KEPT :], (array, address)]
        return array[:], address
