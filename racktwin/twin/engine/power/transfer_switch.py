"""The automatic transfer switch: what feeds one side of the power chain. The twin and the Monte Carlo share this."""

from racktwin.jit import inlined
from racktwin.jit.records import Records
from racktwin.twin.codes import GENERATOR, SWITCH, TRANSFORMER, UPS, UTILITY
from racktwin.twin.engine.reliability.unit_failures import draw_unit_failure, is_up, refuses_call
from racktwin.twin.engine.state.inputs import Clock
from racktwin.twin.engine.state.power import Side
from racktwin.twin.engine.state.reliability import Faults, Unit


@inlined
def has_mains(side: Side) -> bool:
    """Say whether the utility reaches a side's transfer switches."""
    return side.up[UTILITY] > 0 and side.up[TRANSFORMER] > 0


@inlined
def update_generator_call(side: Side) -> bool:
    """Call a side's generators if the mains are lost, or stop them if the mains are back. Say whether that is news."""
    was_called = side.generators_called
    side.generators_called = 0 if has_mains(side) else 1
    return side.generators_called != was_called


@inlined
def fails_on_demand(clock: Clock, faults: Faults, units: Records[Unit], sides: Records[Side], u: int) -> bool:
    """Tell a working generator or switch that the call has changed, and say whether it fails to start or transfer.

    A generator that starts or stops has its next failure drawn anew, since it fails sooner while it runs.
    """
    unit = units[u]
    if sides[unit.place].generators_called and is_up(unit) and refuses_call(clock, faults, units, u):
        return True
    if unit.kind == GENERATOR:
        draw_unit_failure(clock, faults, units, sides, u)
    return False


@inlined
def answers_call(unit: Unit, a: int) -> bool:
    """Say whether a unit is one of side `a`'s generators or transfer switches."""
    return unit.place == a and (unit.kind == GENERATOR or unit.kind == SWITCH)


@inlined
def transfer(side: Side, generators_ready: bool, battery_left: bool, bypass: int) -> None:
    """Put a side's bus on mains, on generators or on nothing, and settle whether the UPS still has an output."""
    switches = side.up[SWITCH] > 0
    side.on_generator = side.generators_called != 0 and generators_ready and side.up[GENERATOR] > 0 and switches
    side.bus_live = side.on_generator != 0 or (has_mains(side) and switches)
    side.output_live = (side.up[UPS] > 0 and (side.bus_live != 0 or battery_left)) or (
        bypass != 0 and side.bus_live != 0
    )
