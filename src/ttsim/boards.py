"""The systems that can be asked for by name. The figures are those that real machines reported in August 2026."""

from __future__ import annotations

from ttsim.errors import InputError
from ttsim.ir import Arch, ChipDesc, Core, SystemDesc


def _wormhole(dram_unreserved_end: int) -> ChipDesc:
    """Wormhole chips differ only in how much DRAM their dispatch firmware takes."""
    return ChipDesc(
        arch=Arch.WORMHOLE,
        grid=Core(8, 8),
        l1_size=1_499_136,
        l1_unreserved_base=105_664,
        l1_alignment=16,
        dram_banks=12,
        dram_bank_size=2**30,
        dram_unreserved_base=2_968_640,
        dram_unreserved_end=dram_unreserved_end,
        dram_alignment=32,
    )


_BLACKHOLE = ChipDesc(
    arch=Arch.BLACKHOLE,
    grid=Core(11, 10),
    l1_size=1_572_864,
    l1_unreserved_base=111_488,
    l1_alignment=16,
    dram_banks=8,
    dram_bank_size=4_278_190_080,
    dram_unreserved_base=5_848_704,
    dram_unreserved_end=4_276_517_760,
    dram_alignment=64,
)
_T3K_LOCAL, _T3K_REMOTE = _wormhole(1_073_125_440), _wormhole(1_073_143_040)
# The chips at the ends of each cable, and its number of channels.
_T3K_CABLES = {
    (0, 2): 2,
    (0, 5): 1,
    (0, 1): 2,
    (1, 3): 2,
    (1, 6): 1,
    (2, 7): 1,
    (2, 3): 2,
    (3, 4): 1,
    (4, 7): 1,
    (5, 6): 1,
}

_SYSTEMS = {
    "n150": SystemDesc((_wormhole(1_073_107_840),)),
    "n300": SystemDesc((_wormhole(1_073_151_840), _wormhole(1_073_160_672)), ((0, 1),)),
    "t3k": SystemDesc(
        (_T3K_LOCAL,) * 4 + (_T3K_REMOTE,) * 4,
        tuple(ends for ends, channels in _T3K_CABLES.items() for _ in range(channels)),
    ),
    "p150": SystemDesc((_BLACKHOLE,)),
    # No descriptor of a Galaxy is public, so this one is made of a T3000's chips and lists no links.
    "galaxy": SystemDesc((_T3K_LOCAL,) * 32),
}
BOARDS = tuple(_SYSTEMS)


def system_of(name: str) -> SystemDesc:
    if name not in BOARDS:
        raise InputError(f"there is no board {name!r}; expected one of {', '.join(BOARDS)}")
    return _SYSTEMS[name]
