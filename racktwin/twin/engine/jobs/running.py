"""Running jobs. A job is its remaining work: it is brought up to date only when its speed changes."""

import math

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import AWAKE, FAULT, FINISHED, JOB_STOPPED, MAX_GPUS, MILLI_PER_GPU, PREEMPTED, RUNNING
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.allocation import note_release, shape, spoils_reservation
from racktwin.twin.engine.jobs.occupancy import capped, refresh, refresh_power
from racktwin.twin.engine.jobs.queue import enqueue, forget_due, push_due
from racktwin.twin.engine.state import World
from racktwin.twin.physics.reliability import daly_interval_s


@inlined
def count_time(site: Record, meter: Record) -> None:
    """Meter what jobs did since the last event."""
    hours = (site.now_s - site.counted_s) / 3600.0
    site.counted_s = site.now_s
    meter.gpu_hours += (site.held_gpus + site.serving_gpus) * hours
    meter.work_gpu_h += site.work_gpus * hours
    meter.work_kwh += site.work_w * hours / 1000.0
    meter.checkpoint_gpu_h += (site.progress_gpus - site.work_gpus) * hours
    meter.throttled_gpu_h += site.throttled_gpus * hours
    meter.stalled_gpu_h += site.stalled_gpus * hours
    meter.delay_job_h += site.delay_rate * hours


@inlined
def nominal_w(site: Record, milli_gpus: int, power_share: float) -> float:
    """Return what a job's GPUs and their part of the host draw, uncapped and on the first type of server."""
    return milli_gpus / MILLI_PER_GPU * (site.busy_gpu_w + power_share * site.range_gpu_w)


@inlined
def _count_mix(site: Record, run: Record, sign: float) -> None:
    gpus = sign * run.milli_gpus / MILLI_PER_GPU
    site.mix[run.kind, 0] += sign
    site.mix[run.kind, 1] += gpus
    site.mix[run.kind, 2] += sign * run.power_share
    site.mix[run.kind, 3] += gpus * run.power_share


@inlined
def _carbon_sum(site: Record) -> float:
    return site.carbon_sum + site.carbon_g_per_kwh * (site.now_s - site.step_start_s)


@inlined
def count_run(site: Record, run: Record, sign: float) -> None:
    """Add a run to the site's rates, or take it out."""
    gpus, rate = sign * run.milli_gpus / MILLI_PER_GPU, run.speed * run.throttle
    site.held_gpus += gpus
    site.progress_gpus += gpus * rate
    site.work_gpus += gpus * rate * run.efficiency
    site.work_w += sign * nominal_w(site, run.milli_gpus, run.power_share) * rate * run.efficiency
    site.throttled_gpus += gpus * (run.speed - rate)
    site.delay_rate += sign * (1.0 - rate * run.efficiency)


@inlined
def catch_up(site: Record, run: Record) -> None:
    """Take the work done until now off a run."""
    run.left_s = max(run.left_s - (site.now_s - run.since_s) * run.speed * run.throttle, 0.0)
    run.since_s = site.now_s


@inlined
def schedule_end(w: World, r: int) -> None:
    """Set a run's end from its remaining work."""
    run = w.run[r]
    w.end_s[r] = run.since_s + run.left_s / (run.speed * run.throttle)


@inlined
def _set_speed(w: World, run: Record) -> None:
    pool = w.pool[run.pool]
    # GPUs that wait on the network draw less, too.
    speed, run.dynamic_w, run.headroom_w = capped(w.site, pool, run.kind, run.power_share * run.network)
    run.speed = speed * run.network * pool.speed


@kernel
def checkpoints(site: Record, pool: Record, run: Record) -> tuple[float, float]:
    """Return a job's computing time between checkpoints, and the time to write one."""
    write_s = site.checkpoint_s + site.checkpoint_s_per_gpu * run.milli_gpus / MILLI_PER_GPU
    if site.checkpoint_interval_s > 0.0:
        return site.checkpoint_interval_s / math.sqrt(run.hazard), write_s
    per_s = shape(pool, run.milli_gpus)[0] * site.failures_per_server_s * run.hazard
    return daly_interval_s(write_s, 1.0 / max(per_s, 1e-12)), write_s


@inlined
def efficiency(run: Record, write_s: float) -> float:
    """Return the share of its time in which a job computes. One that ends before its first checkpoint writes none."""
    return run.interval_s / (run.interval_s + write_s) if run.work_s > run.interval_s * run.speed else 1.0


@inlined
def _plan_checkpoints(site: Record, pool: Record, run: Record, stalled: int) -> None:
    """Checkpoints cost time only where servers can fail; elsewhere a trace's durations include them."""
    run.efficiency = run.hazard = 1.0
    if site.server_faults:
        run.interval_s, write_s = checkpoints(site, pool, run)
        run.efficiency = efficiency(run, write_s)
    run.restart_s = stalled * site.restart_s * run.speed
    run.left_s = run.total_s = run.restart_s + run.work_s / run.efficiency


@inlined
def start(w: World, entry: Record, p: int, servers: int, shared_gpu: int, guarded: bool) -> None:
    """Start a queued job on the servers in `World.scratch`; `guarded` if it outlasts the reservation."""
    site, pool, r = w.site, w.pool[p], w.site.free_run
    if r < 0:
        r = site.runs_used
        site.runs_used += 1
    else:
        site.free_run = w.run[r].share
    run = w.run[r]
    run.job, run.milli_gpus, run.pool, run.share = entry.job, entry.milli_gpus, p, -1
    run.submit_s, run.work_s, run.limit_s = entry.submit_s, entry.work_s, entry.limit_s
    run.kind, run.power_share = w.trace[entry.job].kind, w.trace[entry.job].power_share
    run.start_s = run.since_s = site.now_s
    run.carbon_sum = _carbon_sum(site)
    _count_mix(site, run, 1.0)
    run.throttle, run.network, run.server = 1.0, 1.0, w.scratch[0].server
    for at in range(1, servers):
        if w.server[w.scratch[at].server].pod != w.server[w.scratch[0].server].pod:
            run.network = site.cross_pod_speed
    _set_speed(w, run)
    _plan_checkpoints(site, pool, run, entry.stalled)
    until_s = site.now_s + entry.limit_s / pool.speed

    milli_gpus = min(entry.milli_gpus, MILLI_PER_GPU)
    gpus_left = (entry.milli_gpus + MILLI_PER_GPU - 1) // MILLI_PER_GPU
    for at in range(servers):
        s = w.scratch[at].server
        server, mask, overstaying = w.server[s], 0, 0
        wanted = gpus_left if at == servers - 1 else (gpus_left + servers - at - 1) // (servers - at)
        gpus_left -= wanted
        free = 0
        for gpu in range(MAX_GPUS):
            free |= (server.milli_gpus[gpu] == 0) << gpu
        for _ in range(wanted):
            gpu = trailing_zeros(free & ~mask) if shared_gpu < 0 else shared_gpu
            mask |= 1 << gpu
            overstaying += server.until_s[gpu] <= site.shadow_s
            server.milli_gpus[gpu] += milli_gpus
            server.dynamic_w[gpu] += run.dynamic_w * milli_gpus / MILLI_PER_GPU
            server.headroom_w[gpu] += run.headroom_w * milli_gpus / MILLI_PER_GPU
            server.until_s[gpu] = max(server.until_s[gpu], until_s)
        if guarded:
            site.reserved_spare -= spoils_reservation(site, server, overstaying)
            server.later -= overstaying
        share = site.free_share
        if share < 0:
            share = site.shares_used
            site.shares_used += 1
        else:
            site.free_share = w.share[share].next
        w.share[share].server, w.share[share].gpus, w.share[share].next = s, mask, run.share
        run.share = share
        refresh(w, s)

    count_run(site, run, 1.0)
    schedule_end(w, r)
    if w.end_s[r] <= site.due_until_s:
        push_due(site, w.due, r, w.end_s[r])
    if len(w.ledger):
        account = w.ledger[run.job]
        account.state = RUNNING
        if math.isnan(account.start_s):
            account.start_s = site.now_s


@inlined
def used_joules(w: World, run: Record, share: Record) -> float:
    """Return the nominal GPU energy that a run has used on one server in this step."""
    pool, gpus = w.pool[run.pool], 0
    for gpu in range(pool.gpus):
        gpus += (share.gpus >> gpu) & 1
    seconds = w.site.now_s - max(run.start_s, w.site.step_start_s)
    return gpus * min(run.milli_gpus, MILLI_PER_GPU) / MILLI_PER_GPU * (run.dynamic_w + pool.idle_w) * seconds


@inlined
def _release(w: World, r: int) -> None:
    site, run = w.site, w.run[r]
    pool, milli_gpus, at = w.pool[run.pool], min(run.milli_gpus, MILLI_PER_GPU), run.share
    count_run(site, run, -1.0)
    _count_mix(site, run, -1.0)
    while at >= 0:
        share = w.share[at]
        server = w.server[share.server]
        if len(w.ledger) and site.now_s > max(run.start_s, site.step_start_s):
            used = w.usage[site.usage_length]
            used.job, used.server, used.joules = run.job, share.server, used_joules(w, run, share)
            site.usage_length += 1
        mask = int(share.gpus)
        while mask:
            gpu, mask = trailing_zeros(mask), mask & (mask - 1)
            server.milli_gpus[gpu] -= milli_gpus
            server.dynamic_w[gpu] -= run.dynamic_w * milli_gpus / MILLI_PER_GPU
            server.headroom_w[gpu] -= run.headroom_w * milli_gpus / MILLI_PER_GPU
            if server.milli_gpus[gpu] == 0:
                server.dynamic_w[gpu], server.headroom_w[gpu], server.until_s[gpu] = 0.0, 0.0, 0.0
        note_release(site, pool, server)
        refresh(w, share.server)
        following, share.next, site.free_share = share.next, site.free_share, at
        at = following
    if len(w.ledger):
        w.ledger[run.job].gpu_hours += run.milli_gpus / MILLI_PER_GPU * (site.now_s - run.start_s) / 3600.0
    w.end_s[r], site.queue_tested = math.inf, 0
    run.job, run.share, site.free_run = -1, site.free_run, r


@inlined
def finish(w: World, r: int) -> None:
    """End a run whose work is done."""
    site, run = w.site, w.run[r]
    w.meter.jobs_finished += 1.0
    asked = w.trace[run.job]
    if site.now_s > asked.due_s + site.job_shift_s:
        ran_s = site.now_s - run.start_s
        g_per_kwh = (_carbon_sum(site) - run.carbon_sum) / ran_s if ran_s > 3600.0 else site.carbon_g_per_kwh
        w.meter.jobs_late += 1.0
        w.meter.late_co2e_kg += nominal_w(site, run.milli_gpus, run.power_share) * asked.work_s * g_per_kwh / 3.6e9
    w.meter.completion_s += w.site.now_s - run.submit_s
    w.meter.lost_gpu_h += run.milli_gpus / MILLI_PER_GPU * run.restart_s * run.efficiency / 3600.0
    if len(w.ledger):
        w.ledger[run.job].state, w.ledger[run.job].end_s = FINISHED, w.site.now_s
    _release(w, r)


@kernel
def pause(w: World, r: int) -> None:
    """Give a run up at a checkpoint; whoever asked for that now holds its remaining work."""
    _release(w, r)
    forget_due(w.site)


@kernel
def stop_jobs_on(w: World, first: int, end: int, why: int) -> None:
    """Stop every job with a part on servers [first, end), and put it at the head of the queue.

    A fault loses the work since the job's last checkpoint. Making room for inference loses none. A drain loses at
    most the time to write a checkpoint, and the job has to restart.
    """
    by_fault = why == FAULT
    for r in range(w.site.runs_used):
        run = w.run[r]
        at = run.share if run.job >= 0 else -1
        while at >= 0 and not first <= w.share[at].server < end:
            at = w.share[at].next
        if at < 0:
            continue
        catch_up(w.site, run)
        progress_s = run.total_s - run.left_s
        saved_s = max(progress_s - run.restart_s, 0.0) * run.efficiency
        if why != PREEMPTED:
            interval_s, write_s = checkpoints(w.site, w.pool[run.pool], run)
            kept_s = math.floor(saved_s / (interval_s * run.speed)) * (interval_s * run.speed)
            saved_s = kept_s if by_fault else max(kept_s, saved_s - write_s * run.speed)
        if by_fault:
            w.meter.jobs_stopped += 1.0
        else:
            w.meter.jobs_preempted += 1.0
        lost_gpu_h = run.milli_gpus / MILLI_PER_GPU * (progress_s * run.efficiency - saved_s) / 3600.0
        w.meter.lost_gpu_h += lost_gpu_h
        if by_fault:
            log(w, JOB_STOPPED, run.job, lost_gpu_h)
        if len(w.ledger):
            w.ledger[run.job].stops += 1
        work_s = max(run.work_s - saved_s, 0.0)
        enqueue(w, run.job, run.submit_s, work_s, max(run.limit_s - saved_s, 0.0), True, 0 if why == PREEMPTED else 1)
        _release(w, r)
        forget_due(w.site)


@kernel
def apply_caps(w: World) -> None:
    """Give every run the speed and draw of the site's present caps."""
    site = w.site
    for slot in range(len(site.known_demand)):
        site.known_demand[slot] = -1.0
    for r in range(site.runs_used):
        run = w.run[r]
        if run.job < 0:
            continue
        speed, dynamic_w, headroom_w = run.speed, run.dynamic_w, run.headroom_w
        _set_speed(w, run)
        if run.speed != speed:
            speed, run.speed = run.speed, speed
            catch_up(site, run)
            count_run(site, run, -1.0)
            run.speed = speed
            count_run(site, run, 1.0)
            schedule_end(w, r)
        part, at = min(run.milli_gpus, MILLI_PER_GPU) / MILLI_PER_GPU, run.share
        more_w, more_headroom_w = part * (run.dynamic_w - dynamic_w), part * (run.headroom_w - headroom_w)
        while at >= 0:
            share = w.share[at]
            server, mask = w.server[share.server], int(share.gpus)
            while mask:
                gpu, mask = trailing_zeros(mask), mask & (mask - 1)
                server.dynamic_w[gpu] += more_w
                server.headroom_w[gpu] += more_headroom_w
            at = share.next
    for s in range(len(w.server)):
        server = w.server[s]
        if server.state == AWAKE and server.free < w.pool[server.pool].gpus:
            refresh_power(site, w.pool[server.pool], server, s)
    forget_due(site)
