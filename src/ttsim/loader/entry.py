"""Open a file, tell what it is, and hand it to its reader."""

from __future__ import annotations

import io
import json
import os
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from ttsim import boards, ir
from ttsim.arguments import check_type
from ttsim.collector import collector_paused
from ttsim.errors import FormatError, InputError, UnsupportedError
from ttsim.loader.binary import UnknownRevision, read_flatbuffer, read_identity, read_system
from ttsim.loader.spelling import printable

_EXPECTED = "expected a .ttnn binary from tt-mlir"
_HEADER_BYTES = 4096
_LARGEST_FILE = 2**32
_FLATBUFFER = struct.Struct("<I4x4s")  # The size of what follows the size, and the identifier.
_EXECUTABLE = struct.Struct("<8s32xQQ")  # tt-xla's magic and, after those of two texts, the flatbuffer's span.
_BINARY, _SYSTEM, _EXECUTABLE_MAGIC = b"TTNN", b"TTSY", b"TTSERv00"
_MODULE_START = re.compile(r'\s*+(?://|[#!][\w$.-]++\s*+=|"?(?:builtin\.)?module\b|"?func\.func\b)')
_FOREIGN = {
    b"version http": "a Git LFS pointer, which `git lfs pull` replaces with the file",
    b"ML\xefR": "MLIR bytecode, which `ttmlir-opt` prints as text",
    b"TTSER": "a serialised executable of a version other than TTSERv00",
}


Loadable = str | os.PathLike[str] | bytes | bytearray | memoryview | ir.Binary


def read_binary(source: Loadable, board: str | None = None) -> ir.Binary:
    """Read and check a `.ttnn` binary, the text of a TTNN module, or a serialised tt-xla executable.

    `source` is the file's path or its bytes; what is read already is given back. `board` names the system for a text
    that describes none. Raises `FormatError` or `UnsupportedError`.
    """
    if isinstance(source, ir.Binary):
        return source
    if isinstance(source, bytes | bytearray | memoryview):
        name = "the data given"
        return _program(_read(io.BytesIO(source), name), name, board)
    check_type("a model", source, str | os.PathLike, "a path, the bytes of a file or a model's `.binary`")
    name = printable(os.fspath(source))
    return _program(_contents(Path(source), name), name, board)


def read_file(path: str | os.PathLike[str], board: str | None = None) -> ir.Binary | ir.SystemDesc:
    """As `read_binary` of a path, but a `.ttsys` file is read too."""
    name = printable(os.fspath(path))
    data = _contents(Path(path), name)
    if _identifier(data) != _SYSTEM:
        return _program(data, name, board)
    data = _as_stated(data, name)
    with _blaming(name, "is damaged"):
        return read_system(data)


@collector_paused()
def _program(data: bytes, name: str, board: str | None) -> ir.Binary:
    system = boards.system_of(board) if board else None
    if data.startswith(_EXECUTABLE_MAGIC):
        data = _flatbuffer_of_executable(data, name)
    if _identifier(data) == _SYSTEM:
        raise FormatError(f"{name} is a system descriptor (.ttsys); {_EXPECTED}")
    if _identifier(data) == _BINARY:
        data = _as_stated(data, name)
        with _blaming(name, "is damaged"):
            return _binary(data, system)
    from ttsim.loader.text import read_text

    with _blaming(name, "is not a valid TTNN module"):
        return read_text(_decoded(data), system)


@contextmanager
def _blaming(name: str, verdict: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{name} {verdict}: {error}") from None
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _binary(data: bytes, board: ir.SystemDesc | None) -> ir.Binary:
    try:
        return read_flatbuffer(data)
    except UnknownRevision as unknown:
        from ttsim.loader.text.embedded import module_text

        if (text := module_text(data)) is None:
            raise UnsupportedError(f"{unknown}; it embeds no module text to read instead") from None
    return read_embedded(data, text, board)


def read_embedded(data: bytes, text: str, board: ir.SystemDesc | None = None) -> ir.Binary:
    """A flatbuffer's program from its module text, with none of its fields but those that name the compiler."""
    from ttsim.loader.text import embedded, read_text

    exported = cache(lambda: embedded.exported(data))

    def library(symbol: str) -> bytes:
        if symbol not in exported():
            raise FormatError(f"no embedded library exports {symbol}")
        return exported()[symbol]

    identity = read_identity(data)
    try:
        return read_text(text, board, library, identity)
    except (FormatError, UnsupportedError) as error:
        raise UnsupportedError(f"its format is unknown, and its module text cannot be read: {error}") from None


def _identifier(data: bytes) -> bytes:
    return data[8 : _FLATBUFFER.size]


def _decoded(data: bytes) -> str:
    """Like JSON, a module starts with ASCII, so its encoding shows in the same way."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()


def _contents(path: Path, name: str) -> bytes:
    try:
        if not path.is_file():
            problem = "is a folder" if path.is_dir() else "is not a regular file" if path.exists() else "does not exist"
            raise FormatError(f"{name} {problem}; {_EXPECTED}")
        with path.open("rb") as file:
            return _read(file, name)
    except OSError as error:
        raise FormatError(f"{name} cannot be read: {error.strerror}") from None


def _read(file: BinaryIO, name: str) -> bytes:
    """The file's bytes. A foreign file is refused from its header, however large it is."""
    header = file.read(_HEADER_BYTES)
    _check_header(header, name)
    size = file.seek(0, os.SEEK_END)
    if _identifier(header) in (_BINARY, _SYSTEM):
        size = min(size, _stated_size(header))
    if size > _LARGEST_FILE:
        raise FormatError(f"{name} has {size:,} bytes; the limit is {_LARGEST_FILE:,}")
    file.seek(0)
    return file.read(max(size, _FLATBUFFER.size))


def _check_header(header: bytes, name: str) -> None:
    if _identifier(header) in (_BINARY, _SYSTEM) or header.startswith(_EXECUTABLE_MAGIC):
        return
    if _MODULE_START.match(_decoded(header)):
        return
    if len(header) < _FLATBUFFER.size:
        raise FormatError(f"{name} {f'has only {len(header)} bytes' if header else 'is empty'}; {_EXPECTED}")
    found = "a TTMetal binary (.ttm)" if _identifier(header) == b"TTM0" else "not a TTNN binary"
    found = next((what for start, what in _FOREIGN.items() if header.startswith(start)), found)
    raise FormatError(f"{name} is {found}; {_EXPECTED}, with 'TTNN' at byte 8, or the text of a TTNN module")


def _stated_size(data: bytes) -> int:
    return int(_FLATBUFFER.unpack_from(data)[0]) + 4


def _as_stated(data: bytes, name: str) -> bytes:
    size = _stated_size(data)
    if not _FLATBUFFER.size <= size <= 2**31 + 4:
        raise FormatError(f"{name} is damaged: it states an impossible size; expected 12 bytes to 2 GiB")
    if len(data) < size:
        raise FormatError(f"{name} is truncated: it has {len(data):,} bytes; expected {size:,}")
    return data[:size]


def _flatbuffer_of_executable(data: bytes, name: str) -> bytes:
    _, offset, size = _EXECUTABLE.unpack(data[: _EXECUTABLE.size].ljust(_EXECUTABLE.size, b"\0"))
    start = _EXECUTABLE.size + offset
    if len(data) < start + size:
        raise FormatError(f"{name} is truncated: it has {len(data):,} bytes; expected {start + size:,}")
    flatbuffer = data[start : start + size]
    if _identifier(flatbuffer) != _BINARY:
        raise FormatError(f"{name} is a serialised executable, but holds no TTNN binary")
    return flatbuffer
