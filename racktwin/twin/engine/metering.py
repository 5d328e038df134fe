"""The meter: a solved step's powers become energy, water, carbon and cost, for the site and for each job."""

from racktwin.jit import inlined, kernel
from racktwin.twin.codes import COLD, WARM
from racktwin.twin.engine.constants import DYNAMIC_W, GPU_C, HOST_W, IDLE_W, JOB_W, ON, POWER_W
from racktwin.twin.engine.jobs.classes import catch_up_member
from racktwin.twin.engine.jobs.prefetch import fetch_entry
from racktwin.twin.engine.jobs.running import used_joules
from racktwin.twin.engine.state.inputs import Conditions
from racktwin.twin.engine.state.power import Power
from racktwin.twin.engine.state.world import World
from racktwin.twin.engine.thermal.halls import server_inlet_c
from racktwin.twin.physics.electrical import DIESEL_KG_CO2_PER_L

J_PER_KWH = 3.6e6
_AHEAD = 12
"""A run's account is requested so many runs before it is charged, since a large site's do not fit in the cache."""


@inlined
def _facility_w(power: Power) -> float:
    return power.grid_w + power.generator_w + power.battery_w


@inlined
def _metered_w(power: Power) -> float:
    return power.grid_w - power.onsite_w


@inlined
def _co2e_kg_per_s(power: Power, conditions: Conditions) -> float:
    grid_kg_per_s = _metered_w(power) / J_PER_KWH * conditions.carbon_g_per_kwh / 1000.0
    return grid_kg_per_s + power.released_kg_per_s + power.fuel_l_per_s * DIESEL_KG_CO2_PER_L


@inlined
def _cost_per_s(power: Power, conditions: Conditions) -> float:
    return _metered_w(power) / J_PER_KWH * conditions.price_per_mwh / 1000.0


@inlined
def _lost_w(w: World) -> float:
    """Return the usual draw of the equipment that is off for lack of power or of cooling."""
    power, thermal = w.power, w.thermal
    hot = thermal.throttling or thermal.heat_outage or thermal.max_inlet_c > thermal.inlet_limit_c
    lost_w, amiss = power.unpowered_w + power.tripped_w, hot or w.cluster.waking or power.emergency
    for g in range(len(w.group)):
        group = w.group[g]
        if not (amiss or power.unpowered_w + power.tripped_w > 0.0):
            group.usual_w = group.it_w
        elif group.sides:
            lost_w += (group.usual_w - group.shared_w) * group.overheated / (group.end - group.first)
            lost_w += group.shared_w * group.shared_tripped
    return lost_w


@inlined
def _rise_w(w: World, dt_s: float) -> float:
    """Return how far IT rose above its mean within the step. Supply losses follow that, and fans and cooling do not."""
    jobs, power = w.jobs, w.power
    rise_w, jobs.highest_w, jobs.drawn_j = jobs.highest_w - jobs.drawn_j / dt_s, 0.0, 0.0
    return max(rise_w, 0.0) * (1.0 + power.supply_w / max(power.it_w, 1.0))


@kernel
def meter_step(w: World, dt_s: float) -> None:
    """Add a solved step to the readings."""
    conditions, sched, cluster, thermal, power = w.conditions, w.sched, w.cluster, w.thermal, w.power
    meter, halls, loops, sides = w.meter, w.hall, w.loop, w.side
    lost_w = _lost_w(w)
    kwh = dt_s / J_PER_KWH
    meter.seconds += dt_s
    meter.it_kwh += power.it_w * kwh
    meter.gpu_kwh += power.gpu_w * kwh
    meter.server_fan_kwh += power.fan_w * kwh
    meter.server_supply_kwh += power.supply_w * kwh
    meter.shared_it_kwh += power.shared_w * kwh
    meter.idle_kwh += power.idle_w * kwh
    meter.base_kwh += power.base_w * kwh
    meter.ups_loss_kwh += power.ups_loss_w * kwh
    meter.distribution_loss_kwh += (power.indoor_loss_w - power.ups_loss_w + power.outdoor_loss_w) * kwh
    meter.other_kwh += (thermal.cooling_live * power.lighting_w + power.heater_w) * kwh
    meter.rejected_kwh += (power.outdoor_loss_w + power.heater_w) * kwh
    meter.inlet_c = meter.coolant_c = 0.0
    for h in range(len(halls)):
        meter.crah_kwh += halls[h].fan_w * kwh
        meter.cdu_kwh += halls[h].pump_w * kwh
        meter.rejected_kwh += halls[h].envelope_w * kwh
        meter.inlet_c += halls[h].inlet_c * halls[h].indoor_share
        meter.coolant_c += halls[h].coolant_c * halls[h].cdu_water_share
    for loop in (loops[COLD], loops[WARM]):
        meter.chiller_kwh += loop.compressor_w * kwh
        meter.tower_kwh += loop.fan_w * kwh
        meter.pump_kwh += (loop.pump_w + loop.condenser_pump_w) * kwh
        meter.other_kwh += loop.heat_pump_w * kwh
        meter.rejected_kwh += loop.rejected_w * kwh
        meter.reused_kwh += (loop.reused_w + loop.heat_pump_w) * kwh
        meter.free_cooling_kwh += loop.free_w * kwh
        meter.chilled_kwh += loop.chilled_w * kwh
        meter.water_l += loop.water_l_per_s * dt_s

    meter.grid_kwh += _metered_w(power) * kwh
    meter.generator_kwh += power.generator_w * kwh
    meter.battery_kwh += power.battery_w * kwh
    meter.unserved_kwh += lost_w * kwh
    meter.downtime_s += dt_s if lost_w > 0.0 else 0.0
    meter.fuel_l += power.fuel_l_per_s * dt_s
    meter.co2e_kg += _co2e_kg_per_s(power, conditions) * dt_s
    meter.cost += _cost_per_s(power, conditions) * dt_s
    meter.over_limit_kwh += max(_metered_w(power) - 1000.0 * conditions.limit_kw, 0.0) * kwh
    conditions.carbon_sum += conditions.carbon_g_per_kwh * dt_s
    sched.recent_jobs /= 1.0 + dt_s / 3600.0
    meter.overheat_c_h += (max(thermal.max_inlet_c - thermal.inlet_limit_c, 0.0) + thermal.excess_k) * dt_s / 3600.0

    meter.peak_kw = max(meter.peak_kw, _facility_w(power) / 1000.0)
    rise_w = _rise_w(w, dt_s)
    meter.transient_kw = max(meter.transient_kw, (_facility_w(power) + rise_w) / 1000.0)
    meter.transient_it_kw = max(meter.transient_it_kw, (power.it_w + rise_w) / 1000.0)
    meter.lost_kw = max(meter.lost_kw, lost_w / 1000.0)
    meter.unpowered_kw = max(meter.unpowered_kw, (power.unpowered_w + power.tripped_w) / 1000.0)
    meter.max_servers_down = max(meter.max_servers_down, cluster.down)
    meter.max_gpu_c = max(meter.max_gpu_c, thermal.max_gpu_c)
    meter.max_inlet_c = max(meter.max_inlet_c, thermal.max_inlet_c)

    meter.dry_bulb_c, meter.wet_bulb_c = conditions.dry_bulb_c, conditions.wet_bulb_c
    meter.carbon_g_per_kwh, meter.price_per_mwh = conditions.carbon_g_per_kwh, conditions.price_per_mwh
    meter.chilled_water_c, meter.facility_liquid_c = loops[COLD].supply_c, loops[WARM].supply_c
    meter.battery_share = min(sides[0].charge, sides[len(sides) - 1].charge)
    meter.jobs_queued, meter.gpus_queued = sched.queue_length, sched.queued_gpus
    meter.gpus_busy = max(w.jobs.held_gpus + w.inference.serving_gpus, 0.0)
    meter.cores_busy = w.jobs.held_cores
    meter.servers_asleep, meter.servers_down = cluster.asleep, cluster.down


@inlined
def _charge(w: World, job: int, seconds: float) -> float:
    """Charge an account with so many seconds of the whole site's use, and return them."""
    power = w.power
    account = w.ledger[job]
    account.server_kwh += seconds * (power.it_w - power.shared_w) / J_PER_KWH
    account.overhead_kwh += seconds * (_facility_w(power) - power.it_w + power.shared_w) / J_PER_KWH
    account.co2e_kg += seconds * _co2e_kg_per_s(power, w.conditions)
    account.cost += seconds * _cost_per_s(power, w.conditions)
    own_s = seconds * (power.it_w - power.shared_w) / max(_facility_w(power), 1e-9)
    account.server_co2e_kg += own_s * _co2e_kg_per_s(power, w.conditions)
    account.server_cost += own_s * _cost_per_s(power, w.conditions)
    return seconds


@kernel
def charge_jobs(w: World, dt_s: float) -> None:
    """Share the step out among jobs, idle hardware and unqueued load (the ledger's last two rows).

    A server's energy, less its idle part, goes to its jobs by their GPUs' draw. Everything else that
    the facility uses follows server energy.
    """
    jobs = w.jobs
    servers_w = max(w.power.it_w - w.power.shared_w, 1e-9)
    idle_row, service_row, busy_s = len(w.ledger) - 2, len(w.ledger) - 1, 0.0
    for g in range(len(w.group)):
        group = w.group[g]
        hall = w.hall[group.hall]
        for s in range(group.first, group.end):
            power_w = w.load[POWER_W, s]
            base_w = w.load[HOST_W, s] + w.load[ON, s] * group.gpus * group.idle_w + w.load[DYNAMIC_W, s]
            busy_share = power_w * max(1.0 - w.load[IDLE_W, s] / max(base_w, 1e-9), 0.0) / servers_w
            busy_s += busy_share * dt_s
            # Seconds of the whole site's use that each nominal GPU joule on this server stands for.
            w.ranked[s].key = busy_share / max(w.load[JOB_W, s], 1e-9)
            record, inlet_c = w.server_ledger[s], server_inlet_c(hall, w.warmth[s])
            record.kwh += power_w * dt_s / J_PER_KWH
            record.gpu_c_s += w.chip[GPU_C, s] * dt_s
            record.inlet_c_s += inlet_c * dt_s
            record.max_gpu_c, record.max_inlet_c = (
                max(record.max_gpu_c, w.chip[GPU_C, s]),
                max(record.max_inlet_c, inlet_c),
            )

    jobs_s = 0.0
    for at in range(jobs.usage_length):
        jobs_s += _charge(w, w.usage[at].job, w.ranked[w.usage[at].server].key * w.usage[at].joules)
    jobs.usage_length = 0
    for r in range(jobs.runs_used):
        ahead = w.running[min(r + _AHEAD, jobs.runs_used - 1)]
        fetch_entry(w.ledger, ahead.job)
        fetch_entry(w.allocation, ahead.allocation)
        run, seconds = w.running[r], 0.0
        if run.job < 0:
            continue
        catch_up_member(w, r)
        at = run.allocation
        while at >= 0:
            seconds += w.ranked[w.allocation[at].server].key * used_joules(w, run, w.allocation[at])
            at = w.allocation[at].next
        jobs_s += _charge(w, run.job, seconds)
    if w.inference.active:
        jobs_s += _charge(w, service_row, max(busy_s - jobs_s, 0.0))
    _charge(w, idle_row, dt_s - jobs_s)
