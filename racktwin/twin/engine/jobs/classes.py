"""Classes of runs that respond alike to a cap, so that a new cap moves one rate for each class and visits no job.

A world begins to keep classes when the cap of a kind of job changes, and gives them up when anything sets caps job by
job. A member's end is in `World.end_s` as always, but its speed and draw are its class's: call `catch_up_member` before
reading them, and `leave_class` before changing them. Its GPUs count in `World.class_gpus`, and not in `Server`.
"""

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.twin.codes import LEAF, MILLI_PER_GPU
from racktwin.twin.engine.constants import CLASSES, NO_CLASS, SERVING_CLASS
from racktwin.twin.engine.jobs.cap_response import highest_w
from racktwin.twin.engine.jobs.occupancy import count_class_gpus, refresh
from racktwin.twin.engine.state.jobs import JobClass, RunningJob
from racktwin.twin.engine.state.world import World


@inlined
def count_member(job_class: JobClass, run: RunningJob, sign: int) -> None:
    """Add a run to a class's sums, or take it out."""
    gpus = run.milli_gpus // MILLI_PER_GPU
    job_class.runs += sign
    job_class.gpus += sign * gpus
    job_class.gpus_squared += sign * float(gpus) * gpus


@kernel
def find_class(w: World, r: int) -> int:
    """Count a run whose speed is up to date into its class, and return that; NO_CLASS if it fits none."""
    run, found = w.running[r], NO_CLASS
    plain = run.cap == 0.0 and run.feed_cap == run.throttle == run.network == 1.0 and run.span <= LEAF
    for c in range(CLASSES - 1, SERVING_CLASS if plain and run.milli_gpus >= MILLI_PER_GPU else CLASSES, -1):
        own = w.job_class[c]
        alike = own.power_share == run.power_share and own.kind == run.kind
        if own.runs == 0:
            found = c
        elif alike and own.pool == run.pool and own.pool_speed == run.pool_speed:
            found = c
            break
    w.run_class[r] = found
    if found != NO_CLASS:
        own = w.job_class[found]
        if own.runs == 0:
            own.kind, own.pool, own.power_share, own.pool_speed = run.kind, run.pool, run.power_share, run.pool_speed
            own.speed, own.dynamic_w, own.headroom_w, own.swing_w = (
                run.speed,
                run.dynamic_w,
                run.headroom_w,
                run.swing_w,
            )
            own.peak_w = highest_w(w, run) - w.pool[run.pool].idle_w
        count_member(own, run, 1)
    return found


@inlined
def catch_up_member(w: World, r: int) -> int:
    """Bring a run's speed, draw and remaining work up to date from its class. Return that, or NO_CLASS."""
    c = int(w.run_class[r]) if w.jobs.classed else NO_CLASS
    if c != NO_CLASS:
        run, own = w.running[r], w.job_class[c]
        run.speed, run.dynamic_w, run.headroom_w, run.swing_w = own.speed, own.dynamic_w, own.headroom_w, own.swing_w
        run.left_s, run.since_s = max(w.end_s[r] - w.clock.now_s, 0.0) * own.speed, w.clock.now_s
    return c


@kernel
def move_draw(w: World, run: RunningJob, c: int, joins: bool) -> None:
    """Move a run's draw from its GPUs to its class, or back."""
    at, dynamic_w, headroom_w = run.allocation, 0.0 if joins else run.dynamic_w, 0.0 if joins else run.headroom_w
    while at >= 0:
        s, mask, at = w.allocation[at].server, int(w.allocation[at].gpu_mask), w.allocation[at].next
        while mask:
            gpu, mask = trailing_zeros(mask), mask & (mask - 1)
            w.server[s].dynamic_w[gpu], w.server[s].headroom_w[gpu] = dynamic_w, headroom_w
            count_class_gpus(w, s, c, 1 if joins else -1)
        refresh(w, s)


@inlined
def leave_class(w: World, r: int) -> None:
    """Give a run a speed and a draw of its own, if it has none."""
    c = catch_up_member(w, r)
    if c != NO_CLASS:
        count_member(w.job_class[c], w.running[r], -1)
        move_draw(w, w.running[r], c, False)
        w.run_class[r] = NO_CLASS


@kernel
def leave_classes(w: World) -> None:
    """Stop keeping classes."""
    for r in range(w.jobs.runs_used):
        if w.running[r].job >= 0:
            leave_class(w, r)
    serving = w.job_class[SERVING_CLASS]
    for s in range(len(w.server)):
        if w.class_gpus[s]:
            for gpu in range(w.class_gpus[s]):
                w.server[s].dynamic_w[gpu], w.server[s].headroom_w[gpu] = serving.dynamic_w, serving.headroom_w
            w.class_gpus[s] = 0
            refresh(w, s)
    w.jobs.classed = 0
