"""Filling the engine's arrays: one world of a site, before it starts."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from racktwin.twin import codes
from racktwin.twin.engine.fabric_setup import fabric_rows, switches
from racktwin.twin.engine.jobs.coolest import SEARCHED_WHOLE
from racktwin.twin.engine.queue_setup import QueueSetup, batch_servers
from racktwin.twin.engine.state.world import RECORDS, restored_arrays
from racktwin.twin.engine.step import LONGEST_STEP_S
from racktwin.twin.physics.electrical import CONTINUOUS_SHARE, breaker_trip_s
from racktwin.twin.physics.heat import AIR_J_PER_M3_K, M3_PER_S_PER_CFM
from racktwin.twin.physics.network import cross_pod_slowdown
from racktwin.twin.physics.time_units import DAY_S, YEAR_S
from racktwin.twin.site.layout import Layout
from racktwin.twin.site.schema import Site, gpu_cap_share
from racktwin.twin.site.sizing import RECHARGE_SHARE, Design, Fields

if TYPE_CHECKING:
    from racktwin.twin.inputs import Inputs

INFERENCE_UTIL = (500.0 - 70.0) / (700.0 - 70.0)
"""A serving GPU's draw between idle and TDP: 500 W of an H100's 700 (an assumption)."""

_CHIP_LAG_S = {"air": 60.0, "liquid": 10.0}
_LEAST_FAN_SPEED = 0.3
_BOARD_RISE_K = 42.0
"""With cold plates, the rise of the air-cooled parts at full load and full fan speed (an assumption)."""


def design_controls(site: Site) -> Fields:
    """Return the controls as the site file sets them."""
    scheduler, cap = site.scheduler, gpu_cap_share(site)
    return {
        **site.setpoints.model_dump(),
        **{f"cap_{kind}": cap for kind in codes.JOB_KINDS},
        "sleep_after_s": math.inf if scheduler.sleep_after_minutes is None else 60.0 * scheduler.sleep_after_minutes,
        "spare_servers": scheduler.spare_servers,
        "placement": codes.PLACEMENTS.index(scheduler.placement),
        "backfill": scheduler.queue == "backfill",
        "admit": 1.0,
        "hold_limit": 0.0,
        "battery": 0.0,
        "battery_rule": 1.0,
        "peak_kw": math.inf,
    }


def _pools(layout: Layout, inputs: "Inputs") -> list[Fields]:
    pools, of_sets = [], [groups[0].pool for groups in layout.node_sets]
    for p, (groups, usable) in enumerate(zip(layout.pools, batch_servers(layout, inputs), strict=True)):
        server, gpu, size = groups[0].server, groups[0].chip, sum(group.spec.servers for group in groups)
        cores = 0 if server.gpus else server.cores or 0
        pools.append({
            "first": groups[0].first, "end": groups[0].first + size, "gpus": server.gpus or 1,
            "cores": cores, "units": cores or codes.MILLI_PER_GPU, "per_unit": 1.0 / (cores or codes.MILLI_PER_GPU),
            "first_set": of_sets.index(p), "end_set": of_sets.index(p) + of_sets.count(p),
            "batch_servers": usable, "speed": layout.speed(groups[0]),
            "idle_w": gpu.idle_w, "tdp_w": gpu.tdp_w, "min_cap_w": gpu.min_cap_w,
            "stall_w": gpu.cap_stall_w, "exponent": gpu.cap_exponent,
            "host_idle_w": server.host_idle_w, "host_busy_w": server.host_idle_w if cores else server.host_busy_w,
            "sleep_w": server.sleep_w, "wake_s": server.wake_s,
        })  # fmt: skip
    return pools


def _group(layout: Layout, first: int, end: int) -> Fields:
    group = layout.groups[layout.group_of[first]]
    spec, server, gpu = group.spec, group.server, group.chip
    k_per_w = gpu.liquid_k_per_w if spec.cooling == "liquid" else gpu.air_k_per_w
    least, supply_w, to_air = math.sqrt(_LEAST_FAN_SPEED), 2000.0 * server.nameplate_kw, 1.0 - spec.to_liquid
    racks = layout.rack_of[end - 1] - layout.rack_of[first] + 1
    # Network and storage have feeds of their own, sized as a rack's would be.
    feeds_w = racks * group.breaker_w + layout.shared_w_of[first:end].sum() / CONTINUOUS_SHARE
    return {
        "first": first, "end": end, "gpus": server.gpus or 1, "cpu_nodes": not server.gpus,
        "pool": group.pool, "hall": group.hall,
        "node_set": sum(groups[0].first <= first for groups in layout.node_sets) - 1,
        "pdu_feed": layout.racks + len(np.unique(layout.block_of[:end])) - 1,
        "block": layout.block_of[first], "liquid": spec.cooling == "liquid", "liquid_share": spec.to_liquid,
        "rear_door": spec.rear_door, "dual_corded": spec.dual_corded,
        "idle_w": gpu.idle_w, "throttle_c": gpu.throttle_c, "shutdown_c": gpu.shutdown_c,
        "chip_k_per_w": k_per_w, "chip_j_per_k": _CHIP_LAG_S[spec.cooling] / k_per_w,
        "fan_w": server.fan_w * to_air, "air_w_per_k": server.airflow_cfm * to_air * M3_PER_S_PER_CFM * AIR_J_PER_M3_K,
        "fan_low_c": gpu.throttle_c - server.fan_start_k, "fan_slope": (1.0 - least) / server.fan_band_k,
        "fan_least": least, "preheat_k": server.preheat_k,
        "board_k_per_w": _BOARD_RISE_K / (server.host_busy_w + server.gpus * gpu.tdp_w),
        "supply_fixed_w": server.supply_loss[0] * supply_w, "supply_linear": server.supply_loss[1],
        "supply_square_per_w": server.supply_loss[2] / supply_w,
        "shared_w": layout.shared_w_of[first:end].sum(), "warmest": layout.warmth_of[first:end].max(),
        "coolest": layout.warmth_of[first:end].min(), "wiring_per_w": layout.site.power.wiring_loss / feeds_w,
    }  # fmt: skip


def _units(design: Design) -> list[Fields]:
    """Return the plant's units, in the order of `Design.unit_names`."""
    faults, rows = design.site.faults, list[Fields]()
    for bank in design.banks:
        rates, utility = faults.units[codes.UNIT_KINDS[bank.kind]], bank.kind == codes.UTILITY
        sides, side = (len(design.sides), bank.place) if bank.kind < codes.STAGES else (1, 0)
        first, common = len(rows) - side * bank.installed, 1.0 if utility else faults.common_cause
        shared = {
            "kind": bank.kind, "place": bank.place, "needed": bank.needed, "installed": bank.installed,
            "common_cause_first": first, "common_cause_end": first + sides * bank.installed,
            "failures_per_s": rates.per_year / YEAR_S, "fixed_repair": rates.fixed_repair,
            "repair_s": 3600.0 * (rates.repair_hours + (0.0 if utility else faults.logistics_hours)),
            "common": common, "common_both": common * (faults.both_feeds if utility else faults.both_sides),
        }  # fmt: skip
        rows += [{**shared, "number": number} for number in range(bank.installed)]
    return rows


def _padded(values: list[Any], length: int) -> list[Any]:
    return values + values[-1:] * (length - len(values))


def _faults(site: Site) -> Fields:
    faults, causes = site.faults, list(site.faults.causes.values())
    total = sum(cause.weight for cause in causes)
    return {
        "server_faults": faults.servers, "plant_faults": faults.plant,
        "failures_per_server_s": faults.per_1000_server_days / 1000.0 / DAY_S,
        "age_s": faults.age_years * YEAR_S, "wear_per_s": faults.wear_per_year / YEAR_S,
        "heat_reference_c": faults.heat_reference_c, "heat_doubling_k": faults.heat_doubling_k,
        "causes": len(causes),
        "cause_share": _padded([cause.weight / total for cause in causes], codes.MAX_CAUSES),
        "cause_heat": _padded([cause.heat for cause in causes], codes.MAX_CAUSES),
        "cause_repair": _padded([cause.repair for cause in causes], codes.MAX_CAUSES),
        "repair_quantile": _padded([point[0] for point in faults.repair_hours], codes.REPAIR_POINTS),
        "repair_s": _padded([3600.0 * point[1] for point in faults.repair_hours], codes.REPAIR_POINTS),
        "checkpoint_s": faults.checkpoint_pause_s,
        "checkpoint_s_per_gpu": faults.checkpoint_gb_per_gpu / site.network.storage_gb_per_s,
        "checkpoint_interval_s": 60.0 * (faults.checkpoint_minutes or 0.0), "restart_s": 60.0 * faults.restart_minutes,
        "generator_no_start": faults.generator_no_start, "switch_no_transfer": faults.switch_no_transfer,
        "generator_late_s": faults.generator_late_s,
        "generator_failures_per_s": 1.0 / (3600.0 * faults.generator_run_hours),
    }  # fmt: skip


def _feeds(design: Design) -> list[Fields]:
    """Return the racks' feeds, and then those of the PDU blocks that have racks."""
    layout, feeds = design.layout, list[Fields]()
    most_w = layout.per_server([group.most_w for group in layout.groups])
    breaker_w = layout.per_server([group.breaker_w for group in layout.groups])
    for place_of in (layout.rack_of, layout.block_of):
        for first, end in pairwise([*np.unique(place_of, return_index=True)[1], layout.servers]):
            is_rack = place_of is layout.rack_of
            shared_w = 0.0 if is_rack else layout.shared_w_of[first:end].sum()
            feeds.append({
                "first": first, "end": end, "most_w": most_w[first:end].sum() + shared_w, "shared_w": shared_w,
                "rating_w": breaker_w[first] if is_rack else design.sides[0]["rating_w"][codes.PDU],
            })  # fmt: skip
    return feeds


def _bess(site: Site, inputs: "Inputs") -> Fields:
    battery, solar = site.battery, {"solar_rated_w": 1000.0 * site.solar_kw, "efficiency": 1.0}
    if not (battery.kw and battery.kwh):
        return solar
    efficiency = math.sqrt(battery.round_trip)
    return solar | {
        "rated_w": 1000.0 * battery.kw,
        "capacity_j": 3.6e6 * battery.kwh,
        "stored_j": 0.5 * 3.6e6 * battery.kwh,
        "efficiency": efficiency,
        "wear_per_j": battery.wear_per_mwh / 3.6e9,
        "value_per_j": efficiency * inputs.outside["price_per_mwh"].mean() / 3.6e9,
        **battery.model_dump(include={"charge_below", "discharge_above", "reserve", "shave_above"}),
    }


def _billing(inputs: "Inputs") -> Fields:
    window_s = 60.0 * (inputs.tariff.demand_minutes if inputs.tariff else 15)
    return {
        "demand_per_w": inputs.tariff.demand_per_kw_month / 1000.0 if inputs.tariff else 0.0,
        "window_s": window_s,
        "offset_s": inputs.start.timestamp() % window_s,
    }


def _power(design: Design) -> Fields:
    power, layout = design.site.power, design.layout
    hold = power.breaker_hold
    may_trip = any(
        min(group.spec.per_rack, group.spec.servers) * group.most_w > hold * group.breaker_w for group in layout.groups
    )
    return {
        "breaker_hold": hold,
        "breaker_lag_s": power.breaker_trip_s / breaker_trip_s(0.0, 2.0, hold, 1.0),
        "breaker_instant": power.breaker_instant,
        "racks": layout.racks,
        "cap_delay_s": power.cap_delay_s,
        "watches_feeds": may_trip or design.sides[0]["safe_pdu_w"] < math.inf,
        "lighting_w": design.lighting_w,
        "battery_s": 60.0 * power.battery_minutes,
        "peukert": power.peukert,
        "recharge_share": RECHARGE_SHARE,
        "bypass": power.bypass,
        "generator_start_s": power.generator_start_s,
        "trip_reset_s": 60.0 * power.trip_reset_minutes,
        "emergency_cap": power.emergency_cap,
        "pumps_on_ups": "rack-pumps" in power.on_ups,
        "crahs_on_ups": "crah-fans" in power.on_ups,
        "loop_pumps_on_ups": "loop-pumps" in power.on_ups,
    }


def _parameters(design: Design, inputs: "Inputs") -> dict[str, Fields | list[Fields]]:
    """Return, by array of `World`, the fields of its record or of each of its records."""
    site, layout, outside = design.site, design.layout, inputs.outside
    gpu = layout.groups[0].gpu
    slowdown = cross_pod_slowdown(site.network.cross_pod_share, site.network.oversubscription)
    return {
        "clock": {"cell_s": inputs.cell_s, "longest_step_s": LONGEST_STEP_S},
        "control": design_controls(site),
        "jobs": {
            "cross_pod_speed": 1.0 if inputs.as_recorded or design.topology else 1.0 / slowdown,
            "may_class": not (inputs.as_recorded or inputs.posted or site.faults.servers or len(inputs._cap_responses)),
            "busy_gpu_w": layout.groups[0].busy_gpu_w,
            "range_gpu_w": gpu.tdp_w - gpu.idle_w,
        },
        "inference": {
            "active": outside["inference_gpus"].any() or outside["it_load"].max() >= 0,
            "power_share": INFERENCE_UTIL,
        },
        "cluster": {
            "gpus": layout.gpus,
            "cores": layout.cores,
            "gpu_servers": layout.gpu_servers,
            "pods": layout.pod_of.max() + 1,
        },
        "pool": _pools(layout, inputs),
        "server": {
            "pod": layout.pod_of,
            "pool": layout.per_server([group.pool for group in layout.groups]),
            "group": np.repeat(np.arange(len(layout.runs())), [end - first for first, end in layout.runs()]),
        },
        "fabric": fabric_rows(design),
        "thermal": {
            "inlet_limit_c": site.cooling.inlet_limit_c,
            "inlet_trip_c": site.cooling.inlet_trip_c,
            "chiller_restart_s": 60.0 * site.cooling.chiller_restart_minutes,
        },
        "group": [_group(layout, first, end) for first, end in layout.runs()],
        "hall": design.halls,
        "loop": design.loops,
        "power": _power(design),
        "side": design.sides,
        "feed": _feeds(design),
        "bess": _bess(site, inputs),
        "billing": _billing(inputs),
        "faults": _faults(site),
        "unit": _units(design),
    }


def array_sizes(
    design: Design, inputs: "Inputs", queues: QueueSetup, record: bool, record_teams: bool = False
) -> dict[str, int]:
    """Return the sizes that `World` names. Ledgers are kept only with `record`."""
    layout = design.layout
    return queues.sizes | {
        "servers": layout.servers,
        "index_words": -(-layout.servers // 64),
        "large_site_words": -(-layout.servers // 64) * (layout.servers > SEARCHED_WHOLE),
        "pools": len(layout.pools),
        "fabrics": len(fabric_rows(design)),
        "switches": design.topology.switch_count if design.topology else 0,
        # Each part of a job can add a flow for its leaf, and one for its pod.
        "flows": 2 * layout.gpus if design.topology else 0,
        "groups": len(layout.runs()),
        "halls": len(design.halls),
        "sides": len(design.sides),
        "feeds": layout.racks + len(np.unique(layout.block_of)),
        "units": len(design.unit_names),
        "teams": len(inputs.teams) if record_teams else 0,
        "ledger": record * (len(inputs.jobs) + 2),
        "server_ledger": record * layout.servers,
        "usage": record * (3 * queues.sizes["allocations"] + 4096),
        "log": record * 100_000,
    }


def initial_world(design: Design, inputs: "Inputs", queues: QueueSetup, sizes: dict[str, int]) -> dict[str, NDArray]:
    """Return the arrays that a reset copies into a world."""
    arrays = restored_arrays(sizes) | {"switch": switches(design)}
    for name, given in (_parameters(design, inputs) | queues.parameters).items():
        if isinstance(given, list):
            arrays[name] = RECORDS[name].from_rows(given)
        else:
            for field, value in given.items():
                arrays[name][field] = value
    return arrays
