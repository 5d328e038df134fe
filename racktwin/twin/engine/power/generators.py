"""The fuel of one side's diesel generators. `transfer_switch` starts and stops them."""

from racktwin.jit import inlined
from racktwin.twin.codes import GENERATOR
from racktwin.twin.engine.constants import FUEL_OUT
from racktwin.twin.engine.events import log
from racktwin.twin.engine.state.power import Side
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.electrical import diesel_l_per_h


@inlined
def generator_l_per_s(side: Side) -> float:
    """Return the fuel that a side's running generators burn."""
    return diesel_l_per_h(side.up[GENERATOR] * side.rating_w[GENERATOR], side.load_w[GENERATOR]) / 3600.0


@inlined
def burn_fuel(w: World, a: int, dt_s: float) -> None:
    """Empty the tank while the generators run. It is full again once the mains are back."""
    side = w.side[a]
    if side.on_generator:
        side.fuel_l = max(side.fuel_l - generator_l_per_s(side) * dt_s, 0.0)
        if side.fuel_l <= 1e-9:
            side.fuel_l, w.faults.unit_event_s = 0.0, w.clock.now_s
            log(w, FUEL_OUT, a, 0.0)
    elif not side.generators_called:
        side.fuel_l = side.tank_l
