"""Checks of a whole binary in its internal form, whichever way it was read.

What a card would reject only when it gets there, such as a freed operand or an illegal shard spec, passes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ttsim import ir
from ttsim.errors import FormatError, UnsupportedError
from ttsim.loader import limits
from ttsim.loader.windows import check_window

CALLEE_ATTRIBUTES = {
    "func.call": ("callee",),
    "ttcore.load_cached": ("callee",),
    "ttnn.trace": ("callee",),
    "ttnn.capture_or_execute_trace": ("allocate_slots_callee", "capture_callee", "execute_callee"),
}
TRACE_ID = ir.TensorType((), ir.DType.U32)


def callees(op: ir.Op) -> list[int]:
    if op.name not in CALLEE_ATTRIBUTES:
        return []
    return [op.attributes[name] for name in CALLEE_ATTRIBUTES[op.name] if name in op.attributes]


def validate(binary: ir.Binary) -> None:
    validate_system(binary.system)
    if not 1 <= len(binary.programs) <= limits.PROGRAMS:
        raise FormatError(f"it has {len(binary.programs):,} programs; expected 1 to {limits.PROGRAMS:,}")
    for program in binary.programs:
        _check_mesh(program.mesh_shape, binary.system)
        _check_definitions(program)
        for op in program.ops:
            if op.name == "ttnn.get_device":
                _check_mesh(op.attributes["mesh_shape"], binary.system)
            elif op.name in CALLEE_ATTRIBUTES:
                _check_call(op, program, binary.programs)
            elif "kernel_size" in op.attributes:
                check_window(op)
    _check_call_graph(binary.programs)


def validate_system(system: ir.SystemDesc) -> None:
    for chip in set(system.chips):
        _check_chip(chip)


def _check_chip(chip: ir.ChipDesc) -> None:
    for what, value, least, most in (
        ("grid width", chip.grid.x, 1, limits.GRID_SIDE),
        ("grid height", chip.grid.y, 1, limits.GRID_SIDE),
        ("L1 size", chip.l1_size, 1, limits.L1_BYTES),
        ("first free L1 address", chip.l1_unreserved_base, 0, chip.l1_size - 1),
        ("L1 alignment", chip.l1_alignment, 1, limits.ALIGNMENT),
        ("DRAM bank count", chip.dram_banks, 1, limits.DRAM_BANKS),
        ("DRAM bank size", chip.dram_bank_size, 1, limits.DRAM_BANK_BYTES),
        ("end of free DRAM", chip.dram_unreserved_end, 1, chip.dram_bank_size),
        ("first free DRAM address", chip.dram_unreserved_base, 0, chip.dram_unreserved_end - 1),
        ("DRAM alignment", chip.dram_alignment, 1, limits.ALIGNMENT),
    ):
        if not least <= value <= most:
            raise FormatError(f"a chip's {what} is {value:,}; expected {least:,} to {most:,}")


def _check_mesh(shape: tuple[int, int], system: ir.SystemDesc) -> None:
    rows, columns = shape
    if min(shape) < 1 or rows * columns > len(system.chips):
        raise FormatError(f"a {rows}x{columns} mesh cannot be made of the system's {len(system.chips)} chips")
    if rows * columns > limits.MESH_CHIPS:
        raise UnsupportedError(f"it needs a {rows}x{columns} mesh; ttsim simulates up to {limits.MESH_CHIPS} chips")


def _check_definitions(program: ir.Program) -> None:
    """Each tensor is defined once, before its uses, and has one type."""
    types: dict[int, ir.TensorType] = {}

    def define(refs: Iterable[ir.TensorRef], by: str) -> None:
        for ref in refs:
            if ref.id in types:
                raise FormatError(f"in program {program.name}, {by} defines tensor {ref.id} again")
            types[ref.id] = ref.type

    def use(refs: Iterable[ir.TensorRef], by: str) -> None:
        for ref in refs:
            if ref.id not in types:
                raise FormatError(f"in program {program.name}, {by} uses tensor {ref.id} before it is defined")
            if types[ref.id] is not ref.type and types[ref.id] != ref.type:
                raise FormatError(f"in program {program.name}, {by} gives tensor {ref.id} a second type")

    define((port.ref for port in program.inputs), "an input")
    for op in program.ops:
        use(op.inputs(), op.name)
        define(op.results, op.name)
    use((port.ref for port in program.outputs), "an output")


def _check_call(op: ir.Op, caller: ir.Program, programs: Sequence[ir.Program]) -> None:
    site = f"in program {caller.name}, {op.name}"
    for index, (arguments, results) in zip(callees(op), _expected_signatures(op), strict=True):
        if not 0 <= index < len(programs):
            raise FormatError(f"{site} calls program {index}, but there are only {len(programs)}")
        callee = programs[index]
        for what, expected, ports in (("input", arguments, callee.inputs), ("output", results, callee.outputs)):
            if len(expected) != len(ports):
                raise FormatError(f"{site} expects {len(expected)} {what}s, but {callee.name} has {len(ports)}")
            for position, (wanted, port) in enumerate(zip(expected, ports, strict=True)):
                found = port.ref.type
                if (wanted.shape, wanted.dtype) != (found.shape, found.dtype):
                    raise FormatError(f"{site} expects {wanted} as {what} {position}, but {callee.name} has {found}")


def _expected_signatures(op: ir.Op) -> Iterator[tuple[list[ir.TensorType], list[ir.TensorType]]]:
    """The argument and result types of each of an op's callees."""
    inputs, outputs = [ref.type for ref in op.inputs()], [ref.type for ref in op.results]
    if op.name == "ttnn.capture_or_execute_trace":
        slots = inputs + outputs
        yield [each for each in inputs if each.memory], slots
        yield [each for each in inputs if not each.memory] + slots, [TRACE_ID]
        yield [TRACE_ID], []
    else:
        yield inputs, outputs


def _check_call_graph(programs: Sequence[ir.Program]) -> None:
    """Calls are not recursive, nest to a bounded depth, and do not multiply into an endless run."""
    measured: dict[int, tuple[int, int]] = {}
    too_deep = f"its calls are nested more than {limits.CALL_DEPTH} deep"

    def measure(index: int, callers: tuple[int, ...]) -> tuple[int, int]:
        """The depth of the calls below a program, and the ops in one run of it."""
        program = programs[index]
        if index in callers:
            raise FormatError(f"program {program.name} calls itself, directly or through others")
        if len(callers) > limits.CALL_DEPTH:
            raise FormatError(too_deep)
        if index not in measured:
            below = [measure(callee, (*callers, index)) for op in program.ops for callee in callees(op)]
            depth = max((1 + depth for depth, _ in below), default=0)
            ops = len(program.ops) + sum(ops for _, ops in below)
            if depth > limits.CALL_DEPTH:
                raise FormatError(too_deep)
            if ops > limits.OPS:
                raise FormatError(f"program {program.name} runs {ops:,} ops; the limit is {limits.OPS:,}")
            measured[index] = depth, ops
        return measured[index]

    for index in range(len(programs)):
        measure(index, ())
