"""Servers going to sleep, waking, going off and coming back."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.constants import (
    ASLEEP,
    AWAKE,
    BROKEN,
    DRAIN_TIMED,
    DRAINED,
    FAULT,
    OFF,
    SERVICED,
    SERVING,
    WAKING,
)
from racktwin.twin.engine.jobs.inference import stop_serving
from racktwin.twin.engine.jobs.occupancy import next_in_row, set_state
from racktwin.twin.engine.jobs.stopping import stop_jobs_on
from racktwin.twin.engine.state.servers import NodeSet, Pool
from racktwin.twin.engine.state.world import World


@kernel
def change_state(w: World, s: int, state: int) -> None:
    """Call `set_state` without compiling it into the caller."""
    inference = w.inference
    if w.server[s].status == SERVING:
        stop_serving(w, s)
    set_state(w, s, state)
    if inference.active:
        inference.update_s, inference.reload = w.clock.now_s, inference.reload | (inference.it_load >= 0.0)


@kernel
def switch_off(w: World, first: int, end: int, reason: int) -> None:
    """Stop servers [first, end) at once, and the jobs on them."""
    stop_jobs_on(w, first, end, DRAINED if reason == SERVICED else FAULT)
    for s in range(first, end):
        w.server[s].off_for |= reason
        if w.server[s].status != OFF:
            change_state(w, s, OFF)


@inlined
def switch_on(w: World, s: int, reason: int) -> None:
    """Clear one reason for being off; the server boots when none is left."""
    server = w.server[s]
    server.off_for &= ~reason
    if server.status == OFF and server.off_for == 0:
        change_state(w, s, WAKING)


@kernel
def fire_timers(w: World) -> None:
    """Finish the boots, repairs and drains that are due."""
    clock, cluster = w.clock, w.cluster
    cluster.timer_s = math.inf
    for s in range(len(w.server)):
        server = w.server[s]
        if server.off_for & BROKEN:
            if server.back_s <= clock.now_s:
                switch_on(w, s, BROKEN)
            else:
                cluster.timer_s = min(cluster.timer_s, server.back_s)
        elif server.status == WAKING:
            if server.back_s <= clock.now_s:
                change_state(w, s, AWAKE)
            else:
                cluster.timer_s = min(cluster.timer_s, server.back_s)
        elif server.maintenance_flags & DRAIN_TIMED:
            if server.back_s <= clock.now_s:
                server.maintenance_flags &= ~DRAIN_TIMED
                switch_off(w, s, s + 1, SERVICED)
            else:
                cluster.timer_s = min(cluster.timer_s, server.back_s)


@inlined
def _idle_servers(w: World, pool: Pool, node_set: NodeSet) -> int:
    if pool.end_set - pool.first_set == 1:
        return pool.count[pool.gpus]
    count, s = 0, next_in_row(w, pool.gpus, node_set.first, node_set.end)
    while s >= 0:
        count, s = count + 1, next_in_row(w, pool.gpus, s + 1, node_set.end)
    return count


@kernel
def manage_sleep(w: World, may_sleep: bool) -> None:
    """Keep awake what the waiting jobs need plus the spare servers; let others sleep once idle long enough."""
    control = w.control
    for n in range(len(w.node_set)):
        node_set = w.node_set[n]
        pool, size = w.pool[node_set.pool], node_set.end - node_set.first
        gpus = node_set.wanted * pool.per_unit + (w.inference.unserved_gpus if node_set.pool == 0 else 0.0)
        wanted = math.ceil(min(control.spare_servers, len(w.server)) * size / len(w.server) - 1e-9)
        wanted += math.ceil(gpus / pool.gpus - 1e-6)
        if control.sleep_after_s == math.inf:
            wanted = size
        surplus = _idle_servers(w, pool, node_set) + node_set.waking - wanted
        s = node_set.first
        while surplus < 0 and node_set.asleep > 0:
            if w.server[s].status == ASLEEP:
                change_state(w, s, WAKING)
                surplus += 1
            s += 1
        s = next_in_row(w, pool.gpus, node_set.first, node_set.end) if may_sleep else -1
        while surplus > 0 and s >= 0:
            if w.clock.now_s - w.server[s].idle_since_s >= control.sleep_after_s:
                change_state(w, s, ASLEEP)
                surplus -= 1
            s = next_in_row(w, pool.gpus, s + 1, node_set.end)
