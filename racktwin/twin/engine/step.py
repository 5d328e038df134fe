"""The engine's entry points: start worlds, and advance them."""

import math

from racktwin.jit import by_reference, inline_ir, inlined, jit_entry
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import COLD, GPU_C, MEAN_C, WARM
from racktwin.twin.engine.jobs.arrivals import carry_in_jobs
from racktwin.twin.engine.jobs.event_loop import run_jobs
from racktwin.twin.engine.jobs.inference import cell
from racktwin.twin.engine.jobs.occupancy import publish_loads, refresh, settle_loads
from racktwin.twin.engine.jobs.prefetch import prefetch_after
from racktwin.twin.engine.jobs.run_out import begin_drain, drain_until_s
from racktwin.twin.engine.metering import charge_jobs, meter_step
from racktwin.twin.engine.power.flow import generator_l_per_s
from racktwin.twin.engine.power.outages import apply_unit_events, bear_strain, is_strained
from racktwin.twin.engine.power.switching import rewire
from racktwin.twin.engine.reliability.server_failures import draw_next_failure
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure
from racktwin.twin.engine.state import World
from racktwin.twin.engine.thermal.solver import solve_step
from racktwin.twin.engine.thermal.throttling import slow_jobs, trip_and_restart

LONGEST_STEP_S = 900.0
_SECOND_BY_SECOND_S = 120.0
_SETTLING_S, _SETTLING_STEP_S = 1800.0, 10.0
"""After a unit changes state the engine steps by the second, then by ten, and then as asked."""
_STEADY_S = 1e5
_TINY_S = 1e-6


@inlined
def _read_outside(w: World, start_s: float, stop_s: float) -> None:
    """Take the inputs' means over a span."""
    site = w.site
    if site.blind:
        return
    first, last = cell(w, start_s), cell(w, max(stop_s - _TINY_S, start_s))
    site.dry_bulb_c = site.wet_bulb_c = site.carbon_g_per_kwh = site.price_per_mwh = 0.0
    site.limit_kw = w.outside[first].limit_kw
    for at in range(first, last + 1):
        weight = 1.0
        if last > first:
            from_s, to_s = max(at * site.cell_s, start_s), stop_s if at == last else (at + 1) * site.cell_s
            weight = (to_s - from_s) / (stop_s - start_s)
        site.dry_bulb_c += weight * w.outside[at].dry_bulb_c
        site.wet_bulb_c += weight * w.outside[at].wet_bulb_c
        site.carbon_g_per_kwh += weight * w.outside[at].carbon_g_per_kwh
        site.price_per_mwh += weight * w.outside[at].price_per_mwh


@inlined
def _longest_step_s(w: World) -> float:
    site, since_s = w.site, w.site.now_s - w.site.changed_s
    if site.on_battery or site.overloaded or since_s < _SECOND_BY_SECOND_S:
        return 1.0
    step_s = _SETTLING_STEP_S if since_s < _SETTLING_S else site.longest_step_s
    for a in range(len(w.side)):
        if w.side[a].on_generator:
            step_s = min(step_s, max(w.side[a].fuel_l / generator_l_per_s(w.side[a]), 1.0))
    return step_s


@inline_ir
def _begin(w: World) -> None:
    """Turn a blank world at its start time into one with jobs running and temperatures settled."""
    site = w.site
    site.step_start_s = site.counted_s = site.begun_s = site.now_s
    for s in range(len(w.server)):
        refresh(w, s)
        w.chip[GPU_C, s] = w.chip[MEAN_C, s] = w.control.supply_air_c
    for h in range(len(w.hall)):
        w.hall[h].inlet_c = w.hall[h].mass_c = w.control.supply_air_c
        w.hall[h].coolant_c = w.control.liquid_supply_c
    w.loop[COLD].supply_c = w.loop[COLD].target_c = w.control.chilled_water_c
    w.loop[WARM].supply_c = w.loop[WARM].target_c = w.control.liquid_supply_c
    for u in range(len(w.unit)):
        draw_unit_failure(site, w.unit, w.side, u)
    rewire(w)
    draw_next_failure(site, len(w.server))
    site.service_s = site.now_s if site.has_service else math.inf
    carry_in_jobs(w)
    run_jobs(w, site.now_s + _TINY_S)
    site.now_s = site.counted_s = site.begun_s
    publish_loads(w, _STEADY_S)
    _read_outside(w, site.now_s, site.now_s)
    for dt_s in (LONGEST_STEP_S, _STEADY_S, _STEADY_S):
        solve_step(w, dt_s)
    for g in range(len(w.group)):
        w.group[g].usual_w = w.group[g].it_w
    meter_step(w, _TINY_S)
    site.usage_length = 0


@inline_ir
def _advance(w: World, end_s: float) -> None:
    site = w.site
    while site.now_s < end_s:
        start_s = site.step_start_s = site.now_s
        if site.unit_event_s <= start_s:
            apply_unit_events(w)
        stop_s = min(start_s + _longest_step_s(w), max(site.unit_event_s, start_s + _TINY_S))
        run_jobs(w, end_s if stop_s > end_s - _TINY_S else stop_s)
        dt_s = site.now_s - start_s
        publish_loads(w, dt_s)
        _read_outside(w, start_s, site.now_s)
        solve_step(w, dt_s)
        if len(w.ledger):
            charge_jobs(w, dt_s)
        site.step_start_s = site.now_s
        if is_strained(site, w.side):
            bear_strain(w, dt_s)
        meter_step(w, dt_s)
        if site.throttling or site.was_throttling:
            slow_jobs(w, dt_s)
        settle_loads(w)
        if site.throttling or site.overheated or site.max_inlet_c >= site.inlet_trip_c:
            trip_and_restart(w, dt_s)


@inline_ir
def _drain(w: World) -> None:
    begin_drain(w)
    until_s = w.site.now_s + 1.0
    while until_s > w.site.now_s:
        run_jobs(w, until_s)
        w.site.usage_length, until_s = 0, drain_until_s(w)


@jit_entry
def run_worlds(b: World, worlds: Record, step_s: float) -> None:
    """Advance these worlds of a batch by one step for each column of its meter.

    A script holds the controls for each of those steps. A step of zero starts the worlds, and a negative one drains
    them. All three share an entry point so that the engine is compiled once.
    """
    for i in worlds:
        prefetch_after(by_reference(b), i, step_s)
        for k in range(b.meter.shape[1]):
            if k < len(b.script):
                b.control[i] = b.script[k]
            w = by_reference(World(
                b.site[i], b.control[i], b.meter[i, k], b.pool[i], b.group[i], b.hall[i], b.loop[i], b.side[i],
                b.unit[i], b.server[i], b.load[i], b.chip[i], b.index[i], b.queue[i], b.inbox[i], b.run[i],
                b.end_s[i], b.share[i], b.due[i], b.usage[i], b.ledger[i], b.server_ledger[i], b.log[i], b.scratch,
                b.bench, b.trace, b.outside, b.planned, b.script,
            ))  # fmt: skip
            if step_s > 0.0:
                _advance(w, w.site.now_s + step_s)
            elif step_s == 0.0:
                _begin(w)
            else:
                _drain(w)
