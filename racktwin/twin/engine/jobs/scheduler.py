"""The batch scheduler: first in, first out, with `backfill` on requested times."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU, TOO_BIG
from racktwin.twin.engine.constants import FIRST_PART_ROW, INDEX_ROWS
from racktwin.twin.engine.jobs.allocation import choose_servers, choose_shared_gpu
from racktwin.twin.engine.jobs.backfill import reserve
from racktwin.twin.engine.jobs.occupancy import has_room, shape
from racktwin.twin.engine.jobs.queue import dequeue, enqueue, queued
from racktwin.twin.engine.jobs.running import start
from racktwin.twin.engine.state.jobs import QueuedJob
from racktwin.twin.engine.state.world import World


@inlined
def can_hold(w: World, milli_gpus: int) -> bool:
    """Say whether any pool could ever run a job of this size."""
    for p in range(len(w.pool)):  # noqa: SIM110 (Numba has no generators)
        if shape(w.pool[p], milli_gpus)[0] <= w.pool[p].batch_servers:
            return True
    return False


@inlined
def submit(w: World, job: int, submit_s: float, done_s: float, first: bool) -> None:
    """Queue a job that has `done_s` of its work behind it, or report it if no pool could ever hold it."""
    w.meter.jobs_submitted += 1.0
    asked = w.trace[job]
    if can_hold(w, asked.milli_gpus):
        enqueue(w, job, submit_s, asked.work_s - done_s, max(asked.limit_s - done_s, 0.0), first, 0)
        return
    w.meter.jobs_too_big += 1.0
    if len(w.ledger):
        w.ledger[job].status = TOO_BIG


@inlined
def _largest_start(w: World) -> int:
    """Return an upper bound, in thousandths of a GPU, on a job that could start now."""
    largest = 0
    for p in range(len(w.pool)):
        largest = max(largest, w.pool[p].free_gpus * MILLI_PER_GPU)
    if largest == 0:
        for p in range(len(w.pool)):
            for row in range(FIRST_PART_ROW, INDEX_ROWS):
                if w.pool[p].count[row] > 0:
                    return MILLI_PER_GPU - 1
    return largest


@inlined
def _try_start(w: World, entry: QueuedJob, backfilling: bool, refused_each: int) -> tuple[bool, int]:
    """Start a job if some pool has room.

    `refused_each` is the fewest GPUs on one server that the reservation has refused in this pass. It
    comes back updated, and spares a second search that is sure to fail.
    """
    sched = w.sched
    for p in range(len(w.pool)):
        pool = w.pool[p]
        servers, each = shape(pool, entry.milli_gpus)
        whole_fit = servers <= pool.batch_servers and has_room(pool, servers, each)
        if not whole_fit and entry.milli_gpus >= MILLI_PER_GPU:
            continue
        if backfilling and sched.reserved_pool < 0:
            reserve(w, queued(w, 0).milli_gpus)
        past_shadow = (
            backfilling and p == sched.reserved_pool and w.clock.now_s + entry.limit_s / pool.speed > sched.shadow_s
        )
        shared_gpu = (
            choose_shared_gpu(w, pool, entry.milli_gpus, past_shadow) if entry.milli_gpus < MILLI_PER_GPU else -1
        )
        if shared_gpu < 0:
            if not whole_fit or (past_shadow and each >= refused_each):
                continue
            if not choose_servers(w, pool, servers, each, past_shadow):
                refused_each = each if servers == 1 else refused_each
                continue
        start(w, entry, p, servers, shared_gpu, past_shadow)
        return True, refused_each
    return False, refused_each


@kernel
def schedule(w: World) -> None:
    """Start what can start now. The first `queue_tested` entries are known not to, and are skipped."""
    sched = w.sched
    position, largest, refused_each = sched.queue_tested, _largest_start(w), MILLI_PER_GPU
    depth = sched.backfill_depth + 1 if sched.backfill else 1
    while position < min(sched.queue_length, depth) and largest > 0:
        entry, started = queued(w, position), False
        if entry.milli_gpus <= largest:
            started, refused_each = _try_start(w, entry, position > 0, refused_each)
        if started:
            dequeue(w, position)
            largest = _largest_start(w)
        else:
            position += 1
    sched.queue_tested = sched.queue_length
