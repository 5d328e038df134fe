"""The flows of a job that starts or ends, and the count of the time that the fabric costs it."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import CORE, LEAF, MILLI_PER_GPU, NVLINK, SPINES
from racktwin.twin.engine.state.jobs import RunningJob
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.network import crossing_links


@inlined
def count_slowdown(w: World, run: RunningJob, sign: float) -> None:
    """Add what the fabric takes of a run's speed to the site's rate and to its ledger, or take it out."""
    lost = sign * (1.0 - run.network)
    w.jobs.congested_gpus += lost * run.milli_gpus / MILLI_PER_GPU
    if len(w.ledger):
        w.ledger[run.job].congested_s -= lost * w.clock.now_s


@kernel
def route(w: World, r: int, servers: int) -> None:
    """Add the flows of a run that starts on the servers in `World.ranked`, and give it its speed at full bandwidth."""
    fabric, run, core = w.fabric[0], w.running[r], len(w.switch) - 1
    traffic, gpus, first = w.traffic[run.job], run.milli_gpus / MILLI_PER_GPU, fabric.flows
    domains, best_time = 0, 1.0
    for at in range(servers):
        n = w.switch_of[w.ranked[at].server]
        domain = w.switch[n]
        domains += domain.nvlink_servers == 0 or domain.below == 0
        if servers <= domain.nvlink_servers:
            best_time = 1.0 - traffic.network_share * (1.0 - domain.nvlink_time)
        while n != core:
            w.switch[n].below += 1
            n = w.switch[n].parent
    run.span = LEAF if domains > 1 else NVLINK
    for at in range(servers):
        n = w.switch_of[w.ranked[at].server]
        while n != core and w.switch[n].below:
            switch = w.switch[n]
            crosses = n >= fabric.first_leaf and switch.below < servers
            if crosses:
                run.span = max(run.span, SPINES if n < fabric.first_pod else CORE)
            if crosses and traffic.network_share > 0.0:
                flow, fabric.flows = w.flow[fabric.flows], fabric.flows + 1
                flow.run, flow.switch, flow.best_time, flow.rate = r, n, best_time, 1.0
                flow.links = crossing_links(gpus * switch.below / servers, gpus, domains, traffic.all_to_all_share)
            n, switch.below = switch.parent, 0
    w.jobs.flows_changed |= fabric.flows > first
    run.network = best_time if domains > 1 and not w.sched.as_recorded else 1.0
    count_slowdown(w, run, 1.0)


@kernel
def unroute(w: World, r: int) -> None:
    """Remove the flows of a run that ends."""
    fabric, kept = w.fabric[0], 0
    count_slowdown(w, w.running[r], -1.0)
    for f in range(fabric.flows):
        if w.flow[f].run != r:
            if kept < f:
                w.flow[kept] = w.flow[f]
            kept += 1
    w.jobs.flows_changed |= kept < fabric.flows
    fabric.flows = kept
