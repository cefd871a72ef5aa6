"""What the user lets a binary do on the host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ttsim.arguments import check_numbers, check_type
from ttsim.errors import InputError
from ttsim.sandbox.folder import Folder

if TYPE_CHECKING:
    from ttsim.sandbox.library import Library

_MOST_SECONDS = 10**6
_MOST_LIBRARIES = 4


@dataclass(frozen=True, eq=False)
class HostAccess:
    """`folder` is where a binary's tensor files are kept, by default a temporary one.

    `cpu_seconds` and `cpu_memory` (in bytes) cap each call of a binary's native code. With `trust_cpu_code` that code
    is not confined, and can do all that the user can. Each model works with a copy of its own.
    """

    folder: Path | str | None = None
    cpu_seconds: float | None = None
    cpu_memory: int | None = None
    trust_cpu_code: bool = False

    def __post_init__(self) -> None:
        check_type("folder", self.folder, str | PathLike | None, "a path")
        check_numbers(cpu_seconds=self.cpu_seconds or 0)
        if self.cpu_seconds is not None and not 0 < self.cpu_seconds <= _MOST_SECONDS:
            raise InputError(f"cpu_seconds must be above 0 and at most {_MOST_SECONDS}, not {self.cpu_seconds}")
        if self.cpu_memory is not None and not (isinstance(self.cpu_memory, int) and self.cpu_memory > 0):
            raise InputError(f"cpu_memory must be a positive whole number of bytes, not {self.cpu_memory}")
        if not isinstance(self.trust_cpu_code, bool):
            raise InputError(f"trust_cpu_code must be True or False, not {self.trust_cpu_code!r}")

    @cached_property
    def files(self) -> Folder:
        return Folder(None if self.folder is None else Path(self.folder).absolute())

    def library(self, image: bytes) -> Library:
        """Each library has its own process. Past a few, the one unused for longest is stopped."""
        from ttsim.sandbox.library import Library, Limits  # Most binaries have none, and need not wait for this.

        libraries = self._libraries
        limits = Limits(self.cpu_seconds, self.cpu_memory, self.trust_cpu_code)
        libraries[image] = libraries.pop(image) if image in libraries else Library(image, limits)
        if len(libraries) > _MOST_LIBRARIES:
            del libraries[next(iter(libraries))]
        return libraries[image]

    def stop_libraries(self) -> None:
        self._libraries.clear()

    @cached_property
    def _libraries(self) -> dict[bytes, Library]:
        return {}
