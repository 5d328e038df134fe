"""What heat does to work: throttled servers slow their jobs, and overheated ones shut down."""

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.codes import (
    ASLEEP,
    GPU_C,
    HOTTEST_W,
    MILLI_PER_GPU,
    OFF,
    OVERHEATED,
    SERVING,
    THERMAL_SHUTDOWN,
    THROTTLE,
    THROTTLING,
    THROTTLING_ENDS,
    WARMTH,
)
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.queue import forget_due
from racktwin.twin.engine.jobs.running import catch_up, count_run, schedule_end
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.state import World
from racktwin.twin.engine.thermal.halls import server_inlet_c
from racktwin.twin.engine.thermal.servers import DEEPEST_THROTTLE
from racktwin.twin.physics.chip import capped_speed

RESTART_MARGIN_K = 15.0
"""An overheated server boots again once its chips and its inlet are this far below their limits."""


@inlined
def _throttled_speed(w: World, s: int) -> float:
    throttle, pool = w.bench[THROTTLE, s], w.pool[w.server[s].pool]
    hottest_w = w.load[HOTTEST_W, s]
    allowed_w = pool.idle_w + max(throttle, DEEPEST_THROTTLE) * hottest_w
    return capped_speed(allowed_w, pool.idle_w + hottest_w, pool.stall_w, pool.exponent)


@kernel
def slow_jobs(w: World, dt_s: float) -> None:
    """Hold each job to its slowest server.

    Jobs ran through the step at the last step's throttle, so the difference is made good here.
    """
    site, meter = w.site, w.meter
    if (site.throttling > 0) != (site.was_throttling > 0):
        log(w, THROTTLING if site.throttling else THROTTLING_ENDS, site.throttling, site.max_gpu_c)
    site.was_throttling = site.throttling
    for s in range(len(w.server)):
        w.scratch[s].key = _throttled_speed(w, s) if w.bench[THROTTLE, s] < 1.0 else 1.0
    for r in range(site.runs_used):
        run = w.run[r]
        if run.job < 0:
            continue
        throttle, at = w.scratch[run.server].key, run.share if run.milli_gpus > MILLI_PER_GPU else -1
        while at >= 0:
            throttle = min(throttle, w.scratch[w.share[at].server].key)
            at = w.share[at].next
        if throttle == run.throttle:
            continue
        catch_up(site, run)
        undone_s = (run.throttle - throttle) * run.speed * min(dt_s, site.now_s - run.start_s)
        undone_s = max(undone_s, -run.left_s)
        run.left_s += undone_s
        undone_gpu_h = undone_s * run.milli_gpus / MILLI_PER_GPU / 3600.0
        meter.throttled_gpu_h += undone_gpu_h
        meter.work_gpu_h -= undone_gpu_h * run.efficiency
        meter.checkpoint_gpu_h -= undone_gpu_h * (1.0 - run.efficiency)
        meter.delay_job_h += undone_s * run.efficiency / 3600.0
        count_run(site, run, -1.0)
        run.throttle = throttle
        count_run(site, run, 1.0)
        schedule_end(w, r)
    forget_due(site)
    for s in range(len(w.server)):
        if w.scratch[s].key < 1.0 and w.server[s].state == SERVING:
            undone_gpu_h = (1.0 - w.scratch[s].key) * w.server[s].serving_gpus * dt_s / 3600.0
            meter.throttled_gpu_h += undone_gpu_h
            meter.served_gpu_h -= undone_gpu_h


@kernel
def trip_and_restart(w: World, dt_s: float) -> None:
    """Shut down servers whose chips or inlets passed their limits, and boot those that have cooled."""
    site, tripped = w.site, 0
    for g in range(len(w.group)):
        group = w.group[g]
        hall = w.hall[group.hall]
        for s in range(group.first, group.end):
            server = w.server[s]
            inlet_c = server_inlet_c(hall, w.bench[WARMTH, s])
            too_hot = w.bench[THROTTLE, s] < 0.0 or inlet_c >= site.inlet_trip_c
            if site.overheated and server.off_for & OVERHEATED:
                w.meter.overheated_gpu_h += group.gpus * dt_s / 3600.0
                if max(w.chip[GPU_C, s] - group.shutdown_c, inlet_c - site.inlet_trip_c) < -RESTART_MARGIN_K:
                    site.overheated -= 1
                    group.overheated -= 1
                    switch_on(w, s, OVERHEATED)
            elif too_hot and server.state != OFF and server.state != ASLEEP:
                tripped += 1
                group.overheated += 1
                switch_off(w, s, s + 1, OVERHEATED)
    site.overheated += tripped
    w.meter.thermal_shutdowns += tripped
    if tripped:
        log(w, THERMAL_SHUTDOWN, tripped, site.max_gpu_c)
