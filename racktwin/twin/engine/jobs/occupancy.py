"""What runs on each server, the load that follows, and the index that finds free GPUs.

`World.free_index` has a row of bits for each count of free GPUs, and one for each size of free fraction.
Placement reads it, so starting a job does not scan the site.
"""

import math
from typing import Any

import numpy as np

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.jit.records import Array
from racktwin.twin.codes import MAX_GPUS, MILLI_PER_GPU
from racktwin.twin.engine.constants import (
    ASLEEP,
    AWAKE,
    DYNAMIC_W,
    FIRST_PART_ROW,
    HEADROOM_W,
    HOST_W,
    HOTTEST_W,
    IDLE_W,
    JOB_W,
    LOADS,
    OFF,
    ON,
    OWN_DYNAMIC_W,
    OWN_HEADROOM_W,
    OWN_HOTTEST_W,
    PART_ROWS,
    WAKING,
)
from racktwin.twin.engine.state.jobs import DEMAND_BANDS, Jobs, Queue
from racktwin.twin.engine.state.servers import Pool, Server
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.chip import capped_speed, gpu_demand_w


@inlined
def node_set_of(w: World, server: Server) -> int:
    """Return a server's row in `World.node_set`. Most sites have one, and are spared the chain of reads."""
    return w.group[server.group].node_set if len(w.node_set) > 1 else 0


@inlined
def shape(pool: Pool, milli_gpus: int) -> tuple[int, int]:
    """Return the servers that a job needs, and the free GPUs that each must have."""
    gpus = (milli_gpus + MILLI_PER_GPU - 1) // MILLI_PER_GPU
    if gpus <= pool.gpus:
        return 1, gpus
    servers = (gpus + pool.gpus - 1) // pool.gpus
    return servers, (gpus + servers - 1) // servers


@inlined
def size_in(pool: Pool, job: Any) -> int:
    """Return a job's size in thousandths of a pool's GPU, or of its CPU node."""
    return (job.cores * MILLI_PER_GPU + pool.cores - 1) // pool.cores if pool.cores else job.milli_gpus


@inlined
def queue_at(w: World, server: Server) -> Queue:
    """Return the queue whose jobs run on a server."""
    return w.queues[w.node_set[node_set_of(w, server)].queue]


@inlined
def has_room(pool: Pool, servers: int, each: int) -> bool:
    """Say whether that many servers have that many GPUs free."""
    found = 0
    for row in range(1, MAX_GPUS + 1):
        found += pool.count[row] * (row >= each)
    return found >= servers


@inlined
def next_in_row(w: World, row: int, first: int, end: int) -> int:
    """Return the first server in [first, end) that is filed in `row`, or -1."""
    if first >= end:
        return -1
    word = first >> 6
    bits = w.free_index[row, word] & (-1 << (first & 63))
    while bits == 0:
        word += 1
        if word << 6 >= end:
            return -1
        bits = w.free_index[row, word]
    found = (word << 6) + trailing_zeros(bits)
    return found if found < end else -1


@inlined
def _refile(index: Array, pool: Pool, s: int, old_row: int, new_row: int) -> None:
    if old_row != new_row:
        bit = np.int64(1) << (s & 63)
        index[old_row, s >> 6] &= ~bit
        index[new_row, s >> 6] |= bit
        pool.count[old_row] -= 1
        pool.count[new_row] += 1


@inlined
def _set_load(server: Server, row: int, value: Any, late_s: float) -> None:
    server.late[row] += (value - server.load[row]) * late_s
    server.load[row] = value


@inlined
def _drawn_w(pool: Pool, server: Server) -> float:
    return np.float64(server.load[HOST_W]) + server.load[ON] * pool.gpus * pool.idle_w + server.load[DYNAMIC_W]


@inlined
def _touch(w: World, server: Server, s: int) -> None:
    """Note that a server's load is about to change. With classes, `World.load` alone has followed the caps."""
    if not server.touched:
        server.next_touched, w.cluster.first_touched, server.touched = w.cluster.first_touched, s, 1
        for row in range(LOADS if w.jobs.classed else 0):
            server.load[row] = w.load[row, s]
    if len(w.coolest_c):
        w.coolest_c[s >> 6] = -math.inf


@inlined
def _gpu_loads(w: World, server: Server, s: int, unused_w: float) -> tuple[float, float, float]:
    """Return a server's DYNAMIC_W, HOTTEST_W and HEADROOM_W. `unused_w` is the headroom of its free GPUs."""
    dynamic_w = hottest_w = headroom_w = np.float32(0.0)
    # A loop of fixed length unrolls; GPUs that a server lacks hold zeros.
    for gpu in range(MAX_GPUS):
        dynamic_w += server.dynamic_w[gpu]
        hottest_w = server.dynamic_w[gpu] if server.dynamic_w[gpu] > hottest_w else hottest_w
        headroom_w += server.headroom_w[gpu]
    all_headroom_w: Any = headroom_w + unused_w
    if w.jobs.classed:
        own, counts = w.own_load, int(np.int64(w.class_gpus[s]))
        own[OWN_DYNAMIC_W, s], own[OWN_HOTTEST_W, s], own[OWN_HEADROOM_W, s] = dynamic_w, hottest_w, all_headroom_w
        while counts:
            c = trailing_zeros(counts) >> 2
            gpus, each_w = (counts >> (4 * c)) & 15, np.float32(w.job_class[c].dynamic_w)
            dynamic_w, hottest_w = dynamic_w + np.float32(gpus) * each_w, max(hottest_w, each_w)
            all_headroom_w += gpus * w.job_class[c].headroom_w
            counts -= gpus << (4 * c)
    return float(dynamic_w), float(hottest_w), all_headroom_w


@inlined
def count_class_gpus(w: World, s: int, c: int, gpus: int) -> None:
    """Add GPUs of a server to a class, or take them out. `refresh` has to follow."""
    w.class_gpus[s] = np.int64(w.class_gpus[s]) + int(gpus) * (1 << (4 * int(c)))


@kernel
def refresh(w: World, s: int) -> None:
    """Derive a server's load and its place in the index from its GPUs, after they changed."""
    clock = w.clock
    server, index = w.server[s], w.free_index
    pool = w.pool[server.pool]
    free, milli_gpus, largest_part = pool.gpus, 0, 0
    for gpu in range(MAX_GPUS):
        used = server.milli_gpus[gpu]
        free -= used > 0
        milli_gpus += used
        largest_part = max(largest_part, (pool.units - used) * (used > 0))

    on = 0.0 if server.status == ASLEEP or server.status == OFF else 1.0
    busy_share = milli_gpus / (pool.units * pool.gpus)
    host_w = on * (pool.host_idle_w + busy_share * (pool.host_busy_w - pool.host_idle_w))
    if server.status == ASLEEP:
        host_w = pool.sleep_w
    _touch(w, server, s)
    dynamic_w, hottest_w, headroom_w = _gpu_loads(w, server, s, on * free * (pool.tdp_w - pool.idle_w))
    late_s, was_w = clock.now_s - clock.step_start_s, _drawn_w(pool, server)
    _set_load(server, ON, on, late_s)
    _set_load(server, HOST_W, host_w, late_s)
    _set_load(server, IDLE_W, on * free * pool.idle_w + (host_w if milli_gpus == 0 else 0.0), late_s)
    _set_load(server, DYNAMIC_W, dynamic_w, late_s)
    _set_load(server, HOTTEST_W, hottest_w, late_s)
    _set_load(server, HEADROOM_W, headroom_w, late_s)
    _set_load(server, JOB_W, dynamic_w + pool.idle_w * milli_gpus / MILLI_PER_GPU, late_s)
    w.cluster.drawn_w += _drawn_w(pool, server) - was_w

    if server.status != AWAKE:
        free, largest_part = 0, 0
    if free == pool.gpus and server.free != free:
        server.idle_since_s = clock.now_s
    part_row = FIRST_PART_ROW + largest_part * PART_ROWS // pool.units if largest_part > 0 else 0
    pool.free_gpus += free - server.free
    # Row 0 collects whatever is filed nowhere, and is never read.
    _refile(index, pool, s, server.free, free)
    _refile(index, pool, s, server.part_row, part_row)
    server.free, server.part_row = free, part_row


@inlined
def refresh_power(w: World, pool: Pool, server: Server, s: int) -> None:
    """Do the part of `refresh` that a change of caps calls for."""
    _touch(w, server, s)
    dynamic_w, hottest_w, headroom_w = _gpu_loads(w, server, s, server.free * (pool.tdp_w - pool.idle_w))
    late_s = w.clock.now_s - w.clock.step_start_s
    w.cluster.drawn_w += dynamic_w - server.load[DYNAMIC_W]
    _set_load(server, JOB_W, server.load[JOB_W] + dynamic_w - server.load[DYNAMIC_W], late_s)
    _set_load(server, DYNAMIC_W, dynamic_w, late_s)
    _set_load(server, HOTTEST_W, hottest_w, late_s)
    _set_load(server, HEADROOM_W, headroom_w, late_s)


@inlined
def publish_loads(w: World, dt_s: float) -> None:
    """Write the mean load over the step that just ended, for the servers whose load changed in it."""
    s, per_s = w.cluster.first_touched, 1.0 / dt_s
    while s >= 0:
        server = w.server[s]
        for row in range(LOADS):
            w.load[row, s] = max(server.load[row] - server.late[row] * per_s, 0.0)
        s = server.next_touched


@inlined
def settle_loads(w: World) -> None:
    """Once the step is solved and metered, replace those means with the loads that now hold."""
    s, w.cluster.first_touched = w.cluster.first_touched, -1
    while s >= 0:
        server = w.server[s]
        for row in range(LOADS):
            w.load[row, s], server.late[row] = server.load[row], 0.0
        s, server.touched = server.next_touched, 0


@inlined
def capped(jobs: Jobs, pool: Pool, kind: int, power_share: float) -> tuple[float, float, float]:
    """Return speed, draw above idle and room below the cap, for one GPU under the present cap."""
    demand_w = gpu_demand_w(power_share, pool.idle_w, pool.tdp_w)
    cap_w = max(jobs.caps[kind] * pool.tdp_w, pool.min_cap_w)
    draw_w = min(demand_w, cap_w)
    if cap_w >= demand_w:
        return 1.0, draw_w - pool.idle_w, cap_w - draw_w
    # Many jobs share a demand, and the power function is slow. A new cap forgets these answers.
    slot, key = DEMAND_BANDS * kind + int((DEMAND_BANDS - 0.01) * power_share), power_share + 2.0 * pool.first
    if jobs.known_demand[slot] != key:
        jobs.known_demand[slot] = key
        jobs.known_speed[slot] = capped_speed(cap_w, demand_w, pool.stall_w, pool.exponent)
    return jobs.known_speed[slot], draw_w - pool.idle_w, 0.0


@inlined
def forget_all_free(w: World, s: int) -> None:
    """Have the next reservation look at every server in the word of this one."""
    if len(w.all_free_s):
        w.all_free_s[s >> 6] = 0.0


@inlined
def set_state(w: World, s: int, state: int) -> None:
    """Change what a server is doing; its jobs must have left already."""
    cluster = w.cluster
    server = w.server[s]
    pool = w.pool[server.pool]
    asleep = int(state == ASLEEP) - int(server.status == ASLEEP)
    waking = int(state == WAKING) - int(server.status == WAKING)
    w.node_set[node_set_of(w, server)].asleep += asleep
    w.node_set[node_set_of(w, server)].waking += waking
    pool.asleep += asleep
    cluster.asleep += asleep
    pool.waking += waking
    cluster.waking += waking
    cluster.down += int(state == OFF) - int(server.status == OFF)
    server.status = state
    if state == WAKING:
        server.back_s = w.clock.now_s + pool.wake_s
        cluster.timer_s = min(cluster.timer_s, server.back_s)
    for gpu in range(pool.gpus):
        server.milli_gpus[gpu], server.dynamic_w[gpu], server.headroom_w[gpu], server.until_s[gpu] = (0, 0.0, 0.0, 0.0)
    server.serving_gpus = 0.0
    if w.jobs.classed:
        w.class_gpus[s] = 0
    forget_all_free(w, s)
    queue = queue_at(w, server)
    queue.reserved_pool, queue.tested, w.sched.changed = -1, 0, 1
    refresh(w, s)
