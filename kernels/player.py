"""The loop that plays a tape, and the threads that help it.

A shared step's tasks are dealt out as one range a thread. Each thread drains its own range and then the others', so
data tends to stay in one core's cache, and a helper that is late or absent delays nobody.
"""

from __future__ import annotations

from ttsim.kernels.memory import (
    call,
    fetch_add,
    prefetch,
    publish,
    read_file,
    set_word,
    shared_word,
    word,
    write_file,
    yield_cpu,
)
from ttsim.kernels.records import Play, Step, Team
from ttsim.kernels.simd import Kernel, inlined

_SPINS_BEFORE_YIELD = 20_000
_CLAIMS = 8
_MOST_AHEAD, _AHEAD_AT_ONCE = 1 << 18, 512


@inlined
def _drain(team: int, thread: int) -> int:
    """Run tasks until none is left to claim. A ticket holds the end of its range above the next task."""
    threads, done = word(team, Team.THREADS), 0
    for turn in range(threads):
        owner = thread + turn if thread + turn < threads else thread + turn - threads
        position = Team.TICKETS + owner * Team.TICKET_WORDS
        ticket = shared_word(team, position)
        while ticket & 0xFFFFFFFF < ticket >> 32:
            # Many small tasks are claimed several at a time.
            count = 1 + ((ticket >> 32) - (ticket & 0xFFFFFFFF)) // _CLAIMS
            ticket = fetch_add(team, position, count)
            for task in range(ticket & 0xFFFFFFFF, min((ticket & 0xFFFFFFFF) + count, ticket >> 32)):
                step = word(team, Team.STEP)
                scratch = word(team, Team.SCRATCH) + thread * word(team, Team.SCRATCH_BYTES)
                if call(word(step, Step.KERNEL), word(step, Step.RECORD), task, scratch):
                    publish(team, Team.FAILED, 1)
                done += 1
            ticket += count
    if done:
        fetch_add(team, Team.DONE, done)
    return done


@inlined
def _wait(spins: int) -> int:
    if spins < _SPINS_BEFORE_YIELD:
        return spins + 1
    yield_cpu(0)
    return 0


@inlined
def _look_ahead(team: int, thread: int, start: int, fetched: int) -> tuple[int, int]:
    """Rather than idle, fetch a little more of the weights that this thread will read next."""
    first = shared_word(team, Team.AHEAD_PARTS) * thread // word(team, Team.THREADS)
    now = shared_word(team, Team.AHEAD) + first * shared_word(team, Team.AHEAD_PITCH)
    fetched = fetched if now == start else 0
    if not now or fetched >= _MOST_AHEAD:
        return now, fetched
    for line in range(0, _AHEAD_AT_ONCE, 64):
        prefetch(now + fetched + line)
    return now, fetched + _AHEAD_AT_ONCE


@inlined
def _wake(team: int) -> None:
    publish(team, Team.PLAYING, 1)
    asleep = shared_word(team, Team.ASLEEP)
    if asleep:
        fetch_add(team, Team.ASLEEP, -asleep)
        write_file(word(team, Team.WAKE_WRITE), team, asleep)


@inlined
def _share(team: int, step: int) -> int:
    threads, tasks = word(team, Team.THREADS), word(step, Step.TASKS)
    set_word(team, Team.STEP, step)
    set_word(team, Team.FAILED, 0)
    set_word(team, Team.AHEAD, word(word(step, Step.AHEAD), 0) if word(step, Step.AHEAD) else 0)
    set_word(team, Team.AHEAD_PARTS, word(step, Step.AHEAD_PARTS))
    set_word(team, Team.AHEAD_PITCH, word(step, Step.AHEAD_PITCH))
    goal = shared_word(team, Team.DONE) + tasks
    for thread in range(threads):
        first, end = tasks * thread // threads, tasks * (thread + 1) // threads
        publish(team, Team.TICKETS + thread * Team.TICKET_WORDS, end << 32 | first)
    if shared_word(team, Team.ASLEEP):
        _wake(team)
    _drain(team, 0)
    spins = start = fetched = 0
    while shared_word(team, Team.DONE) != goal:
        start, fetched = _look_ahead(team, 0, start, fetched)
        spins = _wait(spins)
    return shared_word(team, Team.FAILED)


def play() -> Kernel:
    def kernel(stretch: int, team: int, unused: int) -> int:
        """Returns whether a step failed. With no team it plays alone."""
        bases, scratch = word(stretch, Play.BASES), word(stretch, Play.SCRATCH)
        for patch in range(word(stretch, Play.FIRST_PATCH), word(stretch, Play.END_PATCH), 24):
            set_word(word(patch, 0), 0, word(bases, word(patch, 1)) + word(patch, 2))
        if team:
            set_word(team, Team.SCRATCH, scratch)
            set_word(team, Team.SCRATCH_BYTES, word(stretch, Play.SCRATCH_BYTES))
            _wake(team)
        step, failed = word(stretch, Play.FIRST_STEP), 0
        while step < word(stretch, Play.END_STEP) and not failed:
            if team and word(step, Step.SHARED):
                failed = _share(team, step)
            else:
                for task in range(word(step, Step.TASKS)):
                    failed |= call(word(step, Step.KERNEL), word(step, Step.RECORD), task, scratch)
            step += 8 * Step.WORDS
        if team:
            publish(team, Team.PLAYING, 0)
        begun = (step - word(stretch, Play.FIRST_STEP)) // (8 * Step.WORDS)
        set_word(stretch, Play.STEPS_BEGUN, word(stretch, Play.STEPS_BEGUN) + begun)
        set_word(stretch, Play.PLAYED, word(stretch, Play.PLAYED) + (not failed))
        return failed

    return kernel


def wake() -> Kernel:
    def kernel(team: int, unused: int, unused_too: int) -> int:
        _wake(team)
        return 0

    return kernel


def assist() -> Kernel:
    def kernel(team: int, thread: int, inbox: int) -> int:
        """A helper's whole life: it spins only during a call, and otherwise sleeps on a pipe."""
        while not shared_word(team, Team.STOPPED):
            fetch_add(team, Team.ASLEEP, 1)
            while read_file(word(team, Team.WAKE_READ), inbox, 1) < 0 and not shared_word(team, Team.STOPPED):
                yield_cpu(0)
            spins = start = fetched = 0
            while shared_word(team, Team.PLAYING):
                spins = 0 if _drain(team, thread) else _wait(spins)
                start, fetched = _look_ahead(team, thread, start, fetched)
        return 0

    return kernel
