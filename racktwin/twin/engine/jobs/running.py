"""Running jobs. A job is its remaining work: it is brought up to date only when its speed changes."""

import math

from racktwin.jit import inlined, trailing_zeros
from racktwin.twin.codes import FINISHED, MAX_GPUS, MILLI_PER_GPU, NVLINK, RUNNING
from racktwin.twin.engine.constants import MIX_DEMAND, MIX_GPU_DEMAND, MIX_GPUS, MIX_JOBS, NO_CLASS, SERVING_CLASS
from racktwin.twin.engine.fabric.routing import route, unroute
from racktwin.twin.engine.jobs.backfill import note_release, spoils_reservation
from racktwin.twin.engine.jobs.budgets import gpus_of
from racktwin.twin.engine.jobs.cap_response import set_speed, set_swing
from racktwin.twin.engine.jobs.checkpoints import plan_checkpoints
from racktwin.twin.engine.jobs.classes import catch_up_member, count_member, find_class
from racktwin.twin.engine.jobs.occupancy import count_class_gpus, queue_at, refresh
from racktwin.twin.engine.jobs.queue import push_completion
from racktwin.twin.engine.jobs.users import count_for_user
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.jobs import Allocation, Jobs, Queue, QueuedJob, RunningJob
from racktwin.twin.engine.state.world import World


@inlined
def count_time(w: World) -> None:
    """Meter what jobs did since the last event."""
    jobs = w.jobs
    meter = w.meter
    hours = (w.clock.now_s - jobs.counted_s) / 3600.0
    jobs.counted_s = w.clock.now_s
    meter.gpu_hours += (jobs.held_gpus + w.inference.serving_gpus) * hours
    meter.core_hours += jobs.held_cores * hours
    meter.work_gpu_h += jobs.work_gpus * hours
    meter.work_kwh += jobs.work_w * hours / 1000.0
    meter.checkpoint_gpu_h += (jobs.progress_gpus - jobs.work_gpus) * hours
    meter.throttled_gpu_h += jobs.throttled_gpus * hours
    meter.congested_gpu_h += jobs.congested_gpus * hours
    meter.stalled_gpu_h += jobs.stalled_gpus * hours
    meter.delay_job_h += jobs.delay_rate * hours
    meter.delay_gpu_h += (w.sched.queued_gpus + w.sched.gated_gpus + jobs.held_gpus - jobs.work_gpus) * hours
    if jobs.cap_scale < 1.0:
        meter.clipped_s += 3600.0 * hours
        meter.cap_cut_s += 3600.0 * hours * (1.0 - jobs.cap_scale)
    if jobs.missing_gpus + jobs.missing_cores > 0.0 and hours > 0.0:
        meter.overlap_s += 3600.0 * hours
        meter.missing_gpu_h += jobs.missing_gpus * hours
        meter.missing_core_h += jobs.missing_cores * hours
        meter.max_missing_gpus = max(meter.max_missing_gpus, jobs.missing_gpus)


@inlined
def nominal_w(jobs: Jobs, milli_gpus: int, power_share: float) -> float:
    """Return what a job's GPUs and their part of the host draw, uncapped and on the first type of server."""
    return milli_gpus / MILLI_PER_GPU * (jobs.busy_gpu_w + power_share * jobs.range_gpu_w)


@inlined
def _count_mix(jobs: Jobs, run: RunningJob, sign: float) -> None:
    if run.cores:
        jobs.held_cores += sign * run.cores
        return
    gpus = sign * run.milli_gpus / MILLI_PER_GPU
    jobs.mix[run.kind, MIX_JOBS] += sign
    jobs.mix[run.kind, MIX_GPUS] += gpus
    jobs.mix[run.kind, MIX_DEMAND] += sign * run.power_share
    jobs.mix[run.kind, MIX_GPU_DEMAND] += gpus * run.power_share


@inlined
def _carbon_sum(w: World) -> float:
    return w.conditions.carbon_sum + w.conditions.carbon_g_per_kwh * (w.clock.now_s - w.clock.step_start_s)


@inlined
def count_run(jobs: Jobs, run: RunningJob, sign: float) -> None:
    """Add a run to the site's rates, or take it out."""
    gpus, rate = sign * run.milli_gpus / MILLI_PER_GPU, run.speed * run.throttle
    jobs.held_gpus += gpus
    jobs.progress_gpus += gpus * rate
    jobs.work_gpus += gpus * rate * run.efficiency
    jobs.work_w += sign * nominal_w(jobs, run.milli_gpus, run.power_share) * rate * run.efficiency
    jobs.throttled_gpus += gpus * (run.speed - rate)
    jobs.delay_rate += sign * (1.0 - rate * run.efficiency)


@inlined
def catch_up(clock: Clock, run: RunningJob) -> None:
    """Take the work done until now off a run."""
    run.left_s = max(run.left_s - (clock.now_s - run.since_s) * run.speed * run.throttle, 0.0)
    run.since_s = clock.now_s


@inlined
def schedule_end(w: World, r: int) -> None:
    """Set a run's end from its remaining work."""
    run = w.running[r]
    w.end_s[r] = run.since_s + run.left_s / (run.speed * run.throttle)


@inlined
def waited_s(run: RunningJob) -> float:
    """Return what a running job has waited, before this run and before its earlier ones."""
    return run.start_s - run.submit_s - run.ran_s


@inlined
def count_missing(jobs: Jobs, run: RunningJob, units: int) -> None:
    """Change what a run has found no room for."""
    run.missing += units
    if run.cores:
        jobs.missing_cores += units
    else:
        jobs.missing_gpus = round(jobs.missing_gpus * MILLI_PER_GPU + units) / MILLI_PER_GPU


@inlined
def hold(w: World, r: int, c: int, s: int, wanted: int, shared_gpu: int, units: int, shadow_s: float) -> int:
    """Give a run of class `c` `units` of each of `wanted` free GPUs of a server, or of its `shared_gpu`.

    Return how many of them would have been free at `shadow_s`.
    """
    jobs, run, server = w.jobs, w.running[r], w.server[s]
    pool = w.pool[run.pool]
    until_s, free, mask, overstaying = run.start_s + run.limit_s / run.pool_speed, 0, 0, 0
    for gpu in range(MAX_GPUS):
        free |= (server.milli_gpus[gpu] == 0) << gpu
    part = units * pool.per_unit if c == NO_CLASS else 0.0
    if c != NO_CLASS:
        count_class_gpus(w, s, c, wanted)
    for _ in range(wanted):
        gpu = trailing_zeros(free & ~mask) if shared_gpu < 0 else shared_gpu
        mask |= 1 << gpu
        overstaying += server.until_s[gpu] <= shadow_s
        server.milli_gpus[gpu] += units
        server.dynamic_w[gpu] += run.dynamic_w * part
        server.headroom_w[gpu] += run.headroom_w * part
        server.until_s[gpu] = max(server.until_s[gpu], until_s)
    at = jobs.free_allocation
    if at < 0:
        at = jobs.allocations_used
        jobs.allocations_used += 1
    else:
        jobs.free_allocation = w.allocation[at].next
    allocation = w.allocation[at]
    allocation.server, allocation.run, allocation.gpu_mask, allocation.units = s, r, mask, units
    allocation.next, allocation.since_s, run.allocation = run.allocation, w.clock.now_s, at
    refresh(w, s)
    return overstaying


@inlined
def start(w: World, queue: Queue, entry: QueuedJob, p: int, servers: int, shared_gpu: int, past_shadow: bool) -> None:
    """Start a queued job on the servers in `World.ranked`; `past_shadow` if it outlasts the reservation."""
    clock, jobs = w.clock, w.jobs
    pool, r = w.pool[p], jobs.free_run
    if r < 0:
        r = jobs.runs_used
        jobs.runs_used += 1
    else:
        jobs.free_run = w.running[r].allocation
    run = w.running[r]
    run.job, run.milli_gpus, run.cores, run.pool = entry.job, entry.milli_gpus, entry.cores, p
    run.submit_s, run.work_s, run.limit_s = entry.submit_s, entry.work_s, entry.limit_s
    run.kind, run.power_share = w.trace[entry.job].kind, w.trace[entry.job].power_share
    run.pool_speed, run.allocation, run.missing = w.access[entry.constraint, pool.first_set].speed, -1, 0
    run.cap, run.priority, run.ran_s, run.held = entry.cap, entry.priority, entry.ran_s, 0
    run.feed_cap, run.swing_w, run.span = 1.0, 0.0, NVLINK
    run.full_draw, run.lowest_cap, run.lowest_speed = 0.0, 1.0, 1.0
    run.start_s = run.since_s = clock.now_s
    w.meter.max_wait_s = max(w.meter.max_wait_s, waited_s(run))
    run.carbon_sum = _carbon_sum(w)
    _count_mix(jobs, run, 1.0)
    run.throttle, run.network, run.server = 1.0, 1.0, w.ranked[0].server if servers else pool.first
    for at in range(1, servers):
        if w.server[w.ranked[at].server].pod != w.server[w.ranked[0].server].pod:
            run.network = jobs.cross_pod_speed
    if servers > 1 and len(w.fabric) and not run.cores:
        route(w, r, servers)
    set_speed(w, run)
    plan_checkpoints(w.faults, pool, run, entry.stalled)
    c = find_class(w, r) if jobs.classed else NO_CLASS

    left, gpus_left = entry.milli_gpus + entry.cores, (entry.milli_gpus + MILLI_PER_GPU - 1) // MILLI_PER_GPU
    for at in range(servers):
        s, units = w.ranked[at].server, min(left, pool.units)
        wanted = max(gpus_left if at == servers - 1 else (gpus_left + servers - at - 1) // (servers - at), 1)
        left, gpus_left = left - wanted * units, gpus_left - wanted
        overstaying = hold(w, r, c, s, wanted, shared_gpu, units, queue.shadow_s)
        if past_shadow:
            queue.reserved_spare -= spoils_reservation(queue, w.server[s], overstaying)
            w.server[s].free_at_shadow = max(w.server[s].free_at_shadow - overstaying, 0)
    if left:
        count_missing(jobs, run, left)
    if len(w.user):
        count_for_user(w, run, 1)

    count_run(jobs, run, 1.0)
    schedule_end(w, r)
    if w.end_s[r] <= jobs.completions_until_s:
        push_completion(jobs, w.completion, r, w.end_s[r])
    if len(w.ledger):
        account = w.ledger[run.job]
        account.status, account.pool = RUNNING, p
        if math.isnan(account.start_s):
            account.start_s = clock.now_s


@inlined
def used_joules(w: World, run: RunningJob, allocation: Allocation) -> float:
    """Return the nominal GPU energy that a run has used on one server in this step."""
    seconds = w.clock.now_s - max(allocation.since_s, w.clock.step_start_s)
    return gpus_of(w, run, allocation) * (run.dynamic_w + w.pool[run.pool].idle_w) * seconds


@inlined
def release(w: World, r: int) -> None:
    """Take a run off its servers, and free its slot."""
    clock, jobs = w.clock, w.jobs
    run = w.running[r]
    pool, at = w.pool[run.pool], run.allocation
    c = catch_up_member(w, r)
    if c != NO_CLASS:
        count_member(w.job_class[c], run, -1)
    count_run(jobs, run, -1.0)
    _count_mix(jobs, run, -1.0)
    set_swing(jobs, run, 0.0)
    if len(w.fabric) and at >= 0 and w.allocation[at].next >= 0 and not run.cores:
        unroute(w, r)
    if run.missing:
        count_missing(jobs, run, -run.missing)
    if len(w.user):
        count_for_user(w, run, -1)
    while at >= 0:
        allocation = w.allocation[at]
        server = w.server[allocation.server]
        if len(w.ledger) and clock.now_s > max(allocation.since_s, clock.step_start_s):
            used = w.usage[jobs.usage_length]
            used.job, used.server, used.joules = run.job, allocation.server, used_joules(w, run, allocation)
            jobs.usage_length += 1
        mask, gpus, part = int(allocation.gpu_mask), 0, allocation.units * pool.per_unit
        while mask:
            gpu, mask, gpus = trailing_zeros(mask), mask & (mask - 1), gpus + 1
            server.milli_gpus[gpu] -= allocation.units
            server.dynamic_w[gpu] -= run.dynamic_w * part
            server.headroom_w[gpu] -= run.headroom_w * part
            if server.milli_gpus[gpu] == 0:
                server.dynamic_w[gpu], server.headroom_w[gpu], server.until_s[gpu] = 0.0, 0.0, 0.0
        if c != NO_CLASS:
            count_class_gpus(w, allocation.server, c, -gpus)
        queue = queue_at(w, server)
        queue.tested = 0
        note_release(w, queue, pool, allocation.server)
        refresh(w, allocation.server)
        following, allocation.next, jobs.free_allocation = allocation.next, jobs.free_allocation, at
        at, allocation.server = following, -1
    if len(w.ledger):
        w.ledger[run.job].gpu_hours += run.milli_gpus / MILLI_PER_GPU * (clock.now_s - run.start_s) / 3600.0
        w.ledger[run.job].core_hours += run.cores * (clock.now_s - run.start_s) / 3600.0
    w.end_s[r], w.sched.changed = math.inf, 1
    if jobs.classed:
        w.run_class[r] = SERVING_CLASS
    run.job, run.allocation, jobs.free_run = -1, jobs.free_run, r


@inlined
def finish(w: World, r: int) -> None:
    """End a run whose work is done."""
    clock = w.clock
    run = w.running[r]
    w.meter.jobs_finished += 1.0
    asked = w.trace[run.job]
    if clock.now_s > asked.due_s + w.sched.job_shift_s:
        ran_s = clock.now_s - run.start_s
        g_per_kwh = (_carbon_sum(w) - run.carbon_sum) / ran_s if ran_s > 3600.0 else w.conditions.carbon_g_per_kwh
        w.meter.jobs_late += 1.0
        w.meter.late_co2e_kg += nominal_w(w.jobs, run.milli_gpus, run.power_share) * asked.work_s * g_per_kwh / 3.6e9
    w.meter.completion_s += clock.now_s - run.submit_s
    w.meter.lost_gpu_h += run.milli_gpus / MILLI_PER_GPU * run.restart_s * run.efficiency / 3600.0
    w.meter.lost_job_h += run.restart_s * run.efficiency / 3600.0
    if len(w.team) and asked.team >= 0:
        w.team[asked.team].jobs += 1
        w.team[asked.team].wait_s += waited_s(run)
    if len(w.ledger):
        w.ledger[run.job].status, w.ledger[run.job].end_s = FINISHED, clock.now_s
    release(w, r)
