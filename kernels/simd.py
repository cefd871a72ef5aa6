"""Vectors for numba: a type that LLVM maps to whatever registers the CPU has, and its arithmetic."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# What a kernel's variables hold is known to numba only.
Vector = Any
Kernel = Callable[[int, int, int], int]

_ELEMENTS = {"f32": ir.FloatType(), "i32": ir.IntType(32), "i8": ir.IntType(8), "i1": ir.IntType(1)}
INT32 = ir.IntType(32)

inlined = numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class VectorType(types.Type):
    def __init__(self, element: str, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        self.llvm = ir.VectorType(_ELEMENTS[element], lanes)
        super().__init__(f"v{lanes}{element}")

    def of(self, element: str) -> VectorType:
        return VectorType(element, self.lanes)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm)


def call_named(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Emit a call of an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    order = list(order)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(order)), order))


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, INT32(0))
    return shuffled(builder, single, single, [0] * lanes)


def _vector_among(*operands: Any) -> VectorType | None:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _as_vectors(context: Any, builder: Any, vector: VectorType, kinds: Any, values: Any) -> list[Any]:
    """The operands, with plain numbers repeated over all lanes."""
    scalar = {"f32": types.float32, "i8": types.int8}.get(vector.element, types.int32)
    return [
        value
        if isinstance(kind, VectorType)
        else broadcast(builder, context.cast(builder, value, kind, scalar), vector.lanes)
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define_operator(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    @type_callable(function)
    def typing(context: Any) -> Any:
        def result(left: Any, right: Any) -> Any:
            vector = _vector_among(left, right)
            return vector.of("i1") if vector is not None and compares else vector

        return result

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lowering(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector: Any = _vector_among(*signature.args)
        return emit(builder, vector.element == "f32", *_as_vectors(context, builder, vector, signature.args, values))


def _arithmetic(on_floats: str, on_integers: str) -> Callable[..., Any]:
    return lambda builder, floats, left, right: getattr(builder, on_floats if floats else on_integers)(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    on_floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    return lambda builder, floats, *pair: getattr(builder, on_floats if floats else "icmp_signed")(symbol, *pair)


for _function, _on_floats, _on_integers in (
    (operator.add, "fadd", "add"),
    (operator.sub, "fsub", "sub"),
    (operator.mul, "fmul", "mul"),
    (operator.truediv, "fdiv", ""),
    (operator.and_, "", "and_"),
    (operator.or_, "", "or_"),
    (operator.xor, "", "xor"),
    (operator.lshift, "", "shl"),
    (operator.rshift, "", "lshr"),
):
    _define_operator(_function, _arithmetic(_on_floats, _on_integers))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_operator(getattr(operator, _name), _comparison(_symbol), compares=True)


@intrinsic
def select(typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    vector = _vector_among(chosen, other) or condition.of("f32" if isinstance(chosen, types.Float) else "i32")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_as_vectors(context, builder, vector, signature.args[1:], values[1:]))

    return vector(condition, chosen, other), emit


@intrinsic
def fma(typing: Any, left: Any, right: Any, addend: Any) -> Any:
    vector: Any = _vector_among(left, right, addend)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = _as_vectors(context, builder, vector, signature.args, values)
        return call_named(builder, f"llvm.fma.{vector}", vector.llvm, *operands)

    return vector(left, right, addend), emit


def polynomial(coefficients: list[float]) -> Any:
    """A function for the polynomial with these coefficients, lowest first. numba would not unroll a loop over them."""

    def emit(builder: Any, x: Any, vector: VectorType) -> Any:
        total, *rest = (vector.llvm([coefficient] * vector.lanes) for coefficient in reversed(coefficients))
        for coefficient in rest:
            total = call_named(builder, f"llvm.fma.{vector}", vector.llvm, total, x, coefficient)
        return total

    return _unary("f32", emit)


def _unary(element: str, emit: Callable[..., Any]) -> Any:
    @intrinsic
    def function(typing: Any, vector: Any) -> Any:
        result = vector.of(element)
        return result(vector), lambda context, builder, signature, values: emit(builder, values[0], result)

    return function


def _float_intrinsic(name: str) -> Any:
    return _unary(
        "f32", lambda builder, value, result: call_named(builder, f"llvm.{name}.{result}", result.llvm, value)
    )


def _conversion(element: str, instruction: str) -> Any:
    return _unary(element, lambda builder, value, result: getattr(builder, instruction)(value, result.llvm))


magnitude, root, round_down, round_up, round_even, round_to_zero = map(
    _float_intrinsic, ("fabs", "sqrt", "floor", "ceil", "rint", "trunc")
)
bits, floats = _conversion("i32", "bitcast"), _conversion("f32", "bitcast")
from_signed, from_unsigned = _conversion("f32", "sitofp"), _conversion("f32", "uitofp")
# Out of range these are undefined, so callers clamp first.
to_signed, to_unsigned = _conversion("i32", "fptosi"), _conversion("i32", "fptoui")


def _regrouping(element: str) -> Any:
    @intrinsic
    def regroup(typing: Any, vector: Any) -> Any:
        result = VectorType(element, vector.lanes * vector.llvm.element.width // _ELEMENTS[element].width)
        return result(vector), lambda context, builder, signature, values: builder.bitcast(values[0], result.llvm)

    return regroup


as_bytes, as_words = _regrouping("i8"), _regrouping("i32")


@intrinsic
def largest(typing: Any, vector: Any) -> Any:
    """Of unsigned lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = call_named(builder, f"llvm.vector.reduce.umax.{vector}", vector.llvm.element, *values)
        return builder.zext(found, ir.IntType(64))

    return types.int64(vector), emit


@intrinsic
def pick_bytes(typing: Any, table: Any, places: Any) -> Any:
    """AVX2's look-up of bytes, each among the 16 of the table that lie in the same part of the vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _by_registers(
            builder, values, 32, lambda *x: call_named(builder, "llvm.x86.avx2.pshuf.b", x[0].type, *x)
        )

    return table(table, places), emit


def _by_registers(builder: Any, values: Any, lanes: int, emit: Callable[..., Any]) -> Any:
    """LLVM does not split an instruction of one CPU over longer vectors."""
    parts = [
        emit(*(shuffled(builder, value, value, range(start, start + lanes)) for value in values))
        for start in range(0, values[0].type.count, lanes)
    ]
    while len(parts) > 1:
        joined = range(2 * parts[0].type.count)
        parts = [shuffled(builder, parts[at], parts[at + 1], joined) for at in range(0, len(parts), 2)]
    return parts[0]


def splatter(lanes: int) -> Any:
    """A function that repeats a 32-bit word over this many lanes."""

    @intrinsic
    def splat(typing: Any, word: Any) -> Any:
        vector = VectorType("i32", lanes)
        return vector(word), lambda context, builder, signature, values: _as_vectors(
            context, builder, vector, signature.args, values
        )[0]

    return splat


def shuffler(order: Any) -> Any:
    """A function that picks these lanes from two vectors laid end to end."""
    order = list(order)

    @intrinsic
    def shuffle(typing: Any, first: Any, second: Any) -> Any:
        result = VectorType(first.element, len(order))
        return result(first, second), lambda context, builder, signature, values: shuffled(
            builder, values[0], values[1], order
        )

    return shuffle


def lanewise(name: str) -> Any:
    """A function of the C maths library with one or two operands, applied to each lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = values[0]
        for lane in map(INT32, range(signature.return_type.lanes)):
            operands = (builder.extract_element(value, lane) for value in values)
            result = builder.insert_element(result, call_named(builder, name, ir.FloatType(), *operands), lane)
        return result

    @intrinsic
    def unary(typing: Any, x: Any) -> Any:
        return x(x), emit

    @intrinsic
    def binary(typing: Any, x: Any, y: Any) -> Any:
        return x(x, y), emit

    return binary if name in ("powf", "atan2f", "fmodf") else unary


@intrinsic
def signed_remainder(typing: Any, left: Any, right: Any) -> Any:
    """Traps on a divisor of 0, and may on -1."""
    return left(left, right), lambda context, builder, signature, values: builder.srem(*values)


@intrinsic
def dot_pairs(typing: Any, total: Any, left: Any, right: Any) -> Any:
    """AVX-512's bfloat16 dot product: each lane of `total` gains the products of one pair from each side."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def dot(part: Any, *operands: Any) -> Any:
            pairs = (builder.bitcast(operand, ir.VectorType(_BFLOAT, 32)) for operand in operands)
            return call_named(builder, "llvm.x86.avx512bf16.dpbf16ps.512", part.type, part, *pairs)

        return _by_registers(builder, values, 16, dot)

    return total(total, left, right), emit


class _BFloat(ir.Type):
    """LLVM's bfloat, which llvmlite has no class for."""

    def _to_string(self) -> str:
        return "bfloat"


_BFLOAT = _BFloat()
