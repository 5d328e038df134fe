"""Carrying out what maintenance has asked for: drains, returns to service, and checkpoints that follow the risk."""

import math

from racktwin.jit import inlined, jit_entry, kernel
from racktwin.jit.records import Array, Records
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.constants import DRAIN_TIMED, DRAINING, OFF, SERVICED, WAKING
from racktwin.twin.engine.jobs.checkpoints import checkpoints, efficiency
from racktwin.twin.engine.jobs.queue import forget_completions
from racktwin.twin.engine.jobs.running import catch_up, count_run, schedule_end
from racktwin.twin.engine.jobs.server_states import switch_on
from racktwin.twin.engine.state.jobs import Allocation, RunningJob
from racktwin.twin.engine.state.world import World

_MARGIN_S = 1e-3


@inlined
def _done_s(run: RunningJob) -> float:
    """Return the work that a run has done, which is negative while it restarts."""
    return (run.total_s - run.left_s - run.restart_s) * run.efficiency


@inlined
def _retime(w: World, r: int) -> None:
    """Give a run the interval that suits its hazard, counted from its last checkpoint."""
    jobs = w.jobs
    run = w.running[r]
    interval_s, write_s = checkpoints(w.faults, w.pool[run.pool], run)
    if interval_s == run.interval_s:
        return
    catch_up(w.clock, run)
    count_run(jobs, run, -1.0)
    done_s, restarting_s = max(_done_s(run), 0.0), max(-_done_s(run) / run.efficiency, 0.0)
    w.meter.lost_gpu_h += run.milli_gpus / MILLI_PER_GPU * (run.restart_s - restarting_s) * run.efficiency / 3600.0
    unsaved_s = done_s % (run.interval_s * run.speed)
    if unsaved_s >= interval_s * run.speed:
        # A checkpoint is overdue. The old efficiency has paid for a part of it, and the job redoes the rest.
        done_s, unsaved_s = done_s - min(write_s * (run.speed - unsaved_s / run.interval_s), unsaved_s), 0.0
        w.meter.lost_gpu_h += run.milli_gpus / MILLI_PER_GPU * (_done_s(run) - done_s) / 3600.0
    run.work_s, run.limit_s = run.work_s - (done_s - unsaved_s), max(run.limit_s - (done_s - unsaved_s), 0.0)
    run.interval_s, run.restart_s = interval_s, restarting_s
    run.efficiency = efficiency(run, write_s)
    run.total_s = restarting_s + run.work_s / run.efficiency
    run.left_s = run.total_s - unsaved_s / run.efficiency
    count_run(jobs, run, 1.0)
    schedule_end(w, r)
    forget_completions(jobs)


@inlined
def _until_checkpoint_s(w: World, s: int) -> float:
    """Return how long it is until the largest job on a server has written its next checkpoint, or has ended."""
    largest, wait_s = 0, 0.0
    for r in range(w.jobs.runs_used):
        run = w.running[r]
        at = run.allocation if run.job >= 0 and run.milli_gpus > largest else -1
        while at >= 0 and w.allocation[at].server != s:
            at = w.allocation[at].next
        if at >= 0:
            catch_up(w.clock, run)
            span_s, done_s = run.interval_s * run.speed, _done_s(run)
            ahead_s = ((math.floor(max(done_s, 0.0) / span_s) + 1.0) * span_s - done_s) / run.efficiency
            largest, wait_s = run.milli_gpus, min(ahead_s, run.left_s) / (run.speed * run.throttle) + _MARGIN_S
    return wait_s


@kernel
def apply_maintenance(w: World) -> None:
    """Follow each run's `hazard` and each server's `maintenance_flags`."""
    cluster = w.cluster
    cluster.maintenance_pending = cluster.flagged = 0
    for r in range(w.jobs.runs_used):
        if w.running[r].job >= 0 and not w.running[r].cores:
            _retime(w, r)
    for s in range(len(w.server)):
        server = w.server[s]
        cluster.flagged += server.maintenance_flags != 0
        if not server.maintenance_flags & DRAINING:
            server.maintenance_flags &= ~DRAIN_TIMED
            if server.off_for & SERVICED:
                switch_on(w, s, SERVICED)
        elif not (server.maintenance_flags & DRAIN_TIMED or server.status == OFF or server.status == WAKING):
            server.maintenance_flags |= DRAIN_TIMED
            server.back_s = w.clock.now_s + _until_checkpoint_s(w, s)
            cluster.timer_s = min(cluster.timer_s, server.back_s)


@jit_entry
def list_allocations(runs: Records[RunningJob], allocations: Records[Allocation], pairs: Array) -> int:
    """Write the run and the server of each part of a running job into `pairs`, and return their number."""
    count = 0
    for r in range(len(runs)):
        at = runs[r].allocation if runs[r].job >= 0 else -1
        while at >= 0:
            pairs[count, 0], pairs[count, 1] = r, allocations[at].server
            count, at = count + 1, allocations[at].next
    return count
