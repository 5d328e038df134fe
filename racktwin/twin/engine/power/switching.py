"""Which units run, and so which racks, pumps and fans have power."""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import CDU, CHILLER, CRAH, LOOP_PUMP, PDU, PUMP, STAGES, TOWER
from racktwin.twin.engine.constants import (
    CAP_OFF,
    CAP_ON,
    CHILLERS_READY,
    COOLING_DARK,
    COOLING_LIVE,
    NO_START,
    ON_BATTERY,
    ON_GENERATOR,
    ON_MAINS,
    RACKS_DARK,
    RACKS_LIVE,
    UNPOWERED,
)
from racktwin.twin.engine.events import log, uniform
from racktwin.twin.engine.jobs.server_states import switch_off, switch_on
from racktwin.twin.engine.power.transfer_switch import answers_call, fails_on_demand, transfer, update_generator_call
from racktwin.twin.engine.reliability.unit_failures import is_up
from racktwin.twin.engine.state.world import World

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
def _call_generators(w: World, a: int) -> None:
    clock, faults, side = w.clock, w.faults, w.side[a]
    side.generator_ready_s = clock.now_s + w.power.generator_start_s
    if faults.plant_faults:
        side.generator_ready_s += faults.generator_late_s * uniform(
            faults.seed, _FIRST_START_STREAM + a, int(clock.now_s)
        )
    for u in range(len(w.unit)):
        unit = w.unit[u]
        if answers_call(unit, a) and is_up(unit) and fails_on_demand(clock, faults, w.unit, w.side, u):
            side.up[unit.kind] -= 1
            log(w, NO_START, u, 0.0)


@inlined
def _switch_side(w: World, a: int) -> None:
    side = w.side[a]
    was_live, was_on_generator, had_output = side.bus_live, side.on_generator, side.output_live
    if update_generator_call(side):
        _call_generators(w, a)
    transfer(side, w.clock.now_s >= side.generator_ready_s and side.fuel_l > 0.0, side.charge > 0.0, w.power.bypass)
    if side.bus_live and (not was_live or was_on_generator != side.on_generator):
        log(w, ON_GENERATOR if side.on_generator else ON_MAINS, a, side.charge)
    elif side.output_live and not side.bus_live and (was_live or not had_output):
        log(w, ON_BATTERY, a, side.charge)


@inlined
def _assign_pdus(w: World, a: int) -> None:
    """Each block has its own PDU. Working spares stand in for the first blocks whose own has failed."""
    side = w.side[a]
    side.live_blocks, spare = 0, -1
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
        side.live_blocks |= (1 if covered and side.output_live else 0) << unit.number


@inlined
def _feed_groups(w: World) -> None:
    power = w.power
    was_w, power.unpowered_w = power.unpowered_w, 0.0
    for g in range(len(w.group)):
        group, sides = w.group[g], 0
        for a in range(len(w.side)):
            # With one cord each, blocks of racks take the sides in turn.
            if group.dual_corded or a == group.block % len(w.side):
                sides |= ((w.side[a].live_blocks >> group.block) & 1) << a
        if group.sides and not sides:
            switch_off(w, group.first, group.end, UNPOWERED)
        elif sides and not group.sides:
            for s in range(group.first, group.end):
                switch_on(w, s, UNPOWERED)
        group.sides = sides
        power.unpowered_w += 0.0 if sides else max(group.usual_w, 1.0)
    if power.unpowered_w != was_w:
        log(w, RACKS_DARK if power.unpowered_w > was_w else RACKS_LIVE, 0, abs(power.unpowered_w - was_w) / 1000.0)


@inlined
def _feed_cooling(w: World, bus: int, output: int) -> None:
    thermal, power = w.thermal, w.power
    if bus != thermal.cooling_live:
        log(w, COOLING_LIVE if bus else COOLING_DARK, 0, 0.0)
        thermal.cooling_live, thermal.chillers_ready = bus, 0
        thermal.chillers_ready_s = w.clock.now_s + thermal.chiller_restart_s if bus else math.inf
    if not thermal.chillers_ready and w.clock.now_s >= thermal.chillers_ready_s:
        thermal.chillers_ready, thermal.chillers_ready_s = 1, math.inf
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
            w.loop[unit.place].chillers_up += thermal.chillers_ready
        elif unit.kind == TOWER:
            w.loop[unit.place].tower_share += bus / unit.needed
        elif unit.kind == LOOP_PUMP:
            w.loop[unit.place].pump_share += (output if power.loop_pumps_on_ups else bus) / unit.needed
        elif unit.kind == CRAH:
            w.hall[unit.place].crah_share += (output if power.crahs_on_ups else bus) / unit.needed
        elif unit.kind == CDU:
            w.hall[unit.place].cdu_share += 1.0 / unit.needed
        elif unit.kind == PUMP:
            w.hall[unit.place].pump_share += (output if power.pumps_on_ups else bus) / unit.needed


@kernel
def resolve_power_topology(w: World) -> None:
    """Work out the whole site's supply again, after any unit, battery, tank or timer changed."""
    power, faults = w.power, w.faults
    _count_stages(w)
    bus = output = on_battery = 0
    faults.unit_event_s = (
        w.fault_schedule[faults.next_scheduled].time_s if faults.next_scheduled < len(w.fault_schedule) else math.inf
    )
    for a in range(len(w.side)):
        _switch_side(w, a)
        _assign_pdus(w, a)
        side = w.side[a]
        bus, output = bus | side.bus_live, output | side.output_live
        on_battery |= 1 if side.output_live and not side.bus_live else 0
        if side.generators_called and side.generator_ready_s > w.clock.now_s:
            faults.unit_event_s = min(faults.unit_event_s, side.generator_ready_s)
    _feed_groups(w)
    _feed_cooling(w, bus, output)
    power.on_battery = on_battery
    emergency = 1 if on_battery and not bus and power.emergency_cap < 1.0 else 0
    if emergency != power.emergency:
        power.emergency = emergency
        log(w, CAP_ON if emergency else CAP_OFF, 0, power.emergency_cap)
    faults.unit_event_s = min(faults.unit_event_s, w.thermal.chillers_ready_s)
    for u in range(len(w.unit)):
        faults.unit_event_s = min(faults.unit_event_s, w.unit[u].back_s if w.unit[u].broken else w.unit[u].fail_s)
