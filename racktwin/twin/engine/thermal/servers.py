"""Power and temperature of every server over one step.

Fans, leakage and throttling are solved inside the step, so no step length makes them oscillate.
`GPU_C` is a server's hottest GPU, which its fans and its throttling follow; `MEAN_C` is the mean of
its GPUs, which sets leakage and stored heat.
"""

import numpy as np

from racktwin.jit import inlined, kernel, vectorised
from racktwin.jit.records import Array
from racktwin.twin.engine.constants import (
    DYNAMIC_W,
    GPU_C,
    GPU_WAS_C,
    HEADROOM_W,
    HOST_W,
    HOTTEST_W,
    IDLE_W,
    MEAN_C,
    MEAN_WAS_C,
    ON,
    POWER_W,
    THROTTLE,
)
from racktwin.twin.engine.state.thermal import Hall, ServerGroup
from racktwin.twin.engine.state.world import World
from racktwin.twin.physics.chip import (
    cold_plate_resistance_k_per_w,
    lag_weights,
    lagged_c,
    leakage_factor,
    leaky_power_w,
    power_to_reach_w,
    solve_chip,
)
from racktwin.twin.physics.heat import SHARED_RISE_K

DEEPEST_THROTTLE = 0.1
"""Share of its dynamic power that a GPU keeps however hot it is."""


@inlined
def prepare_group(group: ServerGroup, hall: Hall, dt_s: float) -> None:
    """Work out what a group's servers have in common in this step."""
    group.resistance_k_per_w = group.chip_k_per_w
    if group.liquid:
        group.resistance_k_per_w = cold_plate_resistance_k_per_w(group.chip_k_per_w, hall.flow)
    group.end_weight, group.mean_weight = lag_weights(dt_s, group.resistance_k_per_w * group.chip_j_per_k)


@vectorised
def remember_temperatures(chip: Array, scratch: Array) -> None:
    """Keep the step's starting temperatures, so that it can be solved more than once."""
    for s in range(chip.shape[1]):
        scratch[GPU_WAS_C, s] = chip[GPU_C, s]
        scratch[MEAN_WAS_C, s] = chip[MEAN_C, s]
        scratch[THROTTLE, s] = 1.0


@vectorised
def _run_group(
    group: ServerGroup, hall: Hall, load: Array, chip: Array, warmth: Array, scratch: Array, dt_s: float
) -> float:
    """Step a group at its present throttle, and leave its sums in `group`. Return its hottest chip."""
    # Locals, so that the compiler knows that the loop's stores leave them alone.
    liquid, gpus, per_gpu, rest_w = group.liquid != 0, float(group.gpus), 1.0 / group.gpus, group.idle_w
    rated_k_per_w, board_k_per_w = group.resistance_k_per_w, group.board_k_per_w
    end_weight, mean_weight = group.end_weight, group.mean_weight
    fan, full_fan_w = (group.fan_low_c, group.fan_slope, group.fan_least), group.fan_w
    fixed_w, linear, square = group.supply_fixed_w, group.supply_linear, group.supply_square_per_w
    hall_c, spread_k, coolant_c = hall.seen_inlet_c, hall.spread_k, hall.seen_coolant_c
    hall_c, coolant_c = hall_c + (0.0 if liquid else group.preheat_k), coolant_c + group.preheat_k

    sum_w = sum_gpu_w = sum_fan_w = sum_supply_w = sum_idle_w = sum_base_w = sum_flow = sum_end_c = sum_was_c = 0.0
    hottest_bits = np.int64(0)
    # Unsigned, so that indexing needs no test for negative numbers.
    for s in range(np.uint64(group.first), np.uint64(group.end)):
        on, host_w, dynamic_w, throttle = load[ON, s], load[HOST_W, s], load[DYNAMIC_W, s], scratch[THROTTLE, s]
        was_c, mean_was_c = scratch[GPU_WAS_C, s], scratch[MEAN_WAS_C, s]
        # A negative throttle is a server that overheats even so, and runs for that share of the step.
        running = -throttle if throttle < 0.0 else 1.0
        allowed = running * max(throttle, DEEPEST_THROTTLE)
        powered, hosting_w = on * running, host_w * running
        hot_w = powered * rest_w + allowed * load[HOTTEST_W, s]
        mean_w = powered * rest_w + allowed * dynamic_w * per_gpu
        air_c = hall_c + spread_k * warmth[s]
        inlet_c = coolant_c if liquid else air_c

        board_rise_k = board_k_per_w * (hosting_w + gpus * mean_w)
        cooling, k_per_w, _, end_c = solve_chip(
            was_c, air_c, inlet_c, hot_w, rated_k_per_w, liquid, board_rise_k, fan, (end_weight, mean_weight)
        )
        gpus_w = gpus * leaky_power_w(mean_was_c, inlet_c, mean_w, k_per_w, mean_weight)
        gpus_w = min(gpus_w, on * gpus * rest_w + dynamic_w + load[HEADROOM_W, s])
        mean_end_c = lagged_c(mean_was_c, inlet_c, gpus_w * per_gpu, k_per_w, end_weight)

        speed = cooling * cooling
        fan_w = powered * full_fan_w * speed * speed * speed
        inside_w = hosting_w + gpus_w + fan_w
        supply_w = powered * (fixed_w + inside_w * (linear + inside_w * square))
        base_w = host_w + on * gpus * rest_w + dynamic_w

        chip[GPU_C, s], chip[MEAN_C, s], load[POWER_W, s] = end_c, mean_end_c, inside_w + supply_w
        sum_w += inside_w + supply_w
        sum_gpu_w += gpus_w
        sum_fan_w += fan_w
        sum_supply_w += supply_w
        sum_base_w += base_w
        sum_idle_w += (inside_w + supply_w) * load[IDLE_W, s] / max(base_w, 1e-9)
        sum_flow += powered * speed
        sum_end_c += mean_end_c
        sum_was_c += mean_was_c
        # Positive floats order as their bits do, and only a maximum of integers compiles to SIMD.
        hottest_bits = max(hottest_bits, np.float64(end_c).view(np.int64))

    group.it_w, group.gpu_w, group.fans_w, group.supply_w = sum_w, sum_gpu_w, sum_fan_w, sum_supply_w
    group.unused_w, group.base_w, group.flow_w_per_k = sum_idle_w, sum_base_w, sum_flow * group.air_w_per_k
    group.stored_w = (sum_end_c - sum_was_c) * gpus * group.chip_j_per_k / dt_s
    return np.int64(hottest_bits).view(np.float64)


@inlined
def _throttle_group(w: World, group: ServerGroup, hall: Hall) -> None:
    """Set each server's throttle so that its hottest GPU ends the step at its limit and no higher."""
    thermal = w.thermal
    load, chip, scratch = w.load, w.chip, w.thermal_scratch
    k_per_w, weight = group.resistance_k_per_w, group.end_weight
    for s in range(group.first, group.end):
        if chip[GPU_C, s] <= group.throttle_c or load[ON, s] <= 0.0:
            continue
        was_c, rest_w, hottest_w = scratch[GPU_WAS_C, s], load[ON, s] * group.idle_w, load[HOTTEST_W, s]
        inlet_c = hall.seen_coolant_c if group.liquid else hall.seen_inlet_c + hall.spread_k * w.warmth[s]
        inlet_c += group.preheat_k
        thermal.excess_k = max(thermal.excess_k, min(chip[GPU_C, s] - group.throttle_c, 30.0))
        mean_c = was_c + (group.throttle_c - was_c) * group.mean_weight / weight
        allowed_w = power_to_reach_w(group.throttle_c, was_c, inlet_c, k_per_w, weight) / leakage_factor(mean_c)
        scratch[THROTTLE, s] = min(max((allowed_w - rest_w) / max(hottest_w, 1e-9), DEEPEST_THROTTLE), 1.0 - 1e-12)
        mean_c = was_c + (group.shutdown_c - was_c) * group.mean_weight / weight
        allowed_w = power_to_reach_w(group.shutdown_c, was_c, inlet_c, k_per_w, weight) / leakage_factor(mean_c)
        least_w = rest_w + DEEPEST_THROTTLE * hottest_w
        if allowed_w < least_w:
            scratch[THROTTLE, s] = -max(allowed_w / least_w, 1e-9)
        thermal.throttling += 1


@inlined
def _shared_w(group: ServerGroup) -> float:
    return group.shared_w if group.sides and not group.shared_tripped else 0.0


@inlined
def _scale_group(group: ServerGroup, scale: float) -> None:
    group.it_w, group.gpu_w, group.fans_w = scale * group.it_w, scale * group.gpu_w, scale * group.fans_w
    group.supply_w, group.unused_w, group.base_w = scale * group.supply_w, scale * group.unused_w, scale * group.base_w
    group.flow_w_per_k *= scale


@kernel
def run_servers(w: World, dt_s: float) -> None:
    """Step all servers against the halls' `seen_` temperatures, and hand each hall its heat."""
    thermal, power = w.thermal, w.power
    groups, halls, load, chip, scratch = w.group, w.hall, w.load, w.chip, w.thermal_scratch
    if thermal.throttling:
        for s in range(chip.shape[1]):
            scratch[THROTTLE, s] = 1.0
    thermal.throttling, thermal.excess_k, thermal.max_gpu_c = 0, 0.0, 0.0
    power.it_w = power.gpu_w = power.fan_w = power.supply_w = power.shared_w = power.idle_w = power.base_w = 0.0
    for h in range(len(halls)):
        hall = halls[h]
        hall.open_w = hall.open_w_per_k = hall.door_w = hall.door_w_per_k = hall.liquid_w = 0.0
    drawn_w = 0.0
    for g in range(len(groups)):
        group = groups[g]
        hall = halls[group.hall]
        hottest_c = _run_group(group, hall, load, chip, w.warmth, scratch, dt_s)
        if hottest_c > group.throttle_c:
            _throttle_group(w, group, hall)
            hottest_c = _run_group(group, hall, load, chip, w.warmth, scratch, dt_s)
        if not group.cpu_nodes:
            thermal.max_gpu_c = max(thermal.max_gpu_c, hottest_c)
        drawn_w += group.it_w + _shared_w(group)

    scale = 1000.0 * w.control.it_kw / drawn_w if w.control.it_kw > 0.0 and drawn_w > 0.0 else 1.0
    for g in range(len(groups)):
        group = groups[g]
        hall = halls[group.hall]
        if scale != 1.0:
            _scale_group(group, scale)
        heat_w = group.it_w - group.stored_w
        hall.liquid_w += group.liquid_share * heat_w
        if group.rear_door:
            hall.door_w += (1.0 - group.liquid_share) * heat_w
            hall.door_w_per_k += group.flow_w_per_k
        else:
            hall.open_w += (1.0 - group.liquid_share) * heat_w
            hall.open_w_per_k += group.flow_w_per_k
        shared_w = scale * _shared_w(group)
        hall.open_w += shared_w
        hall.open_w_per_k += shared_w / SHARED_RISE_K
        group.it_w += shared_w

        power.it_w += group.it_w
        power.gpu_w += 0.0 if group.cpu_nodes else group.gpu_w
        power.fan_w += group.fans_w
        power.supply_w += group.supply_w
        power.shared_w += shared_w
        power.idle_w += group.unused_w
        power.base_w += group.base_w + shared_w
