"""Power flowing through the chain in one step, and what it loses on the way.

A side is utility, transformers, transfer switches (with generators), UPS modules and PDUs. Working
units of a stage share its load equally; so do the sides that feed a rack, or the cooling plant.
"""

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Records
from racktwin.twin.codes import GENERATOR, PDU, SWITCH, TRANSFORMER, UPS, UTILITY
from racktwin.twin.engine.power.battery import CHARGING_EFFICIENCY, recharge_w
from racktwin.twin.engine.power.generators import generator_l_per_s
from racktwin.twin.engine.state.power import Power, Side
from racktwin.twin.engine.state.thermal import ServerGroup
from racktwin.twin.physics.electrical import part_load_loss_w


@inlined
def _pass_through(side: Side, stage: int, load_w: float) -> float:
    """Record a stage's load, and return its loss."""
    side.load_w[stage] = load_w
    rating_w = side.up[stage] * side.rating_w[stage]
    return part_load_loss_w(load_w, rating_w, side.fixed[stage], side.linear[stage], side.square[stage])


@kernel
def feed_racks(power: Power, groups: Records[ServerGroup], sides: Records[Side]) -> None:
    """Carry the IT, and the cooling that is on UPS, back through wiring, PDUs and UPS modules."""
    power.ups_loss_w = power.indoor_loss_w = 0.0
    outputs = 0
    for a in range(len(sides)):
        outputs += sides[a].output_live
    for a in range(len(sides)):
        side, load_w = sides[a], 0.0
        side.ups_input_w = side.load_w[PDU] = side.load_w[UPS] = 0.0
        if not side.output_live:
            continue
        for g in range(len(groups)):
            group = groups[g]
            if (group.sides >> a) & 1:
                fed_w = 0.5 * group.it_w if group.sides == 3 else group.it_w
                wiring_w = group.wiring_per_w * fed_w * fed_w
                power.indoor_loss_w += wiring_w
                load_w += fed_w + wiring_w
        pdu_w = _pass_through(side, PDU, load_w)
        load_w += pdu_w + power.ups_cooling_w / outputs
        ups_w = _pass_through(side, UPS, load_w)
        side.ups_input_w = load_w + ups_w
        power.ups_loss_w += ups_w
        power.indoor_loss_w += pdu_w + ups_w


@kernel
def feed_site(power: Power, sides: Records[Side], dt_s: float) -> None:
    """Carry the UPS inputs and the plant back to the utility, the generators or the batteries."""
    power.grid_w = power.generator_w = power.battery_w = power.fuel_l_per_s = power.heater_w = power.outdoor_loss_w = (
        0.0
    )
    buses = 0
    for a in range(len(sides)):
        buses += sides[a].bus_live
    for a in range(len(sides)):
        side = sides[a]
        for stage in (UTILITY, TRANSFORMER, SWITCH, GENERATOR):
            side.load_w[stage] = 0.0
        if not side.bus_live:
            side.battery_w = side.ups_input_w
            power.battery_w += side.battery_w
            continue
        side.battery_w = -recharge_w(power, side, dt_s)
        charging_w = -side.battery_w / CHARGING_EFFICIENCY
        heater_w = 0.0 if side.on_generator else side.fixed[GENERATOR] * side.up[GENERATOR] * side.rating_w[GENERATOR]
        load_w = side.ups_input_w + charging_w + heater_w + power.plant_w / buses
        loss_w = _pass_through(side, SWITCH, load_w)
        if side.on_generator:
            side.load_w[GENERATOR] = load_w + loss_w
            power.generator_w += load_w + loss_w
            power.fuel_l_per_s += generator_l_per_s(side)
        else:
            loss_w += _pass_through(side, TRANSFORMER, load_w + loss_w)
            side.load_w[UTILITY] = load_w + loss_w
            power.grid_w += load_w + loss_w
        power.battery_w += side.battery_w
        power.heater_w += heater_w
        power.outdoor_loss_w += loss_w + charging_w + side.battery_w
