"""An optimiser's step, and the gradient of an activation."""

from __future__ import annotations

import math

from ttsim.graph.nodes import Element
from ttsim.graph.value import Value, apply
from ttsim.ir import DType
from ttsim.ops.randomness import uniform
from ttsim.ops.registry import Context, op, require
from ttsim.ops.signature import shaped, typed

_CUBIC = 0.044715


@op("ttnn.gelu_bw")
def gelu_bw(on: Context, lhs: Value, rhs: Value, *, approximate: str = "none") -> Value:
    """`lhs` is the gradient of the result, and `rhs` the input. They do not broadcast."""
    require(approximate in ("none", "tanh"), f"it has no approximation {approximate}")
    require(lhs.shape == rhs.shape, f"its gradient has the shape {lhs.shape}, but its input {rhs.shape}", "shape")
    x = rhs.as_float()
    if approximate == "none":
        density = apply("exp", x * x * -0.5) * (2 * math.pi) ** -0.5
        return lhs * (apply("erfc", x * -(0.5**0.5)) * 0.5 + x * density)
    gain = (2 / math.pi) ** 0.5
    curve = apply("tanh", x * (x * x * (gain * _CUBIC) + gain))
    slope = (1 - curve * curve) * x * (x * x * (3 * gain * _CUBIC) + gain)
    return lhs * ((curve + slope + 1) * 0.5)


def _rounded_at_random(value: Value) -> Value:
    """To one of the two neighbours in bfloat16, so that the mean is the value itself."""
    noise = (uniform(value.shape, 0) * 2**16).as_integer()
    return ((value.copied(Element.I32) + noise) & -0x10000).copied(Element.BF16)


@op("ttnn.adamw", mutates=["param", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"])
def adamw(
    on: Context,
    param: Value,
    grad: Value,
    exp_avg: Value,
    exp_avg_sq: Value,
    max_exp_avg_sq: Value | None = None,
    *,
    lr: float,
    beta1: float,
    beta2: float,
    beta1_pow: float,
    beta2_pow: float,
    epsilon: float,
    weight_decay: float,
    stochastic_rounding: bool = False,
) -> list[Value]:
    typed(on, (DType.F32, DType.BF16), *on.op.operands)
    for state in (grad, exp_avg, exp_avg_sq, max_exp_avg_sq or param):
        shaped("gradient or moment", state, *param.shape)
    require(beta1_pow < 1 and beta2_pow < 1, "the powers of its betas must be below 1")

    mean = apply("multiply_add", exp_avg, beta1, grad * (1 - beta1))
    squares = [apply("multiply_add", exp_avg_sq, beta2, grad * grad * (1 - beta2))]
    squares += [apply("maximum", max_exp_avg_sq, squares[0])] if max_exp_avg_sq else []
    spread = apply("multiply_add", apply("sqrt", squares[-1]), (1 - beta2_pow) ** -0.5, epsilon)
    updated = apply("multiply_add", param, 1 - lr * weight_decay, mean * (-lr / (1 - beta1_pow)) / spread)
    if stochastic_rounding:
        typed(on, [DType.BF16], "param")
        updated = updated if on.ideal else _rounded_at_random(updated)
    return [updated, mean, *squares]
