"""Fetching the next worlds' job records into the processor's cache while this one is solved.

A large batch does not fit in the cache, and a job's end is a chain of dependent reads: heap, run,
server. Each link is requested one world ahead of the next. None of this changes any result.
"""

from racktwin.jit import inlined, prefetch, trailing_zeros
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import MAX_GPUS
from racktwin.twin.engine.state import World

_LINE = 64
_SOONEST = 7
"""The heap's first three levels hold most of the jobs that end in a step."""


@inlined
def _fetch_lines(record: Record, lines: int) -> None:
    for line in range(lines):
        prefetch(record, line * _LINE)


@inlined
def prefetch_after(b: World, i: int, step_s: float) -> None:
    """Request what the four worlds after `i` are likely to read first."""
    if i + 4 >= len(b.site):
        return
    _fetch_lines(b.site[i + 4], 7)

    site = b.site[i + 3]
    _fetch_lines(b.due[i + 3, 0], 4)
    _fetch_lines(b.queue[i + 3, site.queue_head], 2)
    _fetch_lines(b.outside[min(max(int(site.now_s / site.cell_s), 0), len(b.outside) - 1)], 2)
    if site.next_job < len(b.trace):
        _fetch_lines(b.trace[site.next_job], 6)

    site = b.site[i + 2]
    if site.free_run >= 0:
        _fetch_lines(b.run[i + 2, site.free_run], 3)
    for at in range(min(site.due_length, _SOONEST)):
        if b.due[i + 2, at].time_s <= site.now_s + step_s:
            _fetch_lines(b.run[i + 2, b.due[i + 2, at].run], 3)

    _fetch_lines(b.index[i + 2], 3)

    site = b.site[i + 1]
    for row in range(1, MAX_GPUS + 1):
        # The fullest servers that have room are where packed placement starts jobs.
        for word in range(min(b.index.shape[2], 2)):
            if b.index[i + 1, row, word] != 0 and (row < 4 or row == MAX_GPUS):
                _fetch_lines(b.server[i + 1, 64 * word + trailing_zeros(b.index[i + 1, row, word])], 4)
                break
    if site.top_serving >= 0:
        _fetch_lines(b.server[i + 1, site.top_serving], 4)
    for at in range(min(site.due_length, _SOONEST)):
        if b.due[i + 1, at].time_s <= site.now_s + step_s:
            run = b.run[i + 1, b.due[i + 1, at].run]
            _fetch_lines(b.server[i + 1, run.server], 4)
            _fetch_lines(b.share[i + 1, run.share], 1)
