"""Putting a new cap for a kind of job into force, class by class."""

import math

import numpy as np

from racktwin.jit import inlined, kernel, vectorised
from racktwin.jit.records import Array, Records
from racktwin.twin.codes import INFERENCE, MILLI_PER_GPU
from racktwin.twin.engine.constants import (
    CLASSES,
    DYNAMIC_W,
    HEADROOM_W,
    HOTTEST_W,
    JOB_W,
    LOADS,
    NO_CLASS,
    OWN_DYNAMIC_W,
    OWN_HEADROOM_W,
    OWN_HOTTEST_W,
    SERVING_CLASS,
)
from racktwin.twin.engine.jobs.caps import apply_caps, refresh_marked, update_run
from racktwin.twin.engine.jobs.classes import find_class, leave_classes, move_draw
from racktwin.twin.engine.jobs.occupancy import capped, refresh
from racktwin.twin.engine.jobs.running import nominal_w
from racktwin.twin.engine.state.jobs import JobClass
from racktwin.twin.engine.state.world import World


@inlined
def _begin_classes(w: World) -> None:
    for r in range(w.jobs.runs_used):
        w.run_class[r] = NO_CLASS if w.running[r].job >= 0 else SERVING_CLASS
    # Servers count as touched before the flag is set, so that they keep the loads that they have.
    for classed in (0, 1):
        w.jobs.classed = classed
        for s in range(len(w.server)):
            refresh(w, s)


@inlined
def _update_class(w: World, own: JobClass) -> None:
    """Give a class the speed and draw of its cap, and move the site's sums as `count_run` and `set_swing` would."""
    jobs = w.jobs
    speed, own.dynamic_w, own.headroom_w = capped(jobs, w.pool[own.pool], own.kind, own.power_share)
    speed, was_w = speed * own.pool_speed, float(own.swing_w)
    gain, own.stretch, own.speed = speed - own.speed, own.speed / speed, speed
    jobs.progress_gpus += gain * own.gpus
    jobs.work_gpus += gain * own.gpus
    jobs.work_w += gain * own.gpus * nominal_w(jobs, MILLI_PER_GPU, own.power_share)
    jobs.delay_rate -= gain * own.runs
    own.swing_w = min(own.headroom_w, own.peak_w - own.dynamic_w)
    now_w = float(own.swing_w)
    jobs.swing_w += own.gpus * (now_w - was_w)
    jobs.swing_w2 += own.gpus_squared * (now_w * now_w - was_w * was_w)


@vectorised
def _load_servers(classes: Records[JobClass], class_gpus: Array, own: Array, load: Array) -> float:
    """Set every server's load from its classes, and return by how much their draw has risen."""
    risen_w, servers = 0.0, np.uint64(len(class_gpus))
    for s in range(servers):
        risen_w -= load[DYNAMIC_W, s]
        load[JOB_W, s] -= load[DYNAMIC_W, s]
        load[DYNAMIC_W, s] = own[OWN_DYNAMIC_W, s]
    for s in range(servers):
        load[HOTTEST_W, s], load[HEADROOM_W, s] = own[OWN_HOTTEST_W, s], own[OWN_HEADROOM_W, s]
    for c in range(CLASSES):
        each_w, headroom_w = np.float32(classes[c].dynamic_w), np.float32(classes[c].headroom_w)
        bits, per_bit = np.uint32(15 << (4 * c)), np.float32(1.0 / (1 << (4 * c)))
        for s in range(servers if classes[c].runs or c == SERVING_CLASS else np.uint64(0)):
            gpus = np.float32(np.uint32(class_gpus[s] & bits)) * per_bit
            load[DYNAMIC_W, s] += gpus * each_w
            load[HEADROOM_W, s] += gpus * headroom_w
            load[HOTTEST_W, s] = max(load[HOTTEST_W, s], min(gpus, np.float32(1.0)) * each_w)
    for s in range(servers):
        risen_w += load[DYNAMIC_W, s]
        load[JOB_W, s] += load[DYNAMIC_W, s]
    return risen_w


@inlined
def _exchange_touched(w: World, back: bool) -> None:
    """Copy the present loads of the servers that have changed in this step to `World.load`, or back."""
    s = w.cluster.first_touched
    while s >= 0:
        for row in range(LOADS):
            w.load[row, s] = w.server[s].load[row] = w.load[row, s] if back else w.server[s].load[row]
        s = w.server[s].next_touched


@kernel
def apply_kind_caps(w: World) -> None:
    """Do as `apply_caps`, at the start of a step in which `Jobs.caps` have changed."""
    jobs = w.jobs
    if not jobs.may_class or jobs.caps_stale or jobs.budget_w < math.inf or w.clock.now_s > w.clock.step_start_s:
        if jobs.classed:
            leave_classes(w)
        apply_caps(w)
        return
    if not jobs.classed:
        _begin_classes(w)
    serving, now_s = w.job_class[SERVING_CLASS], w.clock.now_s
    _, serving.dynamic_w, serving.headroom_w = capped(jobs, w.pool[0], INFERENCE, w.inference.power_share)
    serving.stretch = 1.0
    for c in range(SERVING_CLASS + 1, CLASSES):
        if w.job_class[c].runs:
            _update_class(w, w.job_class[c])
    for r in range(jobs.runs_used):
        if w.run_class[r] != NO_CLASS:
            w.end_s[r] = now_s + (w.end_s[r] - now_s) * w.job_class[w.run_class[r]].stretch
        elif not w.running[r].cores:
            update_run(w, r)
            if find_class(w, r) != NO_CLASS:
                move_draw(w, w.running[r], w.run_class[r], True)
    refresh_marked(w)
    _exchange_touched(w, False)
    w.cluster.drawn_w += _load_servers(w.job_class, w.class_gpus, w.own_load, w.load)
    _exchange_touched(w, True)
