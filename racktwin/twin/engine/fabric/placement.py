"""Choosing servers that are close in the fabric, by best fit, as Slurm's topology/tree plugin does."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import MILLI_PER_GPU
from racktwin.twin.engine.constants import ASLEEP, WAKING
from racktwin.twin.engine.state.world import World

_NONE = 1 << 30


@inlined
def _tightest(w: World, first: int, end: int, wanted: int) -> int:
    """Return the switch in [first, end) with the fewest candidates that are enough, or -1."""
    best, fewest = -1, _NONE
    for n in range(first, end):
        switch = w.switch[n]
        if wanted <= switch.below < fewest and not switch.taken:
            best, fewest = n, switch.below
    return best


@inlined
def _largest(w: World, first: int, end: int) -> int:
    best, most = -1, 0
    for n in range(first, end):
        if w.switch[n].below > most and not w.switch[n].taken:
            best, most = n, w.switch[n].below
    return best


@inlined
def _sum_upwards(w: World) -> None:
    for n in range(len(w.switch) - 1):
        w.switch[w.switch[n].parent].below += w.switch[n].below


@inlined
def most_idle(w: World) -> tuple[int, int, int]:
    """Return the most servers without a job, awake or not, in one NVLink domain, on one leaf and in one pod."""
    fabric, in_domain, on_leaf, in_pod = w.fabric[0], 1, 1, 1
    for s in range(w.cluster.gpu_servers):
        server = w.server[s]
        idle = server.free == w.pool[server.pool].gpus or server.status == ASLEEP or server.status == WAKING
        w.switch[w.switch_of[s]].below += idle
    _sum_upwards(w)
    for n in range(len(w.switch)):
        below, w.switch[n].below = w.switch[n].below, 0
        in_domain = max(in_domain, below if w.switch[n].nvlink_servers else 0)
        on_leaf = max(on_leaf, below if n < fabric.first_pod else 0)
        in_pod = max(in_pod, below if n < len(w.switch) - 1 else 0)
    return in_domain, on_leaf, in_pod


@kernel
def keep_close(w: World, candidates: int, wanted: int) -> None:
    """Move `wanted` of the candidates in `World.ranked` to its front, under as low and as few switches as can be.

    The job goes under the lowest switch that has room, and among those under the fullest. Below that it takes whole
    switches from the emptiest down, and the rest from the fullest that holds it.
    """
    fabric, core = w.fabric[0], len(w.switch) - 1
    for at in range(candidates):
        w.switch[w.switch_of[w.ranked[at].server]].below += 1
    _sum_upwards(w)
    n, first = -1, 0
    for end in (fabric.first_leaf, fabric.first_pod, core, core + 1):
        n, first = _tightest(w, first, end, wanted) if n < 0 else n, end
    several = n >= fabric.first_leaf
    while n >= fabric.first_leaf:
        first, end = w.switch[n].first_child, w.switch[n].end_child
        n = _tightest(w, first, end, wanted)
        if n < 0:
            whole = w.switch[_largest(w, first, end)]
            n, whole.taken, wanted = whole.parent, whole.below, wanted - whole.below
    last, chosen = n, 0
    for n in range(core - 1 if several else -1, -1, -1):
        if w.switch[w.switch[n].parent].taken:
            w.switch[n].taken = w.switch[n].below
    w.switch[last].taken = wanted
    for at in range(candidates):
        domain = w.switch[w.switch_of[w.ranked[at].server]]
        if domain.taken:
            w.ranked[chosen].server, domain.taken, chosen = w.ranked[at].server, domain.taken - 1, chosen + 1
            if not (several or domain.taken):
                break
    for n in range(core + 1):
        w.switch[n].below = w.switch[n].taken = 0


@inlined
def use_recorded_servers(w: World, job: int, p: int) -> int:
    """Put the servers that a job is known to run on in `World.ranked`, if they have room. Return how many, or 0."""
    traffic = w.traffic[job]
    for at in range(traffic.servers):
        s = w.recorded_server[traffic.first_server + at]
        if w.server[s].pool != p or MILLI_PER_GPU * w.server[s].free * traffic.servers < w.trace[job].milli_gpus:
            return 0
        w.ranked[at].server = s
    return traffic.servers
