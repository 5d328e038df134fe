"""A facility loop and its plant. Heat leaves by reuse first, then the economiser, then chillers.

Tower water passes the economiser and then the condensers. The loop is one well-mixed volume at its
supply temperature; where the plant cannot hold the setpoint, it warms.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import AIR_COOLED, WATER_COOLED
from racktwin.twin.engine.state.inputs import Conditions
from racktwin.twin.engine.state.thermal import Loop
from racktwin.twin.physics.chiller import chiller_capacity_w, chiller_power_w, chillers_needed
from racktwin.twin.physics.heat import heat_pump_cop, pump_power_share
from racktwin.twin.physics.tower import (
    LATENT_J_PER_L,
    approach_k,
    effort_for_approach,
    fan_power_share,
    latent_share,
    make_up_l_per_s,
)


@inlined
def prepare_loop(
    loop: Loop, conditions: Conditions, setpoint_c: float, flow: float, fan_speed: float, dt_s: float
) -> None:
    """Start a step: set the flow, where the controller wants the loop to end, and what the towers can do."""
    overrun = loop.supply_c > loop.target_c + 0.01
    loop.was_c = loop.supply_c
    loop.pipes_w = 0.0
    loop.target_c = setpoint_c + (loop.was_c - setpoint_c) * math.exp(-dt_s / loop.control_s)
    # A first guess at its end. A loop warms no faster than its heat allows, and one that fell short will again.
    loop.guess_c = min(loop.target_c, loop.was_c + loop.heat_w * dt_s / loop.j_per_k)
    loop.guess_c = max(loop.guess_c, loop.was_c) if overrun else loop.guess_c
    flow = min(flow, loop.pump_share)
    loop.flow_w_per_k = flow * loop.design_w_per_k
    loop.pump_w = loop.design_pump_w * pump_power_share(flow)
    loop.sink_c, loop.conductance = conditions.wet_bulb_c, loop.tower_share
    if not loop.wet:
        loop.sink_c = conditions.dry_bulb_c - loop.adiabatic * (conditions.dry_bulb_c - conditions.wet_bulb_c)
    elif loop.design_slope > 0.0:
        loop.conductance *= conditions.tower_slope / loop.design_slope
    loop.most_effort = math.sqrt(fan_speed * math.sqrt(fan_speed))


@inlined
def count_pipe_loss(loop: Loop, conditions: Conditions, setpoint_c: float, dt_s: float) -> None:
    """Let a loop that is warmer than both its setpoint and the outdoors lose heat through its pipes in this step."""
    excess_k = max(loop.was_c - max(conditions.dry_bulb_c, setpoint_c), 0.0)
    loop.pipes_w = min(loop.pipes_w_per_k, loop.j_per_k / dt_s) * excess_k


@inlined
def _reuse(loop: Loop, conditions: Conditions, need_w: float) -> None:
    demand_w = loop.reuse_w * min(
        max((loop.reuse_none_c - conditions.dry_bulb_c) / (loop.reuse_none_c - loop.reuse_full_c), 0.0), 1.0
    )
    return_c = loop.target_c + need_w / loop.flow_w_per_k
    if loop.reuse_delivery_c > 0.0:
        cop = heat_pump_cop(return_c, loop.reuse_delivery_c)
        loop.reused_w = min(demand_w * (1.0 - 1.0 / cop), need_w)
        loop.heat_pump_w = loop.reused_w / (cop - 1.0)
    else:
        loop.reused_w = min(demand_w, need_w, loop.flow_w_per_k * max(return_c - loop.reuse_return_c, 0.0))


@inlined
def _run_towers(loop: Loop, conditions: Conditions, heat_w: float, leaving_c: float) -> None:
    """Meter the fans, pumps and water that reject `heat_w` with water leaving at `leaving_c` or as near as can be."""
    wanted_k = (leaving_c - loop.sink_c) * loop.tower_heat_w / heat_w
    effort = min(effort_for_approach(loop.approach_k, loop.range_k, wanted_k) / loop.conductance, loop.most_effort)
    loop.fan_w = loop.tower_fan_w * loop.tower_share * fan_power_share(effort)
    stages = min(math.ceil(heat_w / loop.tower_heat_w * loop.towers - 1e-9) / loop.towers, loop.tower_share, 1.0)
    loop.condenser_pump_w = loop.tower_pump_w * stages
    if loop.free_w > 0.0:
        loop.condenser_pump_w += loop.economiser_pump_w * loop.pump_w / loop.design_pump_w if loop.pump_w > 0.0 else 0.0
    if loop.wet:
        latent_w = (heat_w + loop.condenser_pump_w) * latent_share(
            conditions.dry_bulb_c, conditions.wet_bulb_c, conditions.tower_slope
        )
        loop.water_l_per_s = make_up_l_per_s(latent_w, loop.cycles)
    else:
        air_w_per_k = loop.air_w_per_k * loop.tower_share * effort ** (4.0 / 3.0)
        loop.water_l_per_s = air_w_per_k * (conditions.dry_bulb_c - loop.sink_c) / LATENT_J_PER_L


@inlined
def _run_chillers(loop: Loop, conditions: Conditions, load_w: float, tower_k_per_w: float, leaving_c: float) -> None:
    """Take as much of `load_w` as the chillers can, with tower water no colder than `leaving_c`."""
    condenser_c = conditions.dry_bulb_c
    if loop.chiller == WATER_COOLED:
        rejected_per_w = 1.0 + 1.0 / loop.curve.cop
        # Chillers unload rather than trip on a hot condenser.
        most_w = ((loop.condenser_trip_c - loop.sink_c) / tower_k_per_w - loop.free_w) / rejected_per_w
        load_w = min(load_w, most_w)
        if load_w <= 0.0:
            return
        condenser_c = max(loop.sink_c + tower_k_per_w * (loop.free_w + load_w * rejected_per_w), leaving_c)
    capacity_w = chiller_capacity_w(loop.curve, loop.chiller_w, loop.target_c, condenser_c)
    loop.chillers_on = chillers_needed(load_w, capacity_w, loop.chillers_up)
    loop.chilled_w = min(load_w, loop.chillers_on * capacity_w)
    each_w = chiller_power_w(loop.curve, capacity_w, loop.chilled_w / loop.chillers_on, loop.target_c, condenser_c)
    loop.compressor_w = loop.chillers_on * each_w


@kernel
def run_plant(loop: Loop, conditions: Conditions, heat_w: float, dt_s: float) -> None:
    """Solve the loop's supply temperature and the plant's power, given the heat from the halls."""
    loop.free_w = loop.chilled_w = loop.compressor_w = loop.fan_w = loop.condenser_pump_w = 0.0
    loop.reused_w = loop.heat_pump_w = loop.water_l_per_s = 0.0
    loop.heat_w, loop.chillers_on = heat_w, 0
    mass = loop.j_per_k / dt_s
    drive_w = mass * loop.was_c + heat_w + loop.pump_w - loop.pipes_w
    need_w = drive_w - mass * loop.target_c if loop.flow_w_per_k > 0.0 else 0.0
    if need_w > 0.0 and loop.reuse_w > 0.0:
        _reuse(loop, conditions, need_w)
        need_w -= loop.reused_w

    if need_w > 1e-6:
        tower_k_per_w = math.inf
        if loop.conductance > 0.0:
            tower_k_per_w = (
                approach_k(loop.approach_k, loop.range_k, loop.most_effort * loop.conductance) / loop.tower_heat_w
            )
        free_k_per_w = tower_k_per_w + loop.exchanger_k_per_w if loop.economiser else math.inf
        into_tower = 1.0 + 1.0 / loop.curve.cop if loop.chiller == WATER_COOLED else 0.0
        leaving_c = -math.inf
        if loop.sink_c + free_k_per_w * need_w <= loop.target_c:
            loop.free_w, leaving_c = need_w, loop.target_c - loop.exchanger_k_per_w * need_w
        else:
            if loop.chillers_up > 0:
                # The economiser pre-cools the return, against tower water that the condensers also warm.
                per_flow = 1.0 / loop.flow_w_per_k
                gap_k = loop.target_c + need_w * per_flow - loop.sink_c - tower_k_per_w * into_tower * need_w
                resistance = per_flow + free_k_per_w - tower_k_per_w * into_tower
                if free_k_per_w < math.inf and resistance > 0.0 and gap_k * per_flow > loop.deadband_k * resistance:
                    loop.free_w = min(gap_k / resistance, need_w)
                else:
                    leaving_c = loop.sink_c + loop.condenser_approach_k
                    leaving_c = min(max(leaving_c, loop.condenser_min_c), loop.condenser_max_c)
                _run_chillers(loop, conditions, need_w - loop.free_w, tower_k_per_w, leaving_c)
            if loop.free_w + loop.chilled_w < need_w * (1.0 - 1e-12) and free_k_per_w < math.inf:
                # Short of capacity: the loop warms, and the economiser takes more as it does.
                floor_c = loop.sink_c + loop.chilled_w * (tower_k_per_w * into_tower - 1.0 / loop.flow_w_per_k)
                unaided_c = (drive_w - loop.reused_w - loop.chilled_w) / mass
                loop.free_w = max(unaided_c - floor_c, 0.0) / (free_k_per_w + 1.0 / mass)
                loop.free_w, leaving_c = min(loop.free_w, need_w - loop.chilled_w), -math.inf
        tower_w = loop.free_w + (0.0 if loop.chiller == AIR_COOLED else loop.chilled_w + loop.compressor_w)
        if tower_w > 0.0:
            _run_towers(loop, conditions, tower_w, leaving_c)

    loop.supply_c = (drive_w - loop.reused_w - loop.free_w - loop.chilled_w) / mass
    loop.rejected_w = (
        loop.free_w + loop.chilled_w + loop.compressor_w + loop.fan_w + loop.condenser_pump_w + loop.pipes_w
    )
