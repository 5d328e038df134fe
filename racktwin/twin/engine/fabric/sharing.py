"""Max-min fair shares of the links, by progressive filling.

All of a job's flows go at the rate of its slowest, since a collective waits for that. Jobs are taken to communicate at
the same time, which is the worst case.

Reference: Bertsekas and Gallager, Data Networks, 2nd ed., section 6.5.2.
"""

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.fabric.routing import count_slowdown
from racktwin.twin.engine.jobs.caps import refresh_marked, update_run
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.network import step_time

_FULL = 1.0 - 1e-6
_LEAST_RATE = 1e-9
"""A job that has lost all its paths stands still."""


@inlined
def _offer(w: World) -> int:
    """Count the time since the last change, and sum the flows by link. Return the first overloaded switch, or -1."""
    fabric, overloaded, first = w.fabric[0], -1, 0
    seconds, fabric.counted_s = w.clock.now_s - fabric.counted_s, w.clock.now_s
    for n in range(fabric.first_leaf, len(w.switch) - 1):
        switch = w.switch[n]
        switch.saturated_s += switch.saturated * seconds
        switch.offered_s += switch.offered * seconds
        switch.offered, switch.saturated, switch.first_flow = 0.0, 0, -1
    for f in range(fabric.flows):
        flow = w.flow[f]
        switch, first = w.switch[flow.switch], first if flow.run == w.flow[first].run else f
        flow.first, flow.rate, flow.next, switch.first_flow = first, 1.0, switch.first_flow, f
        switch.offered += flow.links
    for n in range(fabric.first_leaf, len(w.switch) - 1):
        switch = w.switch[n]
        switch.left, switch.unserved = switch.capacity * switch.working, switch.offered
        switch.most_offered = max(switch.most_offered, switch.offered)
        if switch.left < _FULL * switch.offered:
            switch.next_overloaded, overloaded = overloaded, n
    return overloaded


@inlined
def _fill(w: World, overloaded: int) -> None:
    """Hold the jobs on the tightest link to its fair share, and go on with the others until no link is short."""
    while True:
        tightest, rate, n = -1, _FULL, overloaded
        while n >= 0:
            switch = w.switch[n]
            if switch.unserved > 1e-6 and switch.left < rate * switch.unserved:
                tightest, rate = n, switch.left / switch.unserved
            n = switch.next_overloaded
        if tightest < 0:
            return
        f, rate = w.switch[tightest].first_flow, min(max(rate, _LEAST_RATE), _FULL)
        while f >= 0:
            own = w.flow[f].first if w.flow[f].rate == 1.0 else w.fabric[0].flows
            while own < w.fabric[0].flows and w.flow[own].run == w.flow[f].run:
                flow = w.flow[own]
                switch, flow.rate, own = w.switch[flow.switch], rate, own + 1
                switch.left -= rate * flow.links
                switch.unserved -= flow.links
            f = w.flow[f].next
        w.switch[tightest].unserved = 0.0


@kernel
def share_links(w: World) -> None:
    """Give every job that crosses a link its share, and the speed and draw that follow."""
    fabric, changed = w.fabric[0], False
    w.jobs.flows_changed = 0
    n = _offer(w)
    _fill(w, n)
    while n >= 0:
        switch = w.switch[n]
        switch.saturated, n = switch.left <= (1.0 - _FULL) * switch.capacity, switch.next_overloaded
    for f in range(0 if w.sched.as_recorded else fabric.flows):
        flow = w.flow[f]
        if flow.first != f:
            continue
        run = w.running[flow.run]
        network = flow.best_time / step_time(w.traffic[run.job].network_share, flow.rate)
        if abs(network - run.network) > 1e-9 * network:
            count_slowdown(w, run, -1.0)
            run.network, changed = network, True
            count_slowdown(w, run, 1.0)
            update_run(w, flow.run)
    if changed:
        refresh_marked(w)
