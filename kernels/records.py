"""The parameter records that the tape writes and kernels read, as positions of 64-bit words."""

from __future__ import annotations

from types import ModuleType
from typing import TypeVar, cast

LANES = 16
VECTOR_BYTES = 64

# A lane function in a chain, its rounding, and its operands: 0 for the link before, and from 1 on the chain's own.
Link = tuple[str, str, tuple[int, ...]]
MOST_OPERANDS = 5

_Record = TypeVar("_Record", bound=type)


def _constants(record: _Record) -> _Record:
    """numba takes a module's attributes as constants, but not a class's."""
    module = ModuleType(record.__name__)
    vars(module).update({name: value for name, value in vars(record).items() if name.isupper()})
    return cast(_Record, module)


@_constants
class Step:
    """One call on the tape.

    AHEAD is where a record keeps the address of the weights that a later step reads next, or 0. They are cut into
    AHEAD_PARTS parts of AHEAD_PITCH bytes, which that step deals out to the threads.
    """

    KERNEL, RECORD, TASKS, SHARED, AHEAD, AHEAD_PARTS, AHEAD_PITCH, WORDS = range(8)


@_constants
class Play:
    """A stretch of tape. A patch is (word's address, index into the bases, offset).

    The player adds up the STEPS_BEGUN and the stretches PLAYED without a failure, where Ctrl-C cannot come between.
    """

    FIRST_STEP, END_STEP, FIRST_PATCH, END_PATCH, BASES, SCRATCH, SCRATCH_BYTES, STEPS_BEGUN, PLAYED, WORDS = range(10)


@_constants
class Team:
    """What the threads share. Words that different threads write are kept a cache line or two apart."""

    THREADS, WAKE_READ, WAKE_WRITE, STOPPED = range(4)
    PLAYING, ASLEEP = 16, 17
    STEP, SCRATCH, SCRATCH_BYTES, FAILED, AHEAD, AHEAD_PARTS, AHEAD_PITCH = range(32, 39)
    DONE = 48
    TICKETS, TICKET_WORDS = 64, 16


@_constants
class Sweep:
    """A program of lane instructions, run on each block of an index space.

    The loop counts follow the record: first those that are reduced over, then column blocks, row blocks and the outer
    axes, fastest first. SETUP runs once a task, BEGIN and FINISH once a block, and BODY at each reduced position.
    """

    SETUP, BEGIN, BODY, FINISH, END = range(5)
    ROWS, COLUMNS, BLOCK_ROWS, BLOCK_COLUMNS, BLOCKS, BLOCKS_PER_TASK, POSITIONS, REDUCED, LOOPS, COUNTS = range(5, 15)


@_constants
class Frame:
    """Where a sweep is, at the start of scratch. Registers follow it."""

    ROWS, COLUMNS, LOOPS, INDEX = range(4)
    BYTES = 1024


@_constants
class Instruction:
    """Starts with its kernel, its length in bytes and its register. Registers are offsets into scratch."""

    KERNEL, BYTES, REGISTER, OPERANDS = range(4)


@_constants
class Access:
    """Strided memory, in bytes. One stride for each of the sweep's loops follows.

    With a column stride of IN_SCRATCH it is a register, and its row stride is in bytes for each column.
    """

    ADDRESS, ROW_STRIDE, COLUMN_STRIDE, STRIDES = range(4)
    IN_SCRATCH = -1


@_constants
class Pack:
    """Copies the right operand of a matmul into panels. Tables hold byte offsets."""

    SOURCE, TARGET, BATCH_TABLE, DEPTH_TABLE, COLUMN_TABLE, DEPTH, COLUMNS, PANELS, PANEL_BYTES, KEEP_BITS = range(10)


@_constants
class Compressed:
    """COUNT compressed panels. After the room that they would need at their longest comes a word for each.

    PLAIN is the record of the PACK_KERNEL that makes the plain panels or, for expanding, where those go.
    """

    PANELS, PLAIN, STEPS, COUNT, TASKS, PACK_KERNEL = range(6)
    WIDTH = 2 * LANES
    LONGEST_STEP = 4 * WIDTH + 1


@_constants
class Matmul:
    """A task is one band of rows, of one panel of one batch.

    An entry of the batch and row tables is the byte offsets of (left, result, bias). With a PACK_KERNEL each task packs
    its own panel, and RIGHT is that kernel's record; otherwise RIGHT is the packed panels.
    """

    LEFT, RIGHT, RESULT, BIAS, BATCH_TABLE, ROW_TABLE, BAND_TABLE, TILE_TABLE, SEGMENTS, PACK_KERNEL = range(10)
    BANDS, COLUMNS, PANELS, ALL_PANELS, PANEL_BYTES, RESULT_BYTES, BIAS_BYTES = range(10, 17)
    SPILL_ADD, SPILL_KEEP, ROUNDS, RECTIFIES, TABLE = range(17, 22)
    ENTRY_BYTES = 24
    STREAM_AHEAD = 4096
    TILE_BYTES = 2048
    SCRATCH_BYTES = TILE_BYTES + VECTOR_BYTES


@_constants
class Backlog:
    """Results that have yet to go through a matmul's TABLE: the row table's entries from NEXT to END."""

    NEXT, END, RESULT, COLUMNS, TABLE = range(5)


@_constants
class Tile:
    """Entries of the row table that are summed together in registers. The band table has each band's first tile.

    PACE is how many bytes it prefetches for each cache line of the panel that it reads.
    """

    FIRST_ROW, ROWS, FIRST_SEGMENT, END_SEGMENT, PACE, WORDS = range(6)


@_constants
class Segment:
    """A contiguous run of K, and what then happens to the accumulator's bits: add, keep, and perhaps bank it.

    In a run that is padding, the steps are SKIPPED instead.
    """

    OFFSET, STEPS, SKIPPED, ADD, KEEP, BANK, WORDS = range(7)


@_constants
class UnitProduct:
    """A task is up to TASK_ROWS rows of one vector of columns. Tables hold byte offsets; the batch table, pairs.

    L1 adds up the first SUMMED_TILES tiles of K, a block at a time. Later blocks start from what L1 holds.
    """

    LEFT, RIGHT, RESULT, BATCH_TABLE, ROW_TABLE, DEPTH_TABLE, ROWS, DEPTH, COLUMNS = range(9)
    PHASES, WORMHOLE, BLOCK_TILES, SUMMED_TILES = range(9, 13)
    TASK_ROWS = 32
    SCRATCH_BYTES = 64 * 1024


@_constants
class Rows:
    """Moves rows between a table and a dense array, by 32-bit index. A group is the rows of one chip."""

    TABLE, DENSE, INDICES, GROUP_TABLE, ROWS, ROW_BYTES, TABLE_ROWS, TABLE_STRIDE, ROWS_PER_TASK, GROUP_TASKS = range(
        10
    )
