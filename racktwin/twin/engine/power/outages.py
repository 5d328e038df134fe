"""Units failing and coming back: by plan, by chance or by overload. Batteries and tanks running down."""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import (
    BATTERY_EMPTY,
    FUEL_OUT,
    OVERLOADED,
    PDU,
    SERVER_BACK,
    SERVER_OUT,
    STAGES,
    TAKEN_OUT,
    UNIT_DOWN,
    UNIT_TRIPPED,
    UNIT_UP,
    UPS,
)
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.power.flow import generator_l_per_s
from racktwin.twin.engine.power.switching import rewire
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, fail_by_chance, is_up
from racktwin.twin.engine.state import World
from racktwin.twin.physics.electrical import battery_runtime_s, overload_tolerated_s

_COOL_OFF_S = 600.0
"""A unit forgets an overload that nearly tripped it in this long."""


@inlined
def _follow_plan(w: World) -> None:
    site = w.site
    while site.next_planned < len(w.planned) and w.planned[site.next_planned].time_s <= site.now_s:
        event = w.planned[site.next_planned]
        site.next_planned += 1
        if event.unit >= 0:
            w.unit[event.unit].holds += event.change
            log(w, UNIT_DOWN if event.change > 0 else UNIT_UP, event.unit, 0.0)
            continue
        w.server[event.server].holds += event.change
        log(w, SERVER_OUT if event.change > 0 else SERVER_BACK, event.server, 0.0)
        if w.server[event.server].holds > 0:
            switch_off(w, event.server, event.server + 1, TAKEN_OUT)
        else:
            switch_on(w, event.server, TAKEN_OUT)


@kernel
def apply_unit_events(w: World) -> None:
    """Apply every failure, repair and planned change that is due, and switch the site over."""
    site = w.site
    _follow_plan(w)
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.broken and unit.back_s <= site.now_s:
            unit.broken = 0
            draw_unit_failure(site, w.unit, w.side, u)
            log(w, UNIT_UP, u, 0.0)
        elif not unit.broken and unit.fail_s <= site.now_s:
            first, end = fail_by_chance(site, w.unit, w.side, u)
            for other in range(first, end):
                log(w, UNIT_DOWN, other, 0.0)
    site.changed_s = site.now_s
    rewire(w)


@inlined
def is_strained(site: Record, sides: Record) -> bool:
    """Say whether anything is overloaded, draining or recharging; in most steps nothing is."""
    strained = site.overloaded != 0
    for a in range(len(sides)):
        side = sides[a]
        strained |= side.battery_w != 0.0 or side.on_generator != 0
        for stage in range(PDU):
            strained |= side.load_w[stage] > side.up[stage] * side.rating_w[stage] > 0.0
        strained |= side.load_w[PDU] > side.safe_pdu_w
    return strained


@inlined
def _load_share(w: World, unit: Record) -> float:
    side = w.side[unit.place]
    if unit.kind != PDU:
        return side.load_w[unit.kind] / (side.up[unit.kind] * side.rating_w[unit.kind])
    load_w = 0.0
    for g in range(len(w.group)):
        group = w.group[g]
        if group.block == unit.covers and (group.sides >> unit.place) & 1:
            load_w += 0.5 * group.it_w if group.sides == 3 else group.it_w
    return load_w / side.rating_w[PDU]


@kernel
def bear_strain(w: World, dt_s: float) -> None:
    """Drain or charge batteries, burn fuel, and trip the units that have been overloaded too long."""
    site = w.site
    for a in range(len(w.side)):
        side = w.side[a]
        if side.battery_w > 0.0:
            load_share = side.load_w[UPS] / (side.up[UPS] * side.rating_w[UPS])
            side.charge = max(side.charge - dt_s / battery_runtime_s(load_share, site.battery_s, site.peukert), 0.0)
            if side.charge <= 1e-9:
                side.charge, site.unit_event_s = 0.0, site.now_s
                log(w, BATTERY_EMPTY, a, 0.0)
        elif side.battery_w < 0.0:
            side.charge += (1.0 - side.charge) * min(-side.battery_w * dt_s / side.owed_j, 1.0)
        side.owed_j += side.battery_w * dt_s
        side.owed_j = side.owed_j if side.owed_j > 1e-3 else 0.0
        if side.on_generator:
            side.fuel_l = max(side.fuel_l - generator_l_per_s(side) * dt_s, 0.0)
            if side.fuel_l <= 1e-9:
                side.fuel_l, site.unit_event_s = 0.0, site.now_s
                log(w, FUEL_OUT, a, 0.0)
        elif side.mains:
            side.fuel_l = side.tank_l

    site.overloaded = 0
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.kind >= STAGES or not is_up(unit):
            continue
        load_share = _load_share(w, unit)
        tolerated_s = overload_tolerated_s(load_share, w.side[unit.place].overload_s[unit.kind])
        if tolerated_s == math.inf:
            unit.stress = max(unit.stress - dt_s / _COOL_OFF_S, 0.0)
        else:
            if unit.stress == 0.0:
                log(w, OVERLOADED, u, load_share)
            unit.stress += dt_s / tolerated_s
        if unit.stress >= 1.0:
            unit.stress, unit.broken, unit.back_s = 0.0, 1, site.now_s + site.trip_reset_s
            site.unit_event_s = site.now_s
            log(w, UNIT_TRIPPED, u, load_share)
        site.overloaded |= unit.stress > 0.0
