"""The batch scheduler: each queue in its order, with `backfill` on requested times."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU, TOO_BIG
from racktwin.twin.engine.constants import FIRST_PART_ROW, INDEX_ROWS, PART_ROWS
from racktwin.twin.engine.fabric.placement import use_recorded_servers
from racktwin.twin.engine.jobs.allocation import choose_servers, choose_shared_gpu
from racktwin.twin.engine.jobs.backfill import reserve
from racktwin.twin.engine.jobs.occupancy import has_room, shape, size_in
from racktwin.twin.engine.jobs.priority import rank_newest
from racktwin.twin.engine.jobs.queue import dequeue, enqueue, queue_of, queued
from racktwin.twin.engine.jobs.recorded_starts import fill_missing, roomiest_pool
from racktwin.twin.engine.jobs.running import start
from racktwin.twin.engine.jobs.users import over_limit
from racktwin.twin.engine.state.jobs import QueuedJob
from racktwin.twin.engine.state.world import World

_ANY_SIZE = 1 << 62


@inlined
def can_hold(w: World, job: int) -> bool:
    """Say whether a job of the trace could ever run: in some pool that it may use, and within its user's limits."""
    asked = w.trace[job]
    for p in range(len(w.pool)):
        access = w.access[asked.constraint, w.pool[p].first_set]
        if access.speed > 0.0 and (
            w.sched.as_recorded or shape(w.pool[p], size_in(w.pool[p], asked))[0] <= access.servers
        ):
            return not over_limit(w, job, True)
    return False


@inlined
def submit(w: World, job: int, submit_s: float, done_s: float, first: bool) -> None:
    """Queue a job that has `done_s` of its work behind it, or report it if it could never run."""
    w.meter.jobs_submitted += 1.0
    asked = w.trace[job]
    if can_hold(w, job):
        enqueue(w, job, submit_s, asked.work_s - done_s, max(asked.limit_s - done_s, 0.0), first, 0)
        if w.sched.prioritised and not first:
            rank_newest(w, queue_of(w, job))
        return
    w.meter.jobs_too_big += 1.0
    if len(w.ledger):
        w.ledger[job].status = TOO_BIG


@inlined
def _largest_start(w: World, q: int) -> int:
    """Return an upper bound, in thousandths of a GPU or in cores, on a job of a queue that could start now."""
    largest = _ANY_SIZE if w.sched.as_recorded else 0
    for n in range(len(w.node_set)):
        pool = w.pool[w.node_set[n].pool]
        if w.node_set[n].queue == q:
            largest = max(largest, pool.free_gpus * pool.units)
            for row in range(FIRST_PART_ROW if largest < pool.units else INDEX_ROWS, INDEX_ROWS):
                if pool.count[row] > 0:
                    steps = row - FIRST_PART_ROW + 1 if pool.cores else PART_ROWS
                    largest = max(largest, (steps * pool.units - 1) // PART_ROWS)
    return largest


@inlined
def _try_start(w: World, q: int, entry: QueuedJob, backfilling: bool, refused_each: int) -> tuple[bool, int]:
    """Start a job if some pool has room.

    `refused_each` is the fewest GPUs on one server that the reservation has refused in this pass. It
    comes back updated, and spares a second search that is sure to fail.
    """
    queue, chosen, servers, shared_gpu, past_shadow = w.queues[q], -1, 0, -1, False
    for p in range(len(w.pool)):
        pool = w.pool[p]
        access, size = w.access[entry.constraint, pool.first_set], size_in(pool, entry)
        if len(w.recorded_server) and not entry.stalled and access.speed > 0.0:
            servers = use_recorded_servers(w, entry.job, p)
            if servers:
                chosen = p
                break
        servers, each = shape(pool, size)
        whole_fit = servers <= access.servers and has_room(pool, servers, each)
        if access.speed == 0.0 or (not whole_fit and size >= MILLI_PER_GPU):
            continue
        if backfilling and queue.reserved_pool < 0:
            reserve(w, q, queued(w, queue, queue.leader))
        past_shadow = (
            backfilling and p == queue.reserved_pool and w.clock.now_s + entry.limit_s / access.speed > queue.shadow_s
        )
        if size < MILLI_PER_GPU:
            shared_gpu = choose_shared_gpu(
                w, queue, entry.constraint, pool, entry.milli_gpus + entry.cores, past_shadow
            )
        if shared_gpu < 0:
            if not whole_fit or (past_shadow and each >= refused_each):
                continue
            if not choose_servers(w, queue, entry.constraint, pool, servers, each, past_shadow):
                refused_each = each if servers == 1 and access.servers == pool.batch_servers else refused_each
                continue
        chosen = p
        break
    if chosen < 0:
        if not w.sched.as_recorded:
            return False, refused_each
        chosen, servers = roomiest_pool(w, entry.constraint), 0
    start(w, queue, entry, chosen, servers, shared_gpu, past_shadow)
    return True, refused_each


@inlined
def _schedule_queue(w: World, q: int) -> None:
    """Jobs that a hold or their user's limits keep back neither lead the queue nor count towards backfill's depth."""
    queue, sched = w.queues[q], w.sched
    position, largest, refused_each = queue.tested, _largest_start(w, q), MILLI_PER_GPU
    depth, passed = sched.backfill_depth + 1 if sched.backfill else 1, queue.over_limit if position else 0
    while position < min(queue.length, depth + passed) and largest > 0:
        entry, leads, started = queued(w, queue, position), position == passed, False
        if entry.held or over_limit(w, entry.job, False):
            passed += 1
        else:
            if leads:
                queue.leader = position
                queue.reserved_pool = queue.reserved_pool if entry.job == queue.reserved_job else -1
            if entry.milli_gpus + entry.cores <= largest:
                started, refused_each = _try_start(w, q, entry, not leads, refused_each)
        if started:
            dequeue(w, queue, position)
            queue.reserved_pool, largest = -1 if leads else queue.reserved_pool, _largest_start(w, q)
        else:
            position += 1
    queue.tested, queue.over_limit = position if largest > 0 else 0, passed


@kernel
def schedule(w: World) -> None:
    """Start what can start now. A queue's first `tested` entries are known not to, and are skipped."""
    for q in range(len(w.queues)):
        if w.queues[q].tested < w.queues[q].length:
            _schedule_queue(w, q)
    if w.jobs.missing_gpus + w.jobs.missing_cores > 0.0:
        fill_missing(w)
    w.sched.changed = 0
