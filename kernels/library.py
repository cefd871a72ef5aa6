"""Compiles each kernel when it is first needed, keeps its machine code on disk, and loads it without numba.

numba's own cache would cost its import and start-up on every run, and misses edits to callees in other files.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import platform
import re
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import llvmlite.binding as llvm
import platformdirs

_SOURCES = Path(__file__).parent


@functools.cache
def _source_digest(module: str) -> str:
    """Changes when the module, or any kernel module that it imports, does."""
    source = (_SOURCES / f"{module}.py").read_text()
    imported = re.findall(r"^from ttsim\.kernels\.(\w+) import", source, re.MULTILINE)
    return hashlib.sha256("".join([source, *map(_source_digest, imported)]).encode()).hexdigest()


def cache_folder() -> Path:
    """Where ttsim keeps what it can make again."""
    return Path(os.environ.get("TTSIM_CACHE_DIR") or platformdirs.user_cache_dir("ttsim"))


class Library:
    """The kernels for this CPU or, if `portable`, for one without AVX-512."""

    def __init__(self, portable: bool) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self._cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
        if portable and platform.machine() == "x86_64":
            features.update({name: False for name in features if name.startswith(("avx512", "avx10", "evex"))})
        self.has_wide_vectors = bool(features.get("avx512bw"))
        self.picks_bytes = bool(features.get("avx2"))
        self.has_pair_dot = bool(features.get("avx512bf16"))
        self._features = features.flatten()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._machine())
        self._folder = cache_folder() / "kernels"
        self._addresses: dict[tuple[object, ...], int] = {}
        self._lock = threading.Lock()

    def address(self, name: str, *options: object, progress: Callable[[str], None] | None = None) -> int:
        """The entry point of the kernel that the function `name`, as "module.function", makes from these options."""
        key = (name, *options)
        if key not in self._addresses:
            with self._lock:
                if key not in self._addresses:
                    self._addresses[key] = self._load(name, options, progress)
        return self._addresses[key]

    def _machine(self) -> llvm.TargetMachine:
        target = llvm.Target.from_triple(llvm.get_process_triple())
        return target.create_target_machine(self._cpu, self._features, opt=3, codemodel="jitdefault", jit=True)

    def _load(self, name: str, options: tuple[object, ...], progress: Callable[[str], None] | None) -> int:
        identity = (
            name,
            options,
            self._cpu,
            self._features,
            _source_digest("library"),
            _source_digest(name.split(".")[0]),
        )
        symbol = f"{name.replace('.', '_')}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
        path = self._folder / f"{symbol}.o"
        code = _read_checked(path)
        if code is None:
            if progress:
                progress(" ".join(["Compiling kernel", name, *(o for o in options if isinstance(o, str))]))
            code = self._compile(name, options, symbol)
            _write_checked(path, code)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        return int(self._engine.get_function_address(symbol))

    def _compile(self, name: str, options: tuple[object, ...], symbol: str) -> bytes:
        import numba

        module_name, function_name = name.split(".")
        make = getattr(importlib.import_module(f"ttsim.kernels.{module_name}"), function_name)
        compiled = numba.cfunc("int64(int64, int64, int64)", error_model="numpy", forceinline=True, _nrt=False)(
            make(*options)
        )
        module = llvm.parse_assembly(compiled.inspect_llvm())
        module.get_function(compiled.native_name).name = symbol
        for value in (*module.functions, *module.global_variables):
            if not value.is_declaration and value.name != symbol:
                value.linkage = "internal"
        machine = self._machine()
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
        needed = [value.name for value in module.functions if value.name.startswith(("numba_", "Py", "NRT_"))]
        assert not needed, f"{name} can raise or allocate, so it would not load without numba: {needed}"
        return bytes(machine.emit_object(module))


def _read_checked(path: Path) -> bytes | None:
    """Damaged machine code would crash the process, so each file starts with its own checksum."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _write_checked(path: Path, code: bytes) -> None:
    with contextlib.suppress(OSError):  # Without a writable cache, each run compiles anew.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)


@functools.cache
def library(portable: bool = False) -> Library:
    return Library(portable)
