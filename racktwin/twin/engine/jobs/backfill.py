"""EASY backfill (Lifka, JSSPP 1995): the reservation for the job at the head of a queue.

The shadow time is when that job is sure to fit, going by requested times. `scheduler` starts a later job first only if
it ends by then, or leaves enough servers for the reservation.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import ASLEEP, AWAKE, WAKING
from racktwin.twin.engine.jobs.occupancy import forget_all_free, shape, size_in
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


@inlined
def _is_later(w: World, pool: Pool, first: int, each: int, time_s: float) -> bool:
    """Say whether no server in the word of server `first` can be ready by a time, without looking at them."""
    return len(w.all_free_s) > 0 and each == pool.gpus and w.all_free_s[first >> 6] > max(time_s, 0.0)


@inlined
def _soonest_s(w: World, q: int, entry: QueuedJob, pool: Pool, servers: int, each: int) -> float:
    """Return when so many of a pool's servers will have `each` GPUs free."""
    found, shadow_s = 0, math.inf
    for n in range(pool.first_set, pool.end_set):
        node_set, allowed = w.node_set[n], w.access[entry.constraint, n].allowed
        end = node_set.first if node_set.queue == q else node_set.end
        while end < node_set.end:
            first, end, soonest_s = end, min((end | 63) + 1, node_set.end), math.inf
            if _is_later(w, pool, first, each, shadow_s):
                continue
            for s in range(first, end):
                server = w.server[s]
                server.ready_s, server.free_at_shadow = (
                    _ready_s(w.clock, pool, server, each) if allowed else math.inf,
                    0,
                )
                soonest_s = min(soonest_s, server.ready_s)
                if server.ready_s < shadow_s:
                    w.ranked[found].key, found = server.ready_s, found + 1
            if found >= servers:
                select_smallest(w.ranked, found, servers)
                found, shadow_s = servers, w.ranked[servers - 1].key
            if len(w.all_free_s) and allowed and each == pool.gpus and end - first == 64:
                w.all_free_s[first >> 6] = soonest_s
    return shadow_s


@kernel
def reserve(w: World, q: int, entry: QueuedJob) -> None:
    """Find the earliest time at which a queue's leading job is sure to fit, and what is spare at that time."""
    queue = w.queues[q]
    queue.shadow_s, queue.reserved_pool, queue.reserved_gpus, queue.reserved_spare = math.inf, 0, 0, 0
    queue.reserved_job = entry.job
    for p in range(len(w.pool)):
        pool = w.pool[p]
        servers, each = shape(pool, size_in(pool, entry))
        if 0 < servers <= w.access[entry.constraint, pool.first_set].servers:
            shadow_s = _soonest_s(w, q, entry, pool, servers, each)
            if shadow_s < queue.shadow_s:
                queue.shadow_s, queue.reserved_pool = shadow_s, p
                queue.reserved_gpus, queue.reserved_spare = each, -servers
    pool = w.pool[queue.reserved_pool]
    for n in range(pool.first_set, pool.end_set):
        node_set = w.node_set[n]
        end = node_set.first if node_set.queue == q else node_set.end
        while end < node_set.end:
            first, end = end, min((end | 63) + 1, node_set.end)
            for s in range(first, first if _is_later(w, pool, first, queue.reserved_gpus, queue.shadow_s) else end):
                if w.server[s].ready_s <= queue.shadow_s:
                    w.server[s].free_at_shadow = _free_by(pool, w.server[s], queue.shadow_s)
                    queue.reserved_spare += 1
                    # The next search has to come here, to clear that count.
                    forget_all_free(w, s)


@inlined
def note_release(w: World, queue: Queue, pool: Pool, s: int) -> None:
    """Keep the reservation true after a job left a server, or drop it if it may now be earlier."""
    server = w.server[s]
    if len(w.all_free_s):
        w.all_free_s[s >> 6] = min(w.all_free_s[s >> 6], _ready_s(w.clock, pool, server, pool.gpus))
    if queue.reserved_pool < 0:
        return
    later = _free_by(pool, server, queue.shadow_s)
    if server.pool != queue.reserved_pool:
        queue.reserved_pool = -1
    elif later >= queue.reserved_gpus:
        if server.free_at_shadow < queue.reserved_gpus or server.ready_s >= queue.shadow_s:
            queue.reserved_pool = -1
        else:
            server.free_at_shadow = later
