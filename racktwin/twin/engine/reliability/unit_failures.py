"""Chance events of plant units. The twin and the availability study draw them in the same way."""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Records
from racktwin.twin.codes import GENERATOR
from racktwin.twin.engine.events import uniform, wait_s
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.power import Side
from racktwin.twin.engine.state.reliability import Faults, Unit

_FIRST_UNIT_STREAM = 16


@inlined
def is_up(unit: Unit) -> bool:
    """Say whether a unit is neither broken, tripped nor taken out."""
    return unit.scheduled_faults == 0 and unit.broken == 0


@inlined
def _draw(faults: Faults, units: Records[Unit], u: int) -> float:
    """Return the next uniform draw of a unit's own stream."""
    units[u].draws += 1
    return uniform(faults.seed, _FIRST_UNIT_STREAM + u, units[u].draws)


@kernel
def draw_unit_failure(clock: Clock, faults: Faults, units: Records[Unit], sides: Records[Side], u: int) -> None:
    """Set when a unit next fails by chance. A generator fails much sooner while it runs."""
    unit = units[u]
    per_s = unit.failures_per_s
    if unit.kind == GENERATOR and sides[unit.place].generators_called:
        per_s += faults.generator_failures_per_s
    unit.fail_s = clock.now_s + wait_s(_draw(faults, units, u), per_s) if faults.plant_faults else math.inf


@inlined
def _repaired_s(clock: Clock, faults: Faults, units: Records[Unit], u: int) -> float:
    unit = units[u]
    return clock.now_s + (unit.repair_s if unit.fixed_repair else wait_s(_draw(faults, units, u), 1.0 / unit.repair_s))


@kernel
def refuses_call(clock: Clock, faults: Faults, units: Records[Unit], u: int) -> bool:
    """Call on a generator to start or a switch to transfer. One that fails to is broken until repaired."""
    unit = units[u]
    chance = faults.generator_no_start if unit.kind == GENERATOR else faults.switch_no_transfer
    if not faults.plant_faults or _draw(faults, units, u) >= chance:
        return False
    unit.broken, unit.back_s = 1, _repaired_s(clock, faults, units, u)
    return True


@kernel
def fail_by_chance(clock: Clock, faults: Faults, units: Records[Unit], sides: Records[Side], u: int) -> tuple[int, int]:
    """Apply a unit's due failure, and return the range of units that it breaks.

    A share of failures has a common cause and takes the whole bank (the beta-factor model), and a
    share of those the other side's bank too. A bank has one such cause, not one for each unit, so
    the surplus draws break nothing. Each unit's own rate of failure is thus unchanged.
    """
    unit, draw = units[u], _draw(faults, units, u)
    first, end = u, u + 1
    if draw < unit.common:
        wide = draw < unit.common_both
        first, end = (
            (unit.common_cause_first, unit.common_cause_end)
            if wide
            else (u - unit.number, u - unit.number + unit.installed)
        )
        if _draw(faults, units, u) * (end - first) >= 1.0:
            draw_unit_failure(clock, faults, units, sides, u)
            return u, u
    back_s = _repaired_s(clock, faults, units, u)
    for other in range(first, end):
        units[other].back_s = max(units[other].back_s, back_s) if units[other].broken else back_s
        units[other].broken = 1
    return first, end
