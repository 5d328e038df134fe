"""How jobs reach the queue: from the trace, through admission control, or from the placer.

Admission control is a gate that holds flexible jobs back. They pass it in the order in which they came, so
it needs no list: it holds the flexible jobs of the trace from `next_gated` up to `next_job`.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Array
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.jobs.queue import enqueue
from racktwin.twin.engine.jobs.scheduler import submit
from racktwin.twin.engine.jobs.stopping import pause
from racktwin.twin.engine.state.world import World


@inlined
def first_job_from(w: World, time_s: float) -> int:
    """Return the first job of the trace that arrives at or after a time."""
    low, high = 0, w.sched.arrivals
    while low < high:
        middle = (low + high) >> 1
        if w.trace[middle].submit_s + w.sched.job_shift_s < time_s:
            low = middle + 1
        else:
            high = middle
    return low


@inlined
def _count_gated(w: World, job: int, sign: int) -> None:
    sched = w.sched
    sched.gated += sign
    w.jobs.delay_rate += sign
    sched.gated_gpus = sched.gated_gpus + sign * w.trace[job].milli_gpus / MILLI_PER_GPU if sched.gated else 0.0


@inlined
def gate_opens_s(w: World) -> float:
    """Return when the first job at the gate passes it: now if the site is empty enough, or else when it must."""
    sched = w.sched
    asked = w.trace[sched.next_gated]
    taken_gpus = w.jobs.held_gpus + w.inference.serving_gpus + sched.queued_gpus + asked.milli_gpus / MILLI_PER_GPU
    if w.control.admit >= 1.0 or taken_gpus <= w.control.admit * w.cluster.gpus:
        return w.clock.now_s
    return asked.release_s + sched.job_shift_s


@inlined
def arrive(w: World, from_gate: bool) -> None:
    """Take the next job from the gate or from the trace."""
    sched = w.sched
    job = sched.next_gated if from_gate else sched.next_job
    submit_s = w.trace[job].submit_s + sched.job_shift_s
    if from_gate:
        _count_gated(w, job, -1)
        sched.next_gated += 1
        while sched.gated and math.isnan(w.trace[sched.next_gated].release_s):
            sched.next_gated += 1
    else:
        # A job that found the queue full has waited in the trace.
        waited_h = (w.clock.now_s - submit_s) / 3600.0
        w.meter.delay_job_h += waited_h
        w.meter.delay_gpu_h += waited_h * w.trace[job].milli_gpus / MILLI_PER_GPU
        sched.next_job += 1
        sched.recent_jobs += 1.0
        if (sched.gated or w.control.admit < 1.0) and not math.isnan(w.trace[job].release_s):
            sched.next_gated = sched.next_gated if sched.gated else job
            _count_gated(w, job, 1)
            return
    submit(w, job, submit_s, 0.0, False)


@kernel
def open_inbox(w: World) -> None:
    """Pause the runs, and queue the jobs, that a placer has posted."""
    sched = w.sched
    for at in range(sched.inbox_length):
        posted = w.inbox[at]
        if posted.pause >= 0:
            pause(w, posted.pause)
            continue
        asked = w.trace[posted.job]
        limit_s = max(asked.limit_s - asked.work_s + posted.work_s, 0.0)
        enqueue(w, posted.job, asked.submit_s + sched.job_shift_s, posted.work_s, limit_s, False, posted.restarts)
    sched.inbox_length = 0


@inlined
def last_unfinished(trace: Array, end: int, time_s: float) -> int:
    """Return the last job before row `end` that would still run at a time had it not waited, or -1."""
    job = end - 1
    while job >= 0 and time_s - trace[job].submit_s >= trace[job].work_s:
        job = trace[job].earlier_longer
    return job


@kernel
def carry_in_jobs(w: World) -> None:
    """Queue, with their remaining work, the jobs that would be running now had none of them waited."""
    clock, sched = w.clock, w.sched
    trace_s = clock.now_s - sched.job_shift_s
    sched.next_job = first_job_from(w, clock.now_s)
    sched.recent_jobs = sched.next_job - first_job_from(w, clock.now_s - 3600.0)
    job = last_unfinished(w.trace, sched.next_job, trace_s)
    while job >= 0:
        submit(w, job, clock.now_s, trace_s - w.trace[job].submit_s, True)
        job = last_unfinished(w.trace, job, trace_s)
