"""Decode a size-prefixed flatbuffer through a layout, checking every read."""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, NoReturn

from ttsim.errors import FormatError, UnsupportedError
from ttsim.loader import limits
from ttsim.schemas import SCALARS, Enum, Field, Layout, Struct, Table, Union

Reader = Callable[[int], Any]

_ROOT_OFFSET = 4
_TABLE_COST = 16
_SMALL_FILE_ALLOWANCE = 2**20
_u32 = struct.Struct("<I").unpack_from
_i32 = struct.Struct("<i").unpack_from
_u16 = struct.Struct("<H").unpack_from
_u8 = struct.Struct("<B").unpack_from


class Record(dict[str, Any]):
    """The fields of a table or struct. Null ones are absent, and an enum's value is its member's name."""

    __slots__ = ("kind",)
    kind: str

    def __missing__(self, name: str) -> NoReturn:
        raise FormatError(f"{self.kind} lacks its field {name}")

    def take(self, name: str) -> Any:
        """Remove a field that must be there."""
        return self.pop(name) if name in self else self.__missing__(name)

    def finish(self) -> None:
        """Refuse the fields that nobody took."""
        if self:
            raise UnsupportedError(f"{self.kind} has fields that ttsim does not know: {', '.join(self)}")


class Reading(NamedTuple):
    """What to make of a file's tables and structs, by their names.

    A converter replaces a record with its result, and must take all its fields. The `skipped` fields of a table are
    never read. A `shared` table is decoded once, however many others point to it.
    """

    converters: Mapping[str, Callable[[Record], Any]]
    skipped: Mapping[str, Collection[str]]
    shared: Collection[str]


def decode(data: bytes, layout: Layout, root: str, reading: Reading) -> Any:
    with _bounds_checked():
        return _Decoder(data, layout, reading).reader(root)(_ROOT_OFFSET)


def root_string(data: bytes, slot: int) -> str:
    return root_field(data, slot, "string", {}) or ""


def root_field(data: bytes, slot: int, type_name: str, layout: Layout) -> Any:
    """One field of the root table, or None. This needs no more than that field's layout."""
    with _bounds_checked():
        table = _ROOT_OFFSET + _u32(data, _ROOT_OFFSET)[0]
        offsets = _field_offsets(data, table - _i32(data, table)[0])
        if slot >= len(offsets) or not offsets[slot]:
            return None
        return _Decoder(data, layout, Reading({}, {}, ())).reader(type_name)(table + offsets[slot])


@contextmanager
def _bounds_checked() -> Iterator[None]:
    """`struct` refuses to read past the end. Only a vtable's position can be negative, and that is checked apart."""
    try:
        yield
    except struct.error:
        raise FormatError("an offset points outside the file") from None


def _field_offsets(data: bytes, vtable: int) -> tuple[int, ...]:
    if vtable < 0:
        raise FormatError("an offset points outside the file")
    (size,) = _u16(data, vtable)
    if size < 4 or size % 2:
        raise FormatError(f"the field list at byte {vtable} has the impossible size {size}")
    return struct.unpack_from(f"<{size // 2 - 2}H", data, vtable + 4)


class _Plan(NamedTuple):
    """How to read a struct, or the tables that share one vtable."""

    kind: str
    convert: Callable[[Record], Any] | None
    defaults: dict[str, Any]
    present: list[tuple[str, int, Reader]]


class _Decoder:
    """Makes one reader for each type, when first needed. A reader takes the position of a field of its type."""

    def __init__(self, data: bytes, layout: Layout, reading: Reading) -> None:
        self._data = data
        self._layout = layout
        self._reading = reading
        self._readers: dict[str, Reader] = {}
        self._budget = limits.EXPANSION * len(data) + _SMALL_FILE_ALLOWANCE
        self._depth = 0

    def reader(self, type_name: str) -> Reader:
        if type_name not in self._readers:
            self._readers[type_name] = self._new_reader(type_name)
        return self._readers[type_name]

    def _new_reader(self, type_name: str) -> Reader:
        data = self._data
        if type_name in SCALARS:
            unpack = struct.Struct("<" + SCALARS[type_name]).unpack_from
            return lambda at: unpack(data, at)[0]
        if type_name == "string":
            return lambda at: self._bytes(at).decode(errors="replace")
        if type_name.startswith("["):
            return self._vector_reader(type_name[1:-1])
        definition = self._layout[type_name]
        if isinstance(definition, Enum):
            number = self.reader(definition.scalar)
            return lambda at: _member(definition, number(at))
        if isinstance(definition, Struct):
            return self._struct_reader(definition)
        assert isinstance(definition, Table)
        return self._table_reader(definition)

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise FormatError(f"its parts overlap, and expand to over {limits.EXPANSION} times its size")

    def _span(self, at: int, size: int) -> tuple[int, int]:
        """Where the elements of a vector start and stop."""
        data = self._data
        start = at + _u32(data, at)[0] + 4
        stop = start + _u32(data, start - 4)[0] * size
        if stop > len(data):
            raise FormatError(f"the list at byte {start - 4} runs past the end of the file")
        self._spend(stop - start)
        return start, stop

    def _bytes(self, at: int) -> bytes:
        start, stop = self._span(at, 1)
        return self._data[start:stop]

    def _vector_reader(self, element: str) -> Reader:
        if element == "u8":
            return self._bytes
        size, _ = self._size_and_alignment(element)
        if element in SCALARS:
            unpacker = cache(lambda length: struct.Struct(f"<{length // size}{SCALARS[element]}").unpack_from)

            def numbers(at: int) -> tuple[Any, ...]:
                start, stop = self._span(at, size)
                return unpacker(stop - start)(self._data, start)

            return numbers
        read = self.reader(element)
        return lambda at: tuple(map(read, range(*self._span(at, size), size)))

    def _size_and_alignment(self, type_name: str) -> tuple[int, int]:
        definition = self._layout.get(type_name)
        if isinstance(definition, Struct):
            return self._place(definition)[1:]
        scalar = definition.scalar if isinstance(definition, Enum) else type_name
        size = struct.calcsize("<" + SCALARS.get(scalar, "I"))
        return size, size

    def _place(self, definition: Struct) -> tuple[list[int], int, int]:
        """The offset of each field of a struct, then its size and alignment."""
        offsets, end, widest = [], 0, 1
        for field in definition.fields:
            size, alignment = self._size_and_alignment(field.type)
            offsets.append(end + -end % alignment)
            end, widest = offsets[-1] + size, max(widest, alignment)
        return offsets, end + -end % widest, widest

    def _struct_reader(self, definition: Struct) -> Reader:
        placed = zip(definition.fields, self._place(definition)[0], strict=True)
        present = [(field.name, offset, self.reader(field.type)) for field, offset in placed]
        plan = _Plan(definition.name, self._reading.converters.get(definition.name), {}, present)
        return lambda at: self._record(plan, at)

    def _table_reader(self, table: Table) -> Reader:
        data = self._data
        plans: dict[int, _Plan] = {}
        decoded: dict[int, Any] = {}

        def read(at: int) -> Any:
            at += _u32(data, at)[0]
            vtable = at - _i32(data, at)[0]
            if vtable not in plans:
                plans[vtable] = self._plan(table, _field_offsets(data, vtable))
            self._spend(_TABLE_COST)
            return self._record(plans[vtable], at)

        def read_once(at: int) -> Any:
            target = at + _u32(data, at)[0]
            if target not in decoded:
                decoded[target] = read(at)
            return decoded[target]

        return read_once if table.name in self._reading.shared else read

    def _record(self, plan: _Plan, at: int) -> Any:
        kind, convert, defaults, present = plan
        self._depth += 1
        if self._depth > limits.NESTING:
            raise FormatError(f"its tables are nested more than {limits.NESTING} deep")
        record = Record(defaults)
        record.kind = kind
        for name, offset, read in present:
            record[name] = read(at + offset)
        self._depth -= 1
        if convert is None:
            return record
        value = convert(record)
        record.finish()
        return value

    def _plan(self, table: Table, offsets: tuple[int, ...]) -> _Plan:
        self._spend(2 * len(offsets))
        plan = _Plan(table.name, self._reading.converters.get(table.name), {}, [])
        slots = iter(offsets)
        skipped = self._reading.skipped.get(table.name, ())
        for field in table.fields:
            element = self._layout.get(field.type.strip("[]"))
            tag = next(slots, 0) if isinstance(element, Union) else 0
            offset = next(slots, 0)
            if field.name in skipped:
                continue
            if not offset:
                plan.defaults.update(self._default(field))
            elif not isinstance(element, Union):
                plan.present.append((field.name, offset, self.reader(field.type)))
            elif field.type.startswith("["):
                raise UnsupportedError(f"{table.name}.{field.name} is a list of unions, which ttsim does not read")
            elif tag:
                plan.present.append((field.name, offset, self._union_reader(element, tag - offset)))
        if any(slots):
            raise FormatError(f"{table.name} has more fields than its schema")
        return plan

    def _default(self, field: Field) -> dict[str, Any]:
        """What an absent field reads as, if anything."""
        definition = self._layout.get(field.type)
        text = field.default or "0"
        if text == "null":
            return {}
        if isinstance(definition, Enum):
            return {field.name: _member(definition, int(text))}
        if field.type not in SCALARS:
            return {}
        code = "<" + SCALARS[field.type]
        number = float(text) if field.type.startswith("f") else int(text, 0)
        return {field.name: struct.unpack(code, struct.pack(code, number))[0]}

    def _union_reader(self, union: Union, to_tag: int) -> Reader:
        def read(at: int) -> Any:
            (tag,) = _u8(self._data, at + to_tag)
            if not 1 <= tag <= len(union.members):
                raise FormatError(f"{union.name} has no member {tag}")
            return self.reader(union.members[tag - 1])(at)

        return read


def _member(enum: Enum, number: int) -> str:
    if number not in enum.members:
        raise FormatError(f"{enum.name} has no member {number}")
    return enum.members[number]
