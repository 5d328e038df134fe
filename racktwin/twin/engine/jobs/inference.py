"""Load that is not queued: inference, which must be served, and a load given as a share of all GPUs.

Inference takes whole servers of the first pool, and fills all but the last. It prefers idle servers,
and otherwise pre-empts batch jobs, which keep their work.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import AWAKE, INFERENCE, MILLI_PER_GPU, PREEMPTED, PRETRAIN, SERVING
from racktwin.twin.engine.jobs.occupancy import capped, next_in_row, refresh, set_state
from racktwin.twin.engine.jobs.running import stop_jobs_on
from racktwin.twin.engine.state import World


@inlined
def cell(w: World, time_s: float) -> int:
    """Return the cell of the inputs that holds a time. Past their end, the last cell stands."""
    return min(max(int(time_s / w.site.cell_s + 1e-9), 0), len(w.outside) - 1)


@inlined
def _load_server(w: World, s: int, gpus: float, evenly: bool, dynamic_w: float, headroom_w: float) -> None:
    server = w.server[s]
    count = w.pool[server.pool].gpus
    for gpu in range(count):
        part = gpus / count if evenly else min(max(gpus - gpu, 0.0), 1.0)
        server.milli_gpus[gpu] = math.ceil(part * MILLI_PER_GPU - 1e-6)
        server.dynamic_w[gpu] = part * dynamic_w
        server.headroom_w[gpu] = headroom_w if part > 0.0 else 0.0
    w.site.serving_gpus += gpus - server.serving_gpus
    server.serving_gpus = gpus
    refresh(w, s)


@inlined
def leave_service(w: World, s: int) -> None:
    """Take a server off the stack of those that serve, before its state changes."""
    site, server = w.site, w.server[s]
    site.serving_gpus -= server.serving_gpus
    server.serving_gpus = 0.0
    site.service_s = site.now_s
    if site.top_serving == s:
        site.top_serving = server.next_serving
        return
    above = site.top_serving
    while above >= 0 and w.server[above].next_serving != s:
        above = w.server[above].next_serving
    if above >= 0:
        w.server[above].next_serving = server.next_serving


@inlined
def _emptiest_server(w: World, pool: Record) -> int:
    for row in range(pool.gpus, 0, -1):
        if pool.count[row] > 0:
            return next_in_row(w, row, pool.first, pool.end)
    for s in range(pool.end - 1, pool.first - 1, -1):
        if w.server[s].state == AWAKE:
            return s
    return -1


@inlined
def _serve_inference(w: World, demand_gpus: float, reload: bool) -> None:
    site, pool = w.site, w.pool[0]
    speed, dynamic_w, headroom_w = capped(site, pool, INFERENCE, site.inference_power_share)
    needed = demand_gpus / (speed * pool.speed)
    s = site.top_serving if reload else -1
    while s >= 0:
        _load_server(w, s, w.server[s].serving_gpus, False, dynamic_w, headroom_w)
        s = w.server[s].next_serving
    while abs(needed - site.serving_gpus) > 1e-6:
        s = site.top_serving
        held = w.server[s].serving_gpus if s >= 0 else 0.0
        wanted = held + needed - site.serving_gpus
        if s >= 0 and wanted <= 1e-6:
            leave_service(w, s)
            set_state(w, s, AWAKE)
        elif s >= 0 and (wanted < held or held < pool.gpus):
            _load_server(w, s, min(wanted, pool.gpus), False, dynamic_w, headroom_w)
        else:
            s = _emptiest_server(w, pool)
            if s < 0:
                break
            if w.server[s].free < pool.gpus:
                stop_jobs_on(w, s, s + 1, PREEMPTED)
            set_state(w, s, SERVING)
            w.server[s].next_serving, site.top_serving = site.top_serving, s
    site.serving_short_gpus = max(needed - site.serving_gpus, 0.0) * speed * pool.speed
    site.served_gpus = demand_gpus - site.serving_short_gpus


@inlined
def _hold_load(w: World, it_load: float, reload: bool) -> None:
    site = w.site
    if it_load == site.it_load and not reload:
        return
    site.it_load, site.served_gpus, site.serving_short_gpus = it_load, 0.0, 0.0
    for p in range(len(w.pool)):
        pool = w.pool[p]
        speed, dynamic_w, headroom_w = capped(site, pool, PRETRAIN, it_load)
        for s in range(pool.first, pool.end):
            if w.server[s].state == AWAKE:
                set_state(w, s, SERVING)
            if w.server[s].state == SERVING:
                _load_server(w, s, it_load * pool.gpus, True, dynamic_w / max(it_load, 1e-12), headroom_w)
                site.served_gpus += it_load * pool.gpus * speed * pool.speed
            else:
                site.serving_short_gpus += it_load * pool.gpus * speed * pool.speed


@kernel
def serve(w: World, reload: bool) -> None:
    """Follow the inputs' demand. `reload` says that caps or the set of working servers changed."""
    site = w.site
    now = cell(w, site.begun_s if site.blind else site.now_s)
    if w.outside[now].it_load >= 0.0:
        _hold_load(w, w.outside[now].it_load, reload or site.it_load < 0.0)
    else:
        _serve_inference(w, w.outside[now].inference_gpus, reload)
    site.service_s = (now + 1) * site.cell_s if now + 1 < len(w.outside) and not site.blind else math.inf
