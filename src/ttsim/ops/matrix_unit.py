"""Products on the card's matrix unit: bit for bit, or with about the loss that fidelity and accumulator cause."""

from __future__ import annotations

from typing import NamedTuple

from ttsim.graph.functions import matmul, unit_product
from ttsim.graph.nodes import Accumulator, Element, Gaps, MatrixUnit
from ttsim.graph.value import Value
from ttsim.ir import TILE, Arch, DType
from ttsim.ops.card import packed, unit_sum
from ttsim.ops.configs import PHASES, Config
from ttsim.ops.registry import Context

# The stored mantissa bits of the left and right operand that a fidelity's phases multiply.
_OPERAND_BITS = {"lofi": (6, 4), "hifi2": (6, 9), "hifi3": (10, 9), "hifi4": (10, 9)}


class Compute(NamedTuple):
    """A compute kernel config. One that is present but says nothing means this."""

    math_fidelity: str = "lofi"
    fp32_dest_acc_en: bool = False
    packer_l1_acc: bool = False

    @property
    def phases(self) -> int:
        return PHASES[self.math_fidelity]


def compute_of(config: Config, absent: Compute) -> Compute:
    return absent if config is None else Compute(**{name: config[name] for name in Compute._fields if name in config})


def tiles_in(length: int) -> int:
    return -(-length // TILE)


def paired_block(tiles: int) -> int:
    """TT-NN's usual block: two tiles of K, where they divide it."""
    return 1 if tiles % 2 else 2


def product(
    on: Context,
    left: Value,
    right: Value,
    bias: Value | None,
    compute: Compute,
    block_tiles: int | None = None,
    *,
    result: DType | None = None,
    gaps: Gaps | None = None,
) -> Value:
    """`left @ right + bias`, rounded if `result` is bfloat16. That is the op's result type, unless it is given.

    The running sum leaves the accumulator for L1 after every `block_tiles` tiles of K.
    """
    left, right = left.as_float(), right.as_float()
    if on.ideal:
        return matmul(left, right, bias, gaps=gaps)
    tiles = tiles_in(left.shape[-1])
    block_tiles = block_tiles or paired_block(tiles)
    narrows = (result or on.result.dtype) is DType.BF16
    if on.exact:
        # The last block continues from L1's total, unless a bias is to be added to it there.
        summed = compute.packer_l1_acc * (tiles if bias else (tiles - 1) // block_tiles * block_tiles)
        unit = MatrixUnit(compute.phases, compute.fp32_dest_acc_en, on.arch is Arch.WORMHOLE, block_tiles, summed)
        total = unit_product(left, right, unit)
        total = unit_sum(total, bias) if bias else total
        return packed(total) if narrows or not compute.fp32_dest_acc_en else total
    left_bits, accumulator = _losses(compute, TILE * block_tiles)
    element = Element.BF16 if narrows else Element.F32
    return matmul(left.truncated(left_bits), right, bias, accumulator=accumulator, result=element, gaps=gaps)


def _losses(compute: Compute, block: int) -> tuple[int, Accumulator]:
    """The left operand's mantissa bits, and what else the fast kernel is to cut."""
    left_bits, right_bits = _OPERAND_BITS[compute.math_fidelity]
    if compute.fp32_dest_acc_en:
        return left_bits, Accumulator(right_bits, cut_every=0 if compute.packer_l1_acc else block, cut_bits=10)
    bank_every = block * compute.packer_l1_acc
    # The card rounds to 11 bits and then to 8, ties away both times, so a sum grows by 1/16 of a place each step.
    # The recorded products show half as much again where further phases round as well.
    drift = 0x1000 if compute.math_fidelity == "lofi" else 0x1800
    return min(left_bits, 7), Accumulator(min(right_bits, 7), 16, 7, True, bank_every, drift)
