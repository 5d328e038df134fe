"""Random server failures and their repairs.

Candidates arrive at a ceiling rate from the world's own stream, and each is accepted by the server's
hazard (thinning; Lewis and Shedler 1979). Two controllers thus meet the same candidates, and differ
only in those that one's heat lets through.
"""

import math

from racktwin.jit import inlined, jit_entry, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import ASLEEP, BROKEN, FAULT, GPU_C, MENDED, OFF, REPAIR_POINTS, SERVER_FAILED
from racktwin.twin.engine.events import log, uniform, wait_s
from racktwin.twin.engine.jobs.running import stop_jobs_on
from racktwin.twin.engine.jobs.server_states import switch_off
from racktwin.twin.engine.state import World, record
from racktwin.twin.physics.reliability import heat_hazard_factor

HAZARD_CEILING = 4.0
"""Heat raises a server's hazard at most this many times."""
_WAIT, _SERVER, _CAUSE, _ACCEPT, _REPAIR = range(5)

CANDIDATE = record("time_s hazard repair_s", "server cause")
"""A failure that will happen if heat has raised its server's rate by more than the factor `hazard`."""


@inlined
def draw_next_failure(site: Record, servers: int) -> None:
    """Set the time of the next candidate failure."""
    site.failure_draws += 1
    wear = 1.0 + site.wear_per_s * (site.age_s + site.now_s - site.begun_s)
    per_s = site.server_faults * servers * site.failures_per_server_s * HAZARD_CEILING * wear
    site.failure_s = site.now_s + wait_s(uniform(site.seed, _WAIT, site.failure_draws), per_s)


@inlined
def _repair_s(site: Record, draw: float) -> float:
    """Read the repair time off its quantiles, which are joined geometrically."""
    at = 1
    while at < REPAIR_POINTS - 1 and site.repair_quantile[at] < draw:
        at += 1
    along = (draw - site.repair_quantile[at - 1]) / (site.repair_quantile[at] - site.repair_quantile[at - 1])
    return site.repair_s[at - 1] * math.exp(along * math.log(site.repair_s[at] / site.repair_s[at - 1]))


@inlined
def _cause(site: Record, count: int) -> int:
    cause, left = 0, uniform(site.seed, _CAUSE, count) - site.cause_share[0]
    while left > 0.0 and cause < site.causes - 1:
        cause += 1
        left -= site.cause_share[cause]
    return cause


@jit_entry
def foresee(sites: Record, servers: int, candidates: Record) -> None:
    """Fill in the next candidates of a copy of a world's site record, which is used up."""
    site = sites[0]
    for at in range(len(candidates)):
        candidate, count = candidates[at], site.failure_draws
        candidate.time_s = site.now_s = site.failure_s
        candidate.server, candidate.cause = int(uniform(site.seed, _SERVER, count) * servers), _cause(site, count)
        candidate.hazard = uniform(site.seed, _ACCEPT, count) * HAZARD_CEILING
        candidate.repair_s = _repair_s(site, uniform(site.seed, _REPAIR, count))
        draw_next_failure(site, servers)


@kernel
def try_failure(w: World) -> None:
    """Accept or discard the candidate failure that is due."""
    site, count = w.site, w.site.failure_draws
    draw_next_failure(site, len(w.server))
    s = int(uniform(site.seed, _SERVER, count) * len(w.server))
    server = w.server[s]
    mended = server.care & MENDED
    server.care &= ~MENDED
    if mended or server.state == OFF or server.state == ASLEEP:
        return
    cause, hazard = _cause(site, count), 1.0
    if site.cause_heat[cause]:
        hazard = heat_hazard_factor(w.chip[GPU_C, s], site.heat_reference_c, site.heat_doubling_k)
    if uniform(site.seed, _ACCEPT, count) * HAZARD_CEILING > hazard:
        return
    site.cause_count[cause] += 1
    w.meter.server_failures += 1.0
    log(w, SERVER_FAILED, s, float(cause))
    if site.cause_repair[cause]:
        server.back_s = site.now_s + _repair_s(site, uniform(site.seed, _REPAIR, count))
        site.timer_s = min(site.timer_s, server.back_s)
        switch_off(w, s, s + 1, BROKEN)
    else:
        stop_jobs_on(w, s, s + 1, FAULT)
