"""What runs on each server, the load that follows, and the index that finds free GPUs.

`World.index` has a row of bits for each count of free GPUs, and one for each size of free fraction.
Placement reads it, so starting a job does not scan the site.
"""

import numpy as np

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import (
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
    MAX_GPUS,
    MILLI_PER_GPU,
    OFF,
    ON,
    PART_STEP,
    WAKING,
)
from racktwin.twin.engine.state import World
from racktwin.twin.physics.chip import capped_speed


@inlined
def next_in_row(w: World, row: int, first: int, end: int) -> int:
    """Return the first server in [first, end) that is filed in `row`, or -1."""
    if first >= end:
        return -1
    word = first >> 6
    bits = w.index[row, word] & (-1 << (first & 63))
    while bits == 0:
        word += 1
        if word << 6 >= end:
            return -1
        bits = w.index[row, word]
    found = (word << 6) + trailing_zeros(bits)
    return found if found < end else -1


@inlined
def _refile(index: Record, pool: Record, s: int, old_row: int, new_row: int) -> None:
    if old_row != new_row:
        bit = np.int64(1) << (s & 63)
        index[old_row, s >> 6] &= ~bit
        index[new_row, s >> 6] |= bit
        pool.count[old_row] -= 1
        pool.count[new_row] += 1


@inlined
def _set_load(server: Record, row: int, value: float, late_s: float) -> None:
    server.late[row] += (value - server.load[row]) * late_s
    server.load[row] = value


@kernel
def _refresh(site: Record, pool: Record, server: Record, index: Record, s: int) -> None:
    free, milli_gpus, largest_part = pool.gpus, 0, 0
    dynamic_w = hottest_w = headroom_w = np.float32(0.0)
    # A loop of fixed length unrolls; GPUs that a server lacks hold zeros.
    for gpu in range(MAX_GPUS):
        used = server.milli_gpus[gpu]
        free -= used > 0
        milli_gpus += used
        largest_part = max(largest_part, (MILLI_PER_GPU - used) * (used > 0))
        dynamic_w += server.dynamic_w[gpu]
        hottest_w = server.dynamic_w[gpu] if server.dynamic_w[gpu] > hottest_w else hottest_w
        headroom_w += server.headroom_w[gpu]

    on = 0.0 if server.state == ASLEEP or server.state == OFF else 1.0
    busy_share = milli_gpus / (MILLI_PER_GPU * pool.gpus)
    host_w = on * (pool.host_idle_w + busy_share * (pool.host_busy_w - pool.host_idle_w))
    if server.state == ASLEEP:
        host_w = pool.sleep_w
    late_s = site.now_s - site.step_start_s
    _set_load(server, ON, on, late_s)
    _set_load(server, HOST_W, host_w, late_s)
    _set_load(server, IDLE_W, on * free * pool.idle_w + (host_w if milli_gpus == 0 else 0.0), late_s)
    _set_load(server, DYNAMIC_W, float(dynamic_w), late_s)
    _set_load(server, HOTTEST_W, float(hottest_w), late_s)
    _set_load(server, HEADROOM_W, headroom_w + on * free * (pool.tdp_w - pool.idle_w), late_s)
    _set_load(server, JOB_W, dynamic_w + pool.idle_w * milli_gpus / MILLI_PER_GPU, late_s)
    if not server.touched:
        server.next_touched, site.touched = site.touched, s
    server.touched = 1

    if server.state != AWAKE:
        free, largest_part = 0, 0
    if free == pool.gpus and server.free != free:
        server.idle_since_s = site.now_s
    part_row = FIRST_PART_ROW + largest_part // PART_STEP if largest_part > 0 else 0
    pool.free_gpus += free - server.free
    # Row 0 collects whatever is filed nowhere, and is never read.
    _refile(index, pool, s, server.free, free)
    _refile(index, pool, s, server.part_row, part_row)
    server.free, server.part_row = free, part_row


@inlined
def refresh(w: World, s: int) -> None:
    """Derive a server's load and its place in the index from its GPUs, after they changed."""
    _refresh(w.site, w.pool[w.server[s].pool], w.server[s], w.index, s)


@inlined
def refresh_power(site: Record, pool: Record, server: Record, s: int) -> None:
    """Do the part of `refresh` that a change of caps calls for."""
    dynamic_w = hottest_w = headroom_w = np.float32(0.0)
    for gpu in range(MAX_GPUS):
        dynamic_w += server.dynamic_w[gpu]
        hottest_w = server.dynamic_w[gpu] if server.dynamic_w[gpu] > hottest_w else hottest_w
        headroom_w += server.headroom_w[gpu]
    late_s = site.now_s - site.step_start_s
    _set_load(server, JOB_W, server.load[JOB_W] + dynamic_w - server.load[DYNAMIC_W], late_s)
    _set_load(server, DYNAMIC_W, float(dynamic_w), late_s)
    _set_load(server, HOTTEST_W, float(hottest_w), late_s)
    _set_load(server, HEADROOM_W, headroom_w + server.free * (pool.tdp_w - pool.idle_w), late_s)
    if not server.touched:
        server.next_touched, site.touched = site.touched, s
    server.touched = 1


@inlined
def publish_loads(w: World, dt_s: float) -> None:
    """Write the mean load over the step that just ended, for the servers whose load changed in it."""
    s, per_s = w.site.touched, 1.0 / dt_s
    while s >= 0:
        server = w.server[s]
        for row in range(LOADS):
            w.load[row, s] = max(server.load[row] - server.late[row] * per_s, 0.0)
        s = server.next_touched


@inlined
def settle_loads(w: World) -> None:
    """Once the step is solved and metered, replace those means with the loads that now hold."""
    s, w.site.touched = w.site.touched, -1
    while s >= 0:
        server = w.server[s]
        for row in range(LOADS):
            w.load[row, s], server.late[row] = server.load[row], 0.0
        s, server.touched = server.next_touched, 0


@inlined
def capped(site: Record, pool: Record, kind: int, power_share: float) -> tuple[float, float, float]:
    """Return speed, draw above idle and room below the cap, for one GPU under the present cap."""
    demand_w = pool.idle_w + power_share * (pool.tdp_w - pool.idle_w)
    cap_w = max(site.caps[kind] * pool.tdp_w, pool.min_cap_w)
    draw_w = min(demand_w, cap_w)
    if cap_w >= demand_w:
        return 1.0, draw_w - pool.idle_w, cap_w - draw_w
    # Many jobs share a demand, and the power function is slow. `apply_caps` forgets these answers.
    slot, key = 4 * kind + int(3.99 * power_share), power_share + 2.0 * pool.first
    if site.known_demand[slot] != key:
        site.known_demand[slot] = key
        site.known_speed[slot] = capped_speed(cap_w, demand_w, pool.stall_w, pool.exponent)
    return site.known_speed[slot], draw_w - pool.idle_w, 0.0


@inlined
def set_state(w: World, s: int, state: int) -> None:
    """Change what a server is doing; its jobs must have left already."""
    site, server = w.site, w.server[s]
    pool = w.pool[server.pool]
    asleep = (state == ASLEEP) - (server.state == ASLEEP)
    waking = (state == WAKING) - (server.state == WAKING)
    pool.asleep += asleep
    site.asleep += asleep
    pool.waking += waking
    site.waking += waking
    site.down += (state == OFF) - (server.state == OFF)
    server.state = state
    if state == WAKING:
        server.back_s = site.now_s + pool.wake_s
        site.timer_s = min(site.timer_s, server.back_s)
    for gpu in range(pool.gpus):
        server.milli_gpus[gpu], server.dynamic_w[gpu], server.headroom_w[gpu], server.until_s[gpu] = (0, 0.0, 0.0, 0.0)
    server.serving_gpus = 0.0
    site.reserved_pool, site.queue_tested = -1, 0
    refresh(w, s)
