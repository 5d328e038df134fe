"""Between the placer and one site's twin: reading what is free there, and handing jobs over."""

import math
from typing import NamedTuple

from racktwin.envs.multisite.v0.booking import LEAD_S, REVIEWED_GPU_S
from racktwin.envs.multisite.v0.scoring import hour_start_s
from racktwin.envs.multisite.v0.state import PlacerState
from racktwin.jit import by_reference, inlined, jit_entry
from racktwin.jit.records import Array, Records
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.state.jobs import RunningJob, Scheduler
from racktwin.twin.physics.jobs import expected_left_s


class SiteArrays(NamedTuple):
    """The arrays of a twin's batch that the placer reads."""

    clock: Array
    sched: Array
    jobs: Array
    inference: Array
    pool: Array
    running: Array


@inlined
def _expect_runs(state: PlacerState, w: int, s: int, now_s: float, runs: Records[RunningJob], lasting: float) -> None:
    """Note the GPUs that a site's jobs are expected to hold in each hour, and which of them could pause.

    `lasting` GPUs are taken throughout.
    """
    clock, speed, running = state.clock[w], state.places[s].speed, state.running[w, s]
    now_h = (clock.now_s - hour_start_s(clock)) / 3600.0
    for h in range(len(running)):
        running[h] = 0.0
    for r in range(len(runs)):
        run = runs[r]
        if run.job < 0:
            continue
        job = state.jobs[run.job]
        left_s = speed * min(
            run.work_s, max(run.left_s - (now_s - run.since_s) * run.speed * run.throttle, 0.0) * run.efficiency
        )
        done_s = job.work_s - left_s
        expected_s = expected_left_s(job.expected_s, job.limit_s, done_s)
        # What ends in an hour is noted there, and summed backwards below.
        running[min(int(now_h + expected_s / speed / 3600.0), len(running) - 1)] += job.gpus
        latest_s = (
            min(job.latest_s + done_s / speed, clock.stop_s + state.rules[0].wait_s)
            - LEAD_S
            - state.places[s].restart_s
        )
        worth_it = state.rules[0].pausing and job.flexible and job.gpus * expected_s >= REVIEWED_GPU_S
        if worth_it and latest_s > clock.now_s + 3600.0 and clock.movable < state.movable.shape[1]:
            booking = state.movable[w, clock.movable]
            booking.job, booking.site, booking.origin, booking.restarts, booking.run = run.job, s, s, 1, r
            booking.gpus, booking.work_s, booking.expected_s, booking.latest_s = job.gpus, left_s, expected_s, latest_s
            booking.ready_s = booking.start_s = clock.now_s
            clock.movable += 1
    for h in range(len(running) - 1, -1, -1):
        lasting += running[h]
        running[h] = lasting


@jit_entry
def survey(state: PlacerState, worlds: Array, s: int, twin: SiteArrays, review: bool) -> None:
    """Read a site's free GPUs and, before a review, what its running jobs lead one to expect."""
    state = by_reference(state)
    for w in worlds:
        sched, jobs, load = twin.sched[w], twin.jobs[w], state.load[w, s]
        serving_gpus = twin.inference[w].serving_gpus
        load.busy_gpus, load.queued_gpus, load.posted = jobs.held_gpus + serving_gpus, sched.queued_gpus, 0
        load.accepts = min(state.outbox.shape[2], sched.queue_window - sched.queue_length)
        owed_gpus = sched.queued_gpus
        for p in range(state.places[s].pools):
            pool, room = twin.pool[w, p], state.room[w, s, p]
            room.gpus, room.servers = pool.gpus, pool.batch_servers
            for row in range(1, MAX_GPUS + 1):
                room.count[row] = pool.count[row]
            room.count[pool.gpus] += pool.asleep + pool.waking
            # What waits in the site's own queue has the first claim.
            for row in range(pool.gpus, 0, -1):
                claimed = min(room.count[row], max(math.ceil(owed_gpus / row - 1e-9), 0))
                room.count[row] -= claimed
                owed_gpus -= claimed * row
        if review:
            state.clock[w].movable *= s > 0
            _expect_runs(
                state, w, s, twin.clock[w].now_s, twin.running[w, : jobs.runs_used], serving_gpus + sched.queued_gpus
            )


@jit_entry
def deliver(state: PlacerState, worlds: Array, s: int, scheds: Records[Scheduler], inboxes: Array) -> None:
    """Move what was posted to a site into its twin."""
    for w in worlds:
        scheds[w].inbox_length = state.load[w, s].posted
        for at in range(state.load[w, s].posted):
            inboxes[w, at] = state.outbox[s, w, at]
