"""Choosing the servers and GPUs for a job that starts.

A job that fits one server runs on one. A larger job is spread evenly over as few as can hold it.
Chosen servers are left in `World.ranked`.
"""

from racktwin.jit import inlined
from racktwin.twin.codes import COOLEST, PACKED
from racktwin.twin.engine.constants import DRAINING, FIRST_PART_ROW, INDEX_ROWS, PART_ROWS, RISKY
from racktwin.twin.engine.fabric.placement import keep_close
from racktwin.twin.engine.jobs.backfill import spoils_reservation
from racktwin.twin.engine.jobs.coolest import next_coolest_word, settling_c
from racktwin.twin.engine.jobs.occupancy import next_in_row, node_set_of
from racktwin.twin.engine.jobs.ranking import select_smallest
from racktwin.twin.engine.state.jobs import Queue
from racktwin.twin.engine.state.servers import Pool
from racktwin.twin.engine.state.world import World

_PART_TRIES = 16
_WORD_TRIES = 8


@inlined
def next_allowed(w: World, constraint: int, row: int, first: int, end: int) -> int:
    """Return the first server in [first, end) that is filed in `row` and that a job may use, or -1."""
    s = next_in_row(w, row, first, end)
    while s >= 0 and not w.access[constraint, node_set_of(w, w.server[s])].allowed:
        s = next_in_row(w, row, w.node_set[node_set_of(w, w.server[s])].end, end)
    return s


@inlined
def _choose_between(
    w: World,
    queue: Queue,
    constraint: int,
    pool: Pool,
    servers: int,
    each: int,
    first: int,
    end: int,
    past_shadow: bool,
    avoid: int,
) -> bool:
    sched = w.sched
    found, spare, close = 0, queue.reserved_spare, False
    # At a large site the coolest servers are sought a word of the index at a time, from the coolest word on.
    by_word = sched.placement == COOLEST and len(w.coolest_c) > 0 and not sched.topology_aware
    word, words, low, high = -1, 0, first, end
    while True:
        if by_word:
            word, words = next_coolest_word(w, first, end, word, found, servers), words + 1
            if word < 0:
                break
            low, high = max(word << 6, first), min((word + 1) << 6, end)
            if words > servers + _WORD_TRIES:
                by_word, low, high, found, spare = False, first, end, 0, queue.reserved_spare
        for step in range(pool.gpus - each + 1):
            row = each + step if sched.placement == PACKED else pool.gpus - step
            s = next_allowed(w, constraint, row, low, high) if pool.count[row] > 0 else -1
            # Only a job that opens an idle server can break up a leaf.
            close |= sched.topology_aware != 0 and not pool.cores and (servers > 1 or (row == pool.gpus and s >= 0))
            while s >= 0:
                cost = spoils_reservation(queue, w.server[s], each) if past_shadow else 0
                if cost <= spare and not (avoid and w.server[s].maintenance_flags & avoid):
                    spare -= cost
                    w.ranked[found].server = s
                    found += 1
                    if sched.placement == COOLEST:
                        w.ranked[found - 1].key = settling_c(w, s)
                    elif found == servers and not close:
                        return True
                s = next_allowed(w, constraint, row, s + 1, high)
        if not by_word:
            break
    if found >= servers and close:
        keep_close(w, found, servers)
    elif found >= servers:
        select_smallest(w.ranked, found, servers)
    return found >= servers


@inlined
def choose_servers(
    w: World, queue: Queue, constraint: int, pool: Pool, servers: int, each: int, past_shadow: bool
) -> bool:
    """Choose by the placement rule, inside one pod where one has room. `past_shadow` respects the reservation.

    Servers that are being drained, and for a job of several servers risky ones, are taken only if others are too few.
    """
    first = start = pool.first if servers > 1 and w.cluster.pods > 1 and not w.sched.topology_aware else pool.end
    avoid = 0 if not w.cluster.flagged else DRAINING | RISKY if servers > 1 else DRAINING
    while True:
        anywhere, end = first == pool.end, first
        while end < pool.end and w.server[end].pod == w.server[first].pod:
            end += 1
        if _choose_between(
            w, queue, constraint, pool, servers, each, pool.first if anywhere else first, end, past_shadow, avoid
        ):
            return True
        if anywhere and not avoid:
            return False
        first, avoid = (start, 0) if anywhere else (end, avoid)


@inlined
def choose_shared_gpu(w: World, queue: Queue, constraint: int, pool: Pool, units: int, past_shadow: bool) -> int:
    """Find the tightest partly used GPU or CPU node with room for a part. Return its number on the server, or -1."""
    # Seven MIG slices of 143 thousandths fill one GPU.
    most = pool.units - units + (pool.cores == 0)
    for row in range(FIRST_PART_ROW + units * PART_ROWS // pool.units, INDEX_ROWS):
        s = next_allowed(w, constraint, row, pool.first, pool.end) if pool.count[row] > 0 else -1
        tries = _PART_TRIES
        while s >= 0 and tries > 0:
            server, best = w.server[s], -1
            harmless = not past_shadow or spoils_reservation(queue, server, 1) <= queue.reserved_spare
            for gpu in range(pool.gpus):
                used = server.milli_gpus[gpu]
                allowed = harmless or server.until_s[gpu] > queue.shadow_s
                if allowed and 0 < used <= most and (best < 0 or used > server.milli_gpus[best]):
                    best = gpu
            if best >= 0:
                w.ranked[0].server = s
                return best
            s, tries = next_allowed(w, constraint, row, s + 1, pool.end), tries - 1
    return -1
