"""Choosing servers for a job, and EASY backfill's reservation for the job at the head of the queue.

A job that fits one server runs on one. A larger job is spread evenly over as few as can hold it.
Chosen servers are left in `World.scratch`.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import (
    ASLEEP,
    AWAKE,
    COOLEST,
    DRAINING,
    DYNAMIC_W,
    FIRST_PART_ROW,
    INDEX_ROWS,
    MAX_GPUS,
    MILLI_PER_GPU,
    PACKED,
    PART_STEP,
    RISKY,
    WAKING,
    WARMTH,
)
from racktwin.twin.engine.jobs.occupancy import next_in_row
from racktwin.twin.engine.state import World
from racktwin.twin.engine.thermal.halls import server_inlet_c

_PART_TRIES = 16


@inlined
def shape(pool: Record, milli_gpus: int) -> tuple[int, int]:
    """Return the servers that a job needs, and the free GPUs that each must have."""
    gpus = (milli_gpus + MILLI_PER_GPU - 1) // MILLI_PER_GPU
    if gpus <= pool.gpus:
        return 1, gpus
    servers = (gpus + pool.gpus - 1) // pool.gpus
    return servers, (gpus + servers - 1) // servers


@inlined
def has_room(pool: Record, servers: int, each: int) -> bool:
    """Say whether that many servers have that many GPUs free."""
    found = 0
    for row in range(1, MAX_GPUS + 1):
        found += pool.count[row] * (row >= each)
    return found >= servers


@inlined
def spoils_reservation(site: Record, server: Record, gpus: int) -> int:
    """Return 1 if holding these GPUs past the reserved time makes the server useless to the head job."""
    return 1 if server.later >= site.reserved_gpus > server.later - gpus else 0


@kernel
def _select(scratch: Record, length: int, wanted: int) -> None:
    """Reorder so that the `wanted` smallest keys come first, the largest of them last (quickselect)."""
    low, high, target = 0, length - 1, wanted - 1
    while low < high:
        pivot, left, right = scratch[target].key, low, high
        while left <= right:
            while scratch[left].key < pivot:
                left += 1
            while scratch[right].key > pivot:
                right -= 1
            if left <= right:
                a, b = scratch[left], scratch[right]
                a.key, a.server, b.key, b.server = b.key, b.server, a.key, a.server
                left, right = left + 1, right - 1
        if right < target:
            low = left
        if target < left:
            high = right


@kernel
def _settling_c(w: World, s: int) -> float:
    """Return the mean GPU temperature that a server's inlet and present load lead to.

    The temperature itself is only as fresh as the step, and would send a whole step's jobs to one server.
    """
    group = w.group[w.server[s].group]
    hall = w.hall[group.hall]
    inlet_c = hall.coolant_c if group.liquid else server_inlet_c(hall, w.bench[WARMTH, s])
    return inlet_c + group.chip_k_per_w * (group.idle_w + w.server[s].load[DYNAMIC_W] / group.gpus)


@inlined
def _choose_between(
    w: World, pool: Record, servers: int, each: int, first: int, end: int, guarded: bool, shun: int
) -> bool:
    site, found, spare = w.site, 0, w.site.reserved_spare
    for step in range(pool.gpus - each + 1):
        row = each + step if site.placement == PACKED else pool.gpus - step
        s = next_in_row(w, row, first, end) if pool.count[row] > 0 else -1
        while s >= 0:
            cost = spoils_reservation(site, w.server[s], each) if guarded else 0
            if cost <= spare and not (shun and w.server[s].care & shun):
                spare -= cost
                w.scratch[found].server = s
                found += 1
                if site.placement == COOLEST:
                    w.scratch[found - 1].key = _settling_c(w, s)
                elif found == servers:
                    return True
            s = next_in_row(w, row, s + 1, end)
    if found >= servers:
        _select(w.scratch, found, servers)
    return found >= servers


@inlined
def choose_servers(w: World, pool: Record, servers: int, each: int, guarded: bool) -> bool:
    """Choose by the placement rule, inside one pod where one has room. `guarded` respects the reservation.

    Servers that are being drained, and for a job of several servers risky ones, are taken only if others are too few.
    """
    first = start = pool.first if servers > 1 and w.site.pods > 1 else pool.end
    shun = 0 if not w.site.shunned else DRAINING | RISKY if servers > 1 else DRAINING
    while True:
        anywhere, end = first == pool.end, first
        while end < pool.end and w.server[end].pod == w.server[first].pod:
            end += 1
        if _choose_between(w, pool, servers, each, pool.first if anywhere else first, end, guarded, shun):
            return True
        if anywhere and not shun:
            return False
        first, shun = (start, 0) if anywhere else (end, shun)


@inlined
def choose_shared_gpu(w: World, pool: Record, milli_gpus: int, guarded: bool) -> int:
    """Find the tightest partly used GPU with room for a fraction. Return its number on the server, or -1."""
    for row in range(FIRST_PART_ROW + milli_gpus // PART_STEP, INDEX_ROWS):
        s = next_in_row(w, row, pool.first, pool.end) if pool.count[row] > 0 else -1
        tries = _PART_TRIES
        while s >= 0 and tries > 0:
            server, best = w.server[s], -1
            harmless = not guarded or spoils_reservation(w.site, server, 1) <= w.site.reserved_spare
            for gpu in range(pool.gpus):
                used = server.milli_gpus[gpu]
                allowed = harmless or server.until_s[gpu] > w.site.shadow_s
                if allowed and 0 < used <= MILLI_PER_GPU - milli_gpus and (best < 0 or used > server.milli_gpus[best]):
                    best = gpu
            if best >= 0:
                w.scratch[0].server = s
                return best
            s, tries = next_in_row(w, row, s + 1, pool.end), tries - 1
    return -1


@inlined
def _ready_s(site: Record, pool: Record, server: Record, each: int) -> float:
    """Return when a server will have `each` GPUs free, going by requested times."""
    if server.state == WAKING:
        return server.back_s
    if server.state != AWAKE:
        return site.now_s + pool.wake_s if server.state == ASLEEP else math.inf
    ready_s = 0.0 if each == pool.gpus else math.inf
    for gpu in range(pool.gpus):
        until_s = server.until_s[gpu]
        if each == pool.gpus:
            ready_s = max(ready_s, until_s)
        elif until_s < ready_s and _free_by(pool, server, until_s) >= each:
            ready_s = until_s
    return ready_s


@inlined
def _free_by(pool: Record, server: Record, time_s: float) -> int:
    free = pool.gpus - MAX_GPUS
    for gpu in range(MAX_GPUS):
        free += server.until_s[gpu] <= time_s
    return free


@kernel
def reserve(site: Record, pools: Record, all_servers: Record, scratch: Record, milli_gpus: int) -> None:
    """Find the earliest time at which the head job is sure to fit, and what is spare at that time."""
    site.shadow_s, site.reserved_pool, site.reserved_gpus, site.reserved_spare = math.inf, 0, 0, 0
    for p in range(len(pools)):
        pool = pools[p]
        servers, each = shape(pool, milli_gpus)
        if servers > pool.batch_servers:
            continue
        for s in range(pool.first, pool.end):
            all_servers[s].ready_s = scratch[s - pool.first].key = _ready_s(site, pool, all_servers[s], each)
        _select(scratch, pool.end - pool.first, servers)
        if scratch[servers - 1].key < site.shadow_s:
            site.shadow_s, site.reserved_pool = scratch[servers - 1].key, p
            site.reserved_gpus, site.reserved_spare = each, -servers
    pool = pools[site.reserved_pool]
    for s in range(pool.first, pool.end):
        server = all_servers[s]
        usable = server.ready_s <= site.shadow_s
        server.later = _free_by(pool, server, site.shadow_s) if usable else 0
        site.reserved_spare += usable


@inlined
def note_release(site: Record, pool: Record, server: Record) -> None:
    """Keep the reservation true after a job left this server, or drop it if it may now be earlier."""
    if site.reserved_pool < 0:
        return
    later = _free_by(pool, server, site.shadow_s)
    if server.pool != site.reserved_pool:
        site.reserved_pool = -1
    elif later >= site.reserved_gpus:
        if server.later < site.reserved_gpus or server.ready_s >= site.shadow_s:
            site.reserved_pool = -1
        server.later = later
