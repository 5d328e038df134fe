"""Fetching the next worlds' job records into the processor's cache while this one is solved.

A large batch does not fit in the cache, and a job's end is a chain of dependent reads: heap, run,
server. Each link is requested one world ahead of the next. None of this changes any result.
"""

from typing import Any

from racktwin.jit import inlined, kernel, prefetch, trailing_zeros
from racktwin.twin.codes import FINETUNE, MAX_GPUS
from racktwin.twin.engine.state.world import CACHE_LINE, Batch

_SOONEST = 7
"""The heap's first three levels hold most of the jobs that end in a step."""
_SMALL_SITE = 256
"""Two worlds of so many servers fit in a core's own cache."""


@inlined
def _fetch_lines(record: Any, lines: int) -> None:
    for line in range(lines):
        prefetch(record, line * CACHE_LINE)


@inlined
def fetch_entry(array: Any, at: int) -> None:
    """Request every line that an entry lies in. One outside the array does no harm."""
    for offset in range(0, array.itemsize - 1, CACHE_LINE):
        prefetch(array, at * array.itemsize + offset)
    prefetch(array, (at + 1) * array.itemsize - 1)


@kernel
def _fetch_all(b: Batch, i: int) -> None:
    """Request all that a change of caps goes through."""
    jobs, servers = b.jobs[i], b.server.shape[1]
    _fetch_lines(b.server[i], 4 * servers)
    _fetch_lines(b.load[i], b.load.shape[1] * servers * 4 // CACHE_LINE)
    _fetch_lines(b.end_s[i], jobs.runs_used * 8 // CACHE_LINE + 1)
    _fetch_lines(b.allocation[i], jobs.allocations_used * b.allocation.itemsize // CACHE_LINE + 1)
    if jobs.classed:
        _fetch_lines(b.job_class[i], b.job_class.strides[0] // CACHE_LINE)
        _fetch_lines(b.run_class[i], jobs.runs_used // CACHE_LINE + 1)
        _fetch_lines(b.class_gpus[i], servers * 4 // CACHE_LINE)
        _fetch_lines(b.own_load[i], b.own_load.strides[0] // CACHE_LINE)
    else:
        _fetch_lines(b.running[i], jobs.runs_used * b.running.itemsize // CACHE_LINE)


@inlined
def prefetch_after(b: Batch, i: int, step_s: float) -> None:
    """Request what the four worlds after `i` are likely to read first."""
    if i + 4 >= len(b.clock):
        return
    changes = b.sched[i + 1].decided or b.control[i + 1].cap_finetune != b.jobs[i + 1].caps[FINETUNE]
    if changes and b.server.shape[1] <= _SMALL_SITE:
        _fetch_all(b, i + 1)
    _fetch_lines(b.clock[i + 4], 1)
    _fetch_lines(b.sched[i + 4], 4)
    _fetch_lines(b.queues[i + 4, 0], 2)
    _fetch_lines(b.jobs[i + 4], 4)
    _fetch_lines(b.inference[i + 4], 2)

    clock, sched = b.clock[i + 3], b.sched[i + 3]
    _fetch_lines(b.completion[i + 3, 0], 4)
    _fetch_lines(b.queue[i + 3, b.queues[i + 3, 0].head], 2)
    _fetch_lines(b.exogenous[min(max(int(clock.now_s / clock.cell_s), 0), len(b.exogenous) - 1)], 2)
    if sched.next_job < len(b.trace):
        _fetch_lines(b.trace[sched.next_job], 8)

    jobs, end_s = b.jobs[i + 2], b.clock[i + 2].now_s + step_s
    if jobs.free_run >= 0:
        fetch_entry(b.running[i + 2], jobs.free_run)
        fetch_entry(b.end_s[i + 2], jobs.free_run)
    if jobs.free_allocation >= 0:
        fetch_entry(b.allocation[i + 2], jobs.free_allocation)
    for at in range(min(jobs.completions, _SOONEST)):
        if b.completion[i + 2, at].time_s <= end_s:
            fetch_entry(b.running[i + 2], b.completion[i + 2, at].run)
            fetch_entry(b.end_s[i + 2], b.completion[i + 2, at].run)
    _fetch_lines(b.free_index[i + 2], 3)
    _fetch_lines(b.pool[i + 2, 0], 5)
    _fetch_lines(b.node_set[i + 2, 0], 2)
    _fetch_lines(b.cluster[i + 2], 2)

    index, end_s = b.free_index[i + 1], b.clock[i + 1].now_s + step_s
    for row in range(1, MAX_GPUS + 1):
        # The fullest servers that have room are where packed placement starts jobs.
        for word in range(min(index.shape[1], 2)):
            if index[row, word] != 0 and (row < 4 or row == MAX_GPUS):
                _fetch_lines(b.server[i + 1, 64 * word + trailing_zeros(index[row, word])], 4)
                break
    if b.inference[i + 1].top_server >= 0:
        _fetch_lines(b.server[i + 1, b.inference[i + 1].top_server], 4)
    for at in range(min(b.jobs[i + 1].completions, _SOONEST)):
        if b.completion[i + 1, at].time_s <= end_s:
            run = b.running[i + 1, b.completion[i + 1, at].run]
            _fetch_lines(b.server[i + 1, run.server], 4)
            fetch_entry(b.allocation[i + 1], run.allocation)
            fetch_entry(b.trace, run.job)
    jobs = b.jobs[i + 1]
    if jobs.free_run >= 0:
        fetch_entry(b.running[i + 1], b.running[i + 1, jobs.free_run].allocation)
    if jobs.free_allocation >= 0:
        fetch_entry(b.allocation[i + 1], b.allocation[i + 1, jobs.free_allocation].next)
