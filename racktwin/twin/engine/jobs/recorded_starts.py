"""Jobs that start when they really did. One that finds too little room takes the rest as it comes free."""

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.constants import ASLEEP, AWAKE, FIRST_PART_ROW, INDEX_ROWS, NO_CLASS
from racktwin.twin.engine.jobs.allocation import next_allowed
from racktwin.twin.engine.jobs.occupancy import node_set_of
from racktwin.twin.engine.jobs.running import count_missing, hold
from racktwin.twin.engine.jobs.server_states import change_state
from racktwin.twin.engine.state.jobs import RunningJob
from racktwin.twin.engine.state.world import World


@kernel
def roomiest_pool(w: World, constraint: int) -> int:
    """Return the one of a job's pools that has the most free or asleep."""
    best, most = 0, -1
    for p in range(len(w.pool)):
        pool = w.pool[p]
        room = (pool.free_gpus + pool.asleep * pool.gpus) * pool.units
        if w.access[constraint, pool.first_set].speed > 0.0 and room > most:
            best, most = p, room
    return best


@inlined
def _take(w: World, r: int, s: int) -> None:
    run = w.running[r]
    pool, server = w.pool[run.pool], w.server[s]
    shared_gpu = 0 if pool.cores else -1
    units = min(run.missing, pool.units - server.milli_gpus[0] * (pool.cores > 0))
    wanted = 1 if pool.cores else min(server.free, run.missing // units)
    hold(w, r, NO_CLASS, s, wanted, shared_gpu, units, 0.0)
    count_missing(w.jobs, run, -wanted * units)
    run.server = s


@inlined
def _next_with_room(w: World, run: RunningJob) -> int:
    """Return a server that has anything free for a run. One that slept was woken in time for the recorded start."""
    pool, constraint = w.pool[run.pool], w.trace[run.job].constraint
    for row in range(1, INDEX_ROWS if pool.cores else FIRST_PART_ROW):
        s = next_allowed(w, constraint, row, pool.first, pool.end) if pool.count[row] > 0 else -1
        if s >= 0:
            return s
    for s in range(pool.first, pool.end if pool.asleep else pool.first):
        if w.server[s].status == ASLEEP and w.access[constraint, node_set_of(w, w.server[s])].allowed:
            change_state(w, s, AWAKE)
            return s
    return -1


@kernel
def fill_missing(w: World) -> None:
    """Give the runs that lack GPUs or cores whatever is free, on any number of servers."""
    for r in range(w.jobs.runs_used):
        run = w.running[r]
        while run.job >= 0 and run.missing > 0:
            s = _next_with_room(w, run)
            if s < 0:
                break
            _take(w, r, s)
