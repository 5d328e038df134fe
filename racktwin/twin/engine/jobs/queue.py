"""The queue, as a ring, and the heap of jobs that end soon."""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Array, Records
from racktwin.twin.codes import MILLI_PER_GPU, QUEUED
from racktwin.twin.engine.state.jobs import Completion, Jobs, QueuedJob
from racktwin.twin.engine.state.world import World


@inlined
def queued(w: World, position: int) -> QueuedJob:
    """Return the entry at a position from the head. The ring's length is a power of two."""
    return w.queue[(w.sched.queue_head + position) & (len(w.queue) - 1)]


@inlined
def _count(w: World, entry: QueuedJob, sign: float) -> None:
    w.sched.queued_gpus += sign * entry.milli_gpus / MILLI_PER_GPU
    w.jobs.stalled_gpus += sign * entry.stalled * entry.milli_gpus / MILLI_PER_GPU
    w.jobs.delay_rate += sign


@inlined
def enqueue(w: World, job: int, submit_s: float, work_s: float, limit_s: float, first: bool, stalled: int) -> None:
    """Add a job at the tail, or at the head. A `stalled` job is one that a fault stopped."""
    sched = w.sched
    if first:
        sched.queue_head = (sched.queue_head - 1) & (len(w.queue) - 1)
        sched.reserved_pool, sched.queue_tested = -1, 0
    entry = queued(w, 0 if first else sched.queue_length)
    entry.job, entry.milli_gpus, entry.stalled = job, w.trace[job].milli_gpus, stalled
    entry.submit_s, entry.work_s, entry.limit_s = submit_s, work_s, limit_s
    sched.queue_length += 1
    _count(w, entry, 1.0)
    if len(w.ledger):
        w.ledger[job].status = QUEUED


@inlined
def dequeue(w: World, position: int) -> None:
    """Remove an entry; those ahead of it keep their positions."""
    sched = w.sched
    mask = len(w.queue) - 1
    _count(w, queued(w, position), -1.0)
    for at in range(sched.queue_head + position, sched.queue_head, -1):
        w.queue[at & mask] = w.queue[(at - 1) & mask]
    sched.queue_length -= 1
    sched.queue_head = (sched.queue_head + 1) & mask
    if position == 0:
        sched.reserved_pool = -1
    if sched.queue_length == 0:
        sched.queue_head, sched.queued_gpus, w.jobs.stalled_gpus = 0, 0.0, 0.0


@inlined
def push_completion(jobs: Jobs, heap: Records[Completion], run: int, time_s: float) -> None:
    """Put a run's end on the heap."""
    at = jobs.completions
    jobs.completions += 1
    while at > 0 and heap[(at - 1) >> 1].time_s > time_s:
        heap[at] = heap[(at - 1) >> 1]
        at = (at - 1) >> 1
    heap[at].time_s, heap[at].run = time_s, run


@inlined
def pop_completion(jobs: Jobs, heap: Records[Completion]) -> int:
    """Take the run that ends first off the heap."""
    run = heap[0].run
    jobs.completions -= 1
    last, at = jobs.completions, 0
    while 2 * at + 1 < last:
        child = 2 * at + 1
        if child + 1 < last and heap[child + 1].time_s < heap[child].time_s:
            child += 1
        if heap[child].time_s >= heap[last].time_s:
            break
        heap[at] = heap[child]
        at = child
    heap[at] = heap[last]
    return run


@kernel
def collect_completions(jobs: Jobs, heap: Records[Completion], end_s: Array, until_s: float) -> None:
    """Fill the heap with the runs that end by `until_s`. Most runs are long, and never enter it early."""
    jobs.completions, jobs.completions_until_s = 0, until_s
    for run in range(jobs.runs_used):
        if end_s[run] <= until_s:
            push_completion(jobs, heap, run, end_s[run])


@inlined
def forget_completions(jobs: Jobs) -> None:
    """Have the heap refilled before it is next read, after ends have moved."""
    jobs.completions, jobs.completions_until_s = 0, -math.inf
