"""Between the placer and one site's twin: following its jobs as `racktwin watch` does, and handing new ones over."""

from typing import NamedTuple

from racktwin.envs.multisite.booking import LEAD_S, REVIEWED_GPU_S, longest_s, under_cap
from racktwin.envs.multisite.booking_state import BookingState
from racktwin.envs.multisite.calendar import turn_hour
from racktwin.envs.multisite.prices import book, expect
from racktwin.envs.multisite.schedule import Reservation, Schedule
from racktwin.jit import by_reference, inlined, jit_entry, kernel
from racktwin.jit.records import Array, Records
from racktwin.twin.codes import FINETUNE, INFERENCE, MILLI_PER_GPU, PRETRAIN
from racktwin.twin.engine.state.jobs import RunningJob
from racktwin.twin.physics.jobs import expected_left_s

_SLEEPS_S = 6 * 3600.0
"""With a longer idle timeout than this, a site counts as keeping its servers awake."""


class SiteArrays(NamedTuple):
    """The arrays of a twin's batch that the placer reads, and its inbox."""

    clock: Array
    control: Array
    sched: Array
    jobs: Array
    inference: Array
    running: Array
    queues: Array
    queue: Array
    inbox: Array


@kernel
def _hold(
    state: BookingState,
    schedule: Schedule,
    w: int,
    s: int,
    reserved: Reservation,
    j: int,
    start_s: float,
    limit_s: float,
) -> None:
    """Reserve a job's GPUs until its limit, which a cap stretches. One that is past its limit has one more tick."""
    job = state.jobs[j]
    seconds = min(limit_s / under_cap(state, w, s, job.demand, job.kind)[0], longest_s(schedule))
    reserved.pool, reserved.milli_gpus, reserved.certain, reserved.start_s = s, job.milli_gpus, 0, start_s
    reserved.end_s = max(start_s + seconds, state.clock[w].now_s + 1.0)
    book(schedule, w, reserved, 1)


@inlined
def _follow_runs(state: BookingState, schedule: Schedule, w: int, s: int, runs: Records[RunningJob]) -> None:
    load, now_s = state.load[w, s], state.clock[w].now_s
    for r in range(load.runs, len(runs)):
        state.runs[w, s, r].reserved.milli_gpus = 0
    for r in range(max(load.runs, len(runs))):
        held, j = state.runs[w, s, r], runs[r].job if r < len(runs) else -1
        reserved = held.reserved
        if reserved.milli_gpus > 0:
            if held.job == j and reserved.start_s == runs[r].start_s and reserved.end_s > now_s:
                continue
            book(schedule, w, reserved, -1)
            reserved.milli_gpus = 0
        if j >= 0:
            held.job = j
            _hold(state, schedule, w, s, reserved, j, runs[r].start_s, runs[r].limit_s + runs[r].restart_s)
    load.runs = len(runs)


@inlined
def _follow_queue(state: BookingState, schedule: Schedule, w: int, s: int, twin: SiteArrays) -> None:
    """What waits in the site's own queue holds GPUs from now, and inference holds its GPUs throughout."""
    load, pending, now_s = state.load[w, s], state.pending[w, s], state.clock[w].now_s
    for at in range(load.pending):
        book(schedule, w, pending[at], -1)
    load.pending = 0
    if twin.inference[w].serving_gpus > 0.0:
        serving, load.pending = pending[0], 1
        serving.pool, serving.milli_gpus, serving.certain = s, int(twin.inference[w].serving_gpus * MILLI_PER_GPU), 1
        serving.start_s, serving.end_s = schedule.origin_s[w], schedule.origin_s[w] + 2.0 * longest_s(schedule)
        book(schedule, w, serving, 1)
    for queue in twin.queues[w]:
        for position in range(min(queue.length, len(pending) - state.outbox.shape[2] - load.pending)):
            entry = twin.queue[w, queue.first + ((queue.head + position) & queue.mask)]
            _hold(state, schedule, w, s, pending[load.pending], entry.job, now_s, entry.limit_s)
            load.pending += 1


@inlined
def _note_movable(state: BookingState, w: int, s: int, now_s: float, runs: Records[RunningJob]) -> None:
    """List the running jobs that are worth pausing, and have time for it."""
    clock, place = state.clock[w], state.places[s]
    for r in range(len(runs)):
        run = runs[r]
        if run.job < 0 or not state.jobs[run.job].flexible or clock.movable == state.movable.shape[1]:
            continue
        job, unfinished_s = state.jobs[run.job], max(run.left_s - (now_s - run.since_s) * run.speed * run.throttle, 0.0)
        left_s = place.speed * min(run.work_s, unfinished_s * run.efficiency)
        done_s = job.work_s - left_s
        latest_s = min(job.latest_s + done_s / place.speed, clock.stop_s + state.rules[0].wait_s)
        latest_s -= LEAD_S + place.restart_s
        if job.gpus * (job.limit_s - done_s) >= REVIEWED_GPU_S and latest_s > clock.now_s + 3600.0:
            booking = state.movable[w, clock.movable]
            booking.job, booking.origin, booking.restarts, booking.run = run.job, s, 1, r
            booking.work_s, booking.limit_s = left_s, job.limit_s - done_s
            booking.expected_s = expected_left_s(job.expected_s, job.limit_s, done_s)
            booking.ready_s, booking.latest_s = clock.now_s, latest_s
            booking.reserved = state.runs[w, s, r].reserved
            clock.movable += 1


@jit_entry
def survey(state: BookingState, schedule: Schedule, worlds: Array, s: int, twin: SiteArrays, review: bool) -> None:
    """Bring a site's reservations up to date with its jobs, and read its caps and whether it sleeps."""
    state, schedule, twin = by_reference(state), by_reference(schedule), by_reference(twin)
    for w in worlds:
        sched, control, load, place = twin.sched[w], twin.control[w], state.load[w, s], state.places[s]
        load.busy_gpus = twin.jobs[w].held_gpus + twin.inference[w].serving_gpus
        load.queued_gpus, load.posted = sched.queued_gpus, 0
        load.accepts = min(state.outbox.shape[2], sched.queue_window - sched.queue_length)
        load.gpu_kw = place.sleeping_kw if control.sleep_after_s <= _SLEEPS_S else place.awake_kw
        load.caps[PRETRAIN], load.caps[FINETUNE] = control.cap_pretrain, control.cap_finetune
        load.caps[INFERENCE] = control.cap_inference
        runs = twin.running[w, : twin.jobs[w].runs_used]
        _follow_runs(state, schedule, w, s, runs)
        _follow_queue(state, schedule, w, s, twin)
        if review and state.rules[0].pausing:
            state.clock[w].movable *= s > 0
            _note_movable(state, w, s, twin.clock[w].now_s, runs)


@jit_entry
def recount(state: BookingState, schedule: Schedule, worlds: Array) -> None:
    """At the end of a step, move the calendar to the present hour, and count anew what jobs are expected to use."""
    state, schedule = by_reference(state), by_reference(schedule)
    for w in worlds:
        clock = state.clock[w]
        while clock.now_s + 1e-6 >= schedule.origin_s[w] + 3600.0:
            turn_hour(schedule, w)
        learned = state.used_shares[min(max(int(clock.now_s / 3600.0 + 1e-9), 0), len(state.used_shares) - 1)]
        for row in range(len(learned)):
            for at in range(learned.shape[1]):
                schedule.shares[w, row, at] = learned[row, at]
        for s in range(len(state.places)):
            for h in range(schedule.use.shape[3]):
                schedule.use[w, s, 0, h] = schedule.use[w, s, 1, h] = 0.0
            for r in range(state.load[w, s].runs):
                if state.runs[w, s, r].reserved.milli_gpus > 0:
                    expect(schedule, w, state.runs[w, s, r].reserved, 1)
            for at in range(state.load[w, s].pending):
                expect(schedule, w, state.pending[w, s, at], 1)
        for at in range(clock.waiting):
            if state.waiting[w, at].reserved.milli_gpus > 0:
                expect(schedule, w, state.waiting[w, at].reserved, 1)


@jit_entry
def deliver(state: BookingState, worlds: Array, s: int, twin: SiteArrays) -> None:
    """Move what was posted to a site into its twin."""
    for w in worlds:
        twin.sched[w].inbox_length = state.load[w, s].posted
        for at in range(state.load[w, s].posted):
            twin.inbox[w, at] = state.outbox[s, w, at]
