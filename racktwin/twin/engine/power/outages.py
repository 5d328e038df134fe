"""Units failing and coming back: by schedule, by chance or by overload."""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Records
from racktwin.twin.codes import PDU, STAGES
from racktwin.twin.engine.constants import (
    LINKS_CHANGED,
    OVERLOADED,
    SERVER_BACK,
    SERVER_OUT,
    TAKEN_OUT,
    UNIT_DOWN,
    UNIT_TRIPPED,
    UNIT_UP,
)
from racktwin.twin.engine.events import log
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.power.battery import update_battery
from racktwin.twin.engine.power.generators import burn_fuel
from racktwin.twin.engine.power.switching import resolve_power_topology
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, fail_by_chance, is_up
from racktwin.twin.engine.state.power import Power, Side
from racktwin.twin.engine.state.reliability import Unit
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.electrical import overload_tolerated_s

_COOL_OFF_S = 600.0
"""A unit forgets an overload that nearly tripped it in this long."""


@inlined
def _follow_schedule(w: World) -> None:
    faults = w.faults
    while (
        faults.next_scheduled < len(w.fault_schedule)
        and w.fault_schedule[faults.next_scheduled].time_s <= w.clock.now_s
    ):
        event = w.fault_schedule[faults.next_scheduled]
        faults.next_scheduled += 1
        if event.unit >= 0:
            w.unit[event.unit].scheduled_faults += event.change
            log(w, UNIT_DOWN if event.change > 0 else UNIT_UP, event.unit, 0.0)
            continue
        if event.server < 0:
            w.switch[event.switch].working, w.jobs.flows_changed = event.working, 1
            log(w, LINKS_CHANGED, event.switch - w.fabric[0].first_leaf, event.working)
            continue
        w.server[event.server].scheduled_faults += event.change
        log(w, SERVER_OUT if event.change > 0 else SERVER_BACK, event.server, 0.0)
        if w.server[event.server].scheduled_faults > 0:
            switch_off(w, event.server, event.server + 1, TAKEN_OUT)
        else:
            switch_on(w, event.server, TAKEN_OUT)


@kernel
def apply_unit_events(w: World) -> None:
    """Apply every failure, repair and planned change that is due, and switch the site over."""
    clock = w.clock
    _follow_schedule(w)
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.broken and unit.back_s <= clock.now_s:
            unit.broken = 0
            draw_unit_failure(clock, w.faults, w.unit, w.side, u)
            log(w, UNIT_UP, u, 0.0)
        elif not unit.broken and unit.fail_s <= clock.now_s:
            first, end = fail_by_chance(clock, w.faults, w.unit, w.side, u)
            for other in range(first, end):
                log(w, UNIT_DOWN, other, 0.0)
    clock.last_switching_s = clock.now_s
    resolve_power_topology(w)


@inlined
def needs_power_update(power: Power, sides: Records[Side]) -> bool:
    """Say whether anything is overloaded, on generator, discharging or recharging; in most steps nothing is."""
    needed = power.overloaded != 0
    for a in range(len(sides)):
        side = sides[a]
        needed |= side.battery_w != 0.0 or side.on_generator != 0
        for stage in range(PDU):
            needed |= side.load_w[stage] > side.up[stage] * side.rating_w[stage] > 0.0
        needed |= 2.0 * side.load_w[PDU] > side.safe_pdu_w
    return needed


@inlined
def _load_share(w: World, unit: Unit) -> float:
    side = w.side[unit.place]
    if unit.kind != PDU:
        return side.load_w[unit.kind] / (side.up[unit.kind] * side.rating_w[unit.kind])
    load_w = 0.0
    for g in range(len(w.group)):
        group = w.group[g]
        if group.block == unit.covers and (group.sides >> unit.place) & 1:
            feed = w.feed[group.pdu_feed]
            peak_w = group.it_w * (1.0 + feed.swing_w / max(feed.wall_w, 1.0))
            load_w += 0.5 * peak_w if group.sides == 3 else peak_w
    return load_w / side.rating_w[PDU]


@kernel
def update_backup_and_overloads(w: World, dt_s: float) -> None:
    """Discharge or charge batteries, burn fuel, and trip the units that have been overloaded too long."""
    clock, power, faults = w.clock, w.power, w.faults
    for a in range(len(w.side)):
        update_battery(w, a, dt_s)
        burn_fuel(w, a, dt_s)

    power.overloaded = 0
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
            unit.stress, unit.broken, unit.back_s = 0.0, 1, clock.now_s + power.trip_reset_s
            faults.unit_event_s = clock.now_s
            w.meter.breaker_trips += 1.0
            log(w, UNIT_TRIPPED, u, load_share)
        power.overloaded |= unit.stress > 0.0
