"""Writes to key-value caches. Each is made in place, and touches only the rows that change."""

from __future__ import annotations

import math

from ttsim.graph.functions import put, take
from ttsim.graph.value import Value, apply, full
from ttsim.ir import TILE, DType
from ttsim.ops.indices import checked, counting
from ttsim.ops.pages import Pages
from ttsim.ops.registry import Context, op, require
from ttsim.ops.signature import FLOATS, INDICES, shaped, typed


def _pages(on: Context, cache: Value, page_table: Value | None = None) -> Pages:
    typed(on, (*FLOATS, DType.BFP4), "cache", "input")
    typed(on, INDICES, "update_index", "page_table", "batch_idx_tensor")
    return Pages.of(cache, page_table)


def _written(on: Context, cache: Value, rows: Value, input: Value, *, run: int = 1, distinct: bool = False) -> Value:
    """`rows` counts in runs of this many rows."""
    dtype = on.type_of("cache").dtype
    stored = input if on.type_of("input").dtype is dtype else on.rounded(input, dtype)
    width = run * cache.shape[-1]
    stored = stored.reshape(*rows.shape, width) if run > 1 else stored
    return put(cache.reshape(-1, width), rows, stored, distinct=distinct).reshape(*cache.shape)


def _filled(on: Context, cache: Value, pages: Pages, input: Value) -> Value:
    """From position 0, for each user of `pages`. A page of -1 is skipped.

    The card copies whole tiles, so the rest of the last one is overwritten by the input's padding, here zeros.
    """
    length = shaped("input", input, pages.users, pages.heads, None, cache.shape[-1])[2]
    require(length <= pages.capacity, f"{length} positions do not fit the {pages.capacity} that a user has", "shape")
    stop = length if on.ideal else min(length + -length % TILE, pages.capacity)
    for positions, values in ((range(length), input), (range(length, stop), full((), 0))):
        if positions:
            # Positions that lie together in every page are moved as one.
            run = math.gcd(positions.start, positions.stop, pages.page_size)
            runs, numbers = pages._replace(page_size=pages.page_size // run), counting(len(positions) // run)
            numbers += positions.start // run
            rows = runs.rows(numbers, apply("equal", runs.entries(numbers), -1))
            values = values.broadcast_to((*input.shape[:2], len(positions), cache.shape[-1]))
            cache = _written(on, cache, rows, values, run=run, distinct=pages.table.shape == (1, 1))
    return cache


@op("ttnn.fill_cache", mutates=["cache"])
def fill_cache(on: Context, cache: Value, input: Value, *, batch_offset: int = 0) -> Value:
    pages = _pages(on, cache)
    typed(on, [on.type_of("cache").dtype], "input")
    require(0 <= batch_offset < pages.users, f"its cache has no user {batch_offset}", "index-out-of-range")
    return _filled(on, cache, pages._replace(table=pages.table.along(0, batch_offset, batch_offset + 1)), input)


@op("ttnn.paged_fill_cache", mutates=["cache"])
def paged_fill_cache(
    on: Context, cache: Value, input: Value, page_table: Value, batch_idx_tensor: Value | None = None
) -> Value:
    pages = _pages(on, cache, page_table)
    users = batch_idx_tensor.reshape(-1) if batch_idx_tensor else counting(1)
    return _filled(on, cache, pages._replace(table=take(pages.table, users)), input)


@op("ttnn.update_cache", mutates=["cache"])
def update_cache(on: Context, cache: Value, input: Value, update_index: Value, *, batch_offset: int = 0) -> Value:
    """Every user and chip gets the first chip's first index. `batch_offset` counts rows of the input."""
    users, heads, length, _ = _pages(on, cache)
    given = shaped("input", input, 1, heads, None, cache.shape[-1])[2]
    stop = batch_offset + users
    require(batch_offset >= 0 and stop <= given, f"it needs rows {batch_offset} to {stop - 1} of {given}", "shape")
    require(batch_offset == 0 or stop <= TILE, f"with a batch_offset, its users must lie in the first {TILE} rows")
    position = checked(update_index.reshape(-1).cut(0, range(1)).cut(1, range(1)).cut(2, range(1)), length)
    rows = (counting(users * heads) * length + position).reshape(users, heads)
    return _written(on, cache, rows, input.reshape(heads, given, -1).along(1, batch_offset, stop).swapaxes(0, 1))


@op("ttnn.paged_update_cache", mutates=["cache"])
def paged_update_cache(
    on: Context,
    cache: Value,
    input: Value,
    update_index: Value,
    page_table: Value | None = None,
    *,
    share_cache: bool = False,
) -> Value:
    """Each user has an index, and -1 skips one. With `share_cache`, all write to the one user that the cache has."""
    pages = _pages(on, cache, page_table)
    (users,) = shaped("update_index", update_index, None if share_cache else pages.users)
    if share_cache:
        require(not page_table and pages.users == 1, "share_cache needs a cache of one user, and no page table")
        pages = pages._replace(table=full((users, 1), 0, pages.table.element))
    heads = shaped("input", input, 1, users, None, cache.shape[-1])[2]
    require(heads >= pages.heads, f"its input has {heads} heads, but its cache has {pages.heads}", "shape")
    positions = update_index.as_integer().reshape(users, 1)
    rows = pages.rows(positions, apply("equal", positions, -1))
    return _written(on, cache, rows, input.along(2, 0, pages.heads).reshape(users, pages.heads, 1, -1))
