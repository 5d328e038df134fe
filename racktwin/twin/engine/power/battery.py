"""The UPS battery of one side of the power chain. `physics.electrical.battery_runtime_s` has its discharge curve."""

from racktwin.jit import inlined
from racktwin.twin.codes import UPS
from racktwin.twin.engine.constants import BATTERY_EMPTY
from racktwin.twin.engine.events import log
from racktwin.twin.engine.state.power import Power, Side
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.electrical import battery_runtime_s

CHARGING_EFFICIENCY = 0.9


@inlined
def recharge_w(power: Power, side: Side, dt_s: float) -> float:
    """Return the power that goes into the battery while the side's bus is live."""
    return min(side.owed_j / dt_s, power.recharge_share * (side.up[UPS] * side.rating_w[UPS]))


@inlined
def update_battery(w: World, a: int, dt_s: float) -> None:
    """Move the state of charge on by what the battery gave or took in the step."""
    power, side = w.power, w.side[a]
    if side.battery_w > 0.0:
        load_share = side.load_w[UPS] / (side.up[UPS] * side.rating_w[UPS])
        side.charge = max(side.charge - dt_s / battery_runtime_s(load_share, power.battery_s, power.peukert), 0.0)
        if side.charge <= 1e-9:
            side.charge, w.faults.unit_event_s = 0.0, w.clock.now_s
            log(w, BATTERY_EMPTY, a, 0.0)
    elif side.battery_w < 0.0:
        side.charge += (1.0 - side.charge) * min(-side.battery_w * dt_s / side.owed_j, 1.0)
    side.owed_j += side.battery_w * dt_s
    side.owed_j = side.owed_j if side.owed_j > 1e-3 else 0.0
