"""Caps that hold a budget on each rack's and each PDU's feed.

Each feed gets the highest cap at which the peaks of its jobs fit, and a job takes the lowest cap among its feeds.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MAX_GPUS
from racktwin.twin.engine.constants import DYNAMIC_W, HOST_W, ON
from racktwin.twin.engine.jobs.cap_response import highest_w, own_cap
from racktwin.twin.engine.state.jobs import Allocation, RunningJob
from racktwin.twin.engine.state.power import Feed
from racktwin.twin.engine.state.world import World

_ROUNDS = 6
_UNMEASURED_OVERHEAD = 1.25


@inlined
def gpus_of(w: World, run: RunningJob, allocation: Allocation) -> float:
    """Return the GPUs that a run holds on one server."""
    count = 0
    for gpu in range(MAX_GPUS):
        count += (allocation.gpu_mask >> gpu) & 1
    return count * allocation.units * w.pool[run.pool].per_unit


@inlined
def pdu_feed(w: World, s: int) -> int:
    """Return the row of `World.feed` of a server's PDU."""
    return w.group[w.server[s].group].pdu_feed


@inlined
def base_budget_w(budget_w: float, drawn_w: float, base_w: float) -> float:
    """Turn a budget into one before fans and losses, given what was drawn with and without them in the last step.

    It errs low. A further watt is taken to cost a quarter more than the mean watt does, since fans grow faster than the
    load, and a watt less to save only itself. A few steps close the gap.
    """
    room_w = budget_w - drawn_w
    return base_w + (0.8 * room_w * base_w / drawn_w if room_w > 0.0 else room_w)


@inlined
def _room_w(w: World, feed: Feed) -> float:
    """Return what a feed's servers may add to their present draw."""
    room_w = feed.budget_w / _UNMEASURED_OVERHEAD
    if feed.wall_w > 0.0:
        room_w = base_budget_w(feed.budget_w, feed.wall_w, feed.base_w)
    for s in range(feed.first, feed.end):
        load, pool = w.server[s].load, w.pool[w.server[s].pool]
        room_w -= load[HOST_W] + load[ON] * pool.gpus * pool.idle_w + load[DYNAMIC_W]
    return room_w


@inlined
def _add_peaks(w: World, run: RunningJob) -> None:
    """Add to each of a run's feeds what its peaks add under that feed's cap, and how fast that grows with the cap."""
    pool, at = w.pool[run.pool], run.allocation
    top_w = min(highest_w(w, run), max(own_cap(w, run) * pool.tdp_w, pool.min_cap_w))
    while at >= 0:
        allocation = w.allocation[at]
        gpus, at = gpus_of(w, run, allocation), allocation.next
        for f in (int(w.rack_of[allocation.server]), pdu_feed(w, allocation.server)):
            feed = w.feed[f]
            cap_w = max(feed.cap * pool.tdp_w, pool.min_cap_w)
            feed.added_w += gpus * (min(cap_w, top_w) - pool.idle_w - run.dynamic_w)
            feed.slope_w += gpus * pool.tdp_w * (cap_w < top_w)


@kernel
def hold_budgets(w: World) -> None:
    """Give each run the cap that its feeds allow. Newton's method comes to that from below, and so never overshoots."""
    for f in range(len(w.feed)):
        feed = w.feed[f]
        feed.cap, feed.room_w = (0.0, _room_w(w, feed)) if feed.budget_w < math.inf else (1.0, math.inf)
    for _ in range(_ROUNDS):
        for f in range(len(w.feed)):
            w.feed[f].added_w = w.feed[f].slope_w = 0.0
        for r in range(w.jobs.runs_used):
            if w.running[r].job >= 0 and not w.running[r].cores:
                _add_peaks(w, w.running[r])
        settled = True
        for f in range(len(w.feed)):
            feed = w.feed[f]
            if feed.added_w < feed.room_w:
                cap = min(feed.cap + (feed.room_w - feed.added_w) / max(feed.slope_w, 1e-9), 1.0)
                feed.cap, settled = cap, settled and cap == feed.cap
        if settled:
            break
    for r in range(w.jobs.runs_used):
        run, cap = w.running[r], 1.0
        if run.job < 0 or run.cores:
            continue
        at, was = run.allocation, run.feed_cap
        while at >= 0:
            s, at = w.allocation[at].server, w.allocation[at].next
            cap = min(cap, w.feed[w.rack_of[s]].cap, w.feed[pdu_feed(w, s)].cap)
        run.feed_cap = cap
        w.jobs.caps_stale |= run.feed_cap != was
