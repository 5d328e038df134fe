"""Which units run, and so which racks, pumps and fans have power."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.engine.codes import (
    CAP_OFF,
    CAP_ON,
    CDU,
    CHILLER,
    CHILLERS_READY,
    COOLING_DARK,
    COOLING_LIVE,
    CRAH,
    GENERATOR,
    LOOP_PUMP,
    NO_START,
    ON_BATTERY,
    ON_GENERATOR,
    ON_MAINS,
    PDU,
    PUMP,
    RACKS_DARK,
    RACKS_LIVE,
    STAGES,
    SWITCH,
    TOWER,
    TRANSFORMER,
    UNPOWERED,
    UPS,
    UTILITY,
)
from racktwin.twin.engine.events import log, uniform
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, is_up, refuses_call
from racktwin.twin.engine.state import World

_FIRST_START_STREAM = 8


@inlined
def _count_stages(w: World) -> None:
    for a in range(len(w.side)):
        for stage in range(STAGES):
            w.side[a].up[stage] = 0
    for u in range(len(w.unit)):
        if w.unit[u].kind < STAGES and is_up(w.unit[u]):
            w.side[w.unit[u].place].up[w.unit[u].kind] += 1


@inlined
def _call_generators(w: World, a: int, called: int) -> None:
    site, side = w.site, w.side[a]
    side.called, side.generator_ready_s = called, site.now_s + site.generator_start_s
    if site.plant_faults:
        side.generator_ready_s += site.generator_late_s * uniform(site.seed, _FIRST_START_STREAM + a, int(site.now_s))
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.place != a or (unit.kind != GENERATOR and unit.kind != SWITCH) or not is_up(unit):
            continue
        if called and refuses_call(site, w.unit, u):
            side.up[unit.kind] -= 1
            log(w, NO_START, u, 0.0)
        elif unit.kind == GENERATOR:
            draw_unit_failure(site, w.unit, w.side, u)


@inlined
def _switch_side(w: World, a: int) -> None:
    site, side = w.site, w.side[a]
    was = (side.bus, side.on_generator, side.output)
    side.mains = side.up[UTILITY] > 0 and side.up[TRANSFORMER] > 0
    if side.called == side.mains:
        _call_generators(w, a, 1 - side.mains)
    running = side.called and site.now_s >= side.generator_ready_s and side.up[GENERATOR] > 0 and side.fuel_l > 0.0
    side.on_generator = running and side.up[SWITCH] > 0
    side.bus = side.on_generator or (side.mains and side.up[SWITCH] > 0)
    side.output = (side.up[UPS] > 0 and (side.bus or side.charge > 0.0)) or (site.bypass and side.bus)
    if side.bus and (not was[0] or was[1] != side.on_generator):
        log(w, ON_GENERATOR if side.on_generator else ON_MAINS, a, side.charge)
    elif side.output and not side.bus and (was[0] or not was[2]):
        log(w, ON_BATTERY, a, side.charge)

    # Each block has its own PDU. Working spares stand in for the first blocks whose own has failed.
    side.blocks, spare = 0, -1
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.kind == PDU and unit.place == a:
            unit.covers = unit.number if unit.number < unit.needed and is_up(unit) else -1
            spare = u - unit.number + unit.needed if unit.number == 0 else spare
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if unit.kind != PDU or unit.place != a or unit.number >= unit.needed:
            continue
        covered = is_up(unit)
        while not covered and spare < len(w.unit) and w.unit[spare].kind == PDU and w.unit[spare].place == a:
            covered = is_up(w.unit[spare])
            w.unit[spare].covers = unit.number if covered else -1
            spare += 1
        side.blocks |= (1 if covered and side.output else 0) << unit.number


@inlined
def _feed_groups(w: World) -> None:
    site = w.site
    was_w, site.unpowered_w = site.unpowered_w, 0.0
    for g in range(len(w.group)):
        group, sides = w.group[g], 0
        for a in range(len(w.side)):
            # With one cord each, blocks of racks take the sides in turn.
            if group.dual_corded or a == group.block % len(w.side):
                sides |= ((w.side[a].blocks >> group.block) & 1) << a
        if group.sides and not sides:
            switch_off(w, group.first, group.end, UNPOWERED)
        elif sides and not group.sides:
            for s in range(group.first, group.end):
                switch_on(w, s, UNPOWERED)
        group.sides = sides
        site.unpowered_w += 0.0 if sides else max(group.usual_w, 1.0)
    if site.unpowered_w != was_w:
        log(w, RACKS_DARK if site.unpowered_w > was_w else RACKS_LIVE, 0, abs(site.unpowered_w - was_w) / 1000.0)


@inlined
def _feed_cooling(w: World, bus: int, output: int) -> None:
    site = w.site
    if bus != site.cooling_live:
        log(w, COOLING_LIVE if bus else COOLING_DARK, 0, 0.0)
        site.cooling_live, site.chillers_ready = bus, 0
        site.chillers_ready_s = site.now_s + site.chiller_restart_s if bus else math.inf
    if not site.chillers_ready and site.now_s >= site.chillers_ready_s:
        site.chillers_ready, site.chillers_ready_s = 1, math.inf
        log(w, CHILLERS_READY, 0, 0.0)
    for loop in (w.loop[0], w.loop[1]):
        loop.chillers_up, loop.tower_share, loop.pump_share = 0, 0.0, 0.0
    for h in range(len(w.hall)):
        w.hall[h].crah_share = w.hall[h].cdu_share = w.hall[h].pump_share = 0.0
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if not is_up(unit):
            continue
        if unit.kind == CHILLER:
            w.loop[unit.place].chillers_up += site.chillers_ready
        elif unit.kind == TOWER:
            w.loop[unit.place].tower_share += bus / unit.needed
        elif unit.kind == LOOP_PUMP:
            w.loop[unit.place].pump_share += (output if site.loop_pumps_on_ups else bus) / unit.needed
        elif unit.kind == CRAH:
            w.hall[unit.place].crah_share += (output if site.crahs_on_ups else bus) / unit.needed
        elif unit.kind == CDU:
            w.hall[unit.place].cdu_share += 1.0 / unit.needed
        elif unit.kind == PUMP:
            w.hall[unit.place].pump_share += (output if site.pumps_on_ups else bus) / unit.needed


@kernel
def rewire(w: World) -> None:
    """Work out the whole site's supply again, after any unit, battery, tank or timer changed."""
    site = w.site
    _count_stages(w)
    bus = output = on_battery = 0
    site.unit_event_s = w.planned[site.next_planned].time_s if site.next_planned < len(w.planned) else math.inf
    for a in range(len(w.side)):
        _switch_side(w, a)
        side = w.side[a]
        bus, output = bus | side.bus, output | side.output
        on_battery |= 1 if side.output and not side.bus else 0
        if side.called and side.generator_ready_s > site.now_s:
            site.unit_event_s = min(site.unit_event_s, side.generator_ready_s)
    _feed_groups(w)
    _feed_cooling(w, bus, output)
    site.on_battery = on_battery
    emergency = 1 if on_battery and not bus and site.emergency_cap < 1.0 else 0
    if emergency != site.emergency:
        site.emergency = emergency
        log(w, CAP_ON if emergency else CAP_OFF, 0, site.emergency_cap)
    site.unit_event_s = min(site.unit_event_s, site.chillers_ready_s)
    for u in range(len(w.unit)):
        site.unit_event_s = min(site.unit_event_s, w.unit[u].back_s if w.unit[u].broken else w.unit[u].fail_s)
