"""The elementwise functions of a sweep, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from ttsim.kernels.arithmetic import (
    SIGN,
    packed,
    unit_add,
    unit_multiply,
    vector_divide,
    vector_multiply,
    wide_add,
    wide_multiply,
    without_nan,
)
from ttsim.kernels.curves import atan2, cos, erf, erfc, exp, expm1, gelu, log, log1p, power, sigmoid, sin, tanh
from ttsim.kernels.simd import (
    Vector,
    bits,
    floats,
    fma,
    from_signed,
    from_unsigned,
    inlined,
    lanewise,
    magnitude,
    root,
    round_down,
    round_even,
    round_to_zero,
    round_up,
    select,
    signed_remainder,
    to_signed,
    to_unsigned,
)

_ON_FLOATS: dict[str, Callable[..., Vector]] = {
    "copy": lambda x: x,
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "multiply_add": lambda x, y, z: fma(x, y, z),
    "divide": lambda x, y: x / y,
    "maximum": lambda x, y: select(x == x, select(x > y, x, y), x),
    "minimum": lambda x, y: select(x == x, select(x < y, x, y), x),
    "equal": lambda x, y: select(x == y, 1.0, 0.0),
    "not_equal": lambda x, y: select(x != y, 1.0, 0.0),
    "differing_number": lambda x, y: select((x != y) & (x == x), 1.0, 0.0),
    "less": lambda x, y: select(x < y, 1.0, 0.0),
    "less_equal": lambda x, y: select(x <= y, 1.0, 0.0),
    "where": lambda condition, x, y: select(condition != 0.0, x, y),
    "negative": lambda x: floats(bits(x) ^ SIGN),
    "abs": lambda x: magnitude(x),
    "floor": lambda x: round_down(x),
    "ceil": lambda x: round_up(x),
    "rint": lambda x: round_even(x),
    "trunc": lambda x: round_to_zero(x),
    "sqrt": lambda x: root(x),
    "rsqrt": lambda x: 1.0 / root(x),
    "exp": lambda x: exp(x),
    "log": lambda x: log(x),
    "expm1": lambda x: expm1(x),
    "log1p": lambda x: log1p(x),
    "pow": lambda x, y: power(x, y),
    "sin": lambda x: sin(x),
    "cos": lambda x: cos(x),
    "atan2": lambda y, x: atan2(y, x),
    "sigmoid": lambda x: sigmoid(x),
    "tanh": lambda x: tanh(x),
    "erf": lambda x: erf(x),
    "erfc": lambda x: erfc(x),
    "gelu": lambda x: gelu(x),
    "unit_add": lambda x, y: unit_add(x, y),
    "unit_multiply_wide": lambda x, y, phases: unit_multiply(x, y, phases, True),
    "unit_multiply_narrow": lambda x, y, phases: unit_multiply(x, y, phases, False),
    "multiply_on_wormhole": lambda x, y: vector_multiply(x, y, True),
    "multiply_on_blackhole": lambda x, y: vector_multiply(x, y, False),
    "divide_on_wormhole": lambda x, y: vector_divide(x, y, True),
    "divide_on_blackhole": lambda x, y: vector_divide(x, y, False),
    "wide_add": lambda x, y: wide_add(x, y),
    "wide_multiply": lambda x, y: wide_multiply(x, y),
    "without_nan": lambda x: without_nan(x),
    "packed": lambda x: packed(x),
    "upper_half": lambda x: from_signed(bits(x) >> 16),
    # As the card converts: towards zero, and the lowest integer for what does not fit.
    "to_i32": lambda x: select(magnitude(x) < 2.0**31, to_signed(x), SIGN),
    "to_u32": lambda x: select(x < 2.0**32, to_unsigned(select(x > 0.0, x, 0.0)), -1),
}


@inlined
def _floored_remainder(x: Vector, y: Vector) -> Vector:
    rest = signed_remainder(x, select((y == 0) | (y == -1), 1, y))
    return select((rest != 0) & ((rest ^ y) < 0), rest + y, rest)


_ON_INTEGERS: dict[str, Callable[..., Vector]] = {
    **{f"i32_{name}": _ON_FLOATS[name] for name in ("add", "subtract", "multiply", "maximum", "minimum")},
    **{f"i32_{name}": _ON_FLOATS[name] for name in ("equal", "not_equal", "less", "less_equal")},
    "i32_remainder": lambda x, y: _floored_remainder(x, y),
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "shift_left": lambda x, y: select((y & -32) == 0, x << (y & 31), 0),
    "shift_right": lambda x, y: select((y & -32) == 0, x >> (y & 31), 0),
    "from_i32": lambda x: from_signed(x),
    "from_u32": lambda x: from_unsigned(x),
}


def lane_function(name: str) -> tuple[Vector, int]:
    """The function on three vectors of words, and how many of them it uses. Other names are the C library's."""
    plain = _ON_INTEGERS.get(name) or _ON_FLOATS.get(name)
    function = inlined(plain) if plain else lanewise(f"{name}f")
    arity = len(inspect.signature(plain).parameters) if plain else 1 + (name == "fmod")
    view = bits if name in _ON_INTEGERS else floats
    by_arity = (
        lambda x, y, z: floats(function(view(x))),
        lambda x, y, z: floats(function(view(x), view(y))),
        lambda x, y, z: floats(function(view(x), view(y), view(z))),
    )
    return inlined(by_arity[arity - 1]), arity
