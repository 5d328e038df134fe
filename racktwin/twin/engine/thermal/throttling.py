"""What heat does to work: throttled servers slow their jobs, and overheated equipment shuts down."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.constants import (
    ASLEEP,
    GPU_C,
    HOTTEST_W,
    OFF,
    OVERHEATED,
    SERVING,
    SHARED_BACK,
    SHARED_SHUTDOWN,
    THERMAL_SHUTDOWN,
    THROTTLE,
    THROTTLING,
    THROTTLING_ENDS,
)
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.classes import leave_class
from racktwin.twin.engine.jobs.queue import forget_completions
from racktwin.twin.engine.jobs.running import catch_up, count_run, schedule_end
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.state.thermal import Thermal
from racktwin.twin.engine.state.world import World
from racktwin.twin.engine.thermal.halls import server_inlet_c
from racktwin.twin.engine.thermal.servers import DEEPEST_THROTTLE
from racktwin.twin.physics.chip import capped_speed

RESTART_MARGIN_K = 15.0
"""An overheated server boots again once its chips and its inlet are this far below their limits."""
_OUTAGE_WATER_C, _RECOVERED_WATER_C = 90.0, 60.0
"""Pumps warm the water even with no server on it to shut down. It then begins and ends a heat outage by itself."""


@kernel
def _throttled_speed(w: World, s: int) -> float:
    """Not inlined, or the compiler would work it out for every server, throttled or not."""
    throttle, pool = w.thermal_scratch[THROTTLE, s], w.pool[w.server[s].pool]
    hottest_w = w.load[HOTTEST_W, s]
    allowed_w = pool.idle_w + max(throttle, DEEPEST_THROTTLE) * hottest_w
    return capped_speed(allowed_w, pool.idle_w + hottest_w, pool.stall_w, pool.exponent)


@kernel
def slow_jobs(w: World, dt_s: float) -> None:
    """Hold each job to its slowest server.

    Jobs ran through the step at the last step's throttle, so the difference is made good here.
    """
    jobs, thermal = w.jobs, w.thermal
    meter = w.meter
    if (thermal.throttling > 0) != (thermal.was_throttling > 0):
        log(w, THROTTLING if thermal.throttling else THROTTLING_ENDS, thermal.throttling, thermal.max_gpu_c)
    thermal.was_throttling = thermal.throttling
    for s in range(len(w.server)):
        w.ranked[s].key = _throttled_speed(w, s) if w.thermal_scratch[THROTTLE, s] < 1.0 else 1.0
    for r in range(jobs.runs_used):
        run = w.running[r]
        if run.job < 0:
            continue
        throttle, at = w.ranked[run.server].key, run.allocation if run.milli_gpus > MILLI_PER_GPU or run.cores else -1
        while at >= 0:
            throttle = min(throttle, w.ranked[w.allocation[at].server].key)
            at = w.allocation[at].next
        if throttle == run.throttle:
            continue
        if jobs.classed:
            leave_class(w, r)
        catch_up(w.clock, run)
        undone_s = (run.throttle - throttle) * run.speed * min(dt_s, w.clock.now_s - run.start_s)
        undone_s = max(undone_s, -run.left_s)
        run.left_s += undone_s
        undone_gpu_h = undone_s * run.milli_gpus / MILLI_PER_GPU / 3600.0
        meter.throttled_gpu_h += undone_gpu_h
        meter.work_gpu_h -= undone_gpu_h * run.efficiency
        meter.checkpoint_gpu_h -= undone_gpu_h * (1.0 - run.efficiency)
        meter.delay_job_h += undone_s * run.efficiency / 3600.0
        count_run(jobs, run, -1.0)
        run.throttle = throttle
        count_run(jobs, run, 1.0)
        schedule_end(w, r)
    forget_completions(jobs)
    for s in range(w.cluster.gpu_servers):
        if w.ranked[s].key < 1.0 and w.server[s].status == SERVING:
            undone_gpu_h = (1.0 - w.ranked[s].key) * w.server[s].serving_gpus * dt_s / 3600.0
            meter.throttled_gpu_h += undone_gpu_h
            meter.served_gpu_h -= undone_gpu_h


@inlined
def may_trip_or_restart(thermal: Thermal) -> bool:
    """Say whether anything is near a thermal shutdown or in one; in most steps nothing is."""
    hot = thermal.max_inlet_c >= thermal.inlet_trip_c or thermal.max_water_c >= _OUTAGE_WATER_C
    return hot or thermal.throttling != 0 or thermal.heat_outage != 0


@inlined
def _trip_shared(w: World) -> int:
    """Switch each group's network and storage, and return how many groups' are off.

    They have the servers' inlet limit and follow the group's coolest inlet, so they run whenever a server can.
    """
    off = 0
    for g in range(len(w.group)):
        group = w.group[g]
        excess_k = server_inlet_c(w.hall[group.hall], group.coolest) - w.thermal.inlet_trip_c
        tripped = 1 if excess_k >= (-RESTART_MARGIN_K if group.shared_tripped else 0.0) else 0
        if tripped != group.shared_tripped and group.shared_w > 0.0:
            log(w, SHARED_SHUTDOWN if tripped else SHARED_BACK, g, group.shared_w / 1000.0)
        group.shared_tripped = tripped
        off += tripped
    return off


@kernel
def trip_and_restart(w: World, dt_s: float) -> None:
    """Shut down equipment whose chips or inlets passed their limits, and start what has cooled."""
    thermal = w.thermal
    tripped = 0
    for g in range(len(w.group)):
        group = w.group[g]
        hall = w.hall[group.hall]
        for s in range(group.first, group.end):
            server = w.server[s]
            inlet_c = server_inlet_c(hall, w.warmth[s])
            too_hot = w.thermal_scratch[THROTTLE, s] < 0.0 or inlet_c >= thermal.inlet_trip_c
            if thermal.overheated and server.off_for & OVERHEATED:
                w.meter.overheated_gpu_h += (group.gpus - group.cpu_nodes) * dt_s / 3600.0
                if max(w.chip[GPU_C, s] - group.shutdown_c, inlet_c - thermal.inlet_trip_c) < -RESTART_MARGIN_K:
                    thermal.overheated -= 1
                    group.overheated -= 1
                    switch_on(w, s, OVERHEATED)
            elif too_hot and server.status != OFF and server.status != ASLEEP:
                tripped += 1
                group.overheated += 1
                switch_off(w, s, s + 1, OVERHEATED)
    thermal.overheated += tripped
    w.meter.thermal_shutdowns += tripped
    if tripped:
        log(w, THERMAL_SHUTDOWN, tripped, thermal.max_gpu_c)
    hot_water = thermal.max_water_c >= (_RECOVERED_WATER_C if thermal.heat_outage else _OUTAGE_WATER_C)
    thermal.heat_outage = 1 if _trip_shared(w) > 0 or thermal.overheated > 0 or hot_water else 0
