"""The meter: a solved step's powers become energy, water, carbon and cost, for the site and for each job."""

from racktwin.jit import inlined, kernel
from racktwin.jit.records import Record
from racktwin.twin.engine.codes import COLD, DYNAMIC_W, GPU_C, HOST_W, IDLE_W, JOB_W, ON, POWER_W, WARM, WARMTH
from racktwin.twin.engine.jobs.running import used_joules
from racktwin.twin.engine.state import World
from racktwin.twin.engine.thermal.halls import server_inlet_c
from racktwin.twin.physics.electrical import DIESEL_KG_CO2_PER_L

J_PER_KWH = 3.6e6


@inlined
def _facility_w(site: Record) -> float:
    return site.grid_w + site.generator_w + site.battery_w


@inlined
def _co2e_kg_per_s(site: Record) -> float:
    return site.grid_w / J_PER_KWH * site.carbon_g_per_kwh / 1000.0 + site.fuel_l_per_s * DIESEL_KG_CO2_PER_L


@inlined
def _cost_per_s(site: Record) -> float:
    return site.grid_w / J_PER_KWH * site.price_per_mwh / 1000.0


@inlined
def _lost_w(site: Record, groups: Record) -> float:
    """Return the usual draw of the servers that are off for lack of power or of cooling."""
    lost_w, amiss = site.unpowered_w, site.throttling or site.overheated or site.waking or site.emergency
    for g in range(len(groups)):
        group = groups[g]
        if not (amiss or site.unpowered_w > 0.0):
            group.usual_w = group.it_w
        elif group.sides:
            lost_w += (group.usual_w - group.shared_w) * group.overheated / (group.end - group.first)
    return lost_w


@kernel
def meter_step(w: World, dt_s: float) -> None:
    """Add a solved step to the readings."""
    site, meter, halls, loops, sides = w.site, w.meter, w.hall, w.loop, w.side
    lost_w = _lost_w(site, w.group)
    kwh = dt_s / J_PER_KWH
    meter.seconds += dt_s
    meter.it_kwh += site.it_w * kwh
    meter.gpu_kwh += site.gpu_w * kwh
    meter.server_fan_kwh += site.fan_w * kwh
    meter.server_supply_kwh += site.supply_w * kwh
    meter.shared_it_kwh += site.shared_w * kwh
    meter.idle_kwh += site.idle_w * kwh
    meter.base_kwh += site.base_w * kwh
    meter.ups_loss_kwh += site.ups_loss_w * kwh
    meter.distribution_loss_kwh += (site.indoor_loss_w - site.ups_loss_w + site.outdoor_loss_w) * kwh
    meter.other_kwh += (site.cooling_live * site.lighting_w + site.heater_w) * kwh
    meter.rejected_kwh += (site.outdoor_loss_w + site.heater_w) * kwh
    meter.inlet_c = meter.coolant_c = 0.0
    for h in range(len(halls)):
        meter.crah_kwh += halls[h].fan_w * kwh
        meter.cdu_kwh += halls[h].pump_w * kwh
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

    meter.grid_kwh += site.grid_w * kwh
    meter.generator_kwh += site.generator_w * kwh
    meter.battery_kwh += site.battery_w * kwh
    meter.unserved_kwh += lost_w * kwh
    meter.downtime_s += dt_s if lost_w > 0.0 else 0.0
    meter.fuel_l += site.fuel_l_per_s * dt_s
    meter.co2e_kg += _co2e_kg_per_s(site) * dt_s
    meter.cost += _cost_per_s(site) * dt_s
    meter.over_limit_kwh += max(site.grid_w - 1000.0 * site.limit_kw, 0.0) * kwh
    site.carbon_sum += site.carbon_g_per_kwh * dt_s
    site.recent_jobs /= 1.0 + dt_s / 3600.0
    meter.overheat_c_h += (max(site.max_inlet_c - site.inlet_limit_c, 0.0) + site.excess_k) * dt_s / 3600.0

    meter.peak_kw = max(meter.peak_kw, _facility_w(site) / 1000.0)
    meter.lost_kw = max(meter.lost_kw, lost_w / 1000.0)
    meter.unpowered_kw = max(meter.unpowered_kw, site.unpowered_w / 1000.0)
    meter.max_servers_down = max(meter.max_servers_down, site.down)
    meter.max_gpu_c = max(meter.max_gpu_c, site.max_gpu_c)
    meter.max_inlet_c = max(meter.max_inlet_c, site.max_inlet_c)

    meter.dry_bulb_c, meter.wet_bulb_c = site.dry_bulb_c, site.wet_bulb_c
    meter.carbon_g_per_kwh, meter.price_per_mwh = site.carbon_g_per_kwh, site.price_per_mwh
    meter.chilled_water_c, meter.facility_liquid_c = loops[COLD].supply_c, loops[WARM].supply_c
    meter.battery_share = min(sides[0].charge, sides[len(sides) - 1].charge)
    meter.jobs_queued, meter.gpus_queued = site.queue_length, site.queued_gpus
    meter.gpus_busy = max(site.held_gpus + site.serving_gpus, 0.0)
    meter.servers_asleep, meter.servers_down = site.asleep, site.down


@inlined
def _charge(w: World, job: int, seconds: float) -> float:
    """Charge an account with so many seconds of the whole site's use, and return them."""
    site, account = w.site, w.ledger[job]
    account.server_kwh += seconds * (site.it_w - site.shared_w) / J_PER_KWH
    account.overhead_kwh += seconds * (_facility_w(site) - site.it_w + site.shared_w) / J_PER_KWH
    account.co2e_kg += seconds * _co2e_kg_per_s(site)
    account.cost += seconds * _cost_per_s(site)
    return seconds


@kernel
def charge_jobs(w: World, dt_s: float) -> None:
    """Share the step out among jobs, idle hardware and unqueued load (the ledger's last two rows).

    A server's energy, less its idle part, goes to its jobs by their GPUs' draw. Everything else that
    the facility uses follows server energy.
    """
    site = w.site
    servers_w = max(site.it_w - site.shared_w, 1e-9)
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
            w.scratch[s].key = busy_share / max(w.load[JOB_W, s], 1e-9)
            record, inlet_c = w.server_ledger[s], server_inlet_c(hall, w.bench[WARMTH, s])
            record.kwh += power_w * dt_s / J_PER_KWH
            record.gpu_c_s += w.chip[GPU_C, s] * dt_s
            record.inlet_c_s += inlet_c * dt_s
            record.max_gpu_c, record.max_inlet_c = (
                max(record.max_gpu_c, w.chip[GPU_C, s]),
                max(record.max_inlet_c, inlet_c),
            )

    jobs_s = 0.0
    for at in range(site.usage_length):
        jobs_s += _charge(w, w.usage[at].job, w.scratch[w.usage[at].server].key * w.usage[at].joules)
    site.usage_length = 0
    for r in range(site.runs_used):
        run, seconds = w.run[r], 0.0
        if run.job < 0:
            continue
        at = run.share
        while at >= 0:
            seconds += w.scratch[w.share[at].server].key * used_joules(w, run, w.share[at])
            at = w.share[at].next
        jobs_s += _charge(w, run.job, seconds)
    if site.has_service:
        jobs_s += _charge(w, service_row, max(busy_s - jobs_s, 0.0))
    _charge(w, idle_row, dt_s - jobs_s)
