"""Years of unit failures, repairs and maintenance, event by event, without temperatures.

A bank serves while its N units are up. The site is up while one side of the power chain serves and
every cooling bank does; batteries and thermal mass bridge short gaps.
"""

import math

from racktwin.jit import inlined, jit_entry, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import GENERATOR, PDU, STAGES, SWITCH, TRANSFORMER, UPS, UTILITY
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, fail_by_chance, is_up, refuses_call

ALONE, COMMON, MAINTENANCE, FUEL = range(4)
"""How an outage began. Its cause is this plus four times the kind of unit."""
COOLING_RIDE_S = 300.0
"""Time for which thermal mass covers a cooling bank that is short (an assumption)."""


@inlined
def _recount(tally: Record, units: Record, sides: Record, u: int) -> None:
    """Bring the counts up to date for the bank that holds unit `u`."""
    first, up = u - units[u].number, 0
    for other in range(first, first + units[u].installed):
        up += is_up(units[other])
    bank = units[first]
    short = 1 if up < bank.needed else 0
    if bank.kind < STAGES:
        sides[bank.place].up[bank.kind] = 1 - short
    else:
        # `covers` is free here, and remembers whether the bank was short.
        tally.cooling_short += short - bank.covers
        bank.covers = short


@kernel
def _switch_side(site: Record, tally: Record, units: Record, sides: Record, a: int) -> None:
    side = sides[a]
    mains = side.up[UTILITY] and side.up[TRANSFORMER]
    if side.called == mains:
        side.called, tally.fuel_out_s[a], tally.carried[a] = 1 - mains, site.now_s + tally.fuel_s, 1
        tally.calls += side.called
        for u in range(len(units)):
            unit = units[u]
            if unit.place == a and (unit.kind == GENERATOR or unit.kind == SWITCH) and not unit.broken:
                if side.called and unit.holds == 0 and refuses_call(site, units, u):
                    _recount(tally, units, sides, u)
                elif unit.kind == GENERATOR:
                    draw_unit_failure(site, units, sides, u)
        tally.redraw = 1
    fed = side.up[SWITCH] and (mains or (side.up[GENERATOR] and site.now_s < tally.fuel_out_s[a]))
    if side.called and not fed and tally.carried[a]:
        tally.carried[a] = 0
        tally.calls_failed += 1
    if fed or side.bus:
        tally.dark_s[a] = math.inf if fed else site.now_s + site.battery_s
    side.bus = fed
    side.output = side.up[PDU] and ((side.up[UPS] and site.now_s < tally.dark_s[a]) or (site.bypass and fed))


@inlined
def _judge(site: Record, tally: Record, units: Record, sides: Record, cause: int) -> float:
    """Settle whether the site is up after an event; return when a battery, tank or hall next runs out."""
    live, next_s = 0, math.inf
    for a in range(len(sides)):
        _switch_side(site, tally, units, sides, a)
        live += sides[a].output != 0
        for deadline_s in (tally.dark_s[a], tally.fuel_out_s[a] if sides[a].called else math.inf):
            next_s = min(next_s, deadline_s) if deadline_s > site.now_s else next_s
    if not tally.cooling_short:
        tally.hot_s = math.inf
    elif tally.hot_s == math.inf:
        tally.hot_s = site.now_s + COOLING_RIDE_S
    down = live < (1 if tally.dual_corded else len(sides)) or site.now_s >= tally.hot_s
    if down and not tally.down:
        tally.down_since_s, tally.cause = site.now_s, cause
    elif tally.down and not down:
        _close_outage(tally, site.now_s)
    tally.down = down
    return min(next_s, tally.hot_s) if tally.hot_s > site.now_s else next_s


@inlined
def _close_outage(tally: Record, now_s: float) -> None:
    length_s = now_s - tally.down_since_s
    tally.downtime_s[tally.cause] += length_s
    tally.outages[tally.cause] += 1
    if tally.cause % 4 != MAINTENANCE:
        tally.squares_s2 += length_s * length_s
        tally.longest_s = max(tally.longest_s, length_s)


@inlined
def _next_unit(units: Record) -> tuple[int, float]:
    soonest, soonest_s = 0, math.inf
    for u in range(len(units)):
        time_s = units[u].back_s if units[u].broken else units[u].fail_s
        if time_s < soonest_s:
            soonest, soonest_s = u, time_s
    return soonest, soonest_s


@jit_entry
def run_years(
    sites: Record, tallies: Record, units: Record, sides: Record, plan: Record, year_s: float, years: int
) -> None:
    """Run one site for whole years, repeating `plan`, its yearly maintenance. Work is put off while kin are broken."""
    site, tally = sites[0], tallies[0]
    for u in range(len(units)):
        draw_unit_failure(site, units, sides, u)
        _recount(tally, units, sides, u)
    planned, cause, deadline_s, end_s = 0, 0, math.inf, years * year_s
    u, unit_s = _next_unit(units)
    while True:
        plan_s = plan[planned % len(plan)].time_s + planned // len(plan) * year_s if len(plan) else math.inf
        site.now_s = min(unit_s, plan_s, deadline_s, end_s)
        if site.now_s == end_s:
            break
        if site.now_s == unit_s:
            first, end, tally.redraw = u, u + 1, 1
            if units[u].broken:
                units[u].broken = 0
                draw_unit_failure(site, units, sides, u)
            else:
                first, end = fail_by_chance(site, units, sides, u)
                cause = 4 * units[u].kind + (COMMON if end - first > 1 else ALONE) if end > first else cause
            for other in range(first, end):
                _recount(tally, units, sides, other)
        elif site.now_s == plan_s:
            event = plan[planned % len(plan)]
            unit, planned = units[event.unit], planned + 1
            unit.holds = 1 if event.change > 0 else 0
            for other in range(unit.kin_first, unit.kin_end if unit.holds else 0):
                unit.holds &= 1 - units[other].broken
            cause = 4 * unit.kind + MAINTENANCE if unit.holds else cause
            _recount(tally, units, sides, event.unit)
        elif site.now_s == tally.fuel_out_s[0] or site.now_s == tally.fuel_out_s[1]:
            cause = 4 * GENERATOR + FUEL
        deadline_s = _judge(site, tally, units, sides, cause)
        if tally.redraw:
            u, unit_s = _next_unit(units)
            tally.redraw = 0
    if tally.down:
        _close_outage(tally, end_s)
