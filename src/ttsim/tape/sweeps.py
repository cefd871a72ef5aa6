"""Writes fused maps, and the reduction that may end them, as one sweep."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import numpy as np

from ttsim.graph import layout as layouts
from ttsim.graph.nodes import Element, Fill, Literal, Reduce
from ttsim.graph.value import Value, constant
from ttsim.kernels.library import Library
from ttsim.kernels.records import LANES, VECTOR_BYTES, Access, Frame, Sweep
from ttsim.tape import geometry
from ttsim.tape.arena import Block
from ttsim.tape.builder import Builder, View, Word
from ttsim.tape.terms import Apply, Term, chained, joined, registers_of

# All that a block touches should stay in the first-level cache.
_BLOCK_BYTES = 24 * 1024
# What a long function costs, or memory that is not walked in order, in plain passes.
_SLOW_PASS = 8
_BEYOND_CACHES = 1 << 24
_COPY_LANES = 1 << 15
_TASKS_PER_THREAD = 8
# From this many elements on, a sweep is worth the further kernels that work on memory in place.
_LARGE = 1 << 13
# These stand for the sweep's target and for a reduction's running total, among the numbers of its terms.
_TARGET, _TOTAL = -1, -2


def write_copy(
    builder: Builder, value: Value, view_of: Callable[[Value], View], element: Element | None = None
) -> View:
    """A contiguous copy, for an operand whose layout or element type a kernel cannot follow."""
    element = element or value.element
    target = View(Block(value.size * element.size), element, layouts.contiguous(value.dims))
    write_sweep(builder, [value], target, view_of)
    return target


def write_sweep(
    builder: Builder,
    terms: list[Term],
    target: View,
    view_of: Callable[[Value], View],
    reduce: Reduce | None = None,
    kept: Mapping[int, View] | None = None,
) -> None:
    """Store the last term, or its reduction, in `target`, and the terms with the `kept` numbers in their views."""
    _Sweep(builder, terms, target, view_of, reduce, kept or {}).write()


@functools.cache
def all_results(function: str, rounding: str, library: Library) -> np.ndarray:
    """What a function makes of each of the 65,536 bfloat16, by the very kernel that the table stands in for."""
    operand = constant((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))
    results, builder = np.empty(operand.size, np.uint16), Builder(library, None)
    source = View(builder.fixed(cast(Literal, operand.node).array), Element.F32, operand.layout)
    target = View(builder.fixed(results), Element.BF16, operand.layout)
    write_sweep(builder, [operand, Apply.of(function, rounding, 0)], target, lambda _: source)
    builder.finish().play_alone()
    return results


class _Sweep:
    def __init__(
        self,
        builder: Builder,
        terms: list[Term],
        target: View,
        view_of: Callable[[Value], View],
        reduce: Reduce | None,
        kept: Mapping[int, View],
    ) -> None:
        self.builder = builder
        self.reduce = reduce
        self.terms = terms
        outer, length, inner = reduce.operands[0].dims if reduce else (math.prod(target.layout.dims), 1, 1)
        self.size = outer * length * inner
        self.reduction = length, inner
        self.folds_rows = reduce is not None and inner == 1
        if reduce:
            spread = layouts.coalesced([(outer, inner), (length, 0), (inner, 1)])
            target = target._replace(layout=layouts.Layout((self.size,), (spread,)))
        self.scalars: dict[int, Fill | View] = {}
        self.views: dict[int, View] = {}
        self.locate_reads(target, view_of)
        self.views |= {**kept, _TARGET: target}
        last = len(terms) - 1
        if last in self.scalars or (last in kept and not reduce):
            terms.append(Apply.of("copy", "none", last))

    def locate_reads(self, target: View, view_of: Callable[[Value], View]) -> None:
        """An operand whose loops do not nest with the others' is copied first."""
        length, inner = self.reduction
        positions = geometry.cuts(layouts.flat(target.layout)) | {inner, inner * length}
        for at, value in enumerate(self.terms):
            if isinstance(value, Value):
                modes = layouts.flat(value.layout)
                if not modes or (len(modes) == 1 and not modes[0][1]):
                    self.scalars[at] = value.node if isinstance(value.node, Fill) else view_of(value)
                    continue
                cuts = geometry.cuts(modes)
                if geometry.nest(positions | cuts) and not (self.folds_rows and any(1 < cut < length for cut in cuts)):
                    self.views[at], positions = view_of(value), positions | cuts
                else:
                    self.views[at] = write_copy(self.builder, value, view_of)

    def write(self) -> None:
        builder, terms, views = self.builder, self.terms, self.views
        operands = tuple([layouts.flat(view.layout) for view in views.values()])
        passes = sum(_SLOW_PASS if modes and modes[-1][1] not in (0, 1) else 1 for modes in operands)
        passes += sum(1 if t.is_cheap else _SLOW_PASS for t in terms if isinstance(t, Apply))
        nanoseconds = self.size * passes / 20
        tasks = builder.threads * _TASKS_PER_THREAD if builder.is_shared(nanoseconds) else 1

        def planned(lanes: int) -> geometry.Geometry:
            return geometry.plan(operands, lanes, self.reduction, min(tasks, builder.threads))

        self.plan = planned(_COPY_LANES)
        rows_are_long = self.plan.columns.size >= LANES
        moves = len(terms) == 1 and not self.reduce and views[0].element.size == views[_TARGET].element.size
        if moves and rows_are_long and self.plan.columns.strides == (1, 1):
            streams = self.size * views[0].element.size >= _BEYOND_CACHES
            copy = self.instruction(("sweep.copy_block",), streams, self.access(0) + self.access(_TARGET))
            parts = [[], [], [], copy]
        else:
            in_place = self.size >= _LARGE and rows_are_long
            self.in_memory = self.usable_in_memory() if in_place else set()
            if 0 in self.in_memory and len(terms) == 1 and not self.reduce:
                terms.append(Apply.of("copy", "none", 0))
            if in_place:
                terms[:] = chained(terms, views)
            self.accumulates = in_place and self.join_total()
            is_last_unheld = self.accumulates or _TARGET in self.in_memory
            unheld = {*self.scalars, *self.in_memory, *([len(terms) - 1] if is_last_unheld else [])}
            registers = registers_of(terms, unheld)
            count = max(registers.values(), default=-1) + 1
            if self.reduce:
                registers[_TOTAL], count = count, count + 1
            # Smaller blocks have the same columns.
            lane_bytes = max(4, 4 * count + sum(views[at].element.size for at in self.in_memory))
            self.plan = planned(1 << max(8, (_BLOCK_BYTES // lane_bytes).bit_length() - 1))
            self.place(registers, count)
            parts = self.program()
        self.emit(parts, tasks, nanoseconds)

    def usable_in_memory(self) -> set[int]:
        """The views that an instruction can use where they lie."""
        strides = dict(zip(self.views, self.plan.columns.strides, strict=True))
        last_is_applied = isinstance(self.terms[-1], Apply) or strides[0] in (0, 1)
        usable = {at for at, stride in strides.items() if stride in (0, 1) and at != _TARGET}
        return usable | {_TARGET} if strides[_TARGET] == 1 and last_is_applied and not self.reduce else usable

    def join_total(self) -> bool:
        """Let the last term add itself to a reduction's running total, if it can."""
        last, term = len(self.terms) - 1, self.terms[-1]
        if not self.reduce or self.folds_rows or last in self.views or not isinstance(term, Apply):
            return False
        chain = joined(term, last, Apply.of(self.reduce.function, "none", _TOTAL, last))
        self.terms[-1] = chain or term
        return chain is not None

    def place(self, registers: dict[int, int], count: int) -> None:
        """Scratch holds the frame, a vector for each scalar, and the registers, each with room to spill into."""
        pitch = (4 * self.plan.block_rows * self.plan.block_columns // VECTOR_BYTES + 2) * VECTOR_BYTES
        first = Frame.BYTES + VECTOR_BYTES * len(self.scalars)
        self.builder.need_scratch(first + count * pitch)
        self.places = {at: Frame.BYTES + VECTOR_BYTES * number for number, at in enumerate(self.scalars)}
        self.places |= {at: first + pitch * register for at, register in registers.items()}

    def program(self) -> list[list[Word]]:
        """The instructions that run once a task, before a block's reduced positions, at each, and after them."""
        setup: list[Word] = []
        begin: list[Word] = []
        body: list[Word] = []
        held, places, reduce = len(self.terms) - 1, self.places, self.reduce
        for at, scalar in self.scalars.items():
            if isinstance(scalar, Fill):
                setup += self.instruction(("sweep.fill",), places[at], [scalar.word])
            else:
                setup += self.instruction(("sweep.read_scalar", scalar.element.size), places[at], [scalar.address])
        for at, term in enumerate(self.terms):
            if isinstance(term, Apply):
                body += self.apply(term, at if at in places or at in self.views else _TOTAL if reduce else _TARGET)
                if at in self.views and at in places:
                    body += self.stored(at, at)
            elif at in self.views and at in places:
                reader = "sweep.read_block", self.views[at].element.size, self.is_transposed(at)
                body += self.instruction(reader, places[at], self.access(at))
        if reduce and self.folds_rows:
            kernel = "instructions.fold", reduce.function, self.kind(held)
            body += self.instruction(kernel, places[_TOTAL], [*self.rows(held), reduce.neutral])
        elif reduce:
            begin += self.instruction(("sweep.fill",), places[_TOTAL], [reduce.neutral])
            if not self.accumulates:
                body += self.apply(Apply.of(reduce.function, "none", _TOTAL, held), _TOTAL)
        finish = [] if _TARGET in self.in_memory else self.stored(_TOTAL if reduce else held, _TARGET)
        return [setup, begin, body, finish]

    def is_transposed(self, at: int) -> bool:
        column, plan = list(self.views).index(at), self.plan
        return self.size >= _LARGE and plan.rows.strides[column] == 1 and plan.columns.strides[column] not in (0, 1)

    def stored(self, held: int, view: int) -> list[Word]:
        kernel = "sweep.write_block", self.views[view].element.size
        return self.instruction(kernel, self.places[held], self.access(view))

    def apply(self, term: Apply, result: int) -> list[Word]:
        numbers, (function, rounding, _) = (result, *term.operands), term.links[0]
        if len(term.links) == 1 and self.in_memory.isdisjoint(numbers) and (term.is_cheap or not self.in_memory):
            sources = [
                word for at in term.operands for word in (self.places[at], 0 if at in self.scalars else VECTOR_BYTES)
            ]
            return self.instruction(("instructions.apply", function, rounding), self.places[result], sources)
        kinds, rows = "".join(map(self.kind, numbers)), [word for at in numbers for word in self.rows(at)]
        if term.has_table and kinds.islower():
            table = all_results(function, rounding, self.builder.library)
            return self.instruction(("instructions.look_up", kinds), self.builder.table(table), rows)
        return self.instruction(("instructions.apply_in_place", term.links, kinds), 0, rows)

    def kind(self, at: int) -> str:
        if at not in self.in_memory:
            return "W" if at in self.scalars else "w"
        letter = "h" if self.views[at].element.size == 2 else "w"
        return letter if self.plan.columns.strides[list(self.views).index(at)] else letter.upper()

    def rows(self, at: int) -> list[Word]:
        if at in self.in_memory:
            return self.access(at)
        return [self.places[at], 0 if at in self.scalars else 4, Access.IN_SCRATCH, *[0] * len(self.plan.loops)]

    def access(self, at: int) -> list[Word]:
        view, column, plan = self.views[at], list(self.views).index(at), self.plan
        return [
            view.address,
            *[loop.strides[column] * view.element.size for loop in (plan.rows, plan.columns, *plan.loops)],
        ]

    def instruction(self, kernel: tuple, register: int, operands: Sequence[Word]) -> list[Word]:
        return [self.builder.kernel(*kernel), 8 * (3 + len(operands)), register, *operands]

    def emit(self, parts: list[list[Word]], tasks: int, nanoseconds: float) -> None:
        plan = self.plan
        counts = [loop.size for loop in plan.loops]
        blocks = math.prod(counts[plan.reduced :])
        per_task = -(-blocks // tasks)
        bounds = [8 * (Sweep.COUNTS + len(counts))]
        for part in parts:
            bounds.append(bounds[-1] + 8 * len(part))
        words: list[Word] = [
            *bounds,
            plan.rows.size,
            plan.columns.size,
            plan.block_rows,
            plan.block_columns,
            blocks,
            per_task,
        ]
        words += [math.prod(counts[: plan.reduced]), plan.reduced, len(counts), *counts]
        for part in parts:
            words += part
        self.builder.step(
            self.builder.kernel("sweep.sweep"), self.builder.record(words), -(-blocks // per_task), nanoseconds
        )
