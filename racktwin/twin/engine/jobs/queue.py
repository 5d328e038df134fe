"""The queue, as a ring, and the heap of jobs that end soon."""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import MILLI_PER_GPU, QUEUED
from racktwin.twin.engine.state import World


@inlined
def queued(w: World, position: int) -> Record:
    """Return the entry at a position from the head. The ring's length is a power of two."""
    return w.queue[(w.site.queue_head + position) & (len(w.queue) - 1)]


@inlined
def _count(site: Record, entry: Record, sign: float) -> None:
    site.queued_gpus += sign * entry.milli_gpus / MILLI_PER_GPU
    site.stalled_gpus += sign * entry.stalled * entry.milli_gpus / MILLI_PER_GPU
    site.delay_rate += sign


@inlined
def enqueue(w: World, job: int, submit_s: float, work_s: float, limit_s: float, first: bool, stalled: int) -> None:
    """Add a job at the tail, or at the head. A `stalled` job is one that a fault stopped."""
    site = w.site
    if first:
        site.queue_head = (site.queue_head - 1) & (len(w.queue) - 1)
        site.reserved_pool, site.queue_tested = -1, 0
    entry = queued(w, 0 if first else site.queue_length)
    entry.job, entry.milli_gpus, entry.stalled = job, w.trace[job].milli_gpus, stalled
    entry.submit_s, entry.work_s, entry.limit_s = submit_s, work_s, limit_s
    site.queue_length += 1
    _count(site, entry, 1.0)
    if len(w.ledger):
        w.ledger[job].state = QUEUED


@inlined
def dequeue(w: World, position: int) -> None:
    """Remove an entry; those ahead of it keep their positions."""
    site, mask = w.site, len(w.queue) - 1
    _count(site, queued(w, position), -1.0)
    for at in range(site.queue_head + position, site.queue_head, -1):
        w.queue[at & mask] = w.queue[(at - 1) & mask]
    site.queue_length -= 1
    site.queue_head = (site.queue_head + 1) & mask
    if position == 0:
        site.reserved_pool = -1
    if site.queue_length == 0:
        site.queue_head, site.queued_gpus, site.stalled_gpus = 0, 0.0, 0.0


@inlined
def push_due(site: Record, due: Record, run: int, time_s: float) -> None:
    """Put a run's end on the heap."""
    at = site.due_length
    site.due_length += 1
    while at > 0 and due[(at - 1) >> 1].time_s > time_s:
        due[at] = due[(at - 1) >> 1]
        at = (at - 1) >> 1
    due[at].time_s, due[at].run = time_s, run


@inlined
def pop_due(site: Record, due: Record) -> int:
    """Take the run that ends first off the heap."""
    run = due[0].run
    site.due_length -= 1
    last, at = site.due_length, 0
    while 2 * at + 1 < last:
        child = 2 * at + 1
        if child + 1 < last and due[child + 1].time_s < due[child].time_s:
            child += 1
        if due[child].time_s >= due[last].time_s:
            break
        due[at] = due[child]
        at = child
    due[at] = due[last]
    return run


@kernel
def collect_due(site: Record, due: Record, end_s: Record, until_s: float) -> None:
    """Fill the heap with the runs that end by `until_s`. Most runs are long, and never enter it early."""
    site.due_length, site.due_until_s = 0, until_s
    for run in range(site.runs_used):
        if end_s[run] <= until_s:
            push_due(site, due, run, end_s[run])


@inlined
def forget_due(site: Record) -> None:
    """Have the heap refilled before it is next read, after ends have moved."""
    site.due_length, site.due_until_s = 0, -math.inf
