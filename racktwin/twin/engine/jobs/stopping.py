"""Stopping a job before its end, and what it loses by that."""

import math

import numpy as np

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.constants import DISPLACED, DRAINED, FAULT, JOB_STOPPED, PREEMPTED
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.checkpoints import checkpoints
from racktwin.twin.engine.jobs.classes import catch_up_member
from racktwin.twin.engine.jobs.queue import enqueue, forget_completions, queue_of, queued, set_held
from racktwin.twin.engine.jobs.running import catch_up, release
from racktwin.twin.engine.state.jobs import RunningJob
from racktwin.twin.engine.state.world import World


@kernel
def pause(w: World, r: int) -> None:
    """Give a run up at a checkpoint; whoever asked for that now holds its remaining work."""
    release(w, r)
    forget_completions(w.jobs)


@inlined
def checkpointed_s(run: RunningJob, done_s: float, interval_s: float) -> float:
    """Return how much of the work that a run has done its last checkpoint holds."""
    # A dispatcher changes a job's speed at every step, which must not move the checkpoints that it has written.
    every_s = interval_s * (run.pool_speed * run.network if run.cap > 0.0 else run.speed)
    return math.floor(done_s / every_s) * every_s


@kernel
def stop_run(w: World, r: int, why: int) -> None:
    """Stop a run and queue its job again: at the tail if it is PREEMPTED, and otherwise at the head.

    A FAULT or a pre-emption loses the work since the last checkpoint, and a drain at most the time to write one. The
    job then has to restart. One that is DISPLACED by inference loses nothing.
    """
    run = w.running[r]
    catch_up_member(w, r)
    catch_up(w.clock, run)
    progress_s = run.total_s - run.left_s
    saved_s = max(progress_s - run.restart_s, 0.0) * run.efficiency
    if why != DISPLACED:
        interval_s, write_s = checkpoints(w.faults, w.pool[run.pool], run)
        kept_s = checkpointed_s(run, saved_s, interval_s)
        saved_s = max(kept_s, saved_s - write_s * run.speed) if why == DRAINED else kept_s
    lost_gpu_h = run.milli_gpus / MILLI_PER_GPU * (progress_s * run.efficiency - saved_s) / 3600.0
    w.meter.lost_gpu_h += lost_gpu_h
    w.meter.lost_job_h += (progress_s * run.efficiency - saved_s) / 3600.0
    if why == FAULT:
        w.meter.jobs_stopped += 1.0
        log(w, JOB_STOPPED, run.job, lost_gpu_h)
    else:
        w.meter.jobs_preempted += 1.0
    if len(w.ledger):
        w.ledger[run.job].stops += 1
    work_s, limit_s, first = max(run.work_s - saved_s, 0.0), max(run.limit_s - saved_s, 0.0), why != PREEMPTED
    enqueue(w, run.job, run.submit_s, work_s, limit_s, first, 0 if why == DISPLACED else 1)
    queue = queue_of(w, run.job)
    entry = queued(w, queue, 0 if first else queue.length - 1)
    entry.cap, entry.ran_s = run.cap, run.ran_s + w.clock.now_s - run.start_s
    if not first:
        entry.priority = run.priority
        set_held(w, entry, run.held)
    release(w, r)
    forget_completions(w.jobs)


@kernel
def stop_jobs_on(w: World, first: int, end: int, why: int) -> None:
    """Stop every job with a part on servers [first, end)."""
    for at in range(w.jobs.allocations_used):
        if first <= w.allocation[at].server < end:
            w.marked_runs[w.allocation[at].run >> 6] |= np.int64(1) << (w.allocation[at].run & 63)
    for word in range((w.jobs.runs_used + 63) >> 6):
        while w.marked_runs[word]:
            bit = trailing_zeros(w.marked_runs[word])
            w.marked_runs[word] ^= np.int64(1) << bit
            stop_run(w, (word << 6) + bit, why)
