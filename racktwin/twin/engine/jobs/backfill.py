"""EASY backfill (Lifka, JSSPP 1995): the reservation for the job at the head of the queue.

The shadow time is when that job is sure to fit, going by requested times. `scheduler` starts a later job first only if
it ends by then, or leaves enough servers for the reservation.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import ASLEEP, AWAKE, WAKING
from racktwin.twin.engine.jobs.occupancy import shape
from racktwin.twin.engine.jobs.ranking import select_smallest
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.jobs import Scheduler
from racktwin.twin.engine.state.servers import Pool, Server
from racktwin.twin.engine.state.world import World


@inlined
def spoils_reservation(sched: Scheduler, server: Server, gpus: int) -> int:
    """Return 1 if holding these GPUs past the reserved time makes the server useless to the head job."""
    return 1 if server.free_at_shadow >= sched.reserved_gpus > server.free_at_shadow - gpus else 0


@inlined
def _ready_s(clock: Clock, pool: Pool, server: Server, each: int) -> float:
    """Return when a server will have `each` GPUs free, going by requested times."""
    if server.status == WAKING:
        return server.back_s
    if server.status != AWAKE:
        return clock.now_s + pool.wake_s if server.status == ASLEEP else math.inf
    ready_s = 0.0 if each == pool.gpus else math.inf
    for gpu in range(pool.gpus):
        until_s = server.until_s[gpu]
        if each == pool.gpus:
            ready_s = max(ready_s, until_s)
        elif until_s < ready_s and _free_by(pool, server, until_s) >= each:
            ready_s = until_s
    return ready_s


@inlined
def _free_by(pool: Pool, server: Server, time_s: float) -> int:
    free = pool.gpus - MAX_GPUS
    for gpu in range(MAX_GPUS):
        free += server.until_s[gpu] <= time_s
    return free


@kernel
def reserve(w: World, milli_gpus: int) -> None:
    """Find the earliest time at which the head job is sure to fit, and what is spare at that time."""
    sched = w.sched
    pools, all_servers, ranked = w.pool, w.server, w.ranked
    sched.shadow_s, sched.reserved_pool, sched.reserved_gpus, sched.reserved_spare = math.inf, 0, 0, 0
    for p in range(len(pools)):
        pool = pools[p]
        servers, each = shape(pool, milli_gpus)
        if servers > pool.batch_servers:
            continue
        for s in range(pool.first, pool.end):
            all_servers[s].ready_s = ranked[s - pool.first].key = _ready_s(w.clock, pool, all_servers[s], each)
        select_smallest(ranked, pool.end - pool.first, servers)
        if ranked[servers - 1].key < sched.shadow_s:
            sched.shadow_s, sched.reserved_pool = ranked[servers - 1].key, p
            sched.reserved_gpus, sched.reserved_spare = each, -servers
    pool = pools[sched.reserved_pool]
    for s in range(pool.first, pool.end):
        server = all_servers[s]
        usable = server.ready_s <= sched.shadow_s
        server.free_at_shadow = _free_by(pool, server, sched.shadow_s) if usable else 0
        sched.reserved_spare += usable


@inlined
def note_release(sched: Scheduler, pool: Pool, server: Server) -> None:
    """Keep the reservation true after a job left this server, or drop it if it may now be earlier."""
    if sched.reserved_pool < 0:
        return
    later = _free_by(pool, server, sched.shadow_s)
    if server.pool != sched.reserved_pool:
        sched.reserved_pool = -1
    elif later >= sched.reserved_gpus:
        if server.free_at_shadow < sched.reserved_gpus or server.ready_s >= sched.shadow_s:
            sched.reserved_pool = -1
        server.free_at_shadow = later
