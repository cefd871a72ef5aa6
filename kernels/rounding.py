"""Rounding float32 lanes to the bfloat16 grid."""

from __future__ import annotations

from ttsim.kernels.simd import Vector, bits, floats, inlined, select


@inlined
def none(x: Vector) -> Vector:
    return x


@inlined
def even_tame(x: Vector) -> Vector:
    """Ties to even, for lanes whose NaNs have no low bits set, as holds for arithmetic on bfloat16 operands."""
    word = bits(x)
    is_even_or_tied_to_it = (word & 0x17FFF) == 0
    return floats(select(is_even_or_tied_to_it, word, word + 0x8000) & -0x10000)


@inlined
def away_tame(x: Vector) -> Vector:
    """Ties away from zero, as the card's matrix unit and packer round."""
    return floats((bits(x) + 0x8000) & -0x10000)


@inlined
def even(x: Vector) -> Vector:
    return floats(select(x != x, 0x7FC00000, bits(even_tame(x))))


@inlined
def away(x: Vector) -> Vector:
    return floats(select(x != x, 0x7FC00000, bits(away_tame(x))))


ROUNDINGS = {"none": none, "even": even, "away": away, "even_tame": even_tame, "away_tame": away_tame}
