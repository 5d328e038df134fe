"""Years of unit failures, repairs and maintenance, event by event, without temperatures.

A bank serves while its N units are up. The site is up while one side of the power chain serves and
every cooling bank does; batteries and thermal mass bridge short gaps.
"""

import math
from typing import NamedTuple

from racktwin.jit import by_reference, inlined, jit_entry, kernel
from racktwin.jit.records import Floats, Ints, Record, Records, parameter, state
from racktwin.twin.codes import GENERATOR, PDU, SERVER, STAGES
from racktwin.twin.engine.power.transfer_switch import answers_call, fails_on_demand, transfer, update_generator_call
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, fail_by_chance, is_up
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.power import Power, Side
from racktwin.twin.engine.state.reliability import Faults, ScheduledFault, Unit

WAYS = 4
ALONE, COMMON, MAINTENANCE, FUEL = range(WAYS)
"""How an outage began. Its cause is this plus WAYS times the kind of unit."""
COOLING_RIDE_S = 300.0
"""Time for which thermal mass covers a cooling bank that is short (an assumption)."""


class PlantOnly(NamedTuple):
    """The parts of a `World` that the study needs."""

    clock: Clock
    faults: Faults
    power: Power
    side: Records[Side]
    unit: Records[Unit]


class AvailabilityStats(Record):
    """The study's own state and counts. Arrays of two run over the sides of the power chain."""

    fuel_s: float = parameter("s", "How long a full tank lasts")
    dual_corded: int = parameter("flag", "Whether one live side is enough for every rack")

    cooling_short: int = state("count", "Cooling banks with fewer than their N units up")
    hot_s: float = state("s", "When thermal mass stops covering for them", initial=math.inf)
    dark_s: Floats = state("s", "When a side's battery runs out", 2, initial=math.inf)
    fuel_out_s: Floats = state("s", "When its fuel does", 2, initial=math.inf)
    carried: Ints = state("flag", "Whether its generators have carried it since the mains were lost", 2)
    down: int = state("flag", "Whether the site is down")
    down_since_s: float = state("s", "When that outage began")
    cause: int = state("code", "How it began; see ALONE")
    redraw: int = state("flag", "Whether the time of some unit's next event has changed")
    calls: int = state("count", "Losses of the mains")
    calls_failed: int = state("count", "Those in which the generators did not carry their side to the end")
    downtime_s: Floats = state("s", "Total length of outages, by cause", WAYS * SERVER)
    outages: Ints = state("count", "Their number, by cause", WAYS * SERVER)
    squares_s2: float = state("s²", "Sum of the squared lengths of unplanned outages")
    longest_s: float = state("s", "The longest of them")


@inlined
def _recount(stats: AvailabilityStats, units: Records[Unit], sides: Records[Side], u: int) -> None:
    """Bring the counts up to date for the bank that holds unit `u`. A stage of the power chain is 1 or 0."""
    first, up = u - units[u].number, 0
    for other in range(first, first + units[u].installed):
        up += is_up(units[other])
    bank = units[first]
    short = 1 if up < bank.needed else 0
    if bank.kind < STAGES:
        sides[bank.place].up[bank.kind] = 1 - short
    else:
        stats.cooling_short += short - bank.bank_short
        bank.bank_short = short


@kernel
def _switch_side(w: PlantOnly, stats: AvailabilityStats, a: int) -> None:
    clock, units, side = w.clock, w.unit, w.side[a]
    if update_generator_call(side):
        stats.fuel_out_s[a], stats.carried[a] = clock.now_s + stats.fuel_s, 1
        stats.calls += side.generators_called
        for u in range(len(units)):
            if answers_call(units[u], a) and not units[u].broken and fails_on_demand(clock, w.faults, units, w.side, u):
                _recount(stats, units, w.side, u)
        stats.redraw = 1
    if side.bus_live:
        stats.dark_s[a] = clock.now_s + w.power.battery_s
    transfer(side, clock.now_s < stats.fuel_out_s[a], clock.now_s < stats.dark_s[a], w.power.bypass)
    if side.bus_live:
        stats.dark_s[a] = math.inf
    elif side.generators_called and stats.carried[a]:
        stats.carried[a] = 0
        stats.calls_failed += 1


@inlined
def _judge(w: PlantOnly, stats: AvailabilityStats, cause: int) -> float:
    """Settle whether the site is up after an event; return when a battery, tank or hall next runs out."""
    clock, sides = w.clock, w.side
    live, next_s = 0, math.inf
    for a in range(len(sides)):
        _switch_side(w, stats, a)
        live += sides[a].output_live != 0 and sides[a].up[PDU] > 0
        for deadline_s in (stats.dark_s[a], stats.fuel_out_s[a] if sides[a].generators_called else math.inf):
            next_s = min(next_s, deadline_s) if deadline_s > clock.now_s else next_s
    if not stats.cooling_short:
        stats.hot_s = math.inf
    elif stats.hot_s == math.inf:
        stats.hot_s = clock.now_s + COOLING_RIDE_S
    down = live < (1 if stats.dual_corded else len(sides)) or clock.now_s >= stats.hot_s
    if down and not stats.down:
        stats.down_since_s, stats.cause = clock.now_s, cause
    elif stats.down and not down:
        _close_outage(stats, clock.now_s)
    stats.down = down
    return min(next_s, stats.hot_s) if stats.hot_s > clock.now_s else next_s


@inlined
def _close_outage(stats: AvailabilityStats, now_s: float) -> None:
    length_s = now_s - stats.down_since_s
    stats.downtime_s[stats.cause] += length_s
    stats.outages[stats.cause] += 1
    if stats.cause % WAYS != MAINTENANCE:
        stats.squares_s2 += length_s * length_s
        stats.longest_s = max(stats.longest_s, length_s)


@inlined
def _next_unit(units: Records[Unit]) -> tuple[int, float]:
    soonest, soonest_s = 0, math.inf
    for u in range(len(units)):
        time_s = units[u].back_s if units[u].broken else units[u].fail_s
        if time_s < soonest_s:
            soonest, soonest_s = u, time_s
    return soonest, soonest_s


@jit_entry
def run_years(w: PlantOnly, stats: AvailabilityStats, plan: Records[ScheduledFault], year_s: float, years: int) -> None:
    """Run one site for whole years, repeating `plan`, its yearly maintenance.

    Work on a unit is put off while another in its bank, or in the other side's, is broken.
    """
    w = by_reference(w)
    clock, faults, units, sides = w.clock, w.faults, w.unit, w.side
    for u in range(len(units)):
        draw_unit_failure(clock, faults, units, sides, u)
        _recount(stats, units, sides, u)
    planned, cause, deadline_s, end_s = 0, 0, math.inf, years * year_s
    u, unit_s = _next_unit(units)
    while True:
        plan_s = plan[planned % len(plan)].time_s + planned // len(plan) * year_s if len(plan) else math.inf
        clock.now_s = min(unit_s, plan_s, deadline_s, end_s)
        if clock.now_s == end_s:
            break
        if clock.now_s == unit_s:
            first, end, stats.redraw = u, u + 1, 1
            if units[u].broken:
                units[u].broken = 0
                draw_unit_failure(clock, faults, units, sides, u)
            else:
                first, end = fail_by_chance(clock, faults, units, sides, u)
                cause = WAYS * units[u].kind + (COMMON if end - first > 1 else ALONE) if end > first else cause
            for other in range(first, end):
                _recount(stats, units, sides, other)
        elif clock.now_s == plan_s:
            event = plan[planned % len(plan)]
            unit, planned = units[event.unit], planned + 1
            unit.scheduled_faults = 1 if event.change > 0 else 0
            for other in range(unit.common_cause_first, unit.common_cause_end if unit.scheduled_faults else 0):
                unit.scheduled_faults &= 1 - units[other].broken
            cause = WAYS * unit.kind + MAINTENANCE if unit.scheduled_faults else cause
            _recount(stats, units, sides, event.unit)
        elif clock.now_s == stats.fuel_out_s[0] or clock.now_s == stats.fuel_out_s[1]:
            cause = WAYS * GENERATOR + FUEL
        deadline_s = _judge(w, stats, cause)
        if stats.redraw:
            u, unit_s = _next_unit(units)
            stats.redraw = 0
    if stats.down:
        _close_outage(stats, end_s)
