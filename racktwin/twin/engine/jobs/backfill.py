"""EASY backfill (Lifka, JSSPP 1995): the reservation for the job at the head of a queue.

The shadow time is when that job is sure to fit, going by requested times. `scheduler` starts a later job first only if
it ends by then, or leaves enough servers for the reservation.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import ASLEEP, AWAKE, WAKING
from racktwin.twin.engine.jobs.occupancy import shape, size_in
from racktwin.twin.engine.jobs.ranking import select_smallest
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.jobs import Queue, QueuedJob
from racktwin.twin.engine.state.servers import Pool, Server
from racktwin.twin.engine.state.world import World


@inlined
def spoils_reservation(queue: Queue, server: Server, gpus: int) -> int:
    """Return 1 if holding these GPUs past the reserved time makes the server useless to the head job."""
    return 1 if server.free_at_shadow >= queue.reserved_gpus > server.free_at_shadow - gpus else 0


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
def reserve(w: World, q: int, entry: QueuedJob) -> None:
    """Find the earliest time at which a queue's leading job is sure to fit, and what is spare at that time."""
    queue, all_servers, ranked = w.queues[q], w.server, w.ranked
    queue.shadow_s, queue.reserved_pool, queue.reserved_gpus, queue.reserved_spare = math.inf, 0, 0, 0
    queue.reserved_job = entry.job
    for p in range(len(w.pool)):
        pool, found = w.pool[p], 0
        servers, each = shape(pool, size_in(pool, entry))
        if not 0 < servers <= w.access[entry.constraint, pool.first_set].servers:
            continue
        for n in range(pool.first_set, pool.end_set):
            node_set, allowed = w.node_set[n], w.access[entry.constraint, n].allowed
            for s in range(node_set.first, node_set.end if node_set.queue == q else node_set.first):
                ready_s = _ready_s(w.clock, pool, all_servers[s], each) if allowed else math.inf
                all_servers[s].ready_s = ranked[found].key = ready_s
                found += 1
        select_smallest(ranked, found, servers)
        if ranked[servers - 1].key < queue.shadow_s:
            queue.shadow_s, queue.reserved_pool = ranked[servers - 1].key, p
            queue.reserved_gpus, queue.reserved_spare = each, -servers
    pool = w.pool[queue.reserved_pool]
    for n in range(pool.first_set, pool.end_set):
        node_set = w.node_set[n]
        for s in range(node_set.first, node_set.end if node_set.queue == q else node_set.first):
            server = all_servers[s]
            usable = server.ready_s <= queue.shadow_s
            server.free_at_shadow = _free_by(pool, server, queue.shadow_s) if usable else 0
            queue.reserved_spare += usable


@inlined
def note_release(queue: Queue, pool: Pool, server: Server) -> None:
    """Keep the reservation true after a job left this server, or drop it if it may now be earlier."""
    if queue.reserved_pool < 0:
        return
    later = _free_by(pool, server, queue.shadow_s)
    if server.pool != queue.reserved_pool:
        queue.reserved_pool = -1
    elif later >= queue.reserved_gpus:
        if server.free_at_shadow < queue.reserved_gpus or server.ready_s >= queue.shadow_s:
            queue.reserved_pool = -1
        server.free_at_shadow = later
