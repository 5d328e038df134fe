"""The load on each rack's and each PDU's feed, and the racks' breakers. `outages` trips the PDUs.

A feed's load is its mean over the step plus its jobs' swing, since a training job stays at its peak for minutes between
its dips. Only a site with a feed that can be overloaded, or that has a budget, runs this.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import PDU
from racktwin.twin.engine.constants import BREAKER_RESET, BREAKER_TRIPPED, DYNAMIC_W, HOST_W, ON, POWER_W, TRIPPED
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.budgets import gpus_of, pdu_feed
from racktwin.twin.engine.jobs.classes import catch_up_member
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.state.power import Feed
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.electrical import breaker_heat, breaker_trip_s, overload_tolerated_s

_SHORTEST_GUARD_S = 30.0
"""Steps are cut so that even the highest load cannot trip a feed within one, but for that reason never below this."""


@kernel
def measure_feeds(w: World) -> None:
    """Take each feed's load from a solved step."""
    for f in range(len(w.feed)):
        feed = w.feed[f]
        feed.wall_w, feed.base_w, feed.swing_w = feed.shared_w, 0.0, 0.0
        for s in range(feed.first, feed.end):
            group = w.group[w.server[s].group]
            feed.wall_w += w.load[POWER_W, s]
            feed.base_w += w.load[HOST_W, s] + w.load[ON, s] * group.gpus * group.idle_w + w.load[DYNAMIC_W, s]
    for r in range(w.jobs.runs_used):
        run = w.running[r]
        if run.job >= 0:
            catch_up_member(w, r)
        at = run.allocation if run.job >= 0 and run.swing_w > 0.0 else -1
        while at >= 0:
            allocation = w.allocation[at]
            swing_w, at = run.swing_w * gpus_of(w, run, allocation), allocation.next
            w.feed[w.rack_of[allocation.server]].swing_w += swing_w
            w.feed[pdu_feed(w, allocation.server)].swing_w += swing_w


@inlined
def _switch(w: World, feed: Feed, rack: int, load_share: float) -> None:
    """Trip a rack's breaker, or reset one that has tripped."""
    if feed.lost_w > 0.0:
        feed.lost_w = 0.0
        log(w, BREAKER_RESET, rack, 0.0)
        for s in range(feed.first, feed.end):
            switch_on(w, s, TRIPPED)
    else:
        feed.lost_w, feed.reset_s = max(feed.wall_w, 1.0), w.clock.now_s + w.power.trip_reset_s
        w.meter.breaker_trips += 1.0
        log(w, BREAKER_TRIPPED, rack, load_share)
        switch_off(w, feed.first, feed.end, TRIPPED)


@inlined
def _watch_rack(w: World, feed: Feed, rack: int, per_cord: float, dt_s: float) -> float:
    """Heat a rack's breaker, and perhaps trip or reset it. Return how long the next step may be for its sake."""
    power, now_s = w.power, w.clock.now_s
    hold, lag_s = power.breaker_hold, power.breaker_lag_s
    load_share = per_cord * (feed.wall_w + feed.swing_w) / feed.rating_w
    feed.heat = breaker_heat(feed.heat, load_share, dt_s, lag_s) if dt_s > 0.0 else min(load_share, 1.0) ** 2
    if feed.lost_w > 0.0:
        if now_s < feed.reset_s - 1e-6:
            return feed.reset_s - now_s
        _switch(w, feed, rack, 0.0)
        return 1.0
    if load_share >= power.breaker_instant and dt_s == 0.0:
        return 1e-3
    if load_share >= power.breaker_instant or (load_share > hold and feed.heat >= hold * hold * (1.0 - 1e-9)):
        _switch(w, feed, rack, load_share)
        return power.trip_reset_s
    guard_s = max(breaker_trip_s(feed.heat, per_cord * feed.most_w / feed.rating_w, hold, lag_s), _SHORTEST_GUARD_S)
    return min(guard_s, max(breaker_trip_s(feed.heat, load_share, hold, lag_s), 0.01))


@kernel
def watch_feeds(w: World, dt_s: float) -> None:
    """Heat, trip and reset breakers by those loads. With a `dt_s` of 0, breakers start as warm as their load."""
    power = w.power
    power.guard_s, power.tripped_w = math.inf, 0.0
    for f in range(len(w.feed)):
        feed = w.feed[f]
        feed.peak_w = max(feed.peak_w, feed.wall_w + feed.swing_w)
        per_cord = 0.5 if w.group[w.server[feed.first].group].sides == 3 else 1.0
        if f >= power.racks:
            tolerated_s = overload_tolerated_s(per_cord * feed.most_w / feed.rating_w, w.side[0].overload_s[PDU])
            power.guard_s = min(power.guard_s, max(tolerated_s, _SHORTEST_GUARD_S))
        elif feed.most_w > power.breaker_hold * feed.rating_w:
            power.guard_s = min(power.guard_s, _watch_rack(w, feed, f, per_cord, dt_s))
            power.tripped_w += feed.lost_w
