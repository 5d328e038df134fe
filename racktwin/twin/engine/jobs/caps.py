"""Putting power caps into force, and lowering them to hold the site's power limit.

The limit is on the facility, and caps act on servers. The last step gives the ratio between the two, which turns the
limit into a budget for the servers. After every start, end and boot, all jobs' caps are scaled by one factor to fit it.
"""

import math

import numpy as np

from racktwin.jit import inlined, kernel, trailing_zeros
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.jobs.budgets import base_budget_w, hold_budgets
from racktwin.twin.engine.jobs.cap_response import cap_w, dynamic_w, set_speed
from racktwin.twin.engine.jobs.classes import leave_classes
from racktwin.twin.engine.jobs.inference import cell
from racktwin.twin.engine.jobs.occupancy import refresh_power
from racktwin.twin.engine.jobs.queue import forget_completions
from racktwin.twin.engine.jobs.running import catch_up, count_run, schedule_end
from racktwin.twin.engine.power.storage import backing_w
from racktwin.twin.engine.state.world import World

_AIM, _RAISE_BELOW, _TOLERANCE = 0.997, 0.993, 0.0005
"""Shares of the budget. Between the second and 1 caps stay as they are, which spares a search at most events."""
_LEAST_SCALE = 0.1
_SEARCH_ROUNDS = 12


@inlined
def update_run(w: World, r: int) -> None:
    """Give a run the speed and draw of its present cap and bandwidth. `refresh_marked` has to follow."""
    jobs, run = w.jobs, w.running[r]
    speed, was_w, headroom_w = run.speed, run.dynamic_w, run.headroom_w
    set_speed(w, run)
    if run.speed != speed:
        speed, run.speed = run.speed, speed
        catch_up(w.clock, run)
        count_run(jobs, run, -1.0)
        run.speed = speed
        count_run(jobs, run, 1.0)
        schedule_end(w, r)
    part, at = min(run.milli_gpus, MILLI_PER_GPU) / MILLI_PER_GPU, run.allocation
    more_w, more_headroom_w = part * (run.dynamic_w - was_w), part * (run.headroom_w - headroom_w)
    while at >= 0 and (more_w != 0.0 or more_headroom_w != 0.0):
        allocation = w.allocation[at]
        server, mask = w.server[allocation.server], int(allocation.gpu_mask)
        while mask:
            gpu, mask = trailing_zeros(mask), mask & (mask - 1)
            server.dynamic_w[gpu] += more_w
            server.headroom_w[gpu] += more_headroom_w
        w.marked[allocation.server >> 6] |= np.int64(1) << (allocation.server & 63)
        at = allocation.next


@kernel
def refresh_marked(w: World) -> None:
    """Bring the servers whose draw has changed up to date, and have the runs' ends sorted anew."""
    for word in range(len(w.marked)):
        bits, w.marked[word] = w.marked[word], 0
        while bits:
            s = (word << 6) + trailing_zeros(bits)
            bits ^= np.int64(1) << (s & 63)
            refresh_power(w, w.pool[w.server[s].pool], w.server[s], s)
    forget_completions(w.jobs)


@kernel
def apply_caps(w: World) -> None:
    """Give every run the speed and draw of its present cap."""
    jobs = w.jobs
    jobs.caps_stale = 0
    for r in range(jobs.runs_used):
        if w.running[r].job >= 0 and not w.running[r].cores:
            update_run(w, r)
    refresh_marked(w)


@inlined
def budget_w(w: World) -> float:
    """Return what the servers may draw in the coming step, before fans and losses; infinity without a limit.

    Solar and the site's battery add to the limit.
    """
    power, now = w.power, cell(w, w.clock.now_s)
    limit_w = 1000.0 * w.exogenous[now].limit_kw
    if limit_w == math.inf or power.grid_w <= 0.0:
        return math.inf
    if len(w.billing_cell):
        limit_w += backing_w(w.bess, w.billing_cell[now])
    return base_budget_w(limit_w, power.grid_w, power.base_w) - power.shared_w


@kernel
def _added_w(w: World, scale: float) -> float:
    """Return how much more the running jobs would draw with their caps at this scale."""
    added_w = 0.0
    for r in range(w.jobs.runs_used):
        run = w.running[r]
        if run.job >= 0 and not run.cores:
            added_w += run.milli_gpus * (dynamic_w(w, run, cap_w(w, run, scale)) - run.dynamic_w)
    return added_w / MILLI_PER_GPU


@inlined
def _largest_scale(w: World, room_w: float) -> float:
    """Find the caps' scale at which jobs add just `room_w`: by false position, and every third time by halving."""
    low, high, over_high_w = _LEAST_SCALE, 1.0, _added_w(w, 1.0) - room_w
    if over_high_w <= 0.0:
        return 1.0
    over_low_w = _added_w(w, low) - room_w
    if over_low_w >= 0.0:
        return low
    scale = min(w.jobs.cap_scale, 0.98)
    for done in range(_SEARCH_ROUNDS):
        over_w = _added_w(w, scale) - room_w
        if abs(over_w) <= _TOLERANCE * w.jobs.budget_w:
            return scale
        if over_w > 0.0:
            high, over_high_w = scale, over_w
        else:
            low, over_low_w = scale, over_w
        scale = low + (high - low) * (0.5 if done % 3 == 2 else over_low_w / (over_low_w - over_high_w))
    return low


@kernel
def settle_caps(w: World) -> bool:
    """Bring the feeds' caps, `cap_scale` and the runs' speeds up to date. Say whether speeds may have changed."""
    if w.jobs.classed:
        leave_classes(w)
    jobs, scale, drawn_w = w.jobs, 1.0, w.cluster.drawn_w
    if w.power.has_budgets and (jobs.caps_stale or drawn_w != jobs.checked_w):
        hold_budgets(w)
    checked_w, jobs.checked_w = jobs.checked_w, drawn_w
    if jobs.budget_w < math.inf:
        fits = drawn_w <= jobs.budget_w and (jobs.cap_scale == 1.0 or drawn_w > _RAISE_BELOW * jobs.budget_w)
        if not jobs.caps_stale and (fits or drawn_w == checked_w):
            return False
        scale = _largest_scale(w, _AIM * jobs.budget_w - drawn_w)
    if scale == jobs.cap_scale and not jobs.caps_stale:
        return False
    jobs.cap_scale = scale
    apply_caps(w)
    jobs.checked_w = w.cluster.drawn_w
    return True


@inlined
def caps_act(w: World) -> bool:
    """Say whether caps may change now. Where they take time to act, a change of load first starts that wait."""
    jobs, now_s = w.jobs, w.clock.now_s
    if w.power.cap_delay_s == 0.0 or jobs.caps_due_s <= now_s:
        jobs.caps_due_s = math.inf
        return True
    if jobs.caps_stale or w.cluster.drawn_w != jobs.checked_w:
        jobs.caps_due_s = min(jobs.caps_due_s, now_s + w.power.cap_delay_s)
    return False
