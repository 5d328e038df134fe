"""What a world is made of: a few record arrays that hold its parameters and its state side by side.

In a batch every array has a leading axis of worlds, but for the last six, which they share. Kernels work on
one world's view of it. Times are seconds from the start of the inputs.
"""

from typing import Any, NamedTuple

import numpy as np

from racktwin.twin.engine.codes import INDEX_ROWS, LOADS, MAX_CAUSES, MAX_GPUS, REPAIR_POINTS, SERVER, STAGES


def record(floats: str = "", ints: str = "", **others: Any) -> np.dtype:
    """Return the dtype of a record with these fields, whose names are set apart by spaces."""
    fields: list[Any] = [(name, "i8") for name in ints.split()]
    fields += [(name, "f8") for name in floats.split()]
    fields += list(others.items())
    return np.dtype((np.record, np.dtype(fields, align=True)))


CONTROL = record(
    """supply_air_c chilled_water_c liquid_supply_c air_flow chilled_flow liquid_flow tower_effort
    cap_pretrain cap_finetune cap_inference sleep_after_s spare_servers placement backfill admit it_kw"""
)
"""Everything that a controller can set. Above zero, `it_kw` scales all IT to a measured power, for a replay."""

METER = record(
    """seconds it_kwh gpu_kwh server_fan_kwh server_supply_kwh shared_it_kwh idle_kwh base_kwh
    chiller_kwh tower_kwh pump_kwh cdu_kwh crah_kwh ups_loss_kwh distribution_loss_kwh other_kwh
    grid_kwh generator_kwh battery_kwh unserved_kwh rejected_kwh reused_kwh free_cooling_kwh chilled_kwh
    water_l fuel_l co2e_kg cost downtime_s overheat_c_h
    gpu_hours work_gpu_h throttled_gpu_h checkpoint_gpu_h lost_gpu_h stalled_gpu_h overheated_gpu_h
    served_gpu_h unserved_gpu_h delay_job_h completion_s work_kwh over_limit_kwh late_co2e_kg
    transfer_kwh transfer_co2e_kg
    jobs_submitted jobs_finished jobs_late jobs_too_big jobs_stopped jobs_preempted server_failures thermal_shutdowns
    peak_kw lost_kw unpowered_kw max_servers_down max_gpu_c max_inlet_c
    dry_bulb_c wet_bulb_c carbon_g_per_kwh price_per_mwh inlet_c chilled_water_c facility_liquid_c coolant_c
    battery_share jobs_queued gpus_queued gpus_busy servers_asleep servers_down"""
)
"""One step's readings: sums, then (from `peak_kw`) maxima, then (from `dry_bulb_c`) values at its end."""

OUTSIDE = record("dry_bulb_c wet_bulb_c carbon_g_per_kwh price_per_mwh inference_gpus it_load limit_kw")
"""One cell of the inputs' time grid. A negative `it_load` leaves the GPUs to jobs."""

TRACE = record("submit_s work_s limit_s power_share due_s release_s", milli_gpus="i4", kind="i4", earlier_longer="i8")
"""A job as submitted. `earlier_longer` is the nearest earlier job that would end later, or -1.

It is late if it ends after `due_s`. A flexible job may be held back until `release_s`, which is NaN for others.
"""

POSTED = record("work_s", "job restarts pause")
"""A job that another site sends, with the work that it has left; or, where `pause` is not -1, a run to give up."""

PLANNED = record("time_s", "unit server change")
"""A scheduled fault: a unit or a server goes out (+1) or comes back (-1)."""

SITE = record(
    floats="""now_s step_start_s begun_s job_shift_s cell_s counted_s longest_step_s
    held_gpus progress_gpus work_gpus work_w throttled_gpus stalled_gpus delay_rate queued_gpus
    due_until_s timer_s service_s serving_gpus served_gpus serving_short_gpus it_load shadow_s
    cross_pod_speed inference_power_share gpus gated_gpus recent_jobs busy_gpu_w range_gpu_w
    dry_bulb_c wet_bulb_c carbon_g_per_kwh price_per_mwh limit_kw carbon_sum tower_slope
    it_w gpu_w fan_w supply_w shared_w idle_w base_w unpowered_w max_gpu_c max_inlet_c excess_k
    lighting_w ups_cooling_w plant_w indoor_loss_w ups_loss_w outdoor_loss_w heater_w
    grid_w generator_w battery_w fuel_l_per_s
    inlet_limit_c inlet_trip_c
    battery_s peukert recharge_share generator_start_s generator_no_start switch_no_transfer
    generator_late_s generator_failures_per_s chiller_restart_s chillers_ready_s trip_reset_s emergency_cap
    unit_event_s changed_s
    failure_s failures_per_server_s age_s wear_per_s heat_reference_c heat_doubling_k
    checkpoint_s checkpoint_s_per_gpu checkpoint_interval_s restart_s""",
    ints="""next_job arrivals next_gated gated inbox_length blind
    queue_head queue_length queue_tested queue_window backfill_depth
    runs_used free_run shares_used free_share due_length touched usage_length
    reserved_pool reserved_gpus reserved_spare backfill placement pods top_serving asleep waking down
    has_service reload_service overheated throttling was_throttling
    cooling_live chillers_ready emergency on_battery overloaded bypass pumps_on_ups crahs_on_ups loop_pumps_on_ups
    next_planned log_length server_faults plant_faults failure_draws causes tending shunned""",
    seed="u8",
    caps=("f8", 3),
    mix=("f8", (3, 4)),
    known_demand=("f8", 12),
    known_speed=("f8", 12),
    cause_share=("f8", MAX_CAUSES),
    cause_heat=("i1", MAX_CAUSES),
    cause_repair=("i1", MAX_CAUSES),
    cause_count=("i4", MAX_CAUSES),
    repair_quantile=("f8", REPAIR_POINTS),
    repair_s=("f8", REPAIR_POINTS),
)
"""`mix` sums the running jobs of each kind: their count, GPUs, demand, and demand times GPUs. The first `arrivals`
jobs of the trace arrive by themselves. A `blind` world is a preview, in which the outside stays as last seen."""

POOL = record(
    "speed idle_w tdp_w min_cap_w stall_w exponent host_idle_w host_busy_w sleep_w wake_s",
    "first end gpus batch_servers free_gpus waking asleep",
    count=("i4", INDEX_ROWS),
)
"""All servers of one type, which are numbered together. A job runs inside one pool."""

GROUP = record(
    """idle_w chip_k_per_w chip_j_per_k fan_w air_w_per_k fan_low_c fan_slope fan_least board_k_per_w
    supply_fixed_w supply_linear supply_square_per_w throttle_c shutdown_c liquid_share shared_w wiring_per_w warmest
    preheat_k resistance_k_per_w end_weight mean_weight
    it_w gpu_w fans_w supply_w unused_w base_w flow_w_per_k stored_w usual_w""",
    "first end gpus pool hall block liquid rear_door dual_corded sides overheated",
)
"""Alike servers in one hall and on one PDU block. `sides` has a bit for each side that feeds them now.

`usual_w` is what they last drew with nothing amiss, and so what goes unserved while they are off.
"""

SERVER_RECORD = record(
    "ready_s idle_since_s back_s serving_gpus",
    until_s=("f8", MAX_GPUS),
    dynamic_w=("f4", MAX_GPUS),
    headroom_w=("f4", MAX_GPUS),
    load=("f4", LOADS),
    late=("f4", LOADS),
    milli_gpus=("i2", MAX_GPUS),
    pod="i4",
    next_touched="i4",
    next_serving="i4",
    pool="i2",
    group="i2",
    state="i1",
    off_for="i1",
    holds="i1",
    free="i1",
    part_row="i1",
    later="i1",
    touched="i1",
    care="i1",
)
"""The scheduler's side of a server, in four cache lines.

`back_s` ends its boot or repair. `late` sums each change of `load` times how late in the step it came.
"""

WAITING = record("submit_s work_s limit_s", job="i4", milli_gpus="i4", stalled="i8")

RUN = record(
    """submit_s start_s since_s left_s total_s work_s limit_s speed throttle network
    dynamic_w headroom_w efficiency restart_s power_share carbon_sum interval_s""",
    job="i4",
    milli_gpus="i4",
    pool="i2",
    kind="i2",
    share="i4",
    server="i4",
    hazard="f4",
)
"""A running job: `left_s` of work remained at `since_s`. In a free slot `job` is -1 and `share` links on.

It computes for `interval_s` between checkpoints, which suits `hazard` times the usual rate of failures.
"""

SHARE = record(server="i4", gpus="i4", next="i4")
"""The part of a running job on one server; `gpus` is a bit mask."""

DUE = record("time_s", "run")
USAGE = record("joules", "job server")
SCRATCH = record("key", "server")
LEDGER = record("start_s end_s gpu_hours server_kwh overhead_kwh co2e_kg cost", "state stops")
SERVER_LEDGER = record("kwh gpu_c_s max_gpu_c inlet_c_s max_inlet_c")
LOGGED = record("time_s value", "what subject")

HALL = record(
    """air_j_per_k mass_j_per_k mass_w_per_k recirculation dew_point_c indoor_share
    crah_w_per_k crah_w coil_ua coil_water_share door_effectiveness door_water_share
    coolant_j_per_k coolant_w_per_k cdu_ua cdu_w cdu_water_share
    crah_share cdu_share pump_share
    inlet_c inlet_was_c mass_c mass_was_c coolant_c coolant_was_c spread_k seen_inlet_c seen_coolant_c
    open_w open_w_per_k door_w door_w_per_k liquid_w indoor_w
    stream_w_per_k supply_w_per_k fan_w flow pump_w cdu_k_per_w coil_k_per_w door_pass_w_per_k"""
)
"""A hall's air and its CDUs. The three `_share` fields are running units over the number needed."""

CURVE = record(
    "cop least_load",
    capacity=("f8", 6),
    energy=("f8", 6),
    part_load=("f8", 4),
    leaving_c=("f8", 2),
    condenser_c=("f8", 2),
)

LOOP = record(
    floats="""design_w j_per_k design_w_per_k design_pump_w control_s chiller_w
    tower_heat_w tower_fan_w tower_pump_w approach_k range_k design_slope adiabatic air_w_per_k cycles
    exchanger_k_per_w economiser_pump_w deadband_k condenser_approach_k condenser_min_c condenser_max_c
    condenser_trip_c reuse_w reuse_return_c reuse_delivery_c reuse_full_c reuse_none_c
    pump_share tower_share
    supply_c was_c target_c guess_c flow_w_per_k pump_w sink_c conductance most_effort
    heat_w free_w chilled_w compressor_w fan_w condenser_pump_w rejected_w reused_w heat_pump_w water_l_per_s""",
    ints="present chiller economiser wet towers chillers_up chillers_on",
    curve=CURVE,
)
"""A facility water loop and the plant that cools it."""

SIDE = record(
    floats="charge owed_j fuel_l tank_l safe_pdu_w generator_ready_s ups_input_w battery_w",
    ints="mains called on_generator bus output blocks",
    rating_w=("f8", STAGES),
    fixed=("f8", STAGES),
    linear=("f8", STAGES),
    square=("f8", STAGES),
    overload_s=("f8", STAGES),
    up=("i8", STAGES),
    load_w=("f8", STAGES),
)
"""One side of the power chain. Arrays run over its stages; `rating_w` is one unit's."""

UNIT = record(
    "failures_per_s repair_s fail_s back_s stress common common_both",
    "kind place number needed installed kin_first kin_end fixed_repair holds broken draws covers",
)
"""One unit of plant. `place` is its side, loop or hall; a PDU feeds the block that it `covers`.

Its kin are its bank and, in a 2N power chain, the same bank of the other side.
"""

TALLY = record(
    "fuel_s hot_s down_since_s squares_s2 longest_s",
    "dual_corded cooling_short down cause redraw calls calls_failed",
    dark_s=("f8", 2),
    fuel_out_s=("f8", 2),
    carried=("i8", 2),
    downtime_s=("f8", 4 * SERVER),
    outages=("i8", 4 * SERVER),
)
"""The availability study's state and counts. `dark_s` and `hot_s` are when a battery or the cooling runs out."""


class World(NamedTuple):
    """Every array that the kernels touch."""

    site: Any
    control: Any
    meter: Any
    pool: Any
    group: Any
    hall: Any
    loop: Any
    side: Any
    unit: Any
    server: Any
    load: Any
    chip: Any
    index: Any
    queue: Any
    inbox: Any
    run: Any
    end_s: Any
    share: Any
    due: Any
    usage: Any
    ledger: Any
    server_ledger: Any
    log: Any
    scratch: Any
    bench: Any
    trace: Any
    outside: Any
    planned: Any
    script: Any
