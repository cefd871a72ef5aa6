"""The tensors of one program invocation, by the ids that its ops use."""

from __future__ import annotations

from collections.abc import Sequence

from ttsim.errors import DeviceFault
from ttsim.ir import Op, TensorRef
from ttsim.ops.registry import require
from ttsim.runtime.dispatch.declarations import check_passed
from ttsim.runtime.dispatch.handles import Handle, Heap


def use_after_free(what: str, freed_by: Op | None) -> DeviceFault:
    place = f" at {freed_by.location}" if freed_by and freed_by.location else ""
    return DeviceFault(
        f"it uses {what} that {freed_by.name if freed_by else 'its owner'}{place} has freed", "use-after-free"
    )


class Pool:
    """Entries that are left when the program ends, or fails, are dropped."""

    def __init__(self, heap: Heap) -> None:
        self._heap = heap
        self._entries: dict[int, Handle] = {}
        self._removed_by: dict[int, Op] = {}

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *exception: object) -> None:
        for handle in self._entries.values():
            self._heap.release(handle)

    def get(self, ref: TensorRef) -> Handle:
        handle = self._entries.get(ref.id)
        if handle is None or handle.buffer.freed:
            raise use_after_free(
                f"a {ref.type} tensor", handle.buffer.freed_by if handle else self._removed_by.get(ref.id)
            )
        return handle

    def put(self, refs: Sequence[TensorRef], handles: Sequence[Handle]) -> None:
        require(len(refs) == len(handles), f"it gives {len(handles)} tensors, but {len(refs)} are declared")
        for ref, handle in zip(refs, handles, strict=True):
            self.set(ref, handle)

    def set(self, ref: TensorRef, handle: Handle) -> None:
        if handle.type is not ref.type:
            check_passed(handle.type, ref.type)
        previous, self._entries[ref.id] = self._entries.get(ref.id), handle.hold()
        if previous:
            self._heap.release(previous)

    def deallocate(self, ref: TensorRef, by: Op, *, force: bool) -> None:
        """The entry always goes. Its buffer may be gone already, as when a callee freed its argument."""
        if ref.id not in self._entries:
            raise use_after_free(f"a {ref.type} tensor", self._removed_by.get(ref.id))
        handle = self._entries.pop(ref.id)
        self._removed_by[ref.id] = by
        self._heap.deallocate(handle, by, force=force)
        self._heap.release(handle, by)
