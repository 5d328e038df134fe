"""One step of servers, halls, loops and power together.

Servers need the halls' temperatures at the step's end, and halls need the servers' heat. The last
step's heat gives a first guess, which is nearly always good; if not, the step is solved again.
Every pass hands heat on exactly, so energy is conserved whether or not the guesses agree.
"""

import math

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Records
from racktwin.twin.codes import COLD, WARM
from racktwin.twin.engine.power.flow import feed_racks, feed_site
from racktwin.twin.engine.state.inputs import Conditions, Control
from racktwin.twin.engine.state.thermal import Hall, Loop
from racktwin.twin.engine.state.world import World
from racktwin.twin.engine.thermal.halls import (
    count_passive_losses,
    exchange_air,
    exchange_coolant,
    prepare_hall,
    server_inlet_c,
    set_crah_fans,
)
from racktwin.twin.engine.thermal.plant import count_pipe_loss, prepare_loop, run_plant
from racktwin.twin.engine.thermal.servers import prepare_group, remember_temperatures, run_servers
from racktwin.twin.physics.tower import saturated_air_kj_per_kg_k

_GUESS_TOLERANCE_K = 1.0
"""How far the inlets that servers saw may be from the solved ones. Under a steady load the gap dies away."""
_TIGHT_K, _SHARE_OF_MOVE = 0.001, 0.1
"""Water, and inlets while throttling, feed back strongly and would ring on a loose guess. Their tolerance
is a share of how far they moved in the step, so any ringing shrinks."""
_PASSES = 30


@inlined
def _hall_heat_w(halls: Records[Hall], control: Control, which: int, water_c: float, dt_s: float) -> float:
    heat_w = 0.0
    for h in range(len(halls)):
        if which == COLD:
            heat_w += exchange_air(halls[h], control.supply_air_c, water_c, dt_s)
        else:
            heat_w += exchange_coolant(halls[h], water_c, dt_s)
    return heat_w


@kernel
def _settle_loop(
    conditions: Conditions, control: Control, halls: Records[Hall], loop: Loop, which: int, dt_s: float
) -> None:
    """Find the water temperature on which the halls and the plant agree, by the secant method."""
    guess_c = loop.guess_c
    last_c = last_miss_k = 0.0
    for attempt in range(_PASSES):
        run_plant(loop, conditions, _hall_heat_w(halls, control, which, guess_c, dt_s), dt_s)
        miss_k = loop.supply_c - guess_c
        if abs(miss_k) < max(_TIGHT_K, min(_SHARE_OF_MOVE * abs(loop.supply_c - loop.was_c), 0.2)):
            break
        # Warmer water takes less heat, so the miss falls by at least 1 K for each K guessed.
        slope = min((miss_k - last_miss_k) / (guess_c - last_c), -1.0) if attempt > 0 else -1.0
        last_c, last_miss_k = guess_c, miss_k
        guess_c -= miss_k / slope
    loop.guess_c = loop.supply_c


@inlined
def _share_out_cooling(w: World) -> None:
    """Set the CRAH fans, and split fan and pump power between the UPS and the plant's own supply."""
    power = w.power
    control, halls, loops = w.control, w.hall, w.loop
    power.ups_cooling_w = power.plant_w = 0.0
    crah_w = cdu_w = 0.0
    for h in range(len(halls)):
        set_crah_fans(halls[h], control, loops[COLD].flow_w_per_k)
        crah_w += halls[h].fan_w
        cdu_w += halls[h].pump_w
    pump_w = loops[COLD].pump_w + loops[WARM].pump_w
    power.ups_cooling_w = power.crahs_on_ups * crah_w + power.pumps_on_ups * cdu_w + power.loop_pumps_on_ups * pump_w
    power.plant_w = crah_w + cdu_w + pump_w - power.ups_cooling_w + w.thermal.cooling_live * power.lighting_w


@kernel
def solve_step(w: World, dt_s: float) -> None:
    """Move every temperature on by `dt_s`, and leave every mean power in its record."""
    conditions, thermal, power = w.conditions, w.thermal, w.power
    control, groups, halls, loops, sides = w.control, w.group, w.hall, w.loop, w.side
    cold, warm = loops[COLD], loops[WARM]
    conditions.tower_slope = saturated_air_kj_per_kg_k(conditions.wet_bulb_c)
    prepare_loop(cold, conditions, control.chilled_water_c, control.chilled_flow, control.tower_effort, dt_s)
    if warm.present:
        prepare_loop(warm, conditions, control.liquid_supply_c, control.liquid_flow, control.tower_effort, dt_s)
    if thermal.heat_outage:
        count_pipe_loss(cold, conditions, control.chilled_water_c, dt_s)
        count_pipe_loss(warm, conditions, control.liquid_supply_c, dt_s)
    for h in range(len(halls)):
        hall = halls[h]
        prepare_hall(hall, control, warm.flow_w_per_k)
        if thermal.heat_outage:
            count_passive_losses(hall, conditions.dry_bulb_c, dt_s)
        set_crah_fans(hall, control, cold.flow_w_per_k)
        exchange_air(hall, control.supply_air_c, cold.guess_c, dt_s)
        exchange_coolant(hall, warm.guess_c, dt_s)
        hall.seen_inlet_c, hall.seen_coolant_c = hall.inlet_c, hall.coolant_c
    for g in range(len(groups)):
        prepare_group(groups[g], halls[groups[g].hall], dt_s)
    remember_temperatures(w.chip, w.thermal_scratch)

    stride, last_miss_k = 1.0, 0.0
    for _ in range(_PASSES):
        run_servers(w, dt_s)
        _share_out_cooling(w)
        feed_racks(power, groups, sides)
        for h in range(len(halls)):
            halls[h].indoor_w = halls[h].indoor_share * (power.indoor_loss_w + thermal.cooling_live * power.lighting_w)
        for which in range(1 + warm.present):
            _settle_loop(conditions, control, halls, loops[which], which, dt_s)

        miss_k = moved_k = 0.0
        for h in range(len(halls)):
            moved_k = max(
                moved_k, abs(halls[h].inlet_c - halls[h].inlet_was_c), abs(halls[h].coolant_c - halls[h].coolant_was_c)
            )
            for gap_k in (halls[h].inlet_c - halls[h].seen_inlet_c, halls[h].coolant_c - halls[h].seen_coolant_c):
                miss_k = gap_k if abs(gap_k) > abs(miss_k) else miss_k
        if abs(miss_k) < _GUESS_TOLERANCE_K and (
            not thermal.throttling or abs(miss_k) < max(_TIGHT_K, _SHARE_OF_MOVE * moved_k)
        ):
            break
        if miss_k * last_miss_k < 0.0:
            stride /= 1.0 - miss_k / last_miss_k
        last_miss_k = miss_k
        for h in range(len(halls)):
            hall = halls[h]
            hall.seen_inlet_c += stride * (hall.inlet_c - hall.seen_inlet_c)
            hall.seen_coolant_c += stride * (hall.coolant_c - hall.seen_coolant_c)

    thermal.max_inlet_c = -math.inf
    for g in range(len(groups)):
        thermal.max_inlet_c = max(thermal.max_inlet_c, server_inlet_c(halls[groups[g].hall], groups[g].warmest))
    thermal.max_water_c = max(cold.supply_c, warm.supply_c)
    for h in range(len(halls)):
        thermal.max_water_c = max(thermal.max_water_c, halls[h].coolant_c)
    for loop in (cold, warm):
        power.plant_w += loop.compressor_w + loop.fan_w + loop.condenser_pump_w + loop.heat_pump_w
    feed_site(power, sides, dt_s)
