"""Load that is not queued: inference, which must be served, and a load given as a share of all GPUs and CPU nodes.

Inference takes whole servers of the first pool, and fills all but the last. It prefers idle servers,
and otherwise pre-empts batch jobs, which keep their work.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import INFERENCE, PRETRAIN
from racktwin.twin.engine.constants import AWAKE, DISPLACED, SERVING, SERVING_CLASS
from racktwin.twin.engine.jobs.occupancy import capped, count_class_gpus, next_in_row, refresh, set_state
from racktwin.twin.engine.jobs.stopping import stop_jobs_on
from racktwin.twin.engine.state.servers import Pool
from racktwin.twin.engine.state.world import World


@inlined
def cell(w: World, time_s: float) -> int:
    """Return the cell of the inputs that holds a time. Past their end, the last cell stands."""
    return min(max(int(time_s / w.clock.cell_s + 1e-9), 0), len(w.exogenous) - 1)


@inlined
def _load_server(w: World, s: int, gpus: float, evenly: bool, dynamic_w: float, headroom_w: float) -> None:
    server = w.server[s]
    count, units = w.pool[server.pool].gpus, w.pool[server.pool].units
    whole = int(gpus) if w.jobs.classed and not evenly else 0
    if w.jobs.classed:
        w.class_gpus[s] = 0
        count_class_gpus(w, s, SERVING_CLASS, whole)
    for gpu in range(count):
        part = gpus / count if evenly else min(max(gpus - gpu, 0.0), 1.0)
        server.milli_gpus[gpu] = math.ceil(part * units - 1e-6)
        server.dynamic_w[gpu] = part * dynamic_w if gpu >= whole else 0.0
        server.headroom_w[gpu] = headroom_w if part > 0.0 and gpu >= whole else 0.0
    if s < w.cluster.gpu_servers:
        w.inference.serving_gpus += gpus - server.serving_gpus
        server.serving_gpus = gpus
    refresh(w, s)


@inlined
def stop_serving(w: World, s: int) -> None:
    """Take a server off the stack of those that serve, before its state changes."""
    inference = w.inference
    server = w.server[s]
    inference.serving_gpus -= server.serving_gpus
    server.serving_gpus = 0.0
    inference.update_s = w.clock.now_s
    if inference.top_server == s:
        inference.top_server = server.next_serving
        return
    above = inference.top_server
    while above >= 0 and w.server[above].next_serving != s:
        above = w.server[above].next_serving
    if above >= 0:
        w.server[above].next_serving = server.next_serving


@inlined
def _emptiest_server(w: World, pool: Pool) -> int:
    for row in range(pool.gpus, 0, -1):
        if pool.count[row] > 0:
            return next_in_row(w, row, pool.first, pool.end)
    for s in range(pool.end - 1, pool.first - 1, -1):
        if w.server[s].status == AWAKE:
            return s
    return -1


@inlined
def _serve_inference(w: World, demand_gpus: float, reload: bool) -> None:
    inference = w.inference
    pool = w.pool[0]
    speed, dynamic_w, headroom_w = capped(w.jobs, pool, INFERENCE, inference.power_share)
    needed = demand_gpus / (speed * pool.speed)
    s = inference.top_server if reload else -1
    while s >= 0:
        _load_server(w, s, w.server[s].serving_gpus, False, dynamic_w, headroom_w)
        s = w.server[s].next_serving
        # Full servers that are in their class have followed the cap already.
        if s >= 0 and w.jobs.classed and w.class_gpus[s]:
            break
    while abs(needed - inference.serving_gpus) > 1e-6:
        s = inference.top_server
        held = w.server[s].serving_gpus if s >= 0 else 0.0
        wanted = held + needed - inference.serving_gpus
        if s >= 0 and wanted <= 1e-6:
            stop_serving(w, s)
            set_state(w, s, AWAKE)
        elif s >= 0 and (wanted < held or held < pool.gpus):
            _load_server(w, s, min(wanted, pool.gpus), False, dynamic_w, headroom_w)
        else:
            s = _emptiest_server(w, pool)
            if s < 0:
                break
            if w.server[s].free < pool.gpus:
                stop_jobs_on(w, s, s + 1, DISPLACED)
            set_state(w, s, SERVING)
            w.server[s].next_serving, inference.top_server = inference.top_server, s
    inference.unserved_gpus = max(needed - inference.serving_gpus, 0.0) * speed * pool.speed
    inference.served_gpus = demand_gpus - inference.unserved_gpus


@inlined
def _hold_load(w: World, it_load: float, reload: bool) -> None:
    inference = w.inference
    if it_load == inference.it_load and not reload:
        return
    inference.it_load, inference.served_gpus, inference.unserved_gpus = it_load, 0.0, 0.0
    for p in range(len(w.pool)):
        pool = w.pool[p]
        speed, dynamic_w, headroom_w = capped(w.jobs, pool, PRETRAIN, it_load)
        speed = 0.0 if pool.cores else speed
        for s in range(pool.first, pool.end):
            if w.server[s].status == AWAKE:
                set_state(w, s, SERVING)
            if w.server[s].status == SERVING:
                _load_server(w, s, it_load * pool.gpus, True, dynamic_w / max(it_load, 1e-12), headroom_w)
                inference.served_gpus += it_load * pool.gpus * speed * pool.speed
            else:
                inference.unserved_gpus += it_load * pool.gpus * speed * pool.speed


@kernel
def serve(w: World, reload: bool) -> None:
    """Follow the inputs' demand. `reload` says that caps or the set of working servers changed."""
    clock = w.clock
    now = cell(w, clock.begun_s if clock.frozen_inputs else clock.now_s)
    if w.exogenous[now].it_load >= 0.0:
        _hold_load(w, w.exogenous[now].it_load, reload or w.inference.it_load < 0.0)
    else:
        _serve_inference(w, w.exogenous[now].inference_gpus, reload)
    w.inference.update_s = (
        (now + 1) * clock.cell_s if now + 1 < len(w.exogenous) and not clock.frozen_inputs else math.inf
    )
